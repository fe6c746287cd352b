//! Changes an mbarrier's counts, and ends its phases.

use super::early_arrival::EarlyArrivals;
use super::ordering::ANY_ACQUIRE;
use super::stage_release::StageReleases;
use crate::lanes::{self, Mask};
use crate::machine::context::Issuer;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::{Change, MOST, Mbarrier, Mbarriers};
use crate::machine::parts::queues::Queues;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::step::Ran;
use crate::math::product::Multiplier;
use crate::order::{Epoch, Stream, View};
use crate::report::RELEASE_FROM_EACH_WARP;
use crate::words::{Who, plural};
use smalti_diag::{Cause, codes};

unit! {
    Phases {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        queues: Queues,
        multiplier: Multiplier,
        tally: Tally,
        findings: Findings<'s>,
    }
}

impl<'s> Phases<'_, 's> {
    /// An asynchronous operation signals a barrier. It passes on none of its issuer's accesses,
    /// only the completion of those `done`.
    pub fn signal_later(
        &mut self,
        issuer: &Issuer,
        slot: usize,
        change: Change,
        done: Option<(Epoch, Mask)>,
    ) -> Ran {
        self.mbarriers.check_alive(issuer.who, slot)?;
        self.give_up_hold(slot);
        let block = issuer.who.warp / self.cx.setup.warps_per_block;
        let (warps, is_own) = (self.cx.warps_of(block), self.mbarriers[slot].block == block);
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

    pub fn change(&mut self, who: Who, view: &View, slot: usize, change: Change) -> Ran {
        let barrier = &self.mbarriers[slot];
        let (block, phase) = (barrier.block, barrier.phase());
        if self.warps.blocks[block].live_warps == 0
            && block != who.warp / self.cx.setup.warps_per_block
        {
            let message = format!(
                "{} is signalled after its block has ended",
                self.cx.mbarrier_name(block, barrier.offset)
            );
            self.findings.warn(
                codes::PEDANTIC_UNFINISHED_AT_EXIT,
                who,
                message,
                "keep the block alive until its barriers' last phases end",
            );
            return Ok(());
        }
        if self.cx.checks {
            EarlyArrivals!(self).check_signal_order(who, view, slot, change);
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
                .mbarriers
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
            return Err(self.mbarriers.misuse(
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

    fn end_phase_if_complete(&mut self, who: Who, slot: usize) -> Ran {
        let Mbarrier { pending: 0, bytes: 0, .. } = self.mbarriers[slot] else {
            return Ok(());
        };
        if StageReleases!(self).lagging_warp(slot).is_some() {
            self.mbarriers.held.push((who, slot));
            return Ok(());
        }
        StageReleases!(self).finish_stage_releases(slot);
        self.end_phase(who, slot);
        Ok(())
    }

    fn end_phase(&mut self, who: Who, slot: usize) {
        let block = self.mbarriers[slot].block;
        EarlyArrivals!(self).check_early_arrival(slot);
        self.tally.changes += 1;
        let (phase_slot, barrier) = (self.cx.phase_slot(slot), &mut self.mbarriers[slot]);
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
        self.warps.wake_block(block, |wait| {
            wait == Wait::Mbarrier(Some(slot)) || wait == Wait::Mbarrier(None)
        });
        self.check_watchers(who, slot);
        self.check_raisers(slot);
    }

    /// A phase has just ended. Something that it waited for must have followed each raise of its count.
    fn check_raisers(&mut self, slot: usize) {
        let barrier = &self.mbarriers[slot];
        let is_late = |(raiser, time): &&(Who, u32)| {
            barrier.released.phase(self.cx.wait_slot(raiser.warp)) < *time
        };
        if let Some(&(raiser, _)) = barrier.raisers.iter().find(is_late) {
            let phase = barrier.phase() - 1;
            let problem = format!("could come after phase {phase} has ended without its copies");
            let help = "arrive after it, in this lane or in one that is synchronised with it; or use `.noinc`, and count it in `mbarrier.init`";
            self.findings.note_hazard([raiser.pc; 2], || {
                self.mbarriers.misuse(codes::BARRIER_PHASE_OVERRUN, raiser, slot, &problem, help)
            });
        }
        self.mbarriers[slot].raisers.clear();
    }

    /// `who` has just ended a phase, which flips the parity back for those who saw the one before.
    fn check_watchers(&mut self, who: Who, slot: usize) {
        let barrier = &self.mbarriers[slot];
        let is_late = |(watcher, time): &&(Who, u32)| {
            barrier.released.phase(self.cx.wait_slot(watcher.warp)) < *time
        };
        let is_released = |(watcher, time): &&(Who, u32)| {
            barrier.released.known(Epoch::new(Stream::ReleasedWgmma, watcher.warp, *time)) != 0
        };
        let late = || barrier.watchers.iter().filter(is_late);
        let overtaken: Vec<Who> = late().filter(|it| !is_released(it)).map(|it| it.0).collect();
        let (excused, phase) =
            (late().next().filter(|_| overtaken.is_empty()).map(|it| it.0), barrier.phase() - 1);
        for watcher in overtaken {
            self.findings.note_hazard([watcher.pc, who.pc], || {
            let problem = format!(
                "could come after phase {phase} has ended, and would then miss the parity that it waits for"
            );
            let help = "let only the lanes that hold up the next phase wait, or synchronise the others with them after the wait";
            let fault = self.mbarriers.misuse(codes::BARRIER_PHASE_OVERRUN, watcher, slot, &problem, help);
            let text = format!("{} ends phase {phase} here", self.cx.setup.lanes_name(who));
            self.cx.setup.label(fault, who.pc, text)
            });
        }
        if let Some(watcher) = excused {
            let message = "only another warp's `wgmma.wait_group` orders this wait before the next phase's end";
            self.findings.warn(
                codes::PEDANTIC_MISSING_FENCE,
                watcher,
                message,
                RELEASE_FROM_EACH_WARP,
            );
        }
        self.mbarriers[slot].watchers.clear();
    }

    /// Ends the phase of the mbarrier in `slot`, if it is held.
    pub fn give_up_hold(&mut self, slot: usize) {
        if let Some(index) = self.mbarriers.held.iter().position(|&(_, held)| held == slot) {
            let (who, _) = self.mbarriers.held.remove(index);
            self.mbarriers[slot].stage_releases.clear();
            self.end_phase(who, slot);
        }
    }

    /// After a `wgmma`: ends the phases that lacked only that.
    pub fn end_held_phases(&mut self) -> Ran {
        let held = std::mem::take(&mut self.mbarriers.held);
        held.into_iter().try_for_each(|(who, slot)| self.end_phase_if_complete(who, slot))
    }
}
