//! Gathers the clusters' counts and traces into a [`Profile`].

use super::{BufferTraffic, Counts, Instruction, Moved, Profile, Trace, loops};
use crate::order::Epoch;
use crate::report::Who;
use crate::setup::Setup;
use crate::shadow::Run;
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Result, codes};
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

/// The message and the first label tell faults apart, since that label names the threads.
fn key(fault: &Diagnostic) -> String {
    format!("{} {}", fault.message(), fault.labels().first().map_or("", |label| &label.text))
}

impl Evidence {
    pub fn new(setup: &Setup) -> Result<Evidence> {
        let tally = |size: u64| {
            let words = (0..size.div_ceil(64) as usize).map(|_| AtomicU64::new(0));
            let seen = memory::collect(words, "the simulator's profile");
            seen.map(|seen| Tally { bytes: AtomicU64::new(0), seen })
        };
        let arrays = setup.arrays.iter().map(|it| Ok([tally(it.size)?, tally(it.size)?]));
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

    fn culprits(&self) -> MutexGuard<'_, FxHashMap<String, Vec<Culprit>>> {
        self.culprits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn buffers(&self, setup: &Setup) -> Vec<BufferTraffic> {
        let moved = |tally: &Tally| Moved {
            bytes: tally.bytes.load(Relaxed),
            distinct_bytes: tally.seen.iter().map(|it| it.load(Relaxed).count_ones() as u64).sum(),
        };
        let arrays = setup.arrays.iter().zip(&self.arrays);
        let traffic = arrays.map(|(array, [read, written])| BufferTraffic {
            name: array.name.clone(),
            size: array.size,
            read: moved(read),
            written: moved(written),
        });
        traffic.skip(setup.first_buffer()).collect()
    }
}

/// What a cluster has recorded: its counts since its last turn, and its trace.
pub struct Sample {
    /// One for each instruction.
    pub counts: Vec<Counts>,
    pub trace: Option<Trace>,
}

/// Takes samples in the order in which turns are committed.
#[derive(Default)]
pub struct Collector {
    counts: Vec<Counts>,
    first: Option<Trace>,
    last: Option<Trace>,
}

impl Collector {
    pub fn add(&mut self, sample: Sample) {
        self.counts.resize(sample.counts.len(), Counts::default());
        self.counts.iter_mut().zip(sample.counts).for_each(|(total, more)| *total += more);
        self.last = None;
        sample.trace.into_iter().for_each(|trace| self.keep(trace));
    }

    /// The run stops at a fault in this cluster.
    pub fn blame(&mut self, trace: Trace) {
        self.last = None;
        self.keep(trace);
    }

    /// If the run stops now, this cluster is shown.
    pub fn keep(&mut self, trace: Trace) {
        let place = if trace.cluster == 0 { &mut self.first } else { &mut self.last };
        *place = Some(trace);
    }

    /// `fault` ended the run, which went past the others.
    pub fn finish(
        self,
        setup: &Setup,
        evidence: &Evidence,
        passed: &[Diagnostic],
        fault: Option<&Diagnostic>,
    ) -> Profile {
        let (program, in_main_loop) = (setup.program, loops::in_main_loop(setup.program));
        let pcs: Vec<usize> = (0..self.counts.len()).collect();
        let statements =
            pcs.chunk_by(|&a, &b| program.sites[a].position == program.sites[b].position);
        let instruction = |pcs: &[usize]| {
            let (first, mut counts) = (pcs[0], Counts::default());
            pcs.iter().for_each(|&pc| counts += self.counts[pc]);
            (counts.runs > 0).then(|| Instruction {
                span: setup.line(first as u32),
                ptx_line: program.sites[first].position.line,
                opcode: program.sites[first].opcode.to_string(),
                in_main_loop: in_main_loop[first],
                width: pcs.iter().find_map(|&pc| loops::width(&program.code[pc].op)),
                counts,
            })
        };
        let faults = passed.iter().chain(fault);
        let culprits: Vec<_> =
            faults.filter_map(|it| evidence.culprits().remove(&key(it))).flatten().collect();
        let is_hung = fault.is_some_and(|it| it.code() == codes::DEADLOCK);
        let last = self.last.filter(|_| fault.is_some());
        let timelines = [(self.first, is_hung && last.is_none()), (last, is_hung)];
        let timelines = timelines
            .into_iter()
            .filter_map(|(trace, is_hung)| Some(trace?.timeline(setup, &culprits, is_hung)));
        Profile {
            instructions: statements.filter_map(instruction).collect(),
            // Other clusters stop when they hear of a fault, so their traffic depends on the host.
            buffers: if fault.is_none() { evidence.buffers(setup) } else { Vec::new() },
            timelines: timelines.collect(),
            capacity: setup.module.target.capacity(),
        }
    }
}
