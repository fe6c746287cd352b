//! Barriers that a group of a cluster's blocks share.

use crate::{Barrier, Barriers, Cluster, Operand};
use std::panic::Location;

/// A barrier between a *group* of blocks: those that differ only along some axes of the cluster.
///
/// Each block has its own, and an arrival goes to all of them. Every block must have waited for a
/// phase before any arrives in the next, so use two in turn to meet again and again.
#[derive(Clone, Copy)]
pub struct ClusterBarrier<'k> {
    group: Group<'k>,
    own: Barrier<'k>,
}

/// An array of [`ClusterBarrier`]s that can be indexed at run time.
#[derive(Clone, Copy)]
pub struct ClusterBarriers<'k> {
    group: Group<'k>,
    own: Barriers<'k>,
}

#[derive(Clone, Copy)]
struct Group<'k> {
    cluster: Cluster<'k>,
    /// Its blocks along each axis: the cluster's, or 1.
    shape: [usize; 3],
}

impl<'k> Group<'k> {
    #[track_caller]
    fn new(cluster: Cluster<'k>, axes: &[usize]) -> Group<'k> {
        if let Some(axis) = axes.iter().find(|&&axis| axis > 2) {
            cluster.k.misuse(format!("a cluster has no axis {axis}"), "use axes from 0 to 2");
        }
        let size = |axis| if axes.contains(&axis) { cluster.shape()[axis] } else { 1 };
        Group { cluster, shape: std::array::from_fn(size) }
    }

    fn arrivals(self, from_each: usize) -> usize {
        self.shape.into_iter().fold(from_each, usize::saturating_mul)
    }
}

impl<'k> Cluster<'k> {
    /// A barrier between the blocks that differ only along `axes`, whose phases take `arrivals`
    /// arrivals from each of them.
    #[track_caller]
    pub fn barrier(self, axes: impl AsRef<[usize]>, arrivals: usize) -> ClusterBarrier<'k> {
        let group = Group::new(self, axes.as_ref());
        ClusterBarrier { group, own: self.k.barrier(group.arrivals(arrivals)) }
    }

    /// An array of up to 32 such barriers.
    #[track_caller]
    pub fn barriers(
        self,
        axes: impl AsRef<[usize]>,
        count: usize,
        arrivals: usize,
    ) -> ClusterBarriers<'k> {
        let group = Group::new(self, axes.as_ref());
        ClusterBarriers { group, own: self.k.barriers(count, group.arrivals(arrivals)) }
    }
}

impl<'k> ClusterBarriers<'k> {
    /// One barrier of the array.
    #[track_caller]
    pub fn at(self, index: impl Operand<'k, i32>) -> ClusterBarrier<'k> {
        ClusterBarrier { group: self.group, own: self.own.at(index) }
    }
}

impl ClusterBarrier<'_> {
    /// Arrives in every block of the group, none of which may end before it has waited for this.
    /// Whoever waits for the phase sees this thread's earlier loads and stores.
    #[track_caller]
    pub fn arrive(self) {
        let Group { cluster, shape } = self.group;
        cluster.k.at(Location::caller(), || {
            let mut ranks = vec![cluster.k.constant(0)];
            for (axis, size) in cluster.shape().into_iter().enumerate().rev() {
                let positions: Vec<_> = match shape[axis] {
                    1 => vec![cluster.position(axis)],
                    _ => (0..size as i32).map(|at| cluster.k.constant(at)).collect(),
                };
                let along = |outer| positions.iter().map(move |&at| at + outer);
                ranks = ranks.into_iter().map(|rank| rank * size).flat_map(along).collect();
            }
            ranks.into_iter().for_each(|rank| self.own.arrive_on(rank));
        });
    }

    /// Waits for the next phase, as [`Barrier::wait`] does.
    #[track_caller]
    pub fn wait(self) {
        self.own.wait();
    }
}
