//! Threads that only wait for barriers and start TMA copies, as a pipeline's loader does.
//!
//! The leader lane of such a warpgroup does all its work. If no other lane ever waits or arrives,
//! none can miss a phase, and no `bar.sync` is needed. So the leader runs alone, from some
//! operation to the end of its region. A thread that starts no copy there has nothing to gain.

use crate::{Feature, Plan};
use smalti_ir::analysis::root_of;
use smalti_ir::{EntitySet, Inst, Op, Region, Type};

#[derive(Default)]
pub(super) struct LeaderOnly {
    /// The operations at which a leader goes on alone.
    pub starts: EntitySet<Inst>,
    /// All that it then runs.
    pub covered: EntitySet<Inst>,
}

impl LeaderOnly {
    pub fn of(plan: &Plan) -> LeaderOnly {
        let (kernel, mut all) = (&plan.kernel, LeaderOnly::default());
        for thread in (0..kernel.threads).filter(|_| plan.target.has(Feature::Tma)) {
            let found = Finder { plan, thread }.region(kernel.body());
            let Some(Found { strays: false, tails, .. }) = found else { continue };
            let own = tails.iter().copied().flatten().copied();
            let regions = own.clone().flat_map(|inst| kernel.op(inst).regions());
            let covered: Vec<_> =
                own.chain(regions.flat_map(|region| kernel.walk_region(region))).collect();
            // Each copy that a leader can run alone is by TMA.
            let copies = |&it: &_| matches!(kernel.op(it), Op::CopyIn { .. } | Op::CopyOut { .. });
            if covered.iter().any(copies) {
                all.starts.extend(tails.iter().map(|tail| tail[0]));
                all.covered.extend(covered);
            }
        }
        all
    }
}

#[derive(Clone, Copy)]
struct Finder<'a> {
    plan: &'a Plan,
    thread: u32,
}

#[derive(Default)]
struct Found<'a> {
    /// Whether the leader could run all of it alone.
    suits_leader: bool,
    /// Whether it waits or arrives.
    synchronizes: bool,
    /// Whether some wait or arrival is in none of `tails`.
    strays: bool,
    /// The ends of regions that the leader takes.
    tails: Vec<&'a [Inst]>,
}

impl<'a> Finder<'a> {
    /// The leader takes the longest end of it that it can run alone, unless the other lanes need what
    /// it yields. `None` if the thread has work for them.
    fn region(self, region: Region) -> Option<Found<'a>> {
        let (insts, may_start) =
            (self.plan.kernel.insts(region), self.plan.kernel.yields(region).is_empty());
        let parts: Vec<_> = insts.iter().map(|&inst| self.inst(inst)).collect::<Option<_>>()?;
        let first = parts.iter().rposition(|part| !part.suits_leader).map_or(0, |last| last + 1);
        let is_taken = may_start && parts[first..].iter().any(|part| part.synchronizes);
        let mut all = Found { suits_leader: first == 0, ..Found::default() };
        for (at, part) in parts.into_iter().enumerate() {
            all.synchronizes |= part.synchronizes;
            if !is_taken || at < first {
                all.strays |= part.strays;
                all.tails.extend(part.tails);
            }
        }
        all.tails.extend(is_taken.then(|| &insts[first..]));
        Some(all)
    }

    fn inst(self, inst: Inst) -> Option<Found<'a>> {
        let Plan { kernel, reach, copies, barriers, .. } = self.plan;
        if !reach.threads(inst).contains(self.thread) {
            return Some(Found::default());
        }
        let op = kernel.op(inst);
        let is_tile =
            |&it: &_| matches!(kernel.ty(it), Type::Tile(array) if !array.shape.is_empty());
        let mut found = Found {
            suits_leader: reach.threads(inst).len() == 1
                && !kernel.results(inst).iter().any(is_tile),
            ..Found::default()
        };
        match *op {
            Op::Wait { barrier } | Op::Arrive { barrier, .. }
                if barriers.named_barrier(root_of(kernel, barrier)).is_none() =>
            {
                (found.synchronizes, found.strays) = (true, true)
            }
            Op::CopyIn { rows: None, .. } | Op::CopyOut { .. } if copies.is_by_tma(inst) => {}
            Op::For { .. } | Op::While { .. } | Op::If { .. } | Op::Scope { .. } => {
                for region in op.regions() {
                    let inner = self.region(region)?;
                    // All lanes meet between two blocks of a run-time grid.
                    found.suits_leader &= inner.suits_leader && self.plan.repeated != Some(region);
                    found.synchronizes |= inner.synchronizes;
                    found.strays |= inner.strays;
                    found.tails.extend(inner.tails);
                }
            }
            Op::Load { source } if kernel.is_input(root_of(kernel, source)) => {}
            Op::ArriveExpectTx { .. }
            | Op::CompleteTx { .. }
            | Op::Prefetch { .. }
            | Op::CommitCopies
            | Op::WaitCopyOut { .. }
            | Op::CommitSmem
            | Op::Smem { .. }
            | Op::Forget { .. }
            | Op::Barriers { .. }
            | Op::Yield { .. } => {}
            Op::SetRegisters { .. } | Op::Tmem { .. } => found.suits_leader = false,
            Op::Promise { x, .. } => found.suits_leader &= !is_tile(&x),
            _ if op.is_pure() => found.suits_leader &= !op.rearranges(),
            _ => return None,
        }
        Some(found)
    }
}
