//! The arrays in global memory that a launch describes.

use smalti_tensor::{DType, byte_size};

/// A position in [`Launch::buffers`](crate::Launch::buffers).
pub type BufferId = usize;

/// A row-major array in global memory.
#[derive(Clone, PartialEq, Debug)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Buffer {
    /// The size in bytes, or `u64::MAX` for a shape that [`Launch::validate`](crate::Launch::validate) refuses.
    pub fn size(&self) -> u64 {
        byte_size(self.dtype, &self.shape).map_or(u64::MAX, |size| size as u64)
    }
}
