//! Arrivals that nothing orders after a wait for the phase before.
//!
//! The manual forbids them. JAX's causal attention makes them: a warpgroup that has run out of keys
//! releases slots without waiting for them to fill. The phase is still certain if the arrival follows
//! every arrival of the phase before, and no waiter is overtaken if the new phase can't end before a
//! wait for the old. With both, it is only a pedantic warning.

use crate::machine::parts::arrivals::Arrivals;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::{Change, Mbarriers};
use crate::order::{Epoch, View};
use crate::words::Who;
use smalti_diag::codes;

unit! {
    EarlyArrivals {
        mbarriers: Mbarriers<'s>,
        findings: Findings<'s>,
    }
}

impl<'s> EarlyArrivals<'_, 's> {
    /// Checks that a signal's phase isn't left to timing, and records it.
    pub fn check_signal_order(
        &mut self,
        who: Who,
        view: &View,
        slot: usize,
        Change { plain, is_awaited, .. }: Change,
    ) {
        if view.phase(who.lanes, self.cx.phase_slot(slot)) >= self.mbarriers[slot].time {
            self.mbarriers[slot].arrivals.follows_wait |= is_awaited;
        } else if !self.findings.has_fault() {
            self.signal_early(who, view, slot, plain);
        }
        self.mbarriers[slot].arrivals.add(plain, who.lanes);
    }

    fn signal_early(&mut self, who: Who, view: &View, slot: usize, plain: Option<Epoch>) {
        let barrier = &mut self.mbarriers[slot];
        if !plain.is_some_and(|now| barrier.last_arrivals.all_precede(view, who.lanes, now.time)) {
            return self.note_overrun(who, slot);
        }
        barrier.arrivals.early.get_or_insert(who);
        let (block, offset, phase) = (barrier.block, barrier.offset, barrier.phase());
        let message = format!(
            "nothing orders an arrival in phase {phase} of {} after a wait for the phase before",
            self.cx.mbarrier_name(block, offset)
        );
        let help = "before arriving, wait for that phase, directly or through another barrier";
        self.findings.warn(codes::PEDANTIC_MISSING_FENCE, who, message, help);
    }

    /// The present phase is about to end.
    pub fn check_early_arrival(&mut self, slot: usize) {
        if let Arrivals { early: Some(who), follows_wait: false, .. } =
            self.mbarriers[slot].arrivals
        {
            self.note_overrun(who, slot);
        }
    }

    fn note_overrun(&mut self, who: Who, slot: usize) {
        self.findings.note_hazard([who.pc; 2], || {
        let phase = self.mbarriers[slot].phase();
        let problem = format!(
            "falls in phase {phase}, but nothing orders it after the end of phase {}",
            phase.saturating_sub(1)
        );
        let help = "wait for each phase, directly or through another barrier, before signalling the next; check the arrival and byte counts";
        self.mbarriers.misuse(codes::BARRIER_PHASE_OVERRUN, who, slot, &problem, help)
});
    }
}
