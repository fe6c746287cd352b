//! Where operations are in program order, and which loads would read the same if they came later.

use super::workspace::Workspace;
use crate::analysis::allocation_of;
use crate::effects::Kind;
use crate::{Inst, Kernel, Op, Region, SecondaryMap, Value};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Order {
    /// Each operation comes before those in its regions.
    positions: SecondaryMap<Inst, u32>,
    /// The last position in an operation's regions.
    ends: SecondaryMap<Inst, u32>,
    innermost_loop: SecondaryMap<Inst, Option<Inst>>,
    /// The positions of the writes to each allocation, rising.
    writes: FxHashMap<Value, Vec<u32>>,
    /// Those of the operations that may order this thread with another, or with a copy.
    synchronizations: Vec<u32>,
    count: u32,
}

impl Order {
    pub fn of(kernel: &Kernel) -> Order {
        let mut order = Order::default();
        order.visit(kernel, kernel.body(), None);
        order
    }

    fn visit(&mut self, kernel: &Kernel, region: Region, in_loop: Option<Inst>) {
        for &inst in kernel.insts(region) {
            self.count += 1;
            (self.positions[inst], self.innermost_loop[inst]) = (self.count, in_loop);
            let (op, effects) = (kernel.op(inst), kernel.op(inst).effects());
            let written =
                effects.accesses.iter().filter(|it| it.may_write()).map(|it| it.reference);
            let forgotten = if let Op::Forget { target } = *op { Some(target) } else { None };
            for view in written.chain(forgotten) {
                self.writes.entry(allocation_of(kernel, view)).or_default().push(self.count);
            }
            let is_local = matches!(op, Op::Dot { .. } | Op::Print { .. } | Op::Assert { .. });
            if effects.kind == Kind::Action && !is_local || matches!(op, Op::Atomic { .. }) {
                self.synchronizations.push(self.count);
            }
            let is_loop = matches!(op, Op::For { .. } | Op::While { .. });
            for inner in op.regions() {
                self.visit(kernel, inner, if is_loop { Some(inst) } else { in_loop });
            }
            self.ends[inst] = self.count;
        }
    }

    pub fn position(&self, inst: Inst) -> u32 {
        self.positions[inst]
    }

    /// The outermost loop that repeats `user` and not `maker`.
    pub fn loop_between(&self, maker: Inst, user: Inst) -> Option<Inst> {
        let loops = std::iter::successors(self.innermost_loop[user], |&it| self.innermost_loop[it]);
        loops.take_while(|&it| self.positions[it] > self.positions[maker]).last()
    }

    /// The last position that may be reached while `user` has yet to use what `maker` made.
    pub fn needed_until(&self, maker: Inst, user: Inst) -> u32 {
        self.loop_between(maker, user).map_or(self.positions[user], |it| self.ends[it])
    }

    /// Whether `source` holds the same from `load` up to and including the position `until`.
    pub fn is_undisturbed(
        &self,
        kernel: &Kernel,
        workspace: &Workspace,
        (load, source): (Inst, Value),
        until: u32,
    ) -> bool {
        let root = allocation_of(kernel, source);
        let has_none = |positions: &[u32]| {
            let next = positions.partition_point(|&at| at <= self.positions[load]);
            positions.get(next).is_none_or(|&at| at > until)
        };
        let is_input = kernel.is_input(root);
        let is_private = is_input || workspace.has(kernel, root);
        self.writes.get(&root).is_none_or(|it| has_none(it))
            && (is_private || has_none(&self.synchronizations))
    }
}
