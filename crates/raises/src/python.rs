//! Finds the Python package's calls of `error("slug", message, ...)`.

use crate::{Part, Raise, escape_braces, parts, placeholder_name};

pub fn scan(file: &str, text: &str) -> Vec<Raise> {
    let raise = |(at, call): (usize, &str)| {
        let before = &text[..at];
        let is_other_name = before.ends_with(|c: char| c.is_alphanumeric() || c == '_' || c == '.');
        if is_other_name || before.ends_with("def ") {
            return None;
        }
        let (slug, rest) = strings(&text[at + call.len()..]).unwrap_or_default();
        let template = rest.trim_start().strip_prefix(',').and_then(|rest| message(rest, before));
        let template = template.unwrap_or_else(|| "{message}".to_owned());
        let line = 1 + before.matches('\n').count();
        Some(Raise { slug, file: file.to_owned(), line, template })
    };
    text.match_indices("error(").filter_map(raise).collect()
}

/// The argument that `arguments` starts with: strings, or a variable that the function sets once.
fn message(arguments: &str, before: &str) -> Option<String> {
    if let Some((template, rest)) = strings(arguments) {
        return rest.trim_start().starts_with(',').then_some(template);
    }
    let name = arguments.split(',').next()?.trim();
    let since_last_raise = before.rsplit("def ").next()?.rsplit("error(").next()?;
    let [_, value] = since_last_raise.split(&format!(" {name} = ")).collect::<Vec<_>>()[..] else {
        return None;
    };
    let (template, rest) = strings(value.strip_prefix('(').unwrap_or(value))?;
    let is_whole =
        rest.starts_with(['\r', '\n']) && !since_last_raise.contains(&format!("{name} +="));
    is_whole.then_some(template)
}

/// The template of the adjacent string literals that `text` starts with, and what follows them.
fn strings(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start();
    let (is_format, text) = text.strip_prefix('f').map_or((false, text), |rest| (true, rest));
    let quote = text.chars().next().filter(|c| ['"', '\''].contains(c))?;
    let (body, rest) = text[1..].split_once(quote).filter(|(body, _)| !body.contains('\\'))?;
    let spell = |part| match part {
        Part::Fixed(text) => text.to_owned(),
        Part::Field(field) => format!("{{{}}}", placeholder_name(field)),
    };
    let first: String =
        if is_format { parts(body).into_iter().map(spell).collect() } else { escape_braces(body) };
    let (more, rest) = strings(rest).unwrap_or((String::new(), rest));
    Some((first + &more, rest))
}
