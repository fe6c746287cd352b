//! Writes files whole or not at all, and writes to standard output.

use smalti_diag::{Diagnostic, Error, Result, codes};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

const MAX_LINKS: usize = 40;

/// Writes a file, so that an existing one is replaced only by a complete new one.
///
/// The file keeps its permissions, and a symbolic link to it stays a link. Pipes and devices such
/// as `/dev/stdout` are written directly.
pub fn write_atomically(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_parts(path.as_ref(), &[bytes.as_ref()])
}

pub(super) fn write_parts(path: &Path, parts: &[&[u8]]) -> Result<()> {
    match write(path, parts) {
        written if is_stdout(path) => check_stdout(written),
        written => written.map_err(|error| unwritable(path, &error)),
    }
}

/// Whether `path` is a name for standard output.
pub fn is_stdout(path: &Path) -> bool {
    ["/dev/fd/1", "/proc/self/fd/1"].map(PathBuf::from).contains(&follow_links(path))
}

/// Writes to standard output, and flushes it.
pub fn write_stdout(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    check_stdout(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// The outcome of a write to standard output. A reader that has gone, such as `head`, is no error.
pub fn check_stdout(written: io::Result<()>) -> Result<()> {
    let Some(error) = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe) else {
        return Ok(());
    };
    let (cause, help) = cause_and_help(&error);
    let message = format!("can't write to standard output: {cause}");
    Err(Diagnostic::error(codes::UNWRITABLE_FILE, message).with_help(help).into())
}

fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let existing = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        other => Some(other?),
    };
    let target = follow_links(path);
    match existing {
        Some(existing) if existing.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Some(existing) if !existing.is_file() || is_descriptor(&target) => {
            write_all(&mut OpenOptions::new().append(true).open(path)?, parts)
        }
        Some(existing) => {
            // Renaming would replace a write-protected file too.
            OpenOptions::new().write(true).open(&target)?;
            replace(&target, Some(existing.permissions()), parts)
        }
        None => replace(&target, None, parts),
    }
}

/// Whether `path` stands for a file that is already open, whose holder would miss a replacement.
fn is_descriptor(path: &Path) -> bool {
    path.starts_with("/dev/fd") || path.starts_with("/proc")
}

/// Unlike `canonicalize`, this also follows a link to a file that doesn't exist yet.
pub(super) fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(next) if !is_descriptor(&path) => path = path.with_file_name(next),
            _ => break,
        }
    }
    path
}

fn replace(target: &Path, permissions: Option<Permissions>, parts: &[&[u8]]) -> io::Result<()> {
    let (temporary, mut file) = create_beside(target)?;
    if let Some(permissions) = permissions {
        // Some file systems have no permissions to keep.
        let _ = file.set_permissions(permissions);
    }
    let written = write_all(&mut file, parts).and_then(|()| file.sync_all());
    drop(file);
    written.and_then(|()| fs::rename(&temporary, target)).inspect_err(|_| {
        let _ = fs::remove_file(&temporary);
    })
}

fn create_beside(target: &Path) -> io::Result<(PathBuf, File)> {
    static COUNTER: AtomicU64 = AtomicU64::new(0);
    loop {
        let number = COUNTER.fetch_add(1, Ordering::Relaxed);
        let path = target.with_file_name(format!(".smalti-{}-{number}.tmp", std::process::id()));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return created.map(|file| (path, file)),
        }
    }
}

fn write_all(file: &mut File, parts: &[&[u8]]) -> io::Result<()> {
    parts.iter().try_for_each(|part| file.write_all(part))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let (cause, help) = cause_and_help(error);
    let message = format!("can't write `{}`: {cause}", path.display());
    Diagnostic::error(codes::UNWRITABLE_FILE, message).with_help(help).into()
}

fn cause_and_help(error: &io::Error) -> (String, &'static str) {
    let other = error.to_string();
    let (cause, help) = match error.kind() {
        ErrorKind::NotFound => ("its directory doesn't exist", "create the directory first"),
        ErrorKind::IsADirectory => ("it is a directory", "name a file inside it"),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            ("permission is denied", "make the file and its directory writable, or write elsewhere")
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            ("the disk is full", "free some space, or write elsewhere")
        }
        _ => (other.as_str(), "check the path, or write elsewhere"),
    };
    (cause.to_owned(), help)
}
