//! What the cores of a mesh have done: each one's signals, DMAs and waits, and their uses of memory.
//!
//! What a wait orders depends on the signals that *could* have come before it, some of which a run
//! only meets later. So nothing is judged until the run is over.

use crate::barrier::BarrierId;
use crate::grid::BlockId;
use crate::hazard::Use;
use crate::options::Options;
use crate::site::Site;
use crate::view::View;
use smallvec::{SmallVec, smallvec};
use smalti_ir::analysis::root_of;
use smalti_ir::{Access, EntitySet, Kernel, Op, Value};

pub(crate) struct History {
    cores_per_device: usize,
    /// The roots that anything but one core's own loads and stores may reach.
    tracked: EntitySet<Value>,
    tracks_loads: bool,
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
}

impl History {
    /// `None` if the kernel needs none.
    pub fn of(kernel: &Kernel, options: &Options) -> Option<History> {
        kernel.first_remote().filter(|_| options.checks_order)?;
        let mut tracked = EntitySet::new();
        for inst in kernel.walk() {
            if let Op::Dma { source, target, .. } = *kernel.op(inst) {
                tracked.extend([source, target].map(|view| root_of(kernel, view)));
            }
        }
        for param in kernel.params() {
            match param.access {
                Access::In => _ = tracked.remove(param.value),
                _ if kernel.grid[0] > 1 => _ = tracked.insert(param.value),
                _ => {}
            }
        }
        let cores_per_device = kernel.grid[0] as usize;
        let cores = cores_per_device * kernel.devices as usize;
        Some(History {
            cores_per_device,
            tracked,
            tracks_loads: !options.allows_loads_during_copies,
            events: (0..cores).map(|_| Vec::new()).collect(),
            uses: Vec::new(),
            visits: Vec::new(),
            legs: 0,
        })
    }

    /// A block's place in `events`.
    pub fn core(&self, block: BlockId) -> usize {
        block.device_index() * self.cores_per_device + block[0] as usize
    }

    /// Those of all the cores of its device.
    pub fn cores_beside(&self, block: BlockId) -> std::ops::Range<usize> {
        let first = self.core(block.first());
        first..first + self.cores_per_device
    }

    /// A use that is over at once.
    pub fn note(&mut self, site: Site, view: &View, kind: Use) {
        if kind != Use::Read || self.tracks_loads {
            self.add_use(site, view, kind, [None; 2]);
        }
    }

    /// Comes before the signal or the DMA itself.
    pub fn visit(&mut self, site: Site, peer: BlockId) {
        if peer.device != site.actor.block.device {
            self.visits.push((self.moment(site), peer));
        }
    }

    pub fn signal(&mut self, site: Site, semaphore: BarrierId, amount: i64) {
        let share = Share { semaphore, amount, leg: None, sent: None };
        self.push(site.actor.block, Event::Add(smallvec![share]));
    }

    /// A DMA that adds `amount` to the target's semaphore, and if it is remote to the sender's.
    pub fn dma(
        &mut self,
        site: Site,
        [source, target]: [&View; 2],
        (semaphore, sender): (BarrierId, Option<BarrierId>),
        amount: i64,
    ) {
        let (leg, sent) = (Some(self.legs), sender.map(|_| self.legs + 1));
        self.legs += 2;
        // What has landed has been read.
        self.add_use(site, source, Use::Read, [sent, leg]);
        self.add_use(site, target, Use::Write, [None, leg]);
        let mut shares: SmallVec<_> = smallvec![Share { semaphore, amount, leg, sent }];
        shares.extend(sender.map(|semaphore| Share { semaphore, amount, leg: sent, sent: None }));
        self.push(site.actor.block, Event::Add(shares));
    }

    pub fn wait(&mut self, semaphore: BarrierId, total: i64) {
        self.push(semaphore.block, Event::Wait { semaphore, total });
    }

    fn push(&mut self, block: BlockId, event: Event) {
        let core = self.core(block);
        self.events[core].push(event);
    }

    fn moment(&self, site: Site) -> Moment {
        Moment { site, events: self.events[self.core(site.actor.block)].len() }
    }

    fn add_use(&mut self, site: Site, view: &View, kind: Use, legs: [Option<Leg>; 2]) {
        if self.tracked.contains(view.root) {
            self.uses.push(Used { start: self.moment(site), view: view.copy(), kind, legs });
        }
    }
}
