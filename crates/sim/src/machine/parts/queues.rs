//! Asynchronous operations that a warp waits for by group, between their issue and their effect.

use super::footprints::Footprint;
use super::tensor_job::TensorJob;
use crate::lanes::{self, Mask, Row};
use crate::machine::context::Issuer;
use crate::machine::shapes::region::Region;
use crate::math::combine::Combine;
use crate::order::Stream;
use crate::program::{Group, Pc};
use crate::ptx::Ty;
use crate::shadow::Event;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

/// A warp's oldest operation lands when it has this many in one queue.
const DEEPEST: usize = 256;

pub enum Queued {
    /// A `cp.async`, with the payload that it has read.
    Copy(Event, Vec<u8>),
    /// An arrival, once the operations before it in `stream` are over.
    Signal {
        slot: usize,
        issuer: Issuer,
        stream: Stream,
    },
    Store {
        region: Region,
        reduce: Option<(Combine, Ty)>,
        issuer: Issuer,
    },
    Wgmma(WgmmaJob),
    Tensor(TensorJob),
}

/// One family of a warp's operations, which land in order.
#[derive(Default)]
pub struct Queue {
    /// Each with the time of its issue.
    operations: VecDeque<(u32, Queued)>,
    /// The groups that lanes have committed and not yet waited for, by their time.
    groups: VecDeque<(Mask, u32)>,
    signals: usize,
}

impl Queue {
    /// The time through which each of `lanes` waits, if it leaves `pending` groups.
    fn awaited(
        &mut self,
        mut lanes: Mask,
        pending: u32,
        reads_only: bool,
    ) -> SmallVec<[(Mask, u32); 2]> {
        let mut awaited = SmallVec::new();
        while lanes != 0 {
            // The lanes that have committed the same groups as the first.
            let lane = lanes::first(lanes);
            let alike = self.groups.iter().fold(lanes, |alike, group| {
                alike & if lanes::has(group.0, lane) { group.0 } else { !group.0 }
            });
            let mut own = self
                .groups
                .iter_mut()
                .rev()
                .filter(|group| group.0 & alike != 0)
                .skip(pending as usize)
                .peekable();
            awaited.extend(own.peek().map(|group| (alike, group.1)));
            // A wait for reads alone leaves its groups for a later, full wait.
            own.skip(if reads_only { DEEPEST / 4 } else { 0 }).for_each(|group| group.0 &= !alike);
            lanes &= !alike;
        }
        self.groups.retain(|group| group.0 != 0);
        awaited
    }
}

pub fn queue_index(group: Option<Group>) -> usize {
    group.map_or(3, |group| group as usize)
}

pub enum WgmmaA {
    Registers(Box<[Row; 4]>),
    Shared(Arc<Footprint>),
}

pub struct WgmmaJob {
    pub pc: Pc,
    pub a: WgmmaA,
    pub b: Arc<Footprint>,
    pub adds: bool,
    pub metadata: Option<Box<Row>>,
}

/// Each warp's queues: one for each [`Group`], and the tensor core's.
#[derive(Default)]
pub struct Queues {
    warps: Vec<[Queue; 4]>,
    /// Whether some queue may have more than [`DEEPEST`].
    may_be_overfull: bool,
}

impl Queues {
    pub fn reset(&mut self, warps: usize) {
        self.warps.clear();
        self.warps.resize_with(warps, Default::default);
    }

    pub fn push(&mut self, warp: usize, group: Option<Group>, time: u32, operation: Queued) {
        let queue = &mut self.warps[warp][queue_index(group)];
        queue.signals += usize::from(matches!(operation, Queued::Signal { .. }));
        queue.operations.push_back((time, operation));
        self.may_be_overfull |= queue.operations.len() > DEEPEST;
    }

    /// The oldest operation, with the time of its issue.
    pub fn pop(&mut self, warp: usize, queue: usize) -> Option<(u32, Queued)> {
        let queue = &mut self.warps[warp][queue];
        let oldest = queue.operations.pop_front()?;
        queue.signals -= usize::from(matches!(oldest.1, Queued::Signal { .. }));
        Some(oldest)
    }

    /// Whether some operation was issued at `time` or before.
    pub fn has_through(&self, warp: usize, queue: usize, time: u32) -> bool {
        self.warps[warp][queue].operations.front().is_some_and(|oldest| oldest.0 <= time)
    }

    pub fn has_signals(&self, warp: usize, queue: usize) -> bool {
        self.warps[warp][queue].signals > 0
    }

    pub fn may_be_overfull(&self) -> bool {
        self.may_be_overfull
    }

    /// A queue that is too long, of the warp that pushed last.
    pub fn overfull(&mut self, warp: usize) -> Option<usize> {
        let found = self.warps[warp].iter().position(|it| it.operations.len() > DEEPEST);
        self.may_be_overfull = found.is_some();
        found
    }

    pub fn commit(&mut self, warp: usize, group: Group, lanes: Mask, now: u32) {
        let groups = &mut self.warps[warp][group as usize].groups;
        groups.push_back((lanes, now));
        // Any wait that would reach so old a group also covers it through a later one of its lanes.
        if groups.len() > 4 * DEEPEST
            && groups.iter().skip(1).filter(|it| it.0 == groups[0].0).count() > DEEPEST
        {
            groups.pop_front();
        }
    }

    /// As [`Queue::awaited`].
    pub fn awaited(
        &mut self,
        warp: usize,
        group: Group,
        lanes: Mask,
        pending: u32,
        reads_only: bool,
    ) -> SmallVec<[(Mask, u32); 2]> {
        self.warps[warp][group as usize].awaited(lanes, pending, reads_only)
    }
}
