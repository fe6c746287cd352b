//! Floating-point formats. Every one of them converts exactly to f64, and is rounded from it.

use crate::ptx::Ty;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_whole(self, value: f64) -> f64 {
        match self {
            Rounding::NearestEven => value.round_ties_even(),
            Rounding::NearestAway => value.round(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    /// Whether a value too large for its format stops at the largest finite one.
    fn stays_finite(self, negative: bool) -> bool {
        match self {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::Zero => true,
            Rounding::Down => !negative,
            Rounding::Up => negative,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Specials {
    Ieee,
    /// No infinity, and all ones is NaN.
    OnlyNan,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    mantissa: u32,
    specials: Specials,
    /// Unused low bits of the container.
    padding: u32,
}

pub const F16: Format = Format::ieee(5, 10);
pub const F32: Format = Format::ieee(8, 23);
pub const F64: Format = Format::ieee(11, 52);

/// What f32 arithmetic gives for any NaN.
pub const NAN_F32: u32 = 0x7FFF_FFFF;

#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

impl Format {
    const fn ieee(exponent: u32, mantissa: u32) -> Format {
        Format { exponent, mantissa, specials: Specials::Ieee, padding: 0 }
    }

    /// The format of a type, or of a packed type's halves.
    pub fn of(ty: Ty) -> Option<Format> {
        let with = |specials, format| Format { specials, ..format };
        Some(match ty.element() {
            Ty::F16 => F16,
            Ty::BF16 => Format::ieee(8, 7),
            Ty::TF32 => Format { padding: 13, ..Format::ieee(8, 10) },
            Ty::F32 => F32,
            Ty::F64 => F64,
            Ty::E5M2 => Format::ieee(5, 2),
            Ty::E4M3 => with(Specials::OnlyNan, Format::ieee(4, 3)),
            Ty::E2M1 => with(Specials::None, Format::ieee(2, 1)),
            Ty::E2M3 => with(Specials::None, Format::ieee(2, 3)),
            Ty::E3M2 => with(Specials::None, Format::ieee(3, 2)),
            _ => return None,
        })
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1
    }

    /// That of its smallest normal value.
    pub fn lowest_exponent(self) -> i32 {
        1 - self.bias()
    }

    fn sign_bit(self) -> u64 {
        1 << (self.exponent + self.mantissa)
    }

    fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - 1 - (1 << self.mantissa),
            Specials::OnlyNan => self.sign_bit() - 2,
            Specials::None => self.sign_bit() - 1,
        }
    }

    pub fn is_subnormal(self, value: f64) -> bool {
        value != 0.0 && value.abs() < power_of_two(1 - self.bias())
    }

    /// Turns a subnormal value into a zero of its sign.
    pub fn flush(self, value: f64) -> f64 {
        if self.is_subnormal(value) { 0f64.copysign(value) } else { value }
    }

    /// Ignores the bits above the format's own.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            F64 => return f64::from_bits(bits),
            F32 => return f64::from(f32::from_bits(bits as u32)),
            _ => {}
        }
        let bits = bits >> self.padding;
        let magnitude = bits & (self.sign_bit() - 1);
        let one = 1 << self.mantissa;
        let (exponent, fraction) = ((magnitude >> self.mantissa) as i32, magnitude & (one - 1));
        let value = if magnitude <= self.largest() {
            let whole = if exponent == 0 { fraction } else { fraction + one };
            whole as f64 * power_of_two(exponent.max(1) - self.bias() - self.mantissa as i32)
        } else if self.specials == Specials::Ieee && fraction == 0 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign_bit() == 0 { value } else { -value }
    }

    /// What rounding towards zero would drop, in units of the last place. Past the largest finite
    /// value it is 1 or more.
    pub fn dropped_fraction(self, value: f64) -> f64 {
        let kept = self.decode(self.encode(value, Rounding::Zero, true));
        let exponent = ((kept.to_bits() >> 52 & 0x7FF) as i32 - 1023).max(self.lowest_exponent());
        (value - kept).abs() * power_of_two(self.mantissa as i32 - exponent)
    }

    pub fn nearest(self, value: f64) -> u64 {
        self.encode(value, Rounding::NearestEven, false)
    }

    /// With `finite`, what is too large becomes the largest finite value, infinity included.
    pub fn encode(self, value: f64, rounding: Rounding, finite: bool) -> u64 {
        if value.is_nan() {
            return (self.sign_bit() - 1) << self.padding;
        }
        if self == F64 {
            return value.to_bits();
        }
        let negative = value.is_sign_negative();
        let exponent = ((value.to_bits() >> 52 & 0x7FF) as i32 - 1023).clamp(1 - self.bias(), 512);
        let scaled = value * power_of_two(self.mantissa as i32 - exponent);
        let steps = rounding.to_whole(scaled).abs() as u64;
        let below = ((exponent + self.bias() - 1) as u64) << self.mantissa;
        let mut magnitude = below.saturating_add(steps);
        if magnitude > self.largest() {
            let stops = finite || (value.is_finite() && rounding.stays_finite(negative));
            magnitude = self.largest() + u64::from(!stops && self.specials != Specials::None);
        }
        (magnitude | if negative { self.sign_bit() } else { 0 }) << self.padding
    }
}

#[inline(always)]
pub fn canonical(value: f32) -> f32 {
    if value.is_nan() { f32::from_bits(NAN_F32) } else { value }
}

#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

// The four conversions below have no branches, so that loops over them become vector code.

/// Widens the low half of `bits`.
#[inline(always)]
pub fn from_f16(bits: u32) -> f32 {
    let magnitude = bits & 0x7FFF;
    let rebias = if magnitude >= 0x7C00 { 255 - 31 } else { 127 - 15 };
    let normal = (magnitude << 13) + (rebias << 23);
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(if magnitude < 0x400 { subnormal } else { normal } | (bits & 0x8000) << 16)
}

#[inline(always)]
pub fn to_f16(value: f32) -> u32 {
    let magnitude = value.to_bits() & 0x7FFF_FFFF;
    let rounded = magnitude.wrapping_add(0xFFF + (magnitude >> 13 & 1));
    let normal = (rounded.wrapping_sub((127 - 15) << 23) >> 13).min(0x7C00);
    // Floats between 0.5 and 1 are as far apart as f16's subnormals, so the addition rounds.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let bits = if magnitude < (127 - 14) << 23 { subnormal } else { normal };
    if value.is_nan() { 0x7FFF } else { bits | (value.to_bits() >> 16 & 0x8000) }
}

#[inline(always)]
pub fn from_bf16(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

#[inline(always)]
pub fn to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() { 0x7FFF } else { bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustc_apfloat::ieee::{BFloat, Float8E5M2, Half, Single};
    use rustc_apfloat::{Float, FloatConvert, Round};

    fn samples() -> impl Iterator<Item = f32> {
        let tails = [0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001];
        (0..1 << 16).flat_map(move |top: u32| tails.map(|tail| f32::from_bits(top << 16 | tail)))
    }

    fn agrees_with_soft_float<T: Float>(ty: Ty)
    where
        Single: FloatConvert<T>,
    {
        let modes = [
            (Rounding::NearestEven, Round::NearestTiesToEven),
            (Rounding::NearestAway, Round::NearestTiesToAway),
            (Rounding::Zero, Round::TowardZero),
            (Rounding::Down, Round::TowardNegative),
            (Rounding::Up, Round::TowardPositive),
        ];
        let format = Format::of(ty).unwrap();
        for value in samples().step_by(7).filter(|value| !value.is_nan()) {
            for (ours, theirs) in modes {
                let single = Single::from_bits(value.to_bits().into());
                let want: T = single.convert_r(theirs, &mut false).value;
                let got = format.encode(value.into(), ours, false);
                assert_eq!(u128::from(got), want.to_bits(), "{value:e} to {ty:?}, {ours:?}");
                assert_eq!(format.nearest(format.decode(got)), got);
            }
        }
    }

    #[test]
    fn rounds_as_a_soft_float_library_does() {
        agrees_with_soft_float::<Half>(Ty::F16);
        agrees_with_soft_float::<BFloat>(Ty::BF16);
        agrees_with_soft_float::<Float8E5M2>(Ty::E5M2);
    }

    #[test]
    fn vector_conversions_match_the_general_ones() {
        let bf16 = Format::of(Ty::BF16).unwrap();
        for value in samples() {
            assert_eq!(u64::from(to_f16(value)), F16.nearest(value.into()), "{value:e}");
            assert_eq!(u64::from(to_bf16(value)), bf16.nearest(value.into()), "{value:e}");
        }
        for bits in 0..1 << 16 {
            let want = F32.nearest(F16.decode(bits.into()));
            assert_eq!(u64::from(canonical(from_f16(bits)).to_bits()), want);
        }
    }

    #[test]
    fn e4m3_saturates_at_448() {
        let format = Format::of(Ty::E4M3).unwrap();
        assert_eq!(format.decode(0x7E), 448.0);
        assert!(format.decode(0x7F).is_nan());
        assert_eq!(format.encode(f64::NEG_INFINITY, Rounding::NearestEven, true), 0xFE);
        assert_eq!(format.decode(1), 1.0 / 512.0);
    }
}
