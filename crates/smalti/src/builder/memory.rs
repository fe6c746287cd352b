use super::{Barrier, Builder, Handle, Indices, Operand, Tile, saturate, shape_of};
use smalti_ir::{Access, Array, Completion, Index, Op};
use smalti_tensor::Element;
use std::marker::PhantomData;

/// A view of a parameter in global memory, or of an allocation in shared memory.
///
/// A view may run past the edges of a whole parameter. Elements out there read as zero, and writes
/// to them are dropped, so ragged shapes need no masks. Any other view must stay within its source.
#[derive(Clone, Copy)]
pub struct Ref<'k, T>(pub(super) Handle<'k>, PhantomData<T>);

impl Builder {
    /// Declares a row-major array that the caller supplies, and the kernel only reads.
    #[track_caller]
    pub fn input<T: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Ref<'_, T> {
        self.param(name, Access::In, shape.as_ref())
    }

    /// Declares a row-major array that the kernel fills.
    #[track_caller]
    pub fn output<T: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Ref<'_, T> {
        self.param(name, Access::Out, shape.as_ref())
    }

    /// Declares a row-major array that the caller supplies, and the kernel updates.
    #[track_caller]
    pub fn inout<T: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Ref<'_, T> {
        self.param(name, Access::InOut, shape.as_ref())
    }

    #[track_caller]
    fn param<T: Element>(&self, name: &str, access: Access, shape: &[usize]) -> Ref<'_, T> {
        let (span, array) = (self.span(), Array { dtype: T::DTYPE, shape: shape_of(shape) });
        let value = self.state.borrow_mut().kernel.add_param(name, access, array, span);
        Ref(Handle { k: self, value }, PhantomData)
    }

    /// Allocates shared memory, which the block's threads share, until the end of the enclosing
    /// loop body, branch or [`scope`](Builder::scope). Its tiling and swizzle are inferred.
    #[track_caller]
    pub fn smem<T: Element>(&self, shape: impl AsRef<[usize]>) -> Ref<'_, T> {
        let array = Array { dtype: T::DTYPE, shape: shape_of(shape.as_ref()) };
        Ref(self.value(Op::Smem { array }), PhantomData)
    }

    /// Starts a copy from global to shared memory. When it has landed, it is one arrival on
    /// `barrier`.
    #[track_caller]
    pub fn copy_async<T: Element>(&self, source: Ref<T>, target: Ref<T>, barrier: Barrier) {
        self.copy_in([source.0, target.0, barrier.0], Completion::Arrival);
    }

    /// As [`copy_async`](Builder::copy_async), but it doesn't arrive. It completes its
    /// [`bytes`](Ref::bytes), which [`Barrier::arrive_expect_tx`] announces.
    #[track_caller]
    pub fn copy_async_tx<T: Element>(&self, source: Ref<T>, target: Ref<T>, barrier: Barrier) {
        self.copy_in([source.0, target.0, barrier.0], Completion::Bytes);
    }

    #[track_caller]
    fn copy_in(&self, [source, target, barrier]: [Handle; 3], completion: Completion) {
        let (source, target, barrier) = (self.own(source), self.own(target), self.own(barrier));
        self.push(Op::CopyIn { source, target, barrier, completion });
    }

    /// Starts a copy from shared to global memory. What was stored in `source` needs a
    /// [`commit_smem`](Builder::commit_smem) first.
    #[track_caller]
    pub fn copy_out<T: Element>(&self, source: Ref<T>, target: Ref<T>) {
        self.push(Op::CopyOut { source: self.own(source.0), target: self.own(target.0) });
    }

    /// Waits until at most this thread's latest `pending` copies out are unfinished.
    #[track_caller]
    pub fn wait_copy_out(&self, pending: usize) {
        self.push(Op::WaitCopyOut { pending: saturate(pending), reads_only: false });
    }

    /// Waits until at most this thread's latest `pending` copies out still need their source.
    #[track_caller]
    pub fn wait_copy_out_reads(&self, pending: usize) {
        self.push(Op::WaitCopyOut { pending: saturate(pending), reads_only: true });
    }

    /// Orders this thread's earlier loads and stores before later copies and MMAs.
    #[track_caller]
    pub fn commit_smem(&self) {
        self.push(Op::CommitSmem);
    }
}

impl<'k, T: Element> Ref<'k, T> {
    /// The size of each axis.
    pub fn shape(self) -> Vec<usize> {
        self.0.shape()
    }

    /// The bytes that a copy of this view moves.
    pub fn bytes(self) -> usize {
        self.shape().into_iter().fold(T::DTYPE.bytes(), usize::saturating_mul)
    }

    /// The view at one index of the first axis, without that axis.
    #[track_caller]
    pub fn at(self, index: impl Operand<'k, i32>) -> Ref<'k, T> {
        self.view(Op::Slice { source: self.0.value, indices: at_first_axis(self.0, index) })
    }

    /// The view of `shape` that starts at the element `start`.
    #[track_caller]
    pub fn slice(self, shape: impl AsRef<[usize]>, start: impl Indices<'k>) -> Ref<'k, T> {
        self.window(shape.as_ref(), start, false)
    }

    /// Cuts the view into tiles of `shape`, and picks the one at `position`.
    #[track_caller]
    pub fn tile(self, shape: impl AsRef<[usize]>, position: impl Indices<'k>) -> Ref<'k, T> {
        self.window(shape.as_ref(), position, true)
    }

    #[track_caller]
    fn window(self, shape: &[usize], place: impl Indices<'k>, counts_tiles: bool) -> Ref<'k, T> {
        match window(self.0.k, shape, place, counts_tiles) {
            Ok(indices) => self.view(Op::Slice { source: self.0.value, indices }),
            Err(invalid) => Ref(invalid, PhantomData),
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

    /// Reads the elements into registers.
    #[track_caller]
    pub fn load(self) -> Tile<'k, T> {
        Tile::new(self.0.k.value(Op::Load { source: self.0.value }))
    }

    /// Writes a tile of this shape, or fills the view with a scalar.
    #[track_caller]
    pub fn store(self, value: impl Operand<'k, T>) {
        let Handle { k, value: target } = self.0;
        k.push(Op::Store { target, value: k.operand(value) });
    }

    #[track_caller]
    fn view(self, op: Op) -> Ref<'k, T> {
        Ref(self.0.k.value(op), PhantomData)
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
pub(super) fn window<'k>(
    k: &'k Builder,
    shape: &[usize],
    place: impl Indices<'k>,
    counts_tiles: bool,
) -> Result<Vec<Index>, Handle<'k>> {
    let place = place.to_scalars(k);
    if place.len() != shape.len() {
        let message = format!("a part of shape {shape:?} is given {} indices", place.len());
        return Err(k.misuse(message, "give one index for each axis"));
    }
    let mut indices = Vec::new();
    for (&size, at) in shape.iter().zip(place) {
        let start = k.operand(if counts_tiles { at * size } else { at });
        indices.push(Index::Range { start, size: saturate(size) });
    }
    Ok(indices)
}
