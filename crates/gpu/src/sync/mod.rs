//! Keeps the promise that a warpgroup behaves as one thread.
//!
//! Its four warps drift apart, and one *leader* lane issues its copies and most arrivals. So a
//! warpgroup barrier is needed
//!
//! - between two accesses, one a write, that may touch an element from different lanes;
//! - before the leader tells anyone that the thread has got this far, while other warps may still
//!   be accessing memory, or may not have seen a phase that the signal lets someone replace;
//! - before lanes touch memory that only the leader has seen a copy finish with;
//! - between a proxy fence and the copy or MMA that relies on every lane's fence.
//!
//! A forward analysis tracks what has happened since the last barrier, and adds one only there. In a
//! `warp_map` the same holds of a warp and its lanes.

mod access;
mod flow;
mod leader_only;
mod mma_waits;
mod pending;

use crate::copies::{Method, global_side};
use crate::{Feature, Plan};
use access::Access;
use flow::State;
use leader_only::LeaderOnly;
use mma_waits::MmaWaits;
use pending::{Lanes, Pending, Warps};
use smalti_ir::analysis::{allocation_of, root_of};
use smalti_ir::effects::{Effects, MemoryAccess, Proxy, Until};
use smalti_ir::{EntitySet, Inst, Kernel, Op, Region, SecondaryMap, Space, Value};

pub(crate) struct Synchronization {
    barrier_before: EntitySet<Inst>,
    warp_sync_before: EntitySet<Inst>,
    leader_only: LeaderOnly,
    /// Whether a proxy fence has to cover more than the block's own shared memory: a parameter that
    /// both TMA and ordinary accesses use, or another block's memory.
    pub fences_every_space: bool,
    /// Whether all that a barrier could order between blocks is in the arriving block's shared memory.
    pub orders_only_shared: bool,
    pub mma_waits: MmaWaits,
}

impl Synchronization {
    pub fn of(plan: &Plan) -> Synchronization {
        let kernel = &plan.kernel;
        let root = |value| allocation_of(kernel, value);
        let has_wgmma = plan.target.has(Feature::Wgmma);
        let mut mma_reads = Pending::default();
        let mut stores: SecondaryMap<Value, Vec<Inst>> = SecondaryMap::new();
        let (mut ordinary, mut by_tma, mut has_peers) = (EntitySet::new(), Vec::new(), false);
        for inst in kernel.walk() {
            let op = kernel.op(inst);
            has_peers |= matches!(op, Op::Peer { .. });
            for access in memory_accesses(kernel, op) {
                let root = root(access.reference);
                match access.proxy {
                    Proxy::Generic => {
                        ordinary.insert(root);
                        stores[root].extend(access.may_write().then_some(inst));
                    }
                    Proxy::TensorCores if has_wgmma && !access.may_write() => {
                        mma_reads.add(Access::anywhere(root, false))
                    }
                    Proxy::TensorCores | Proxy::CopyEngine => {}
                }
            }
            by_tma
                .extend(global_side(kernel, op).filter(|_| plan.copies.is_by_tma(inst)).map(root));
        }
        let is_mixed = |root| ordinary.contains(root) && !kernel.is_input(root);
        let result = Synchronization {
            barrier_before: EntitySet::new(),
            warp_sync_before: EntitySet::new(),
            leader_only: LeaderOnly::of(plan),
            fences_every_space: has_peers || by_tma.into_iter().any(is_mixed),
            orders_only_shared: kernel.walk().all(|inst| stays_in_block(plan, inst)),
            mma_waits: if has_wgmma {
                MmaWaits::of(kernel, &plan.reach)
            } else {
                MmaWaits::default()
            },
        };
        let mut analysis = Analysis { plan, result, mma_reads, stores };
        flow::run(kernel, &plan.reach, &mut analysis);
        analysis.result
    }

    /// Whether the warpgroup runs a `bar.sync` before the operation.
    pub fn has_barrier_before(&self, inst: Inst) -> bool {
        self.barrier_before.contains(inst)
    }

    /// Whether the leader runs alone, from the operation to the end of its region.
    pub fn starts_leader_only(&self, inst: Inst) -> bool {
        self.leader_only.starts.contains(inst)
    }

    /// Whether a warp's lanes synchronise before one of them arrives for all.
    pub fn has_warp_sync_before(&self, inst: Inst) -> bool {
        self.warp_sync_before.contains(inst)
    }
}

struct Analysis<'a> {
    plan: &'a Plan,
    result: Synchronization,
    /// What an MMA that has just been waited for may have read.
    mma_reads: Pending,
    /// The stores to each root.
    stores: SecondaryMap<Value, Vec<Inst>>,
}

