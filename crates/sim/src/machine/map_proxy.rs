//! The tensormap proxy, through which a copy reads a tensor map in global memory.
//!
//! Each multiprocessor caches maps. A kernel's write to one reaches a copy only through a release fence
//! after the write, and then an acquire fence on that map in the copy's own block.

use super::log::{Action, Standpoint};
use super::{At, Cluster, Flow};
use crate::lanes::{self, Mask};
use crate::order::{Epoch, Layer, Stream};
use crate::program::{Scope, Space};
use crate::report::Place;
use crate::shadow::{Effect, Event, MapFence, Proxy, Run};
use crate::tensor_map::BYTES;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// How many of one warp's acquires of one map are kept for copies that don't know of the later ones.
const REMEMBERED: usize = 1024;

/// A block's acquire fences: by the map's address, then by warp, newest first.
#[derive(Default)]
pub struct MapFences(FxHashMap<u64, BTreeMap<usize, VecDeque<MapFence>>>);

impl MapFences {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn add(&mut self, address: u64, fence: MapFence) {
        let fences = self.0.entry(address).or_default().entry(fence.view.warp).or_default();
        // One that has learnt nothing since the last adds nothing to it.
        if fences.front().is_some_and(|last| {
            Arc::ptr_eq(&last.view, &fence.view)
                && (last.lanes, last.scope) == (fence.lanes, fence.scope)
        }) {
            return;
        }
        fences.truncate(REMEMBERED - 1);
        fences.push_front(fence);
    }

    /// Of each warp, the last that comes before what `lanes` do `from` a standpoint.
    fn before(&self, address: u64, from: &Standpoint, lanes: Mask) -> Vec<MapFence> {
        let is_known = |fence: &&MapFence| {
            let epoch = Epoch::new(Stream::Thread, fence.view.warp, fence.now);
            let own = from.view.knowing_own(epoch, from.now) & lanes;
            from.view.clocks(lanes).all(|clock| (clock.known(epoch) | own) & fence.lanes != 0)
        };
        let warps = self.0.get(&address).into_iter().flat_map(BTreeMap::values);
        warps.filter_map(|fences| fences.iter().find(is_known)).cloned().collect()
    }
}

impl Cluster<'_> {
    pub(super) fn release_maps(&mut self, at: At, scope: Scope) -> Flow {
        if !self.checks {
            return Flow::Next;
        }
        // A copy looks for this in the layer that goes with its distance from the write.
        let layers = match scope {
            Scope::Weak | Scope::Cta => &[Layer::Executed],
            Scope::Cluster => &[Layer::Executed, Layer::Remote][..],
            Scope::Gpu | Scope::Sys => Layer::ALL,
        };
        let warp = &mut self.warps[at.warp];
        let epoch = Epoch::new(Stream::FencedMap, at.warp, warp.tick());
        warp.view_mut().update(at.lanes, |clock| {
            clock.fence(layers, Stream::Thread, Stream::FencedMap);
            clock.learn_in(layers, epoch, at.lanes);
        });
        Flow::Next
    }

    pub(super) fn acquire_map(&mut self, at: At, scope: Scope) -> Flow {
        let Standpoint { view, now } = self.standpoint(at.warp);
        let mut left = if self.checks { at.lanes } else { 0 };
        while left != 0 {
            let address = self.wide(at, 0, lanes::first(left));
            let lanes = left & lanes::mask_where(|lane| self.wide(at, 0, lane) == address);
            let fence = MapFence { view: view.clone(), now, lanes, scope };
            self.blocks[at.block].map_fences.add(address, fence);
            left &= !lanes;
        }
        self.warps[at.warp].tick();
        Flow::Next
    }

    /// A copy's map is at fault, which a race on it may explain.
    pub(super) fn log_bad_map_read(&mut self, at: At) {
        self.log_map_read(at, Epoch::new(Stream::Thread, at.warp, self.warps[at.warp].time));
    }

    /// Logs that a copy, which is about to be issued and is over at `epoch`, reads its map.
    pub(super) fn log_map_read(&mut self, at: At, epoch: Epoch) {
        let address = self.wide(at, 2, lanes::first(at.lanes));
        if let Ok((Place::Array(array), start)) =
            self.resolve(at, Space::Generic, address, BYTES as u64, 64)
            && self.setup.arrays[array].is_tracked
        {
            let from = self.standpoint(at.warp);
            let fences = self.blocks[at.block].map_fences.before(address, &from, at.lanes);
            let proxy = Proxy::TensorMap { issued: from.now };
            let event = Event { epoch, proxy, ..self.event(at, Effect::Read) };
            self.log(array, Action::ReadMap(fences), event, &[Run::new(start, BYTES as u64)], from);
        }
    }
}
