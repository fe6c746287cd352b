//! Asynchronous operations between their issue and their effect.
//!
//! Those that a thread waits for by group sit in their warp's queues, and are checked when they
//! are issued. Those that complete on an mbarrier are deliveries, and can land in any order.

use super::deliver::Deliveries;
use super::phases::Phases;
use super::tensor_product::TensorProducts;
use super::wgmma_product::WgmmaProducts;
use crate::lanes::ALL;
use crate::machine::context::Issuer;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::{Action, Global};
use crate::machine::parts::mbarriers::{Change, Mbarriers};
use crate::machine::parts::queues::{Queued, Queues, queue_index};
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::tensor_memory::TensorMemory;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::payload::Payload;
use crate::machine::shapes::region::Region;
use crate::machine::step::{Arrays, At, Ran};
use crate::math::combine::Combine;
use crate::math::product::Multiplier;
use crate::order::{Epoch, Stream};
use crate::program::{Group, Scope};
use crate::ptx::Ty;
use crate::random::Random;
use crate::shadow::{Effect, Event, Run};
use std::collections::VecDeque;

unit! {
    Landing {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        tensor: [TensorMemory],
        global: Global<'s>,
        queues: Queues,
        flights: VecDeque<Delivery>,
        multiplier: Multiplier,
        tally: Tally,
        random: Option<Random>,
        findings: Findings<'s>,
        bytes: Vec<u8>,
    }
}

impl<'s> Landing<'_, 's> {
    pub fn wait_group(&mut self, at: At, group: Group, pending: u32, reads_only: bool) -> Ran {
        let warp = &mut self.warps[at.warp];
        let awaited = self.queues.awaited(at.warp, group, at.lanes, pending, reads_only);
        for &(lanes, time) in awaited.iter().filter(|_| self.cx.checks) {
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
        self.findings.profile(|recorder| recorder.group_wait(self.warps, at.warp, group, time));
        self.land_through(at.warp, group as usize, time)
    }

    fn land_through(&mut self, warp: usize, queue: usize, time: u32) -> Ran {
        while self.queues.has_through(warp, queue, time) {
            self.land_next(warp, queue)?;
        }
        Ok(())
    }

    /// Lands a warp's oldest operations, where it has queued too many.
    pub fn land_excess(&mut self, warp: usize) {
        while let Some(queue) = self.queues.overfull(warp) {
            self.land_next(warp, queue).unwrap_or_else(|fault| self.findings.note_fault(fault));
        }
    }

    /// Lands all that a warp has queued.
    pub fn drain(&mut self, warp: usize) -> Ran {
        (0..4).try_for_each(|queue| self.land_through(warp, queue, u32::MAX))
    }

    fn land_next(&mut self, warp: usize, queue: usize) -> Ran {
        let Some((time, operation)) = self.queues.pop(warp, queue) else { return Ok(()) };
        let block = warp / self.cx.setup.warps_per_block;
        match operation {
            Queued::Copy(event, data) => self.land_copy(block, &event, &data),
            Queued::Signal { slot, issuer, stream } => {
                let lanes = issuer.who.lanes;
                let change = Change { arrivals: lanes.count_ones().into(), ..Change::default() };
                Phases!(self).signal_later(
                    &issuer,
                    slot,
                    change,
                    Some((Epoch::new(stream, warp, time), lanes)),
                )?;
            }
            Queued::Store { region, reduce, issuer } => {
                self.land_store(block, &region, reduce, issuer)
            }
            Queued::Wgmma(job) => WgmmaProducts!(self).land_wgmma(warp, &job),
            Queued::Tensor(job) => TensorProducts!(self).land_tensor_job(&job),
        }
        Ok(())
    }

    /// Lands one operation that signals a barrier. False if there is none.
    pub fn land_awaited(&mut self, arrays: &Arrays) -> bool {
        let count = self.flights.len();
        let index =
            self.random.as_mut().filter(|_| count > 0).map_or(0, |random| random.below(count));
        let landed = if let Some(delivery) = self.flights.remove(index) {
            Deliveries!(self).deliver(&delivery, arrays)
        } else {
            let mut queues = (0..self.warps.len())
                .flat_map(|warp| [(warp, Group::Copy as usize), (warp, queue_index(None))]);
            let Some((warp, queue)) =
                queues.find(|&(warp, queue)| self.queues.has_signals(warp, queue))
            else {
                return false;
            };
            self.land_next(warp, queue)
        };
        landed.unwrap_or_else(|fault| self.findings.note_fault(fault));
        true
    }

    /// Lands an operation that nothing may be waiting for yet.
    pub fn land_any(&mut self, arrays: &Arrays) -> bool {
        let pick = self.random.as_mut().map_or(0, |random| random.below(self.warps.len() * 4));
        if !self.queues.has_through(pick / 4, pick % 4, u32::MAX) {
            return pick.is_multiple_of(2) && self.land_awaited(arrays);
        }
        self.land_next(pick / 4, pick % 4).unwrap_or_else(|fault| self.findings.note_fault(fault));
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
        region.gather(&self.shared[block].bytes, self.bytes);
        let mut event = self.cx.async_event(
            &issuer,
            Epoch::new(Stream::BulkWrites, issuer.who.warp, issuer.from.now),
            Effect::Write,
        );
        if reduce.is_some() {
            (event.effect, event.scope) = (Effect::Update, Scope::Gpu);
        }
        let pieces =
            region.pieces.iter().map(|piece| Run::new(piece.global, piece.length)).collect();
        self.global.add(
            region.array,
            Action::Bulk { pieces, reduce },
            event,
            &region.global_runs(),
            issuer.from,
            self.bytes,
        );
    }

    fn land_copy(&mut self, block: usize, event: &Event, data: &[u8]) {
        let Some(spread) = &event.spread else { return };
        let (payload, shared) =
            (Payload { spread, base: event.base, data }, &mut self.shared[block].bytes);
        self.tally.changes += u64::from(payload.store(shared));
        if self.cx.checks
            && let Some(collision) = payload.collision(shared)
        {
            self.findings
                .pass_collision(event, block, collision)
                .unwrap_or_else(|it| self.findings.note_fault(it));
        }
    }
}
