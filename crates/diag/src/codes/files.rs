//! E01xx: arrays, launch files and their storage.

codes! {
    /// A file can't be opened or read.
    UNREADABLE_FILE = 101, File;
}
