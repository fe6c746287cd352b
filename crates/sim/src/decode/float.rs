//! Floating-point arithmetic. An `.approx` instruction gives a result of nearly full precision.

use super::{Decoded, Decoder};
use crate::lanes::{Kernel, Scalar, blend, map1, map2, map3, ones_if};
use crate::math::format::{self, Format, Rounding, canonical, flush};
use crate::math::rounded::{Arithmetic, extreme};
use crate::ptx::Ty::{self, *};
use crate::rule::Rule;

const FLOATS: &[Ty] = &[F16, BF16, F16x2, BF16x2, F32, F32x2, F64];

/// What happens to a result on its way to a register.
#[derive(Clone, Copy)]
pub struct Finish {
    pub format: Format,
    pub rounding: Rounding,
    pub flush: bool,
    /// Clamps to 0..=1.
    pub saturate: bool,
    pub relu: bool,
    pub finite: bool,
}

impl Finish {
    pub fn plain(format: Format) -> Finish {
        let rounding = Rounding::NearestEven;
        Finish { format, rounding, flush: false, saturate: false, relu: false, finite: false }
    }

    pub fn read(self, bits: u64) -> f64 {
        let value = self.format.decode(bits);
        if self.flush { self.format.flush(value) } else { value }
    }

    pub fn write(self, value: f64) -> u64 {
        let value = match value {
            _ if self.saturate && value > 0.0 => value.min(1.0),
            _ if self.saturate || (self.relu && value <= 0.0) => 0.0,
            _ => value,
        };
        let bits = self.format.encode(value, self.rounding, self.finite);
        if self.flush { self.format.nearest(self.read(bits)) } else { bits }
    }

    fn around(self, operation: impl Fn([f64; 3]) -> f64 + Send + Sync + 'static) -> Scalar {
        Box::new(move |[a, b, c, _]| self.write(operation([a, b, c].map(|bits| self.read(bits)))))
    }
}

fn vector_arithmetic(operation: Arithmetic, ty: Ty, ftz: bool) -> Option<Kernel> {
    use Arithmetic::*;
    let done = |value| canonical(flush(value));
    Some(match (operation, ty, ftz) {
        (Add, F32, false) => map2(|a: f32, b: f32| canonical(a + b)),
        (Sub, F32, false) => map2(|a: f32, b: f32| canonical(a - b)),
        (Mul, F32, false) => map2(|a: f32, b: f32| canonical(a * b)),
        (Div, F32, false) => map2(|a: f32, b: f32| canonical(a / b)),
        (Fma, F32, false) => map3(|a: f32, b, c| canonical(a.mul_add(b, c))),
        (Rcp, F32, false) => map1(|a: f32| canonical(a.recip())),
        (Sqrt, F32, false) => map1(|a: f32| canonical(a.sqrt())),
        (Add, F32, true) => map2(move |a, b| done(flush(a) + flush(b))),
        (Sub, F32, true) => map2(move |a, b| done(flush(a) - flush(b))),
        (Mul, F32, true) => map2(move |a, b| done(flush(a) * flush(b))),
        (Fma, F32, true) => map3(move |a, b, c| done(flush(a).mul_add(flush(b), flush(c)))),
        (Rcp, F32, true) => map1(move |a| done(flush(a).recip())),
        (Add, F64, false) => map2(|a: f64, b: f64| canonical_f64(a + b)),
        (Sub, F64, false) => map2(|a: f64, b: f64| canonical_f64(a - b)),
        (Mul, F64, false) => map2(|a: f64, b: f64| canonical_f64(a * b)),
        (Div, F64, false) => map2(|a: f64, b: f64| canonical_f64(a / b)),
        (Fma, F64, false) => map3(|a: f64, b, c| canonical_f64(a.mul_add(b, c))),
        _ => return None,
    })
}

/// Hosts disagree on which NaN they make, and results must not depend on the host.
#[inline(always)]
fn canonical_f64(value: f64) -> f64 {
    if value.is_nan() { f64::from_bits(u64::MAX >> 1) } else { value }
}

/// `greater` and `nan_wins` are all ones or all zeros.
#[inline(always)]
fn extreme_f32(a: u32, b: u32, greater: u32, nan_wins: u32) -> u32 {
    // Flipping a negative float's magnitude makes floats order as integers do, zeros included.
    let key = |bits: u32| bits as i32 ^ ((bits as i32 >> 31) & i32::MAX);
    let is_nan = |bits: u32| ones_if(bits as i32 & i32::MAX > 0x7F80_0000);
    let by_order = !(ones_if(key(a) > key(b)) ^ greater);
    let result = blend(blend(is_nan(a) | is_nan(b), !(is_nan(a) ^ nan_wins), by_order), a, b);
    blend(is_nan(result), format::NAN_F32, result)
}

/// 2^x by a Taylor series in f64, with no branch or library call, so that it vectorises.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let clamped = f64::from(x).clamp(-200.0, 200.0);
    let shifted = clamped + ROUNDER;
    let y = (clamped - (shifted - ROUNDER)) * std::f64::consts::LN_2;
    let mut series = 1.0 / 362_880.0f64;
    for factorial in [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series.mul_add(y, 1.0 / factorial);
    }
    canonical((series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)) as f32)
}

