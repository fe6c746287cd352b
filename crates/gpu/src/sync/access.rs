//! When two loads or stores may touch one element from different lanes.

use crate::route::replica_bits;
use crate::{Feature, Plan};
use smallvec::SmallVec;
use smalti_ir::analysis::{View, allocation_of};
use smalti_ir::effects::Proxy;
use smalti_ir::{Inst, Op, Shape, Space, Value};
use smalti_layout::{Axis, RegisterLayout};
use std::rc::Rc;

#[derive(Clone, PartialEq)]
pub(super) struct Access {
    /// The parameter or the allocation.
    pub root: Value,
    writes: bool,
    /// Whether it is the leader's own `signal`.
    pub is_signal: bool,
    /// `None` is anywhere in the root, by any lane.
    footprint: Option<Rc<Footprint>>,
}

#[derive(Clone, PartialEq, Eq)]
struct Footprint {
    /// The reference, while its name still means the same elements.
    view: Option<Value>,
    /// The array, of those in the allocation, and the shape that it is seen in.
    array: (Value, Shape),
    /// The indices that it may reach along each of the root's axes.
    reach: SmallVec<[std::ops::Range<i64>; 4]>,
    /// Which lane has which element of the view, if each has just one.
    lanes: Option<(RegisterLayout, SmallVec<[Axis; 4]>)>,
    /// Whether it starts at a multiple of its own size on every axis.
    is_whole_tile: bool,
}

impl Footprint {
    fn of(plan: &Plan, inst: Inst, reference: Value, writes: bool) -> Option<Footprint> {
        let (kernel, view) = (&plan.kernel, View::of(&plan.kernel, reference));
        if view.peer.is_some() || view.swizzle.is_some() {
            return None;
        }
        let sides = (0..view.shape.len())
            .map(|axis| (view.start(kernel, &plan.facts, axis), view.extent(axis)));
        let layout = plan.registers.of_access(kernel, inst);
        // Every replica reads an element, but only the first writes it.
        let is_exclusive =
            matches!(kernel.op(inst), Op::Load { .. } | Op::Store { .. } | Op::Atomic { .. })
                && (writes || replica_bits(layout, plan.reach.level(inst)) == 0);
        Some(Footprint {
            reach: sides
                .clone()
                .map(|(start, size)| start.min..start.max + i64::from(size))
                .collect(),
            lanes: is_exclusive.then(|| (layout.clone(), view.axes.clone())),
            view: Some(reference),
            is_whole_tile: sides.clone().all(|(start, size)| start.is_multiple_of(size)),
            array: (view.root, view.shape.clone()),
        })
    }
}

impl Access {
    /// The accesses that an operation makes through registers, which could conflict with anything.
    pub fn of(plan: &Plan, inst: Inst) -> SmallVec<[Access; 1]> {
        let kernel = &plan.kernel;
        let anywhere = |(view, writes)| Access::anywhere(allocation_of(kernel, view), writes);
        let is_memory =
            |&value: &Value| !matches!(kernel.ty(value).space(), None | Some(Space::Accumulator));
        let mut accesses: SmallVec<[Access; 1]> = match *kernel.op(inst) {
            Op::Custom { body, .. } => {
                let inner =
                    kernel.walk_region(body).flat_map(|it| kernel.op(it).effects().accesses);
                inner
                    .filter(|it| is_memory(&it.reference))
                    .map(|it| anywhere((it.reference, it.may_write())))
                    .collect()
            }
            // `mma.sync` takes its operands from registers.
            ref op @ Op::Mma { accumulator, .. }
                if !plan.target.has(Feature::Wgmma) && !is_memory(&accumulator) =>
            {
                let operands = op.effects().through(Proxy::TensorCores).map(|it| it.reference);
                operands.filter(is_memory).map(|it| anywhere((it, false))).collect()
            }
            ref op => op
                .accessed()
                .filter(|(view, _)| is_memory(view))
                .map(|(view, writes)| Access {
                    footprint: Footprint::of(plan, inst, view, writes).map(Rc::new),
                    ..anywhere((view, writes))
                })
                .into_iter()
                .collect(),
        };
        accesses.retain(|access| !kernel.is_input(access.root));
        accesses
    }

    pub fn anywhere(root: Value, writes: bool) -> Access {
        Access { root, writes, is_signal: false, footprint: None }
    }

    pub fn signal(root: Value) -> Access {
        Access { is_signal: true, ..Access::anywhere(root, true) }
    }

    pub fn widened(self) -> Access {
        Access::anywhere(self.root, self.writes)
    }

    /// In the next round of a loop, the same name may mean other elements.
    pub fn forget_view(&mut self) {
        if let Some(footprint) = self.footprint.as_mut().filter(|it| it.view.is_some()) {
            Rc::make_mut(footprint).view = None;
        }
    }

    pub fn conflicts_with(&self, other: &Access) -> bool {
        if self.root != other.root || !(self.writes || other.writes) {
            return false;
        }
        let (Some(first), Some(second)) = (&self.footprint, &other.footprint) else { return true };
        if first.array != second.array {
            return true;
        }
        let disjoint = first
            .reach
            .iter()
            .zip(&second.reach)
            .any(|(a, b)| a.end <= b.start || b.end <= a.start);
        // Two whole tiles of one shape are the same elements, or share none.
        let same_or_disjoint = first.view.is_some() && first.view == second.view
            || first.is_whole_tile && second.is_whole_tile;
        let same_lanes = same_or_disjoint && first.lanes.is_some() && first.lanes == second.lanes;
        !(disjoint || same_lanes)
    }
}
