//! A vector clock: how far each actor's accesses are known.

use super::epoch::{Actor, Epoch, Stream};
use crate::lanes::{ALL, Mask};
use crate::simd;
use std::ops::Range;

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

pub(super) fn raise(times: &mut Vec<u32>, index: usize, time: u32) {
    if times.len() <= index {
        times.resize(index + 1, 0);
    }
    times[index] = times[index].max(time);
}

pub(super) fn raise_all(times: &mut Vec<u32>, others: &[u32]) {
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

#[derive(Default, PartialEq)]
pub(super) struct Times {
    /// The cluster's warps, which is the stride of `times`.
    warps: usize,
    /// For each actor: the time through which all its lanes are known. Missing entries are zero.
    times: Vec<u32>,
    marks: Vec<Mark>,
}

impl Clone for Times {
    fn clone(&self) -> Times {
        Times { warps: self.warps, times: self.times.clone(), marks: self.marks.clone() }
    }

    fn clone_from(&mut self, other: &Times) {
        self.warps = other.warps;
        self.times.clone_from(&other.times);
        self.marks.clone_from(&other.marks);
    }
}

impl Times {
    pub fn new(warps: usize) -> Times {
        Times { warps, ..Times::default() }
    }

    pub fn clear(&mut self) {
        self.times.clear();
        self.marks.clear();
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

    pub fn join(&mut self, other: &Times) {
        raise_all(&mut self.times, &other.times);
        if !self.marks.is_empty() {
            let mut marks = std::mem::take(&mut self.marks);
            marks.retain(|mark| !self.covers(mark.0));
            self.marks = marks;
        }
        for &(epoch, lanes) in &other.marks {
            self.learn(epoch, lanes);
        }
    }

    /// Drops all that is known of the ordinary accesses of `warps`.
    pub fn forget_threads(&mut self, warps: Range<usize>) {
        let start = Stream::Thread as usize * self.warps;
        self.times
            .iter_mut()
            .take(start + warps.end)
            .skip(start + warps.start)
            .for_each(|it| *it = 0);
        self.marks.retain(|(Epoch { actor, .. }, _)| {
            actor.stream != Stream::Thread || !warps.contains(&(actor.index as usize))
        });
    }

    /// Makes all that is known of stream `from` known of stream `to`.
    pub fn fence(&mut self, from: Stream, to: Stream) {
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
    }
}
