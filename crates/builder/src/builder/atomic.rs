//! Atomics on global and shared memory, and the semaphores that are made of them.

use super::{Handle, Operand, Ref, Tile};
use smalti_ir::{AtomicOp, BinaryOp, Op};
use smalti_tensor::Element;

/// How an atomic update or a reducing copy combines a value with the one in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum Combine {
    /// The sum. With floats it may flush subnormals.
    Add,
    /// The lesser. With floats, either if one is NaN.
    Min,
    /// The greater. With floats, either if one is NaN.
    Max,
    /// The bits that both integers have.
    And,
    /// The bits that either integer has.
    Or,
    /// The bits that just one integer has.
    Xor,
}

impl Combine {
    pub(super) fn op(self) -> BinaryOp {
        match self {
            Combine::Add => BinaryOp::Add,
            Combine::Min => BinaryOp::Min,
            Combine::Max => BinaryOp::Max,
            Combine::And => BinaryOp::And,
            Combine::Or => BinaryOp::Or,
            Combine::Xor => BinaryOp::Xor,
        }
    }
}

/// Atomics, for types of 16 bits or more. Each element is updated as one step, which orders no other
/// memory. A value is a tile of the view's shape, or a scalar.
impl<'k, T: Element> Ref<'k, T> {
    /// Combines `value` with each element.
    #[track_caller]
    pub fn atomic(self, how: Combine, value: impl Operand<'k, T>) {
        let (Handle { k, value: target }, op) = (self.0, AtomicOp::Combine(how.op()));
        k.push(Op::Atomic { op, target, value: k.operand(value), fetch: false });
    }

    /// As [`atomic`](Ref::atomic), and gives the old elements.
    #[track_caller]
    pub fn fetch(self, how: Combine, value: impl Operand<'k, T>) -> Tile<'k, T> {
        self.exchange(AtomicOp::Combine(how.op()), value)
    }

    /// Replaces each element, and gives the old ones.
    #[track_caller]
    pub fn swap(self, value: impl Operand<'k, T>) -> Tile<'k, T> {
        self.exchange(AtomicOp::Swap, value)
    }

    /// Replaces each element that has the bits of `expected`, and gives the old ones.
    #[track_caller]
    pub fn compare_swap(
        self,
        expected: impl Operand<'k, T>,
        value: impl Operand<'k, T>,
    ) -> Tile<'k, T> {
        self.exchange(AtomicOp::CompareSwap(self.0.k.operand(expected)), value)
    }

    #[track_caller]
    fn exchange(self, op: AtomicOp, value: impl Operand<'k, T>) -> Tile<'k, T> {
        let Handle { k, value: target } = self.0;
        Tile::new(k.value(Op::Atomic { op, target, value: k.operand(value), fetch: true }))
    }
}

/// Semaphores between blocks. A semaphore is one element of a parameter, usually a
/// [`zeroed`](super::Builder::zeroed) one. Only so many blocks run at once, so waiting for one that
/// hasn't started may be a deadlock.
impl<'k> Ref<'k, i32> {
    /// Adds `amount`. Whoever waits for it sees this thread's earlier loads and stores, and the
    /// copies out that it has waited for.
    #[track_caller]
    pub fn signal(self, amount: impl Operand<'k, i32>) {
        let Handle { k, value: semaphore } = self.0;
        k.push(Op::Signal { semaphore, amount: k.operand(amount), to: None });
    }

    /// Waits until it is at least `amount`, and takes that much from it.
    #[track_caller]
    pub fn wait_signal(self, amount: impl Operand<'k, i32>) {
        let Handle { k, value: semaphore } = self.0;
        k.push(Op::WaitSignal { semaphore, amount: k.operand(amount), keep: false });
    }

    /// Waits until it is at least `amount`, and leaves it so, for others to wait on too.
    #[track_caller]
    pub fn wait_at_least(self, amount: impl Operand<'k, i32>) {
        let Handle { k, value: semaphore } = self.0;
        k.push(Op::WaitSignal { semaphore, amount: k.operand(amount), keep: true });
    }
}
