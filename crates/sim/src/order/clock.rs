//! A thread's vector clocks, with one layer for each kind of memory that can be ordered apart.
//!
//! A release and an acquire order every memory only if their scopes include both threads, and
//! neither is a `.sync_restrict` fence. A weaker pair still orders some memory, so a clock has a
//! [`Layer`] for each kind. Say that block 0 does this, and a thread of block 1 then waits on the mbarrier:
//!
//! ```text
//! st.shared          [own], 1     // known in Executed
//! st.shared::cluster [peer], 2    // would have to be known in Remote
//! st.global          [out], 3     // would have to be known in Global
//! mbarrier.arrive.release.cta.shared::cluster _, [peer_barrier]
//! ```
//!
//! The waiter learns the time of all three stores, but in the first layer alone. Most kernels never
//! make a weaker pair, and their layers stay one vector.

use super::release::Heard;
use super::times::{Times, raise, raise_all};
use super::{Epoch, Stream};
use crate::lanes::Mask;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// What a release and an acquire of any scope pass on. Shared and tensor memory have no cache
    /// and take their own block's accesses in order, so on hardware this is enough for those.
    Executed,
    /// For accesses to another block's shared memory, which only a full release waits for.
    Remote,
    /// For global memory, where the reader's L1 cache also needs a full acquire.
    Global,
    /// What has come only through scopes that include both threads, as the manual demands for any memory.
    Scoped,
}

impl Layer {
    pub const ALL: &[Layer] = &[Layer::Executed, Layer::Remote, Layer::Global, Layer::Scoped];
}

/// Everything that is known to have happened.
#[derive(Default, PartialEq)]
pub struct Clock {
    executed: Times,
    /// The other layers, once they may differ from that one.
    others: Option<Box<[Times; 3]>>,
    /// How far each barrier is known to have got. Relaxed operations pass this on too.
    phases: Vec<u32>,
    /// Releases of other clusters: all, those that an async proxy fence has followed, and those that
    /// a tensormap fence has. They belong to [`Layer::Global`].
    pub(super) heard: Heard,
    pub(super) heard_fenced: [Heard; 2],
}

impl Clone for Clock {
    fn clone(&self) -> Clock {
        let mut clock = Clock::default();
        clock.clone_from(self);
        clock
    }

    fn clone_from(&mut self, other: &Clock) {
        self.executed.clone_from(&other.executed);
        self.others.clone_from(&other.others);
        self.phases.clone_from(&other.phases);
        self.heard.clone_from(&other.heard);
        self.heard_fenced.clone_from(&other.heard_fenced);
    }
}

/// Which of [`Clock::heard_fenced`] a stream of fenced accesses goes with.
pub(super) fn global_fence(stream: Stream) -> Option<usize> {
    [Stream::FencedGlobal, Stream::FencedMap].iter().position(|&it| it == stream)
}

impl Clock {
    pub fn new(warps: usize) -> Clock {
        Clock { executed: Times::new(warps), ..Clock::default() }
    }

    pub fn clear(&mut self) {
        self.executed.clear();
        self.phases.clear();
        (self.others, self.heard, self.heard_fenced) = Default::default();
    }

    /// Whether its layers may differ.
    pub fn is_layered(&self) -> bool {
        self.others.is_some()
    }

    fn layer(&self, layer: Layer) -> &Times {
        match (&self.others, (layer as usize).checked_sub(1)) {
            (Some(others), Some(index)) => &others[index],
            _ => &self.executed,
        }
    }

    fn layer_mut(&mut self, layer: Layer) -> &mut Times {
        let executed = &mut self.executed;
        let others = (self.others)
            .get_or_insert_with(|| Box::new(std::array::from_fn(|_| executed.clone())));
        (layer as usize).checked_sub(1).map_or(executed, |index| &mut others[index])
    }

    fn change(&mut self, layers: &[Layer], change: impl Fn(Layer, &mut Times)) {
        if layers == Layer::ALL && !self.is_layered() {
            return change(Layer::Executed, &mut self.executed);
        }
        layers.iter().for_each(|&layer| change(layer, self.layer_mut(layer)));
    }

    /// The lanes whose accesses at `epoch` are known to have been executed.
    pub fn known(&self, epoch: Epoch) -> Mask {
        self.executed.known(epoch)
    }

    pub fn known_in(&self, layer: Layer, epoch: Epoch) -> Mask {
        self.layer(layer).known(epoch)
    }

    pub fn learn(&mut self, epoch: Epoch, lanes: Mask) {
        self.learn_in(Layer::ALL, epoch, lanes);
    }

    pub fn learn_in(&mut self, layers: &[Layer], epoch: Epoch, lanes: Mask) {
        self.change(layers, |_, times| times.learn(epoch, lanes));
    }

    pub fn phase(&self, slot: usize) -> u32 {
        self.phases.get(slot).copied().unwrap_or(0)
    }

    pub fn learn_phase(&mut self, slot: usize, phase: u32) {
        raise(&mut self.phases, slot, phase);
    }

    pub fn join_phases(&mut self, other: &Clock) {
        raise_all(&mut self.phases, &other.phases);
    }

    pub fn join(&mut self, other: &Clock) {
        self.join_in(Layer::ALL, other);
    }

    pub fn join_in(&mut self, layers: &[Layer], other: &Clock) {
        if other.is_layered() {
            self.layer_mut(Layer::Executed);
        }
        self.change(layers, |layer, times| times.join(other.layer(layer)));
        self.join_phases(other);
        if layers.contains(&Layer::Global) {
            self.heard.join(&other.heard);
            self.heard_fenced
                .iter_mut()
                .zip(&other.heard_fenced)
                .for_each(|(to, from)| to.join(from));
        }
    }

    /// Makes it what a release by one of a block's `warps` passes on if it doesn't wait for their
    /// accesses beyond that block. Those of other blocks were waited for when they were released.
    pub fn keep_only_own_memory(&mut self, warps: Range<usize>) {
        self.layer_mut(Layer::Remote).forget_threads(warps);
        self.layer_mut(Layer::Global).clear();
        (self.heard, self.heard_fenced) = Default::default();
    }

    pub fn leave_scope(&mut self) {
        self.layer_mut(Layer::Scoped).clear();
    }

    /// Makes all that is known of stream `from` known of stream `to`.
    pub fn fence(&mut self, layers: &[Layer], from: Stream, to: Stream) {
        self.change(layers, |_, times| times.fence(from, to));
        if let Some(index) = global_fence(to) {
            self.heard_fenced[index].clone_from(&self.heard);
        }
    }
}
