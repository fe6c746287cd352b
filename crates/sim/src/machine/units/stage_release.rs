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

use super::wgmma_product::WgmmaProducts;
use crate::lanes::ALL;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::{Mbarriers, StageRelease};
use crate::machine::parts::queues::Queues;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::warps::Warps;
use crate::math::product::Multiplier;
use crate::order::{Epoch, Stream};

unit! {
    StageReleases {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        queues: Queues,
        multiplier: Multiplier,
        findings: Findings<'s>,
    }
}

impl<'s> StageReleases<'_, 's> {
    /// `warp` makes a releasing arrival on the mbarrier in `slot`.
    pub fn release_stage(&mut self, warp: usize, slot: usize) {
        let count = self.warps[warp].wgmmas.awaited;
        if count == 0 {
            return;
        }
        let first = warp - warp % self.cx.setup.warps_per_block % 4;
        let releases = &mut self.mbarriers[slot].stage_releases;
        match releases.iter_mut().find(|it| it.warps.start == first) {
            Some(release) => release.count = release.count.max(count),
            None => releases.push(StageRelease { warps: first..first + 4, count }),
        }
    }

    /// A warp that the present phase's arrivals spoke for, and that has yet to issue their `wgmma`.
    pub fn lagging_warp(&self, slot: usize) -> Option<usize> {
        self.mbarriers[slot].stage_releases.iter().find_map(|release| {
            release.warps.clone().find(|&warp| self.warps[warp].wgmmas.issued < release.count)
        })
    }

    /// Finishes the `wgmma`s that the present phase's arrivals spoke for. No warp may be lagging.
    pub fn finish_stage_releases(&mut self, slot: usize) {
        while let Some(StageRelease { warps, count }) = self.mbarriers[slot].stage_releases.pop() {
            for warp in warps {
                let Some(time) = self.warps[warp].wgmmas.time_of(count) else { continue };
                WgmmaProducts!(self).land_wgmmas_through(warp, time);
                let epoch = Epoch::new(Stream::ReleasedWgmma, warp, time);
                self.mbarriers[slot].gathering.learn(epoch, ALL);
            }
        }
    }
}
