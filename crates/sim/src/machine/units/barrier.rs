//! Named barriers and the cluster barrier.

use super::convergence::Convergence;
use super::ordering::MemoryOrder;
use crate::lanes::{self, ALL, Row};
use crate::machine::context::named_slot;
use crate::machine::parts::barriers::{Barriers, ClusterBarrier};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::operands::Party;
use crate::machine::parts::warp::{Wait, Warp};
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Flow, Ran};
use crate::program::{BarrierKind, Op, Ordering, Scope};
use crate::recording::Until;
use crate::words::ranges;
use smalti_diag::codes;

unit! {
    BarrierUnit {
        warps: Warps<'s>,
        barriers: Barriers,
        findings: Findings<'s>,
    }
}

impl<'s> BarrierUnit<'_, 's> {
    /// Waits for all the warp's live lanes. None if the path is parked.
    fn gather_warp(
        &mut self,
        at: At<'s>,
        aligned: bool,
        alike: impl Fn(&Op) -> bool,
    ) -> Ran<Option<Party<'s>>> {
        if !aligned {
            return Ok(Convergence!(self).gather(at, ALL, alike));
        }
        if Convergence!(self).aligned(at)?.is_some() {
            return Ok(None);
        }
        let warp = &mut self.warps[at.warp];
        // A barrier doesn't wait for lanes that exit, so they may return early. But those that run
        // code which follows it have gone round it.
        let strayed = std::mem::take(&mut warp.strayed) & !warp.alive;
        if strayed != 0 && self.cx.setup.program.leads_to(at.pc, warp.stray_store) {
            return Err(self.cx.diverged(at, strayed, "go on without it"));
        }
        if strayed != 0 {
            let (name, lanes) = (self.cx.setup.mnemonic(at.pc), ranges(lanes::each(strayed)));
            let message = format!(
                "only part of a warp runs `{name}`: lanes {lanes} store and exit without it"
            );
            let help = "unless they are meant to return early, move it out of the condition";
            self.findings.warn(codes::DIVERGENT_COLLECTIVE, self.cx.who(at), message, help);
        }
        Ok(Some(Party::from_buf([at])))
    }

    fn barrier_operands(&self, at: At, counted: bool) -> Ran<(usize, Option<u32>)> {
        let (id, count) = (self.warps.uniform(at, 0)?, self.warps.uniform(at, 1)?);
        let message = if id > 15 {
            format!("there is no barrier {id}; they are numbered 0 to 15")
        } else if counted && (count == 0 || count % 32 != 0) {
            format!(
                "barrier {id} is told to wait for {count} lanes, which isn't a positive multiple of 32"
            )
        } else {
            return Ok((id as usize, counted.then_some(count)));
        };
        Err(self.cx.fault(codes::BARRIER_COUNT, at, message, "correct the operand"))
    }

    pub fn barrier(
        &mut self,
        at: At<'s>,
        kind: BarrierKind,
        aligned: bool,
        counted: bool,
    ) -> Ran<Flow> {
        let alike = |op: &Op| matches!(*op, Op::Barrier { kind: other, aligned: false, .. } if other == kind);
        let Some(party) = self.gather_warp(at, aligned, alike)? else {
            return Ok(Flow::Reschedule);
        };
        let (id, threads) = self.barrier_operands(at, counted)?;
        for &other in &party[1..] {
            if self.warps.uniform(other, 0)? as usize != id {
                return Err(self.cx.diverged(at, other.lanes, "wait at another barrier"));
            }
        }
        self.check_arrival(at, id, threads)?;
        self.findings
            .profile(|recorder| recorder.arrival(at.warp, Until::Named { block: at.block, id }));
        let (ayes, voters) = (self.warps.pooled_predicate(&party, 2), self.warps[at.warp].alive);
        let (barrier, warp) = (&mut self.barriers.named[at.block][id], &mut self.warps[at.warp]);
        if barrier.arrived == 0 {
            (barrier.threads, barrier.first_pc) = (threads, at.pc);
        }
        barrier.arrived |= 1 << (at.warp % self.cx.setup.warps_per_block);
        barrier.ayes += ayes.count_ones();
        barrier.voters += voters.count_ones();
        if self.cx.checks {
            let now = warp.tick();
            warp.view.release(ALL, now, &mut barrier.clock);
        }
        let flow = match kind {
            BarrierKind::Arrive => Convergence!(self).disperse(&party),
            _ => party
                .iter()
                .fold(Flow::Reschedule, |_, &at| self.warps.park(at, Wait::Barrier(id as u8))),
        };
        self.open_if_complete(at.block, id);
        Ok(flow)
    }

    fn check_arrival(&mut self, at: At, id: usize, threads: Option<u32>) -> Ran {
        let (barrier, warps) = (&self.barriers.named[at.block][id], self.cx.setup.warps_per_block);
        let [own, others] =
            [threads, barrier.threads].map(|threads| threads.unwrap_or(32 * warps as u32));
        if barrier.arrived != 0 && own != others {
            let message = format!(
                "warps disagree on how many lanes barrier {id} waits for: {own} or {others}"
            );
            let fault = self.cx.fault(
                codes::BARRIER_COUNT,
                at,
                message,
                "give both the same count, or use different barriers",
            );
            return Err(self.cx.setup.label(
                fault,
                barrier.first_pc,
                format!("waits for {others}"),
            ));
        }
        if lanes::has(barrier.arrived, at.warp % warps) {
            let message = format!("a warp arrives at barrier {id} twice before it completes");
            return Err(self.cx.fault(
                codes::BARRIER_PHASE_OVERRUN,
                at,
                message,
                "wait for the other warps between the two arrivals",
            ));
        }
        let view = &self.warps[at.warp].view;
        if self.cx.checks
            && view
                .clocks(ALL)
                .all(|clock| clock.phase(named_slot(at.block, id)) < barrier.generation)
        {
            let message = format!(
                "a warp arrives at barrier {id} without knowing that its last use is over, so it could be counted in that one"
            );
            let help =
                "give each group of warps a barrier of its own, or synchronise between the uses";
            self.findings.note_hazard([at.pc; 2], || {
                self.cx.fault(codes::BARRIER_PHASE_OVERRUN, at, message, help)
            });
        }
        Ok(())
    }

    pub fn open_if_complete(&mut self, block: usize, id: usize) {
        let warps = self.cx.warps_of(block);
        let live = self.warps[warps.clone()]
            .iter()
            .rev()
            .fold(0u32, |live, warp| live << 1 | u32::from(warp.alive != 0));
        let (state, barrier) = (&self.warps.blocks[block], &mut self.barriers.named[block][id]);
        let is_complete = barrier.threads.map_or(live & !barrier.arrived == 0, |threads| {
            barrier.arrived.count_ones() * 32 == threads
        });
        if barrier.arrived == 0 || !is_complete {
            return;
        }
        barrier.generation += 1;
        barrier.clock.learn_phase(named_slot(block, id), barrier.generation);
        if barrier.threads.is_none() && state.live_warps < warps.len() {
            barrier.clock.join(&state.departed);
        }
        let (program, mut passed) = (self.cx.setup.program, 0);
        for warp in &mut self.warps[warps.clone()] {
            let mut has_waited = false;
            for path in warp.paths.iter_mut().filter(|path| path.wait == Wait::Barrier(id as u8)) {
                let instr = &program.code[path.pc as usize];
                let (result, registers) = (program.operands_of(instr)[0], &mut warp.registers);
                let truth = |holds: bool| if holds { ALL } else { 0 };
                match instr.op {
                    Op::Barrier { kind: BarrierKind::Count, .. } => {
                        registers.set(result, path.lanes, &Row::splat(barrier.ayes))
                    }
                    Op::Barrier { kind: BarrierKind::And, .. } => registers.set_predicate(
                        result,
                        path.lanes,
                        truth(barrier.ayes == barrier.voters),
                    ),
                    Op::Barrier { kind: BarrierKind::Or, .. } => {
                        registers.set_predicate(result, path.lanes, truth(barrier.ayes > 0))
                    }
                    _ => {}
                }
                (path.pc, path.wait, has_waited) = (path.pc + 1, Wait::Ready, true);
            }
            passed |= u32::from(has_waited) << (warp.index - warps.start);
            if has_waited && self.cx.checks {
                warp.view_mut().replace(ALL, &barrier.clock);
            }
        }
        (barrier.arrived, barrier.ayes, barrier.voters) = (0, 0, 0);
        barrier.clock.clear();
        for warp in lanes::each(if self.findings.is_profiled() { passed } else { 0 }) {
            self.findings.profile(|recorder| {
                recorder.pass(self.warps, warps.start + warp, Until::Named { block, id }.into())
            });
        }
    }

    pub fn cluster_arrive(&mut self, at: At<'s>, release: bool, aligned: bool) -> Ran<Flow> {
        let alike = |op: &Op| matches!(op, Op::ClusterArrive { aligned: false, .. });
        let Some(party) = self.gather_warp(at, aligned, alike)? else {
            return Ok(Flow::Reschedule);
        };
        if self.warps[at.warp].cluster_arrival.replace(self.barriers.cluster.generation).is_some() {
            let message = "a warp arrives at the cluster barrier twice with no wait between";
            return Err(self.cx.fault(
                codes::BARRIER_PHASE_OVERRUN,
                at,
                message,
                "follow each `barrier.cluster.arrive` with a `barrier.cluster.wait`",
            ));
        }
        self.findings.profile(|recorder| {
            recorder.arrival(at.warp, Until::Cluster(self.barriers.cluster.generation))
        });
        let mut clock = std::mem::take(&mut self.barriers.cluster.gathering);
        let (all, ordering) =
            (At { lanes: ALL, ..at }, Ordering { release, ..Ordering::relaxed(Scope::Cluster) });
        MemoryOrder!(self).signal(all, ordering, Scope::Cluster, &mut clock);
        self.barriers.cluster.gathering = clock;
        if !release {
            let mut clocks = std::mem::take(&mut self.barriers.cluster.gathering_within);
            clocks.resize_with(self.cx.setup.blocks_per_cluster, || self.cx.new_clock());
            MemoryOrder!(self).signal(all, ordering, Scope::Cta, &mut clocks[at.block]);
            self.barriers.cluster.gathering_within = clocks;
        }
        let flow = Convergence!(self).disperse(&party);
        self.open_cluster_barrier_if_complete();
        Ok(flow)
    }

    pub fn open_cluster_barrier_if_complete(&mut self) {
        let barrier = &mut self.barriers.cluster;
        let has_arrived = |warp: &Warp| warp.cluster_arrival == Some(barrier.generation);
        if !self.warps.iter().any(has_arrived)
            || !self.warps.iter().all(|warp| warp.alive == 0 || has_arrived(warp))
        {
            return;
        }
        barrier.generation += 1;
        barrier.released.clone_from(&barrier.gathering);
        barrier.released_within.clone_from(&barrier.gathering_within);
        self.warps.blocks.iter().for_each(|block| barrier.released.join(&block.departed));
        self.warps.iter_mut().for_each(|warp| warp.wake(|wait| wait == Wait::ClusterBarrier));
    }

    pub fn cluster_wait(&mut self, at: At<'s>, aligned: bool) -> Ran<Flow> {
        if self.warps[at.warp]
            .cluster_arrival
            .is_none_or(|arrival| arrival == self.barriers.cluster.generation)
        {
            self.warps.shed_idle_lanes(at);
            return Ok(self.warps.park(at, Wait::ClusterBarrier));
        }
        let alike = |op: &Op| matches!(op, Op::ClusterWait { aligned: false });
        let Some(party) = self.gather_warp(at, aligned, alike)? else {
            return Ok(Flow::Reschedule);
        };
        self.findings.profile(|recorder| {
            recorder.pass(
                self.warps,
                at.warp,
                Until::Cluster(self.barriers.cluster.generation - 1).into(),
            )
        });
        let warp = &mut self.warps[at.warp];
        warp.cluster_arrival = None;
        if self.cx.checks {
            let ClusterBarrier { released, released_within, .. } = &self.barriers.cluster;
            for released in released_within.get(at.block).into_iter().chain([released]) {
                warp.view_mut().update(ALL, |clock| clock.join(released));
            }
        }
        Ok(Convergence!(self).disperse(&party))
    }
}
