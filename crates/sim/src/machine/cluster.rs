//! Which warp of a cluster runs when, and when its turn ends.

use super::interpreter::Interpreter;
use super::parts::delivery::Cancellation;
use super::parts::log::Log;
use super::parts::strong::Outcome;
use super::parts::warp::Wait;
use super::step::{Arrays, Coverage, Flow};
use super::units::atomic::Atomics;
use super::units::copy::Copies;
use super::units::landing::Landing;
use super::units::phases::Phases;
use crate::recording::{Sample, Trace, Until};
use crate::report::{Fault, Warnings};
use crate::setup::Setup;
use crate::shadow::Event;
use smalti_diag::Diagnostic;

/// A warp that never blocks is interrupted after this many instructions.
const SLICE: u64 = 1 << 14;

/// How long busy warps can keep all others from running.
const STEPS_BEFORE_RELIEF: u64 = 1 << 17;

/// How long other warps go on after a fault, in case a race explains it.
const STEPS_AFTER_FAULT: u64 = 1 << 21;

/// How long other warps go on while one waits for the log.
const STEPS_BEFORE_COMMIT: u64 = 1 << 18;

/// A warp's time rises by a few for each instruction at most.
const LAST_TIME: u32 = u32::MAX - (1 << 24);

/// Why a cluster's turn ended.
pub enum Pause {
    Finished,
    /// Some warp needs the log applied.
    Waiting,
    LogIsFull,
    /// Only a change to global memory can help it.
    Stuck,
    Fault(Diagnostic),
}

pub struct Turn {
    pub pause: Pause,
    pub log: Log,
    pub passed: Vec<Fault>,
    pub warnings: Warnings,
    pub executed: Coverage,
    pub instructions: u64,
    pub sample: Option<Sample>,
}

pub struct Cluster<'s> {
    interpreter: Interpreter<'s>,
    /// The warp whose turn is next.
    next_warp: usize,
    /// The step at which what waits on busy warps was last given a chance.
    relieved_at: u64,
    /// The step at which a fault was first seen.
    faulted_at: Option<u64>,
}

