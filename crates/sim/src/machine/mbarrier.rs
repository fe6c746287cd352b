//! mbarriers.
//!
//! Which phase an arrival counts for must not be left to timing. So a thread that arrives must
//! *know* that the phase before is over, and one that waits must know that the phase before the one
//! it sees is over. And the next phase must not be able to end before that wait. Otherwise some other
//! schedule would hit the wrong phase. `early_arrival` and `stage_release` have the two exceptions.

use super::early_arrival::Arrivals;
use super::flight::{Issuer, Queued};
use super::ordering::ANY_ACQUIRE;
use super::stage_release::StageRelease;
use super::warp::Wait;
use super::{At, Cluster, Flow, Ran, barrier};
use crate::lanes::{self, Mask, Row};
use crate::math::simd;
use crate::order::{Clock, Epoch, Stream, View};
use crate::profile::Until;
use crate::program::{Group, MbarrierOp, Ordering, Pc, Scope, Space};
use crate::report::{Place, RELEASE_FROM_EACH_WARP, Who, plural};
use crate::shadow::{Effect, Event, Proxy, Run};
use smalti_diag::{Cause, Code, Diagnostic, codes};

/// The largest count of arrivals or of bytes.
pub const MOST: i64 = (1 << 20) - 1;

pub struct Mbarrier {
    pub block: usize,
    pub offset: u32,
    pub init: Event,
    /// Whether `fence.mbarrier_init` has followed `init`.
    pub is_fenced: bool,
    /// The instruction that invalidated or overwrote it.
    pub destroyed_by: Option<Pc>,
    /// Its time at `init`. Time rises with each phase, and goes on rising if it is initialised again.
    pub start: u32,
    pub time: u32,
    pub expected: i64,
    pub pending: i64,
    /// Bytes announced in this phase, and the count that has to come back to zero.
    pub announced: i64,
    pub bytes: i64,
    pub announced_at: Option<Pc>,
    /// The last arrival of a finished phase that nothing has waited for.
    pub unwaited: Option<Who>,
    /// The warps that have seen the last phase end by its parity, each with its time then.
    pub watchers: Vec<(Who, u32)>,
    /// The warps that have raised this phase's count for their `cp.async`s, likewise.
    pub raisers: Vec<(Who, u32)>,
    /// For each warp of its block.
    pub waits: Vec<Waits>,
    /// Of this phase and of the one before.
    pub arrivals: Arrivals,
    pub last_arrivals: Arrivals,
    pub stage_releases: Vec<StageRelease>,
    /// What a wait of any scope acquires, once the phase has ended and as of the last.
    pub gathering: Clock,
    pub released: Clock,
    /// Likewise for other blocks' arrivals, of which only a wait of cluster scope acquires all.
    pub gathering_remote: Option<Clock>,
    pub released_remote: Option<Clock>,
}

/// The ends of phases that a warp has seen by their parity.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub count: u32,
    /// The phase that the barrier was in at the latest.
    latest: u32,
}

impl Mbarrier {
    pub fn phase(&self) -> u32 {
        self.time - self.start
    }

    /// What a thread knows once it has waited for the present phase.
    pub fn epoch(&self, slot: usize) -> Epoch {
        Epoch::new(Stream::Barrier, slot, self.time + 1)
    }
}

fn keep_latest(marks: &mut Vec<(Who, u32)>, mark: (Who, u32)) {
    marks.retain(|old| old.0.warp != mark.0.warp);
    marks.push(mark);
}

/// What an operation does to a barrier's counts.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub arrivals: i64,
    pub announced: i64,
    pub completed: i64,
    /// Its time, if it is a thread's arrival, with no bytes, on a barrier of its own block.
    pub plain: Option<Epoch>,
    /// Whether it is a thread's arrival of any kind, without which the phase can't end.
    pub is_awaited: bool,
}

impl<'s> Cluster<'s> {
    pub(super) fn phase_slot(&self, slot: usize) -> usize {
        self.wait_slot(self.warps.len()) + slot
    }

    /// Where clocks keep the time of a warp's last `mark`.
    fn wait_slot(&self, warp: usize) -> usize {
        barrier::started_slot(self.blocks.len()) + warp
    }

    pub(super) fn mbarrier_name(&self, block: usize, offset: u32) -> String {
        let mut rows = self.setup.allocations_at(offset.into());
        if let Some((row, within)) = rows.find(|it| it.0.is_mbarriers && !it.0.name.is_empty()) {
            let index = if row.bytes > 8 { format!("[{}]", within / 8) } else { String::new() };
            let owner = match self.blocks.len() {
                1 => String::new(),
                _ => format!(" in {}", self.setup.block_name(self.index, block)),
            };
            return format!("the mbarrier `{}{index}`{owner}", row.name);
        }
        format!(
            "the mbarrier at {}",
            self.setup.byte_in(self.index, Place::Shared(block), offset.into())
        )
    }

