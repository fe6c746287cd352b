//! Tensor maps, which describe a buffer to TMA. `rules.rs` has what the hardware demands of one.

mod rules;

use crate::{Buffer, BufferId};
use smalti_tensor::DType;

/// A strided view of a buffer, and the box that one TMA instruction moves. Dimensions are listed
/// outermost first.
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
    pub options: MapOptions,
}

/// What most tensor maps leave as it is.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct MapOptions {
    pub format: Format,
    /// Whether elements outside the view read as NaN, and not as zero.
    pub nan_fill: bool,
    /// How many elements a copy steps along each dimension. None stands for all ones.
    pub element_strides: Option<Vec<u32>>,
    /// The bytes that the swizzle keeps together.
    pub atomicity: u32,
    /// The bytes that L2 fetches at a time, or 0 for no promotion. It changes no result.
    pub l2_promotion: u32,
    /// With this, the dimensions are N, D, H, W and C, and the box is `[pixels, channels]`.
    pub im2col: Option<Im2col>,
}

impl Default for MapOptions {
    fn default() -> MapOptions {
        MapOptions {
            format: Format::Plain,
            nan_fill: false,
            element_strides: None,
            atomicity: 16,
            l2_promotion: 128,
            im2col: None,
        }
    }
}

/// The corners of the bounding box in which a filter's first tap moves, along D, H and W.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Im2col {
    /// From an image's first pixel.
    pub lower: Vec<i32>,
    /// From an image's last pixel.
    pub upper: Vec<i32>,
}

/// The element types that a [`DType`] can't name. A packed view is of `u8`, so it is measured in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Format {
    Plain,
    /// `f32`, which a load rounds.
    Tf32,
    /// 4-bit values, which stay packed.
    B4x16,
    /// 4-bit values, of which each 16 take 16 bytes of shared memory.
    B4x16P64,
    /// 6-bit values, likewise.
    B6x16P32,
}

impl Format {
    /// As in PTX.
    pub const NAMES: [(&str, Format); 4] = [
        ("tf32", Format::Tf32),
        ("b4x16", Format::B4x16),
        ("b4x16_p64", Format::B4x16P64),
        ("b6x16_p32", Format::B6x16P32),
    ];

    /// The bits of each value, if they are packed.
    pub fn packed_bits(self) -> Option<u32> {
        match self {
            Format::Plain | Format::Tf32 => None,
            Format::B4x16 | Format::B4x16P64 => Some(4),
            Format::B6x16P32 => Some(6),
        }
    }

    /// Whether a load leaves gaps in shared memory.
    pub fn is_padded(self) -> bool {
        matches!(self, Format::B4x16P64 | Format::B6x16P32)
    }

    /// A count along the last dimension, in the unit of the driver and of a copy's coordinates.
    pub fn values(self, elements: u64) -> u64 {
        self.packed_bits().map_or(elements, |bits| elements.saturating_mul(8) / u64::from(bits))
    }
}

impl TensorMap {
    /// The size of a tensor map as a kernel's parameter.
    pub const ENCODED_BYTES: usize = 128;
    /// What the address of an encoded map must be a multiple of.
    pub const ALIGN: usize = 64;

    /// A map of all of `buffer`, which is at position `id` of its launch.
    pub fn whole(id: BufferId, buffer: &Buffer, box_shape: &[u32], swizzle: Swizzle) -> TensorMap {
        let shape: Vec<u64> = buffer.shape.iter().map(|&size| size as u64).collect();
        let (strides, box_shape) = (row_major_strides(&shape), box_shape.to_vec());
        let (dtype, options) = (buffer.dtype, MapOptions::default());
        TensorMap { buffer: id, dtype, offset: 0, shape, strides, box_shape, swizzle, options }
    }

    /// The bytes from the view's first element to the end of its last, or `u64::MAX` if that is more.
    pub fn extent(&self) -> u64 {
        let steps = self.shape.iter().zip(&self.strides);
        let steps = steps.map(|(size, &stride)| size.saturating_sub(1).saturating_mul(stride));
        steps.fold(1, u64::saturating_add).saturating_mul(self.dtype.bytes() as u64)
    }
}

/// A stride too large to hold saturates, and so fails validation.
pub(crate) fn row_major_strides(shape: &[u64]) -> Vec<u64> {
    let mut strides = vec![1u64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
    }
    strides
}

/// How a box's chunks are permuted in shared memory.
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
