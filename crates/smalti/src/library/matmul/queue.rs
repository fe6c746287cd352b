//! A ring of stages whose users signal the barriers themselves.

use crate::{Barriers, Builder, Scalar};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("queue.rs"));

/// As a [`Ring`](crate::Ring), but its users signal the barriers: by MMAs, or from another block.
#[derive(Clone, Copy)]
pub(super) struct Queue<'k> {
    k: &'k Builder,
    slots: usize,
    pub full: Barriers<'k>,
    pub empty: Barriers<'k>,
}

impl<'k> Queue<'k> {
    #[track_caller]
    pub fn new(k: &'k Builder, slots: usize, fillers: usize, emptiers: usize) -> Queue<'k> {
        let full = k.barriers(slots, fillers).named("full");
        Queue { k, slots, full, empty: k.barriers(slots, emptiers).named("empty") }
    }

    pub fn slot(self, turn: Scalar<'k>) -> Scalar<'k> {
        (turn.cast::<u32>() % self.slots as u32).cast()
    }

    pub fn acquire(self, turn: Scalar<'k>) -> Scalar<'k> {
        let slot = self.slot(turn);
        self.k.when(turn.ge(self.slots), || self.empty.at(slot).wait());
        slot
    }

    pub fn wait(self, turn: Scalar<'k>) -> Scalar<'k> {
        let slot = self.slot(turn);
        self.full.at(slot).wait();
        slot
    }

    /// No block may end while arrivals are on their way to it.
    pub fn drain(self, turns: Scalar<'k>) {
        let used = self.k.constant(0)..turns.min(self.slots);
        self.k.for_each(used, |slot| self.empty.at(slot).wait());
    }
}
