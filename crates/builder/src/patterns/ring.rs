//! A ring of stages between a producer and its consumers.

use super::{Slot, Stages};
use crate::{Barriers, Builder, Operand};
use std::panic::Location;

/// A queue of stages between a producer thread and its consumers.
///
/// Both sides count steps from 0. For each step the producer calls [`acquire`](Ring::acquire) and
/// starts its copies, and each consumer calls [`wait`](Ring::wait) and later
/// [`release`](Ring::release).
#[derive(Clone, Copy)]
pub struct Ring<'k> {
    stages: Stages<'k>,
    empty: Barriers<'k>,
}

impl Builder {
    /// A ring of `stages`, each filled by `copies` copies and read by `consumers` threads.
    #[track_caller]
    pub fn ring(&self, stages: usize, copies: usize, consumers: usize) -> Ring<'_> {
        Ring {
            stages: Stages::new(self, stages, copies),
            empty: self.barriers(stages, consumers).named("empty"),
        }
    }
}

impl<'k> Ring<'k> {
    /// Waits until the consumers have released the stage that `step` uses.
    #[track_caller]
    pub fn acquire(self, step: impl Operand<'k, i32>) -> Slot<'k> {
        let Stages { k, count, .. } = self.stages;
        k.at(Location::caller(), || {
            let step = step.to_tile(k);
            let slot = self.stages.slot(step);
            k.when(step.ge(count), || self.empty.at(slot).wait());
            slot
        })
    }

    /// Waits until the copies of `step` have landed.
    #[track_caller]
    pub fn wait(self, step: impl Operand<'k, i32>) -> Slot<'k> {
        let slot = self.stages.slot(step.to_tile(self.stages.k));
        slot.full.wait();
        slot
    }

    /// Hands the stage of `step` back. The MMAs that read it must have finished, and loads from it
    /// need a [`commit_smem`](Builder::commit_smem) first.
    #[track_caller]
    pub fn release(self, step: impl Operand<'k, i32>) {
        self.empty.at(self.stages.slot(step.to_tile(self.stages.k))).arrive();
    }

    /// For the producer, after `steps` steps: waits until every stage has been released. The ring
    /// can then be used again from step 0.
    #[track_caller]
    pub fn drain(self, steps: impl Operand<'k, i32>) {
        let Stages { k, count, .. } = self.stages;
        k.at(Location::caller(), || {
            let used = steps.to_tile(k).min(count);
            k.for_each(k.constant(0)..used, |stage| self.empty.at(stage).wait());
        });
    }
}
