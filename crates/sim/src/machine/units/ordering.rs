//! How fences, releases and acquires move knowledge between threads.
//!
//! A release pattern starts with a fence or with the strong write itself, and an acquire pattern ends
//! with one or with the strong read. How much gets through depends on the scopes of all four, and on
//! how far apart the two threads are. [`Layer`] has the degrees.

use crate::lanes::{self, Mask, Row};
use crate::machine::parts::fences::{Observed, Start};
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Flow};
use crate::order::{Acquired, Clock, Layer, Published, Release, Stream};
use crate::program::{Ordering, Scope};
use smallvec::SmallVec;
use std::sync::Arc;

/// What an acquire of any scope takes from another block.
pub const ANY_ACQUIRE: &[Layer] = &[Layer::Executed, Layer::Remote];

const RESTRICTED_ACQUIRE: &[Layer] = &[Layer::Executed, Layer::Remote, Layer::Scoped];

const SCOPES: [Scope; 3] = [Scope::Cta, Scope::Cluster, Scope::Gpu];

/// Whether a release by `later` passes on all that one by `earlier` does.
fn supersedes(later: Ordering, earlier: Ordering) -> bool {
    later.scope >= earlier.scope && (earlier.is_restricted || !later.is_restricted)
}

unit! {
    MemoryOrder {
        warps: Warps<'s>,
    }
}

