//! Layout inference. Kernels name no layouts: the operations that need one constrain the rest.

mod groups;
mod link;
mod mma_operand;
mod registers;
mod shared;

pub(crate) use link::{broadcast_axes, source_axes};
pub(crate) use mma_operand::{MmaOperand, Side};
pub(crate) use registers::RegisterLayouts;
pub(crate) use shared::SharedLayouts;

/// The widest access of one lane, and the unit of a swizzle and of TMA's alignment.
pub(crate) const CHUNK_BYTES: u32 = 16;
