use super::release::Heard;
use crate::lanes::{ALL, Mask};
use crate::math::simd;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Stream {
    /// Ordinary accesses.
    Thread,
    /// Ordinary accesses that a proxy fence has followed, in shared and in global memory.
    FencedShared,
    FencedGlobal,
    /// `cp.async`, and that followed by a proxy fence.
    Copy,
    FencedCopy,
    Wgmma,
    /// `wgmma`s that some warp of the warpgroup has waited for, and then arrived on an mbarrier.
    ReleasedWgmma,
    /// The two halves of a bulk store, which can be waited for separately.
    BulkReads,
    BulkWrites,
    TensorMma,
    TensorLoad,
    TensorStore,
    /// Tensor memory loads and stores that `tcgen05.fence::before_thread_sync` has followed.
    FencedTensor,
    /// Copies that complete on an mbarrier. Its time counts phases. It must come last.
    Barrier,
}

/// `index` is a warp's position in its cluster, or an mbarrier's slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Actor {
    pub stream: Stream,
    pub index: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Epoch {
    pub actor: Actor,
    pub time: u32,
}

impl Epoch {
    pub fn new(stream: Stream, index: usize, time: u32) -> Epoch {
        Epoch { actor: Actor { stream, index: index as u32 }, time }
    }

    pub fn in_stream(self, stream: Stream) -> Epoch {
        Epoch::new(stream, self.actor.index as usize, self.time)
    }
}

/// Knowledge of only some of an actor's lanes.
pub(super) type Mark = (Epoch, Mask);

/// Adds a mark, and drops the lanes of older ones that it replaces.
pub(super) fn add_mark(marks: &mut Vec<Mark>, epoch: Epoch, mut lanes: Mask) {
    for (known, known_lanes) in marks.iter_mut().filter(|mark| mark.0.actor == epoch.actor) {
        if known.time >= epoch.time {
            lanes &= !*known_lanes;
        } else {
            *known_lanes &= !lanes;
        }
    }
    if lanes != 0 {
        match marks.iter_mut().find(|mark| mark.0 == epoch) {
            Some(mark) => mark.1 |= lanes,
            None => marks.push((epoch, lanes)),
        }
        marks.retain(|mark| mark.1 != 0);
    }
}

pub(super) fn marked_lanes(marks: &[Mark], epoch: Epoch) -> Mask {
    let covering =
        marks.iter().filter(|mark| mark.0.actor == epoch.actor && mark.0.time >= epoch.time);
    covering.fold(0, |lanes, mark| lanes | mark.1)
}

/// Everything that is known to have happened.
#[derive(Default, PartialEq)]
pub struct Clock {
    /// The cluster's warps, which is the stride of `times`.
    warps: usize,
    /// For each actor: the time through which all its lanes are known. Missing entries are zero.
    times: Vec<u32>,
    marks: Vec<Mark>,
    /// How far each barrier is known to have got. Relaxed operations pass this on too.
    phases: Vec<u32>,
    /// Releases of other clusters, and those of them that a proxy fence has followed.
    pub(super) heard: Heard,
    pub(super) heard_fenced: Heard,
}

impl Clone for Clock {
    fn clone(&self) -> Clock {
        let mut clock = Clock::default();
        clock.clone_from(self);
        clock
    }

    fn clone_from(&mut self, other: &Clock) {
        self.warps = other.warps;
        self.times.clone_from(&other.times);
        self.marks.clone_from(&other.marks);
        self.phases.clone_from(&other.phases);
        self.heard.clone_from(&other.heard);
        self.heard_fenced.clone_from(&other.heard_fenced);
    }
}

fn raise(times: &mut Vec<u32>, index: usize, time: u32) {
    if times.len() <= index {
        times.resize(index + 1, 0);
    }
    times[index] = times[index].max(time);
}

fn raise_all(times: &mut Vec<u32>, others: &[u32]) {
    if times.len() < others.len() {
        times.resize(others.len(), 0);
    }
    simd::widest(
        #[inline(always)]
        || {
            for (time, &other) in times.iter_mut().zip(others) {
                *time = other.max(*time);
            }
        },
    );
}

impl Clock {
    pub fn new(warps: usize) -> Clock {
        Clock { warps, ..Clock::default() }
    }

    pub fn clear(&mut self) {
        self.clone_from(&Clock::new(self.warps));
    }

    fn slot(&self, actor: Actor) -> usize {
        actor.stream as usize * self.warps + actor.index as usize
    }

    fn covers(&self, epoch: Epoch) -> bool {
        self.times.get(self.slot(epoch.actor)).is_some_and(|&time| time >= epoch.time)
    }

    /// The lanes whose accesses at `epoch` are known.
    pub fn known(&self, epoch: Epoch) -> Mask {
        if self.covers(epoch) { ALL } else { marked_lanes(&self.marks, epoch) }
    }

    pub fn learn(&mut self, mut epoch: Epoch, lanes: Mask) {
        if lanes == 0 || self.covers(epoch) {
            return;
        }
        if lanes != ALL {
            add_mark(&mut self.marks, epoch, lanes);
            let marks = self.marks.iter().filter(|mark| mark.0.actor == epoch.actor);
            let (lanes, time) =
                marks.fold((0, !0), |all, mark| (all.0 | mark.1, mark.0.time.min(all.1)));
            if lanes != ALL {
                return;
            }
            epoch.time = time;
        }
        let slot = self.slot(epoch.actor);
        raise(&mut self.times, slot, epoch.time);
        self.marks.retain(|mark| mark.0.actor != epoch.actor || mark.0.time > epoch.time);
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
        raise_all(&mut self.times, &other.times);
        self.join_phases(other);
        if !self.marks.is_empty() {
            let mut marks = std::mem::take(&mut self.marks);
            marks.retain(|mark| !self.covers(mark.0));
            self.marks = marks;
        }
        for &(epoch, lanes) in &other.marks {
            self.learn(epoch, lanes);
        }
        self.heard.join(&other.heard);
        self.heard_fenced.join(&other.heard_fenced);
    }

    /// Makes all that is known of stream `from` known of stream `to`.
    pub(super) fn fence(&mut self, from: Stream, to: Stream) {
        for warp in 0..self.warps {
            let time = self.times.get(from as usize * self.warps + warp).copied().unwrap_or(0);
            if time > 0 {
                self.learn(Epoch::new(to, warp, time), ALL);
            }
        }
        let marks: Vec<Mark> =
            self.marks.iter().filter(|mark| mark.0.actor.stream == from).copied().collect();
        for (epoch, lanes) in marks {
            self.learn(epoch.in_stream(to), lanes);
        }
        if to == Stream::FencedGlobal {
            self.heard_fenced.clone_from(&self.heard);
        }
    }
}
