//! Text and Markdown as HTML. Everything that isn't markup passes through `escape`.

pub use super::escape::escape;
use super::links;
use crate::template::Piece;
use crate::{Index, Site, Template};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

/// A whole file. `root` leads from it to the site's top.
pub fn document(root: &str, title: &str, body: &str) -> String {
    let (title, version) = (escape(title), env!("CARGO_PKG_VERSION"));
    let commit = crate::built::COMMIT.map_or(String::new(), |it| format!(" at {}", &it[..10]));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{root}style.css">
</head>
<body>
<header><a href="{root}index.html"><span class="mark"></span><b>smalti</b> errors</a>
<a href="{root}docs/index.html">Install and manual</a></header>
<main>
{body}
</main>
<footer>smalti {version}{commit}.
<a href="{root}api/index.json">Records</a> <a href="{root}api/schema.json">Schema</a></footer>
</body>
</html>
"#
    )
}

pub fn template(template: &Template) -> String {
    let piece = |piece| match piece {
        Piece::Fixed(text) => escape(text),
        Piece::Placeholder(name) => format!("<var>{{{name}}}</var>"),
    };
    template.pieces().map(piece).collect()
}

/// One line of text, in which backticks hold code.
pub fn title(text: &str) -> String {
    let span = |(at, span)| match at % 2 {
        0 => escape(span),
        _ => format!("<code>{}</code>", escape(span)),
    };
    text.split('`').enumerate().map(span).collect()
}

/// For a file one folder below the site's top. Raw HTML stays text. Other pages' codes, and the
/// manual's paths, become links.
pub fn markdown(index: &Index, own_code: &str, text: &str) -> String {
    let mut block: Option<(String, String)> = None;
    // The end tag of the link that is open, which is empty if it leads nowhere on the site.
    let mut link_end = None;
    let events = Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter();
    let events = TextMergeWithOffset::new(events).filter_map(|(event, range)| {
        let html = match (event, &mut block) {
            (Event::Start(Tag::CodeBlock(kind)), _) => {
                let info = if let CodeBlockKind::Fenced(info) = kind {
                    info.into_string()
                } else {
                    "".into()
                };
                block = Some((info, String::new()));
                return None;
            }
            (Event::Text(text), Some((_, code))) => {
                *code += &text;
                return None;
            }
            (Event::End(TagEnd::CodeBlock), _) => {
                block.take().map(|(info, code)| listing(&info, &code))?
            }
            (Event::Start(Tag::Heading { level, .. }), _) if own_code.is_empty() => {
                format!(r#"<{level} id="{}">"#, anchor(&text[range]))
            }
            (Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }), _) => {
                let address = links::address(index, &dest_url);
                link_end = Some(if address.is_some() { "</a>" } else { "" });
                format!(r#"<a href="{}">"#, escape(&address?))
            }
            (Event::End(TagEnd::Link | TagEnd::Image), _) => link_end.take()?.to_owned(),
            (Event::Text(text) | Event::Html(text) | Event::InlineHtml(text), _) => {
                match link_end {
                    Some(_) => escape(&text),
                    None => with_links(index, own_code, &text),
                }
            }
            (other, _) => return Some(other),
        };
        Some(Event::InlineHtml(html.into()))
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

/// A heading's id, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
}

fn with_links(index: &Index, own_code: &str, text: &str) -> String {
    let is_gap = |c: char| !c.is_alphanumeric() && !"/.".contains(c);
    let link = |part: &str| {
        let word = part.trim_end_matches(|c: char| !c.is_alphanumeric());
        let page = index.get(word).filter(|_| word != own_code);
        let page = page.map(|_| format!(r#"<a href="../errors/{word}.html">{word}</a>"#));
        match page.or_else(|| links::link(word)) {
            Some(link) => link + &escape(&part[word.len()..]),
            None => escape(part),
        }
    };
    text.split_inclusive(is_gap).map(link).collect()
}

/// A block under the name that the example's commands know it by.
fn listing(info: &str, code: &str) -> String {
    let caption = match info.split_once(' ').map_or(info, |(_, name)| name) {
        "smalti" => "kernel.smalti",
        "ptx" => "kernel.ptx",
        "json" => "launch.json",
        "python" => "Python",
        "rust" => "Rust",
        "sh" => "Shell",
        "env" => "Environment",
        "diff" => "Changes",
        "text" | "" => "Text",
        name => name,
    };
    let line = |line: &str| match (info, line.chars().next()) {
        ("diff", Some('-')) => format!("<del>{}\n</del>", escape(line)),
        ("diff", Some('+')) => format!("<ins>{}\n</ins>", escape(line)),
        ("diff", Some('@')) => "<span class=\"gap\">⋯\n</span>".to_owned(),
        _ => format!("<span>{}\n</span>", escape(line)),
    };
    figure(&escape(caption), &code.lines().map(line).collect::<String>())
}

/// The source around a site, with numbered lines.
pub fn excerpt(site: &Site, link: Option<&str>) -> String {
    let line = |(number, text)| {
        let class = if number == site.line { " class=\"raises\"" } else { "" };
        format!("<span data-line=\"{number}\"{class}>{}\n</span>", escape(text))
    };
    figure(
        &place(site, link),
        &(site.first_line..).zip(site.excerpt.lines()).map(line).collect::<String>(),
    )
}

pub fn place(site: &Site, link: Option<&str>) -> String {
    let place = format!("{}:{}", escape(site.file), site.line);
    link.map_or(place.clone(), |link| format!(r#"<a href="{}">{place}</a>"#, escape(link)))
}

fn figure(caption: &str, lines: &str) -> String {
    format!(
        "<figure><figcaption>{caption}</figcaption><pre tabindex=\"0\"><code>{lines}</code></pre></figure>\n"
    )
}