impl Decoder<'_> {
    fn float_type(&mut self, allowed: &[Ty]) -> Decoded<(Ty, Finish)> {
        let ty = self.cursor.ty(allowed)?;
        match ty {
            F32x2 => self.cursor.since(100)?,
            BF16 | BF16x2 => self.cursor.since(80)?,
            _ => {}
        }
        let format = Format::of(ty).ok_or_else(|| self.cursor.unsupported())?;
        Ok((ty, Finish { flush: self.cursor.modifiers.take("ftz"), ..Finish::plain(format) }))
    }

    pub(super) fn float_arithmetic(&mut self, name: &str) -> Decoded {
        use Arithmetic::*;
        let (operation, arity) = match name {
            "add" => (Add, 2),
            "sub" => (Sub, 2),
            "mul" => (Mul, 2),
            "div" => (Div, 2),
            "rcp" => (Rcp, 1),
            "sqrt" => (Sqrt, 1),
            _ => (Fma, 3),
        };
        let divides = matches!(operation, Div | Rcp | Sqrt);
        let (ty, mut finish) = self.float_type(if divides { &[F32, F64] } else { FLOATS })?;
        if ty.element() == BF16 && operation != Fma {
            self.cursor.since(90)?;
        }
        let rounding = self.cursor.modifiers.rounding();
        let inexact =
            if divides { self.cursor.modifiers.take_any(&["approx", "full"]) } else { None };
        if rounding.is_none() && inexact.is_none() && (divides || operation == Fma) {
            return Err(self.cursor.invalid("needs a rounding modifier, such as `.rn`"));
        }
        finish.rounding = rounding.unwrap_or(Rounding::NearestEven);
        finish.saturate = !divides && self.cursor.modifiers.take("sat");
        finish.relu = operation == Fma && self.cursor.modifiers.take("relu");
        let Finish { format, rounding, .. } = finish;

        if ty == F32
            && matches!(operation, Add | Sub | Fma)
            && self.cursor.modifiers.has_float_type()
        {
            return self.mixed_arithmetic(operation, arity, finish);
        }
        if (operation, ty, inexact) == (Rcp, F64, Some("approx")) {
            return self.elementwise(ty, 1, on_high_word(f64::recip));
        }
        if operation == Div && inexact == Some("approx") {
            // It multiplies by a reciprocal, which is flushed for the very largest divisors.
            let divide = |[a, b, _]: [f64; 3]| a * format::F32.flush(b.recip());
            return self.elementwise(ty, 2, finish.around(divide));
        }
        let is_plain = rounding == Rounding::NearestEven && !finish.saturate && !finish.relu;
        match vector_arithmetic(operation, ty.element(), finish.flush).filter(|_| is_plain) {
            Some(kernel) if ty == F32x2 => {
                self.vectorized(on_both_rows(kernel), ty, &[ty; 3][..arity])
            }
            Some(kernel) => self.vectorized(kernel, ty, &[ty; 3][..arity]),
            None => {
                let lane = finish.around(move |values| operation.apply(values, format, rounding));
                self.elementwise(ty, arity, lane)
            }
        }
    }

    /// All sources but the last are 16-bit.
    fn mixed_arithmetic(&mut self, operation: Arithmetic, arity: usize, finish: Finish) -> Decoded {
        self.cursor.since(100)?;
        let (narrow, Finish { format, .. }) = self.float_type(&[F16, BF16])?;
        self.scalar(F32, &[narrow, narrow, F32][3 - arity..], move |bits| {
            let read = |at: usize| {
                if at + 1 < arity { format.decode(bits[at]) } else { finish.read(bits[at]) }
            };
            finish.write(operation.apply([0, 1, 2].map(read), finish.format, finish.rounding))
        })
    }

    pub(super) fn float_extreme(&mut self, greater: bool) -> Decoded {
        let (ty, finish) = self.float_type(&[F16, BF16, F16x2, BF16x2, F32, F64])?;
        let [nan_wins, xor_sign, abs] =
            ["NaN", "xorsign", "abs"].map(|it| self.cursor.modifiers.take(it));
        let arity = if ty == F32 && self.cursor.operands.len() == 4 { 3 } else { 2 };
        self.cursor.since(if arity == 3 {
            100
        } else if xor_sign {
            86
        } else if nan_wins {
            80
        } else {
            0
        })?;
        if ty == F32 && !abs && !xor_sign && !finish.flush {
            let (greater, nan_wins) = (ones_if(greater), ones_if(nan_wins));
            let kernel = match arity {
                2 => map2(
                    #[inline(always)]
                    move |a, b| extreme_f32(a, b, greater, nan_wins),
                ),
                _ => map3(
                    #[inline(always)]
                    move |a, b, c| {
                        extreme_f32(extreme_f32(a, b, greater, nan_wins), c, greater, nan_wins)
                    },
                ),
            };
            return self.vectorized(kernel, ty, &[ty; 3][..arity]);
        }
        let lane = finish.around(move |values| {
            let [a, b, c] = values.map(|value| if abs { value.abs() } else { value });
            let result = extreme(a, b, greater, nan_wins);
            match (arity, xor_sign) {
                (3, _) => extreme(result, c, greater, nan_wins),
                (_, true) if values[0].is_sign_negative() != values[1].is_sign_negative() => {
                    -result.abs()
                }
                (_, true) => result.abs(),
                _ => result,
            }
        });
        self.elementwise(ty, arity, lane)
    }

    pub(super) fn float_sign(&mut self, abs: bool) -> Decoded {
        let (ty, finish) = self.float_type(&[F16, BF16, F16x2, BF16x2, F32, F64])?;
        if finish.flush || ty == F64 {
            let lane = finish.around(move |[a, ..]| if abs { a.abs() } else { -a });
            return self.elementwise(ty, 1, lane);
        }
        let signs: u32 = if ty == F32 { 0x8000_0000 } else { 0x8000_8000 };
        let rule =
            if ty == F32 { Rule::Computes } else { Rule::ComputesHalves { from: 16, to: 16 } };
        self.vectorized(
            map1(move |a: u32| if abs { a & !signs } else { a ^ signs }).with(rule),
            ty,
            &[ty],
        )
    }

    pub(super) fn approximation(&mut self, name: &str) -> Decoded {
        let (allowed, function): (&[Ty], fn(f64) -> f64) = match name {
            "rsqrt" => (&[F32, F64], |a| a.sqrt().recip()),
            "sin" => (&[F32], f64::sin),
            "cos" => (&[F32], f64::cos),
            "lg2" => (&[F32], f64::log2),
            "ex2" => (&FLOATS[..5], f64::exp2),
            _ => (&FLOATS[..5], f64::tanh),
        };
        self.cursor.expect(&["approx"])?;
        let (ty, finish) = self.float_type(allowed)?;
        if ty.element() == BF16 {
            self.cursor.since(90)?;
        }
        match (name, ty, finish.flush) {
            ("rsqrt", F64, true) => self.elementwise(ty, 1, on_high_word(function)),
            ("ex2", F32, false) => self.vectorized(map1(exp2), ty, &[ty]),
            ("ex2", F32, true) => self.vectorized(map1(|a| flush(exp2(a))), ty, &[ty]),
            _ => self.elementwise(ty, 1, finish.around(move |[a, ..]| function(a))),
        }
    }

    pub(super) fn copysign(&mut self) -> Decoded {
        let ty = self.cursor.ty(&[F32, F64])?;
        let sign = 1 << (ty.bits() - 1);
        self.scalar(ty, &[ty, ty], move |[a, b, ..]| (a & sign) | (b & !sign))
    }

    pub(super) fn test_float(&mut self) -> Decoded {
        let (ty, Finish { format, .. }) = self.float_type(&[F32, F64])?;
        let test = self.cursor.choose::<fn(f64, bool) -> bool>(&[
            ("finite", |a, _| a.is_finite()),
            ("infinite", |a, _| a.is_infinite()),
            ("number", |a, _| !a.is_nan()),
            ("notanumber", |a, _| a.is_nan()),
            ("normal", |a, subnormal| a.is_finite() && !subnormal),
            ("subnormal", |_, subnormal| subnormal),
        ])?;
        self.scalar(Pred, &[ty], move |[a, ..]| {
            let value = format.decode(a);
            test(value, format.is_subnormal(value)).into()
        })
    }
}

