//! Arithmetic, as a TPU has it: on 32 bits, with nothing defined for operands that are out of range.

mod dot;
mod half;
mod native;
mod reduce;
mod widen;

use crate::Target;
use smalti_ir::passes::{Formula, Term, emulate_fp8_casts, expand_some_maths, rewrite};
use smalti_ir::{BinaryOp, Fallback, Kernel, Op, UnaryOp};

pub(crate) fn legalize(kernel: &mut Kernel, target: Target, fallbacks: &mut Vec<Fallback>) {
    dot::legalize(kernel, target, fallbacks);
    reduce::legalize(kernel);
    replace(kernel, native::shorten_expm1);
    expand_some_maths(kernel, |op| {
        matches!(
            op,
            Op::Unary { op: UnaryOp::Sign | UnaryOp::Expm1, .. }
                | Op::Binary { op: BinaryOp::Copysign, .. }
                | Op::CastOverflowing { .. }
        )
    });
    widen::legalize(kernel, fallbacks);
    emulate_fp8_casts(kernel);
    // That is done in narrow types.
    widen::legalize(kernel, &mut Vec::new());
    replace(kernel, half::emulate_cast);
    replace(kernel, native::guard);
    native::leave_the_scalar_core(kernel);
}

/// Replaces each operation for which there is a formula.
fn replace(kernel: &mut Kernel, formula: for<'a> fn(&'a Formula<'a>, &Op) -> Option<Term<'a>>) {
    rewrite(kernel, |e, inst| {
        let op = e.kernel.op(inst);
        let op = op.is_elementwise().then(|| op.clone())?;
        Some(vec![formula(&Formula::new(e), &op)?.value])
    });
}
