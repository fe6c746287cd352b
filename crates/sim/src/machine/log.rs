//! What a cluster does to global memory in one turn, for the grid to check and apply.

use super::atomic::Strong;
use super::copy::Cancellation;
use super::{At, Cluster, Ran};
use crate::lanes;
use crate::math::combine::Combine;
use crate::order::View;
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, MapFence, Run, Spread};
use rustc_hash::FxHashSet;
use smalti_diag::codes;
use std::ops::Range;
use std::sync::Arc;

/// A cluster's turn ends when its log takes about this many bytes.
const FULL: usize = 256 << 10;
const LINE: u64 = 128;

pub enum Action {
    Read,
    /// A copy reads its tensor map, after these acquire fences.
    ReadMap(Vec<MapFence>),
    /// The data is a [`Payload`].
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

fn lines(array: usize, base: u64, run: Run) -> impl Iterator<Item = (usize, u64)> {
    ((base + run.start) / LINE..(base + run.end()).div_ceil(LINE)).map(move |line| (array, line))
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

/// The data of a store: `spread.width` bytes for each of 32 lanes.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub spread: &'a Spread,
    pub base: u64,
    pub data: &'a [u8],
}

impl Payload<'_> {
    pub fn range(&self, lane: usize) -> Range<usize> {
        let start = self.base as usize + self.spread.offsets[lane] as usize;
        start..start + self.spread.width as usize
    }

    fn bytes(&self, lane: usize) -> &[u8] {
        &self.data[lane * self.spread.width as usize..][..self.spread.width as usize]
    }

    /// True if memory changed.
    pub fn store(&self, memory: &mut [u8]) -> bool {
        if self.spread.is_contiguous {
            let memory = &mut memory[self.base as usize..][..self.data.len()];
            let changed = memory != self.data;
            memory.copy_from_slice(self.data);
            return changed;
        }
        match self.spread.width {
            1 => self.store_each::<1>(memory),
            2 => self.store_each::<2>(memory),
            4 => self.store_each::<4>(memory),
            8 => self.store_each::<8>(memory),
            16 => self.store_each::<16>(memory),
            _ => self.store_each::<32>(memory),
        }
    }

    fn store_each<const WIDTH: usize>(&self, memory: &mut [u8]) -> bool {
        let (memory, data) =
            (memory[self.base as usize..].as_chunks_mut::<WIDTH>().0, self.data.as_chunks().0);
        lanes::each(self.spread.lanes).fold(false, |changed, lane| {
            let old = std::mem::replace(
                &mut memory[self.spread.offsets[lane] as usize / WIDTH],
                data[lane],
            );
            changed | (old != data[lane])
        })
    }

    /// After the store: an address where one lane's value lost to another's, and the two lanes.
    pub fn collision(&self, memory: &[u8]) -> Option<(u64, [usize; 2])> {
        if self.spread.is_exclusive {
            return None;
        }
        let loser = lanes::each(self.spread.lanes)
            .find(|&lane| memory[self.range(lane)] != *self.bytes(lane))?;
        let winner =
            lanes::each(self.spread.addressing(self.spread.offsets[loser].into())).last()?;
        Some((self.range(loser).start as u64, [loser, winner]))
    }

    /// Before the store: whether it would leave `bytes` as they are.
    pub fn is_unchanged(&self, memory: &[u8], bytes: Range<u64>) -> bool {
        let offset = bytes.start - self.base;
        let bytes = bytes.start as usize..bytes.end as usize;
        lanes::each(self.spread.addressing(offset)).all(|lane| {
            self.bytes(lane)[bytes.start - self.range(lane).start..]
                .starts_with(&memory[bytes.clone()])
        })
    }
}

/// What a thread knew, and its warp's time, when it ran an instruction.
#[derive(Clone)]
pub struct Standpoint {
    pub view: Arc<View>,
    pub now: u32,
}

impl Cluster<'_> {
    pub(super) fn standpoint(&self, warp: usize) -> Standpoint {
        Standpoint { view: self.warps[warp].view.clone(), now: self.warps[warp].time }
    }

    /// An array's accesses are recorded only as far as the pointer analysis foresaw them.
    pub(super) fn check_foreseen(&self, at: At, array: usize, effect: Effect) -> Ran {
        let array = &self.setup.arrays[array];
        if if effect == Effect::Read { array.is_read } else { array.is_written } {
            return Ok(());
        }
        let message = format!(
            "`{}` reaches `{}` through an address that doesn't come from its pointer",
            self.setup.mnemonic(at.pc),
            array.name
        );
        Err(self.fault(
            codes::ACCESS_OUT_OF_BOUNDS,
            at,
            message,
            "derive the address from the buffer's own parameter",
        ))
    }

    /// Logs an event that covers `runs`, unless it has a spread. Its data is in `self.bytes`.
    pub(super) fn log(
        &mut self,
        array: usize,
        action: Action,
        event: Event,
        runs: &[Run],
        from: Standpoint,
    ) {
        let (log, info) = (&mut self.log, &self.setup.arrays[array]);
        if event.writes() && info.is_read {
            let runs = event.spread.as_ref().map_or(runs, |spread| &spread.runs);
            log.unapplied.extend(runs.iter().flat_map(|&run| lines(array, event.base, run)));
        }
        let (first_run, first_byte) = (log.runs.len(), log.data.len());
        log.runs.extend_from_slice(runs);
        if event.writes() {
            log.data.extend_from_slice(&self.bytes);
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
}
