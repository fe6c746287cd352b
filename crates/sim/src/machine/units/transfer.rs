//! Hands a load, a store or an atomic to its unit.

use super::atomic::Atomics;
use super::bounds::Bounds;
use super::memory::LoadStore;
use crate::lanes::{POISON, Row};
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::Global;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::machine::undefined::Following;
use crate::math::combine::Combine;
use crate::order::Locations;
use crate::program::{Op, Scope, Transfer};
use std::collections::VecDeque;

unit! {
    Transfers {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        locations: Locations,
        global: Global<'s>,
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
        bytes: Vec<u8>,
        following: Following<'s>,
    }
}

impl<'s> Transfers<'_, 's> {
    #[inline]
    pub fn access(
        &mut self,
        at: At<'s>,
        op: &Op,
        transfer: Transfer,
        arrays: &Arrays,
    ) -> Ran<Flow> {
        if let Op::Store(_) = op {
            LoadStore!(self).log_used_loads(at);
        }
        match (op, transfer.ordering.scope) {
            (&Op::Atomic(_, combine), _) => {
                Atomics!(self).strong(at, transfer, Some(combine), arrays)
            }
            (Op::Load(_), Scope::Weak) => LoadStore!(self).load(at, transfer, arrays),
            (Op::Load(_), _) => Atomics!(self).strong(at, transfer, None, arrays),
            (_, Scope::Weak) => LoadStore!(self).store(at, transfer),
            _ => Atomics!(self).strong(at, transfer, Some(Combine::Exchange), arrays),
        }
    }

    /// Runs a load, a store or an atomic in the lanes whose addresses are good. In the others, it
    /// writes no memory, and its results are undefined.
    #[inline]
    pub fn in_good_lanes(
        &mut self,
        at: At<'s>,
        op: &Op,
        transfer: Transfer,
        arrays: &Arrays,
    ) -> Ran<Flow> {
        let lanes =
            Bounds!(self).good_lanes(at, transfer.space, 0, transfer.offset, transfer.width())?;
        let flow = if lanes == 0 {
            Flow::Next
        } else {
            self.access(At { lanes, ..at }, op, transfer, arrays)?
        };
        // One that waits for the log runs again, and a result may share its address's register.
        if lanes != at.lanes && self.warps[at.warp].paths[at.path].wait != Wait::Commit {
            let bad = At { lanes: at.lanes & !lanes, ..at };
            // Poison shows in the results, but as an index or a loop's length it buries other faults.
            let poison = POISON >> (32 - transfer.ty.bits().min(32));
            let value = Row::splat(if self.cx.setup.options.keep_going { 0 } else { poison });
            (0..at.results.len()).for_each(|index| self.warps.set(bad, index, &value));
        }
        Ok(flow)
    }
}