    #[cold]
    pub(super) fn misuse(
        &self,
        code: Code,
        who: Who,
        slot: usize,
        problem: &str,
        help: &str,
    ) -> Diagnostic {
        let barrier = &self.mbarriers[slot];
        let message = format!(
            "`{}` on {} {problem}",
            self.setup.mnemonic(who.pc),
            self.mbarrier_name(barrier.block, barrier.offset)
        );
        self.setup.fault(code, who, message, help)
    }

    pub(super) fn mbarrier(&mut self, at: At<'s>, space: Space, op: MbarrierOp) -> Ran<Flow> {
        let [low, high, values] = [0, 1, 2].map(|index| *self.source(at, index));
        let (mut left, mut passed, mut states) = (at.lanes, 0, [Row::splat(0); 2]);
        let mut awaited = None;
        // Lanes with the same operands act as one.
        while left != 0 {
            let first = lanes::first(left);
            let is_same = |lane: usize| {
                (low[lane] ^ low[first])
                    | (high[lane] ^ high[first])
                    | (values[lane] ^ values[first])
                    == 0
            };
            let same = if left == 1 << first {
                left
            } else {
                simd::widest(
                    #[inline(always)]
                    || lanes::mask_where(is_same),
                )
            };
            let (group, value) = (At { lanes: left & same, ..at }, values[first]);
            left &= !same;
            let (block, offset) = self.shared_address(group, space, 0, 8, 8)?;
            let may_be_remote = matches!(
                op,
                MbarrierOp::Arrive { .. } | MbarrierOp::Expect(_) | MbarrierOp::Complete(_)
            );
            if block != at.block && !may_be_remote {
                return Err(self.not_shared(group));
            }
            if let MbarrierOp::Init = op {
                self.initialise(group, offset, value)?;
                continue;
            }
            let slot = self.mbarrier_at(group, block, offset)?;
            if let MbarrierOp::Test { parity, ordering } = op {
                passed |=
                    if self.test(group, slot, value, parity, ordering) { group.lanes } else { 0 };
                awaited = Some((offset, Some(slot).filter(|_| awaited.is_none())));
                continue;
            }
            self.give_up_hold(slot);
            let state = [self.mbarriers[slot].time, self.mbarriers[slot].pending as u32];
            lanes::each(group.lanes)
                .for_each(|lane| (states[0][lane], states[1][lane]) = (state[0], state[1]));
            self.operate(group, slot, op, value.into())?;
        }
        if let Some((offset, slot)) = awaited {
            return Ok(self.finish_test(at, passed, offset, slot));
        }
        (0..at.results.len()).for_each(|index| self.set(at, index, &states[index]));
        Ok(Flow::Next)
    }

    fn operate(&mut self, at: At, slot: usize, op: MbarrierOp, value: i64) -> Ran {
        let (lanes, none) = (i64::from(at.lanes.count_ones()), Change::default());
        let (change, ordering) = match op {
            MbarrierOp::Expect(scope) => {
                (Change { announced: value * lanes, ..none }, Ordering::relaxed(scope))
            }
            MbarrierOp::Complete(scope) => {
                (Change { completed: value * lanes, ..none }, Ordering::relaxed(scope))
            }
            MbarrierOp::Arrive { expect: true, ordering, .. } => (
                Change { arrivals: lanes, announced: value * lanes, is_awaited: true, ..none },
                ordering,
            ),
            MbarrierOp::Arrive { ordering, .. } => {
                let now = Epoch::new(Stream::Thread, at.warp, self.warps[at.warp].time);
                let plain = (self.mbarriers[slot].block == at.block).then_some(now);
                (Change { arrivals: value * lanes, plain, is_awaited: true, ..none }, ordering)
            }
            MbarrierOp::ArriveAfterCopies { increment } => {
                return self.arrive_after_copies(at, slot, increment);
            }
            _ => {
                let barrier = &mut self.mbarriers[slot];
                barrier.destroyed_by = Some(at.pc);
                let run = Run::new(barrier.offset, 8u32);
                self.wake_block(at.block, |wait| matches!(wait, Wait::Mbarrier(_)));
                return self.touch_shared(
                    at.block,
                    &Event { proxy: Proxy::Neither, ..self.event(at, Effect::Write) },
                    &[run],
                    None,
                );
            }
        };
        if value > MOST || (value == 0 && matches!(op, MbarrierOp::Arrive { expect: false, .. })) {
            let problem = format!("is given a count of {value}, which is out of range");
            return Err(self.misuse(
                codes::BARRIER_COUNT,
                self.who(at),
                slot,
                &problem,
                &format!("counts go up to {MOST}"),
            ));
        }
        self.profile_arrival(at.warp, self.present_phase(slot));
        if ordering.release {
            self.release_stage(at.warp, slot);
        }
        self.release_to_mbarrier(at, slot, ordering);
        let barrier = &mut self.mbarriers[slot];
        if matches!(op, MbarrierOp::Arrive { drop: true, .. }) {
            barrier.expected -= change.arrivals;
        }
        let (time, view) = (barrier.time, self.warps[at.warp].view.clone());
        self.change(self.who(at), &view, slot, change)?;
        if matches!(op, MbarrierOp::Arrive { may_complete: false, .. })
            && (self.mbarriers[slot].time != time || self.is_held(slot))
        {
            return Err(self.misuse(
                codes::BARRIER_COUNT,
                self.who(at),
                slot,
                "completes the phase, though it is `.noComplete`",
                "leave an arrival for another instruction",
            ));
        }
        Ok(())
    }

