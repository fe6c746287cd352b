//! Operations that move or combine a tile's elements: broadcasts, transposes, slices and reductions.

use super::view::{at_first_axis, part};
use super::{Builder, Indices, Operand, Tile, saturate, shape_of};
use smalti_ir::{BinaryOp, Op};
use smalti_tensor::Element;
use std::panic::Location;

impl Builder {
    /// Joins tiles that differ at most in their size along `axis`.
    #[track_caller]
    pub fn concat<'k, T: Element>(&'k self, tiles: &[Tile<'k, T>], axis: usize) -> Tile<'k, T> {
        let parts =
            self.at(Location::caller(), || tiles.iter().map(|&tile| self.operand(tile)).collect());
        Tile::new(self.value(Op::Concat { parts, axis: saturate(axis) }))
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $op:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, axes: impl AsRef<[usize]>) -> Tile<'k, T> {
            let (x, axes) = (self.handle().value, shape_of(axes.as_ref()));
            self.rearranged(Op::Reduce { op: BinaryOp::$op, x, axes })
        }
    )*};
}

/// Moving and combining elements. These cost nothing where each lane already holds what it needs,
/// and otherwise go through shared memory.
impl<'k, T: Element> Tile<'k, T> {
    /// A tile of `shape` whose axis `axes[i]` is this one's axis `i`, repeated along the others.
    /// `row_sums.broadcast([rows, columns], [0])` undoes the shape of a sum over axis 1.
    #[track_caller]
    pub fn broadcast(self, shape: impl AsRef<[usize]>, axes: impl AsRef<[usize]>) -> Tile<'k, T> {
        let (shape, axes) = (shape_of(shape.as_ref()), shape_of(axes.as_ref()));
        self.rearranged(Op::Broadcast { x: self.handle().value, shape, axes })
    }

    /// The tile whose axis `i` is this one's axis `permutation[i]`.
    #[track_caller]
    pub fn transpose(self, permutation: impl AsRef<[usize]>) -> Tile<'k, T> {
        let permutation = shape_of(permutation.as_ref());
        self.rearranged(Op::TileTranspose { x: self.handle().value, permutation })
    }

    /// The same elements, in row-major order, in another shape.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Tile<'k, T> {
        self.rearranged(Op::Reshape { x: self.handle().value, shape: shape_of(shape.as_ref()) })
    }

    /// The part at one index of the first axis, without that axis.
    #[track_caller]
    pub fn at(self, index: impl Operand<'k, i32>) -> Tile<'k, T> {
        let indices = at_first_axis(self.handle(), index);
        self.rearranged(Op::TileSlice { x: self.handle().value, indices })
    }

    /// The part of `shape` that starts at the element `start`. It must lie within the tile.
    #[track_caller]
    pub fn slice(self, shape: impl AsRef<[usize]>, start: impl Indices<'k>) -> Tile<'k, T> {
        match part(self.handle().k, shape.as_ref(), start, false) {
            Ok(indices) => self.rearranged(Op::TileSlice { x: self.handle().value, indices }),
            Err(invalid) => Tile::new(invalid),
        }
    }

    reductions! {
        /// The sums along `axes`, which are dropped. Floats are summed in `f32`, in any order.
        reduce_add Add,
        /// The products along `axes`, which are dropped.
        reduce_mul Mul,
        /// The least elements along `axes`, which are dropped, or NaN where there is one.
        reduce_min Min,
        /// The greatest elements along `axes`, which are dropped, or NaN where there is one.
        reduce_max Max,
        /// The bits that all elements along `axes` have. Those axes are dropped.
        reduce_and And,
        /// The bits that any element along `axes` has. Those axes are dropped.
        reduce_or Or,
        /// The parity of each bit along `axes`, which are dropped.
        reduce_xor Xor,
    }

    #[track_caller]
    fn rearranged(self, op: Op) -> Tile<'k, T> {
        Tile::new(self.handle().k.value(op))
    }
}
