//! Matrix products: `dot`, and asynchronous MMAs into accumulators.

use super::{Builder, Handle, Operand, Ref, Tile, array_of, saturate};
use smalti_ir::Op;
use smalti_tensor::{Element, bf16, f8e4m3, f8e5m2, f16};
use std::marker::PhantomData;

/// A matrix in one thread's registers, which the tensor cores add to asynchronously.
#[derive(Clone, Copy)]
pub struct Accumulator<'k, T>(Handle<'k>, PhantomData<T>);

/// The left operand of an MMA: a [`Ref`] to shared memory, a [`Tile`] for an [`Accumulator`], or a
/// [`Tmem`](super::Tmem) for another.
pub trait Factor<'k, T>: sealed::Sealed<'k> {}

pub(super) mod sealed {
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

/// An element type that the tensor cores multiply by `B` as it is. For `f32`, see
/// [`Tile::dot_tf32`] and [`Accumulator::mma_tf32`].
pub trait Multiplies<B = Self>: Element {
    /// The type that the products are summed in.
    type Sum: Element;
}

macro_rules! products {
    ($($a:ty: $($b:ty),* => $sum:ty;)*) => {$($(
        impl Multiplies<$b> for $a {
            type Sum = $sum;
        }
    )*)*};
}

products! {
    f16: f16 => f32;
    bf16: bf16 => f32;
    f8e4m3: f8e4m3, f8e5m2 => f32;
    f8e5m2: f8e4m3, f8e5m2 => f32;
    i8: i8, u8 => i32;
    u8: i8, u8 => i32;
}

impl<'k, T: Element> Tile<'k, T> {
    /// The matrix product of tiles of `[M, K]` and `[K, N]`, of any sizes. It is synchronous, and
    /// first waits for all this thread's MMAs.
    #[track_caller]
    pub fn dot<B: Element>(self, b: Tile<'k, B>) -> Tile<'k, T::Sum>
    where
        T: Multiplies<B>,
    {
        let Handle { k, value: a } = self.handle();
        Tile::new(k.value(Op::Dot { a, b: k.operand(b), tf32: false, full: false }))
    }
}

impl<'k> Tile<'k, f32> {
    /// As [`dot`](Tile::dot), with all but 10 bits of each mantissa dropped first.
    #[track_caller]
    pub fn dot_tf32(self, b: Tile<'k, f32>) -> Tile<'k, f32> {
        let Handle { k, value: a } = self.handle();
        Tile::new(k.value(Op::Dot { a, b: k.operand(b), tf32: true, full: false }))
    }

    /// As [`dot`](Tile::dot), with all the bits of each operand. On a GPU it doesn't use the tensor cores.
    #[track_caller]
    pub fn dot_f32(self, b: Tile<'k, f32>) -> Tile<'k, f32> {
        let Handle { k, value: a } = self.handle();
        Tile::new(k.value(Op::Dot { a, b: k.operand(b), tf32: false, full: true }))
    }
}

impl Builder {
    /// An accumulator of zeros: `i32` for integers, and otherwise `f32`.
    /// Its rows are a multiple of 64, and its columns of 8.
    #[track_caller]
    pub fn accumulator<T: Element>(&self, shape: [usize; 2]) -> Accumulator<'_, T> {
        Accumulator(self.value(Op::Accumulator { array: array_of::<T>(&shape) }), PhantomData)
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
    /// be a transposed view, `a` may be a tile instead, and `K` elements are a multiple of 32 bytes.
    #[track_caller]
    pub fn mma<I: Element>(self, a: impl Factor<'k, I>, b: Ref<I>) {
        self.start(a.factor(), b.0, false);
    }

    /// As [`mma`](Accumulator::mma), for two different 8-bit floats or 8-bit integers.
    #[track_caller]
    pub fn mma_mixed<A: Multiplies<B, Sum = T>, B: Element>(
        self,
        a: impl Factor<'k, A>,
        b: Ref<B>,
    ) {
        self.start(a.factor(), b.0, false);
    }

    /// As [`mma`](Accumulator::mma), for `f32`, with all but 10 bits of each mantissa dropped first.
    #[track_caller]
    pub fn mma_tf32(self, a: impl Factor<'k, f32>, b: Ref<f32>) {
        self.start(a.factor(), b.0, true);
    }

    #[track_caller]
    fn start(self, a: Handle, b: Handle, tf32: bool) {
        let Handle { k, value: accumulator } = self.0;
        let (a, b) = (k.own(a), k.own(b));
        k.push(Op::plain_mma(accumulator, [a, b], tf32));
    }

    /// Waits for all this thread's MMAs, and gives the sum so far.
    #[track_caller]
    pub fn load(self) -> Tile<'k, T> {
        Tile::new(self.0.k.value(Op::Load { source: self.0.value }))
    }

    /// Gives the sum so far, and leaves running the MMAs that this thread started after its latest
    /// into this accumulator. Their operands must not be overwritten yet.
    #[track_caller]
    pub fn load_overlapped(self) -> Tile<'k, T> {
        Tile::new(self.0.k.value(Op::LoadOverlapped { accumulator: self.0.value }))
    }

    /// Waits for all this thread's MMAs, and replaces the sum.
    #[track_caller]
    pub fn store(self, value: impl Operand<'k, T>) {
        let Handle { k, value: target } = self.0;
        k.push(Op::Store { target, value: k.operand(value) });
    }
}
