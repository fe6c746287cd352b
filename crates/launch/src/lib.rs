//! What a PTX kernel needs to start: its grid, its parameters and its tensor maps.
//!
//! The simulator and the CUDA runtime take the same [`Launch`], so what is simulated is what ships.

mod launch;
mod tensor_map;

pub use launch::{Buffer, BufferId, Launch, Param};
pub use tensor_map::{Swizzle, TensorMap};
