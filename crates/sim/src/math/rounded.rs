//! Arithmetic that rounds once, in any direction.
//!
//! Formats narrower than f64 are computed in f64 and rounded *to odd*, which keeps enough to round
//! again without error. Directed f64 arithmetic is done in software.

use super::format::{F64, Format, Rounding};
use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Fma,
    Div,
    Rcp,
    Sqrt,
}

/// Moves an inexact `value` to its odd neighbour. `error` has the sign of what rounding lost.
fn to_odd(value: f64, error: f64) -> f64 {
    match value.is_finite() && value.to_bits() & 1 == 0 {
        true if error > 0.0 => value.next_up(),
        true if error < 0.0 => value.next_down(),
        _ => value,
    }
}

fn direct(value: f64, error: f64, rounding: Rounding) -> f64 {
    let toward_zero = rounding == Rounding::Zero;
    if error > 0.0 && (rounding == Rounding::Up || (toward_zero && value < 0.0)) {
        value.next_up()
    } else if error < 0.0 && (rounding == Rounding::Down || (toward_zero && value > 0.0)) {
        value.next_down()
    } else {
        value
    }
}

fn sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && rounding == Rounding::Down {
        return -(-a - b);
    }
    let from_b = sum - a;
    to_odd(sum, (a - (sum - from_b)) + (b - from_b))
}

fn quotient(a: f64, b: f64) -> f64 {
    let quotient = a / b;
    to_odd(quotient, (-quotient).mul_add(b, a) * b.signum())
}

/// The sign of what `value.sqrt()` loses.
fn root_error(value: f64) -> f64 {
    // The residue of a tiny value would underflow, and an even power of two doesn't change it.
    let value = if value < 1e-200 { value * 2f64.powi(400) } else { value };
    (-value.sqrt()).mul_add(value.sqrt(), value)
}

impl Arithmetic {
    /// A value that [`Format::encode`] rounds to the correctly rounded result.
    pub fn apply(self, [a, b, c]: [f64; 3], format: Format, rounding: Rounding) -> f64 {
        if format == F64 {
            return self.apply_f64([a, b, c], rounding);
        }
        match self {
            Arithmetic::Add => sum(a, b, rounding),
            Arithmetic::Sub => sum(a, -b, rounding),
            Arithmetic::Mul => a * b,
            Arithmetic::Fma => sum(a * b, c, rounding),
            Arithmetic::Div => quotient(a, b),
            Arithmetic::Rcp => quotient(1.0, a),
            Arithmetic::Sqrt => to_odd(a.sqrt(), root_error(a)),
        }
    }

    fn apply_f64(self, values: [f64; 3], rounding: Rounding) -> f64 {
        let round = match rounding {
            Rounding::NearestEven => Round::NearestTiesToEven,
            Rounding::NearestAway => Round::NearestTiesToAway,
            Rounding::Zero => Round::TowardZero,
            Rounding::Down => Round::TowardNegative,
            Rounding::Up => Round::TowardPositive,
        };
        let soft = |value: f64| Double::from_bits(value.to_bits().into());
        let [a, b, c] = values.map(soft);
        let result = match self {
            Arithmetic::Add => a.add_r(b, round),
            Arithmetic::Sub => a.sub_r(b, round),
            Arithmetic::Mul => a.mul_r(b, round),
            Arithmetic::Fma => a.mul_add_r(b, c, round),
            Arithmetic::Div => a.div_r(b, round),
            Arithmetic::Rcp => soft(1.0).div_r(a, round),
            Arithmetic::Sqrt => return direct(values[0].sqrt(), root_error(values[0]), rounding),
        };
        f64::from_bits(result.value.to_bits() as u64)
    }
}

/// A value that [`Format::encode`] rounds as it would round `value` itself.
pub fn from_integer(value: i128, format: Format, rounding: Rounding) -> f64 {
    let nearest = value as f64;
    let error = (value - nearest as i128) as f64;
    if format == F64 { direct(nearest, error, rounding) } else { to_odd(nearest, error) }
}

/// The lesser or greater, where -0 is below +0 and a NaN loses unless `nan_wins`.
pub fn extreme(a: f64, b: f64, greater: bool, nan_wins: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_gt() == greater => a,
        (false, false) => b,
        _ if nan_wins => f64::NAN,
        (true, _) => b,
        (false, true) => a,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::format::F32;
    use rustc_apfloat::ieee::Single;

    #[test]
    fn directed_f32_arithmetic_matches_a_soft_float_library() {
        let mut random = crate::random::Random::new(1);
        let edges = [0.0, -0.0, 1.0, -1.0, f32::MAX, f32::MIN_POSITIVE, 1e-45, f32::INFINITY];
        let mut next = || match random.below(4) {
            0 => edges[random.below(edges.len())],
            _ => f32::from_bits(random.next() as u32),
        };
        let modes = [
            (Rounding::NearestEven, Round::NearestTiesToEven),
            (Rounding::Zero, Round::TowardZero),
            (Rounding::Down, Round::TowardNegative),
            (Rounding::Up, Round::TowardPositive),
        ];
        for _ in 0..20_000 {
            let values = [next(), next(), next()];
            let [a, b, c] = values.map(|value| Single::from_bits(value.to_bits().into()));
            for (ours, theirs) in modes {
                let cases = [
                    (Arithmetic::Add, a.add_r(b, theirs).value),
                    (Arithmetic::Sub, a.sub_r(b, theirs).value),
                    (Arithmetic::Mul, a.mul_r(b, theirs).value),
                    (Arithmetic::Div, a.div_r(b, theirs).value),
                    (Arithmetic::Fma, a.mul_add_r(b, c, theirs).value),
                ];
                for (operation, want) in cases {
                    let got =
                        F32.encode(operation.apply(values.map(f64::from), F32, ours), ours, false);
                    let want = if want.is_nan() { 0x7FFF_FFFF } else { want.to_bits() as u64 };
                    assert_eq!(got, want, "{values:?} {ours:?}");
                }
            }
        }
    }
}
