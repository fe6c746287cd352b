//! A block's shared memory, and what is known of its bytes.

use crate::program::Pc;
use crate::setup::Setup;
use crate::shadow::{Effect, Event, Run, Shadow};
use rustc_hash::FxHashMap;

/// The bytes of a block's shared memory that were last written for an allocation that has ended.
#[derive(Default)]
pub struct Stale {
    /// For each byte, up to the last that has been stale.
    pub bytes: Vec<bool>,
    /// How often each warp has passed each `fresh` comment, and under `None` the most that any has.
    pub passes: FxHashMap<(Pc, Option<usize>), u32>,
}

impl Stale {
    /// Records an access, and gives the first stale byte that it reads.
    #[inline]
    pub fn touch(&mut self, event: &Event, runs: &[Run]) -> Option<u64> {
        if self.bytes.is_empty() || event.is_presumed {
            return None;
        }
        for run in runs {
            let [start, end] =
                [run.start, run.end()].map(|at| ((event.base + at) as usize).min(self.bytes.len()));
            let bytes = &mut self.bytes[start..end];
            if event.effect == Effect::Write {
                bytes.fill(false);
            } else if let Some(at) = bytes.iter().position(|&is_stale| is_stale) {
                return Some((start + at) as u64);
            }
        }
        None
    }
}

pub struct SharedMemory {
    pub bytes: Vec<u8>,
    pub shadow: Shadow,
    pub stale: Stale,
    /// For each byte, whether a `cp.async` has skipped it. Empty until one skips any.
    pub skipped: Vec<bool>,
    /// The latest accesses by other blocks, which must be over before this one ends.
    pub visitors: Vec<Event>,
}

impl SharedMemory {
    pub fn new(setup: &Setup, rank: usize) -> SharedMemory {
        SharedMemory {
            bytes: vec![0; setup.shared_end() as usize],
            shadow: Shadow::shared(rank, setup.blocks_per_cluster),
            stale: Stale::default(),
            skipped: Vec::new(),
            visitors: Vec::new(),
        }
    }

    pub fn reset(&mut self, fill: u8) {
        self.bytes.fill(fill);
        self.shadow.clear();
        self.stale = Stale::default();
        self.skipped.clear();
        self.visitors.clear();
    }
}
