//! PTX's types, such as `.b32` and `.f16x2`, with their names and widths.

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal),* $(,)?) => {
        /// The type of a register, a variable or an instruction.
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        #[allow(clippy::upper_case_acronyms)]
        pub enum Ty { $($variant),* }

        impl Ty {
            pub fn parse(name: &str) -> Option<Ty> {
                match name { $($name => Some(Ty::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Ty::$variant => $name),* }
            }

            pub fn bits(self) -> u32 {
                match self { $(Ty::$variant => $bits),* }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64, B128 "b128" 128,
    U4 "u4" 4, U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64, U16x2 "u16x2" 32,
    S4 "s4" 4, S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64, S16x2 "s16x2" 32,
    F16 "f16" 16, BF16 "bf16" 16, TF32 "tf32" 32, F32 "f32" 32, F64 "f64" 64,
    F16x2 "f16x2" 32, BF16x2 "bf16x2" 32, F32x2 "f32x2" 64,
    E4M3 "e4m3" 8, E5M2 "e5m2" 8, E4M3x2 "e4m3x2" 16, E5M2x2 "e5m2x2" 16,
    E2M1 "e2m1" 4, E2M3 "e2m3" 8, E3M2 "e3m2" 8,
    E2M1x2 "e2m1x2" 8, E2M3x2 "e2m3x2" 16, E3M2x2 "e3m2x2" 16,
}

use Ty::*;

impl Ty {
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// How many 32-bit rows hold a value.
    pub fn rows(self) -> usize {
        self.bits().div_ceil(32) as usize
    }

    pub fn is_signed(self) -> bool {
        matches!(self, S4 | S8 | S16 | S32 | S64)
    }

    pub fn is_untyped(self) -> bool {
        matches!(self, B8 | B16 | B32 | B64 | B128)
    }

    /// Whether it is one whole number, signed, unsigned or untyped.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_untyped() || matches!(self, U4 | U8 | U16 | U32 | U64)
    }

    /// The type of each half of a packed pair.
    pub fn half(self) -> Option<Ty> {
        Some(match self {
            U16x2 => U16,
            S16x2 => S16,
            F16x2 => F16,
            BF16x2 => BF16,
            F32x2 => F32,
            E4M3x2 => E4M3,
            E5M2x2 => E5M2,
            E2M1x2 => E2M1,
            E2M3x2 => E2M3,
            E3M2x2 => E3M2,
            _ => return None,
        })
    }

    /// The type itself, or that of a packed pair's halves.
    pub fn element(self) -> Ty {
        self.half().unwrap_or(self)
    }

    /// Keeps the type's own bits of `value`, and extends them with zeros or the sign.
    pub fn extend(self, value: u64) -> u64 {
        let unused = 64u32.saturating_sub(self.bits());
        if self.is_signed() {
            (((value << unused) as i64) >> unused) as u64
        } else {
            (value << unused) >> unused
        }
    }

    /// The whole number that `value` holds.
    pub fn integer(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { i128::from(value as i64) } else { i128::from(value) }
    }

    /// The nearest whole number that the type holds.
    pub fn saturate(self, value: i128) -> u64 {
        let (min, max) = match self.is_signed() {
            true => (-(1i128 << (self.bits() - 1)), (1i128 << (self.bits() - 1)) - 1),
            false => (0, (1i128 << self.bits()) - 1),
        };
        value.clamp(min, max) as u64
    }
}
