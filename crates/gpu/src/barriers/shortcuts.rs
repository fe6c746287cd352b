//! Two cheaper forms of an array of barriers: a named `bar.sync` in place of an mbarrier, and
//! arrivals by each lane where only `cp.async` signals it and no proxy fence must come between.

use super::Barriers;
use crate::copies::{Copies, Method};
use crate::{Feature, Target};
use rustc_hash::FxHashMap;
use smalti_ir::analysis::{Reach, root_of};
use smalti_ir::{Completion, Inst, Kernel, Level, Op, Type, Value, limits};
use smalti_layout::LANES;

/// How many barriers `bar.sync` has. The block takes the first, and each thread one more.
const NAMED_BARRIERS: u32 = 16;

/// An operation on an array, and the next one of its region that does anything.
#[derive(Clone, Copy)]
struct Use {
    inst: Inst,
    next: Option<Inst>,
}

impl Barriers {
    pub fn find_shortcuts(
        &mut self,
        kernel: &Kernel,
        reach: &Reach,
        copies: &Copies,
        target: Target,
    ) {
        let (uses, mut names) = (uses(kernel), free_names(kernel));
        for inst in kernel.walk() {
            let Op::Barriers { count, arrivals } = *kernel.op(inst) else { continue };
            let root = kernel.result(inst);
            let Some(uses) = uses.get(&root) else { continue };
            if count.unwrap_or(1) == 1 && is_named_barrier(kernel, reach, uses, arrivals) {
                let name = names.next();
                self.named.extend(name.map(|name| (root, (name, arrivals * LANES))));
            } else if arrivals <= limits::BARRIER_COUNT / LANES && !target.has(Feature::Tma) {
                self.leave_to_lanes(kernel, reach, copies, (root, arrivals), uses);
            }
        }
    }

    /// Where nothing but `cp.async` signals an array, each lane arrives when its own pieces have landed.
    /// If copies always come in runs, the last of each arrives for them all.
    fn leave_to_lanes(
        &mut self,
        kernel: &Kernel,
        reach: &Reach,
        copies: &Copies,
        (root, arrivals): (Value, u32),
        uses: &[Use],
    ) {
        let signal = |inst| match (kernel.op(inst), copies.method(inst)) {
            (
                &Op::CopyIn { barrier, predicate, completion: Completion::Arrival, .. },
                Some(Method::Lanes { .. }),
            ) if reach.level(inst) == Level::Thread => Some((barrier, predicate)),
            _ => None,
        };
        let signals: Vec<_> =
            uses.iter().filter(|it| !matches!(kernel.op(it.inst), Op::Wait { .. })).collect();
        if signals.is_empty() || signals.iter().any(|it| signal(it.inst).is_none()) {
            return;
        }
        let runs = signals.chunk_by(|first, second| {
            first.next == Some(second.inst) && signal(first.inst) == signal(second.inst)
        });
        let shortest = runs.clone().map(<[_]>::len).min().unwrap_or(1);
        let divides = |&size: &usize| {
            (arrivals as usize).is_multiple_of(size)
                && runs.clone().all(|run| run.len().is_multiple_of(size))
        };
        let size = (1..=shortest).rev().find(divides).unwrap_or(1);
        self.by_lanes.insert(root, arrivals / size as u32 * LANES);
        self.last_of_runs.extend(signals.chunks(size).map(|run| run[size - 1].inst));
    }
}

/// The numbers that `bar.sync` has to spare. Inline PTX that speaks of barriers may use any of them.
fn free_names(kernel: &Kernel) -> std::ops::Range<u32> {
    let may_use =
        |inst| matches!(kernel.op(inst), Op::Ptx { template, .. } if template.contains("bar"));
    if kernel.walk().any(may_use) { 0..0 } else { kernel.threads + 1..NAMED_BARRIERS }
}

/// Whether just as many threads use the barrier as a phase takes, and each waits as soon as it has
/// arrived. Every phase is then a `bar.sync` of them all.
fn is_named_barrier(kernel: &Kernel, reach: &Reach, uses: &[Use], arrivals: u32) -> bool {
    let is_pair = |pair: &[Use]| {
        matches!(*pair, [first, second] if first.next == Some(second.inst)
            && reach.level(first.inst) == Level::Thread
            && matches!(kernel.op(first.inst), Op::Arrive { block: None, .. })
            && matches!(kernel.op(second.inst), Op::Wait { .. }))
    };
    let comes = |&thread: &u32| uses.iter().any(|it| reach.threads(it.inst).contains(thread));
    uses.chunks(2).all(is_pair) && (0..kernel.threads).filter(comes).count() == arrivals as usize
}

/// For each array, region by region.
fn uses(kernel: &Kernel) -> FxHashMap<Value, Vec<Use>> {
    let mut uses: FxHashMap<Value, Vec<Use>> = FxHashMap::default();
    let inner = kernel.walk().flat_map(|inst| kernel.op(inst).regions());
    for region in inner.chain([kernel.body()]) {
        let mut effects =
            kernel.insts(region).iter().copied().filter(|&it| !kernel.op(it).is_inert()).peekable();
        while let Some(inst) = effects.next() {
            let is_barrier = |&it: &Value| matches!(kernel.ty(it), Type::Barrier(_));
            for barrier in kernel.op(inst).operands().into_iter().filter(is_barrier) {
                let next = effects.peek().copied();
                uses.entry(root_of(kernel, barrier)).or_default().push(Use { inst, next });
            }
        }
    }
    uses
}
