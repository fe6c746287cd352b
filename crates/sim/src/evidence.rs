//! What a profiled run gathers from all its clusters at once: the bytes moved, and who is at fault.

use crate::order::Epoch;
use crate::profile::Moved;
use crate::shadow::Run;
use crate::words::Who;
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Result};
use smalti_tensor::memory;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Some lanes' part in a fault.
#[derive(Clone)]
pub struct Culprit {
    pub who: Who,
    /// When it was, if it is an access in a race.
    pub epoch: Option<Epoch>,
    pub text: String,
}

/// The bytes of an array that have moved in one direction.
struct Tally {
    bytes: AtomicU64,
    /// A bit for each byte.
    seen: Vec<AtomicU64>,
}

/// What all the clusters of a profiled run add to, in any order.
pub struct Evidence {
    /// For each array, its reads and its writes.
    arrays: Vec<[Tally; 2]>,
    /// Many faults may be found, and which is reported is known only at the end.
    culprits: Mutex<FxHashMap<String, Vec<Culprit>>>,
}

/// The message and the first label tell faults apart, since that label names the lanes.
pub fn key(fault: &Diagnostic) -> String {
    format!("{} {}", fault.message(), fault.labels().first().map_or("", |label| &label.text))
}

impl Evidence {
    /// For arrays of these sizes.
    pub fn new(sizes: impl Iterator<Item = u64>) -> Result<Evidence> {
        let tally = |size: u64| {
            let words = (0..size.div_ceil(64) as usize).map(|_| AtomicU64::new(0));
            let seen = memory::collect(words, "the simulator's profile");
            seen.map(|seen| Tally { bytes: AtomicU64::new(0), seen })
        };
        let arrays = sizes.map(|size| Ok([tally(size)?, tally(size)?]));
        Ok(Evidence { arrays: arrays.collect::<Result<_>>()?, culprits: Mutex::default() })
    }

    pub fn clear(&self) {
        let tallies = self.arrays.iter().flatten();
        tallies
            .flat_map(|it| it.seen.iter().chain([&it.bytes]))
            .for_each(|it| it.store(0, Relaxed));
    }

    pub fn moved(&self, array: usize, writes: bool, base: u64, runs: &[Run]) {
        let Tally { bytes, seen } = &self.arrays[array][usize::from(writes)];
        bytes.fetch_add(runs.iter().map(|run| run.length).sum(), Relaxed);
        for run in runs {
            let (mut at, end) = (base + run.start, base + run.end());
            while at < end {
                let length = (end - at).min(64 - at % 64);
                let (word, bits) =
                    (&seen[at as usize / 64], u64::MAX >> (64 - length) << (at % 64));
                if word.load(Relaxed) & bits != bits {
                    word.fetch_or(bits, Relaxed);
                }
                at += length;
            }
        }
    }

    pub fn blame(&self, fault: &Diagnostic, culprits: Vec<Culprit>) {
        self.culprits().entry(key(fault)).or_insert(culprits);
    }

    /// What has been read of an array, and what written.
    pub fn traffic(&self, array: usize) -> [Moved; 2] {
        self.arrays[array].each_ref().map(|tally| Moved {
            bytes: tally.bytes.load(Relaxed),
            distinct_bytes: tally.seen.iter().map(|it| it.load(Relaxed).count_ones() as u64).sum(),
        })
    }

    pub fn culprits(&self) -> MutexGuard<'_, FxHashMap<String, Vec<Culprit>>> {
        self.culprits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
