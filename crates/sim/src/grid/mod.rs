//! Runs a grid's clusters on all cores, with the same outcome on any number of them.
//!
//! Work goes in rounds. In a round, clusters run side by side and only *read* global memory. Their
//! writes and atomics go to logs, which are then checked and applied one cluster after another. A
//! cluster that needs the outcome of its log waits for the next round.

mod commit;
mod failure;
mod follow;
mod meter;
mod pool;
mod printed;
mod refill;
mod snapshot;
mod window;

pub use meter::Meter;

use crate::evidence::Evidence;
use crate::machine::{Arrays, Cluster, Coverage, Log, Pause, Turn};
use crate::random::Random;
use crate::recording::Collector;
use crate::report::{Passed, Warnings};
use crate::setup::Setup;
use crate::words::plural;
use crate::{Executed, Module, Options, Report};
use crate::{Unwritten, report};
use commit::Global;
use failure::Failure;
use pool::Workers;
use printed::Printed;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_launch::Launch;
use smalti_tensor::memory;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use window::{Round, Window};

/// Runs a kernel on `buffers`, which hold the data of `launch.buffers`.
///
/// A fault is an error, unless it is allowed. The buffers then hold some of what the kernel wrote. The
/// error's diagnostics are the faults, and then any warnings about [`Options::allow`].
pub fn run(
    module: &Module,
    launch: &Launch,
    buffers: &mut [&mut [u8]],
    options: &Options,
) -> Result<Report> {
    let mut setup = Setup::new(module, launch, options)?;
    check_buffers(launch, buffers)?;
    setup.evidence = options
        .profiler
        .as_ref()
        .map(|_| Evidence::new(setup.arrays.iter().map(|it| it.size)))
        .transpose()?;
    let variables = setup.own_arrays().map(|(name, bytes)| copy(name, bytes));
    let mut variables = variables.collect::<Result<Vec<_>, _>>()?;
    for (&buffer, &bytes) in &launch.cleared_bytes {
        buffers[buffer][..bytes as usize].fill(0);
    }
    let overlay = launch.lay_fields(buffers, |reference| Ok(setup.resolve(reference)))?;
    let variables = variables.iter_mut().map(Vec::as_mut_slice);
    let mut arrays: Vec<&mut [u8]> =
        variables.chain(buffers.iter_mut().map(|it| &mut **it)).collect();
    let outcome = match setup.follows_undefined() {
        true => follow::run(&mut setup, &mut arrays, run_schedules),
        false => refill::run(&mut setup, &mut arrays, run_schedules),
    };
    overlay.lift(buffers);
    outcome
}

fn copy(name: &str, bytes: &[u8]) -> Result<Vec<u8>, Diagnostic> {
    memory::copy(bytes, format_args!("a copy of `{name}`"))
}

/// `arrays` has the bytes of each of [`Setup::arrays`].
fn run_schedules(setup: &Setup, arrays: &mut [&mut [u8]]) -> Result<Report> {
    let options = setup.options;

    let schedules = options.schedules.max(1);
    let is_restored = |index: &usize| schedules > 1 && setup.arrays[*index].is_written;
    let originals: Vec<_> = (0..arrays.len())
        .filter(is_restored)
        .map(|index| Ok((index, copy(&setup.arrays[index].name, arrays[index])?)))
        .collect::<Result<_>>()?;
    let blocks = u64::from(setup.clusters) * setup.blocks_per_cluster as u64;
    let meter = Meter::new(options, blocks * u64::from(schedules));
    let (mut warnings, mut report) =
        (Warnings::default(), Report { blocks, schedules, ..Report::default() });
    let (mut passed, mut failure) = (Passed::default(), Failure::default());
    for seed in (0..schedules).map(|index| options.seed.wrapping_add(index.into())) {
        for (index, original) in &originals {
            arrays[*index].copy_from_slice(original);
        }
        let mut grid = Grid::new(setup, seed, &meter)?;
        let known = passed.reported().count();
        grid.global.passed = passed;
        let (unwritten, fatal) = match grid.run(arrays).and_then(|()| grid.unwritten()) {
            Ok(unwritten) => (unwritten, None),
            Err(fault) => (Vec::new(), Some(fault)),
        };
        passed = std::mem::take(&mut grid.global.passed);
        grid.global.leave_writers();
        let faults: Vec<_> = passed.reported().skip(known).cloned().collect();
        grid.leave_profile(&faults, fatal.as_ref());
        let is_over = fatal.is_some();
        failure.add(setup, seed, faults, fatal, &grid.printed);
        if is_over {
            failure.check(&passed.warnings(setup, false))?;
        }
        report.printed = grid.printed.into_text();
        (report.instructions, report.unwritten) = (grid.instructions, unwritten);
        let line = |pc: u32| setup.program.sites[pc as usize].position.line;
        report
            .executed
            .extend(grid.executed.iter().map(|&(pc, mode)| Executed { line: line(pc), mode }));
        warnings.merge(grid.global.warnings);
    }
    let mut allowed = passed.warnings(setup, true);
    failure.check(&allowed)?;
    allowed.extend(warnings.into_diagnostics());
    let resident_blocks = (setup.resident_clusters * setup.blocks_per_cluster) as u64;
    Ok(Report { warnings: allowed, resident_blocks, ..report })
}

