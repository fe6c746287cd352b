//! Gathers and scatters, by tiles of indices.

use super::{Builder, Handle, Operand, Ref, Scalar, Tile, saturate};
use smalti_ir::Op;
use smalti_tensor::Element;

/// What a gather does with an index that is out of range, even after counting from the end.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum OutOfRange<'k, T> {
    /// It gives this constant.
    Fill(T),
    /// It gives this scalar.
    FillWith(Scalar<'k, T>),
    /// It takes the nearest position.
    Clip,
    /// There is no such index. The simulator and the evaluator check that, and a GPU doesn't.
    Promised,
}

impl<'k, T: Element> OutOfRange<'k, T> {
    #[track_caller]
    fn traced(self, k: &'k Builder) -> smalti_ir::OutOfRange {
        match self {
            OutOfRange::Fill(fill) => smalti_ir::OutOfRange::Fill(k.operand::<T>(fill)),
            OutOfRange::FillWith(fill) => smalti_ir::OutOfRange::Fill(k.operand::<T>(fill)),
            OutOfRange::Clip => smalti_ir::OutOfRange::Clip,
            OutOfRange::Promised => smalti_ir::OutOfRange::Promised,
        }
    }
}

impl<'k, T: Element> Ref<'k, T> {
    /// NumPy's `take_along_axis`: at each position of `indices`, the element at that position with
    /// the index in place of `axis`. The other axes have the same sizes in both. A negative index
    /// counts from the end.
    #[doc(alias = "take_along_axis")]
    #[track_caller]
    pub fn gather(
        self,
        indices: Tile<'k, i32>,
        axis: usize,
        out_of_range: OutOfRange<'k, T>,
    ) -> Tile<'k, T> {
        let Handle { k, value: source } = self.0;
        let (indices, out_of_range) = (k.operand(indices), out_of_range.traced(k));
        Tile::new(k.value(Op::Gather { source, indices, axis: saturate(axis), out_of_range }))
    }

    /// The reverse of [`gather`](Ref::gather). Elements whose index is out of range are dropped, and
    /// different values for one element are a race.
    #[doc(alias = "put_along_axis")]
    #[track_caller]
    pub fn scatter(self, indices: Tile<'k, i32>, axis: usize, value: impl Operand<'k, T>) {
        let Handle { k, value: target } = self.0;
        let (indices, value) = (k.operand(indices), k.operand(value));
        k.push(Op::Scatter { target, indices, value, axis: saturate(axis) });
    }
}

impl<'k, T: Element> Tile<'k, T> {
    /// As [`Ref::gather`], from this tile.
    #[track_caller]
    pub fn gather(
        self,
        indices: Tile<'k, i32>,
        axis: usize,
        out_of_range: OutOfRange<'k, T>,
    ) -> Tile<'k, T> {
        let Handle { k, value: x } = self.handle();
        let (indices, out_of_range) = (k.operand(indices), out_of_range.traced(k));
        Tile::new(k.value(Op::TileGather { x, indices, axis: saturate(axis), out_of_range }))
    }
}
