//! Source files, and places in them.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Snippets are a courtesy, so a huge file isn't read for one.
const MAX_SNIPPET_FILE_BYTES: u64 = 16 << 20;

/// A named file, with its text when that is at hand.
#[derive(Clone, Debug)]
pub struct Source(Arc<SourceData>);

#[derive(Debug)]
struct SourceData {
    name: String,
    text: Option<Cow<'static, str>>,
}

impl Source {
    /// A file whose text is known.
    pub fn new(name: impl Into<String>, text: impl Into<Cow<'static, str>>) -> Source {
        Source(Arc::new(SourceData { name: name.into(), text: Some(text.into()) }))
    }

    /// A file that is looked for on disk only if a snippet of it is shown.
    pub fn on_disk(name: impl Into<String>) -> Source {
        Source(Arc::new(SourceData { name: name.into(), text: None }))
    }

    /// The file's name, as it is shown.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The text, if it was given or the file can be found.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match &self.0.text {
            Some(text) => Some(Cow::Borrowed(text)),
            None => find_on_disk(Path::new(self.name())).map(Cow::Owned),
        }
    }

    /// A place in this file. Lines and columns count from 1, and columns count characters.
    /// Column 0 means the whole line, and length 0 means the word that starts at the column.
    pub fn span(&self, line: u32, column: u32, length: u32) -> Span {
        Span { source: self.clone(), line, column, length }
    }
}

/// rustc records paths relative to the workspace root, which is at or above the running package.
fn find_on_disk(path: &Path) -> Option<String> {
    let package = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).unwrap_or_default();
    std::iter::once(path.to_path_buf())
        .chain(package.ancestors().map(|root| root.join(path)))
        .find(|candidate| {
            candidate.metadata().is_ok_and(|m| m.is_file() && m.len() <= MAX_SNIPPET_FILE_BYTES)
        })
        .and_then(|found| std::fs::read_to_string(found).ok())
}

/// A place in a source file.
#[derive(Clone)]
pub struct Span {
    source: Source,
    line: u32,
    column: u32,
    length: u32,
}

impl Span {
    /// The place that the calling function was called from.
    #[track_caller]
    #[doc(hidden)]
    pub fn caller() -> Span {
        let location = Location::caller();
        Source::on_disk(location.file()).span(location.line(), location.column(), 0)
    }

    /// The file.
    #[doc(hidden)]
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The file's name.
    pub fn file(&self) -> &str {
        self.source.name()
    }

    /// The line, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The column in characters, from 1. It is 0 for a whole line.
    pub fn column(&self) -> u32 {
        self.column
    }

    /// The bytes of `text` that this span covers, if `text` has such a line.
    pub(crate) fn byte_range(&self, text: &str) -> Option<std::ops::Range<usize>> {
        let mut lines = text.split_inclusive('\n');
        let skipped = (self.line as usize).checked_sub(1)?;
        let line_start: usize = lines.by_ref().take(skipped).map(str::len).sum();
        let line = lines.next()?.trim_end();
        let after = |s: &str, chars: u32| s.char_indices().nth(chars as usize).map(|(at, _)| at);
        let (start, length) = match self.column.checked_sub(1) {
            None => (line.len() - line.trim_start().len(), line.trim_start().len()),
            Some(column) => {
                let start = after(line, column).unwrap_or(line.len());
                let rest = &line[start..];
                let end = match self.length {
                    0 => rest.find(|c: char| !c.is_alphanumeric() && c != '_'),
                    length => after(rest, length),
                };
                (start, end.unwrap_or(rest.len()))
            }
        };
        Some(line_start + start..line_start + start + length)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file(), self.line)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}:{}", self.column)
    }
}
