//! `expm1`, `log1p`, `erf` and `pow`, in `f32`.

use super::term::{MANTISSA, MANTISSA_BITS, ROUNDER, Term, bits_of, power_of_two};
use crate::UnaryOp;
use smalti_tensor::DType;
use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

// What the `f32` constants lack of the true values.
const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;
const LOG2_E_REST: f32 = (std::f64::consts::LOG2_E - LOG2_E as f64) as f32;

/// (eʳ - 1 - r) / r², for r within 0.347 of 0.
const EXPM1: [f32; 5] = [0.49999997, 0.16666546, 0.041667435, 0.008366277, 0.0013870726];

/// 2ʳ, for r within 0.501 of 0.
const EXP2: [f32; 7] =
    [1.0, LN_2, 0.24022648, 0.055503596, 0.009618506, 0.0013391025, 0.0001532679];

/// (ln(1 + r) - r) / r², for r from -0.293 to 0.415.
const LOG1P: [f32; 8] = [
    -0.4999999,
    0.3333395,
    -0.2500176,
    0.19961956,
    -0.1657074,
    0.14920273,
    -0.14305072,
    0.08722307,
];

/// 2 log₂e · (atanh s - s) / s³ in s², for s up to 0.1716.
const LOG2: [f32; 4] = [0.9617967, 0.5770788, 0.41192725, 0.3364908];

/// erf(x) / x - 1 in x², for x up to 1.
const ERF: [f32; 6] =
    [0.12837912, -0.37612322, 0.112801455, -0.026710276, 0.004916276, -0.00056259235];

/// log₂(1 - erf x) in x - 1, for x from 1 to 4, weighted for the error in erf x.
const LOG2_ERFC: [f32; 6] =
    [-2.6684167, -3.807215, -1.216503, -0.059225813, 0.013057022, -0.0016707156];

/// Largest error: 1 ulp.
pub(super) fn expm1(x: Term<'_>) -> Term<'_> {
    // Beyond these the result is -1, or overflows.
    let clamped = x.clamp(-20.0, 89.0);
    // x = n ln 2 + r. The low bits of `rounded` are the exponent field of 2ⁿ / 2, which is finite.
    let rounder = ROUNDER + 126.0;
    let rounded = clamped.fma(LOG2_E, rounder);
    let n = rounded - rounder;
    let r = n.fma(-LN_2_REST, n.fma(-LN_2, clamped));
    let small = (r * r).fma(r.polynomial(&EXPM1), r);
    let half_scale = (rounded.bits() << MANTISSA_BITS).float();
    let half = small.fma(half_scale, half_scale - 0.5);
    (half + half).unless(x.abs().lt(power_of_two(-25)), x)
}

/// Largest error: 2 ulp.
pub(super) fn log1p(x: Term<'_>) -> Term<'_> {
    // 1 + x = 2ⁿ (1 + r). The sum has lost digits, so r comes from x, as x / 2ⁿ - (1 - 1 / 2ⁿ).
    let sum = x + 1.0;
    let minus_n = -nearest_exponent(sum);
    let scale = (minus_n + bits_of(1.0)).max(0).float();
    let r = (x.bits() + minus_n).float() - scale.subtracted_from(1.0);
    let small = (r * r).fma(r.polynomial(&LOG1P), r);
    let result = minus_n.cast(DType::F32).fma(-LN_2 * power_of_two(-MANTISSA_BITS), small);
    with_logarithm_edges(result, sum)
}

/// Largest error: 1 ulp, and the GPU's `exp2` may add 1.
pub(super) fn erf(x: Term<'_>) -> Term<'_> {
    let near = x.fma((x * x).polynomial(&ERF), x);
    let magnitude = x.abs();
    let complement = (magnitude.min(4.0) - 1.0).polynomial(&LOG2_ERFC).unary(UnaryOp::Exp2);
    near.unless(magnitude.gt(1.0), complement.subtracted_from(1.0).negated_by(x.bits()))
}

/// Largest error: 1 ulp.
pub(super) fn pow<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    // Any larger exponent gives the same result, and an infinite one would spoil the products.
    let y = y.clamp(-power_of_two(60), power_of_two(60));
    let (log, log_rest) = precise_log2(x.abs());

    // y log₂|x| = n + r. Only where the result is 0 or infinite does either clamp act.
    let rounded = (y * log).clamp(-160.0, 160.0) + ROUNDER;
    let r = y.fma(log_rest, y.fma(log, rounded.subtracted_from(ROUNDER))).clamp(-1.0, 1.0);
    // 2ⁿ may be out of range, so it comes as two factors. These are their exponent fields.
    let fields = rounded.bits() - (bits_of(ROUNDER) - 2 * 127);
    let first = fields >> 1;
    let [first, second] = [first, fields - first].map(|field| (field << MANTISSA_BITS).float());
    let magnitude = r.polynomial(&EXP2) * first * second;

    let is_odd = (y * 0.5).unary(UnaryOp::Trunc).fma(-2.0, y).abs().eq(1.0);
    let is_complex = x.lt(0.0) & x.gt(f32::NEG_INFINITY) & y.unary(UnaryOp::Trunc).ne(y);
    (magnitude.unless(is_odd, magnitude.negated_by(x.bits())))
        .unless(is_complex, f32::NAN)
        .unless(x.eq(1.0) | y.eq(0.0), 1.0)
}

/// log₂x as a sum of two, since `pow` multiplies its relative error by up to a hundred. The second
/// is always finite.
fn precise_log2(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    // x = 2ⁿ (1 + r).
    let is_subnormal = x.lt(f32::MIN_POSITIVE);
    let normal = x.unless(is_subnormal, x * power_of_two(24));
    let exponent = nearest_exponent(normal);
    let bias = x.constant(0.0).unless(is_subnormal, -24.0);
    let n = exponent.cast(DType::F32).fma(power_of_two(-MANTISSA_BITS), bias);
    let r = (normal.bits() - exponent).float() - 1.0;

    // ln(1 + r) = 2 atanh s, where s = r / (2 + r). Each `rest` is what rounding took from a value.
    let inverse = x.constant(1.0) / (r + 2.0);
    let s = r * inverse;
    let s_rest = (-s).fma(r, s.fma(-2.0, r)) * inverse;
    let square = s * s;
    let cube = square * s;
    let cube_rest = s.fma(s, -square).fma(s, square.fma(s, -cube));
    let series = square.polynomial(&LOG2);

    let linear = s.fma(2.0 * LOG2_E, n);
    let log = cube.fma(series, linear);
    let rest = s.fma(2.0 * LOG2_E, n - linear) + cube.fma(series, linear - log);
    let rest = cube_rest.fma(series, s.fma(2.0 * LOG2_E_REST, rest));
    let slope = square.polynomial(&[2.0 * LOG2_E; 3]);
    (with_logarithm_edges(log, x), s_rest.fma(slope, rest))
}

/// The n for which a normal `x` is within a factor of √2 of 2ⁿ, in the place of an exponent field.
fn nearest_exponent(x: Term<'_>) -> Term<'_> {
    (x.bits() - bits_of(FRAC_1_SQRT_2)) & !MANTISSA
}

/// `log` where `x` is positive and finite, and elsewhere what every logarithm of `x` is.
fn with_logarithm_edges<'a>(log: Term<'a>, x: Term<'a>) -> Term<'a> {
    x.unary(UnaryOp::Log2).unless(x.gt(0.0) & x.lt(f32::INFINITY), log)
}
