//! Views of a reference: slices, tiles, transposes and reshapes.

use super::{Builder, Handle, Indices, Operand, Ref, saturate, shape_of};
use crate::transform::{MemRefTransform, Operation, View};
use smalti_ir::{Definition, Index, Op, Step, Type};
use smalti_tensor::Element;
use std::panic::Location;

/// Views. They move nothing, and a copy folds them into its tensor map.
impl<'k, T: Element> Ref<'k, T> {
    /// The view at one index of the first axis, without that axis.
    #[track_caller]
    pub fn at(self, index: impl Operand<'k, i32>) -> Ref<'k, T> {
        self.view(Op::Slice { source: self.0.value, indices: at_first_axis(self.0, index) })
    }

    /// The view of `shape` that starts at the element `start`.
    #[track_caller]
    pub fn slice(self, shape: impl AsRef<[usize]>, start: impl Indices<'k>) -> Ref<'k, T> {
        self.part(shape.as_ref(), start, false)
    }

    /// Cuts the view into tiles of `shape`, and picks the one at `position`.
    #[track_caller]
    pub fn tile(self, shape: impl AsRef<[usize]>, position: impl Indices<'k>) -> Ref<'k, T> {
        self.part(shape.as_ref(), position, true)
    }

    #[track_caller]
    fn part(self, shape: &[usize], place: impl Indices<'k>, counts_tiles: bool) -> Ref<'k, T> {
        match part(self.0.k, shape, place, counts_tiles) {
            Ok(indices) => self.view(Op::Slice { source: self.0.value, indices }),
            Err(invalid) => Ref::new(invalid),
        }
    }

    /// The view whose axis `i` is this one's axis `permutation[i]`. Nothing is moved.
    #[track_caller]
    pub fn transpose(self, permutation: impl AsRef<[usize]>) -> Ref<'k, T> {
        self.view(Op::Transpose {
            source: self.0.value,
            permutation: shape_of(permutation.as_ref()),
        })
    }

    /// The view of the same elements, in row-major order, in another shape. Axes that it joins must
    /// follow one another in memory. Only a reshape of a whole parameter keeps its masked edges.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Ref<'k, T> {
        self.view(Op::ReshapeView { source: self.0.value, shape: shape_of(shape.as_ref()) })
    }

    /// The view of every `steps[i]`th position of axis `i`, from the first.
    #[track_caller]
    pub fn stride(self, steps: impl AsRef<[usize]>) -> Ref<'k, T> {
        self.view(Op::Stride { source: self.0.value, steps: shape_of(steps.as_ref()) })
    }

    /// The view in which rows of 32, 64 or 128 `bytes` are [swizzled](View::swizzle). One of a
    /// parameter can only be copied.
    #[track_caller]
    pub fn swizzle(self, bytes: usize) -> Ref<'k, T> {
        self.view(Op::Swizzle { source: self.0.value, bytes: saturate(bytes) })
    }

    /// The same view of shared memory, in the block of the [cluster](Builder::cluster) that has this
    /// rank. It can be loaded, stored and updated atomically while that block is running.
    #[track_caller]
    pub fn peer(self, rank: impl Operand<'k, i32>) -> Ref<'k, T> {
        self.view(Op::Peer { source: self.0.value, block: self.0.k.operand(rank) })
    }

    /// The view that `transform` makes of this one.
    #[track_caller]
    pub fn transform(self, transform: &dyn MemRefTransform) -> Ref<'k, T> {
        let Handle { k, value } = self.0;
        if self.0.ty() == Type::Invalid {
            return self;
        }
        let is_parameter =
            matches!(k.state.borrow().kernel.definition(value), Definition::Param(_));
        match View::made_by(transform, &self.shape(), is_parameter) {
            Ok(view) => k.at(Location::caller(), || view.operations().fold(self, Ref::then)),
            Err(error) => Ref::new(k.refuse(error)),
        }
    }

    fn then(self, operation: &Operation) -> Ref<'k, T> {
        let source = self.0.value;
        match operation.clone() {
            Operation::Step(Step::Tile(tile)) => {
                // After a refused step there is no shape to tile, and the verifier says why.
                let steps = Step::tiling(self.0.ty().shape(), &tile);
                let Some([shape, permutation]) = steps else { return self };
                let source = self.view(Op::ReshapeView { source, shape }).0.value;
                self.view(Op::Transpose { source, permutation })
            }
            Operation::Step(Step::Transpose(permutation)) => {
                self.view(Op::Transpose { source, permutation })
            }
            Operation::Step(Step::Reshape(shape)) => self.view(Op::ReshapeView { source, shape }),
            Operation::Step(Step::Swizzle(bytes)) => self.view(Op::Swizzle { source, bytes }),
            Operation::Slice { shape, start } => self.slice(shape, &start[..]),
            Operation::Stride(steps) => self.stride(steps),
        }
    }

    #[track_caller]
    fn view(self, op: Op) -> Ref<'k, T> {
        Ref::new(self.0.k.value(op))
    }
}

/// The indices that pick one position of the first axis, and all of the others.
#[track_caller]
pub(super) fn at_first_axis<'k>(source: Handle<'k>, index: impl Operand<'k, i32>) -> Vec<Index> {
    let (first, start) = (Index::At(source.k.operand(index)), source.k.operand::<i32>(0));
    let rest =
        source.shape().into_iter().skip(1).map(|size| Index::Range { start, size: saturate(size) });
    std::iter::once(first).chain(rest).collect()
}

/// The indices of a box of `shape` at `place`, or a stand-in for the result if they don't match.
#[track_caller]
pub(super) fn part<'k>(
    k: &'k Builder,
    shape: &[usize],
    place: impl Indices<'k>,
    counts_tiles: bool,
) -> Result<Vec<Index>, Handle<'k>> {
    let place = place.to_scalars(k);
    if place.len() != shape.len() {
        let message = format!(
            "a part of shape {shape:?} has {} axes, but its position has {}",
            shape.len(),
            place.len()
        );
        return Err(k.misuse(message, "give one index for each axis, as in `(i, 0)`"));
    }
    let mut indices = Vec::new();
    for (&size, at) in shape.iter().zip(place) {
        let start = k.operand(if counts_tiles { at * size } else { at });
        indices.push(Index::Range { start, size: saturate(size) });
    }
    Ok(indices)
}
