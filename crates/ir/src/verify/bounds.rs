//! Slices that are known to leave their source. The evaluator finds the rest while it runs.

use super::limits;
use super::views::Views;
use crate::analysis::{Fact, Facts, Reach};
use crate::{Index, Inst, Kernel, Op};
use smalti_diag::{Diagnostic, codes};

pub(super) fn check(kernel: &Kernel, reach: &Reach, views: &Views) -> Vec<Diagnostic> {
    let facts = Facts::of(kernel);
    let check = |inst| check_slice(kernel, &facts, reach, views, inst).err();
    kernel.walk().filter_map(check).take(limits::ERRORS).collect()
}

fn check_slice(
    kernel: &Kernel,
    facts: &Facts,
    reach: &Reach,
    views: &Views,
    inst: Inst,
) -> Result<(), Diagnostic> {
    let (Op::Slice { source, indices } | Op::TileSlice { x: source, indices }) = kernel.op(inst)
    else {
        return Ok(());
    };
    if reach.threads(inst).is_empty() {
        return Ok(());
    }
    let ty = kernel.ty(*source);
    for (axis, (index, &extent)) in indices.iter().zip(ty.shape()).enumerate() {
        let start = facts.get(kernel, index.start());
        let unguarded = !reach.is_conditional(inst) && reach.threads(inst).len() == kernel.threads;
        let Some(start) = start_outside(start, index.size(), extent, unguarded) else { continue };
        if views.of(*source).is_masked(axis) {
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
