//! The ways to use memory, and which of them conflict if nothing orders them.

use crate::view::View;
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Read,
    Write,
    /// An atomic update.
    Update,
}

impl Use {
    pub fn conflicts_with(self, other: Use) -> bool {
        self != other || self == Use::Write
    }
}

pub(crate) type Uses<'a> = SmallVec<[(&'a View, Use); 3]>;
