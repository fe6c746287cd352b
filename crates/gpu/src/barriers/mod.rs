//! How each array of barriers maps onto the hardware's.

mod shortcuts;

use crate::fallback::Obstacle;
use crate::hardware::WARPS;
use crate::{Feature, Target};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Reach, root_of};
use smalti_ir::{Completion, EntitySet, Inst, Kernel, Level, Op, Type, Value, limits};

#[derive(Default)]
pub(crate) struct Barriers {
    led: EntitySet<Value>,
    counted: EntitySet<Value>,
    across_blocks: EntitySet<Value>,
    committed: EntitySet<Value>,
    named: FxHashMap<Value, (u32, u32)>,
    by_lanes: FxHashMap<Value, u32>,
    last_of_runs: EntitySet<Inst>,
}

impl Barriers {
    pub fn plan(kernel: &Kernel, reach: &Reach, target: Target) -> Result<Barriers, Diagnostic> {
        let mut barriers = Barriers::default();
        for inst in kernel.walk() {
            let op = kernel.op(inst);
            if matches!(*op, Op::Barriers { arrivals, .. } if arrivals * WARPS > limits::BARRIER_COUNT)
            {
                barriers.led.insert(kernel.result(inst));
            }
            for barrier in
                op.operands().into_iter().filter(|&it| matches!(kernel.ty(it), Type::Barrier(_)))
            {
                let root = root_of(kernel, barrier);
                let (is_led, counts_bytes, is_remote) = match op {
                    Op::Slice { .. } | Op::Wait { .. } | Op::Custom { .. } => continue,
                    Op::Arrive { block, .. } => {
                        (reach.level(inst) != Level::Thread, false, block.is_some())
                    }
                    Op::CopyIn { completion, sharing, .. } => (
                        true,
                        *completion == Completion::Bytes,
                        sharing.as_ref().is_some_and(|it| it.partition.is_some()),
                    ),
                    Op::ArriveExpectTx { .. } | Op::CompleteTx { .. } => (true, true, false),
                    _ => (
                        true,
                        false,
                        matches!(op, Op::TryCancel { .. } | Op::CommitMma { paired: true, .. }),
                    ),
                };
                barriers.led.extend(is_led.then_some(root));
                barriers.committed.extend(matches!(op, Op::CommitMma { .. }).then_some(root));
                barriers
                    .counted
                    .extend((counts_bytes && !target.has(Feature::ByteCounts)).then_some(root));
                barriers
                    .across_blocks
                    .extend((is_remote && kernel.cluster_size() > 1).then_some(root));
            }
        }
        barriers.check_inline_ptx(kernel, target)?;
        Ok(barriers)
    }

    /// The hardware's barrier of a counted array takes one arrival, so PTX would end its phase early.
    fn check_inline_ptx(&self, kernel: &Kernel, target: Target) -> Result<(), Diagnostic> {
        let takes_counted = |&inst: &_| {
            matches!(kernel.op(inst), Op::Ptx { operands, .. }
                if operands.iter().any(|&it| self.is_counted(root_of(kernel, it))))
        };
        let Some(inst) = kernel.walk().find(takes_counted) else { return Ok(()) };
        let Obstacle { cause, fix } = Obstacle::lacking(Feature::ByteCounts, target);
        let message = format!("inline PTX takes a barrier that counts bytes, but {cause}");
        Err(Diagnostic::error(codes::MISSING_FEATURE, message)
            .at(kernel.span_of(inst).clone())
            .with_help(format!("signal it only with `arrive` and `copy_async`, or {fix}")))
    }

    /// How many hardware arrivals make one of the language's. Where a barrier gets nothing but
    /// plain arrivals, each warp arrives for itself, and needs no warpgroup barrier to do so.
    /// A fast warp can't count twice in a slow one's place, because the language lets nobody arrive
    /// in a phase until the one before has been waited for.
    pub fn arrivals_per_thread(&self, root: Value) -> u32 {
        if self.led.contains(root) { 1 } else { WARPS }
    }

    /// If its arrival and wait are one `bar.sync`: that barrier's number, and its count of lanes.
    pub fn named_barrier(&self, root: Value) -> Option<(u32, u32)> {
        self.named.get(&root).copied()
    }

    /// If the lanes of its copies each arrive for themselves, how many such arrivals a phase takes.
    pub fn lane_arrivals(&self, root: Value) -> Option<u32> {
        self.by_lanes.get(&root).copied()
    }

    /// Whether the lanes of a copy on such an array arrive, and don't leave that to the next copy.
    pub fn ends_run(&self, copy: Inst) -> bool {
        self.last_of_runs.contains(copy)
    }

    /// Whether its arrivals and bytes are added up in a word of shared memory, because the hardware
    /// can't count bytes. Whoever makes that word complete is the barrier's one real arrival.
    pub fn is_counted(&self, root: Value) -> bool {
        self.counted.contains(root)
    }

    /// Whether it tells of MMAs into tensor memory.
    pub fn is_committed(&self, root: Value) -> bool {
        self.committed.contains(root)
    }

    /// Whether other blocks signal it, so that a wait must acquire from the whole cluster.
    pub fn is_across_blocks(&self, root: Value) -> bool {
        self.across_blocks.contains(root)
    }
}
