//! Block scales: each row of A and column of B has one for each equal part of K.

use super::format::{Format, Rounding, power_of_two};
use crate::ptx::Ty;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScaleType {
    /// A power of two, from 2⁻¹²⁷ to 2¹²⁷.
    Ue8m0,
    /// An e4m3 with no sign.
    Ue4m3,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Scaling {
    pub ty: ScaleType,
    /// Along one instruction's K: 1, 2 or 4.
    pub count: u8,
}

impl Scaling {
    /// Whether a row's scales may start at this byte of their word.
    pub fn may_start_at(self, byte: u32) -> bool {
        byte < 4 && byte.is_multiple_of(self.count.into())
    }

    /// The scale in each byte of `word`.
    pub fn values(self, word: u32) -> [f64; 4] {
        word.to_le_bytes().map(|byte| match self.ty {
            ScaleType::Ue8m0 if byte == 0xFF => f64::NAN,
            ScaleType::Ue8m0 => power_of_two(i32::from(byte) - 127),
            ScaleType::Ue4m3 => {
                Format::of(Ty::E4M3).map_or(0.0, |it| it.decode(u64::from(byte & 0x7F)))
            }
        })
    }
}

/// From an f32's bits, up or towards zero. The sign is dropped, and zero gives the least scale.
/// With `finite`, what is too large gives the greatest scale, and not NaN.
pub fn to_ue8m0(bits: u32, rounding: Rounding, finite: bool) -> u32 {
    const LEAST: u32 = 1 << 22;
    const INFINITY: u32 = 0xFF << 23;
    let magnitude = bits & 0x7FFF_FFFF;
    if magnitude > INFINITY {
        return 0xFF;
    }
    let rises = rounding == Rounding::Up && magnitude > LEAST && magnitude << 9 != 0;
    ((magnitude >> 23) + u32::from(rises)).min(if finite { 0xFE } else { 0xFF })
}

pub fn ue8m0_to_bf16(scale: u32) -> u32 {
    match scale & 0xFF {
        0 => 0x0040,
        0xFF => 0x7FFF,
        exponent => exponent << 7,
    }
}
