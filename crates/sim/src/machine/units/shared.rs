//! Checks and records every access to shared memory.

use super::mbarrier_life::MbarrierLife;
use super::skipped_copy::SkippedCopies;
use crate::machine::context::{Snapshot, started_slot};
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::payload::Payload;
use crate::machine::step::Ran;
use crate::order::Stream;
use crate::shadow::{Access, Effect, Event, Proxy, Remarks, Run, Unchanged};
use crate::words::Place;
use std::collections::VecDeque;

unit! {
    SharedPort {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
    }
}

impl<'s> SharedPort<'_, 's> {
    /// Checks an event with a spread, and stores its payload's `data`.
    pub fn store_shared(&mut self, rank: usize, event: &Event, data: &[u8]) -> Ran {
        let Some(spread) = &event.spread else { return Ok(()) };
        self.enter_shared(rank, event, &spread.runs, None)?;
        let (block, warp) = (&mut self.shared[rank], &self.warps[usize::from(event.warp)]);
        let payload = Payload { spread, base: event.base, data };
        let mut recorded = Ok(Remarks::default());
        if self.cx.checks {
            let unchanged: Unchanged = &|bytes| payload.is_unchanged(&block.bytes, bytes);
            let access = Access {
                view: &warp.view,
                now: warp.time,
                pedantic: self.cx.setup.pedantic,
                goes_on: self.cx.setup.goes_on,
                unchanged: Some(unchanged),
                at_tensor_fence: None,
                map_fences: &[],
            };
            recorded = block.shadow.record(event, &spread.runs, access);
            block.stale.touch(event, &spread.runs);
        }
        let remarks = self.findings.pass_conflicts(recorded, Place::Shared(rank))?;
        self.tally.changes += u64::from(payload.store(&mut block.bytes));
        if self.cx.checks
            && let Some(collision) = payload.collision(&block.bytes)
        {
            self.findings.pass_collision(event, rank, collision)?;
        }
        self.findings.take_remarks(remarks, Place::Shared(rank), event);
        Ok(())
    }

    /// Checks and records an access to shared memory. It covers `runs`, unless it has a spread.
    /// `from` is for an operation that was issued earlier.
    pub fn touch_shared(
        &mut self,
        rank: usize,
        event: &Event,
        runs: &[Run],
        from: Option<&Snapshot>,
    ) -> Ran {
        let runs = event.spread.as_ref().map_or(runs, |spread| &spread.runs);
        self.enter_shared(rank, event, runs, from)?;
        if !self.cx.checks {
            return Ok(());
        }
        let warp = &self.warps[usize::from(event.warp)];
        let (view, now) = from.map_or((&warp.view, warp.time), |from| (&from.view, from.now));
        let access = Access {
            view,
            now,
            pedantic: self.cx.setup.pedantic,
            goes_on: self.cx.setup.goes_on,
            unchanged: None,
            at_tensor_fence: None,
            map_fences: &[],
        };
        let place = Place::Shared(rank);
        let recorded = self.shared[rank].shadow.record(event, runs, access);
        let mut remarks = self.findings.pass_conflicts(recorded, place)?;
        remarks.unwritten = remarks
            .unwritten
            .and_then(|first| SkippedCopies!(self).excuse_skipped(rank, event, runs, first));
        remarks.unwritten = remarks.unwritten.or(self.shared[rank].stale.touch(event, runs));
        self.findings.take_remarks(remarks, place, event);
        Ok(())
    }

    /// The checks that don't concern the bytes' history.
    fn enter_shared(
        &mut self,
        rank: usize,
        event: &Event,
        runs: &[Run],
        from: Option<&Snapshot>,
    ) -> Ran {
        if event.writes()
            && event.proxy != Proxy::Neither
            && !self.mbarriers.by_offset[rank].is_empty()
        {
            MbarrierLife!(self).overwrite_mbarriers(rank, event, runs);
        }
        if self.cx.checks && event.epoch.actor.stream != Stream::Barrier && !event.is_presumed {
            self.expose_deliveries(rank, event.base, runs)?;
        }
        let warp = usize::from(event.warp);
        if rank == warp / self.cx.setup.warps_per_block {
            return Ok(());
        }
        let view = from.map_or(&self.warps[warp].view, |from| &from.view);
        let when = if self.warps.blocks[rank].live_warps == 0 {
            "after that block has ended"
        } else if self.cx.checks && view.phase(event.lanes, started_slot(rank)) == 0 {
            "before that block is known to have started"
        } else {
            let visitors = &mut self.shared[rank].visitors;
            let key = |it: &Event| (it.epoch.actor, it.lanes, it.is_allowed.then_some(it.pc));
            visitors.retain(|old| key(old) != key(event));
            visitors.push(event.clone());
            return Ok(());
        };
        self.findings.peer_not_running(rank, event, when)
    }

    /// An access to bytes that a copy has yet to fill races with it. This records that copy's write
    /// early, so that the race is reported at the first such access.
    fn expose_deliveries(&mut self, rank: usize, base: u64, runs: &[Run]) -> Ran {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Ok(()) };
        let found = self.flights.iter().enumerate().find_map(|(index, delivery)| {
            let meets = |bytes: &Run, first: &Run, last: &Run| {
                base + first.start < bytes.end() && bytes.start < base + last.end()
            };
            let is_hit = meets(&Run::new(delivery.start, delivery.size), first, last)
                && delivery.reduce.is_none()
                && delivery.exposed & 1 << rank == 0
                && delivery.written().iter().any(|it| runs.iter().any(|run| meets(it, run, run)));
            let &(_, slot) = delivery.targets.iter().find(|target| is_hit && target.0 == rank)?;
            let event = self.cx.async_event(
                &delivery.issuer,
                self.mbarriers[slot].epoch(slot),
                Effect::Write,
            );
            let event = Event { proxy: delivery.proxy, ..event };
            Some((index, event, delivery.written(), delivery.issuer.from.clone()))
        });
        found.map_or(Ok(()), |(index, event, bytes, from)| {
            self.flights[index].exposed |= 1 << rank;
            self.touch_shared(rank, &event, &bytes, Some(&from))
        })
    }
}
