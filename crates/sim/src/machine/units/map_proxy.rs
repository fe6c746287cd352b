//! The tensormap proxy, through which a copy reads a tensor map in global memory.
//!
//! Each multiprocessor caches maps. A kernel's write to one reaches a copy only through a release fence
//! after the write, and then an acquire fence on that map in the copy's own block.

use crate::lanes;
use crate::machine::context::Snapshot;
use crate::machine::parts::log::{Action, Global};
use crate::machine::parts::map_fences::MapFences;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Flow};
use crate::order::{Epoch, Layer, Stream};
use crate::program::{Scope, Space};
use crate::shadow::{Effect, Event, MapFence, Proxy, Run};
use crate::tensor_map::BYTES;
use crate::words::Place;

unit! {
    MapProxy {
        warps: Warps<'s>,
        map_fences: [MapFences],
        global: Global<'s>,
    }
}

impl<'s> MapProxy<'_, 's> {
    pub fn release_maps(&mut self, at: At, scope: Scope) -> Flow {
        if !self.cx.checks {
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

    pub fn acquire_map(&mut self, at: At, scope: Scope) -> Flow {
        let Snapshot { view, now } = self.warps.snapshot(at.warp);
        let mut left = if self.cx.checks { at.lanes } else { 0 };
        while left != 0 {
            let address = self.warps.wide(at, 0, lanes::first(left));
            let lanes = left & lanes::mask_where(|lane| self.warps.wide(at, 0, lane) == address);
            let fence = MapFence { view: view.clone(), now, lanes, scope };
            self.map_fences[at.block].add(address, fence);
            left &= !lanes;
        }
        self.warps[at.warp].tick();
        Flow::Next
    }

    /// A copy's map is at fault, which a race on it may explain.
    pub fn log_bad_map_read(&mut self, at: At) {
        self.log_map_read(at, Epoch::new(Stream::Thread, at.warp, self.warps[at.warp].time));
    }

    /// Logs that a copy, which is about to be issued and is over at `epoch`, reads its map.
    pub fn log_map_read(&mut self, at: At, epoch: Epoch) {
        let address = self.warps.wide(at, 2, lanes::first(at.lanes));
        if let Ok((Place::Array(array), start)) =
            self.cx.resolve(at, Space::Generic, address, BYTES as u64, 64)
            && self.cx.setup.arrays[array].is_tracked
        {
            let from = self.warps.snapshot(at.warp);
            let fences = self.map_fences[at.block].before(address, &from, at.lanes);
            let proxy = Proxy::TensorMap { issued: from.now };
            let event = Event { epoch, proxy, ..self.warps.event(at, Effect::Read) };
            self.global.add(
                array,
                Action::ReadMap(fences),
                event,
                &[Run::new(start, BYTES as u64)],
                from,
                &[],
            );
        }
    }
}
