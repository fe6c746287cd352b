//! When some bytes of shared memory are an mbarrier: from its `init` until it is destroyed.

use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::{Mbarrier, Mbarriers};
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Flow, Ran};
use crate::order::Stream;
use crate::shadow::{Event, Run};
use crate::words::Who;
use smalti_diag::codes;

unit! {
    MbarrierLife {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        findings: Findings<'s>,
    }
}

impl<'s> MbarrierLife<'_, 's> {
    /// The slot of a barrier that the instruction's lanes know to be initialised.
    pub fn mbarrier_at(&mut self, at: At, block: usize, offset: u32) -> Ran<usize> {
        let help =
            "run `mbarrier.init` first, and synchronise the lanes that use the barrier after it";
        let Ok(slot) = self.mbarriers.slot_at(block, offset) else {
            let message = format!(
                "`{}` on {} comes before any `mbarrier.init`",
                self.cx.setup.mnemonic(at.pc),
                self.cx.mbarrier_name(block, offset)
            );
            return Err(self.cx.fault(codes::BARRIER_NOT_INITIALIZED, at, message, help));
        };
        self.mbarriers.check_alive(self.cx.who(at), slot)?;
        let barrier = &self.mbarriers[slot];
        if self.cx.checks
            && self.warps[at.warp].view.phase(at.lanes, self.cx.phase_slot(slot)) < barrier.start
        {
            self.findings.pass(codes::BARRIER_NOT_INITIALIZED, [at.pc, barrier.init.pc], || {
                let (problem, init) =
                    ("isn't ordered after its `mbarrier.init`", &self.mbarriers[slot].init);
                let fault = self.mbarriers.misuse(
                    codes::BARRIER_NOT_INITIALIZED,
                    self.cx.who(at),
                    slot,
                    problem,
                    help,
                );
                let text =
                    format!("initialised by {}", self.cx.setup.lanes_name(self.cx.author(init)));
                self.cx.setup.label(fault, init.pc, text)
            })?;
        }
        Ok(slot)
    }

    /// Like `mbarrier_at`, for a barrier that an asynchronous operation will signal.
    pub fn mbarrier_for_async(&mut self, at: At, block: usize, offset: u32) -> Ran<usize> {
        let slot = self.mbarrier_at(at, block, offset)?;
        let Mbarrier { init, is_fenced, .. } = &self.mbarriers[slot];
        if self.cx.setup.pedantic && !is_fenced {
            let (warp, fenced) = (&self.warps[at.warp], init.epoch.in_stream(Stream::FencedShared));
            let own = warp.view.knowing_own(fenced, warp.time) & at.lanes;
            if warp.view.clocks(at.lanes).any(|clock| (clock.known(fenced) | own) & init.lanes == 0)
            {
                let message = format!(
                    "no fence lies between `mbarrier.init` and this asynchronous use of {}",
                    self.cx.mbarrier_name(block, offset)
                );
                let help =
                    "run `fence.mbarrier_init` or `fence.proxy.async` after initialising barriers";
                self.findings.warn(codes::PEDANTIC_MISSING_FENCE, self.cx.who(at), message, help);
            }
        }
        Ok(slot)
    }

    pub fn warn_not_invalidated(&mut self, who: Who, slot: usize) {
        let name = self.cx.mbarrier_name(self.mbarriers[slot].block, self.mbarriers[slot].offset);
        let message = format!("{name} is overwritten while it is still valid");
        self.findings.warn(
            codes::PEDANTIC_BARRIER_NOT_INVALIDATED,
            who,
            message,
            "run `mbarrier.inval` on it first",
        );
    }

    /// Destroys the barriers that a write covers.
    pub fn overwrite_mbarriers(&mut self, block: usize, event: &Event, runs: &[Run]) {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return };
        let mut index = self.mbarriers.by_offset[block]
            .partition_point(|it| u64::from(it.0) + 8 <= event.base + first.start);
        while let Some(&(offset, slot)) = self.mbarriers.by_offset[block]
            .get(index)
            .filter(|it| u64::from(it.0) < event.base + last.end())
        {
            let covers = |run: &Run| {
                event.base + run.start < u64::from(offset) + 8
                    && u64::from(offset) < event.base + run.end()
            };
            if self.mbarriers[slot].destroyed_by.is_none() && runs.iter().any(covers) {
                self.warn_not_invalidated(self.cx.author(event), slot);
                self.mbarriers[slot].destroyed_by = Some(event.pc);
                self.warps.wake_block(block, |wait| matches!(wait, Wait::Mbarrier(_)));
            }
            index += 1;
        }
    }

    pub fn barrier_init_fence(&mut self, at: At) -> Flow {
        for barrier in self.mbarriers.iter_mut() {
            barrier.is_fenced |=
                usize::from(barrier.init.warp) == at.warp && barrier.init.lanes & at.lanes != 0;
        }
        Flow::Next
    }
}