impl<'s> MemoryOrder<'_, 's> {
    fn start_release(&self, at: At, ordering: Ordering) -> Start {
        let (warp, mut clock) = (&self.warps[at.warp], self.cx.new_clock());
        warp.view.release(at.lanes, warp.time, &mut clock);
        Start { ordering, release: Release::new(self.cx.index, clock) }
    }

    /// The release patterns that a strong write completes.
    fn starts(&self, at: At, write: Ordering) -> SmallVec<[Start; 2]> {
        let fences = self.warps[at.warp].fences.released.iter().filter(|(lanes, fence)| {
            lanes & at.lanes != 0 && !(write.release && supersedes(write, fence.ordering))
        });
        let own = write.release.then(|| self.start_release(at, write));
        fences.map(|fence| fence.1.clone()).chain(own).collect()
    }

    /// What a pattern passes to a thread that shares the scope `distance` with its own, and no narrower one.
    fn passed(&self, at: At, start: &Start, write: Ordering, distance: Scope) -> Arc<Release> {
        let is_full = start.ordering.scope >= distance && !start.ordering.is_restricted;
        let is_scoped = start.ordering.scope.min(write.scope) >= distance;
        if is_full && is_scoped {
            return start.release.clone();
        }
        let mut clock = start.release.clock.clone();
        if !is_full {
            clock.keep_only_own_memory(self.cx.warps_of(at.block));
        }
        if !is_scoped {
            clock.leave_scope();
        }
        Release::new(self.cx.index, clock)
    }

    /// What a strong write to memory releases. The caller ticks once the write itself is recorded.
    pub fn publish(&self, at: At, write: Ordering) -> Published {
        if !self.cx.checks {
            return Published::default();
        }
        self.starts(at, write).iter().fold(Published::default(), |all, start| {
            let passed = |distance| self.passed(at, start, write, distance);
            let is_wide = start.ordering.scope.min(write.scope) >= Scope::Gpu;
            all.followed_by(&Published {
                block: [(at.block as u8, passed(Scope::Cta))].into(),
                cluster: (self.cx.setup.blocks_per_cluster > 1).then(|| passed(Scope::Cluster)),
                grid: is_wide.then(|| start.release.clone()),
            })
        })
    }

    /// Adds to `clock` what an operation on a barrier passes to a waiter at `distance`.
    pub fn signal(&mut self, at: At, write: Ordering, distance: Scope, clock: &mut Clock) {
        if !self.cx.checks {
            return;
        }
        let warp = &mut self.warps[at.warp];
        if write.release && write.scope >= distance {
            let now = warp.tick();
            return warp.view.release(at.lanes, now, clock);
        }
        warp.view.clocks(at.lanes).for_each(|known| clock.join_phases(known));
        for start in &self.starts(at, write) {
            clock.join(&self.passed(at, start, write, distance).clock);
        }
        if write.release {
            self.warps[at.warp].tick();
        }
    }

    fn acquire(&mut self, at: At, clock: &Clock) {
        self.acquire_in(at, Layer::ALL, clock);
    }

    fn acquire_in(&mut self, at: At, layers: &[Layer], clock: &Clock) {
        let warp = &mut self.warps[at.warp];
        let lanes = warp.widen(at.lanes);
        warp.view_mut().update(lanes, |known| known.join_in(layers, clock));
    }

    /// The clock in which the lanes' reads gather what a fence of `scope` will acquire.
    fn observed(&mut self, at: At, scope: Scope) -> &mut Clock {
        let (warps, observed) = (self.warps.len(), &mut self.warps[at.warp].fences.observed);
        let index = observed.iter().position(|it| it.lanes & at.lanes != 0).unwrap_or_else(|| {
            observed.push(Observed { lanes: 0, clocks: Default::default() });
            observed.len() - 1
        });
        observed[index].lanes |= at.lanes;
        let clock = &mut observed[index].clocks[scope as usize - Scope::Cta as usize];
        clock.get_or_insert_with(|| Clock::new(warps))
    }

    /// A strong read has found what another block released. This is the part beyond [`ANY_ACQUIRE`].
    fn observe_peer(&mut self, at: At, clock: &Clock, read: Ordering) {
        let layers: &[Layer] =
            if read.scope >= Scope::Cluster { Layer::ALL } else { &[Layer::Global] };
        self.observed(at, Scope::Cluster).join_in(layers, clock);
    }

    /// A strong read of memory has found `acquired` released.
    pub fn observe(&mut self, at: At, acquired: &Acquired, read: Ordering) {
        for release in &acquired.block {
            self.observed(at, Scope::Cta).join(&release.clock);
        }
        for release in &acquired.cluster {
            self.observed(at, Scope::Cta).join_in(ANY_ACQUIRE, &release.clock);
            self.observe_peer(at, &release.clock, read);
        }
        if acquired.has_other_clusters() {
            acquired.add_other_clusters_to(self.observed(at, Scope::Gpu));
        }
        if read.acquire {
            self.acquire_observed(at, read);
        }
    }

    /// A wait has seen an mbarrier's phase end. Any wait takes `clock`, and other blocks released `remote`.
    pub fn observe_phase(&mut self, at: At, clock: &Clock, remote: Option<&Clock>, wait: Ordering) {
        if wait.acquire {
            self.acquire(at, clock);
        } else {
            self.observed(at, Scope::Cta).join(clock);
            self.warps[at.warp].view_mut().update(at.lanes, |known| known.join_phases(clock));
        }
        match remote {
            Some(remote) if wait.acquire && wait.scope >= Scope::Cluster => {
                self.acquire(at, remote)
            }
            Some(remote) => self.observe_peer(at, remote, wait),
            None => {}
        }
    }

    fn acquire_observed(&mut self, at: At, fence: Ordering) {
        let layers = if fence.is_restricted { RESTRICTED_ACQUIRE } else { Layer::ALL };
        let mut observed = std::mem::take(&mut self.warps[at.warp].fences.observed);
        for Observed { lanes, clocks } in observed.iter_mut().filter(|it| it.lanes & at.lanes != 0)
        {
            let mut is_any_left = fence.is_restricted;
            for (scope, clock) in SCOPES.into_iter().zip(clocks) {
                match clock {
                    Some(clock) if scope <= fence.scope => {
                        self.acquire_in(At { lanes: *lanes & at.lanes, ..at }, layers, clock)
                    }
                    _ => is_any_left |= clock.is_some(),
                }
            }
            *lanes &= if is_any_left { !0 } else { !at.lanes };
        }
        observed.retain(|it| it.lanes != 0);
        self.warps[at.warp].fences.observed = observed;
    }

    pub fn fence(&mut self, at: At, ordering: Ordering) -> Flow {
        if self.cx.checks && ordering.acquire {
            self.acquire_observed(at, ordering);
        }
        if self.cx.checks && ordering.release {
            let start = self.start_release(at, ordering);
            let warp = &mut self.warps[at.warp];
            warp.tick();
            warp.fences.released.retain_mut(|(lanes, earlier)| {
                *lanes &= if supersedes(ordering, earlier.ordering) { !at.lanes } else { !0 };
                *lanes != 0
            });
            warp.fences.released.push((at.lanes, start));
        }
        Flow::Next
    }

    pub fn proxy_fence(&mut self, at: At, shared: bool, global: bool) -> Flow {
        if !self.cx.checks {
            return Flow::Next;
        }
        let warp = &mut self.warps[at.warp];
        let now = warp.tick();
        let view = warp.view_mut();
        if shared {
            view.fence(at.lanes, now, Stream::Thread, Stream::FencedShared);
            view.fence(at.lanes, now, Stream::Copy, Stream::FencedCopy);
        }
        if global {
            view.fence(at.lanes, now, Stream::Thread, Stream::FencedGlobal);
        }
        Flow::Next
    }

    /// These fences order tensor memory across relaxed barrier operations too.
    pub fn tensor_fence(&mut self, at: At, is_before_sync: bool) {
        if !self.cx.checks {
            return;
        }
        let warp = &mut self.warps[at.warp];
        if is_before_sync {
            let now = warp.tick();
            warp.view_mut().learn_own(Stream::FencedTensor, at.lanes, now);
        }
        let (acquire, release) = (!is_before_sync, is_before_sync);
        self.fence(at, Ordering { scope: Scope::Cluster, acquire, release, is_restricted: true });
        let warp = &mut self.warps[at.warp];
        if !is_before_sync {
            warp.fences.at_tensor_fence = Some(warp.view.clone());
        }
    }

    /// Orders memory among the lanes that name each other.
    pub fn sync_lanes(&mut self, at: At, mut lanes: Mask, masks: &Row) {
        while self.cx.checks && lanes != 0 {
            let (mut clock, warp) = (self.cx.new_clock(), &mut self.warps[at.warp]);
            let members = masks[lanes::first(lanes)] | 1 << lanes::first(lanes);
            let (widened, now) = (warp.widen(members), warp.tick());
            warp.view.release(widened, now, &mut clock);
            warp.view_mut().replace(widened, &clock);
            lanes &= !members;
        }
    }
}
