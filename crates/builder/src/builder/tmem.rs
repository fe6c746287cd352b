//! Blackwell's tensor memory, and MMAs into it.

use super::mma::sealed::Sealed;
use super::view::part;
use super::{Barrier, Builder, Factor, Handle, Operand, Ref, Scalar, Tile, array_of};
use smalti_ir::Op;
use smalti_tensor::Element;
use std::marker::PhantomData;

/// A matrix of 128 rows in the tensor cores' own memory, which needs Blackwell (`sm_100a`).
#[derive(Clone, Copy)]
pub struct Tmem<'k, T>(Handle<'k>, PhantomData<T>);

impl<'k, T: Element> Factor<'k, T> for Tmem<'k, T> {}

impl<'k, T: Element> Sealed<'k> for Tmem<'k, T> {
    fn factor(self) -> Handle<'k> {
        self.0
    }
}

/// What [`Tmem::mma_with`] does beyond a plain MMA.
#[derive(Clone, Default)]
#[must_use]
pub struct MmaOptions<'k> {
    tf32: bool,
    paired: bool,
    accumulate: Option<Scalar<'k, bool>>,
}

impl<'k> MmaOptions<'k> {
    /// A plain MMA.
    pub fn new() -> Self {
        Self::default()
    }

    /// Accepts operands of `f32`, and drops all but 10 bits of each mantissa.
    pub fn tf32(self) -> Self {
        Self { tf32: true, ..self }
    }

    /// Makes it for the pair of blocks whose ranks differ in the lowest bit, of which only the first
    /// runs it. Each block's `b` has half the columns, and each gets its own `a` times both halves.
    pub fn paired(self) -> Self {
        Self { paired: true, ..self }
    }

    /// Adds to what is there only if `condition` holds, and otherwise replaces it.
    pub fn accumulate(self, condition: Scalar<'k, bool>) -> Self {
        Self { accumulate: Some(condition), ..self }
    }
}

impl Builder {
    /// Allocates tensor memory of `[128, N]` or `[64, N]`, which holds nothing yet. It is shared, and
    /// lasts, as [`smem`](Builder::smem) does.
    #[track_caller]
    pub fn tmem<T: Element>(&self, shape: [usize; 2]) -> Tmem<'_, T> {
        Tmem(self.value(Op::Tmem { array: array_of::<T>(&shape) }), PhantomData)
    }
}

impl<'k, T: Element> Tmem<'k, T> {
    /// The size of each axis.
    pub fn shape(self) -> Vec<usize> {
        self.0.shape()
    }

    /// The view of `count` whole columns from `start`.
    #[track_caller]
    pub fn columns(self, count: usize, start: impl Operand<'k, i32>) -> Tmem<'k, T> {
        let Handle { k, value: source } = self.0;
        let view = match part(k, &[128, count], (0, start), false) {
            Ok(indices) => k.value(Op::Slice { source, indices }),
            Err(invalid) => invalid,
        };
        Tmem(view, PhantomData)
    }

    /// Starts `self += a × b`, for `a` in shared or tensor memory and `b` in shared memory. Only
    /// [`Barrier::commit_mma`] tells when it has finished.
    #[track_caller]
    pub fn mma<I: Element>(self, a: impl Factor<'k, I>, b: Ref<I>) {
        self.mma_with(a, b, MmaOptions::new());
    }

    /// As [`mma`](Tmem::mma), with options. Operands of 8 bits may have different types.
    #[track_caller]
    pub fn mma_with<A: Element, B: Element>(
        self,
        a: impl Factor<'k, A>,
        b: Ref<B>,
        options: MmaOptions,
    ) {
        let Handle { k, value: accumulator } = self.0;
        let MmaOptions { tf32, paired, accumulate } = options;
        let (a, b, accumulate) = (k.own(a.factor()), k.own(b.0), k.optional(accumulate));
        k.push(Op::Mma { accumulator, a, b, tf32, accumulate, paired });
    }

    /// Reads the elements into registers. It waits for no MMA.
    #[track_caller]
    pub fn load(self) -> Tile<'k, T> {
        Ref::new(self.0).load()
    }

    /// Writes a tile of this shape, or fills the view with a scalar.
    #[track_caller]
    pub fn store(self, value: impl Operand<'k, T>) {
        Ref::new(self.0).store(value);
    }
}

impl Barrier<'_> {
    /// Arrives once this thread's earlier MMAs into tensor memory have finished.
    #[track_caller]
    pub fn commit_mma(self) {
        self.0.k.push(Op::CommitMma { barrier: self.0.value, paired: false });
    }

    /// As [`commit_mma`](Barrier::commit_mma) for [paired](MmaOptions::paired) MMAs. It arrives on
    /// this barrier in both blocks.
    #[track_caller]
    pub fn commit_mma_paired(self) {
        self.0.k.push(Op::CommitMma { barrier: self.0.value, paired: true });
    }
}
