//! Which warp runs when, and how spinning is told from working.

use super::warp::{Poll, Wait};
use super::{Arrays, At, Cluster, Coverage, Flow, Log, Ran};
use crate::Mode;
use crate::grid::Meter;
use crate::profile::Sample;
use crate::program::{Op, Pc};
use crate::report::{Fault, Warnings};
use rustc_hash::FxBuildHasher;
use smalti_diag::Diagnostic;
use std::hash::BuildHasher;

/// A warp that never blocks is interrupted after this many instructions.
const SLICE: u64 = 1 << 14;
/// How long busy warps can keep all others from running.
const STEPS_BEFORE_RELIEF: u64 = 1 << 17;
/// How long other warps go on after a fault, in case a race explains it.
const STEPS_AFTER_FAULT: u64 = 1 << 21;
/// How long other warps go on while one waits for the log.
const STEPS_BEFORE_COMMIT: u64 = 1 << 18;
/// What a poll that finds nothing new counts for, so that a spin with a counter ends in good time.
const STEPS_PER_VAIN_POLL: u64 = 1000;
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

#[derive(Default)]
pub struct Tally {
    pub steps: u64,
    /// Steps charged for polling in vain, and for printing.
    pub penalty: u64,
    /// How often shared memory or an mbarrier has changed.
    pub changes: u64,
    pub global_version: u64,
    /// The warp whose turn is next.
    next_warp: usize,
    /// When what waits on busy warps was last given a chance.
    relieved_at: u64,
}

impl<'s> Cluster<'s> {
    /// Runs until the cluster ends or needs the rest of the grid. `is_moot` says to give up.
    pub fn run(
        &mut self,
        arrays: &Arrays,
        empty_log: Log,
        global_version: u64,
        meter: &Meter,
        is_moot: &dyn Fn() -> bool,
    ) -> Turn {
        (self.log, self.tally.global_version) = (empty_log, global_version);
        self.warps.iter_mut().for_each(|warp| warp.wake(|wait| wait == Wait::Commit));
        let (start, mut metered) = (self.tally.steps, self.tally.steps);
        let pause = loop {
            if self.tally.steps - metered >= SLICE {
                meter.add_instructions(self.tally.steps - metered);
                metered = self.tally.steps;
                if is_moot() {
                    break Pause::Waiting;
                }
            }
            if let Some(pause) = self.must_pause(start).or_else(|| self.advance(arrays)) {
                break pause;
            }
        };
        meter.add_instructions(self.tally.steps - metered);
        let (log, warnings) =
            (std::mem::take(&mut self.log), std::mem::take(&mut self.findings.warnings));
        let executed = std::mem::take(&mut self.findings.executed);
        let sample = self.sample(matches!(pause, Pause::Finished | Pause::Fault(_)));
        let (passed, instructions) = (self.findings.passed.take(), self.tally.steps - start);
        Turn { pause, log, passed, warnings, executed, instructions, sample }
    }

    fn take_fault(&mut self) -> Option<Pause> {
        let fault = self.findings.fault.take().map(|fault| fault.0);
        self.findings.race.take().or(fault).map(Pause::Fault)
    }

    fn must_pause(&mut self, start: u64) -> Option<Pause> {
        let steps = self.tally.steps;
        let limit = self.setup.options.step_limit.saturating_mul(self.blocks.len() as u64);
        let is_overdue =
            self.findings.fault.as_ref().is_some_and(|fault| steps > fault.1 + STEPS_AFTER_FAULT);
        if self.findings.race.is_some() || is_overdue {
            self.take_fault()
        } else if steps + self.tally.penalty > limit {
            self.take_fault().or_else(|| Some(Pause::Fault(self.step_limit_reached())))
        } else if self.log.is_full() {
            Some(Pause::LogIsFull)
        } else {
            (steps > start + STEPS_BEFORE_COMMIT
                && !self.log.is_empty()
                && self.is_anyone_waiting())
            .then_some(Pause::Waiting)
        }
    }