impl<'s> Cluster<'s> {
    pub fn new(setup: &'s Setup<'s>) -> Cluster<'s> {
        Cluster {
            interpreter: Interpreter::new(setup),
            next_warp: 0,
            relieved_at: 0,
            faulted_at: None,
        }
    }

    /// Makes a new or finished cluster the grid's cluster `index`, before its first instruction.
    pub fn start(&mut self, index: u32, seed: u64) {
        self.interpreter.start(index, seed);
        (self.next_warp, self.relieved_at, self.faulted_at) = (0, 0, None);
    }

    /// Runs until the cluster ends or needs the rest of the grid. `is_moot` says to give up.
    pub fn run(
        &mut self,
        arrays: &Arrays,
        empty_log: Log,
        global_version: u64,
        count_instructions: &dyn Fn(u64),
        is_moot: &dyn Fn() -> bool,
    ) -> Turn {
        (self.interpreter.global.log, self.interpreter.tally.global_version) =
            (empty_log, global_version);
        self.interpreter.warps.iter_mut().for_each(|warp| warp.wake(|wait| wait == Wait::Commit));
        let (start, mut metered) = (self.interpreter.tally.steps, self.interpreter.tally.steps);
        let pause = loop {
            if self.interpreter.tally.steps - metered >= SLICE {
                count_instructions(self.interpreter.tally.steps - metered);
                metered = self.interpreter.tally.steps;
                if is_moot() {
                    break Pause::Waiting;
                }
            }
            if let Some(pause) = self.must_pause(start).or_else(|| self.advance(arrays)) {
                break pause;
            }
        };
        count_instructions(self.interpreter.tally.steps - metered);
        let log = std::mem::take(&mut self.interpreter.global.log);
        let (passed, warnings, executed) = self.interpreter.findings.take_rest();
        let sample = self.sample(matches!(pause, Pause::Finished | Pause::Fault(_)));
        let instructions = self.interpreter.tally.steps - start;
        Turn { pause, log, passed, warnings, executed, instructions, sample }
    }

    /// Hands over the result of a logged operation, which left global memory at `version`.
    pub fn reply(&mut self, event: &Event, outcome: &Outcome, version: u64) {
        Atomics!(self.interpreter).reply(event, outcome, version);
    }

    pub fn reply_to_cancellation(&mut self, request: Cancellation, cancelled: Option<u32>) {
        Copies!(self.interpreter).reply_to_cancellation(request, cancelled);
    }

    /// Whether a stuck cluster only polls, so that the cause is likelier in another.
    pub fn only_polls(&self) -> bool {
        self.interpreter.stall().only_polls()
    }

    /// Explains why it can't go on.
    pub fn deadlock(&self) -> Diagnostic {
        self.interpreter.stall().deadlock()
    }

    /// The trace so far, with the waits that haven't ended.
    pub fn trace(&self) -> Option<Trace> {
        let recorder = self.interpreter.findings.recorder()?;
        let end = |wait| match wait {
            Wait::Mbarrier(Some(slot)) => self.interpreter.mbarriers.present_phase(slot),
            _ => Until::Group(None).into(),
        };
        let stuck = self.interpreter.stall().stuck().into_iter();
        Some(recorder.trace(
            &self.interpreter.warps,
            stuck.map(|(warp, pc, wait, text)| (warp, pc, end(wait), text)),
        ))
    }

    /// The counts since the last sample, and the trace if the cluster has stopped for good.
    fn sample(&mut self, has_stopped: bool) -> Option<Sample> {
        let mut counts = None;
        self.interpreter.findings.profile(|recorder| counts = Some(recorder.take_counts()));
        Some(Sample { counts: counts?, trace: has_stopped.then(|| self.trace()).flatten() })
    }

    fn take_fault(&mut self) -> Option<Pause> {
        self.interpreter.findings.take_fault().map(Pause::Fault)
    }

    fn must_pause(&mut self, start: u64) -> Option<Pause> {
        let steps = self.interpreter.tally.steps;
        let limit = self
            .interpreter
            .cx
            .setup
            .options
            .step_limit
            .saturating_mul(self.interpreter.cx.setup.blocks_per_cluster as u64);
        let is_overdue = self.interpreter.findings.has_fault()
            && steps > *self.faulted_at.get_or_insert(steps) + STEPS_AFTER_FAULT;
        if self.interpreter.findings.has_race() || is_overdue {
            self.take_fault()
        } else if steps + self.interpreter.tally.penalty > limit {
            self.take_fault()
                .or_else(|| Some(Pause::Fault(self.interpreter.stall().step_limit_reached())))
        } else if self.interpreter.global.log.is_full() {
            Some(Pause::LogIsFull)
        } else {
            (steps > start + STEPS_BEFORE_COMMIT
                && !self.interpreter.global.log.is_empty()
                && self.is_anyone_waiting())
            .then_some(Pause::Waiting)
        }
    }

    /// Whether some lane waits for the log, or one in another cluster may wait for an atomic in it.
    fn is_anyone_waiting(&self) -> bool {
        let mut paths = self.interpreter.warps.iter().flat_map(|warp| &warp.paths);
        self.interpreter.global.log.has_strong
            || paths.any(|path| matches!(path.wait, Wait::Commit | Wait::Reply))
    }

    /// Runs one warp for a while, or lands one operation.
    fn advance(&mut self, arrays: &Arrays) -> Option<Pause> {
        let lands_early =
            self.interpreter.random.as_mut().is_some_and(|random| random.below(4) == 0);
        if lands_early && Landing!(self.interpreter).land_any(arrays) {
            return None;
        }
        if let Some(warp) = self.pick_warp() {
            let has_polled = self.run_warp(warp, arrays);
            // A warp that is still busy may be polling for what only the others can bring.
            if has_polled {
                Landing!(self.interpreter).land_awaited(arrays);
            }
            if self.interpreter.tally.steps >= self.relieved_at + STEPS_BEFORE_RELIEF {
                self.relieve(arrays);
            }
            return None;
        }
        if Landing!(self.interpreter).land_awaited(arrays) {
            return None;
        }
        if self.interpreter.warps.iter().all(|warp| warp.alive == 0) {
            return self.take_fault().or(Some(Pause::Finished));
        }
        if !self.interpreter.global.log.is_empty() {
            return Some(Pause::Waiting);
        }
        if let Some(&(_, slot)) = self.interpreter.mbarriers.held.first() {
            Phases!(self.interpreter).give_up_hold(slot);
            return None;
        }
        if self.rouse() {
            return None;
        }
        self.take_fault().or(Some(Pause::Stuck))
    }

    fn pick_warp(&mut self) -> Option<usize> {
        let count = self.interpreter.warps.len();
        let first = match &mut self.interpreter.random {
            Some(random) => random.below(count),
            None => self.next_warp,
        };
        let warp =
            (first..count).chain(0..first).find(|&warp| self.interpreter.warps[warp].is_ready())?;
        self.next_warp = (warp + 1) % count;
        Some(warp)
    }

    /// Times out the waits and restarts the polls that aren't known to be futile. False if none.
    fn rouse(&mut self) -> bool {
        let (version, mut any) = (self.interpreter.tally.version(), false);
        for path in self.interpreter.warps.iter_mut().flat_map(|warp| &mut warp.paths) {
            let is_futile = path.poll.is_some_and(|poll| poll.is_futile && poll.version == version);
            if matches!(path.wait, Wait::Mbarrier(_) | Wait::Spinning) && !is_futile {
                (path.wait, path.is_impatient, any) = (Wait::Ready, true, true);
            }
        }
        any
    }

    fn relieve(&mut self, arrays: &Arrays) {
        self.relieved_at = self.interpreter.tally.steps;
        Landing!(self.interpreter).land_awaited(arrays);
        self.rouse();
        for warp in self.interpreter.warps.iter_mut() {
            if let Some((path, _)) = warp.select() {
                warp.paths[path].is_polite = true;
            }
            if warp.time > LAST_TIME {
                self.interpreter.tally.penalty = u64::MAX / 2;
            }
        }
    }

    /// True if it stopped because it polled.
    fn run_warp(&mut self, warp: usize, arrays: &Arrays) -> bool {
        let slice = self.interpreter.random.as_mut().map_or(SLICE, |random| 1 << random.below(12));
        let deadline = self.interpreter.tally.steps + slice;
        while self.interpreter.tally.steps < deadline
            && let Some((path, meeting)) = self.interpreter.warps[warp].select()
        {
            match self.interpreter.run_path(warp, path, meeting, deadline, arrays) {
                Ok(Flow::Yield) => return true,
                Ok(_) => {}
                Err(fault) => {
                    self.interpreter.findings.note_fault(fault);
                    self.interpreter.warps[warp]
                        .paths
                        .iter_mut()
                        .for_each(|path| path.wait = Wait::Faulted);
                }
            }
        }
        false
    }
}
