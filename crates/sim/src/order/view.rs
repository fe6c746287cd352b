//! The vector clocks of one warp's lanes, which differ once lanes have synchronised apart.

use super::times::{Mark, add_mark, marked_lanes};
use super::{Clock, Epoch, Layer, Stream};
use crate::lanes::{ALL, Mask};

/// What each lane of one warp knows.
#[derive(Clone)]
pub struct View {
    pub warp: usize,
    /// Lanes that know the same. There is one group unless lanes have synchronised apart.
    groups: Vec<(Mask, Clock)>,
    /// What lanes know only of themselves, such as their own finished copies.
    own: Vec<Mark>,
}

impl View {
    pub fn new(warp: usize, clock: Clock) -> View {
        View { warp, groups: vec![(ALL, clock)], own: Vec::new() }
    }

    pub fn clocks(&self, lanes: Mask) -> impl Iterator<Item = &Clock> {
        self.groups.iter().filter(move |group| group.0 & lanes != 0).map(|group| &group.1)
    }

    /// The lanes that know their own accesses at `epoch`, when the warp's time is `now`.
    pub fn knowing_own(&self, epoch: Epoch, now: u32) -> Mask {
        match epoch.actor.stream {
            _ if epoch.actor.index as usize != self.warp => 0,
            Stream::Thread if epoch.time <= now => ALL,
            _ => marked_lanes(&self.own, epoch),
        }
    }

    /// How far every one of `lanes` knows a barrier to have got.
    pub fn phase(&self, lanes: Mask, slot: usize) -> u32 {
        self.clocks(lanes).map(|clock| clock.phase(slot)).min().unwrap_or(0)
    }

    /// Changes what `lanes` know, and them alone.
    pub fn update(&mut self, lanes: Mask, change: impl Fn(&mut Clock)) {
        for index in 0..self.groups.len() {
            let (members, clock) = &mut self.groups[index];
            if *members & !lanes == 0 {
                change(clock);
            } else if *members & lanes != 0 {
                let mut changed = (*members & lanes, clock.clone());
                change(&mut changed.1);
                *members &= !lanes;
                self.groups.push(changed);
            }
        }
        self.groups.dedup_by(|later, earlier| {
            let is_same = later.1 == earlier.1;
            earlier.0 |= if is_same { later.0 } else { 0 };
            is_same
        });
    }

    /// Replaces what `lanes` know by `clock`, which must include it.
    pub fn replace(&mut self, lanes: Mask, clock: &Clock) {
        if lanes == ALL {
            self.groups.truncate(1);
            self.groups[0].0 = ALL;
        }
        self.update(lanes, |known| known.clone_from(clock));
    }

    pub fn learn_own(&mut self, stream: Stream, lanes: Mask, time: u32) {
        add_mark(&mut self.own, Epoch::new(stream, self.warp, time), lanes);
    }

    /// Adds all that `lanes` know and have done by `now` to `clock`.
    pub fn release(&self, lanes: Mask, now: u32, clock: &mut Clock) {
        self.clocks(lanes).for_each(|known| clock.join(known));
        clock.learn(Epoch::new(Stream::Thread, self.warp, now), lanes);
        for &(epoch, own_lanes) in &self.own {
            clock.learn(epoch, own_lanes & lanes);
        }
    }

    /// A proxy fence: what `lanes` know of stream `from` is now fenced, which is stream `to`.
    pub fn fence(&mut self, lanes: Mask, now: u32, from: Stream, to: Stream) {
        self.update(lanes, |clock| clock.fence(Layer::ALL, from, to));
        if from == Stream::Thread {
            return self.learn_own(to, lanes, now);
        }
        for (epoch, own_lanes) in self.own.clone() {
            if epoch.actor.stream == from {
                self.learn_own(to, own_lanes & lanes, epoch.time);
            }
        }
    }
}
