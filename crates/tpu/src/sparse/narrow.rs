//! Narrow elements, each as its bits in an `i32`.

use crate::build::{Build, is_narrow};
use smalti_ir::BinaryOp::{Add, And, Shl, Shr};
use smalti_ir::passes::Emitter;
use smalti_ir::{CompareOp, Value};
use smalti_tensor::DType::{self, BF16, F32, I32};

/// A cast of which one side has 32 bits, or a bitcast within a width.
pub(super) fn convert(e: &mut Emitter, x: Value, [from, to]: [DType; 2], is_cast: bool) -> Value {
    match (is_narrow(from), is_narrow(to)) {
        (false, false) if is_cast => e.cast(x, to),
        (false, false) => e.bitcast(x, to),
        (true, true) => x,
        (true, false) if from == BF16 => {
            let bits = e.with(Shl, x, 16);
            e.bitcast(bits, F32)
        }
        (true, false) => {
            let spare = if from.is_signed_int() { 32 - i64::from(from.bits()) } else { 0 };
            let raised = e.with(Shl, x, spare);
            let wide = e.with(Shr, raised, spare);
            e.cast(wide, to)
        }
        (false, true) => {
            let bits = if to == BF16 { round_to_bf16(e, x) } else { e.cast(x, I32) };
            e.with(And, bits, (1 << to.bits()) - 1)
        }
    }
}

/// To nearest even. The high half of the result may hold anything.
fn round_to_bf16(e: &mut Emitter, x: Value) -> Value {
    let bits = e.bitcast(x, I32);
    let kept = e.with(Shr, bits, 16);
    let is_odd = e.with(And, kept, 1);
    let half = e.with(Add, is_odd, 0x7fff);
    let sum = e.binary(Add, bits, half);
    let (rounded, nan) = (e.with(Shr, sum, 16), e.index(0x7fc0));
    let is_number = e.compare(CompareOp::Eq, x, x);
    e.select(is_number, rounded, nan)
}
