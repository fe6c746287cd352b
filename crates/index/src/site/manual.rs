//! The site's copy of `docs/`, which the errors' pages refer to, and how to install smalti.

use super::html::{self, escape};
use crate::Index;
use crate::built::MANUAL;

/// Each file's path and text.
pub fn files(index: &Index) -> impl Iterator<Item = (String, String)> {
    let pages = MANUAL.iter().map(|&(name, text)| (name, text.to_owned()));
    pages.chain([("index", front_page(index))]).map(|(name, text)| {
        let body =
            format!("<article class=\"manual\">\n{}</article>", html::markdown(index, "", &text));
        let title = format!("{} · smalti", title_of(&text));
        (format!("docs/{name}.html"), html::document("../", &title, &body))
    })
}

fn title_of(markdown: &str) -> &str {
    markdown.lines().next().unwrap_or_default().trim_start_matches("# ")
}

fn front_page(index: &Index) -> String {
    let clone = index.repository.as_ref().map(|repository| {
        let folder = repository.name().rsplit('/').next().unwrap_or_default();
        format!("git clone {} && cd {folder}\n", repository.address())
    });
    let entry = |(name, text): &(&str, &str)| format!("- [{}]({name}.md)\n", title_of(text));
    let contents: String = MANUAL.iter().map(entry).collect();
    include_str!("install.md").replace("{clone}", &clone.unwrap_or_default()) + "\n" + &contents
}

/// A link to the page that `path` names, if it is one such as `docs/files.md`.
pub fn link(path: &str) -> Option<String> {
    let name = path.strip_prefix("docs/")?.strip_suffix(".md")?;
    MANUAL.iter().find(|page| page.0 == name)?;
    Some(format!(r#"<a href="../docs/{name}.html">{}</a>"#, escape(path)))
}

/// Where a link in the manual leads on the site. One to the source needs a known repository.
pub fn address(index: &Index, written: &str) -> Option<String> {
    if written.starts_with('#') || written.starts_with("https://") {
        return Some(written.to_owned());
    }
    let (path, anchor) = written.split_at(written.find('#').unwrap_or(written.len()));
    match MANUAL.iter().find(|page| Some(page.0) == path.strip_suffix(".md")) {
        Some((name, _)) => Some(format!("{name}.html{anchor}")),
        None => {
            index.blob(&written.strip_prefix("../").map_or(format!("docs/{written}"), String::from))
        }
    }
}