impl flow::Analysis for Analysis<'_> {
    type State = Pending;

    fn step(&mut self, inst: Inst, pending: &mut Pending) {
        // The other lanes skip it, so they can't sync there, and what is pending stays so.
        if self.result.leader_only.covered.contains(inst) {
            return;
        }
        let accesses = Access::of(self.plan, inst);
        if self.result.barrier_before.contains(inst) || self.needs_barrier(inst, &accesses, pending)
        {
            self.result.barrier_before.insert(inst);
            *pending = Pending::default();
        }
        if !accesses.is_empty() {
            pending.lanes |= Lanes::UNORDERED;
        }
        accesses.into_iter().for_each(|access| pending.add(access));
        self.apply(inst, pending);
    }

    fn enter_warps(&mut self, pending: &mut Pending) {
        // An earlier `warp_map` may have used the warp's scratch space.
        pending.warps |= Warps::READ_SCRATCH;
        pending.warps -= Warps::LOOSE;
    }

    fn end_region(&mut self, region: Region, pending: &mut Pending) {
        if self.result.mma_waits.at_end.contains_key(&region) {
            pending.merge(&self.mma_reads);
        }
    }

    fn next_round(&mut self, pending: &mut Pending) {
        pending.accesses.iter_mut().for_each(Access::forget_view);
    }
}

impl Analysis<'_> {
    fn needs_barrier(&self, inst: Inst, accesses: &[Access], pending: &Pending) -> bool {
        let (kernel, copies) = (&self.plan.kernel, &self.plan.copies);
        if pending.has(Warps::READ_SCRATCH) && self.plan.routes.scratch_bytes(inst).is_some() {
            return true;
        }
        if !accesses.is_empty() {
            let conflicts =
                |earlier: &Access| accesses.iter().any(|access| earlier.conflicts_with(access));
            return pending.has(Warps::BEHIND_LEADER) || pending.accesses.iter().any(conflicts);
        }
        let op = kernel.op(inst);
        let is_touched =
            |access: &MemoryAccess| pending.touches(allocation_of(kernel, access.reference));
        let touches = || memory_accesses(kernel, op).any(|access| is_touched(&access));
        match *op {
            // What the first round needs is then not repeated in every other.
            Op::For { body, .. } | Op::While { body, .. } => {
                let first =
                    kernel.insts(body).iter().copied().find(|&inner| !kernel.op(inner).is_inert());
                first.is_some_and(|first| {
                    self.needs_barrier(first, &Access::of(self.plan, first), pending)
                })
            }
            Op::CopyOut { .. } if !copies.is_by_tma(inst) => false,
            // The lanes each signal, or else sync between starting their pieces and signalling.
            Op::CopyIn { .. } if matches!(copies.method(inst), Some(Method::Lanes { .. })) => {
                pending.has(Warps::BEHIND_LEADER) || touches()
            }
            Op::CopyOut { .. } => {
                // Each warp waits for its own copies out, which this one must not overtake.
                pending.has(Warps::FENCED)
                    || copies.has_warp_store && pending.has(Warps::APART)
                    || touches()
            }
            // Copies may be loads and stores, which no fence or wait orders with other warps'.
            Op::CommitSmem => pending.has(Warps::LOOSE),
            Op::WaitCopyOut { .. } => pending.has(Warps::LOOSE) && copies.has_expanded(),
            // Every warp may rely on a wait for the thread's copies out, whichever lanes made them.
            Op::WarpMap { auto_barriers: false, .. } => {
                pending.has(Warps::BEHIND_LEADER)
                    || copies.has_expanded() && !pending.accesses.is_empty()
            }
            Op::Arrive { barrier, .. }
                if self.arrives_by_warps(barrier) || self.is_named_barrier(barrier) =>
            {
                false
            }
            // The warps must synchronise between two of them (PTX manual, `setmaxnreg`).
            Op::SetRegisters { .. } => {
                self.plan.reach.is_in_loop(inst) && self.plan.target.has(Feature::SetRegisters)
            }
            Op::CompleteTx { .. } | Op::CommitMma { .. } => pending.has(Warps::APART),
            Op::Mma { .. } | Op::CopyToTmem { .. } => {
                let is_own = |&store: &Inst| {
                    self.plan.reach.threads(store).meets(self.plan.reach.threads(inst))
                };
                memory_accesses(kernel, op).any(|access| {
                    match kernel.ty(access.reference).space() {
                        Some(Space::Tensor) if is_touched(&access) => true,
                        _ => {
                            pending.has(Warps::FENCED)
                                && !access.may_write()
                                && self.stores[allocation_of(kernel, access.reference)]
                                    .iter()
                                    .any(is_own)
                        }
                    }
                })
            }
            // The leader polls, so its own signals come first (PTX manual, "Program Order").
            Op::WaitSignal { semaphore, .. } => {
                let root = allocation_of(kernel, semaphore);
                pending.accesses.iter().any(|access| access.root == root && !access.is_signal)
            }
            // Its bytes were another allocation's, which the accesses above don't know.
            Op::Smem { .. } if self.plan.allocation.is_recycled(kernel.result(inst)) => {
                pending.has_access_or(Warps::BEHIND_LEADER | Warps::LOOSE)
            }
            Op::Tmem { .. } if self.plan.tensor_memory.is_recycled(kernel.result(inst)) => {
                pending.has_access_or(Warps::LOOSE)
            }
            // The leader does the rest for the whole thread.
            _ => {
                let Effects { accesses, signals, .. } = op.effects();
                let is_asynchronous = accesses.iter().any(|access| access.proxy != Proxy::Generic);
                match (is_asynchronous, signals.is_some()) {
                    (true, _) => pending.has(Warps::FENCED | Warps::APART) || touches(),
                    (false, true) => {
                        pending.has_access_or(Warps::APART | Warps::LOOSE | Warps::FENCED)
                    }
                    (false, false) => touches(),
                }
            }
        }
    }

    fn arrives_by_warps(&self, barrier: Value) -> bool {
        self.plan.barriers.arrivals_per_thread(root_of(&self.plan.kernel, barrier)) > 1
    }

    fn is_named_barrier(&self, barrier: Value) -> bool {
        self.plan.barriers.named_barrier(root_of(&self.plan.kernel, barrier)).is_some()
    }

    fn apply(&mut self, inst: Inst, pending: &mut Pending) {
        let (kernel, copies) = (&self.plan.kernel, &self.plan.copies);
        let (has_proxy, has_wgmma) =
            (self.plan.target.has(Feature::Tma), self.plan.target.has(Feature::Wgmma));
        match *kernel.op(inst) {
            // The lanes sync at the arrival, and may have used their scratch space by the wait.
            Op::Arrive { barrier, .. } if self.is_named_barrier(barrier) => {
                *pending = Pending::default()
            }
            Op::Wait { barrier } if self.is_named_barrier(barrier) => {}
            Op::CopyIn { barrier, .. }
                if self.plan.barriers.lane_arrivals(root_of(kernel, barrier)).is_some() =>
            {
                pending.warps |= Warps::APART
            }
            Op::Wait { .. } => {
                pending.warps |= Warps::APART;
                pending.lanes |= Lanes::WAITING;
            }
            Op::Arrive { barrier, .. } if self.arrives_by_warps(barrier) => {
                if !pending.lanes.is_empty() {
                    self.result.warp_sync_before.insert(inst);
                }
                pending.warps |= Warps::APART;
                pending.lanes = Lanes::empty();
            }
            Op::CommitSmem if has_proxy => {
                pending.warps |= Warps::FENCED;
                pending.lanes |= Lanes::UNORDERED;
            }
            Op::Smem { .. }
                if has_proxy && self.plan.allocation.is_recycled(kernel.result(inst)) =>
            {
                pending.warps |= Warps::FENCED
            }
            Op::WaitCopyOut { .. } => {
                if copies.has_tma_store {
                    pending.warps |= Warps::BEHIND_LEADER;
                }
                if copies.has_warp_store {
                    pending.warps |= Warps::APART;
                }
            }
            // The leader has written it, and nothing orders that before the other lanes.
            Op::Signal { semaphore, .. } => {
                pending.add(Access::signal(allocation_of(kernel, semaphore)))
            }
            // These synchronise as part of their work.
            Op::WaitSignal { .. } | Op::WarpMap { auto_barriers: true, .. } => {
                *pending = Pending::default()
            }
            Op::WarpMap { .. } => pending.warps |= Warps::LOOSE,
            Op::CopyIn { .. } if matches!(copies.method(inst), Some(Method::Lanes { .. })) => {
                *pending = Pending::default()
            }
            // wgmma's instructions are `.sync`, and a wait covers the whole warp's MMAs.
            Op::Mma { .. } if has_wgmma => pending.lanes -= Lanes::WAITING,
            ref op if has_wgmma && waits_for_mma(kernel, op) => {
                let is_emitted = matches!(op, Op::WaitMma { .. })
                    || self.result.mma_waits.before.contains_key(&inst);
                if is_emitted {
                    pending.lanes -= Lanes::WAITING;
                }
                pending.merge(&self.mma_reads);
            }
            // The warpgroup synchronises between writing its scratch space and reading it.
            _ if self.plan.routes.scratch_bytes(inst).is_some() => {
                *pending = Pending { warps: Warps::READ_SCRATCH, ..Pending::default() };
            }
            _ => {}
        }
    }
}

