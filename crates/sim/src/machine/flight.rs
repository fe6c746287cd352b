//! Asynchronous operations between their issue and their effect.
//!
//! Those that a thread waits for by group sit in their warp's queues, and are checked when they
//! are issued. Those that complete on an mbarrier are deliveries, and can land in any order.

use super::log::{Action, Standpoint};
use super::mbarrier::Change;
use super::region::Region;
use super::tensor_product::TensorJob;
use super::wgmma::WgmmaJob;
use super::{Arrays, At, Cluster, Flow, Ran};
use crate::lanes::{self, ALL, Mask};
use crate::math::combine::Combine;
use crate::order::{Epoch, Stream};
use crate::program::{Group, Scope};
use crate::ptx::Ty;
use crate::report::Who;
use crate::shadow::{Effect, Event, Proxy, Run};
use smallvec::SmallVec;
use std::collections::VecDeque;

/// A warp's oldest operation lands when it has this many in one queue.
const DEEPEST: usize = 256;

#[derive(Clone)]
pub struct Issuer {
    pub who: Who,
    pub from: Standpoint,
}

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

fn queue_index(group: Option<Group>) -> usize {
    group.map_or(3, |group| group as usize)
}

impl<'s> Cluster<'s> {
    /// Starts an asynchronous operation, which comes after all that its thread has done so far.
    pub(super) fn issuer(&mut self, at: At) -> Issuer {
        let issuer = Issuer { who: self.who(at), from: self.standpoint(at.warp) };
        self.warps[at.warp].tick();
        issuer
    }

    pub(super) fn async_event(&self, issuer: &Issuer, epoch: Epoch, effect: Effect) -> Event {
        let Who { cluster, warp, lanes, pc } = issuer.who;
        Event {
            cluster,
            block: (warp / self.setup.warps_per_block) as u8,
            warp: warp as u16,
            lanes,
            pc,
            epoch,
            effect,
            scope: Scope::Weak,
            proxy: Proxy::Async,
            is_presumed: false,
            is_allowed: self.setup.allowed.names(pc),
            is_overwritten: false,
            depth: 0,
            base: 0,
            spread: None,
        }
    }

    /// The tensor core's queue has no group.
    pub(super) fn enqueue(
        &mut self,
        warp: usize,
        group: Option<Group>,
        time: u32,
        operation: Queued,
    ) {
        self.profile_queued(warp, group, &operation);
        let queue = &mut self.warps[warp].queues[queue_index(group)];
        queue.signals += usize::from(matches!(operation, Queued::Signal { .. }));
        queue.operations.push_back((time, operation));
        if queue.operations.len() > DEEPEST
            && let Err(fault) = self.land_next(warp, queue_index(group))
        {
            self.note_fault(fault);
        }
    }

    pub(super) fn commit_group(&mut self, at: At, group: Group) -> Flow {
        self.profile_commit(at.warp);
        let warp = &mut self.warps[at.warp];
        let now = warp.tick();
        let groups = &mut warp.queues[group as usize].groups;
        groups.push_back((at.lanes, now));
        // Any wait that would reach so old a group also covers it through a later one of its lanes.
        if groups.len() > 4 * DEEPEST
            && groups.iter().skip(1).filter(|it| it.0 == groups[0].0).count() > DEEPEST
        {
            groups.pop_front();
        }
        Flow::Next
    }

    pub(super) fn wait_group(
        &mut self,
        at: At,
        group: Group,
        pending: u32,
        reads_only: bool,
    ) -> Ran {
        let warp = &mut self.warps[at.warp];
        let awaited = warp.queues[group as usize].awaited(at.lanes, pending, reads_only);
        for &(lanes, time) in awaited.iter().filter(|_| self.checks) {
            let view = warp.view_mut();
            match group {
                Group::Copy => view.learn_own(Stream::Copy, lanes, time),
                Group::Wgmma => view.update(ALL, |clock| {
                    clock.learn(Epoch::new(Stream::Wgmma, at.warp, time), ALL)
                }),
                Group::Bulk => view.learn_own(Stream::BulkReads, lanes, time),
            }
            if group == Group::Bulk && !reads_only {
                view.learn_own(Stream::BulkWrites, lanes, time);
            }
        }
        let time = awaited.iter().map(|it| it.1).max().unwrap_or(0);
        if group == Group::Wgmma {
            warp.hazards.finish_products(time);
            warp.wgmmas.wait_through(time);
        }
        self.profile_group_wait(at.warp, group, time);
        self.land_through(at.warp, group as usize, time)
    }

