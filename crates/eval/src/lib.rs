//! The reference evaluator: it runs verified IR on logical arrays, as plainly as it can.
//!
//! It is the oracle for every pass and back end, so it shares no arithmetic with them. Clusters run
//! one after another, in order, and the next starts early only when all that have started wait for
//! it. Each thread or warp runs until it has to wait, lowest first. A copy or an MMA takes effect at
//! the wait that covers it, and until then its memory can't be used.
//!
//! It tries one schedule, and doesn't model `commit_smem`. Finding races is the simulator's job.

mod access;
mod agreement;
mod aliases;
mod asynchronous;
mod barrier;
mod cluster;
mod control;
mod copies;
mod custom;
mod deadlock;
mod dma;
mod element;
mod elementwise;
mod footprint;
mod grid;
mod machine;
mod memory;
mod mma;
mod owners;
mod print;
mod product;
mod rearrange;
mod scalar;
mod schedule;
mod step;
mod thread;
mod undefined;
mod view;
mod window;

pub use agreement::{Agreement, tolerance};
use machine::Machine;
use memory::Memory;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Kernel, Op, Value, Verified};
use std::collections::BTreeMap;
pub use undefined::unwritten_output;

/// Tells whether a run is no longer wanted.
pub type IsCancelled = std::sync::Arc<dyn Fn() -> bool + Send + Sync>;

/// Limits on a run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Asked at each step whether to give up.
    pub is_cancelled: Option<IsCancelled>,
    /// How many steps the whole grid may take. An operation is one, and so is the end of a region.
    pub max_steps: u64,
    /// How many bytes of shared and tensor memory the blocks that are alive may declare in all.
    pub max_shared_bytes: u64,
    /// How many blocks may be alive at once, because they wait for later ones.
    pub max_live_blocks: u64,
    /// How much text the kernel may print.
    pub max_printed_bytes: u64,
    /// Whether a TPU's rules hold too: no block uses what another writes, and no window lies wholly
    /// outside its array.
    pub tpu_rules: bool,
    /// Whether to report undefined values that matter, and outputs that are left unwritten.
    pub checks_undefined: bool,
    /// Whether a block may end with a copy or an MMA that nothing has waited for.
    pub allows_unfinished: bool,
    /// Whether a load may read what a copy is still writing. It finds what was there before.
    pub allows_loads_during_copies: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            is_cancelled: None,
            max_steps: 1 << 28,
            max_shared_bytes: 64 << 20,
            max_live_blocks: 4096,
            max_printed_bytes: 64 << 20,
            tpu_rules: false,
            checks_undefined: true,
            allows_unfinished: false,
            allows_loads_during_copies: false,
        }
    }
}

/// What a run without a fault leaves, besides its buffers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// One for each output that has elements to which the kernel gave no value.
    pub warnings: Vec<Diagnostic>,
    /// By the position of each parameter that has undefined elements, whether each is one.
    pub undefined: BTreeMap<usize, Vec<bool>>,
    /// The lines that the kernel printed.
    pub printed: String,
}

/// A tile or a scalar that a thread has just defined.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observation {
    /// The thread's index in its block.
    pub thread: u32,
    /// An operation's result, or a region's parameter.
    pub value: Value,
    /// The bit pattern of its first element, unless that is undefined.
    pub first: Option<u64>,
}

/// Runs the kernel, and stops at its first fault.
///
/// There is a buffer for each parameter, little-endian and row-major. Elements that the kernel
/// doesn't write keep their bytes. The buffer of a `zeroed` parameter must hold its zeros.
pub fn run(kernel: &Verified, buffers: &mut [&mut [u8]], options: &Options) -> Result<Report> {
    trace(kernel, buffers, options, &mut |_| {})
}

/// As [`run`], and shows `observer` every tile and scalar on the way.
pub fn trace(
    kernel: &Verified,
    buffers: &mut [&mut [u8]],
    options: &Options,
    observer: &mut dyn FnMut(Observation),
) -> Result<Report> {
    check_buffers(kernel, buffers)?;
    refuse_inline_ptx(kernel)?;
    let most_blocks = most_live_blocks(kernel, options)?;
    // Starting a block is a step, even if it has nothing to do.
    let steps = kernel.grid.iter().fold(1u64, |blocks, &size| blocks.saturating_mul(size.into()));
    if steps > options.max_steps {
        let message =
            format!("the grid has {steps} blocks, and the limit is {} steps", options.max_steps);
        return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
            .at(kernel.span.clone())
            .with_help("evaluate a smaller grid")
            .into());
    }
    let mut machine = Machine::new(kernel, Memory::new(kernel, buffers)?, options, observer);
    machine.steps = steps;
    let mut report = Report::default();
    let ran = machine.run(most_blocks).and_then(|()| match options.checks_undefined {
        true => machine.memory.judge_outputs(&mut report),
        false => Ok(()),
    });
    match ran {
        Ok(()) => Ok(Report { printed: machine.printed, ..report }),
        Err(fault) => Err(print::with_last_lines(fault, &machine.printed).into()),
    }
}

fn refuse_inline_ptx(kernel: &Kernel) -> Result<(), Diagnostic> {
    let Some(inst) = kernel.walk().find(|&inst| matches!(kernel.op(inst), Op::Ptx { .. })) else {
        return Ok(());
    };
    Err(Diagnostic::error(codes::EVAL_INLINE_PTX, "the evaluator can't run inline PTX")
        .at(kernel.span_of(inst).clone())
        .with_help("run the kernel on the simulator"))
}

/// How many blocks the limits let be alive at once.
fn most_live_blocks(kernel: &Kernel, options: &Options) -> Result<u64, Diagnostic> {
    let (limit, mut total) = (options.max_shared_bytes / u64::from(kernel.cluster_size()), 0u64);
    for inst in kernel.walk() {
        // An alias counts too, since it is kept apart from its allocation unless it has a layout.
        if let Op::Smem { .. } | Op::Alias { .. } | Op::Tmem { .. } | Op::Window { .. } =
            kernel.op(inst)
        {
            total = total.saturating_add(kernel.array(kernel.result(inst)).bytes());
        }
        if total > limit {
            let message = format!("a block declares more than {limit} bytes of shared memory");
            return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
                .at(kernel.span_of(inst).clone())
                .with_help("keep only a few tiles in shared memory at a time"));
        }
    }
    Ok(options.max_live_blocks.min(options.max_shared_bytes / total.max(1)))
}

fn check_buffers(kernel: &Kernel, buffers: &[&mut [u8]]) -> Result<(), Diagnostic> {
    let error = |message: String| {
        Diagnostic::error(codes::INPUT_MISMATCH, message)
            .with_help("pass one buffer for each parameter, in order, of exactly its size")
    };
    let (wanted, given) = (kernel.params().len(), buffers.len());
    if wanted != given {
        let message = format!("`{}` takes {wanted} buffers, but is given {given}", kernel.name);
        return Err(error(message).at(kernel.span.clone()));
    }
    for (param, buffer) in kernel.params().iter().zip(buffers) {
        let (wanted, given) = (param.array.bytes(), buffer.len() as u64);
        if wanted != given {
            let message = format!("`{}` has {wanted} bytes, but its buffer {given}", param.name);
            return Err(error(message).at(param.span.clone()));
        }
    }
    Ok(())
}
