//! The element types.

use std::fmt;

/// The type of an array's elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    /// One byte in memory: 0 or 1.
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    /// 4 exponent and 3 mantissa bits, with no infinity (NumPy's `float8_e4m3fn`).
    F8E4M3,
    /// 5 exponent and 2 mantissa bits.
    F8E5M2,
    F16,
    BF16,
    F32,
    F64,
    /// From −8 to 7. Arrays hold two in a byte, the first in the low bits.
    I4,
    /// From 0 to 15, and packed like `I4`.
    U4,
}

use DType::*;

impl DType {
    /// Every type.
    pub const ALL: &[DType] =
        &[Bool, I4, U4, I8, U8, I16, U16, I32, U32, I64, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64];

    /// The spelling in kernels, launch files and on the command line, such as `bf16`.
    pub fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            I4 => "i4",
            U4 => "u4",
            I8 => "i8",
            U8 => "u8",
            I16 => "i16",
            U16 => "u16",
            I32 => "i32",
            U32 => "u32",
            I64 => "i64",
            U64 => "u64",
            F8E4M3 => "f8e4m3",
            F8E5M2 => "f8e5m2",
            F16 => "f16",
            BF16 => "bf16",
            F32 => "f32",
            F64 => "f64",
        }
    }

    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The bits that an element takes in memory.
    pub fn bits(self) -> u32 {
        match self {
            I4 | U4 => 4,
            Bool | I8 | U8 | F8E4M3 | F8E5M2 => 8,
            I16 | U16 | F16 | BF16 => 16,
            I32 | U32 | F32 => 32,
            I64 | U64 | F64 => 64,
        }
    }

    /// The bytes that an element takes in memory, rounded up: 4-bit elements share theirs.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, F8E4M3 | F8E5M2 | F16 | BF16 | F32 | F64)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub fn is_int(self) -> bool {
        !self.is_float() && self != Bool
    }

    /// Whether this is a signed integer type.
    pub fn is_signed_int(self) -> bool {
        matches!(self, I4 | I8 | I16 | I32 | I64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
