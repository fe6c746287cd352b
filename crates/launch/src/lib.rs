//! What a PTX kernel needs to start: its grid, its parameters and its tensor maps.
//!
//! The simulator and the CUDA runtime take the same [`Launch`], so what is simulated is what ships.
//! A [`LaunchFile`] holds one as JSON, with its data and its expected results.

mod buffer;
mod file;
mod image;
mod launch;
mod tensor_map;
mod validate;

pub use buffer::{Buffer, BufferId};
pub use file::{Expectation, LaunchFile};
pub use image::{Image, Overlay, Reference};
pub use launch::{Field, Launch, Param, Struct};
pub use tensor_map::{Format, Im2col, MapOptions, Swizzle, TensorMap};