fn is_cancelled(options: &Options) -> bool {
    options.is_cancelled.as_ref().is_some_and(|ask| ask())
}

fn check_buffers(launch: &Launch, buffers: &[&mut [u8]]) -> Result<()> {
    let mut pairs = launch.buffers.iter().zip(buffers);
    let message = match pairs.find(|(buffer, data)| buffer.size() != data.len() as u64) {
        Some((buffer, data)) => format!(
            "`{}` has {} bytes, and its data has {}",
            buffer.name,
            buffer.size(),
            data.len()
        ),
        None if launch.buffers.len() == buffers.len() => return Ok(()),
        None => format!(
            "the launch has {}, and there is data for {}",
            plural(launch.buffers.len(), "buffer"),
            buffers.len()
        ),
    };
    let help = "pass the data of each of the launch's buffers, in order";
    Err(Diagnostic::error(codes::PARAMETER_MISMATCH, message).with_help(help).into())
}

/// A resident cluster.
struct Slot<'s> {
    index: u32,
    /// None before it starts and after it ends.
    cluster: Option<Box<Cluster<'s>>>,
    /// The version of global memory at which it could do nothing more.
    stuck_at: Option<u64>,
    turn: Option<Turn>,
}

struct Grid<'s> {
    setup: &'s Setup<'s>,
    seed: u64,
    meter: &'s Meter<'s>,
    slots: Vec<Slot<'s>>,
    global: Global<'s>,
    /// Finished clusters, whose allocations the next ones reuse.
    #[allow(clippy::vec_box)]
    spare: Mutex<Vec<Box<Cluster<'s>>>>,
    spare_logs: Mutex<Vec<Log>>,
    instructions: u64,
    executed: Coverage,
    printed: Printed,
    collector: Collector,
    workers: Workers,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn new_cluster<'s>(setup: &'s Setup<'s>) -> Result<Box<Cluster<'s>>, Diagnostic> {
    // Shared and tensor memory, and up to four bytes of shadow for each of their bytes.
    let block = 5 * (setup.shared_end() as usize + (256 << 10));
    let thread = 4 * setup.program.rows + setup.program.local_bytes as usize;
    let bytes = setup.blocks_per_cluster * (block + setup.threads * thread);
    memory::ensure(bytes, "another simulated block")?;
    Ok(Box::new(Cluster::new(setup)))
}

