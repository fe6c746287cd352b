//! Tells whether the user has edited the launch file that an earlier `compile` wrote.
//!
//! The launch format has no room for a checksum, so that goes in a comment at the end of the PTX.

use smalti::{Compiled, Diagnostic, Result};
use smalti_diag::codes;
use smalti_launch::LaunchFile;
use smalti_runtime::launch_of;
use smalti_tensor::file::read_text;
use std::path::Path;

/// The PTX file's last line.
pub fn stamp(launch_json: &str) -> String {
    // FNV-1a, since the standard library's hash may change. git may have changed the line ends.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = launch_json.bytes().filter(|&byte| byte != b'\r').fold(0xcbf2_9ce4_8422_2325, step);
    format!("// launch.json as compiled: {hash:016x}")
}

/// Whether `launch` has edits and still suits `compiled`. It fails if it has edits and doesn't.
pub fn should_keep(launch: &Path, ptx: &Path, compiled: &Compiled) -> Result<bool> {
    let limit = smalti_sim::limits::PTX_BYTES as u64;
    let read = |path: &Path| path.is_file().then(|| read_text(path, limit).unwrap_or_default());
    let Some(old) = read(launch).map(|text| stamp(&text)) else { return Ok(false) };
    let (old_ptx, new) = (read(ptx).unwrap_or_default(), stamp(&compiled.launch_json()));
    if old == new || old_ptx.contains(&old) {
        return Ok(false);
    }
    let wanted = launch_of(compiled)?;
    let is_current = || LaunchFile::load(launch).is_ok_and(|it| it.launch == *wanted);
    if old_ptx.contains(&new) || is_current() {
        return Ok(true);
    }
    let message =
        format!("`{}` may hold your edits, and the kernel needs another launch", launch.display());
    Err(Diagnostic::error(codes::EDITED_LAUNCH_FILE, message)
        .with_note("nothing was written")
        .with_help("rename it, compile again and carry the edits over; if it has none, delete it")
        .into())
}
