//! When some bytes of shared memory are an mbarrier: from its `init` until it is destroyed.

use super::mbarrier::{MOST, Mbarrier};
use super::warp::Wait;
use super::{At, Cluster, Flow, Ran};
use crate::order::Stream;
use crate::report::Who;
use crate::shadow::{Effect, Event, Proxy, Run};
use smalti_diag::codes;

impl Cluster<'_> {
    fn slot_at(&self, block: usize, offset: u32) -> Result<usize, usize> {
        let slots = &self.blocks[block].mbarriers;
        slots.binary_search_by_key(&offset, |entry| entry.0).map(|index| slots[index].1)
    }

    /// The slot of a barrier that the instruction's lanes know to be initialised.
    pub(super) fn mbarrier_at(&mut self, at: At, block: usize, offset: u32) -> Ran<usize> {
        let help =
            "run `mbarrier.init` first, and synchronise the threads that use the barrier after it";
        let Ok(slot) = self.slot_at(block, offset) else {
            let message = format!(
                "`{}` on {} comes before any `mbarrier.init`",
                self.setup.mnemonic(at.pc),
                self.mbarrier_name(block, offset)
            );
            return Err(self.fault(codes::BARRIER_NOT_INITIALIZED, at, message, help));
        };
        self.check_alive(self.who(at), slot)?;
        let barrier = &self.mbarriers[slot];
        if self.checks
            && self.warps[at.warp].view.phase(at.lanes, self.phase_slot(slot)) < barrier.start
        {
            self.pass(codes::BARRIER_NOT_INITIALIZED, [at.pc, barrier.init.pc], |it| {
                let (problem, init) =
                    ("isn't ordered after its `mbarrier.init`", &it.mbarriers[slot].init);
                let fault =
                    it.misuse(codes::BARRIER_NOT_INITIALIZED, it.who(at), slot, problem, help);
                let text = format!("initialised by {}", it.setup.threads(it.author(init)));
                it.setup.label(fault, init.pc, text)
            })?;
        }
        Ok(slot)
    }

    pub(super) fn check_alive(&self, who: Who, slot: usize) -> Ran {
        let Some(pc) = self.mbarriers[slot].destroyed_by else { return Ok(()) };
        let help = "keep the barrier's eight bytes for it until its last use";
        let fault = self.misuse(
            codes::BARRIER_NOT_INITIALIZED,
            who,
            slot,
            "comes after it was destroyed",
            help,
        );
        Err(self.setup.label(fault, pc, "destroyed here"))
    }

    /// Like `mbarrier_at`, for a barrier that an asynchronous operation will signal.
    pub(super) fn mbarrier_for_async(&mut self, at: At, block: usize, offset: u32) -> Ran<usize> {
        let slot = self.mbarrier_at(at, block, offset)?;
        let Mbarrier { init, is_fenced, .. } = &self.mbarriers[slot];
        if self.setup.pedantic && !is_fenced {
            let (warp, fenced) = (&self.warps[at.warp], init.epoch.in_stream(Stream::FencedShared));
            let own = warp.view.knowing_own(fenced, warp.time) & at.lanes;
            if warp.view.clocks(at.lanes).any(|clock| (clock.known(fenced) | own) & init.lanes == 0)
            {
                let message = format!(
                    "no fence lies between `mbarrier.init` and this asynchronous use of {}",
                    self.mbarrier_name(block, offset)
                );
                let help =
                    "run `fence.mbarrier_init` or `fence.proxy.async` after initialising barriers";
                self.warn(codes::PEDANTIC_MISSING_FENCE, self.who(at), message, help);
            }
        }
        Ok(slot)
    }

    pub(super) fn initialise(&mut self, at: At, offset: u32, count: u32) -> Ran {
        if !(1..=MOST).contains(&count.into()) {
            let message =
                format!("`mbarrier.init` is given {count} arrivals, and takes 1 to {MOST}");
            return Err(self.fault(
                codes::BARRIER_COUNT,
                at,
                message,
                "give the number of arrivals in each phase",
            ));
        }
        let init = Event { proxy: Proxy::Neither, ..self.event(at, Effect::Write) };
        let old = self.slot_at(at.block, offset);
        // Several threads may all initialise a barrier alike, as they may all store one value.
        if let Ok(slot) = old
            && let barrier @ Mbarrier { destroyed_by: None, .. } = &self.mbarriers[slot]
        {
            let is_unused = barrier.phase() == 0
                && barrier.pending == i64::from(count)
                && barrier.announced == 0
                && barrier.bytes == 0;
            if is_unused && barrier.expected == i64::from(count) && barrier.init.pc == at.pc {
                let (slot, start) = (self.phase_slot(slot), barrier.start);
                self.warps[at.warp]
                    .view_mut()
                    .update(at.lanes, |clock| clock.learn_phase(slot, start));
                return Ok(());
            }
            self.warn_not_invalidated(self.who(at), slot);
        }
        self.touch_shared(at.block, &init, &[Run::new(offset, 8u32)], None)?;
        let start = old.map_or(1, |slot| self.mbarriers[slot].time + 2);
        let barrier = Mbarrier {
            block: at.block,
            offset,
            init,
            is_fenced: false,
            destroyed_by: None,
            start,
            time: start,
            expected: count.into(),
            pending: count.into(),
            announced: 0,
            bytes: 0,
            announced_at: None,
            unwaited: None,
            watchers: Vec::new(),
            raisers: Vec::new(),
            arrivals: Default::default(),
            last_arrivals: Default::default(),
            stage_releases: Vec::new(),
            waits: vec![Default::default(); self.setup.warps_per_block],
            gathering: self.new_clock(),
            released: self.new_clock(),
            gathering_remote: None,
            released_remote: None,
        };
        let slot = old.unwrap_or(self.mbarriers.len());
        match old {
            Ok(_) => self.mbarriers[slot] = barrier,
            Err(index) => {
                self.blocks[at.block].mbarriers.insert(index, (offset, slot));
                self.mbarriers.push(barrier);
            }
        }
        let slot = self.phase_slot(slot);
        self.warps[at.warp].view_mut().update(at.lanes, |clock| clock.learn_phase(slot, start));
        self.tally.changes += 1;
        Ok(())
    }

    fn warn_not_invalidated(&mut self, who: Who, slot: usize) {
        let name = self.mbarrier_name(self.mbarriers[slot].block, self.mbarriers[slot].offset);
        let message = format!("{name} is overwritten while it is still valid");
        self.warn(
            codes::PEDANTIC_BARRIER_NOT_INVALIDATED,
            who,
            message,
            "run `mbarrier.inval` on it first",
        );
    }

    /// Destroys the barriers that a write covers.
    pub(super) fn overwrite_mbarriers(&mut self, block: usize, event: &Event, runs: &[Run]) {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return };
        let mut index = self.blocks[block]
            .mbarriers
            .partition_point(|it| u64::from(it.0) + 8 <= event.base + first.start);
        while let Some(&(offset, slot)) = self.blocks[block]
            .mbarriers
            .get(index)
            .filter(|it| u64::from(it.0) < event.base + last.end())
        {
            let covers = |run: &Run| {
                event.base + run.start < u64::from(offset) + 8
                    && u64::from(offset) < event.base + run.end()
            };
            if self.mbarriers[slot].destroyed_by.is_none() && runs.iter().any(covers) {
                self.warn_not_invalidated(self.author(event), slot);
                self.mbarriers[slot].destroyed_by = Some(event.pc);
                self.wake_block(block, |wait| matches!(wait, Wait::Mbarrier(_)));
            }
            index += 1;
        }
    }

    pub(super) fn barrier_init_fence(&mut self, at: At) -> Flow {
        for barrier in &mut self.mbarriers {
            barrier.is_fenced |=
                usize::from(barrier.init.warp) == at.warp && barrier.init.lanes & at.lanes != 0;
        }
        Flow::Next
    }
}
