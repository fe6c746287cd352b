//! How fences, releases and acquires move knowledge between threads.

use super::{At, Cluster, Flow};
use crate::lanes::Mask;
use crate::order::{Acquired, Clock, Published, Release, Stream, View};
use crate::program::{Ordering, Scope};
use std::sync::Arc;

/// The halves of release and acquire patterns that wait for their other half.
#[derive(Default)]
pub struct Fences {
    /// What lanes knew at their last fence of each scope. A later strong write releases it.
    released: Vec<(Mask, Scope, Arc<Release>)>,
    /// What relaxed reads have found released, near and far. A later fence acquires it.
    observed: Vec<(Mask, Clock, Clock)>,
    pub at_tensor_fence: Option<Arc<View>>,
}

impl Cluster<'_> {
    pub(super) fn new_clock(&self) -> Clock {
        Clock::new(self.warps.len())
    }

    fn release_now(&self, at: At) -> Arc<Release> {
        let (warp, mut clock) = (&self.warps[at.warp], self.new_clock());
        warp.view.release(at.lanes, warp.time, &mut clock);
        Release::new(self.index, clock)
    }

    /// What a strong write releases. The caller ticks once the write itself is recorded.
    pub(super) fn publish(&self, at: At, ordering: Ordering) -> Published {
        let published = |scope: Scope, release: Arc<Release>| Published {
            far: (scope.min(ordering.scope) == Scope::Grid).then(|| release.clone()),
            near: Some(release),
        };
        if !self.checks {
            return Published::default();
        }
        if ordering.release {
            return published(ordering.scope, self.release_now(at));
        }
        let fences =
            self.warps[at.warp].fences.released.iter().filter(|fence| fence.0 & at.lanes != 0);
        fences.fold(Published::default(), |all, (_, scope, release)| {
            all.followed_by(&published(*scope, release.clone()))
        })
    }

    /// Adds what an operation on a barrier passes on to `clock`.
    pub(super) fn signal(&mut self, at: At, release: bool, clock: &mut Clock) {
        if !self.checks {
            return;
        }
        let warp = &mut self.warps[at.warp];
        if release {
            let now = warp.tick();
            return warp.view.release(at.lanes, now, clock);
        }
        warp.view.clocks(at.lanes).for_each(|known| clock.join_phases(known));
        let fences = warp.fences.released.iter().filter(|fence| fence.0 & at.lanes != 0);
        fences.for_each(|fence| clock.join(&fence.2.clock));
    }

    pub(super) fn acquire(&mut self, at: At, clock: &Clock) {
        let warp = &mut self.warps[at.warp];
        let lanes = warp.widen(at.lanes);
        warp.view_mut().update(lanes, |known| known.join(clock));
    }

    /// The clocks in which the lanes' relaxed reads gather.
    fn observed(&mut self, at: At) -> (&mut Clock, &mut Clock) {
        let (empty, observed) = (self.new_clock(), &mut self.warps[at.warp].fences.observed);
        let index = observed.iter().position(|it| it.0 & at.lanes != 0).unwrap_or_else(|| {
            observed.push((0, empty.clone(), empty));
            observed.len() - 1
        });
        let (lanes, near, far) = &mut observed[index];
        *lanes |= at.lanes;
        (near, far)
    }

    /// A strong read has found `acquired` released.
    pub(super) fn observe(&mut self, at: At, acquired: &Acquired, acquires: bool) {
        if !acquired.is_empty() {
            let (near, far) = self.observed(at);
            acquired.add_to(near, far);
        }
        if acquires {
            self.acquire_observed(at, Scope::Grid);
        }
    }

    /// A relaxed wait has seen a barrier's phase end.
    pub(super) fn observe_phase(&mut self, at: At, clock: &Clock) {
        self.observed(at).0.join(clock);
        self.warps[at.warp].view_mut().update(at.lanes, |known| known.join_phases(clock));
    }

    fn acquire_observed(&mut self, at: At, scope: Scope) {
        let mut observed = std::mem::take(&mut self.warps[at.warp].fences.observed);
        for (lanes, near, far) in observed.iter_mut().filter(|it| it.0 & at.lanes != 0) {
            let at = At { lanes: *lanes & at.lanes, ..at };
            self.acquire(at, near);
            if scope == Scope::Grid {
                self.acquire(at, far);
                *lanes &= !at.lanes;
            }
        }
        observed.retain(|it| it.0 != 0);
        self.warps[at.warp].fences.observed = observed;
    }

    pub(super) fn fence(&mut self, at: At, ordering: Ordering) -> Flow {
        if self.checks && ordering.acquire {
            self.acquire_observed(at, ordering.scope);
        }
        if self.checks && ordering.release {
            let release = self.release_now(at);
            let warp = &mut self.warps[at.warp];
            warp.tick();
            warp.fences.released.retain_mut(|(lanes, scope, _)| {
                *lanes &= if *scope <= ordering.scope { !at.lanes } else { !0 };
                *lanes != 0
            });
            warp.fences.released.push((at.lanes, ordering.scope, release));
        }
        Flow::Next
    }

    pub(super) fn proxy_fence(&mut self, at: At, shared: bool, global: bool) -> Flow {
        if !self.checks {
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
    pub(super) fn tensor_fence(&mut self, at: At, is_before_sync: bool) {
        if !self.checks {
            return;
        }
        let warp = &mut self.warps[at.warp];
        if is_before_sync {
            let now = warp.tick();
            warp.view_mut().learn_own(Stream::FencedTensor, at.lanes, now);
        }
        self.fence(
            at,
            Ordering { scope: Scope::Cluster, acquire: !is_before_sync, release: is_before_sync },
        );
        let warp = &mut self.warps[at.warp];
        if !is_before_sync {
            warp.fences.at_tensor_fence = Some(warp.view.clone());
        }
    }
}
