//! The ends of threads, warps and blocks.

use super::warp::Wait;
use super::{Arrays, At, Cluster, Flow, Ran};
use crate::lanes::ALL;
use crate::report::Who;
use crate::shadow::Event;
use smalti_diag::{Diagnostic, codes};

impl Cluster<'_> {
    pub(super) fn exit(&mut self, at: At, arrays: &Arrays) -> Ran<Flow> {
        self.shed_idle_lanes(at);
        let warp = &mut self.warps[at.warp];
        warp.paths.remove(at.path);
        warp.alive &= !at.lanes;
        warp.wake(|wait| matches!(wait, Wait::Lanes(_)));
        if warp.alive != 0 {
            return Ok(Flow::Reschedule);
        }
        if self.checks {
            warp.view.release(ALL, warp.time, &mut self.blocks[at.block].departed);
        }
        let drained = self.drain(at.warp);
        let is_last = self.blocks[at.block].live_warps == 1;
        let ended = if is_last { self.end_block(at.block, arrays) } else { Ok(()) };
        self.blocks[at.block].live_warps -= 1;
        for id in 0..16 {
            if self.blocks[at.block].barriers[id].arrived != 0 {
                self.open_if_complete(at.block, id);
            }
        }
        if self.warps.iter().any(|warp| warp.cluster_arrival.is_some()) {
            self.open_cluster_barrier_if_complete();
        }
        drained.and(ended).map(|()| Flow::Reschedule)
    }

    fn end_block(&mut self, rank: usize, arrays: &Arrays) -> Ran {
        self.land_deliveries_of(rank, arrays)?;
        if let Some(fault) = self.skipped_by_exit(rank) {
            return Err(fault);
        }
        let block = &self.blocks[rank];
        let is_unfinished = |it: &&Event| it.lanes & !block.departed.known(it.epoch) != 0;
        let stores = self.warps[self.warps_of(rank)].iter().flat_map(|warp| &warp.stores);
        let stores = stores.filter(|_| self.setup.pedantic).filter(is_unfinished);
        let stores: Vec<Who> = stores.map(|event| self.author(event)).collect();
        let visitors = block.visitors.iter().filter(|_| self.checks).filter(is_unfinished);
        for event in visitors.cloned().collect::<Vec<_>>() {
            self.peer_not_running(
                rank,
                &event,
                "with nothing to keep that block from ending first",
            )?;
        }
        if let Some((columns, pc)) = self.blocks[rank].tensor.allocations.first() {
            let message = format!(
                "{} ends with {} columns of tensor memory still allocated",
                self.setup.block_name(self.index, rank),
                columns.len()
            );
            let fault = Diagnostic::error(codes::TENSOR_MEMORY_MISUSE, message)
                .with_help("run `tcgen05.dealloc` before the kernel ends");
            return Err(self.setup.label(fault, *pc, "allocated here"));
        }
        if !self.setup.pedantic {
            return Ok(());
        }
        for who in stores {
            let message = "a bulk store may still be reading shared memory when its block ends";
            self.warn(
                codes::PEDANTIC_UNFINISHED_AT_EXIT,
                who,
                message,
                "commit it, and run `cp.async.bulk.wait_group.read 0` before the end",
            );
        }
        for (offset, slot) in self.blocks[rank].mbarriers.clone() {
            if let Some(who) = self.mbarriers[slot].unwaited {
                let message = format!(
                    "nothing waits for phase {} of {}",
                    self.mbarriers[slot].phase() - 1,
                    self.mbarrier_name(rank, offset)
                );
                self.warn(
                    codes::PEDANTIC_UNFINISHED_AT_EXIT,
                    who,
                    message,
                    "wait for the last phase, or leave out the arrivals that end it",
                );
            }
        }
        Ok(())
    }
}
