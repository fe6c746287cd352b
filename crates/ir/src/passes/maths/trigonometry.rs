//! `sin`, `cos` and `atan2`, in `f32`.

use super::term::{MANTISSA, MANTISSA_BITS, ROUNDER, Term, power_of_two};
use smalti_tensor::DType;
use std::f32::consts::{FRAC_1_PI, FRAC_PI_2, PI};

/// Their sum is π to 72 bits.
const PI_PARTS: [f32; 3] = [PI, -8.742278e-8, -3.430249e-15];

/// The first 256 bits after the point of 1 / 16π.
const INVERSE_PI: [u64; 4] =
    [0x0517_cc1b_7272_20a9, 0x4fe1_3abe_8fa9_a6ee, 0x06db_14ac_c9e2_1c82, 0x0ff2_8b1d_5ef5_de2b];

/// Up to 2 to this power, [`PI_PARTS`] is enough, and the reduced angle is within [`SINE`]'s interval.
const MODEST_EXPONENT: i32 = 20;

/// (sin r - r) / r³ in r², for r up to 1.67. The last is nudged so that π/2 gives 1.
const SINE: [f32; 4] = [-0.16666655, 0.008332951, -0.00019801037, 2.5869094e-6];

/// (atan q - q) / q³ in q², for q up to 1.
const ARCTANGENT: [f32; 8] = [
    -0.33333153,
    0.19993769,
    -0.14211024,
    0.10665893,
    -0.075519934,
    0.043209426,
    -0.01636652,
    0.0029203598,
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wave {
    Sin,
    Cos,
}

/// The sine or cosine of an `x` that was widened from `source`. Largest error: 2 ulp.
pub(super) fn sine(x: Term<'_>, wave: Wave, source: DType) -> Term<'_> {
    let magnitude = x.abs();
    let mut angle = reduce_modest(magnitude, wave);
    if matches!(source, DType::F32 | DType::BF16) {
        let is_huge = magnitude.gt(power_of_two(MODEST_EXPONENT));
        angle = angle.unless_rarely(is_huge, || reduce_huge(magnitude, wave));
    }
    let square = angle * angle;
    // Rounding could take it past 1.
    let result = (angle * square.polynomial(&SINE)).fma(square, angle).clamp(-1.0, 1.0);
    if wave == Wave::Sin { result.negated_by(x.bits()) } else { result }
}

/// An angle of at most about π/2 either way, whose sine is the `wave` of `x`, which is not negative.
fn reduce_modest(x: Term<'_>, wave: Wave) -> Term<'_> {
    // The wave's nearest zero is at `zero` times π, and it falls there if `rounded` is odd.
    let (rounded, zero) = match wave {
        Wave::Sin => {
            let rounded = x.fma(FRAC_1_PI, ROUNDER);
            (rounded, rounded - ROUNDER)
        }
        Wave::Cos => {
            let rounded = x.fma(FRAC_1_PI, 0.5) + ROUNDER;
            (rounded, rounded - ROUNDER - 0.5)
        }
    };
    let angle = PI_PARTS.iter().fold(x, |rest, &part| zero.fma(-part, rest));
    (angle.bits() ^ rounded.bits() << 31).float()
}

/// As [`reduce_modest`], for a larger `x`, by Payne and Hanek's method: the mantissa times only
/// those bits of 1/π that matter at its exponent.
fn reduce_huge(x: Term<'_>, wave: Wave) -> Term<'_> {
    let bits = x.bits();
    let mantissa = (bits & MANTISSA | 1 << MANTISSA_BITS).cast(DType::U64);
    let offset = (bits >> MANTISSA_BITS) - (127 + MODEST_EXPONENT);
    let is_far = offset.ge(64);
    let words = [0, 1, 2].map(|i| x.constant(INVERSE_PI[i]).unless(is_far, INVERSE_PI[i + 1]));
    let left = (offset & 63).cast(DType::U64);
    let right = left.subtracted_from(64);
    let [high, low] = [0, 1].map(|i| words[i] << left | words[i + 1] >> right);

    // Fractions of a whole turn, in 64 bits.
    let quarter = 1u64 << 62;
    let turn = mantissa * high + ((mantissa * (low >> 32)) >> 32);
    let turn = if wave == Wave::Cos { turn + quarter } else { turn };
    let falls = ((turn + quarter) >> 32).cast(DType::I32);
    let past_zero = (turn << 1).cast(DType::I64).cast(DType::F32);
    let unit = power_of_two(-64);
    let angle = past_zero.fma(PI_PARTS[0] * unit, past_zero * (PI_PARTS[1] * unit));
    // This makes NaN of an infinity.
    x.fma(0.0, angle.negated_by(falls))
}

/// Largest error: 2 ulp.
pub(super) fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let (less, more) = (rise.min(run), rise.max(run));
    // Two infinities make a diagonal, and two zeros lie along the axis.
    let slope = (less / more).unless(less.eq(more), 1.0).unless(more.eq(0.0), 0.0);
    let square = slope * slope;
    let angle = (slope * square).fma(square.polynomial(&ARCTANGENT), slope);
    let angle = angle.unless(rise.gt(run), angle.subtracted_from(FRAC_PI_2));
    let angle = angle.unless(x.bits().lt(0), angle.subtracted_from(PI));
    angle.negated_by(y.bits())
}
