//! Number formats, rounding and the kernels behind matrix products.

pub mod combine;
pub mod format;
pub mod product;
pub mod rounded;
pub mod simd;
pub mod tensor_core;