    pub(super) fn land_through(&mut self, warp: usize, queue: usize, time: u32) -> Ran {
        while self.warps[warp].queues[queue].operations.front().is_some_and(|front| front.0 <= time)
        {
            self.land_next(warp, queue)?;
        }
        Ok(())
    }

    /// Lands all that a warp has queued.
    pub(super) fn drain(&mut self, warp: usize) -> Ran {
        (0..4).try_for_each(|queue| self.land_through(warp, queue, u32::MAX))
    }

    fn land_next(&mut self, warp: usize, queue: usize) -> Ran {
        let queue = &mut self.warps[warp].queues[queue];
        let Some((time, operation)) = queue.operations.pop_front() else { return Ok(()) };
        let block = warp / self.setup.warps_per_block;
        match operation {
            Queued::Copy(event, data) => self.land_copy(block, &event, &data),
            Queued::Signal { slot, issuer, stream } => {
                queue.signals -= 1;
                let lanes = issuer.who.lanes;
                let change = Change { arrivals: lanes.count_ones().into(), ..Change::default() };
                self.signal_later(
                    &issuer,
                    slot,
                    change,
                    Some((Epoch::new(stream, warp, time), lanes)),
                )?;
            }
            Queued::Store { region, reduce, issuer } => {
                self.land_store(block, &region, reduce, issuer)
            }
            Queued::Wgmma(job) => self.land_wgmma(warp, &job),
            Queued::Tensor(job) => self.land_tensor_job(&job),
        }
        Ok(())
    }

    /// Lands one operation that signals a barrier. False if there is none.
    pub(super) fn land_awaited(&mut self, arrays: &Arrays) -> bool {
        let count = self.flights.len();
        let index =
            self.random.as_mut().filter(|_| count > 0).map_or(0, |random| random.below(count));
        let landed = if let Some(delivery) = self.flights.remove(index) {
            self.deliver(&delivery, arrays)
        } else {
            let mut queues = (0..self.warps.len())
                .flat_map(|warp| [(warp, Group::Copy as usize), (warp, queue_index(None))]);
            let Some((warp, queue)) =
                queues.find(|&(warp, queue)| self.warps[warp].queues[queue].signals > 0)
            else {
                return false;
            };
            self.land_next(warp, queue)
        };
        landed.unwrap_or_else(|fault| self.note_fault(fault));
        true
    }

    /// Lands an operation that nothing may be waiting for yet.
    pub(super) fn land_any(&mut self, arrays: &Arrays) -> bool {
        let pick = self.random.as_mut().map_or(0, |random| random.below(self.warps.len() * 4));
        if self.warps[pick / 4].queues[pick % 4].operations.is_empty() {
            return pick.is_multiple_of(2) && self.land_awaited(arrays);
        }
        self.land_next(pick / 4, pick % 4).unwrap_or_else(|fault| self.note_fault(fault));
        true
    }

    fn land_store(
        &mut self,
        block: usize,
        region: &Region,
        reduce: Option<(Combine, Ty)>,
        issuer: Issuer,
    ) {
        self.bytes.clear();
        region.gather(&self.blocks[block].shared, &mut self.bytes);
        let mut event = self.async_event(
            &issuer,
            Epoch::new(Stream::BulkWrites, issuer.who.warp, issuer.from.now),
            Effect::Write,
        );
        if reduce.is_some() {
            (event.effect, event.scope) = (Effect::Update, Scope::Gpu);
        }
        let pieces =
            region.pieces.iter().map(|piece| Run::new(piece.global, piece.length)).collect();
        self.log(
            region.array,
            Action::Bulk { pieces, reduce },
            event,
            &region.global_runs(),
            issuer.from,
        );
    }
}
