use super::{Compiled, Target, ir_of, launch_of};
use smalti_diag::{Diagnostic, Result, Source, codes};
use std::time::{Duration, Instant};

/// How the simulator runs a kernel. Start from the default or from [`new`](Self::new), and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SimulatorOptions {
    /// Picks a legal schedule and completion order.
    pub seed: u64,
    /// How many schedules to try, from `seed` up.
    pub schedules: u32,
    /// Whether to look for races and reads of unwritten memory. What can't be run at all, such as
    /// a deadlock, is reported either way.
    pub checks: bool,
    /// Whether to warn of what the PTX manual forbids but working compilers do.
    pub pedantic: bool,
    /// The most instructions that the warps of one block may run in all.
    pub step_limit: u64,
    /// The size of the simulated GPU.
    pub multiprocessors: u32,
    /// What [`Device::target`](super::Device::target) says, and library kernels are sized for. The
    /// simulator runs the PTX of any target.
    pub target: Target,
}

impl Default for SimulatorOptions {
    fn default() -> SimulatorOptions {
        SimulatorOptions::new(Target::default())
    }
}

impl SimulatorOptions {
    /// The defaults for standing in for `target`, with as many multiprocessors as its usual card.
    pub fn new(target: Target) -> SimulatorOptions {
        let smalti_sim::Options { seed, schedules, checks, pedantic, step_limit, .. } =
            Default::default();
        let multiprocessors = target.gpu().features().multiprocessors;
        SimulatorOptions { seed, schedules, checks, pedantic, step_limit, multiprocessors, target }
    }

    pub(super) fn into_raw(self) -> smalti_sim::Options {
        let mut raw = smalti_sim::Options::default();
        (raw.seed, raw.schedules, raw.step_limit) = (self.seed, self.schedules, self.step_limit);
        (raw.checks, raw.pedantic, raw.multiprocessors) =
            (self.checks, self.pedantic, self.multiprocessors);
        raw
    }
}

pub(super) fn simulate(
    compiled: &Compiled,
    buffers: &mut [&mut [u8]],
    mut options: smalti_sim::Options,
) -> Result<(Duration, Vec<Diagnostic>, String)> {
    // Faults then show their lines even if the kernel's text is in no file.
    let ir = ir_of(compiled.kernel());
    for source in ir.walk().map(|inst| ir.span_of(inst).source()) {
        if options.sources.iter().all(|known| known.name() != source.name()) {
            options.sources.push(source.clone());
        }
    }
    let start = Instant::now();
    let module = smalti_sim::Module::parse(&Source::new("kernel.ptx", compiled.ptx().to_owned()))?;
    let report = smalti_sim::run(&module, launch_of(compiled), buffers, &options)
        .map_err(|error| error.map(reword))?;
    Ok((start.elapsed(), report.warnings, report.printed))
}

/// The simulator advises in PTX, which the kernel's author didn't write.
pub fn reword(fault: Diagnostic) -> Diagnostic {
    let help = match fault.code() {
        codes::DATA_RACE => {
            "wait for the copy or the MMA first, or have one thread `arrive` and the other `wait`; \
             two blocks must use separate elements"
        }
        codes::MISSING_PROXY_FENCE => {
            "put a `commit_smem` after the store, in the thread that makes it"
        }
        codes::DEADLOCK => {
            "give each phase its `arrivals`, counting one for each `copy_async`, and complete \
             every byte that `arrive_expect_tx` announces"
        }
        codes::BARRIER_PHASE_OVERRUN => {
            "`wait` for every phase, and use a second barrier to hold back whoever arrives"
        }
        _ => return fault,
    };
    fault.with_help(help)
}
