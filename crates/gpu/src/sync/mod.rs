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
//! A forward analysis tracks what has happened since the last barrier, and adds one only there.

mod access;
mod flow;
mod mma_waits;

use crate::Plan;
use access::Access;
use flow::State;
use mma_waits::MmaWaits;
use smalti_ir::analysis::root_of;
use smalti_ir::{EntitySet, Inst, Kernel, Op, Region, SecondaryMap, Space, Value, limits};

/// Warps in a warpgroup.
const WARPS: u32 = 4;
/// Beyond this many, accesses are remembered only by their root, to keep the analysis linear.
const MOST_ACCESSES: usize = 64;

pub(crate) struct Synchronization {
    barrier_before: EntitySet<Inst>,
    warp_sync_before: EntitySet<Inst>,
    led_barriers: EntitySet<Value>,
    /// Whether some parameter is accessed both by TMA and by ordinary loads or stores.
    pub global_proxy_fence: bool,
    pub mma_waits: MmaWaits,
}

impl Synchronization {
    pub fn of(plan: &Plan) -> Synchronization {
        let kernel = &plan.kernel;
        let root = |value| root_of(kernel, value);
        let mut led_barriers = EntitySet::new();
        let mut mma_reads = Pending::default();
        let mut stores: SecondaryMap<Value, Vec<Inst>> = SecondaryMap::new();
        let (mut ordinary, mut by_tma) = (EntitySet::new(), Vec::new());
        for inst in kernel.walk() {
            match *kernel.op(inst) {
                Op::Barriers { arrivals, .. } if arrivals * WARPS > limits::BARRIER_COUNT => {
                    led_barriers.insert(kernel.result(inst));
                }
                Op::CopyIn { barrier, .. }
                | Op::ArriveExpectTx { barrier, .. }
                | Op::CompleteTx { barrier, .. } => {
                    led_barriers.insert(root(barrier));
                }
                Op::Mma { a, b, .. } => [a, b]
                    .into_iter()
                    .filter(|&x| kernel.ty(x).space().is_some())
                    .for_each(|x| mma_reads.add(Access::anywhere(root(x), false))),
                Op::Load { source } => _ = ordinary.insert(root(source)),
                Op::Store { target, .. } => {
                    ordinary.insert(root(target));
                    stores[root(target)].push(inst);
                }
                _ => {}
            }
            if let Op::CopyIn { source: global, .. } | Op::CopyOut { target: global, .. } =
                *kernel.op(inst)
            {
                by_tma.extend(plan.copies.by_tma(inst).map(|_| root(global)));
            }
        }
        let global_proxy_fence = by_tma
            .into_iter()
            .any(|root| ordinary.contains(root) && !access::is_constant(kernel, root));

        let result = Synchronization {
            barrier_before: EntitySet::new(),
            warp_sync_before: EntitySet::new(),
            led_barriers,
            global_proxy_fence,
            mma_waits: MmaWaits::of(kernel, &plan.reach),
        };
        let mut analysis = Analysis { plan, result, mma_reads, stores };
        flow::run(kernel, &plan.reach, &mut analysis);
        analysis.result
    }

    /// Whether the warpgroup meets at a barrier before the operation.
    pub fn has_barrier_before(&self, inst: Inst) -> bool {
        self.barrier_before.contains(inst)
    }

    /// Whether a warp's lanes meet before one of them arrives for all.
    pub fn has_warp_sync_before(&self, inst: Inst) -> bool {
        self.warp_sync_before.contains(inst)
    }

    /// How many hardware arrivals make one of the language's. Where a barrier gets nothing but
    /// plain arrivals, each warp arrives for itself, and needs no warpgroup barrier to do so.
    /// A fast warp can't count twice in a slow one's place, because the language lets nobody arrive
    /// in a phase until the one before has been waited for.
    pub fn arrivals_per_thread(&self, root: Value) -> u32 {
        if self.led_barriers.contains(root) { 1 } else { WARPS }
    }
}

/// What may have happened since the warpgroup last met.
#[derive(Clone, Default, PartialEq)]
struct Pending {
    accesses: Vec<Access>,
    /// Each warp has waited or arrived on its own.
    warps_apart: bool,
    /// Each lane has run a proxy fence.
    fenced: bool,
    /// Only the leader has waited for copies out.
    leader_ahead: bool,
    /// Lanes have read the thread's scratch space.
    scratch_read: bool,
    /// Lanes have accessed memory, and nothing orders that before their warp's elected lane.
    lanes_unordered: bool,
    /// Some lanes of a warp may still be in a wait that its elected lane has left.
    lanes_waiting: bool,
}

impl Pending {
    fn add(&mut self, access: Access) {
        let full = self.accesses.len() >= MOST_ACCESSES;
        let access = if full { access.widened() } else { access };
        if !self.accesses.contains(&access) {
            self.accesses.push(access);
        }
    }

    fn touches(&self, root: Value) -> bool {
        self.accesses.iter().any(|access| access.root == root)
    }

