//! The rules and the prepared wordings, as the site's `lookup.js` takes them.

use super::Wording;
use super::rules::{self, RULES, Shape};
use crate::Index;
use serde_json::{Value, json};

impl Index {
    /// A wording names its entry, its note and its table of matches by their indices.
    pub(crate) fn search_data(&self) -> Value {
        let (mut tables, mut wordings) = (Vec::new(), Vec::new());
        for (entry_index, entry) in self.entries.iter().enumerate() {
            for wording in Wording::all_of(entry) {
                let table = table_of_matches(&wording);
                let known = tables.iter().position(|it| *it == table);
                let table_index = known.unwrap_or_else(|| {
                    tables.push(table);
                    tables.len() - 1
                });
                let note = wording.found.mosaic.and_then(|note| {
                    entry.page.mosaic.iter().position(|it| std::ptr::eq(it, note))
                });
                wordings.push(json!({
                    "entry": entry_index,
                    "note": note,
                    "fixed": wording.template.fixed(),
                    "key": wording.key,
                    "openings": rules::openings(&wording.key).collect::<Vec<_>>(),
                    "rank": wording.origin.rank(),
                    "table": table_index,
                }));
            }
        }
        json!({"rules": RULES, "tables": tables, "wordings": wordings})
    }
}

/// What [`rules::matches`] answers for every sort of text.
fn table_of_matches(Wording { key, origin, .. }: &Wording) -> Value {
    let row = |shape, names_mosaic| {
        let matches = rules::matches(key, *origin, shape, names_mosaic);
        json!({"shape": shape, "namesMosaic": names_mosaic, "matches": matches})
    };
    Shape::ALL.into_iter().flat_map(|shape| [row(shape, false), row(shape, true)]).collect()
}
