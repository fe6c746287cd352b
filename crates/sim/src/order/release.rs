//! Ordering through atomics, which is the only kind between clusters.
//!
//! A clock can't have an entry for every warp of the grid. It points at the releases that it has
//! acquired instead, and those point at theirs. The graph is searched only when two clusters do
//! touch the same bytes.

use super::clock::global_fence;
use super::{Clock, Epoch, Layer, Stream};
use crate::lanes::Mask;
use crate::program::Scope;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

/// What some threads of a cluster knew when they released.
pub struct Release {
    /// None if it only joins other releases.
    cluster: Option<u32>,
    pub clock: Clock,
}

impl Release {
    pub fn new(cluster: u32, clock: Clock) -> Arc<Release> {
        Arc::new(Release { cluster: Some(cluster), clock })
    }

    fn joining(releases: Vec<Arc<Release>>) -> Arc<Release> {
        let mut clock = Clock::default();
        clock.heard = Heard(releases);
        Arc::new(Release { cluster: None, clock })
    }

    /// Both what `self` and what `later` release, if they are of one cluster. Otherwise `later`.
    fn followed_by(self: &Arc<Release>, later: &Arc<Release>) -> Arc<Release> {
        if self.cluster != later.cluster || Arc::ptr_eq(self, later) {
            return later.clone();
        }
        let mut clock = later.clock.clone();
        clock.join(&self.clock);
        Arc::new(Release { cluster: later.cluster, clock })
    }

    fn take_parents(&mut self, parents: &mut Vec<Arc<Release>>) {
        parents.append(&mut self.clock.heard.0);
        self.clock.heard_fenced.iter_mut().for_each(|heard| parents.append(&mut heard.0));
    }
}

