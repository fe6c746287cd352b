//! What a cluster does to global memory in one turn, for the grid to check and apply.

use super::delivery::Cancellation;
use super::strong::Strong;
use super::warps::Warps;
use crate::machine::context::{Context, Snapshot};
use crate::machine::locate::Located;
use crate::machine::shapes::region::Region;
use crate::math::combine::Combine;
use crate::order::View;
use crate::ptx::Ty;
use crate::shadow::{Event, MapFence, Run, Shape};
use crate::words::Place;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

/// A cluster's turn ends when its log takes about this many bytes.
const FULL: usize = 256 << 10;

const LINE: u64 = 128;

pub enum Action {
    Read,
    /// A copy reads its tensor map, after these acquire fences.
    ReadMap(Vec<MapFence>),
    /// The data is a `Payload`.
    Write,
    Strong(Strong),
    /// The data is that of the pieces, one after another.
    Bulk {
        pieces: Vec<Run>,
        reduce: Option<(Combine, Ty)>,
    },
}

pub struct Entry {
    pub array: usize,
    pub action: Action,
    pub event: Event,
    /// What its thread knew, unless the array isn't tracked.
    pub view: Option<Arc<View>>,
    pub now: u32,
    /// Of [`Log::runs`], if the event has no spread.
    pub runs: Range<usize>,
    pub data: Range<usize>,
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    pub runs: Vec<Run>,
    pub data: Vec<u8>,
    pub cancellations: Vec<Cancellation>,
    pub has_strong: bool,
    /// What blocks have printed, in order, each as a block and a range of `data`.
    pub printed: Vec<([u32; 3], Range<usize>)>,
    /// The lines with writes in the log, for the arrays that are also read.
    unapplied: FxHashSet<(usize, u64)>,
}

impl Log {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.cancellations.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.len() + size_of_val(&self.entries[..]) + size_of_val(&self.runs[..])
    }

    pub fn is_full(&self) -> bool {
        self.bytes() > FULL
    }

    /// Keeps the allocations, for another turn.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.runs.clear();
        self.data.clear();
        self.cancellations.clear();
        self.printed.clear();
        self.unapplied.clear();
        self.has_strong = false;
    }

    pub fn print(&mut self, block: [u32; 3], text: &[u8]) {
        if !text.is_empty() {
            self.printed.push((block, self.data.len()..self.data.len() + text.len()));
            self.data.extend_from_slice(text);
        }
    }

    pub fn may_be_stale(&self) -> bool {
        !self.unapplied.is_empty()
    }

    /// Whether global memory lacks some of this cluster's own writes to the runs.
    pub fn is_stale(&self, array: usize, base: u64, runs: &[Run]) -> bool {
        self.may_be_stale()
            && runs
                .iter()
                .flat_map(|&run| lines(array, base, run))
                .any(|line| self.unapplied.contains(&line))
    }
}

fn lines(array: usize, base: u64, run: Run) -> impl Iterator<Item = (usize, u64)> {
    ((base + run.start) / LINE..(base + run.end()).div_ceil(LINE)).map(move |line| (array, line))
}

/// Global memory as a cluster sees it: unchanged during a turn, but for what the log holds.
pub struct Global<'s> {
    cx: Context<'s>,
    pub log: Log,
}

impl<'s> Global<'s> {
    pub fn new(cx: Context<'s>) -> Global<'s> {
        Global { cx, log: Log::default() }
    }

    pub fn read(&mut self, array: usize, event: Event, runs: &[Run], from: Snapshot) {
        self.add(array, Action::Read, event, runs, from, &[]);
    }

    /// Logs an event that covers `runs`, unless it has a spread.  A write has `data`.
    pub fn add(
        &mut self,
        array: usize,
        action: Action,
        event: Event,
        runs: &[Run],
        from: Snapshot,
        data: &[u8],
    ) {
        let (log, info) = (&mut self.log, &self.cx.setup.arrays[array]);
        if event.writes() && info.is_read {
            let runs = event.spread.as_ref().map_or(runs, |spread| &spread.runs);
            log.unapplied.extend(runs.iter().flat_map(|&run| lines(array, event.base, run)));
        }
        let (first_run, first_byte) = (log.runs.len(), log.data.len());
        log.runs.extend_from_slice(runs);
        if event.writes() {
            log.data.extend_from_slice(data);
        }
        log.has_strong |= matches!(action, Action::Strong(_));
        let (runs, data) = (first_run..log.runs.len(), first_byte..log.data.len());
        log.entries.push(Entry {
            array,
            action,
            event,
            view: info.is_tracked.then_some(from.view),
            now: from.now,
            runs,
            data,
        });
    }

    pub fn is_stale(&self, warps: &mut Warps, located: &Located, width: u32) -> bool {
        let Place::Array(array) = located.place else { return false };
        self.log.may_be_stale() && self.cx.setup.arrays[array].is_written && {
            let spread = warps.spread(located, width, Shape::Lanes);
            self.log.is_stale(array, located.base, &spread.runs)
        }
    }

    /// Whether the copy has to wait for the cluster's own writes to reach its source.
    pub fn is_source_stale(&self, region: &Region) -> bool {
        self.log.may_be_stale()
            && self.cx.setup.arrays[region.array].is_written
            && self.log.is_stale(region.array, 0, &region.global_runs())
    }
}
