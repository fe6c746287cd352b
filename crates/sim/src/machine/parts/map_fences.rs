//! A block's acquires of tensor maps.

use crate::lanes::Mask;
use crate::machine::context::Snapshot;
use crate::order::{Epoch, Stream};
use crate::shadow::MapFence;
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

    pub fn add(&mut self, address: u64, fence: MapFence) {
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

    /// Of each warp, the last that comes before what `lanes` do `from` a snapshot.
    pub fn before(&self, address: u64, from: &Snapshot, lanes: Mask) -> Vec<MapFence> {
        let is_known = |fence: &&MapFence| {
            let epoch = Epoch::new(Stream::Thread, fence.view.warp, fence.now);
            let own = from.view.knowing_own(epoch, from.now) & lanes;
            from.view.clocks(lanes).all(|clock| (clock.known(epoch) | own) & fence.lanes != 0)
        };
        let warps = self.0.get(&address).into_iter().flat_map(BTreeMap::values);
        warps.filter_map(|fences| fences.iter().find(is_known)).cloned().collect()
    }
}
