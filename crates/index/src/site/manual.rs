//! The site's copy of `docs/`, which the errors' pages refer to, and how to install smalti.

use super::html;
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
