//! When two loads or stores may touch one element from different lanes.

use crate::Plan;
use smallvec::SmallVec;
use smalti_ir::analysis::View;
use smalti_ir::{Definition, Inst, Kernel, Op, Space, Value};
use smalti_layout::RegisterLayout;

#[derive(Clone, PartialEq)]
pub(super) struct Access {
    pub root: Value,
    writes: bool,
    /// `None` is anywhere in the root, by any lane.
    footprint: Option<Footprint>,
}

#[derive(Clone, PartialEq)]
struct Footprint {
    /// The indices that it may reach along each of the root's axes.
    reach: SmallVec<[std::ops::Range<i64>; 4]>,
    /// Which lane has which element of the view, if each has just one.
    lanes: Option<(RegisterLayout, SmallVec<[usize; 4]>)>,
    /// The reference, while its name still means the same elements.
    view: Option<Value>,
    /// Whether it starts at a multiple of its own size on every axis.
    is_whole_tile: bool,
}

/// Whether nothing can write to `root`.
pub(super) fn is_constant(kernel: &Kernel, root: Value) -> bool {
    matches!(kernel.definition(root), Definition::Param(index) if kernel.params()[index].access == smalti_ir::Access::In)
}

impl Access {
    /// The access that a load or a store makes, if it could conflict with anything.
    pub fn of(plan: &Plan, inst: Inst) -> Option<Access> {
        let kernel = &plan.kernel;
        let (reference, writes) = match *kernel.op(inst) {
            Op::Load { source } => (source, false),
            Op::Store { target, .. } => (target, true),
            _ => return None,
        };
        let view = View::of(kernel, reference);
        if kernel.ty(reference).space() == Some(Space::Accumulator)
            || is_constant(kernel, view.root)
        {
            return None;
        }
        let starts = (0..view.extent.len()).map(|axis| view.start(kernel, &plan.facts, axis));
        let sides = starts.zip(view.extent.iter().copied());
        let layout = plan.registers.of_access(kernel, inst);
        // Every replica reads an element, but only the first writes it.
        let is_exclusive = writes || layout.replicated_lane_bits() == 0;
        let footprint = Footprint {
            reach: sides
                .clone()
                .map(|(start, size)| start.min..start.max + i64::from(size))
                .collect(),
            lanes: is_exclusive.then(|| (layout.clone(), view.axes.clone())),
            view: Some(reference),
            is_whole_tile: sides.clone().all(|(start, size)| start.is_multiple_of(size)),
        };
        Some(Access { root: view.root, writes, footprint: Some(footprint) })
    }

    pub fn anywhere(root: Value, writes: bool) -> Access {
        Access { root, writes, footprint: None }
    }

    pub fn widened(self) -> Access {
        Access::anywhere(self.root, self.writes)
    }

    /// In the next round of a loop, the same name may mean other elements.
    pub fn forget_view(&mut self) {
        self.footprint.iter_mut().for_each(|footprint| footprint.view = None);
    }

    pub fn conflicts_with(&self, other: &Access) -> bool {
        if self.root != other.root || !(self.writes || other.writes) {
            return false;
        }
        let (Some(first), Some(second)) = (&self.footprint, &other.footprint) else { return true };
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
