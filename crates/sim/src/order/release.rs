//! Ordering through atomics, which is the only kind between clusters.
//!
//! A clock can't have an entry for every warp of the grid. It points at the releases that it has
//! acquired instead, and those point at theirs. The graph is searched only when two clusters do
//! touch the same bytes.

use super::{Clock, Epoch};
use crate::lanes::Mask;
use rustc_hash::{FxHashMap, FxHashSet};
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

    fn take_parents(&mut self, parents: &mut Vec<Arc<Release>>) {
        parents.append(&mut self.clock.heard.0);
        parents.append(&mut self.clock.heard_fenced.0);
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
    fn known(&mut self, cluster: u32, epoch: Epoch, wanted: Mask) -> Mask {
        let found = self.by_cluster.get(&cluster).into_iter().flatten();
        let mut lanes = found.fold(0, |lanes, release| lanes | release.clock.known(epoch));
        while wanted & !lanes != 0
            && let Some(release) = self.queue.pop_front()
        {
            let parents = release.clock.heard.0.iter();
            self.queue
                .extend(parents.filter(|it| self.seen.insert(Arc::as_ptr(it).addr())).cloned());
            if release.cluster == Some(cluster) {
                lanes |= release.clock.known(epoch);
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
    /// The lanes of `cluster`'s `epoch` that `clock` has heard of, or with `fenced` had heard of at
    /// a proxy fence. It may stop once it has found those `wanted`.
    pub fn known(
        &mut self,
        clock: &Clock,
        fenced: bool,
        cluster: u32,
        epoch: Epoch,
        wanted: Mask,
    ) -> Mask {
        let roots = if fenced { &clock.heard_fenced } else { &clock.heard };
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
        self.0[index].known(cluster, epoch, wanted)
    }
}

/// What a strong write releases, to its own cluster and to the whole grid.
#[derive(Clone, Default)]
pub struct Published {
    pub near: Option<Arc<Release>>,
    pub far: Option<Arc<Release>>,
}

impl Published {
    fn identity(&self) -> [Option<*const Release>; 2] {
        [&self.near, &self.far].map(|release| release.as_ref().map(Arc::as_ptr))
    }

    pub fn is_empty(&self) -> bool {
        self.near.is_none() && self.far.is_none()
    }

    /// Both what `self` and what `later` release.
    pub fn followed_by(&self, later: &Published) -> Published {
        let near = match (&self.near, &later.near) {
            (Some(old), Some(new)) if old.cluster == new.cluster && !Arc::ptr_eq(old, new) => {
                let mut clock = new.clock.clone();
                clock.join(&old.clock);
                Some(Arc::new(Release { cluster: new.cluster, clock }))
            }
            (old, new) => new.clone().or_else(|| old.clone()),
        };
        let far = match (&self.far, &later.far) {
            (Some(old), Some(new)) if !Arc::ptr_eq(old, new) => {
                Some(Release::joining(vec![new.clone(), old.clone()]))
            }
            (old, new) => new.clone().or_else(|| old.clone()),
        };
        Published { near, far }
    }
}

/// What strong reads found released.
#[derive(Clone, Default)]
pub struct Acquired {
    near: Vec<Arc<Release>>,
    far: Heard,
}

impl Acquired {
    pub fn is_empty(&self) -> bool {
        self.near.is_empty() && self.far.0.is_empty()
    }

    /// Adds what came from the reader's own cluster to `near`, and the rest to `far`.
    pub fn add_to(&self, near: &mut Clock, far: &mut Clock) {
        self.near.iter().for_each(|release| near.join(&release.clock));
        far.heard.join(&self.far);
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
        cluster: u32,
        whole_grid: bool,
    ) -> Acquired {
        let mut acquired = Acquired::default();
        for published in addresses.filter_map(|address| self.0.get(&address)) {
            if let Some(near) = published.near.as_ref().filter(|it| it.cluster == Some(cluster))
                && acquired.near.iter().all(|known| !Arc::ptr_eq(known, near))
            {
                acquired.near.push(near.clone());
            }
            if let Some(far) = published.far.as_ref().filter(|_| whole_grid) {
                acquired.far.add(far);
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
            if continues && entry.identity() == last.1.identity() {
                continue;
            }
            if continues && entry.identity() != last.0.identity() {
                last = (entry.clone(), entry.followed_by(published));
            }
            *entry = last.1.clone();
        }
    }
}
