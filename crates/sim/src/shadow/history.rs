//! Histories, as lists that share their tails.

use super::{Effect, Event, Page};
use crate::program::{Pc, Scope};
use rustc_hash::{FxHashMap, FxHashSet};

pub type History = u32;
pub type EventId = u32;

pub const EMPTY: History = 0;
pub const NO_EVENT: EventId = !0;

/// What a history holds besides its one plain write.
pub mod holds {
    pub const WEAK_READ: u8 = 1;
    pub const STRONG_READ: u8 = 2;
    pub const STRONG_WRITE: u8 = 4;
    /// A strong access of less than GPU scope.
    pub const NARROW: u8 = 8;
    /// More plain writes, of the same value.
    pub const TWINS: u8 = 16;
    pub const OVERWRITTEN: u8 = 32;
}

/// A history is thinned when it gets this long, and then whenever it doubles.
const SHORT: u32 = 128;
/// How many of one warp's reads of a cell, by different lanes, are remembered when it is thinned.
const READS_PER_ACTOR: u8 = 8;

#[derive(Clone, Copy)]
pub struct Node {
    pub event: EventId,
    pub earlier: History,
    /// The oldest plain write.
    pub write: EventId,
    pub holds: u8,
    /// How many more events it takes before it is thinned.
    room: u32,
    /// What the event `renamed_by` made of this history, and whether that holds for every cell.
    pub renamed_by: EventId,
    pub renamed_to: History,
    pub is_general: bool,
}

impl Node {
    pub fn is_unwritten(&self) -> bool {
        self.write == NO_EVENT && self.holds & holds::STRONG_WRITE == 0
    }
}

const ROOT: Node = Node {
    event: NO_EVENT,
    earlier: EMPTY,
    write: NO_EVENT,
    holds: 0,
    room: SHORT,
    renamed_by: NO_EVENT,
    renamed_to: EMPTY,
    is_general: false,
};

pub struct Histories {
    pub nodes: Vec<Node>,
    pub events: Vec<Event>,
    /// The later and the earlier instruction of each conflict that the run has gone past.
    pub raced: FxHashSet<[Pc; 2]>,
    /// How many nodes the last collection kept.
    survivors: usize,
}

impl Default for Histories {
    fn default() -> Histories {
        Histories {
            nodes: vec![ROOT],
            events: Vec::new(),
            raced: FxHashSet::default(),
            survivors: 0,
        }
    }
}

impl Histories {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.nodes.push(ROOT);
        self.events.clear();
        self.raced.clear();
        self.survivors = 0;
    }

    /// Newest first.
    pub fn events_of(&self, mut history: History) -> impl Iterator<Item = EventId> {
        std::iter::from_fn(move || {
            let node = (history != EMPTY).then(|| &self.nodes[history as usize])?;
            history = node.earlier;
            Some(node.event)
        })
    }

    pub fn push(&mut self, mut earlier: History, id: EventId) -> History {
        if self.nodes[earlier as usize].room == 0 {
            earlier = self.thin(earlier);
        }
        let (before, event) = (self.nodes[earlier as usize], &self.events[id as usize]);
        let mut node =
            Node { event: id, earlier, room: before.room - 1, renamed_by: NO_EVENT, ..before };
        node.holds |= match (event.effect, event.scope) {
            _ if event.is_overwritten => holds::OVERWRITTEN,
            (Effect::Read, Scope::Weak) => holds::WEAK_READ,
            (Effect::Read, _) => holds::STRONG_READ,
            (_, Scope::Weak) if before.write != NO_EVENT => holds::TWINS,
            (_, Scope::Weak) => {
                node.write = id;
                0
            }
            _ => holds::STRONG_WRITE,
        };
        node.holds |= if event.is_narrow() { holds::NARROW } else { 0 };
        self.nodes.push(node);
        self.nodes.len() as History - 1
    }

    /// Drops the accesses that a later one of the same kind, by the same lanes, stands for.
    #[cold]
    fn thin(&mut self, history: History) -> History {
        let mut seen: FxHashMap<_, (u8, EventId)> = FxHashMap::default();
        let kept: Vec<EventId> = (self.events_of(history))
            .filter(|&id| {
                let event = &self.events[id as usize];
                let kind = (event.effect as u8, event.scope as u8, event.is_presumed);
                let key =
                    (event.cluster, event.epoch.actor, kind, event.is_allowed.then_some(event.pc));
                let (count, newer) = seen.entry(key).or_insert((0, id));
                let later = &self.events[*newer as usize];
                let is_same = (later.lanes, later.base) == (event.lanes, event.base)
                    && later.spread == event.spread;
                let keep = *count == 0
                    || (!is_same && *count < READS_PER_ACTOR)
                    || id == self.nodes[history as usize].write;
                if keep {
                    (*count, *newer) = (*count + 1, id);
                }
                keep
            })
            .collect();
        self.nodes[EMPTY as usize].room = SHORT.max(2 * kept.len() as u32);
        let thinned = kept.iter().rev().fold(EMPTY, |earlier, &id| self.push(earlier, id));
        self.nodes[EMPTY as usize].room = SHORT;
        thinned
    }

    pub fn is_crowded(&self, pages: usize) -> bool {
        self.nodes.len().max(self.events.len()) > 2 * self.survivors + 16 * pages + 2048
    }

    /// Frees the nodes and events that no cell leads to.
    #[cold]
    pub fn collect(&mut self, pages: &mut [Page]) {
        const DEAD: u32 = !0;
        let mut new_nodes = vec![DEAD; self.nodes.len()];
        let mut new_events = vec![DEAD; self.events.len()];
        new_nodes[EMPTY as usize] = 0;
        for page in &*pages {
            page.cells.iter().for_each(|&cell| new_nodes[cell as usize] = 0);
        }
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            if new_nodes[index] != DEAD {
                (new_nodes[node.earlier as usize], new_events[node.event as usize]) = (0, 0);
            }
        }
        for names in [&mut new_nodes, &mut new_events] {
            names
                .iter_mut()
                .filter(|name| **name != DEAD)
                .zip(0..)
                .for_each(|(name, new)| *name = new);
        }

        let mut names = new_events.iter();
        self.events.retain(|_| names.next() != Some(&DEAD));
        let mut names = new_nodes.iter();
        let event = |id: EventId| new_events.get(id as usize).copied().unwrap_or(NO_EVENT);
        self.nodes.retain_mut(|node| {
            (node.event, node.write) = (event(node.event), event(node.write));
            (node.earlier, node.renamed_by) = (new_nodes[node.earlier as usize], NO_EVENT);
            names.next() != Some(&DEAD)
        });
        for page in pages {
            page.cells.iter_mut().for_each(|cell| *cell = new_nodes[*cell as usize]);
        }
        self.survivors = self.nodes.len();
    }
}
