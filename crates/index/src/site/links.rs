//! Where references to the manual lead on the site.

use super::escape::escape;
use crate::Index;
use crate::built::MANUAL;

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
