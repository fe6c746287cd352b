//! What a cluster has to report: faults, warnings, coverage and its profile.
//!
//! A fault doesn't stop the other warps at once: it may be the symptom of a race that is yet to show.

use super::recorder::Recorder;
use crate::Mode;
use crate::address::SHARED_START;
use crate::machine::context::Context;
use crate::machine::step::{Coverage, Ran};
use crate::program::Pc;
use crate::report;
use crate::report::{Fault, Passed, Warnings};
use crate::shadow::{Conflict, Effect, Event, Remarks};
use crate::words::{Place, Who};
use smalti_diag::{Code, Diagnostic, codes};

pub fn is_group_scratch(place: Place, offset: u64) -> bool {
    matches!(place, Place::Shared(_)) && offset < SHARED_START.into()
}

pub struct Findings<'s> {
    cx: Context<'s>,
    race: Option<Diagnostic>,
    /// The first other fault.
    fault: Option<Diagnostic>,
    passed: Passed,
    warnings: Warnings,
    executed: Coverage,
    /// There if the run is profiled.
    recorder: Option<Box<Recorder<'s>>>,
}

impl<'s> Findings<'s> {
    pub fn new(cx: Context<'s>) -> Findings<'s> {
        let recorder = cx.setup.evidence.as_ref().map(|_| Box::new(Recorder::new(cx)));
        let (passed, warnings, executed) = Default::default();
        Findings { cx, race: None, fault: None, passed, warnings, executed, recorder }
    }

    pub fn has_race(&self) -> bool {
        self.race.is_some()
    }

    /// Other than a race.
    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// The fault that ends the run.
    pub fn take_fault(&mut self) -> Option<Diagnostic> {
        let fault = self.fault.take();
        self.race.take().or(fault)
    }

    /// What a turn has found that doesn't end the run.
    pub fn take_rest(&mut self) -> (Vec<Fault>, Warnings, Coverage) {
        (self.passed.take(), std::mem::take(&mut self.warnings), std::mem::take(&mut self.executed))
    }

    pub fn is_profiled(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn recorder(&self) -> Option<&Recorder<'s>> {
        self.recorder.as_deref()
    }

    /// Runs `hook` if the run is profiled, and keeps it out of the way if not.
    #[inline(always)]
    pub fn profile(&mut self, hook: impl FnOnce(&mut Recorder)) {
        #[cold]
        #[inline(never)]
        fn run(recorder: &mut Recorder, hook: impl FnOnce(&mut Recorder)) {
            hook(recorder);
        }
        if let Some(recorder) = &mut self.recorder {
            run(recorder, hook);
        }
    }

    pub fn warn(&mut self, code: Code, who: Who, message: impl Into<String>, help: &str) {
        let setup = self.cx.setup;
        if setup.pedantic {
            self.warnings
                .add(code, who.pc, || setup.blame(Diagnostic::warning(code, message), who, help));
        }
    }

    pub fn cover(&mut self, pc: Pc, mode: impl FnOnce() -> Mode) {
        if self.cx.setup.options.coverage {
            self.executed.insert((pc, mode()));
        }
    }

    /// Keeps a fault for the end of the run.
    pub fn note_fault(&mut self, fault: Diagnostic) {
        let is_race = fault.code().kind() == smalti_diag::Kind::Race;
        if self.race.is_none() && (is_race || self.fault.is_none()) {
            self.profile(|recorder| recorder.note_fault());
        }
        if is_race {
            self.race.get_or_insert(fault);
        } else {
            self.fault.get_or_insert(fault);
        }
    }

    /// Goes past a fault between two instructions, which may be the same, or else fails with it.
    pub fn pass(&mut self, code: Code, pcs: [Pc; 2], describe: impl FnOnce() -> Diagnostic) -> Ran {
        self.passed.pass(self.cx.setup, code, pcs, describe)
    }

    /// As `pass`, but the warp goes on for a while even if the run will fail.
    fn pass_or_note(&mut self, code: Code, pcs: [Pc; 2], describe: impl FnOnce() -> Diagnostic) {
        self.pass(code, pcs, describe).unwrap_or_else(|fault| self.note_fault(fault));
    }

    /// For an arrival or a wait that could fall in another phase.
    pub fn note_hazard(&mut self, pcs: [Pc; 2], describe: impl FnOnce() -> Diagnostic) {
        self.pass_or_note(codes::BARRIER_PHASE_OVERRUN, pcs, describe);
    }

    /// Deals with what recording an access has found, and gives the remarks that are left.
    #[inline]
    pub fn pass_conflicts(
        &mut self,
        recorded: Result<Remarks, Box<Conflict>>,
        place: Place,
    ) -> Ran<Remarks> {
        self.passed.pass_conflicts(self.cx.setup, recorded, place)
    }

    pub fn pass_collision(
        &mut self,
        event: &Event,
        rank: usize,
        (address, lanes): (u64, [usize; 2]),
    ) -> Ran {
        let cx = self.cx;
        self.pass(codes::DATA_RACE, [event.pc; 2], || {
            report::lanes_collide(cx.setup, event, Place::Shared(rank), address, lanes)
        })
    }

    pub fn peer_not_running(&mut self, rank: usize, event: &Event, when: &str) -> Ran {
        let cx = self.cx;
        self.pass(codes::PEER_BLOCK_NOT_RUNNING, [event.pc; 2], || {
            let (name, peer) = (cx.setup.mnemonic(event.pc), cx.setup.block_name(cx.index, rank));
            let message = format!("`{name}` uses the shared memory of {peer} {when}");
            let help = "synchronise the cluster before the first such access and after the last";
            cx.setup.fault(codes::PEER_BLOCK_NOT_RUNNING, cx.author(event), message, help)
        })
    }

    pub fn take_remarks(&mut self, remarks: Remarks, place: Place, event: &Event) {
        if let Some(conflict) = remarks.pedantic {
            report::warn_of(self.cx.setup, &conflict, place, &mut self.warnings);
        }
        // Each warp of a cooperative group clears its own bit of the driver's barrier word.
        let is_reset = |address| event.effect == Effect::Update && is_group_scratch(place, address);
        if let Some(address) = remarks.unwritten.filter(|_| !self.has_fault())
            && !is_reset(address)
            && !self.cx.setup.note_undefined()
        {
            let cx = self.cx;
            self.pass_or_note(codes::UNINITIALIZED_READ, [event.pc; 2], || {
                report::unwritten_read(cx.setup, event, place, address)
            });
        }
    }
}
