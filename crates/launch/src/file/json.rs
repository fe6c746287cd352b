//! JSON values that know their place in the file.
//!
//! A value is a slice of the file's text, which `serde_json` takes apart one level at a time. The
//! slice's address gives its line. `serde_path_to_error` has no line for a fault that is found after parsing,
//! as most of a launch's are.

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use smalti_diag::{Diagnostic, Error, Result, Source, Span, closest, codes};
use std::collections::HashSet;
use std::fmt;

#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    source: &'a Source,
    text: &'a str,
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    document: Document<'a>,
    text: &'a str,
}

pub(super) struct Object<'a> {
    pub node: Node<'a>,
    pub members: Vec<Member<'a>>,
}

pub(super) struct Member<'a> {
    pub name: String,
    pub key: Node<'a>,
    pub value: Node<'a>,
}

impl<'a> Document<'a> {
    pub fn new(source: &'a Source, text: &'a str) -> Document<'a> {
        Document { source, text: text.trim_start_matches('\u{feff}') }
    }

    pub fn root(self) -> Result<Node<'a>> {
        match serde_json::from_str::<&RawValue>(self.text) {
            Ok(raw) => Ok(Node { document: self, text: raw.get() }),
            Err(error) => Err(self.syntax_error(&error).into()),
        }
    }

    fn span(self, offset: usize, length: usize) -> Span {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line = 1 + before.bytes().filter(|&byte| byte == b'\n').count();
        let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
        self.source.span(line as u32, column as u32, length as u32)
    }

    fn syntax_error(self, error: &serde_json::Error) -> Diagnostic {
        let lines = self.text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let offset = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        let offset = offset.min(self.text.trim_end().len().saturating_sub(1));
        let (before, rest) = self.text.split_at(self.text.floor_char_boundary(offset));
        let help = match rest.chars().next() {
            _ if error.is_eof() => "the file stops early; complete it, or copy it again",
            _ if self.text.contains(".entry") => {
                "this looks like PTX; give the launch file instead"
            }
            Some('`') => "this is Markdown's code fence; remove both of its lines",
            Some('/' | '#') => "JSON has no comments; remove it",
            Some('\'' | '“' | '”' | '‘' | '’') => "put strings in straight double quotes",
            Some(']' | '}') if before.trim_end().ends_with(',') => "remove the comma before it",
            Some('N' | 'I') => "write null, or \"nan\" or \"inf\" with the quotes",
            Some('T' | 'F') => "write true and false in lower case",
            Some(c) if c.is_whitespace() && !c.is_ascii() => "replace it with an ordinary space",
            _ if before.ends_with('\\') => "write `/` in a path, or double each backslash",
            _ => "check the commas, quotes and brackets here",
        };
        let full = error.to_string();
        let cause = full.rsplit_once(" at line ").map_or(full.as_str(), |(cause, _)| cause);
        Diagnostic::error(codes::BAD_LAUNCH_FILE, format!("the launch file isn't JSON: {cause}"))
            .at(self.span(offset, 1))
            .with_help(help)
    }
}

impl<'a> Node<'a> {
    /// The value as it is written.
    pub fn text(self) -> &'a str {
        self.text
    }

    pub fn span(self) -> Span {
        let offset = self.text.as_ptr().addr() - self.document.text.as_ptr().addr();
        self.document.span(offset, self.text.chars().count())
    }

    pub fn error(self, message: impl Into<String>, help: impl Into<String>) -> Error {
        Diagnostic::error(codes::BAD_LAUNCH_FILE, message).at(self.span()).with_help(help).into()
    }

    /// `error`, which has no place yet, placed here.
    pub fn blame(self, error: &Error) -> Error {
        error.diagnostics()[0].clone().at(self.span()).into()
    }

    pub fn expected(self, what: &str) -> Error {
        let found = match self.text.as_bytes() {
            [b'{', ..] => "an object".into(),
            [b'[', ..] => "a list".into(),
            _ => format!("`{:.40}`", self.text),
        };
        self.error(format!("expected {what}, found {found}"), format!("write {what} here"))
    }

    fn child(self, raw: &'a RawValue) -> Node<'a> {
        Node { text: raw.get(), ..self }
    }

    pub fn string(self) -> Result<String> {
        serde_json::from_str(self.text).map_err(|_| self.expected("a string"))
    }

    pub fn boolean(self) -> Result<bool> {
        self.text.parse().map_err(|_| self.expected("`true` or `false`"))
    }

    /// A whole number from `min` to `max`. Python's `/` makes it `4.0`, so that is taken too.
    pub fn integer(self, min: i128, max: i128) -> Result<i128> {
        let digits = match self.text.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => self.text,
        };
        let value = digits.parse().ok().filter(|value| (min..=max).contains(value));
        value.ok_or_else(|| self.expected(&format!("a whole number from {min} to {max}")))
    }

    pub fn u32(self) -> Result<u32> {
        Ok(self.integer(0, u32::MAX.into())? as u32)
    }

    pub fn u64(self) -> Result<u64> {
        Ok(self.integer(0, u64::MAX.into())? as u64)
    }

    pub fn list<T>(self, item: impl FnMut(Node<'a>) -> Result<T>) -> Result<Vec<T>> {
        let items: Vec<&RawValue> =
            serde_json::from_str(self.text).map_err(|_| self.expected("a list"))?;
        items.into_iter().map(|raw| self.child(raw)).map(item).collect()
    }

    /// An object with any keys, but none of them twice.
    pub fn map(self) -> Result<Object<'a>> {
        let Pairs(pairs) =
            serde_json::from_str(self.text).map_err(|_| self.expected("an object"))?;
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        for (key, value) in pairs {
            let (key, value) = (self.child(key), self.child(value));
            let name = key.string()?;
            if !seen.insert(name.clone()) {
                return Err(
                    key.error(format!("the key `{name}` is given twice"), "remove one of them")
                );
            }
            members.push(Member { name, key, value });
        }
        Ok(Object { node: self, members })
    }

    /// An object with no keys but `known`.
    pub fn object(self, known: &[&str]) -> Result<Object<'a>> {
        let object = self.map()?;
        object.allow_only(known)?;
        Ok(object)
    }
}

impl<'a> Object<'a> {
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        match self.members.iter().find(|member| !known.contains(&member.name.as_str())) {
            Some(Member { name, key, .. }) => {
                Err(key.error(format!("unknown key `{name}`"), suggest(name, "keys here", known)))
            }
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        self.members.iter().find(|member| member.name == key).map(|member| member.value)
    }

    /// Reads a key that may be absent or null.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).filter(|value| value.text != "null").map(read).transpose()
    }

    pub fn required(&self, key: &str) -> Result<Node<'a>> {
        let missing =
            || self.node.error(format!("the key `{key}` is missing"), "add it to this object");
        self.get(key).ok_or_else(missing)
    }
}

/// The help for a `word` that isn't one of `known`.
pub(super) fn suggest(word: &str, what: &str, known: &[&str]) -> String {
    let candidates = || known.iter().copied();
    match closest(word, candidates()).or_else(|| closest(&word.to_lowercase(), candidates())) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => format!("there are no {what}; add it"),
        None => format!("the {what} are `{}`", known.join("`, `")),
    }
}

/// An object's members in order, with duplicates kept.
struct Pairs<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for Pairs<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Pairs(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Pairs<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
