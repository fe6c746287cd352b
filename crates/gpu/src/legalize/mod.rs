//! Rewrites what the later stages don't know into what they do.

mod allocations;
mod copies;
mod dot;
mod nibbles;
mod relayout;
mod window;

use crate::{Feature, Target};
use smalti_diag::Diagnostic;
use smalti_ir::analysis::DeclaredLayouts;
use smalti_ir::passes::{emulate_fp8_casts, expand_maths, simplify};
use smalti_ir::{EntityRef, Kernel, Op, Value};

/// The kernel is simplified before and after.
pub(crate) fn legalize(
    kernel: &mut Kernel,
    declared: &DeclaredLayouts,
    target: Target,
) -> Result<(), Diagnostic> {
    let before = kernel.value_count();
    window::expand(kernel);
    allocations::record_layouts(kernel, declared);
    copies::normalize(kernel, target);
    dot::expand(kernel)?;
    nibbles::pair_up(kernel)?;
    allocations::join_axes(kernel, target)?;
    expand_maths(kernel);
    if !target.has(Feature::Fp8) {
        emulate_fp8_casts(kernel);
    }
    relayout::isolate(kernel);
    if kernel.value_count() > before {
        simplify(kernel);
    }
    Ok(())
}

fn has(kernel: &Kernel, is_wanted: impl Fn(&Op) -> bool) -> bool {
    kernel.walk().any(|inst| is_wanted(kernel.op(inst)))
}

fn values(kernel: &Kernel) -> impl Iterator<Item = Value> + use<> {
    (0..kernel.value_count()).map(Value::new)
}
