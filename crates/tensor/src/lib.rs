//! Element types, number formats, host arrays and their files.

mod dtype;
mod element;
mod tensor;

pub use dtype::DType;
pub use element::Element;
pub use half::{bf16, f16};
pub use tensor::Tensor;
