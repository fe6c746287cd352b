//! The expansions that round nothing.

use super::term::{EXPONENT, MANTISSA, SIGN, Term, bits_of, power_of_two};
use crate::UnaryOp;
use smalti_tensor::DType;

pub(super) fn integer_sign(x: Term<'_>) -> Term<'_> {
    if x.dtype().is_signed_int() { x.clamp(-1, 1) } else { x.min(1) }
}

pub(super) fn float_sign(x: Term<'_>) -> Term<'_> {
    x.unless(x.abs().gt(0.0), (x.bits() & SIGN | bits_of(1.0)).float())
}

/// For floats of any width.
pub(super) fn copysign<'a>(magnitude: Term<'a>, sign: Term<'a>) -> Term<'a> {
    let dtype = magnitude.dtype();
    let integer = match dtype.bits() {
        8 => DType::U8,
        16 => DType::U16,
        _ => DType::I32,
    };
    let sign_bit = 1i32 << (dtype.bits() - 1);
    (magnitude.bitcast(integer) & !sign_bit | sign.bitcast(integer) & sign_bit).bitcast(dtype)
}

/// C's `fmod`, by long division. A step removes at least 21 bits of the quotient, so one is usual.
pub(super) fn remainder<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let divisor = y.abs();
    let normal = divisor.unless(divisor.lt(f32::MIN_POSITIVE), divisor * power_of_two(24));
    let digits = (normal.bits() & MANTISSA | bits_of(power_of_two(-22))).float();
    let step = |rest: Term<'a>| {
        // The divisor times a power of two, for a quotient below 2²³. The product rounds only if it
        // is less than the divisor.
        let multiple = (digits * (rest.bits() & EXPONENT).float()).max(divisor);
        // The division may round up to the next integer. An infinite `rest` gives NaN.
        let next = (rest / multiple).unary(UnaryOp::Trunc).fma(-multiple, rest);
        next.unless(next.lt(0.0), next + multiple)
    };
    let dividend = x.constant(f32::NAN).unless(divisor.gt(0.0), x.abs());
    dividend.repeat(|rest| rest.ge(divisor), step).negated_by(x.bits())
}