impl<'s> Grid<'s> {
    fn new(setup: &'s Setup<'s>, seed: u64, meter: &'s Meter<'s>) -> Result<Grid<'s>> {
        if let Some(marks) = &setup.marks {
            *lock(marks) = follow::first_marks(setup)?;
        }
        let (global, spare) = (Global::new(setup)?, Mutex::default());
        Ok(Grid {
            setup,
            seed,
            meter,
            slots: Vec::new(),
            global,
            spare,
            spare_logs: Mutex::default(),
            instructions: 0,
            executed: Coverage::default(),
            printed: Printed::default(),
            collector: Collector::default(),
            workers: Workers::default(),
        })
    }

    /// Judges what the outputs hold at the end.
    fn unwritten(&self) -> Result<Vec<Unwritten>, Diagnostic> {
        match &self.setup.marks {
            Some(marks) => report::judge_outputs(self.setup, &lock(marks)),
            None => Ok(self.global.unwritten()),
        }
    }

    fn leave_profile(&mut self, passed: &[Diagnostic], fault: Option<&Diagnostic>) {
        let Setup { options, evidence: Some(evidence), .. } = self.setup else { return };
        let mut collector = std::mem::take(&mut self.collector);
        let first = self.slots.iter().find(|slot| slot.index == 0);
        if let Some(trace) = first.and_then(|slot| slot.cluster.as_ref()?.trace()) {
            collector.keep(trace);
        }
        let profile = collector.finish(self.setup, evidence, passed, fault);
        options.profiler.as_ref().expect("only a profiled run has evidence").put(profile);
        evidence.clear();
    }

    fn run(&mut self, arrays: &mut [&mut [u8]]) -> Result<(), Diagnostic> {
        let (mut window, mut random) = (Window::default(), Random::new(self.seed));
        let resident = self.setup.resident_clusters;
        loop {
            while self.slots.len() < window.size().min(resident)
                && let Some(index) = self.global.start_next()
            {
                self.slots.push(Slot { index, cluster: None, stuck_at: None, turn: None });
            }
            if self.slots.is_empty() {
                return Ok(());
            }
            if self.seed != 0 {
                for last in 1..self.slots.len() {
                    self.slots.swap(last, random.below(last + 1));
                }
            }
            self.take_turns(arrays)?;
            if is_cancelled(self.setup.options) {
                let error = Diagnostic::error(codes::INTERRUPTED, "the simulation was interrupted");
                return Err(
                    error.with_help("run it again, with smaller arrays if it took too long")
                );
            }
            let round = self.commit(arrays)?;
            if round.turns == 0 && (self.slots.len() == resident || self.global.unstarted() == 0) {
                return Err(self.deadlock());
            }
            window.adapt(round);
        }
    }

    /// Runs every cluster that can run until it pauses.
    fn take_turns(&mut self, arrays: &Arrays) -> Result<(), Diagnostic> {
        let Grid { setup, seed, meter, ref spare, ref spare_logs, .. } = *self;
        let version = self.global.version;
        let ready: Vec<&mut Slot> =
            self.slots.iter_mut().filter(|slot| slot.stuck_at != Some(version)).collect();
        // Marks have no log, so only one cluster at a time can give the same on any number of cores.
        let count = if setup.marks.is_some() { 1 } else { ready.len() };
        // Only the first fault in commit order is reported, so the clusters after one can stop.
        let first_fault = AtomicUsize::new(usize::MAX);
        let queue = Mutex::new(ready.into_iter().enumerate());
        let next = || lock(&queue).next();
        let shortage = OnceLock::new();
        let work = || {
            while let Some((position, slot)) = next() {
                let is_moot =
                    || first_fault.load(Relaxed) < position || is_cancelled(setup.options);
                if is_moot() {
                    return;
                }
                let started = || {
                    let spare = lock(spare).pop();
                    let mut cluster = spare.map_or_else(|| new_cluster(setup), Ok)?;
                    cluster.start(slot.index, seed);
                    Ok(cluster)
                };
                let mut cluster = match slot.cluster.take().map_or_else(started, Ok) {
                    Ok(cluster) => cluster,
                    Err(error) => {
                        _ = shortage.set(error);
                        return;
                    }
                };
                let log = lock(spare_logs).pop().unwrap_or_default();
                let turn = cluster.run(
                    arrays,
                    log,
                    version,
                    &|count| meter.add_instructions(count),
                    &is_moot,
                );
                match turn.pause {
                    Pause::Finished => {
                        meter.add_blocks(setup.blocks_per_cluster as u64);
                        lock(spare).push(cluster);
                    }
                    Pause::Fault(_) => _ = first_fault.fetch_min(position, Relaxed),
                    _ => slot.cluster = Some(cluster),
                }
                slot.turn = Some(turn);
            }
        };
        self.workers.run(count, work);
        shortage.into_inner().map_or(Ok(()), Err)
    }

    fn commit(&mut self, arrays: &mut [&mut [u8]]) -> Result<Round, Diagnostic> {
        let (version, mut round) = (self.global.version, Round::default());
        for slot in &mut self.slots {
            let Some(mut turn) = slot.turn.take() else { continue };
            round.turns += 1;
            round.log_bytes += turn.log.bytes();
            round.is_advancing |= matches!(turn.pause, Pause::Finished | Pause::LogIsFull);
            self.instructions += turn.instructions;
            self.executed.extend(turn.executed);
            self.global.warnings.merge(turn.warnings);
            for (block, text) in turn.log.printed.drain(..) {
                self.printed.add(block, &turn.log.data[text]);
            }
            turn.sample.into_iter().for_each(|sample| self.collector.add(sample));
            let passed = turn.passed.into_iter().try_for_each(|it| self.global.passed.add(it));
            if let Err(fault) = passed.and_then(|()| {
                self.global.apply(&mut turn.log, arrays, slot.cluster.as_deref_mut())
            }) {
                let trace = slot.cluster.as_ref().and_then(|cluster| cluster.trace());
                trace.into_iter().for_each(|trace| self.collector.blame(trace));
                return Err(fault);
            }
            turn.log.clear();
            lock(&self.spare_logs).push(turn.log);
            slot.stuck_at = matches!(turn.pause, Pause::Stuck).then_some(version);
            if let Pause::Fault(fault) = turn.pause {
                return Err(fault);
            }
        }
        self.slots.retain(|slot| slot.cluster.is_some());
        Ok(Round { changed_memory: self.global.version != version, ..round })
    }

    fn deadlock(&mut self) -> Diagnostic {
        self.slots.sort_by_key(|slot| slot.index);
        let stuck = self.slots.iter().filter_map(|slot| slot.cluster.as_deref());
        let Some(cluster) = stuck.min_by_key(|cluster| cluster.only_polls()) else {
            return Diagnostic::error(codes::DEADLOCK, "deadlock");
        };
        cluster.trace().into_iter().for_each(|trace| self.collector.blame(trace));
        let mut report = cluster.deadlock();
        let blocks = |clusters: usize| plural(clusters * self.setup.blocks_per_cluster, "block");
        if self.slots.len() > 1 {
            report = report.with_note(format!("in all, {} are stuck", blocks(self.slots.len())));
        }
        if self.global.unstarted() > 0 {
            report = report.with_note(format!(
                "{} can't start, since only {} can be resident at one time on {}",
                blocks(self.global.unstarted() as usize),
                blocks(self.setup.resident_clusters),
                plural(self.setup.options.multiprocessors, "multiprocessor"),
            ));
        }
        report
    }
}
