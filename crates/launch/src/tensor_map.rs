use crate::BufferId;
use smalti_tensor::DType;

/// A tiled tensor map: a strided view of a buffer, and the box that one TMA instruction moves.
/// Dimensions are listed outermost first. Elements outside the view read as zero.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct TensorMap {
    pub buffer: BufferId,
    pub dtype: DType,
    /// Bytes from the buffer's start to the view's.
    pub offset: u64,
    pub shape: Vec<u64>,
    /// In elements, one for each dimension. The last is 1.
    pub strides: Vec<u64>,
    pub box_shape: Vec<u32>,
    pub swizzle: Swizzle,
}

/// How a box's 16-byte chunks are permuted in shared memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Swizzle {
    None,
    Bytes32,
    Bytes64,
    Bytes128,
}

impl Swizzle {
    /// The swizzle whose span is `bytes`, where 0 means none.
    pub fn from_bytes(bytes: u32) -> Option<Swizzle> {
        [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128]
            .into_iter()
            .find(|swizzle| swizzle.bytes() == bytes)
    }

    /// The span in bytes, or 0 for none.
    pub fn bytes(self) -> u32 {
        match self {
            Swizzle::None => 0,
            Swizzle::Bytes32 => 32,
            Swizzle::Bytes64 => 64,
            Swizzle::Bytes128 => 128,
        }
    }
}
