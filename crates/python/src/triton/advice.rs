//! The simulator advises in PTX, which the author of a Triton kernel didn't write.

use smalti_diag::{Cause, Diagnostic, codes};
use smalti_sim::Unwritten;

const EMPTY: &str = "`torch.empty` doesn't give zeros: use `torch.zeros`, write the element first, or `mask` the load";

/// A tensor that is left partly unwritten gets none, since the next kernel may write the rest.
pub fn warning_of_copy(unwritten: &Unwritten) -> Option<Diagnostic> {
    let (element, span) = unwritten.first_copy.as_ref().zip(unwritten.read_at.clone())?;
    let message = format!("{element} gets a copy of a value that nothing wrote");
    let warning = Diagnostic::warning(codes::EVAL_UNWRITTEN_OUTPUT, message);
    Some(warning.with_label(span, "this reads such a value").with_help(EMPTY))
}

pub fn reword(fault: Diagnostic) -> Diagnostic {
    let is_in = |memory: &str| fault.message().contains(memory);
    let help = match (fault.code(), fault.cause()) {
        (codes::DATA_RACE, Some(Cause::RaceBetweenClusters)) => {
            "programs run in any order: give each its own elements, write to another tensor than \
             the one that is read, or combine results with an atomic such as `tl.atomic_add`"
        }
        (codes::DATA_RACE, Some(Cause::LanesCollide)) => {
            "make the offsets differ, mask those that repeat, or use `tl.atomic_add`"
        }
        (codes::DATA_RACE, None) => {
            "a program's threads each hold part of a block: put `tl.debug_barrier()`, or in Gluon a \
             barrier, between the two"
        }
        (codes::ACCESS_OUT_OF_BOUNDS, _) if is_in("whose shape") => {
            "give the access a `mask`, and compute its offsets from the tensor's strides"
        }
        (codes::ACCESS_OUT_OF_BOUNDS, _) if is_in("any buffer") => {
            "check that the pointer's tensor has elements, and for one from a table that it is still alive"
        }
        (codes::EVAL_UNINITIALIZED, _) if is_in("element") => EMPTY,
        (codes::EVAL_DIVISION, _) => "replace the divisor or the result with `tl.where`",
        _ => return fault,
    };
    fault.with_help(help)
}
