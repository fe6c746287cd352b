//! The ends of threads, warps and blocks.

use super::barrier::BarrierUnit;
use super::deliver::Deliveries;
use super::landing::Landing;
use crate::machine::parts::barriers::Barriers;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::Global;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::queues::Queues;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::tensor_memory::TensorMemory;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warpgroups::Warpgroups;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::math::product::Multiplier;
use crate::random::Random;
use crate::shadow::Event;
use crate::words::Who;
use smalti_diag::{Diagnostic, codes};
use std::collections::VecDeque;

unit! {
    Exit {
        warps: Warps<'s>,
        warpgroups: Warpgroups<'s>,
        barriers: Barriers,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        tensor: [TensorMemory],
        global: Global<'s>,
        queues: Queues,
        flights: VecDeque<Delivery>,
        multiplier: Multiplier,
        tally: Tally,
        random: Option<Random>,
        findings: Findings<'s>,
        bytes: Vec<u8>,
    }
}

impl Exit<'_, '_> {
    pub fn exit(&mut self, at: At, arrays: &Arrays) -> Ran<Flow> {
        self.warps.shed_idle_lanes(at);
        let warp = &mut self.warps[at.warp];
        warp.paths.remove(at.path);
        warp.alive &= !at.lanes;
        warp.wake(|wait| matches!(wait, Wait::Lanes(_)));
        if warp.alive != 0 {
            return Ok(Flow::Reschedule);
        }
        if self.cx.checks {
            self.warps.note_departure(at.warp);
        }
        let drained = Landing!(self).drain(at.warp);
        let is_last = self.warps.blocks[at.block].live_warps == 1;
        let ended = if is_last { self.end_block(at.block, arrays) } else { Ok(()) };
        self.warps.blocks[at.block].live_warps -= 1;
        for id in 0..16 {
            if self.barriers.named[at.block][id].arrived != 0 {
                BarrierUnit!(self).open_if_complete(at.block, id);
            }
        }
        if self.warps.iter().any(|warp| warp.cluster_arrival.is_some()) {
            BarrierUnit!(self).open_cluster_barrier_if_complete();
        }
        drained.and(ended).map(|()| Flow::Reschedule)
    }

    fn end_block(&mut self, rank: usize, arrays: &Arrays) -> Ran {
        Deliveries!(self).land_deliveries_of(rank, arrays)?;
        if let Some(fault) = self.warpgroups.skipped_by_exit(self.warps, rank) {
            return Err(fault);
        }
        let departed = &self.warps.blocks[rank].departed;
        let is_unfinished = |it: &&Event| it.lanes & !departed.known(it.epoch) != 0;
        let stores = self.warps[self.cx.warps_of(rank)].iter().flat_map(|warp| &warp.stores);
        let stores = stores.filter(|_| self.cx.setup.pedantic).filter(is_unfinished);
        let stores: Vec<Who> = stores.map(|event| self.cx.author(event)).collect();
        let visitors =
            self.shared[rank].visitors.iter().filter(|_| self.cx.checks).filter(is_unfinished);
        for event in visitors.cloned().collect::<Vec<_>>() {
            self.findings.peer_not_running(
                rank,
                &event,
                "with nothing to keep that block from ending first",
            )?;
        }
        if let Some((columns, pc)) = self.tensor[rank].allocations.first() {
            let message = format!(
                "{} ends with {} columns of tensor memory still allocated",
                self.cx.setup.block_name(self.cx.index, rank),
                columns.len()
            );
            let fault = Diagnostic::error(codes::TENSOR_MEMORY_MISUSE, message)
                .with_help("run `tcgen05.dealloc` before the kernel ends");
            return Err(self.cx.setup.label(fault, *pc, "allocated here"));
        }
        if !self.cx.setup.pedantic {
            return Ok(());
        }
        for who in stores {
            let message = "a bulk store may still be reading shared memory when its block ends";
            self.findings.warn(
                codes::PEDANTIC_UNFINISHED_AT_EXIT,
                who,
                message,
                "commit it, and run `cp.async.bulk.wait_group.read 0` before the end",
            );
        }
        for (offset, slot) in self.mbarriers.by_offset[rank].clone() {
            if let Some(who) = self.mbarriers[slot].unwaited {
                let message = format!(
                    "nothing waits for phase {} of {}",
                    self.mbarriers[slot].phase() - 1,
                    self.cx.mbarrier_name(rank, offset)
                );
                self.findings.warn(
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
