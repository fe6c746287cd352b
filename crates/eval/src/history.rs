//! What the cores of a mesh have done: each one's signals, DMAs and waits, and their uses of memory.
//!
//! What a wait orders depends on the signals that *could* have come before it, some of which a run
//! only meets later. So nothing is judged until the run is over.

use crate::barrier::BarrierId;
use crate::element::Element;
use crate::grid::BlockId;
use crate::hazard::Use;
use crate::options::Options;
use crate::site::Site;
use crate::view::View;
use smallvec::{SmallVec, smallvec};
use smalti_ir::analysis::root_of;
use smalti_ir::{Access, EntitySet, Kernel, Op, Space, Value};

/// It stands for every undefined element in [`Used::values`].
const UNDEFINED: u32 = 0xDEAD_BEEF;

pub(crate) struct History {
    /// A SparseCore's subcores count as cores here.
    cores_per_device: usize,
    subcores: usize,
    /// The roots that anything but one core's own loads and stores may reach.
    tracked: EntitySet<Value>,
    /// Those of them that another core may reach.
    shared: EntitySet<Value>,
    tracks_loads: bool,
    keeps_values: bool,
    /// For each core, its DMAs' uses of its other roots, until their semaphores are back at 0.
    unfinished: Vec<Vec<(BarrierId, usize)>>,
    /// For each core, in program order.
    pub events: Vec<Vec<Event>>,
    /// In the order in which they started.
    pub uses: Vec<Used>,
    /// Each DMA and signal that needs another device to have entered the kernel.
    pub visits: Vec<(Moment, BlockId)>,
    pub legs: usize,
}

/// One side of a DMA, which one semaphore counts. A local DMA has only one.
pub(crate) type Leg = usize;

pub(crate) enum Event {
    /// A signal, or the start of a DMA.
    Add(SmallVec<[Share; 2]>),
    /// It passes once `total` has been added to the semaphore since entry.
    Wait { semaphore: BarrierId, total: i64 },
}

#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub semaphore: BarrierId,
    pub amount: i64,
    pub leg: Option<Leg>,
    /// For the receiver's side of a DMA, the sender's.
    pub sent: Option<Leg>,
}

/// A run of an operation, and how many events its core had before it.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub site: Site,
    pub events: usize,
}

pub(crate) struct Used {
    pub start: Moment,
    pub view: View,
    pub kind: Use,
    /// It is over once either of these is. With none, it is over at once.
    pub legs: [Option<Leg>; 2],
    /// What a SparseCore's DMA writes. Its subcores often all write the same, which is no race.
    pub values: Option<Box<[u32]>>,
}

/// What a DMA does to some memory.
pub(crate) struct Touch<'v> {
    pub view: View,
    pub kind: Use,
    /// What it writes there.
    pub elements: &'v [Element],
}

impl History {
    /// `None` if the kernel needs none.
    pub fn of(kernel: &Kernel, options: &Options) -> Option<History> {
        if !kernel.is_mesh() || !options.checks_order {
            return None;
        }
        let (mut tracked, mut shared) = (EntitySet::new(), EntitySet::new());
        let (has_remote, cores_per_device) =
            (kernel.first_remote().is_some(), (kernel.grid[0] * kernel.grid[1]) as usize);
        for op in kernel.walk().map(|inst| kernel.op(inst)) {
            if let Op::Dma { .. } | Op::IndexedDma(_) | Op::FetchAdd { .. } = op {
                for access in op.effects().accesses {
                    let root = root_of(kernel, access.reference);
                    tracked.insert(root);
                    if has_remote
                        || kernel.ty(root).space() != Some(Space::Shared)
                        || matches!(op, Op::FetchAdd { .. })
                    {
                        shared.insert(root);
                    }
                }
            }
        }
        for param in kernel.params() {
            match param.access {
                Access::In => _ = tracked.remove(param.value),
                _ if cores_per_device > 1 => {
                    tracked.insert(param.value);
                    shared.insert(param.value);
                }
                _ => {}
            }
        }
        let cores = cores_per_device * kernel.devices as usize;
        Some(History {
            cores_per_device,
            subcores: kernel.grid[1] as usize,
            tracked,
            shared,
            tracks_loads: !options.allows_loads_during_copies,
            keeps_values: kernel.is_sparse(),
            unfinished: vec![Vec::new(); cores],
            events: (0..cores).map(|_| Vec::new()).collect(),
            uses: Vec::new(),
            visits: Vec::new(),
            legs: 0,
        })
    }