    /// Whether some thread waits for the log, or one in another cluster may wait for an atomic in it.
    fn is_anyone_waiting(&self) -> bool {
        let mut paths = self.warps.iter().flat_map(|warp| &warp.paths);
        self.log.has_strong || paths.any(|path| matches!(path.wait, Wait::Commit | Wait::Reply))
    }

    /// Runs one warp for a while, or lands one operation.
    fn advance(&mut self, arrays: &Arrays) -> Option<Pause> {
        let lands_early = self.random.as_mut().is_some_and(|random| random.below(4) == 0);
        if lands_early && self.land_any(arrays) {
            return None;
        }
        if let Some(warp) = self.pick_warp() {
            let has_polled = self.run_warp(warp, arrays);
            // A warp that is still busy may be polling for what only the others can bring.
            if has_polled {
                self.land_awaited(arrays);
            }
            if self.tally.steps >= self.tally.relieved_at + STEPS_BEFORE_RELIEF {
                self.relieve(arrays);
            }
            return None;
        }
        if self.land_awaited(arrays) {
            return None;
        }
        if self.warps.iter().all(|warp| warp.alive == 0) {
            return self.take_fault().or(Some(Pause::Finished));
        }
        if !self.log.is_empty() {
            return Some(Pause::Waiting);
        }
        if let Some(&(_, slot)) = self.held_phases.first() {
            self.give_up_hold(slot);
            return None;
        }
        if self.rouse() {
            return None;
        }
        self.take_fault().or(Some(Pause::Stuck))
    }

    fn pick_warp(&mut self) -> Option<usize> {
        let count = self.warps.len();
        let first = match &mut self.random {
            Some(random) => random.below(count),
            None => self.tally.next_warp,
        };
        let warp = (first..count).chain(0..first).find(|&warp| self.warps[warp].is_ready())?;
        self.tally.next_warp = (warp + 1) % count;
        Some(warp)
    }

    fn version(&self) -> u64 {
        self.tally.changes + self.tally.global_version
    }

    /// Times out the waits and restarts the polls that aren't known to be futile. False if none.
    fn rouse(&mut self) -> bool {
        let (version, mut any) = (self.version(), false);
        for path in self.warps.iter_mut().flat_map(|warp| &mut warp.paths) {
            let is_futile = path.poll.is_some_and(|poll| poll.is_futile && poll.version == version);
            if matches!(path.wait, Wait::Mbarrier(_) | Wait::Spinning) && !is_futile {
                (path.wait, path.is_impatient, any) = (Wait::Ready, true, true);
            }
        }
        any
    }

    /// Notes a poll of `address`, and lets others run. True if the path is in a loop that only a
    /// change to memory can end.
    pub(super) fn polls_in_vain(&mut self, at: At, address: u64) -> bool {
        let version = self.version();
        let warp = &mut self.warps[at.warp];
        let path = &mut warp.paths[at.path];
        path.is_polite = true;
        match &mut path.poll {
            Some(poll) if (poll.pc, poll.address, poll.version) == (at.pc, address, version) => {
                let hash = Some(FxBuildHasher.hash_one((&warp.registers.rows, &warp.local)));
                (poll.is_futile, poll.registers, poll.others) = (poll.registers == hash, hash, 0);
                self.tally.penalty += if poll.is_futile { 0 } else { STEPS_PER_VAIN_POLL };
                return poll.is_futile;
            }
            Some(poll) if poll.version == version && poll.others < 64 => {
                (poll.others, poll.is_futile) = (poll.others + 1, false)
            }
            poll => {
                *poll = Some(Poll {
                    pc: at.pc,
                    address,
                    version,
                    registers: None,
                    others: 0,
                    is_futile: false,
                })
            }
        }
        false
    }

    fn relieve(&mut self, arrays: &Arrays) {
        self.tally.relieved_at = self.tally.steps;
        self.land_awaited(arrays);
        self.rouse();
        for warp in &mut self.warps {
            if let Some((path, _)) = warp.select() {
                warp.paths[path].is_polite = true;
            }
            if warp.time > LAST_TIME {
                self.tally.penalty = u64::MAX / 2;
            }
        }
    }