/// A chain is as long as the grid is large, so dropping it must not recurse.
impl Drop for Release {
    fn drop(&mut self) {
        let mut parents = Vec::new();
        self.take_parents(&mut parents);
        while let Some(parent) = parents.pop() {
            if let Some(mut parent) = Arc::into_inner(parent) {
                parent.take_parents(&mut parents);
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Heard(Vec<Arc<Release>>);

impl PartialEq for Heard {
    fn eq(&self, other: &Heard) -> bool {
        self.0.iter().map(Arc::as_ptr).eq(other.0.iter().map(Arc::as_ptr))
    }
}

impl Heard {
    const LONGEST: usize = 8;

    fn add(&mut self, release: &Arc<Release>) {
        if self.0.iter().all(|known| !Arc::ptr_eq(known, release)) {
            if self.0.len() == Heard::LONGEST {
                self.0 = vec![Release::joining(std::mem::take(&mut self.0))];
            }
            self.0.push(release.clone());
        }
    }

    pub fn join(&mut self, other: &Heard) {
        other.0.iter().for_each(|release| self.add(release));
    }
}

/// A breadth-first search that can be resumed, since many questions start at the same releases.
struct Frontier {
    roots: Heard,
    queue: VecDeque<Arc<Release>>,
    seen: FxHashSet<usize>,
    by_cluster: FxHashMap<u32, Vec<Arc<Release>>>,
}

impl Frontier {
    fn known(&mut self, layer: Layer, cluster: u32, epoch: Epoch, wanted: Mask) -> Mask {
        let found = self.by_cluster.get(&cluster).into_iter().flatten();
        let mut lanes =
            found.fold(0, |lanes, release| lanes | release.clock.known_in(layer, epoch));
        while wanted & !lanes != 0
            && let Some(release) = self.queue.pop_front()
        {
            let parents = release.clock.heard.0.iter();
            self.queue
                .extend(parents.filter(|it| self.seen.insert(Arc::as_ptr(it).addr())).cloned());
            if release.cluster == Some(cluster) {
                lanes |= release.clock.known_in(layer, epoch);
            }
            if let Some(cluster) = release.cluster {
                self.by_cluster.entry(cluster).or_default().push(release);
            }
        }
        lanes
    }
}

/// The most recent searches.
#[derive(Default)]
pub struct Search(VecDeque<Frontier>);

impl Search {
    /// The lanes of `cluster`'s `epoch` that `clock` has heard of. It may stop once it has found
    /// those `wanted`.
    pub fn known(
        &mut self,
        clock: &Clock,
        layer: Layer,
        cluster: u32,
        epoch: Epoch,
        wanted: Mask,
    ) -> Mask {
        let mut known = self.search(&clock.heard, layer, cluster, epoch, wanted);
        // A proxy fence may be on this side of the release as well as on that.
        if let Some(index) = global_fence(epoch.actor.stream) {
            let unfenced = epoch.in_stream(Stream::Thread);
            known |= self.search(&clock.heard_fenced[index], layer, cluster, unfenced, wanted);
        }
        known
    }

    fn search(
        &mut self,
        roots: &Heard,
        layer: Layer,
        cluster: u32,
        epoch: Epoch,
        wanted: Mask,
    ) -> Mask {
        if roots.0.is_empty() {
            return 0;
        }
        let index = self.0.iter().position(|it| it.roots == *roots).unwrap_or_else(|| {
            self.0.truncate(7);
            let (queue, roots) = (roots.0.iter().rev().cloned().collect(), roots.clone());
            self.0.push_front(Frontier {
                roots,
                queue,
                seen: <_>::default(),
                by_cluster: <_>::default(),
            });
            0
        });
        self.0[index].known(layer, cluster, epoch, wanted)
    }
}

/// What strong writes release, by how far away the reader is.
#[derive(Clone, Default)]
pub struct Published {
    /// To the writer's own block, each with that block's rank. They are all of one cluster.
    pub block: SmallVec<[(u8, Arc<Release>); 1]>,
    /// To the other blocks of its cluster.
    pub cluster: Option<Arc<Release>>,
    pub grid: Option<Arc<Release>>,
}

impl Published {
    fn is_same(&self, other: &Published) -> bool {
        fn parts(it: &Published) -> impl Iterator<Item = Option<*const Release>> {
            let wide = [&it.cluster, &it.grid].map(|release| release.as_ref().map(Arc::as_ptr));
            wide.into_iter().chain(it.block.iter().map(|it| Some(Arc::as_ptr(&it.1))))
        }
        parts(self).eq(parts(other))
    }

    /// Every release reaches its own block.
    pub fn is_empty(&self) -> bool {
        self.block.is_empty()
    }

    /// Both what `self` and what `later` release.
    pub fn followed_by(&self, later: &Published) -> Published {
        let mut block = self.block.clone();
        for (rank, new) in &later.block {
            block.retain(|old| old.1.cluster == new.cluster);
            match block.iter_mut().find(|old| old.0 == *rank) {
                Some((_, old)) => *old = old.followed_by(new),
                None => block.push((*rank, new.clone())),
            }
        }
        let cluster = match (&self.cluster, &later.cluster) {
            (Some(old), Some(new)) => Some(old.followed_by(new)),
            (old, new) => new.clone().or_else(|| old.clone()),
        };
        let grid = match (&self.grid, &later.grid) {
            (Some(old), Some(new)) if !Arc::ptr_eq(old, new) => {
                Some(Release::joining(vec![new.clone(), old.clone()]))
            }
            (old, new) => new.clone().or_else(|| old.clone()),
        };
        Published { block, cluster, grid }
    }
}

/// What strong reads found released, by where it came from.
#[derive(Clone, Default)]
pub struct Acquired {
    pub block: Vec<Arc<Release>>,
    pub cluster: Vec<Arc<Release>>,
    grid: Heard,
}

impl Acquired {
    pub fn has_other_clusters(&self) -> bool {
        !self.grid.0.is_empty()
    }

    pub fn add_other_clusters_to(&self, clock: &mut Clock) {
        clock.heard.join(&self.grid);
    }
}

/// What has been released at each address.
#[derive(Default)]
pub struct Locations(FxHashMap<u64, Published>);

impl Locations {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn read(
        &self,
        addresses: impl Iterator<Item = u64>,
        (cluster, block): (u32, u8),
        scope: Scope,
    ) -> Acquired {
        let add = |found: &mut Vec<Arc<Release>>, release: &Arc<Release>| {
            if release.cluster == Some(cluster) && found.iter().all(|it| !Arc::ptr_eq(it, release))
            {
                found.push(release.clone());
            }
        };
        let mut acquired = Acquired::default();
        for published in addresses.filter_map(|address| self.0.get(&address)) {
            for (_, release) in published.block.iter().filter(|it| it.0 == block) {
                add(&mut acquired.block, release);
            }
            published.cluster.iter().for_each(|release| add(&mut acquired.cluster, release));
            if let Some(release) = published.grid.as_ref().filter(|_| scope >= Scope::Gpu) {
                acquired.grid.add(release);
            }
        }
        acquired
    }

    /// An atomic `continues` the releases before it, and a store ends them.
    pub fn write(
        &mut self,
        addresses: impl Iterator<Item = u64>,
        published: &Published,
        continues: bool,
    ) {
        if published.is_empty() {
            return addresses
                .filter(|_| !continues)
                .for_each(|address| drop(self.0.remove(&address)));
        }
        let mut last = (Published::default(), published.clone());
        for address in addresses {
            let entry = self.0.entry(address).or_default();
            if continues && entry.is_same(&last.1) {
                continue;
            }
            if continues && !entry.is_same(&last.0) {
                last = (entry.clone(), entry.followed_by(published));
            }
            *entry = last.1.clone();
        }
    }
}