    /// A block's place in `events`.
    pub fn core(&self, block: BlockId) -> usize {
        let on_device = block[0] as usize * self.subcores + block[1] as usize;
        block.device_index() * self.cores_per_device + on_device
    }

    /// Those of all the cores of its device.
    pub fn cores_beside(&self, block: BlockId) -> std::ops::Range<usize> {
        let first = self.core(block.first());
        first..first + self.cores_per_device
    }

    /// A use that is over at once.
    pub fn note(&mut self, site: Site, view: &View, kind: Use) {
        if !self.tracked.contains(view.root) || kind == Use::Read && !self.tracks_loads {
            return;
        }
        // In a core's own memory, only a DMA that it has started can race with this.
        let meets = |&(_, at): &(_, usize)| {
            self.uses[at].view.root == view.root && self.uses[at].view.shares_an_element(view)
        };
        if self.shared.contains(view.root)
            || self.unfinished[self.core(site.actor.block)].iter().any(meets)
        {
            let (start, view) = (self.moment(site), view.copy());
            self.uses.push(Used { start, view, kind, legs: [None; 2], values: None });
        }
    }

    /// Comes before the signal or the DMA itself.
    pub fn visit(&mut self, site: Site, peer: BlockId) {
        if peer.device != site.actor.block.device {
            self.visits.push((self.moment(site), peer));
        }
    }

    pub fn signal(&mut self, site: Site, semaphores: impl Iterator<Item = BarrierId>, amount: i64) {
        let share = |semaphore| Share { semaphore, amount, leg: None, sent: None };
        self.push(site.actor.block, Event::Add(semaphores.map(share).collect()));
    }

    /// A DMA that adds `amount` to the target's semaphore, and if it is remote to the sender's.
    pub fn dma<'v>(
        &mut self,
        site: Site,
        touches: impl IntoIterator<Item = Touch<'v>>,
        (semaphore, sender): (BarrierId, Option<BarrierId>),
        amount: i64,
    ) {
        let (leg, sent) = (Some(self.legs), sender.map(|_| self.legs + 1));
        self.legs += 2;
        let (start, core) = (self.moment(site), self.core(site.actor.block));
        for Touch { view, kind, elements } in touches {
            if !self.tracked.contains(view.root) {
                continue;
            }
            let is_shared = self.shared.contains(view.root);
            if !is_shared {
                self.unfinished[core].push((semaphore, self.uses.len()));
            }
            let word =
                |it: &Element| if it.undefined.is_some() { UNDEFINED } else { it.bits as u32 };
            let values = (self.keeps_values && is_shared && kind == Use::Write)
                .then(|| elements.iter().map(word).collect());
            // What has landed has been read.
            let legs = [sent.filter(|_| kind == Use::Read), leg];
            self.uses.push(Used { start, view, kind, legs, values });
        }
        let mut shares: SmallVec<_> = smallvec![Share { semaphore, amount, leg, sent }];
        shares.extend(sender.map(|semaphore| Share { semaphore, amount, leg: sent, sent: None }));
        self.push(site.actor.block, Event::Add(shares));
    }

    /// `takes_all` is whether nothing is left on the semaphore.
    pub fn wait(&mut self, semaphore: BarrierId, total: i64, takes_all: bool) {
        let core = self.core(semaphore.block);
        self.unfinished[core].retain(|&(own, _)| !takes_all || own != semaphore);
        self.push(semaphore.block, Event::Wait { semaphore, total });
    }

    fn push(&mut self, block: BlockId, event: Event) {
        let core = self.core(block);
        self.events[core].push(event);
    }

    fn moment(&self, site: Site) -> Moment {
        Moment { site, events: self.events[self.core(site.actor.block)].len() }
    }
}
