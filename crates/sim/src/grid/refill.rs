//! Finds out whether a kernel's results depend on the bytes that its `cp.async`s skipped.
//!
//! If a run has read any, it is repeated with something else in unwritten shared memory. The same
//! seed gives the same schedule, so any difference comes from those bytes. A third run then
//! reports the read as it would any other.

use super::run_schedules;
use crate::Report;
use crate::machine::SkippedBytes;
use crate::program::{Instr, Op};
use crate::setup::Setup;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::memory;

/// Positive and finite in every float format, where the usual fill is NaN, and -1 as an integer.
const OTHER_FILL: u8 = 0x47;

/// The buffers that the kernel can write, each with its position.
type Snapshot = Vec<(usize, Vec<u8>)>;

pub fn run(setup: &mut Setup, buffers: &mut [&mut [u8]]) -> Result<Report> {
    let can_skip = |it: &Instr| matches!(it.op, Op::CopyAsync { .. }) && it.guard.is_some();
    // With `undefined`, the caller judges every read of unwritten memory.
    let is_judged_here = setup.options.checks && setup.undefined.is_none();
    if !is_judged_here || !setup.program.code.iter().any(can_skip) {
        return run_schedules(setup, buffers);
    }
    let originals = snapshot(setup, buffers)?;
    setup.skipped.are_excused = true;
    let report = run_schedules(setup, buffers)?;
    if !*setup.skipped.were_read.get_mut() {
        return Ok(report);
    }
    let results = snapshot(setup, buffers)?;
    restore(buffers, &originals);
    setup.skipped.fill = OTHER_FILL;
    let prints_the_same =
        run_schedules(setup, buffers).is_ok_and(|it| it.printed == report.printed);
    if prints_the_same && results.iter().all(|(index, bytes)| *buffers[*index] == **bytes) {
        return Ok(report);
    }
    restore(buffers, &originals);
    setup.skipped = SkippedBytes::default();
    run_schedules(setup, buffers).map_err(|error| error.map(explain))
}

fn snapshot(setup: &Setup, buffers: &[&mut [u8]]) -> Result<Snapshot> {
    let arrays = &setup.arrays[setup.arrays.len() - buffers.len()..];
    let written = arrays.iter().enumerate().filter(|(_, array)| array.is_written);
    let copy =
        |index: usize, name| memory::copy(buffers[index], format_args!("a copy of `{name}`"));
    written.map(|(index, array)| Ok((index, copy(index, &array.name)?))).collect()
}

fn restore(buffers: &mut [&mut [u8]], snapshot: &Snapshot) {
    snapshot.iter().for_each(|(index, bytes)| buffers[*index].copy_from_slice(bytes));
}

fn explain(fault: Diagnostic) -> Diagnostic {
    let note = "the kernel's results change with what is in the bytes that `cp.async` skipped";
    if fault.code() == codes::UNINITIALIZED_READ { fault.with_note(note) } else { fault }
}
