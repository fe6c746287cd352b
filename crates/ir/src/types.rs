//! The types of values: tiles, references, barriers and accumulators, with their shapes and literals.

use smallvec::SmallVec;
use smalti_tensor::DType;
use std::fmt;

/// The size of each dimension, outermost first.
pub type Shape = SmallVec<[u32; 4]>;

/// A shape as the text form spells it: `[64, 128]`.
pub fn show_shape(shape: &[u32]) -> String {
    format!("{shape:?}")
}

/// An element type and a shape.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Array {
    pub dtype: DType,
    pub shape: Shape,
}

impl Array {
    pub fn new(dtype: DType, shape: &[u32]) -> Array {
        Array { dtype, shape: shape.into() }
    }

    /// The number of elements. It saturates, so that limits can be checked on any shape.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size.into()))
    }

    pub fn bytes(&self) -> u64 {
        match self.dtype.bits() {
            ..8 => self.elements().div_ceil(self.dtype.per_byte().into()),
            bits => self.elements().saturating_mul((bits / 8).into()),
        }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.dtype)?;
        if self.shape.is_empty() { Ok(()) } else { f.write_str(&show_shape(&self.shape)) }
    }
}

/// Where a reference's elements live.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Space {
    /// A parameter, which every block sees.
    Global,
    /// Memory that the threads of one block share.
    Shared,
    /// The shared memory of a block of the cluster.
    Peer,
    /// Memory of the tensor cores, which the threads of one block share.
    Tensor,
    /// One thread's registers, which the tensor cores update asynchronously.
    Accumulator,
    /// Counters of the bytes that DMAs have moved.
    Semaphore,
    /// What all the subcores of a SparseCore share. Only DMAs reach it.
    Core,
    /// Counters of signals.
    RegularSemaphore,
}

impl Space {
    pub fn name(self) -> &'static str {
        match self {
            Space::Global => "global",
            Space::Shared => "shared",
            Space::Peer => "peer",
            Space::Tensor => "tensor",
            Space::Accumulator => "accumulator",
            Space::Core => "core",
            Space::Semaphore => "semaphore",
            Space::RegularSemaphore => "regular semaphore",
        }
    }
}

/// The type of a value. Layouts are not part of it: back ends infer them.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Type {
    /// An immutable array that one thread holds. A scalar is a tile of rank 0.
    Tile(Array),
    /// A view of mutable memory.
    Ref(Space, Array),
    /// One barrier (rank 0) or an array of them (rank 1).
    Barrier(Shape),
    /// The result of an operation that was refused. It silences the errors that would follow.
    Invalid,
}

impl Type {
    pub fn scalar(dtype: DType) -> Type {
        Type::Tile(Array::new(dtype, &[]))
    }

    /// The elements of a tile or a reference.
    pub fn array(&self) -> Option<&Array> {
        match self {
            Type::Tile(array) | Type::Ref(_, array) => Some(array),
            Type::Barrier(_) | Type::Invalid => None,
        }
    }

    pub fn shape(&self) -> &[u32] {
        match self {
            Type::Tile(array) | Type::Ref(_, array) => &array.shape,
            Type::Barrier(shape) => shape,
            Type::Invalid => &[],
        }
    }

    pub fn space(&self) -> Option<Space> {
        match self {
            Type::Ref(space, _) => Some(*space),
            _ => None,
        }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self, Type::Tile(array) if array.shape.is_empty())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Tile(array) => write!(f, "{array}"),
            Type::Ref(space, array) => write!(f, "{} {array}", space.name()),
            Type::Barrier(shape) if shape.is_empty() => f.write_str("barrier"),
            Type::Barrier(shape) => write!(f, "barriers{}", show_shape(shape)),
            Type::Invalid => f.write_str("invalid"),
        }
    }
}

/// A scalar constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Literal {
    dtype: DType,
    raw: u64,
}

impl Literal {
    /// The constant whose bit pattern is the low bits of `raw`.
    pub fn new(dtype: DType, raw: u64) -> Literal {
        let bits = if dtype == DType::Bool { 1 } else { dtype.bits() };
        Literal { dtype, raw: raw & (u64::MAX >> (64 - bits)) }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The bit pattern, extended with zeros.
    pub fn raw(self) -> u64 {
        self.raw
    }

    /// The value of an integer or a bool.
    pub fn as_int(self) -> Option<i128> {
        let unused = 64 - self.dtype.bits();
        match self.dtype {
            dtype if dtype.is_float() => None,
            dtype if dtype.is_signed_int() => Some(((self.raw << unused) as i64 >> unused).into()),
            _ => Some(self.raw.into()),
        }
    }
}

impl From<i32> for Literal {
    fn from(value: i32) -> Literal {
        Literal::new(DType::I32, value as u64)
    }
}