    /// True if it stopped because it polled.
    fn run_warp(&mut self, warp: usize, arrays: &Arrays) -> bool {
        let slice = self.random.as_mut().map_or(SLICE, |random| 1 << random.below(12));
        let deadline = self.tally.steps + slice;
        while self.tally.steps < deadline
            && let Some((path, meeting)) = self.warps[warp].select()
        {
            match self.run_path(warp, path, meeting, deadline, arrays) {
                Ok(Flow::Yield) => return true,
                Ok(_) => {}
                Err(fault) => {
                    self.note_fault(fault);
                    self.warps[warp].paths.iter_mut().for_each(|path| path.wait = Wait::Faulted);
                }
            }
        }
        false
    }

    /// Runs a path until it waits, splits, reaches `meeting` or passes the `deadline`.
    fn run_path(
        &mut self,
        warp: usize,
        path: usize,
        meeting: Pc,
        deadline: u64,
        arrays: &Arrays,
    ) -> Ran<Flow> {
        let (program, covers) = (self.setup.program, self.setup.options.coverage);
        let is_observed = covers || self.recorder.is_some();
        let block = warp / self.setup.warps_per_block;
        let (mut pc, all) = (self.warps[warp].paths[path].pc, self.warps[warp].paths[path].lanes);
        loop {
            let instr = &program.code[pc as usize];
            let operands = program.operands_of(instr);
            let registers = &self.warps[warp].registers;
            let lanes =
                instr.guard.map_or(all, |(guard, flip)| all & (registers.predicate(guard) ^ flip));
            self.tally.steps += u64::from(!instr.is_promise());
            if is_observed && !instr.is_promise() {
                if covers && lanes != 0 {
                    self.findings.executed.insert((pc, Mode::Plain));
                }
                if let Some(recorder) = &mut self.recorder {
                    recorder.step(program, warp, pc);
                }
            }
            if lanes != all
                && let Op::CopyAsync { size } = instr.op
                && self.setup.skipped.are_excused
            {
                let lanes = all & !lanes;
                let at = At { warp, block, path, pc, lanes, results: &[], sources: operands };
                self.skip_copy(at, size);
            }
            let (state, mut next) = (&mut self.warps[warp], pc + 1);
            match &instr.op {
                _ if lanes == 0 => {}
                Op::Compute(kernel) if !instr.watched => {
                    kernel(&mut state.registers, operands, lanes)
                }
                Op::Move if !instr.watched => state.registers.copy(operands, lanes),
                &Op::Branch(target) => {
                    if lanes != all || state.paths.len() > 1 || self.tally.steps >= deadline {
                        state.paths[path].pc = next;
                        state.divert(path, lanes, target);
                        return Ok(Flow::Reschedule);
                    }
                    next = target;
                }
                &Op::Promise { limit, ref message, is_fault } => {
                    let at = At { warp, block, path, pc, lanes, results: &[], sources: operands };
                    self.check_promise(at, limit, message, is_fault)?;
                }
                &Op::Fresh { offset, bytes } => self.start_afresh(warp, pc, offset, bytes),
                op => {
                    state.paths[path].pc = pc;
                    let (results, sources) = operands.split_at(instr.results.into());
                    let at = At { warp, block, path, pc, lanes, results, sources };
                    if instr.watched && self.checks && !matches!(op, Op::Move) {
                        self.touch_watched(at)?;
                    }
                    if let Op::Compute(kernel) = op {
                        kernel(&mut self.warps[warp].registers, operands, lanes);
                    } else {
                        let flow = self.execute(instr, at, arrays)?;
                        if flow != Flow::Next {
                            return Ok(flow);
                        }
                        if self.tally.steps >= deadline {
                            self.warps[warp].paths[path].pc = next;
                            return Ok(Flow::Reschedule);
                        }
                    }
                }
            }
            pc = next;
            if pc >= meeting {
                self.warps[warp].paths[path].pc = pc;
                return Ok(Flow::Reschedule);
            }
        }
    }
}
