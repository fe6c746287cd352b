//! A user's sizes, as the IR holds them.

use smalti_ir::Shape;

/// A size that doesn't fit is over every limit, so the verifier refuses it.
pub(crate) fn saturate(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

pub(crate) fn shape_of(sizes: &[usize]) -> Shape {
    sizes.iter().copied().map(saturate).collect()
}