    fn release_to_mbarrier(&mut self, at: At, slot: usize, ordering: Ordering) {
        let barrier = &mut self.mbarriers[slot];
        if barrier.block == at.block {
            let mut clock = std::mem::take(&mut barrier.gathering);
            self.signal(at, ordering, Scope::Cta, &mut clock);
            self.mbarriers[slot].gathering = clock;
        } else if self.checks {
            let mut clock = barrier.gathering_remote.take().unwrap_or_else(|| self.new_clock());
            self.signal(at, ordering, Scope::Cluster, &mut clock);
            self.mbarriers[slot].gathering_remote = Some(clock);
        }
    }

    fn arrive_after_copies(&mut self, at: At, slot: usize, increment: bool) -> Ran {
        if increment {
            let change =
                Change { arrivals: -i64::from(at.lanes.count_ones()), ..Change::default() };
            self.change(self.who(at), &self.warps[at.warp].view.clone(), slot, change)?;
        }
        let issuer = self.issuer(at);
        self.enqueue(
            at.warp,
            Some(Group::Copy),
            issuer.from.now,
            Queued::Signal { slot, issuer, stream: Stream::Copy },
        );
        // Only now, since its own later arrival can't be what keeps the phase open for it.
        if increment && self.checks {
            let mark = self.mark(at);
            keep_latest(&mut self.mbarriers[slot].raisers, mark);
        }
        Ok(())
    }

    /// An asynchronous operation signals a barrier. It passes on none of its issuer's accesses,
    /// only the completion of those `done`.
    pub(super) fn signal_later(
        &mut self,
        issuer: &Issuer,
        slot: usize,
        change: Change,
        done: Option<(Epoch, Mask)>,
    ) -> Ran {
        self.check_alive(issuer.who, slot)?;
        self.give_up_hold(slot);
        let block = issuer.who.warp / self.setup.warps_per_block;
        let (warps, is_own) = (self.warps_of(block), self.mbarriers[slot].block == block);
        let gathering = &mut self.mbarriers[slot].gathering;
        for clock in issuer.from.view.clocks(issuer.who.lanes) {
            match done {
                // The tensor core runs one thread's operations after all that the thread knew.
                Some((epoch, _)) if epoch.actor.stream == Stream::TensorMma && is_own => {
                    gathering.join(clock)
                }
                Some((epoch, _)) if epoch.actor.stream == Stream::TensorMma => {
                    let mut clock = clock.clone();
                    clock.keep_only_own_memory(warps.clone());
                    gathering.join(&clock)
                }
                _ => gathering.join_phases(clock),
            }
        }
        if let Some((epoch, lanes)) = done {
            gathering.learn(epoch, lanes);
        }
        self.change(issuer.who, &issuer.from.view, slot, change)
    }

