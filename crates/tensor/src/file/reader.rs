//! Reads a file or a pipe from its start, and words what goes wrong.

use crate::{DType, byte_size, memory};
use smalti_diag::{Diagnostic, Error, Result, closest, codes};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

/// A file that is read from start to end, so that pipes work too. It never allocates for more
/// bytes than the file has, whatever a header claims.
pub(super) struct Reader<'a> {
    pub path: &'a Path,
    /// The file's size, unless it is a pipe or a device.
    pub size: Option<u64>,
    file: File,
    peeked: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn open(path: &'a Path) -> Result<Reader<'a>> {
        if path.is_dir() {
            return Err(unreadable(path, &ErrorKind::IsADirectory.into()));
        }
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        let size = file.metadata().ok().filter(|data| data.is_file()).map(|data| data.len());
        Ok(Reader { path, size, file, peeked: Vec::new() })
    }

    /// Up to `count` bytes from the start, which are then read again.
    pub fn peek(&mut self, count: u64) -> Result<Vec<u8>> {
        self.peeked = self.up_to(count)?;
        Ok(self.peeked.clone())
    }

    pub fn up_to(&mut self, count: u64) -> Result<Vec<u8>> {
        let from_peeked = count.min(self.peeked.len() as u64);
        let rest = count - from_peeked;
        let expected = usize::try_from(rest.min(self.size.unwrap_or(0))).unwrap_or(usize::MAX);
        let what = format!("the data of `{}`", self.path.display());
        let mut bytes = memory::reserved(expected.saturating_add(from_peeked as usize), &what)?;
        bytes.extend(self.peeked.drain(..from_peeked as usize));
        match (&mut self.file).take(rest).read_to_end(&mut bytes) {
            Ok(_) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                drop(bytes);
                Err(memory::exhausted(what, count.try_into().unwrap_or(usize::MAX)).into())
            }
            Err(error) => Err(unreadable(self.path, &error)),
        }
    }

    /// The next `count` bytes, which are the file's `part`.
    pub fn exactly(&mut self, count: u64, part: &str) -> Result<Vec<u8>> {
        let bytes = self.up_to(count)?;
        if bytes.len() as u64 == count {
            return Ok(bytes);
        }
        let (path, found) = (self.path.display(), bytes.len());
        let message =
            format!("`{path}` is truncated: it has {found} of the {count} bytes of its {part}");
        let error = Diagnostic::error(codes::DAMAGED_ARRAY_FILE, message);
        Err(error.with_help("save or copy the file again, and let that finish").into())
    }

    /// Moves on by `count` bytes, or to the end.
    pub fn skip(&mut self, count: u64) -> Result<()> {
        let rest = count - self.up_to(count.min(self.peeked.len() as u64))?.len() as u64;
        let skipped = match self.size {
            Some(size) => self.file.seek_relative(rest.min(size) as i64),
            None => io::copy(&mut (&mut self.file).take(rest), &mut io::sink()).map(drop),
        };
        skipped.map_err(|error| unreadable(self.path, &error))
    }

    /// The size of the array that the file's header describes.
    pub fn array_size(&self, dtype: DType, shape: &[usize]) -> Result<u64> {
        let size = byte_size(dtype, shape);
        size.map(|size| size as u64).map_err(|error| self.damaged(error.diagnostics()[0].message()))
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        let message = format!("`{}` is damaged: {cause}", self.path.display());
        Diagnostic::error(codes::DAMAGED_ARRAY_FILE, message)
            .with_help("save the file again, and copy it only as binary data")
            .into()
    }

    pub fn unsupported(&self, what: impl Display, help: &str) -> Error {
        let message = format!("`{}` holds {what}", self.path.display());
        Diagnostic::error(codes::UNSUPPORTED_ARRAY_TYPE, message).with_help(help).into()
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    let (cause, help) = match error.kind() {
        ErrorKind::NotFound => ("there is no such file".into(), missing_file_help(path)),
        ErrorKind::IsADirectory => ("it is a directory".into(), "name a file inside it".into()),
        ErrorKind::PermissionDenied => {
            ("permission is denied".into(), "make the file readable for this user".into())
        }
        _ => (error.to_string(), "check the path, and the disk that it is on".into()),
    };
    let message = format!("can't read `{}`: {cause}", path.display());
    Diagnostic::error(codes::UNREADABLE_FILE, message).with_help(help).into()
}

fn missing_file_help(path: &Path) -> String {
    const MAX_SIBLINGS: usize = 2000;
    if path.starts_with("~") {
        return "the shell didn't expand `~` here, so write `$HOME` or the full path".into();
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let entries = folder.unwrap_or(Path::new(".")).read_dir().into_iter().flatten().flatten();
    let siblings: Vec<_> = entries
        .take(MAX_SIBLINGS)
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let others = || siblings.iter().map(String::as_str).filter(|sibling| *sibling != name);
    let with_extension =
        others().filter(|other| Path::new(other).file_stem() == path.file_name()).min();
    match (with_extension.or_else(|| closest(&name, others())), std::env::current_dir()) {
        (Some(near), _) => format!("did you mean `{}`?", path.with_file_name(near).display()),
        (None, Ok(here)) if path.is_relative() => {
            format!("check the path, which is relative to `{}`", here.display())
        }
        (None, _) => "check the path".into(),
    }
}
