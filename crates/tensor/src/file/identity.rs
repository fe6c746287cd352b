//! Tells whether two paths are one file, so that an output never replaces an input.

use super::write::follow_links;
use std::path::{Path, PathBuf};

/// Which file a path leads to, through any links. The file need not exist yet.
///
/// The `same-file` crate opens both files, so it takes no new one, and would block on a pipe.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum FileId {
    /// A device and an inode.
    Node(u64, u64),
    /// A canonical path.
    Path(PathBuf),
}

impl FileId {
    pub fn of(path: &Path) -> FileId {
        #[cfg(unix)]
        if let Ok(metadata) = path.metadata() {
            use std::os::unix::fs::MetadataExt;
            return FileId::Node(metadata.dev(), metadata.ino());
        }
        let path = follow_links(path);
        let path = std::path::absolute(&path).unwrap_or(path);
        let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        FileId::Path(path.canonicalize().ok().or_else(in_folder).unwrap_or(path))
    }
}
