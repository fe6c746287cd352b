//! Arrivals that nothing orders after a wait for the phase before.
//!
//! The manual forbids them. JAX's causal attention makes them: a warpgroup that has run out of keys
//! releases slots without waiting for them to fill. The phase is still certain if the arrival follows
//! every arrival of the phase before, and no waiter is overtaken if the new phase can't end before a
//! wait for the old. With both, it is only a pedantic warning.

use super::Cluster;
use super::mbarrier::Change;
use crate::lanes::Mask;
use crate::order::{Epoch, View};
use crate::report::Who;
use smalti_diag::codes;

/// What has counted towards one phase.
#[derive(Default)]
pub struct Arrivals {
    /// The latest by each set of lanes.
    plain: Vec<(Epoch, Mask)>,
    /// Bytes, or an asynchronous or remote arrival. Only a wait shows that those have come.
    has_others: bool,
    /// Whether a thread's arrival is ordered after a wait for the phase before, and the first that isn't.
    follows_wait: bool,
    early: Option<Who>,
}

impl Arrivals {
    fn add(&mut self, plain: Option<Epoch>, lanes: Mask) {
        let Some(epoch) = plain else { return self.has_others = true };
        self.plain.retain(|old| (old.0.actor, old.1) != (epoch.actor, lanes));
        self.plain.push((epoch, lanes));
    }

    pub fn clear(&mut self) {
        self.plain.clear();
        (self.has_others, self.follows_wait, self.early) = (false, false, None);
    }

    fn all_precede(&self, view: &View, lanes: Mask, now: u32) -> bool {
        let precedes = |&(epoch, arrived): &(Epoch, Mask)| {
            let own =
                if lanes.is_power_of_two() { view.knowing_own(epoch, now) & lanes } else { 0 };
            view.clocks(lanes).all(|clock| arrived & !(clock.known(epoch) | own) == 0)
        };
        !self.has_others && self.plain.iter().all(precedes)
    }
}

impl Cluster<'_> {
    /// Checks that a signal's phase isn't left to timing, and records it.
    pub(super) fn check_signal_order(
        &mut self,
        who: Who,
        view: &View,
        slot: usize,
        Change { plain, is_awaited, .. }: Change,
    ) {
        if view.phase(who.lanes, self.phase_slot(slot)) >= self.mbarriers[slot].time {
            self.mbarriers[slot].arrivals.follows_wait |= is_awaited;
        } else if self.findings.fault.is_none() {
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
            self.mbarrier_name(block, offset)
        );
        let help = "before arriving, wait for that phase, directly or through another barrier";
        self.warn(codes::PEDANTIC_MISSING_FENCE, who, message, help);
    }

    /// The present phase is about to end.
    pub(super) fn check_early_arrival(&mut self, slot: usize) {
        if let Arrivals { early: Some(who), follows_wait: false, .. } =
            self.mbarriers[slot].arrivals
        {
            self.note_overrun(who, slot);
        }
    }

    fn note_overrun(&mut self, who: Who, slot: usize) {
        self.note_hazard([who.pc; 2], |it| {
        let phase = it.mbarriers[slot].phase();
        let problem = format!(
            "falls in phase {phase}, but nothing orders it after the end of phase {}",
            phase.saturating_sub(1)
        );
        let help = "wait for each phase, directly or through another barrier, before signalling the next; check the arrival and byte counts";
        it.misuse(codes::BARRIER_PHASE_OVERRUN, who, slot, &problem, help)
});
    }
}
