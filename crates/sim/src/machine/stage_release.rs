//! One thread's release of a pipeline stage for its whole warpgroup.
//!
//! By the manual, `wgmma.wait_group` waits for the executing warp's part of a `wgmma`. CUTLASS takes
//! it to wait for all four parts: one thread then arrives on the mbarrier that lets TMA refill the stage.
//!
//! So a phase that such an arrival counts for ends only once all four warps have run that `wgmma`,
//! and passes on [`Stream::ReleasedWgmma`] for each. That excuses two things, with a pedantic
//! warning: a copy that overwrites the operands, and the next phase of a barrier on which the warps
//! waited before the `wgmma`. Where every warp arrives for itself, this changes nothing. If the
//! kernel could tell that the phase is being held, it ends at once, and excuses nothing.

use super::{Cluster, Ran};
use crate::lanes::ALL;
use crate::order::{Epoch, Stream};
use crate::program::Group;
use std::collections::VecDeque;
use std::ops::Range;

/// A warp that is more `wgmma`s than this ahead of the one that arrives gets no excuse.
const REMEMBERED: usize = 1024;

/// A warp's `wgmma`s. The nth is the same instruction in each warp of a warpgroup.
#[derive(Default)]
pub struct WgmmaCount {
    issued: usize,
    awaited: usize,
    /// When the latest were issued.
    times: VecDeque<u32>,
}

impl WgmmaCount {
    pub fn issue(&mut self, time: u32) {
        if self.times.len() == REMEMBERED {
            self.times.pop_front();
        }
        self.times.push_back(time);
        self.issued += 1;
    }

    pub fn wait_through(&mut self, time: u32) {
        if let covered @ 1.. = self.times.partition_point(|&issue| issue <= time) {
            self.awaited = self.awaited.max(self.issued - self.times.len() + covered);
        }
    }

    /// Of the `count`th, which has been issued.
    fn time_of(&self, count: usize) -> Option<u32> {
        Some(self.times[self.times.len().checked_sub(self.issued - count + 1)?])
    }
}

/// An arrival by a warp that had waited for the first `count` of its warpgroup's `wgmma`s.
pub struct StageRelease {
    warps: Range<usize>,
    count: usize,
}

impl Cluster<'_> {
    /// `warp` makes a releasing arrival on the mbarrier in `slot`.
    pub(super) fn release_stage(&mut self, warp: usize, slot: usize) {
        let count = self.warps[warp].wgmmas.awaited;
        if count == 0 {
            return;
        }
        let first = warp - warp % self.setup.warps_per_block % 4;
        let releases = &mut self.mbarriers[slot].stage_releases;
        match releases.iter_mut().find(|it| it.warps.start == first) {
            Some(release) => release.count = release.count.max(count),
            None => releases.push(StageRelease { warps: first..first + 4, count }),
        }
    }

    /// A warp that the present phase's arrivals spoke for, and that has yet to issue their `wgmma`.
    pub(super) fn lagging_warp(&self, slot: usize) -> Option<usize> {
        self.mbarriers[slot].stage_releases.iter().find_map(|release| {
            release.warps.clone().find(|&warp| self.warps[warp].wgmmas.issued < release.count)
        })
    }

    /// Finishes the `wgmma`s that the present phase's arrivals spoke for. No warp may be lagging.
    pub(super) fn finish_stage_releases(&mut self, slot: usize) -> Ran {
        while let Some(StageRelease { warps, count }) = self.mbarriers[slot].stage_releases.pop() {
            for warp in warps {
                let Some(time) = self.warps[warp].wgmmas.time_of(count) else { continue };
                self.land_through(warp, Group::Wgmma as usize, time)?;
                let epoch = Epoch::new(Stream::ReleasedWgmma, warp, time);
                self.mbarriers[slot].gathering.learn(epoch, ALL);
            }
        }
        Ok(())
    }

    pub(super) fn is_held(&self, slot: usize) -> bool {
        self.held_phases.iter().any(|&(_, held)| held == slot)
    }

    /// Ends the phase of the mbarrier in `slot`, if it is held.
    pub(super) fn give_up_hold(&mut self, slot: usize) {
        if let Some(index) = self.held_phases.iter().position(|&(_, held)| held == slot) {
            let (who, _) = self.held_phases.remove(index);
            self.mbarriers[slot].stage_releases.clear();
            self.end_phase(who, slot);
        }
    }

    /// After a `wgmma`: ends the phases that lacked only that.
    pub(super) fn end_held_phases(&mut self) -> Ran {
        let held = std::mem::take(&mut self.held_phases);
        held.into_iter().try_for_each(|(who, slot)| self.end_phase_if_complete(who, slot))
    }
}
