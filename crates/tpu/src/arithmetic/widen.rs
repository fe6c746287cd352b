//! Computes on narrow types in 32 bits. Afterwards every cast is to or from a type of 32 bits.

use crate::build::{Build, is_narrow, unsigned};
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{BinaryOp, CompareOp, Fallback, Kernel, Literal, Op, UnaryOp, Value};
use smalti_tensor::DType::{self, BF16, Bool, F32, I32, U32};

pub(super) fn legalize(kernel: &mut Kernel, fallbacks: &mut Vec<Fallback>) {
    rewrite(kernel, |e, inst| {
        let mut op = e.kernel.op(inst).clone();
        let types =
            || op.operands().into_iter().chain(e.kernel.results(inst).to_vec()).map(|x| e.dtype(x));
        if op.is_elementwise()
            && !matches!(op, Op::Select { .. })
            && let Some(dtype) =
                types().find(|&dtype| dtype.is_float() && is_narrow(dtype) && dtype != BF16)
        {
            let cause = format!("smalti has no conversion of {dtype} on a TPU");
            fallbacks.push(e.fallback(
                inst,
                "integer arithmetic to convert",
                cause,
                "use bf16 or f32",
            ));
        }
        let first = match op {
            Op::Cast { x, dtype } => return Some(vec![cast(e, x, dtype)]),
            Op::Print { .. } => {
                op.map_operands(|x| widened(e, x));
                e.push(op);
                return Some(Vec::new());
            }
            Op::Unary { x, .. } | Op::Binary { x, .. } | Op::Compare { x, .. } => x,
            _ => return None,
        };
        let dtype = e.dtype(first);
        let is_bool_comparison = dtype == Bool && matches!(op, Op::Compare { .. });
        if !(is_narrow(dtype) || is_bool_comparison) || mosaic_widens(e, &op) {
            return None;
        }
        let counts_bits = matches!(op, Op::Unary { op: UnaryOp::Popcount | UnaryOp::Clz, .. });
        op.map_operands(|x| {
            let x = if counts_bits { e.cast(x, unsigned(dtype)) } else { x };
            widened(e, x)
        });
        let mut wide = e.value(op.clone());
        if let Op::Unary { op: UnaryOp::Clz, .. } = op {
            wide = e.with(BinaryOp::Sub, wide, (32 - dtype.bits()).into());
        }
        Some(vec![if matches!(op, Op::Compare { .. }) { wide } else { e.cast(wide, dtype) }])
    });
}

/// It does so only on the generations that need it.
fn mosaic_widens(e: &Emitter, op: &Op) -> bool {
    use BinaryOp::{Add, Max, Min, Mul, Sub};
    let &Op::Binary { op: Add | Sub | Mul | Min | Max, x, y } = op else { return false };
    let is_tile = |x: Value| !e.kernel.ty(x).is_scalar();
    e.dtype(x) == BF16
        && !e.kernel.is_sparse()
        && (is_tile(x) || is_tile(y))
        && [x, y].iter().all(|&x| is_tile(x) || e.kernel.literal(x).is_some())
}

fn widened(e: &mut Emitter, x: Value) -> Value {
    match e.dtype(x) {
        dtype if dtype.bits() == 32 => x,
        dtype => e.cast(x, if dtype.is_float() { F32 } else { I32 }),
    }
}

fn cast(e: &mut Emitter, x: Value, dtype: DType) -> Value {
    let from = e.dtype(x);
    if from == dtype {
        return x;
    }
    let mut x = widened(e, x);
    if dtype == Bool {
        let zero = e.zero(e.dtype(x));
        return e.compare(CompareOp::Ne, x, zero);
    }
    if is_narrow(dtype) && dtype.is_float() {
        if dtype == BF16 && matches!(from, I32 | U32) {
            x = rounded_to_odd(e, x);
        }
        x = e.cast(x, F32);
    } else if is_narrow(dtype) && from.is_float() {
        let bits = dtype.bits();
        let [low, high] = if dtype.is_signed_int() {
            [-1 << (bits - 1), (1 << (bits - 1)) - 1]
        } else {
            [0, (1 << bits) - 1]
        };
        for (op, bound) in [(BinaryOp::Max, low), (BinaryOp::Min, high)] {
            let bound = e.kernel.constant(Literal::new(F32, (bound as f32).to_bits().into()));
            x = e.binary(op, x, bound);
        }
        x = e.cast(x, I32);
    }
    e.cast(x, dtype)
}

/// An integer that `f32` holds, and that rounds to the same `bf16`. Rounding twice would not.
fn rounded_to_odd(e: &mut Emitter, x: Value) -> Value {
    let dtype = e.dtype(x);
    let bits = e.cast(x, I32);
    let low = e.with(BinaryOp::And, bits, 0xff);
    let carried = e.with(BinaryOp::Add, low, 0xff);
    let sticky = e.binary(BinaryOp::Or, bits, carried);
    let odd = e.with(BinaryOp::And, sticky, !0xff);
    let is_exact = match dtype {
        U32 => e.is_below(bits, 1 << 24),
        _ => {
            let from_least = e.with(BinaryOp::Add, bits, 1 << 24);
            e.is_below(from_least, 1 << 25)
        }
    };
    let chosen = e.select(is_exact, bits, odd);
    e.cast(chosen, dtype)
}
