//! The static site. It loads nothing but its own files, and fetches none, so `file:` works too.

mod entry_page;
mod escape;
mod html;
mod links;
mod list_page;
mod manual;

use crate::{Index, SCHEMA, built};
use serde_json::{Value, json};

impl Index {
    /// Each file's path and text.
    pub fn site(&self) -> Vec<(String, String)> {
        let listed = self.entries.iter().map(
            |it| json!({"id": it.id, "errorCode": it.page.code, "slug": it.slug, "title": it.page.title}),
        );
        let list = json!({"errors": listed.collect::<Value>(), "datasetVersion": built::TIME});
        let mut files = vec![
            ("index.html".to_owned(), list_page::render(self)),
            ("entries.js".to_owned(), list_page::entries_script(self)),
            ("lookup.js".to_owned(), include_str!("lookup.js").to_owned()),
            ("search.js".to_owned(), include_str!("search.js").to_owned()),
            ("style.css".to_owned(), include_str!("style.css").to_owned()),
            ("api/index.json".to_owned(), format!("{list:#}\n")),
            ("api/schema.json".to_owned(), SCHEMA.to_owned()),
        ];
        files.extend(manual::files(self));
        for entry in &self.entries {
            let document = Value::Object(self.document(entry));
            files.push((
                format!("errors/{}.html", entry.page.code),
                entry_page::render(self, entry),
            ));
            files.push((format!("api/errors/{}", entry.id), format!("{document:#}\n")));
        }
        files
    }
}
