use crate::{Buffer, BufferId};
use smalti_diag::{Diagnostic, Result, codes};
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

/// A broken rule: the cause and the fix.
type Rule = Result<(), (String, &'static str)>;

impl TensorMap {
    /// The size of a tensor map as a kernel's parameter.
    pub const ENCODED_BYTES: usize = 128;
    /// What the address of an encoded map must be a multiple of.
    pub const ALIGN: usize = 64;

    /// A map of all of `buffer`, which is at position `id` of its launch.
    pub fn whole(id: BufferId, buffer: &Buffer, box_shape: &[u32], swizzle: Swizzle) -> TensorMap {
        let shape: Vec<u64> = buffer.shape.iter().map(|&size| size as u64).collect();
        let (strides, box_shape) = (row_major_strides(&shape), box_shape.to_vec());
        TensorMap { buffer: id, dtype: buffer.dtype, offset: 0, shape, strides, box_shape, swizzle }
    }

    /// Checks the rules of `cuTensorMapEncodeTiled`, and that the view lies in `buffer`, whose own
    /// address is taken to be a multiple of 16.
    pub fn validate(&self, buffer: &Buffer) -> Result<()> {
        self.check_type()
            .and_then(|()| self.check_rank())
            .and_then(|()| self.check_view())
            .and_then(|()| self.check_box())
            .and_then(|()| self.check_extent(buffer.size()))
            .map_err(|(cause, help)| {
                let message = format!("the tensor map of `{}` is invalid: {cause}", buffer.name);
                Diagnostic::error(codes::INVALID_TENSOR_MAP, message).with_help(help).into()
            })
    }

    /// The bytes from the view's first element to the end of its last, or `u64::MAX` if that is more.
    pub fn extent(&self) -> u64 {
        let steps = self.shape.iter().zip(&self.strides);
        let steps = steps.map(|(size, &stride)| size.saturating_sub(1).saturating_mul(stride));
        steps.fold(1, u64::saturating_add).saturating_mul(self.dtype.bytes() as u64)
    }

    fn check_type(&self) -> Rule {
        if self.dtype.bits() < 8 {
            let cause = format!("its elements are {}, which is less than a byte", self.dtype);
            return Err((cause, "view the buffer as u8, with half as many columns"));
        }
        Ok(())
    }

    fn check_rank(&self) -> Rule {
        let rank = self.shape.len();
        if !(1..=5).contains(&rank) {
            return Err((
                format!("it has {rank} dimensions"),
                "view the buffer with 1 to 5 dimensions",
            ));
        }
        for (what, length) in
            [("box", self.box_shape.len()), ("list of strides", self.strides.len())]
        {
            if length != rank {
                let cause = format!("its shape has {rank} entries, and its {what} has {length}");
                return Err((cause, "give one entry for each dimension, outermost first"));
            }
        }
        Ok(())
    }

    fn check_view(&self) -> Rule {
        if let Some(size) = self.shape.iter().find(|size| !(1..=1 << 32).contains(*size)) {
            return Err((format!("a dimension has size {size}"), "keep each size from 1 to 2^32"));
        }
        if !self.offset.is_multiple_of(16) {
            let cause = format!("it starts {} bytes into the buffer", self.offset);
            return Err((cause, "start the view at a multiple of 16 bytes"));
        }
        let (outer, inner) = self.strides.split_at(self.strides.len() - 1);
        if inner != [1] {
            let cause = format!("its last stride is {}", inner[0]);
            return Err((cause, "list the contiguous dimension last, with a stride of 1"));
        }
        for (axis, &stride) in outer.iter().enumerate() {
            let bytes = u128::from(stride) * self.dtype.bytes() as u128;
            let help = match bytes {
                _ if bytes >= 1 << 40 => "keep each stride under 2^40 bytes",
                _ if !bytes.is_multiple_of(16) => "pad the rows to a multiple of 16 bytes",
                _ => continue,
            };
            return Err((format!("dimension {axis} has a stride of {bytes} bytes"), help));
        }
        Ok(())
    }

    fn check_box(&self) -> Rule {
        if let Some(side) = self.box_shape.iter().find(|side| !(1..=256).contains(*side)) {
            return Err((format!("a side of its box is {side}"), "keep each side from 1 to 256"));
        }
        let row = self.box_shape[self.box_shape.len() - 1] * self.dtype.bytes() as u32;
        if !row.is_multiple_of(16) {
            let cause = format!("a row of its box is {row} bytes");
            return Err((cause, "make the box's last side a multiple of 16 bytes"));
        }
        let span = self.swizzle.bytes();
        if self.swizzle != Swizzle::None && row > span {
            let cause =
                format!("a row of its box is {row} bytes, and its swizzle spans only {span}");
            return Err((cause, "shorten the box's last side, or widen the swizzle"));
        }
        Ok(())
    }

    fn check_extent(&self, buffer_size: u64) -> Rule {
        let end = u128::from(self.offset) + u128::from(self.extent());
        if end > u128::from(buffer_size) {
            let cause = format!("it ends at byte {end} of a buffer of {buffer_size} bytes");
            return Err((cause, "make the view's offset, shape or strides smaller"));
        }
        Ok(())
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
