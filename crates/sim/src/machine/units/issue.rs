//! Puts an asynchronous operation in its warp's queue.

use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::queues::{Queued, Queues};
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Flow};
use crate::program::Group;
use crate::recording::Until;

unit! {
    Issue {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        queues: Queues,
        findings: Findings<'s>,
    }
}

impl<'s> Issue<'_, 's> {
    /// The tensor core's queue has no group.
    pub fn enqueue(&mut self, warp: usize, group: Option<Group>, time: u32, operation: Queued) {
        self.findings.profile(|recorder| match operation {
            Queued::Tensor(_) => recorder.product(self.warps, warp, Until::Group(None)),
            Queued::Signal { slot, .. } => {
                recorder.signal(warp, group, self.mbarriers.present_phase(slot))
            }
            _ => {}
        });
        self.queues.push(warp, group, time, operation);
    }

    pub fn commit_group(&mut self, at: At, group: Group) -> Flow {
        self.findings.profile(|recorder| recorder.commit(at.warp));
        self.queues.commit(at.warp, group, at.lanes, self.warps[at.warp].tick());
        Flow::Next
    }
}