    fn is_anything(&self) -> bool {
        !self.accesses.is_empty() || self.warps_apart || self.fenced
    }
}

impl State for Pending {
    fn merge(&mut self, other: &Pending) {
        other.accesses.iter().for_each(|access| self.add(access.clone()));
        self.warps_apart |= other.warps_apart;
        self.fenced |= other.fenced;
        self.leader_ahead |= other.leader_ahead;
        self.scratch_read |= other.scratch_read;
        self.lanes_unordered |= other.lanes_unordered;
        self.lanes_waiting |= other.lanes_waiting;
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
        let access = Access::of(self.plan, inst);
        if self.result.barrier_before.contains(inst)
            || self.needs_barrier(inst, access.as_ref(), pending)
        {
            self.result.barrier_before.insert(inst);
            *pending = Pending::default();
        }
        pending.lanes_unordered |= access.is_some();
        access.into_iter().for_each(|access| pending.add(access));
        self.apply(inst, pending);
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
    fn needs_barrier(&self, inst: Inst, access: Option<&Access>, pending: &Pending) -> bool {
        let kernel = &self.plan.kernel;
        if let Some(access) = access {
            return pending.leader_ahead
                || pending.accesses.iter().any(|earlier| earlier.conflicts_with(access));
        }
        match *kernel.op(inst) {
            // What the first round needs is then not repeated in every other.
            Op::For { body, .. } => {
                let first =
                    kernel.insts(body).iter().copied().find(|&inner| !kernel.op(inner).is_pure());
                first.is_some_and(|first| {
                    self.needs_barrier(first, Access::of(self.plan, first).as_ref(), pending)
                })
            }
            Op::CopyOut { .. } if self.plan.copies.by_tma(inst).is_none() => false,
            Op::CopyIn { source, target, .. } | Op::CopyOut { source, target } => {
                let signals = matches!(kernel.op(inst), Op::CopyIn { .. });
                pending.fenced
                    || signals && pending.warps_apart
                    || [source, target].iter().any(|&view| pending.touches(root_of(kernel, view)))
            }
            Op::Arrive { barrier }
                if self.result.arrivals_per_thread(root_of(kernel, barrier)) > 1 =>
            {
                false
            }
            Op::Arrive { .. } | Op::ArriveExpectTx { .. } => pending.is_anything(),
            Op::CompleteTx { .. } => pending.warps_apart,
            Op::Mma { a, b, .. } => {
                let is_own = |&store: &Inst| {
                    self.plan.reach.threads(store).meets(self.plan.reach.threads(inst))
                };
                let wrote = |operand| self.stores[root_of(kernel, operand)].iter().any(is_own);
                pending.fenced && (wrote(a) || wrote(b))
            }
            // Its bytes were another allocation's, which the accesses above don't know.
            Op::Smem { .. } if self.plan.allocation.is_recycled(kernel.result(inst)) => {
                !pending.accesses.is_empty() || pending.leader_ahead
            }
            _ => pending.scratch_read && self.plan.routes.scratch_bytes(inst).is_some(),
        }
    }

    fn apply(&mut self, inst: Inst, pending: &mut Pending) {
        let kernel = &self.plan.kernel;
        match *kernel.op(inst) {
            Op::Wait { .. } => (pending.warps_apart, pending.lanes_waiting) = (true, true),
            Op::Arrive { barrier }
                if self.result.arrivals_per_thread(root_of(kernel, barrier)) > 1 =>
            {
                if pending.lanes_unordered || pending.lanes_waiting {
                    self.result.warp_sync_before.insert(inst);
                }
                (pending.warps_apart, pending.lanes_unordered, pending.lanes_waiting) =
                    (true, false, false);
            }
            Op::CommitSmem => (pending.fenced, pending.lanes_unordered) = (true, true),
            Op::Smem { .. } => {
                pending.fenced |= self.plan.allocation.is_recycled(kernel.result(inst))
            }
            Op::WaitCopyOut { .. } => pending.leader_ahead |= self.plan.copies.has_tma_store,
            // wgmma's instructions are `.sync`, and a wait covers the whole warp's MMAs.
            Op::Mma { .. } => pending.lanes_waiting = false,
            ref op if waits_for_mma(kernel, op) => {
                let is_emitted = matches!(op, Op::WaitMma { .. })
                    || self.result.mma_waits.before.contains_key(&inst);
                pending.lanes_waiting &= !is_emitted;
                pending.merge(&self.mma_reads);
            }
            // The warpgroup meets between writing its scratch space and reading it.
            _ if self.plan.routes.scratch_bytes(inst).is_some() => {
                *pending = Pending { scratch_read: true, ..Pending::default() };
            }
            _ => {}
        }
    }
}

fn waits_for_mma(kernel: &Kernel, op: &Op) -> bool {
    match *op {
        Op::Load { source: memory } | Op::Store { target: memory, .. } => {
            kernel.ty(memory).space() == Some(Space::Accumulator)
        }
        _ => matches!(op, Op::WaitMma { .. }),
    }
}
