//! Casts between `f32` and 8-bit floats, without the instructions for them.

use super::replace_where;
use super::term::{EXPONENT, Formula, MANTISSA_BITS, Term, bits_of, power_of_two};
use crate::{Kernel, Op};
use smalti_tensor::DType;

/// Replaces casts between `f32` and 8-bit floats with other operations that give the same bits.
/// After [`expand_maths`](super::expand_maths), those are the only casts of 8-bit floats.
pub fn emulate_fp8_casts(kernel: &mut Kernel) {
    replace_where(kernel, is_fp8_cast, emulate);
}

pub(super) fn is_fp8(dtype: DType) -> bool {
    matches!(dtype, DType::F8E4M3 | DType::F8E5M2)
}

/// A cast that doesn't saturate, from one that does. The code after the largest number's is infinity's,
/// or NaN's.
pub(super) fn overflowing(x: Term<'_>, dtype: DType) -> Term<'_> {
    // Halfway past the largest number, the even neighbour is below in one format and above in the other.
    let overflows = if dtype == DType::F8E4M3 { x.abs().gt(464.0) } else { x.abs().ge(61440.0) };
    (x.cast(dtype).bitcast(DType::U8) + overflows.cast(DType::U8)).bitcast(dtype)
}

fn is_fp8_cast(kernel: &Kernel, op: &Op) -> bool {
    let Op::Cast { x, dtype } = *op else { return false };
    let ends = [kernel.array(x).dtype, dtype];
    ends.into_iter().any(is_fp8) && ends.contains(&DType::F32)
}

fn emulate<'a>(formula: &'a Formula<'a>, op: Op) -> Term<'a> {
    let Op::Cast { x, dtype } = op else { unreachable!("only casts are emulated") };
    if dtype == DType::F32 { widen(formula.term(x)) } else { narrow(formula.term(x), dtype) }
}

fn widen(x: Term<'_>) -> Term<'_> {
    // With its fields moved to their places in an `f16`, a subnormal needs no care.
    let bits = x.bitcast(DType::I8).cast(DType::I16);
    if x.dtype() == DType::F8E5M2 {
        return (bits << 8).bitcast(DType::F16).cast(DType::F32);
    }
    // The exponent has a bit fewer, and a bias that is less by 8. NaN is where 480 would be.
    let wide = (bits << 7 & !0x4000).bitcast(DType::F16).cast(DType::F32) * power_of_two(8);
    wide.unless(wide.abs().eq(480.0), f32::NAN)
}

fn narrow(x: Term<'_>, dtype: DType) -> Term<'_> {
    let (mantissa_bits, least_normal, greatest) = match dtype {
        DType::F8E4M3 => (3, bits_of(power_of_two(-6)), 448.0),
        _ => (2, bits_of(power_of_two(-14)), 57344.0),
    };
    let dropped = MANTISSA_BITS - mantissa_bits;
    let magnitude = x.abs().min(greatest);
    let exponent = (magnitude.bits() & EXPONENT).max(least_normal);
    // The last place of `rounder` is that of the result, so the sum's low byte is the rounded
    // mantissa. Its leading bit adds the last 1 to the exponent, unless it is subnormal.
    let rounder = (exponent + (dropped << MANTISSA_BITS)).float();
    let code = (magnitude + rounder).bits() + ((exponent - least_normal) >> dropped);
    let signed = code | x.bits() >> 24 & 0x80;
    signed.unless(x.ne(x), 0x7f).cast(DType::U8).bitcast(dtype)
}
