use super::{Builder, Handle, Operand, Ref, Tile, saturate, shape_of};
use smalti_ir::{Array, Op};
use smalti_tensor::Element;
use std::marker::PhantomData;

/// A matrix in one thread's registers, which the tensor cores add to asynchronously.
#[derive(Clone, Copy)]
pub struct Accumulator<'k, T>(Handle<'k>, PhantomData<T>);

/// The left operand of an MMA: a [`Ref`] to shared memory, or a [`Tile`].
pub trait Factor<'k, T>: sealed::Sealed<'k> {}

mod sealed {
    pub trait Sealed<'k> {
        fn factor(self) -> super::Handle<'k>;
    }
}

impl<'k, T: Element> Factor<'k, T> for Ref<'k, T> {}

impl<'k, T: Element> sealed::Sealed<'k> for Ref<'k, T> {
    fn factor(self) -> Handle<'k> {
        self.0
    }
}

impl<'k, T: Element> Factor<'k, T> for Tile<'k, T> {}

impl<'k, T: Element> sealed::Sealed<'k> for Tile<'k, T> {
    fn factor(self) -> Handle<'k> {
        self.handle()
    }
}

impl Builder {
    /// An accumulator of zeros. Its rows are a multiple of 64, and its columns of 8.
    #[track_caller]
    pub fn accumulator<T: Element>(&self, shape: [usize; 2]) -> Accumulator<'_, T> {
        let array = Array { dtype: T::DTYPE, shape: shape_of(&shape) };
        Accumulator(self.value(Op::Accumulator { array }), PhantomData)
    }

    /// Waits until at most this thread's latest `pending` MMAs are unfinished. The operands of the
    /// others may then be overwritten.
    #[track_caller]
    pub fn wait_mma(&self, pending: usize) {
        self.push(Op::WaitMma { pending: saturate(pending) });
    }
}

impl<'k, T: Element> Accumulator<'k, T> {
    /// Starts `self += a × b`, for `a` of `[M, K]` and `b` of `[K, N]` in shared memory. Either may
    /// be a transposed view, `a` may be a tile instead, and `K` is a multiple of 16.
    #[track_caller]
    pub fn mma<I: Element>(self, a: impl Factor<'k, I>, b: Ref<I>) {
        let Handle { k, value: accumulator } = self.0;
        k.push(Op::Mma { accumulator, a: k.own(a.factor()), b: k.own(b.0) });
    }

    /// Waits for all this thread's MMAs, and gives the sum so far.
    #[track_caller]
    pub fn load(self) -> Tile<'k, T> {
        Tile::new(self.0.k.value(Op::Load { source: self.0.value }))
    }

    /// Waits for all this thread's MMAs, and replaces the sum.
    #[track_caller]
    pub fn store(self, value: impl Operand<'k, T>) {
        let Handle { k, value: target } = self.0;
        k.push(Op::Store { target, value: k.operand(value) });
    }
}
