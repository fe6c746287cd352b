//! Files that people take for array files.

use smalti_diag::{Diagnostic, codes};
use std::path::Path;

/// How much of a file's start tells what it is.
pub(super) const BYTES_NEEDED: u64 = 256;

pub(super) fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version https://git-lfs")
}

pub(super) fn explain(path: &Path, start: &[u8]) -> Diagnostic {
    let (what, help) = identify(start);
    let message = format!("`{}` is {what}, not a .npy or .safetensors file", path.display());
    Diagnostic::error(codes::NOT_AN_ARRAY_FILE, message).with_help(help)
}

fn identify(start: &[u8]) -> (&'static str, &'static str) {
    let holds = |text: &[u8]| start.windows(text.len()).any(|window| window == text);
    let is_text = start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    match start {
        [] => ("empty", "save the array again, and let that finish"),
        [b'P', b'K', ..] if holds(b"data.pkl") => (
            "a PyTorch file",
            "convert it: `safetensors.torch.save_file({'x': torch.load(FILE)}, 'x.safetensors')`",
        ),
        [b'P', b'K', 3 | 5, ..] => (
            "a zip archive such as .npz",
            "unzip it, or take one array out: `np.save('x.npy', np.load(FILE)['x'])`",
        ),
        [0x80, 2..=5, ..] => ("a Python pickle", "load it in Python, and write it with `np.save`"),
        [0x1f, 0x8b, ..] => ("compressed with gzip", "unpack it with `gunzip`"),
        [0x89, b'H', b'D', b'F', ..] => {
            ("an HDF5 file", "read it with h5py, and write it with `np.save`")
        }
        _ if holds(b"NUMPY") || holds(b"N\0U\0M\0P\0Y") => (
            "an array file that was re-encoded as text",
            "save it again, and keep it away from editors and PowerShell's `>`",
        ),
        _ if is_lfs_pointer(start) => {
            ("a Git LFS pointer", "fetch the real file with `git lfs pull`")
        }
        _ if is_text && start.trim_ascii_start().starts_with(b"<") => {
            ("a web page", "download the raw file, rather than the page that shows it")
        }
        _ if is_text || start.starts_with(&[0xff, 0xfe]) => (
            "text",
            "convert it: `np.save('x.npy', np.loadtxt(FILE, delimiter=',', dtype='float32'))`",
        ),
        _ => (
            "of an unknown format",
            "write it with `np.save`; `tofile` leaves out the type and the shape",
        ),
    }
}
