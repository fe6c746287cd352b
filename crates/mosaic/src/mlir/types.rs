//! The builtin and LLVM types that an MLIR module can hold.

use super::{Attribute, DYNAMIC, Result, unsupported};
use smalti_tensor::DType;
use std::fmt;
use std::rc::Rc;

#[derive(Clone)]
pub(crate) enum Type {
    /// With this many bits. `index` has 64.
    Int(u32),
    Float(Float),
    /// Into one of LLVM's address spaces.
    Pointer(u32),
    Vector(Rc<[i64]>, Rc<Type>),
    MemRef(Rc<MemRefType>),
    Struct(Rc<[Type]>),
    Array(usize, Rc<Type>),
    /// Any other, as it is written.
    Other(Rc<str>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Float {
    F16,
    BF16,
    F32,
    F64,
    /// One that is only moved. Mosaic converts these in inline PTX.
    Stored {
        name: &'static str,
        bits: u32,
    },
}

pub(crate) struct MemRefType {
    pub shape: Vec<i64>,
    pub element: Type,
    /// `None` for a layout that isn't strided.
    strides: Option<Vec<i64>>,
    /// One of LLVM's address spaces, if it has one.
    pub space: Option<u32>,
}

impl Float {
    pub fn named(name: &str) -> Option<Float> {
        const STORED: [(&str, u32); 13] = [
            ("tf32", 32),
            ("f8E5M2", 8),
            ("f8E4M3", 8),
            ("f8E4M3FN", 8),
            ("f8E5M2FNUZ", 8),
            ("f8E4M3FNUZ", 8),
            ("f8E4M3B11FNUZ", 8),
            ("f8E3M4", 8),
            ("f8E8M0FNU", 8),
            ("f8E5M3FNU", 8),
            ("f4E2M1FN", 4),
            ("f6E2M3FN", 6),
            ("f6E3M2FN", 6),
        ];
        Some(match name {
            "f16" => Float::F16,
            "bf16" => Float::BF16,
            "f32" => Float::F32,
            "f64" => Float::F64,
            _ => {
                let (name, bits) = STORED.into_iter().find(|it| it.0 == name)?;
                Float::Stored { name, bits }
            }
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Float::F16 | Float::BF16 => 16,
            Float::F32 => 32,
            Float::F64 => 64,
            Float::Stored { bits, .. } => bits,
        }
    }

    pub fn dtype(self) -> Option<DType> {
        match self {
            Float::F16 => Some(DType::F16),
            Float::BF16 => Some(DType::BF16),
            Float::F32 => Some(DType::F32),
            Float::F64 => Some(DType::F64),
            Float::Stored { name: "f8E4M3FN", .. } => Some(DType::F8E4M3),
            Float::Stored { name: "f8E5M2", .. } => Some(DType::F8E5M2),
            Float::Stored { .. } => None,
        }
    }
}

impl Type {
    /// The most elements of a vector or fields of an aggregate that one lane holds.
    pub const MAX_ELEMENTS: usize = 4096;

    pub fn memref(
        shape: Vec<i64>,
        element: Type,
        layout: &Attribute,
        space: Option<&Attribute>,
    ) -> Type {
        let strides = match layout {
            Attribute::IdentityMap => Some(row_major_strides(&shape)),
            Attribute::Strided(strides) => Some(strides.to_vec()),
            _ => None,
        };
        let space = match space {
            None => Some(0),
            Some(&Attribute::Number(space)) => u32::try_from(space).ok(),
            Some(Attribute::Dialect(text)) => match &**text {
                "#gpu.address_space<global>" => Some(1),
                "#gpu.address_space<workgroup>" => Some(3),
                "#mosaic_gpu.smem_cluster" => Some(7),
                _ => None,
            },
            Some(_) => None,
        };
        Type::MemRef(Rc::new(MemRefType { shape, element, strides, space }))
    }

    /// A vector's element, or the type itself.
    pub fn element(&self) -> &Type {
        if let Type::Vector(_, element) = self { element } else { self }
    }

    /// The bits of a scalar, or of each element.
    pub fn bits(&self) -> Result<u32> {
        match *self.element() {
            Type::Int(bits @ 1..=64) => Ok(bits),
            Type::Int(bits @ (128 | 256 | 512 | 1024)) => Ok(bits),
            Type::Float(float) => Ok(float.bits()),
            Type::Pointer(_) => Ok(64),
            _ => Err(self.refusal()),
        }
    }

    /// How many scalars hold it, and the bits of each. An integer of over 64 bits is several words.
    pub fn scalars(&self) -> Result<(usize, u32)> {
        let count = match self {
            Type::Vector(shape, _) => shape.iter().fold(1, |all, &it| i64::saturating_mul(all, it)),
            _ => 1,
        };
        let (count, bits) = match self.bits()? {
            bits @ 65.. => (count.saturating_mul((bits / 32).into()), 32),
            bits => (count, bits),
        };
        match usize::try_from(count) {
            Ok(count @ 1..=Type::MAX_ELEMENTS) => Ok((count, bits)),
            _ => Err(self.refusal()),
        }
    }

    /// The distance between neighbours in memory. LLVM pads a vector to a power of two.
    pub fn bytes(&self) -> Result<i64> {
        if let Type::Array(count, element) = self {
            return Ok(element.bytes()?.wrapping_mul(*count as i64));
        }
        let (count, bits) = self.scalars()?;
        Ok((count * bits as usize).div_ceil(8).next_power_of_two() as i64)
    }

    pub fn as_memref(&self) -> Result<&MemRefType> {
        if let Type::MemRef(memref) = self { Ok(memref) } else { Err(self.refusal()) }
    }

    pub fn refusal(&self) -> smalti_diag::Diagnostic {
        unsupported(format_args!("this operation on `{self}`"))
    }
}

impl MemRefType {
    pub fn strides(&self) -> Result<&[i64]> {
        let is_static = |it: &&[i64]| it.len() == self.shape.len() && !it.contains(&DYNAMIC);
        (self.strides.as_deref().filter(is_static))
            .ok_or_else(|| unsupported("a memref whose strides aren't constants"))
    }

    /// The bytes of a contiguous one, in which narrow elements are packed.
    pub fn bytes(&self) -> Option<i64> {
        let bits = match self.element {
            Type::Int(1) => 8,
            Type::Vector(..) => self.element.bytes().ok()? * 8,
            _ => self.element.bits().ok()?.into(),
        };
        let grow = |all: i64, &size: &i64| all.checked_mul(size).filter(|_| size >= 0);
        Some(self.shape.iter().try_fold(bits, grow)?.checked_add(7)? / 8)
    }
}

fn row_major_strides(shape: &[i64]) -> Vec<i64> {
    let mut strides = vec![1i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        let stride = strides[axis].checked_mul(shape[axis]).filter(|&it| it >= 0);
        strides[axis - 1] = stride.unwrap_or(DYNAMIC);
    }
    strides
}

/// Enough for a message.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = |shape: &[i64]| -> String {
            shape.iter().map(|&it| if it < 0 { "?x".into() } else { format!("{it}x") }).collect()
        };
        match self {
            Type::Int(bits) => write!(f, "i{bits}"),
            Type::Float(Float::Stored { name, .. }) => f.write_str(name),
            Type::Float(Float::BF16) => f.write_str("bf16"),
            Type::Float(float) => write!(f, "f{}", float.bits()),
            Type::Pointer(space) => write!(f, "!llvm.ptr<{space}>"),
            Type::Vector(shape, element) => write!(f, "vector<{}{element}>", sizes(shape)),
            Type::MemRef(it) => write!(f, "memref<{}{}>", sizes(&it.shape), it.element),
            Type::Struct(_) => f.write_str("!llvm.struct"),
            Type::Array(count, element) => write!(f, "!llvm.array<{count} x {element}>"),
            Type::Other(text) => f.write_str(text),
        }
    }
}
