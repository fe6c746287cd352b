//! Experiments on what the PTX manual leaves open. Each runs the compiler's own PTX beside variants
//! that differ from it in one instruction.

pub mod exit;
pub mod pairs;
pub mod release;

use crate::answer::Outcome;
use crate::case::Case;
use smalti::{Result, Tensor};
use std::fs;
use std::path::Path;
use std::time::Instant;

const RESTRICTED_FENCE: &str = "fence.release.sync_restrict::shared::cta.cluster";
const FULL_FENCE: &str = "fence.acq_rel.cluster";

/// Replaces an opcode, or with `None` drops its statements. If the compiler has stopped emitting
/// it, the experiment would compare a kernel with itself, so that is an error.
fn vary(mut case: Case, opcode: &str, replacement: Option<&str>) -> Outcome<Case> {
    if !case.ptx.contains(opcode) {
        return Err(format!("the kernel has no `{opcode}` to vary").into());
    }
    case.ptx = match replacement {
        Some(replacement) => case.ptx.replace(opcode, replacement),
        None => case.ptx.split_inclusive('\n').filter(|line| !line.contains(opcode)).collect(),
    };
    Ok(case)
}

/// The PTX that an answer is about goes back with it.
fn keep(case: &Case, folder: &Path, name: &str) -> Outcome<()> {
    fs::create_dir_all(folder)?;
    Ok(fs::write(folder.join(format!("{name}.ptx")), &case.ptx)?)
}

/// Runs at least once, and gives how often.
fn repeat_for(seconds: f64, mut run: impl FnMut() -> Result<()>) -> Result<u64> {
    let (start, mut count) = (Instant::now(), 0);
    while count == 0 || start.elapsed().as_secs_f64() < seconds {
        run()?;
        count += 1;
    }
    Ok(count)
}

fn total(counts: &Tensor) -> u64 {
    counts.to_f64().iter().sum::<f64>() as u64
}

fn median_ms(mut times: Vec<std::time::Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}