/// Its accesses to references, accumulators among them.
fn memory_accesses(kernel: &Kernel, op: &Op) -> impl Iterator<Item = MemoryAccess> {
    op.effects().accesses.into_iter().filter(|access| kernel.ty(access.reference).space().is_some())
}

/// Whether nothing that it does outside the block's shared memory can be ordered before anything.
fn stays_in_block(plan: &Plan, inst: Inst) -> bool {
    let kernel = &plan.kernel;
    let is_private = |view| {
        kernel.ty(view).space() != Some(Space::Global) || kernel.is_input(root_of(kernel, view))
    };
    match *kernel.op(inst) {
        Op::Peer { .. }
        | Op::Ptx { .. }
        | Op::Tmem { .. }
        | Op::WaitCopyOut { reads_only: false, .. } => false,
        // Only a wait for a copy's writes could order those.
        ref op => memory_accesses(kernel, op)
            .all(|it| it.until == Until::CopyGroup || is_private(it.reference)),
    }
}

fn waits_for_mma(kernel: &Kernel, op: &Op) -> bool {
    let is_accumulator = |(memory, _)| kernel.ty(memory).space() == Some(Space::Accumulator);
    matches!(op, Op::WaitMma { .. }) || op.accessed().is_some_and(is_accumulator)
}
