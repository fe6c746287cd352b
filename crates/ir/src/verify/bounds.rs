//! Slices that are known to leave their source. The evaluator finds the rest while it runs.

use super::limits;
use crate::analysis::{Fact, Facts, Reach};
use crate::{Definition, Index, Inst, Kernel, Op, Value};
use smalti_diag::{Diagnostic, codes};

pub(super) fn check(kernel: &Kernel, reach: &Reach) -> Vec<Diagnostic> {
    let facts = Facts::of(kernel);
    let check = |inst| check_slice(kernel, &facts, reach, inst).err();
    kernel.walk().filter_map(check).take(limits::ERRORS).collect()
}

fn check_slice(
    kernel: &Kernel,
    facts: &Facts,
    reach: &Reach,
    inst: Inst,
) -> Result<(), Diagnostic> {
    let Op::Slice { source, indices } = kernel.op(inst) else { return Ok(()) };
    if reach.threads(inst).is_empty() {
        return Ok(());
    }
    let ty = kernel.ty(*source);
    for (axis, (index, &extent)) in indices.iter().zip(ty.shape()).enumerate() {
        let start = facts.get(kernel, index.start());
        let unguarded = !reach.is_conditional(inst) && reach.threads(inst).len() == kernel.threads;
        let Some(start) = start_outside(start, index.size(), extent, unguarded) else { continue };
        if is_masked(kernel, *source, axis) {
            continue;
        }
        let part = match index {
            Index::At(_) => format!("index {start}"),
            Index::Range { size, .. } => format!("the range {start}..{}", start + i64::from(*size)),
        };
        let message = format!("{part} leaves axis {axis} of {ty}");
        let mut error = Diagnostic::error(codes::SLICE_OUT_OF_BOUNDS, message);
        if let Some(span) = kernel.defining_span(*source) {
            error = error.with_label(span.clone(), format!("this axis has {extent} elements"));
        }
        return Err(error
            .at(kernel.span_of(inst).clone())
            .with_note("only the edges of a whole parameter are masked")
            .with_help("keep the slice inside its source, or take it from the parameter itself"));
    }
    Ok(())
}

/// A start from which `size` positions don't fit in `extent`, if the slice is sure to have one.
fn start_outside(start: Fact, size: u32, extent: u32, unguarded: bool) -> Option<i64> {
    let last_fit = i64::from(extent) - i64::from(size);
    // Ranges are upper bounds, so a maximum is trusted only in the pattern of a ragged last tile.
    let ragged_tile =
        start.is_multiple_of(size) && (last_fit + 1..extent.into()).contains(&start.max);
    match start {
        _ if start.max < 0 => Some(start.max),
        _ if start.min.max(0) > last_fit => Some(start.min.max(0)),
        _ if unguarded && ragged_tile => Some(start.max),
        _ => None,
    }
}

/// Whether `axis` of `view` is a whole axis of a parameter.
fn is_masked(kernel: &Kernel, mut view: Value, mut axis: usize) -> bool {
    loop {
        match kernel.defining_op(view) {
            Some(Op::Transpose { source, permutation }) => {
                (view, axis) = (*source, permutation[axis] as usize);
            }
            Some(Op::Slice { source, indices }) => {
                let mut ranges =
                    indices.iter().enumerate().filter(|(_, i)| matches!(i, Index::Range { .. }));
                let (parent_axis, index) = ranges.nth(axis).expect("a range for each axis");
                let whole = kernel.int_constant(index.start()) == Some(0)
                    && index.size() == kernel.ty(*source).shape()[parent_axis];
                if !whole {
                    return false;
                }
                (view, axis) = (*source, parent_axis);
            }
            _ => return matches!(kernel.definition(view), Definition::Param(_)),
        }
    }
}
