//! Runs a grid again to find whether its undefined values matter, where no evaluator can tell.
//!
//! Following them is dear, so the first run only notes whether there are any. If so it is repeated, with
//! a mark for each byte, and the second run's outcome is the one that counts. A change of
//! the [suspected loads](crate::setup::Setup::suspect) starts it all again.

use super::snapshot::Snapshot;
use crate::Report;
use crate::decode::may_read_unassigned;
use crate::marks::{GlobalMarks, Mark};
use crate::setup::{Array, Setup};
use smalti_diag::{Diagnostic, Kind, Result};
use smalti_tensor::memory;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

pub fn run(
    setup: &mut Setup,
    arrays: &mut [&mut [u8]],
    run_schedules: impl Fn(&Setup, &mut [&mut [u8]]) -> Result<Report>,
) -> Result<Report> {
    let originals = Snapshot::of(setup, arrays)?;
    if setup.follows_registers() && may_read_unassigned(setup.program) {
        setup.note_undefined();
    }
    loop {
        let outcome = run_schedules(setup, arrays);
        let is_stopped = outcome.as_ref().is_err_and(|it| it.code().kind() == Kind::Usage);
        let is_following = setup.marks.take().is_some();
        if !setup.suspects.update() || is_stopped {
            if is_following
                || is_stopped
                || setup.suspects.is_empty() && is_settled(setup, &outcome)
            {
                return outcome;
            }
            setup.marks = Some(Mutex::default());
        }
        originals.restore(arrays);
    }
}

/// Whether following undefined values could not change the outcome.
fn is_settled(setup: &Setup, outcome: &Result<Report>) -> bool {
    // An undefined address or branch may have led to a fault. A race is more likely their cause.
    let has_other_cause = outcome.as_ref().is_err_and(|fault| match fault.code().kind() {
        Kind::File => true,
        kind => kind == Kind::Race && !setup.options.keep_going,
    });
    has_other_cause || !setup.undefined.is_some_and(|it| it.was_seen.load(Relaxed))
}

/// The marks at the start of a schedule.
pub fn first_marks(setup: &Setup) -> Result<GlobalMarks, Diagnostic> {
    let marks = |array: &Array| {
        let size = if array.is_written || array.starts_empty { array.size } else { 0 };
        let all = std::iter::repeat_n(Mark::DEFINED, size as usize);
        let mut marks = memory::collect(all, "the simulator's record of undefined values")?;
        for part in &array.empty_parts {
            marks[part.start as usize..part.end as usize].fill(Mark::UNWRITTEN);
        }
        Ok(marks)
    };
    let arrays = setup.arrays.iter().map(marks).collect::<Result<_, Diagnostic>>()?;
    Ok(GlobalMarks { arrays, ..GlobalMarks::default() })
}