/// An `.approx.ftz.f64` instruction reads only its source's high word, and its result's low word is zero.
fn on_high_word(function: fn(f64) -> f64) -> Scalar {
    const HIGH: u64 = !0 << 32;
    let finish = Finish { flush: true, ..Finish::plain(format::F64) };
    Box::new(move |[a, ..]| finish.write(function(finish.read(a & HIGH))) & HIGH)
}

/// Runs a 32-bit kernel on the low rows of 64-bit operands, and then on the high rows.
fn on_both_rows(kernel: Kernel) -> Kernel {
    Kernel::new(move |registers, regs, mask| {
        for half in 0..2 {
            let rows: super::output::Rows = regs.iter().skip(half).step_by(2).copied().collect();
            kernel.run(registers, &rows, mask);
        }
    })
    .with(Rule::ComputesHalves { from: 32, to: 32 })
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp2_is_within_one_step_of_the_library() {
        for step in -16_000..14_000 {
            let x = step as f32 / 101.0;
            let want = f64::from(x).exp2() as f32;
            assert!(super::exp2(x).to_bits().abs_diff(want.to_bits()) <= 1, "2^{x}");
        }
        assert_eq!(super::exp2(f32::NEG_INFINITY), 0.0);
        assert_eq!(super::exp2(f32::INFINITY), f32::INFINITY);
        assert_eq!(super::exp2(5.0), 32.0);
        assert!(super::exp2(f32::NAN).is_nan());
    }
}
