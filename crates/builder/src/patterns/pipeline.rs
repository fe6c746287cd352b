//! A software pipeline in one thread.

use super::{Slot, Stages};
use crate::{Builder, Operand, Scalar};
use std::panic::Location;

/// A loop in one thread whose copies run several steps ahead of the work that needs them.
#[derive(Clone, Copy)]
pub struct Pipeline<'k> {
    stages: Stages<'k>,
    lag: usize,
}

impl Builder {
    /// A pipeline of `stages`, each filled by `copies` copies.
    #[track_caller]
    pub fn pipeline(&self, stages: usize, copies: usize) -> Pipeline<'_> {
        Pipeline { stages: Stages::new(self, stages, copies), lag: 0 }
    }
}

impl<'k> Pipeline<'k> {
    /// Keeps each stage for `steps` more steps before refilling it, so that work on it may still
    /// be running. With a lag of 1, end each step with `wait_mma(1)`.
    #[must_use]
    #[track_caller]
    pub fn lag(self, steps: usize) -> Pipeline<'k> {
        let Stages { k, count, .. } = self.stages;
        if steps >= count {
            let message = format!("a pipeline of {count} stages can't lag by {steps} steps");
            k.misuse(message, "use more stages than the lag");
            return self;
        }
        Pipeline { lag: steps, ..self }
    }

    /// For each of `steps` steps, calls `fetch` to start its copies into the slot, and `work` once
    /// they have landed. Both get the step and its slot. Work that lags must have finished before the
    /// pipeline runs again.
    #[track_caller]
    pub fn run(
        self,
        steps: impl Operand<'k, i32>,
        fetch: impl Fn(Scalar<'k>, Slot<'k>),
        work: impl FnOnce(Scalar<'k>, Slot<'k>),
    ) {
        let (Stages { k, count, .. }, site) = (self.stages, Location::caller());
        let (zero, steps) = (k.constant(0), steps.to_tile(k));
        let slot = |step| k.at(site, || self.stages.slot(step));

        // An earlier run may have read the stages with ordinary loads.
        k.commit_smem();
        k.for_each(zero..steps.min(count), |step| fetch(step, slot(step)));
        let round = |step: Scalar<'k>| {
            k.at(site, || slot(step).full.wait());
            work(step, slot(step));
            let next = k.at(site, || step + (count - self.lag));
            let is_due = k.at(site, || step.ge(self.lag) & next.lt(steps));
            let refill = || {
                // The work may have read the stage with ordinary loads.
                k.at(site, || k.commit_smem());
                fetch(next, slot(next));
            };
            k.when(is_due, refill);
        };
        k.for_each(zero..steps, round);
    }
}
