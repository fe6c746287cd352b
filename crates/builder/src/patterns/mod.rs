//! Rings, pipelines and cluster barriers. They are ordinary code over the builder, and you could
//! write your own.

mod cluster_barrier;
mod pipeline;
mod ring;

pub use cluster_barrier::{ClusterBarrier, ClusterBarriers};
pub use pipeline::Pipeline;
pub use ring::Ring;

use crate::{Barrier, Barriers, Builder, Operand, Scalar};

/// One stage of a [`Ring`] or a [`Pipeline`]. It can be used as an index: `buffer.at(slot)`.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Slot<'k> {
    /// Which stage it is.
    pub index: Scalar<'k>,
    /// The barrier that the stage's copies arrive on.
    pub full: Barrier<'k>,
}

impl<'k> Operand<'k, i32> for Slot<'k> {
    fn to_tile(self, _: &'k Builder) -> Scalar<'k> {
        self.index
    }
}

/// Stages that successive steps take turns to use.
#[derive(Clone, Copy)]
struct Stages<'k> {
    k: &'k Builder,
    count: usize,
    full: Barriers<'k>,
}

impl<'k> Stages<'k> {
    #[track_caller]
    fn new(k: &'k Builder, count: usize, copies: usize) -> Stages<'k> {
        Stages { k, count, full: k.barriers(count, copies).named("full") }
    }

    #[track_caller]
    fn slot(self, step: Scalar<'k>) -> Slot<'k> {
        // Steps are never negative, and an unsigned remainder is cheaper.
        let index = (step.cast::<u32>() % self.count as u32).cast();
        Slot { index, full: self.full.at(index) }
    }
}
