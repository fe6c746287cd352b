//! Reads text files.

use super::foreign;
use super::reader::Reader;
use smalti_diag::{Diagnostic, Result, codes};
use std::path::Path;

const SAVE_AS_UTF8: &str = "save the file as UTF-8";

/// Reads a text file of at most `limit` bytes. It is UTF-8, or UTF-16 with a byte-order mark, as
/// Windows PowerShell writes it. The mark is dropped. Line ends of a lone CR become LF, and CRLF stays.
pub fn read_text(path: impl AsRef<Path>, limit: u64) -> Result<String> {
    let path = path.as_ref();
    text_of(path, read_bytes(path, limit)?)
}

/// Reads a file of at most `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut reader = Reader::open(path)?;
    let known_too_large = reader.size.is_some_and(|size| size > limit);
    let bytes = if known_too_large { Vec::new() } else { reader.up_to(limit.saturating_add(1))? };
    if known_too_large || bytes.len() as u64 > limit {
        let message = format!("`{}` is larger than the limit of {limit} bytes", path.display());
        let error = Diagnostic::error(codes::FILE_TOO_LARGE, message);
        return Err(error
            .with_help("check that this is the right file, or make it smaller")
            .into());
    }
    Ok(bytes)
}

fn text_of(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let text = decode(bytes).map_err(|(cause, help)| {
        let message = format!("can't read `{}` as text: {cause}", path.display());
        Diagnostic::error(codes::NOT_TEXT, message).with_help(help)
    })?;
    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
}

/// The text, or the cause and the fix.
fn decode(bytes: Vec<u8>) -> Result<String, (String, &'static str)> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        let text =
            String::from_utf16(&units).ok().filter(|text| odd.is_empty() && !text.contains('\0'));
        text.ok_or(("it isn't valid UTF-16".into(), SAVE_AS_UTF8))
    };
    match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        [1..=0x7f, 0, 1..=0x7f, 0, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => {
            Err(("it looks like UTF-16 with no byte-order mark".into(), SAVE_AS_UTF8))
        }
        _ if bytes.contains(&0) => {
            Err(("it is binary".into(), "check that this is the right file"))
        }
        _ if foreign::is_lfs_pointer(&bytes) => {
            Err(("it is a Git LFS pointer".into(), "fetch the real file with `git lfs pull`"))
        }
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            (format!("line {line} isn't valid UTF-8"), SAVE_AS_UTF8)
        }),
    }
}
