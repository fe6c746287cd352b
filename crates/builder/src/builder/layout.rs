//! Register layouts that a kernel declares.

use super::{Handle, Tile, saturate, shape_of};
use smalti_ir::{NamedLayout, Op};
use smalti_tensor::Element;
use std::fmt;

/// Which of a thread's 128 lanes holds which elements of a tile. It displays as in the text form.
///
/// Layouts are inferred, and show only in [`Tile::relayout`] and in a
/// [custom primitive](super::Builder::custom).
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Layout(pub(super) NamedLayout);

impl Layout {
    /// As a tensor-core accumulator. Lane `l` has rows `l / 32 * 16 + l % 32 / 4` and 8 below it, of
    /// every 64, and columns `l % 4 * 2` and the next, of every 8.
    pub const WGMMA: Layout = Layout(NamedLayout::Wgmma);
    /// The transpose of [`WGMMA`](Layout::WGMMA).
    pub const WGMMA_TRANSPOSED: Layout = Layout(NamedLayout::WgmmaTransposed);
    /// A vector with an element for each row of an accumulator, in the lanes that hold that row.
    pub const WGMMA_ROW: Layout = Layout(NamedLayout::WgmmaRow);
    /// A vector with an element for each column of an accumulator, in the lanes that hold it.
    pub const WGMMA_COLUMN: Layout = Layout(NamedLayout::WgmmaColumn);
    /// Every lane holds every element.
    pub const REPLICATED: Layout = Layout(NamedLayout::Replicated);

    /// Each lane has `vector` neighbours along the last axis, and the next lane has the next ones.
    /// The lanes go on along earlier axes once what is left of an axis is odd.
    pub fn strided(vector: usize) -> Layout {
        Layout(NamedLayout::Strided(saturate(vector)))
    }

    /// What each bit of a lane's number adds to a position, from the lowest bit: nothing, or a power
    /// of two along one axis.
    pub fn lanes(bits: [impl AsRef<[usize]>; 7]) -> Layout {
        Layout(NamedLayout::Lanes(bits.iter().map(|bit| shape_of(bit.as_ref())).collect()))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'k, T: Element> Tile<'k, T> {
    /// The same tile, held in `layout`. It has no effect on results.
    #[track_caller]
    pub fn relayout(self, layout: Layout) -> Tile<'k, T> {
        let Handle { k, value: x } = self.handle();
        Tile::new(k.value(Op::Relayout { x, layout: layout.0 }))
    }
}
