//! Happens-before in a mesh: what comes before what in *every* schedule of the same events.
//!
//! A semaphore only counts, so a wait can't tell whose signal it takes. If devices 0 and 1 each signal
//! once, and device 2 waits for 1 twice, then its first wait comes after neither, and its second after both.
//!
//! Only its own core waits on a semaphore, and others only add to it. So no event can keep another from
//! happening, and for any bound on one core there is one furthest state that the others can reach. An
//! event needs `n` events of that core exactly if raising the bound to `n` first lets it happen. One
//! replay for each core, which raises its bound an event at a time, therefore gives exact vector clocks.
//!
//! A DMA's bytes may come as late as its last one. So it has surely landed at the first wait that
//! couldn't pass without that byte, even with all the others that may be on their way by then.

use crate::barrier::BarrierId;
use crate::history::{Event, History, Leg, Share};
use crate::site::Outcome;
use smalti_tensor::memory;
use std::collections::BTreeMap;

pub(crate) struct Order {
    cores: usize,
    /// For each core, after each number of its events, how many of each core's must have happened.
    needs: Vec<Vec<u32>>,
    /// For each leg of a DMA, when it is surely over.
    ends: Vec<Option<End>>,
}

/// A leg is over once this core has had so many events, the last of which is a wait.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub core: usize,
    pub events: usize,
}

/// All that happens to one semaphore.
#[derive(Default)]
struct Ledger {
    additions: Vec<Addition>,
    /// Each one's place among the owner's events, and its total.
    waits: Vec<(usize, i64)>,
}

#[derive(Clone, Copy)]
struct Addition {
    /// How many events the owner must have had first.
    earliest: usize,
    core: usize,
    /// Its place among that core's events.
    at: usize,
    share: Share,
}

impl Order {
    pub fn of(history: &History) -> Outcome<Order> {
        let cores = history.events.len();
        let clocks = |events: &Vec<_>| {
            memory::zeroed((events.len() + 1) * cores, "the evaluator's order of events")
        };
        let needs = history.events.iter().map(clocks).collect::<Outcome<_>>()?;
        let mut order = Order { cores, needs, ends: vec![None; history.legs] };
        (0..cores).for_each(|bounded| order.replay(history, bounded));
        let ledgers = order.ledgers(history);
        // The first round finds when each DMA has been sent, which the second needs.
        for _ in 0..2 {
            ledgers.iter().for_each(|(id, ledger)| order.settle(history.core(id.block), ledger));
        }
        Ok(order)
    }

    /// How many events `other` must have had, when `core` has had so many.
    pub fn needs(&self, core: usize, events: usize, other: usize) -> usize {
        self.needs[core][events * self.cores + other] as usize
    }

    /// `None` if no wait is sure to cover it.
    pub fn end(&self, leg: Leg) -> Option<End> {
        self.ends[leg]
    }

    fn replay(&mut self, history: &History, bounded: usize) {
        let (mut done, mut added) = (vec![0; self.cores], BTreeMap::<BarrierId, i64>::new());
        let mut woken = Vec::from_iter(0..self.cores);
        for bound in 0..=history.events[bounded].len() {
            woken.push(bounded);
            while let Some(core) = woken.pop() {
                let events = &history.events[core];
                let last = if core == bounded { bound } else { events.len() };
                for event in &events[done[core]..last] {
                    match event {
                        Event::Wait { semaphore, total } => {
                            if added.get(semaphore).unwrap_or(&0) < total {
                                break;
                            }
                        }
                        Event::Add(shares) => {
                            for share in shares {
                                *added.entry(share.semaphore).or_default() += share.amount;
                                woken.push(history.core(share.semaphore.block));
                            }
                        }
                    }
                    done[core] += 1;
                    self.needs[core][done[core] * self.cores + bounded] = bound as u32;
                }
            }
        }
    }

    fn ledgers(&self, history: &History) -> BTreeMap<BarrierId, Ledger> {
        let mut ledgers = BTreeMap::<_, Ledger>::new();
        for (core, events) in history.events.iter().enumerate() {
            for (at, event) in events.iter().enumerate() {
                match *event {
                    Event::Wait { semaphore, total } => {
                        ledgers.entry(semaphore).or_default().waits.push((at, total))
                    }
                    Event::Add(ref shares) => {
                        for &share in shares {
                            let earliest =
                                self.needs(core, at + 1, history.core(share.semaphore.block));
                            let addition = Addition { earliest, core, at, share };
                            ledgers.entry(share.semaphore).or_default().additions.push(addition);
                        }
                    }
                }
            }
        }
        ledgers.values_mut().for_each(|it| it.additions.sort_by_key(|addition| addition.earliest));
        ledgers
    }

    /// Finds the ends of the legs that one semaphore counts.
    fn settle(&mut self, owner: usize, Ledger { additions, waits }: &Ledger) {
        let (mut additions, mut possible) = (additions.iter().peekable(), 0);
        // For each sender, its unfinished legs in order, each with the sum of its amounts before that.
        let mut open = BTreeMap::<usize, (Vec<(&Addition, i64)>, i64)>::new();
        for &(at, total) in waits {
            while let Some(addition) = additions.next_if(|it| it.earliest <= at) {
                possible += addition.share.amount;
                if addition.share.leg.is_some() {
                    let (legs, received) = open.entry(addition.core).or_default();
                    legs.push((addition, *received));
                    *received += addition.share.sent.map_or(0, |_| addition.share.amount);
                }
            }
            for (legs, received) in open.values_mut() {
                // What can't be counted before a leg is: the DMAs that start after it has been sent.
                let behind = |addition: &Addition| {
                    let sent = self.ends[addition.share.sent?]?;
                    let first = legs.partition_point(|(later, _)| later.at < sent.events);
                    Some(*received - legs.get(first)?.1)
                };
                let is_over =
                    |(it, _): &(&Addition, i64)| possible - behind(it).unwrap_or(0) <= total;
                let over: Vec<_> = legs.iter().map(is_over).collect();
                let mut over = over.into_iter();
                for (addition, _) in legs.extract_if(.., |_| over.next() == Some(true)) {
                    let leg = addition.share.leg.expect("it is a DMA's");
                    self.ends[leg] = Some(End { core: owner, events: at + 1 });
                }
            }
        }
    }
}
