//! The site's list of codes. It is whole without scripts, which only filter and reorder it.

use super::html::{self, escape};
use crate::{Entry, Index};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub fn render(index: &Index) -> String {
    let mut counts = BTreeMap::new();
    for tag in index.entries.iter().flat_map(|entry| &entry.page.tags) {
        *counts.entry(escape(tag)).or_insert(0) += 1;
    }
    let button = |(tag, count)| {
        format!(
            r#"<button class="tag" type="button" value="{tag}" aria-pressed="false">{tag} <small>{count}</small></button>"#
        )
    };
    let tags: String = counts.into_iter().map(button).collect();
    let (count, rows) = (index.entries.len(), index.entries.iter().map(row).collect::<String>());
    let body = format!(
        r#"<h1>Error index</h1>
<p class="lead">Every error that smalti can raise, with a fix that is tested. It knows Mosaic’s messages too.
smalti compiles GPU and TPU tile kernels, and checks them on a CPU: <a href="docs/index.html">install it</a>.</p>
<search hidden>
<textarea id="query" rows="1" spellcheck="false" autocapitalize="off" aria-label="Search"
 placeholder="A code, words or a traceback"></textarea>
<div class="tags" role="group" aria-label="Filter by tag">{tags}</div>
</search>
<p id="count" class="status" role="status">{count} errors</p>
<ul id="entries">
{rows}</ul>
<script src="entries.js"></script>
<script src="lookup.js"></script>
<script src="search.js"></script>"#
    );
    html::document("", "Error index · smalti", &body)
}

fn row(entry: &Entry) -> String {
    let page = &entry.page;
    let (code, title, message) =
        (page.code, html::title(page.title), html::template(&page.message));
    let severity = page.severity;
    let title = if page.retired.is_some() { format!("{title} (retired)") } else { title };
    format!(
        r#"<li id="{code}"><a href="errors/{code}.html"><span class="code {severity}">{code}</span> <span class="title">{title}</span> <span class="wording">{message}</span></a></li>
"#
    )
}

/// What the search needs.
pub fn entries_script(index: &Index) -> String {
    let entries = index.entries.iter().map(|entry| {
        let page = &entry.page;
        let notes = page.mosaic.iter().map(|it| json!({"title": it.title, "verdict": it.verdict}));
        json!({
            "code": page.code,
            "id": entry.id,
            "slug": entry.slug,
            "title": page.title,
            "tags": page.tags,
            "prose": ([page.meaning, page.when, page.situations, &page.fixes.join(" ")].join(" ")),
            "mosaic": notes.collect::<Value>(),
        })
    });
    format!(
        "const ENTRIES = {};\nconst SEARCH = {};\n",
        entries.collect::<Value>(),
        index.search_data()
    )
}
