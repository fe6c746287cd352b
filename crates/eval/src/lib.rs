//! The reference evaluator: it runs verified IR on logical arrays, as plainly as it can.
//!
//! It is the oracle for every pass and back end, so it shares no arithmetic with them. Blocks run
//! one after another, in order. In a block, each thread runs until it has to wait, lowest first. A
//! copy or an MMA takes effect at the wait that covers it, and until then its memory can't be used.
//!
//! It tries one schedule, and doesn't model `commit_smem`. Finding races is the simulator's job.

mod agreement;
mod asynchronous;
mod barrier;
mod block;
mod memory;
mod rearrange;
mod scalar;
mod step;
mod thread;
mod view;

pub use agreement::{Agreement, tolerance};
use block::Block;
use memory::Memory;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_ir::{Kernel, Value, Verified};

/// Limits on a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How many steps the whole grid may take. An operation is one, and so is the end of a region.
    pub max_steps: u64,
    /// How many bytes a block's `smem` operations may declare in all.
    pub max_shared_bytes: u64,
}

impl Default for Options {
    fn default() -> Options {
        Options { max_steps: 1 << 28, max_shared_bytes: 64 << 20 }
    }
}

/// A tile or a scalar that a thread has just defined.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// The thread's index in its block.
    pub thread: u32,
    /// An operation's result, or a loop's parameter.
    pub value: Value,
    /// The bit pattern of each element, in row-major order.
    pub elements: &'a [u64],
}

/// Runs the kernel, and stops at its first fault.
///
/// There is a buffer for each parameter, little-endian and row-major. Elements that the kernel
/// doesn't write keep their bytes, and the result has a warning for each output that has any.
pub fn run(
    kernel: &Verified,
    buffers: &mut [&mut [u8]],
    options: &Options,
) -> Result<Vec<Diagnostic>> {
    trace(kernel, buffers, options, &mut |_| {})
}

/// As [`run`], and shows `observer` every tile and scalar on the way.
pub fn trace(
    kernel: &Verified,
    buffers: &mut [&mut [u8]],
    options: &Options,
    observer: &mut dyn FnMut(Observation),
) -> Result<Vec<Diagnostic>> {
    check_buffers(kernel, buffers)?;
    let mut memory = Memory::new(kernel, buffers, options)?;
    // Starting a block is a step, even if it has nothing to do.
    let mut steps =
        kernel.grid.iter().fold(1u64, |blocks, &size| blocks.saturating_mul(size.into()));
    if steps > options.max_steps {
        let message =
            format!("the grid has {steps} blocks, and the limit is {} steps", options.max_steps);
        return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
            .at(kernel.span.clone())
            .with_help("evaluate a smaller grid")
            .into());
    }
    for z in 0..kernel.grid[2] {
        for y in 0..kernel.grid[1] {
            for x in 0..kernel.grid[0] {
                let block = Block::new(kernel, [x, y, z], &mut memory, observer);
                block.run(&mut steps, options.max_steps)?;
            }
        }
    }
    Ok(memory.unwritten_outputs())
}

fn check_buffers(kernel: &Kernel, buffers: &[&mut [u8]]) -> Result<(), Diagnostic> {
    let error = |message: String| {
        Diagnostic::error(codes::EVAL_BUFFERS, message)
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

/// How a message names a parameter, an allocation or a row of barriers.
fn describe(kernel: &Kernel, root: Value) -> String {
    match kernel.name_of(root) {
        Some(name) => format!("`%{name}`"),
        None => format!("`{}`", kernel.ty(root)),
    }
}