    fn change(&mut self, who: Who, view: &View, slot: usize, change: Change) -> Ran {
        let barrier = &self.mbarriers[slot];
        let (block, phase) = (barrier.block, barrier.phase());
        if self.blocks[block].live_warps == 0 && block != who.warp / self.setup.warps_per_block {
            let message = format!(
                "{} is signalled after its block has ended",
                self.mbarrier_name(block, barrier.offset)
            );
            self.warn(
                codes::PEDANTIC_UNFINISHED_AT_EXIT,
                who,
                message,
                "keep the block alive until its barriers' last phases end",
            );
            return Ok(());
        }
        if self.checks {
            self.check_signal_order(who, view, slot, change);
        }
        let barrier = &self.mbarriers[slot];
        let (pending, bytes) = (
            barrier.pending - change.arrivals,
            barrier.bytes + change.announced - change.completed,
        );
        if !(0..=MOST).contains(&pending) {
            let (arrivals, awaited) = (plural(change.arrivals, "arrival"), barrier.pending);
            let problem = format!("makes {arrivals} when phase {phase} awaits {awaited} more");
            return Err(self
                .misuse(
                    codes::BARRIER_COUNT,
                    who,
                    slot,
                    &problem,
                    "initialise the barrier with the number of arrivals in each phase",
                )
                .with_cause(Cause::TooManyArrivals));
        }
        if bytes.abs() > MOST {
            let problem = format!("takes its byte count to {bytes}, which is out of range");
            return Err(self.misuse(
                codes::BARRIER_COUNT,
                who,
                slot,
                &problem,
                &format!("keep at most {MOST} bytes in flight on one barrier"),
            ));
        }
        self.tally.changes += 1;
        let barrier = &mut self.mbarriers[slot];
        (barrier.pending, barrier.bytes, barrier.announced) =
            (pending, bytes, barrier.announced + change.announced);
        barrier.announced_at =
            if change.announced > 0 { Some(who.pc) } else { barrier.announced_at };
        self.end_phase_if_complete(who, slot)
    }

    pub(super) fn end_phase_if_complete(&mut self, who: Who, slot: usize) -> Ran {
        let Mbarrier { pending: 0, bytes: 0, .. } = self.mbarriers[slot] else {
            return Ok(());
        };
        if self.lagging_warp(slot).is_some() {
            self.held_phases.push((who, slot));
            return Ok(());
        }
        self.finish_stage_releases(slot)?;
        self.end_phase(who, slot);
        Ok(())
    }

    pub(super) fn end_phase(&mut self, who: Who, slot: usize) {
        let block = self.mbarriers[slot].block;
        self.check_early_arrival(slot);
        self.tally.changes += 1;
        let (phase_slot, barrier) = (self.phase_slot(slot), &mut self.mbarriers[slot]);
        barrier.gathering.learn(barrier.epoch(slot), lanes::ALL);
        barrier.time += 1;
        barrier.gathering.learn_phase(phase_slot, barrier.time);
        if let Some(remote) = &barrier.gathering_remote {
            barrier.gathering.join_in(ANY_ACQUIRE, remote);
        }
        barrier.released.clone_from(&barrier.gathering);
        barrier.released_remote.clone_from(&barrier.gathering_remote);
        (barrier.pending, barrier.announced, barrier.announced_at, barrier.unwaited) =
            (barrier.expected, 0, None, Some(who));
        std::mem::swap(&mut barrier.arrivals, &mut barrier.last_arrivals);
        barrier.arrivals.clear();
        self.wake_block(block, |wait| {
            wait == Wait::Mbarrier(Some(slot)) || wait == Wait::Mbarrier(None)
        });
        self.check_watchers(who, slot);
        self.check_raisers(slot);
    }

    /// A phase has just ended. Something that it waited for must have followed each raise of its count.
    fn check_raisers(&mut self, slot: usize) {
        let barrier = &self.mbarriers[slot];
        let is_late = |(raiser, time): &&(Who, u32)| {
            barrier.released.phase(self.wait_slot(raiser.warp)) < *time
        };
        if let Some(&(raiser, _)) = barrier.raisers.iter().find(is_late) {
            let phase = barrier.phase() - 1;
            let problem = format!("could come after phase {phase} has ended without its copies");
            let help = "arrive after it, in this thread or in one that is synchronised with it; or use `.noinc`, and count it in `mbarrier.init`";
            self.note_hazard([raiser.pc; 2], |it| {
                it.misuse(codes::BARRIER_PHASE_OVERRUN, raiser, slot, &problem, help)
            });
        }
        self.mbarriers[slot].raisers.clear();
    }

