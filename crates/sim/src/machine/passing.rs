//! Faults that a warp can go on from, if the options say so.

use super::warp::Wait;
use super::{At, Cluster, Flow, Ran};
use crate::lanes::{POISON, Row};
use crate::program::{Pc, Transfer};
use crate::report::Place;
use crate::shadow::{Conflict, Event, Remarks};
use smalti_diag::{Code, Diagnostic, codes};

impl<'s> Cluster<'s> {
    /// Goes past a fault between two instructions, which may be the same, or else fails with it.
    pub(super) fn pass(
        &mut self,
        code: Code,
        pcs: [Pc; 2],
        describe: impl FnOnce(&Self) -> Diagnostic,
    ) -> Ran {
        let mut passed = std::mem::take(&mut self.findings.passed);
        let outcome = passed.pass(self.setup, code, pcs, || describe(self));
        self.findings.passed = passed;
        outcome
    }

    /// As `pass`, but the warp goes on for a while even if the run will fail.
    pub(super) fn pass_or_note(
        &mut self,
        code: Code,
        pcs: [Pc; 2],
        describe: impl FnOnce(&Self) -> Diagnostic,
    ) {
        self.pass(code, pcs, describe).unwrap_or_else(|fault| self.note_fault(fault));
    }

    /// For an arrival or a wait that could fall in another phase.
    pub(super) fn note_hazard(&mut self, pcs: [Pc; 2], describe: impl FnOnce(&Self) -> Diagnostic) {
        self.pass_or_note(codes::BARRIER_PHASE_OVERRUN, pcs, describe);
    }

    /// Deals with what recording an access has found, and gives the remarks that are left.
    #[inline]
    pub(super) fn pass_conflicts(
        &mut self,
        recorded: Result<Remarks, Box<Conflict>>,
        place: Place,
    ) -> Ran<Remarks> {
        self.findings.passed.pass_conflicts(self.setup, recorded, place)
    }

    pub(super) fn pass_collision(
        &mut self,
        event: &Event,
        rank: usize,
        (address, lanes): (u64, [usize; 2]),
    ) -> Ran {
        self.pass(codes::DATA_RACE, [event.pc; 2], |it| {
            it.setup.lanes_collide(event, Place::Shared(rank), address, lanes)
        })
    }

    /// Runs a load, a store or an atomic in the lanes whose addresses are good. In the others, it
    /// writes no memory, and its results are undefined.
    #[inline]
    pub(super) fn in_good_lanes(
        &mut self,
        at: At<'s>,
        transfer: Transfer,
        run: impl FnOnce(&mut Self, At<'s>) -> Ran<Flow>,
    ) -> Ran<Flow> {
        let lanes = self.good_lanes(at, transfer.space, 0, transfer.offset, transfer.width())?;
        let flow = if lanes == 0 { Flow::Next } else { run(self, At { lanes, ..at })? };
        // One that waits for the log runs again, and a result may share its address's register.
        if lanes != at.lanes && self.warps[at.warp].paths[at.path].wait != Wait::Commit {
            let bad = At { lanes: at.lanes & !lanes, ..at };
            // Poison shows in the results, but as an index or a loop's length it buries other faults.
            let poison = POISON >> (32 - transfer.ty.bits().min(32));
            let value = Row::splat(if self.setup.options.keep_going { 0 } else { poison });
            (0..at.results.len()).for_each(|index| self.set(bad, index, &value));
        }
        Ok(flow)
    }
}
