//! The Python literal that is a `.npy` file's header.
//!
//! `py_literal` won't do: it refuses the `3L` that Python 2 wrote, and its parser compiles C and
//! assembly, where smalti needs only Rust to build.

const MAX_DEPTH: u32 = 16;

pub(super) enum Literal<'a> {
    Text(&'a str),
    /// A number, `True` or `False`.
    Word(&'a str),
    /// A tuple, a list, or a dictionary's keys and values in turn.
    Group(Vec<Literal<'a>>),
}

pub(super) fn parse(mut text: &str) -> Option<Literal<'_>> {
    let literal = value(&mut text, 0)?;
    text.trim().is_empty().then_some(literal)
}

fn value<'a>(rest: &mut &'a str, depth: u32) -> Option<Literal<'a>> {
    let text = rest.trim_start();
    match text.chars().next()? {
        quote @ ('\'' | '"') => {
            let (inside, after) = text[1..].split_once(quote)?;
            *rest = after;
            Some(Literal::Text(inside))
        }
        open @ ('(' | '[' | '{') if depth < MAX_DEPTH => {
            *rest = &text[1..];
            group(rest, open, depth + 1)
        }
        _ => {
            let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '-')?;
            *rest = &text[end..];
            (end > 0).then(|| Literal::Word(&text[..end]))
        }
    }
}

fn group<'a>(rest: &mut &'a str, open: char, depth: u32) -> Option<Literal<'a>> {
    let close = match open {
        '(' => ')',
        '[' => ']',
        _ => '}',
    };
    let mut items = Vec::new();
    while !eat(rest, close) {
        items.push(value(rest, depth)?);
        if open == '{' {
            eat(rest, ':').then_some(())?;
            items.push(value(rest, depth)?);
        }
        (eat(rest, ',') || rest.trim_start().starts_with(close)).then_some(())?;
    }
    Some(Literal::Group(items))
}

fn eat(rest: &mut &str, mark: char) -> bool {
    rest.trim_start().strip_prefix(mark).map(|after| *rest = after).is_some()
}
