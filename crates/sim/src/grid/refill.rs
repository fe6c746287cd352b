//! Finds out whether a kernel's results depend on the bytes that its `cp.async`s skipped.
//!
//! If a run has read any, it is repeated with something else in unwritten shared memory. The same
//! seed gives the same schedule, so any difference comes from those bytes. A third run then
//! reports the read as it would any other.

use super::snapshot::Snapshot;
use crate::Report;
use crate::setup::{Setup, SkippedBytes};
use smalti_diag::{Diagnostic, Result, codes};

/// Positive and finite in every float format, where the usual fill is NaN, and -1 as an integer.
const OTHER_FILL: u8 = 0x47;

pub fn run(
    setup: &mut Setup,
    arrays: &mut [&mut [u8]],
    run_schedules: impl Fn(&Setup, &mut [&mut [u8]]) -> Result<Report>,
) -> Result<Report> {
    // With `undefined`, the caller judges every read of unwritten memory.
    let is_judged_here = setup.options.checks && setup.undefined.is_none();
    if !is_judged_here || setup.program.factor_reads.is_empty() {
        return run_schedules(setup, arrays);
    }
    let originals = Snapshot::of(setup, arrays)?;
    setup.skipped.are_excused = true;
    let outcome = run_schedules(setup, arrays);
    if !*setup.skipped.were_read.get_mut() {
        return outcome;
    }
    let results = Snapshot::of(setup, arrays)?;
    originals.restore(arrays);
    setup.skipped.fill = OTHER_FILL;
    let is_the_same = match (&outcome, run_schedules(setup, arrays)) {
        (Ok(first), Ok(second)) => first.printed == second.printed && results.matches(arrays),
        (Err(first), Err(second)) => first.code() == second.code(),
        _ => false,
    };
    if is_the_same {
        return outcome;
    }
    originals.restore(arrays);
    setup.skipped = SkippedBytes::default();
    run_schedules(setup, arrays).map_err(|error| error.map(explain))
}

fn explain(fault: Diagnostic) -> Diagnostic {
    let note = "the kernel's results change with what is in the bytes that `cp.async` skipped";
    if fault.code() == codes::UNINITIALIZED_READ { fault.with_note(note) } else { fault }
}