    /// `who` has just ended a phase, which flips the parity back for those who saw the one before.
    fn check_watchers(&mut self, who: Who, slot: usize) {
        let barrier = &self.mbarriers[slot];
        let is_late = |(watcher, time): &&(Who, u32)| {
            barrier.released.phase(self.wait_slot(watcher.warp)) < *time
        };
        let is_released = |(watcher, time): &&(Who, u32)| {
            barrier.released.known(Epoch::new(Stream::ReleasedWgmma, watcher.warp, *time)) != 0
        };
        let late = || barrier.watchers.iter().filter(is_late);
        let overtaken: Vec<Who> = late().filter(|it| !is_released(it)).map(|it| it.0).collect();
        let (excused, phase) =
            (late().next().filter(|_| overtaken.is_empty()).map(|it| it.0), barrier.phase() - 1);
        for watcher in overtaken {
            self.note_hazard([watcher.pc, who.pc], |it| {
            let problem = format!(
                "could come after phase {phase} has ended, and would then miss the parity that it waits for"
            );
            let help = "let only the threads that hold up the next phase wait, or synchronise the others with them after the wait";
            let fault = it.misuse(codes::BARRIER_PHASE_OVERRUN, watcher, slot, &problem, help);
            let text = format!("{} ends phase {phase} here", it.setup.threads(who));
            it.setup.label(fault, who.pc, text)
            });
        }
        if let Some(watcher) = excused {
            let message = "only another warp's `wgmma.wait_group` orders this wait before the next phase's end";
            self.warn(codes::PEDANTIC_MISSING_FENCE, watcher, message, RELEASE_FROM_EACH_WARP);
        }
        self.mbarriers[slot].watchers.clear();
    }

    /// Notes that the warp has got this far, so that a phase's end can be checked to come later.
    fn mark(&mut self, at: At) -> (Who, u32) {
        let (who, wait_slot, warp) =
            (self.who(at), self.wait_slot(at.warp), &mut self.warps[at.warp]);
        let (now, lanes) = (warp.tick(), warp.widen(at.lanes));
        warp.view_mut().update(lanes, |clock| clock.learn_phase(wait_slot, now));
        (who, now)
    }

    /// Whether the phase that `value` names is over, as a parity or as a state.
    fn test(&mut self, at: At, slot: usize, value: u32, parity: bool, wait: Ordering) -> bool {
        let barrier = &mut self.mbarriers[slot];
        let (phase, time) = (barrier.phase(), barrier.time);
        if if parity { (phase ^ value) & 1 == 0 } else { time <= value } {
            return false;
        }
        barrier.unwaited = None;
        let waits = &mut barrier.waits[at.warp % self.setup.warps_per_block];
        if parity && phase > waits.latest {
            *waits = Waits { count: waits.count + 1, latest: phase };
        }
        let ended = if phase == 0 { Until::Issued } else { Until::Phase { slot, time: time - 1 } };
        self.profile_pass(at.warp, ended);
        if self.checks && parity {
            let mark = self.mark(at);
            keep_latest(&mut self.mbarriers[slot].watchers, mark);
        }
        if !self.checks || phase == 0 {
            return true;
        }
        if parity && self.warps[at.warp].view.phase(at.lanes, self.phase_slot(slot)) + 1 < time {
            let problem = format!(
                "sees phase {} end without knowing that phase {} had, so it could have passed two phases early",
                phase - 1,
                phase.saturating_sub(2)
            );
            let help = "wait for every phase in turn, and flip the parity each time";
            self.note_hazard([at.pc; 2], |it| {
                it.misuse(codes::BARRIER_PHASE_OVERRUN, it.who(at), slot, &problem, help)
            });
        }
        let barrier = &mut self.mbarriers[slot];
        let (released, remote) =
            (std::mem::take(&mut barrier.released), barrier.released_remote.take());
        self.observe_phase(at, &released, remote.as_ref(), wait);
        let barrier = &mut self.mbarriers[slot];
        (barrier.released, barrier.released_remote) = (released, remote);
        true
    }

    /// A test that fails waits instead, until nothing else can happen. Then it times out.
    fn finish_test(&mut self, at: At, passed: Mask, offset: u32, slot: Option<usize>) -> Flow {
        let is_hasty =
            passed == 0 && self.random.as_mut().is_some_and(|random| random.below(4) == 0);
        // On hardware a held phase has ended, so a test of it can't fail.
        let is_held = slot.is_some_and(|slot| self.is_held(slot));
        let path = &mut self.warps[at.warp].paths[at.path];
        if passed == at.lanes {
            path.is_impatient = false;
        } else if passed == 0
            && (is_held
                || !(path.is_impatient || is_hasty)
                || self.polls_in_vain(at, offset.into()))
        {
            self.shed_idle_lanes(at);
            return self.park(at, Wait::Mbarrier(slot));
        }
        let warp = &mut self.warps[at.warp];
        warp.registers.set_predicate(at.results[0], at.lanes, passed);
        if passed != 0 {
            return Flow::Next;
        }
        warp.paths[at.path].pc += 1;
        Flow::Yield
    }
}
