//! The block's register pool. An assembler accepts requests that it can't meet, and the GPU then
//! waits for ever.

use crate::analysis::{Reach, root_of};
use crate::{Access, Definition, Inst, Kernel, Op};
use smalti_diag::{Diagnostic, codes};

/// A multiprocessor's 65,536 registers, for each of a warpgroup's 128 lanes.
const POOL: u32 = 512;
/// The largest multiple of 8 that a kernel can start with.
const MOST_AT_ENTRY: u32 = 248;

/// How many registers each lane owns.
#[derive(Clone, Debug)]
pub struct RegisterPlan {
    /// What every thread starts with.
    pub at_entry: u32,
    /// What each thread asks for, if it does.
    pub requested: Vec<Option<u32>>,
}

impl RegisterPlan {
    /// Whether any thread changes its count.
    pub fn is_dynamic(&self) -> bool {
        self.requested.iter().any(Option::is_some)
    }

    /// What a thread ends up with.
    pub fn of_thread(&self, thread: u32) -> u32 {
        self.requested[thread as usize].unwrap_or(self.at_entry)
    }
}

pub(super) fn plan(kernel: &Kernel, reach: &Reach) -> Result<RegisterPlan, Diagnostic> {
    let at_entry = (POOL / kernel.threads / 8 * 8).min(MOST_AT_ENTRY);
    let mut requests: Vec<Option<(Inst, u32)>> = vec![None; kernel.threads as usize];
    // For each thread, its first wait or accumulator.
    let mut started: Vec<Option<Inst>> = vec![None; kernel.threads as usize];
    for inst in kernel.walk() {
        let waits = match *kernel.op(inst) {
            Op::Wait { .. } | Op::WaitSignal { .. } | Op::Accumulator { .. } | Op::Dot { .. } => {
                true
            }
            // The thread that fills it may be one that is waiting to gain registers.
            Op::Window { source } => {
                let is_filled = matches!(kernel.definition(root_of(kernel, source)),
                    Definition::Param(index) if kernel.params()[index].access != Access::Out);
                is_filled && requests.iter().flatten().any(|&(_, count)| count > at_entry)
            }
            _ => false,
        };
        if waits {
            reach
                .threads(inst)
                .iter()
                .for_each(|thread| _ = started[thread as usize].get_or_insert(inst));
        }
        let Op::SetRegisters { count } = *kernel.op(inst) else { continue };
        let misplaced = |message: &str| {
            Diagnostic::error(codes::MISPLACED_SET_REGISTERS, message)
                .at(kernel.span_of(inst).clone())
                .with_help("call it once, at the top of the thread's own branch on `thread_index`")
        };
        if reach.is_conditional(inst) || reach.is_in_loop(inst) {
            return Err(misplaced(
                "`set_registers` is in a loop, or depends on more than the thread",
            ));
        }
        for thread in reach.threads(inst).iter() {
            // A wait could be for a thread that is itself waiting for these registers.
            if let Some(earlier) = started[thread as usize] {
                let name = kernel.op(earlier).name();
                return Err(misplaced(&format!(
                    "`set_registers` comes after the thread's first `{name}`"
                ))
                .with_label(kernel.span_of(earlier).clone(), "it must come before this"));
            }
            if let Some((first, _)) = requests[thread as usize].replace((inst, count)) {
                return Err(misplaced(&format!("thread {thread} runs `set_registers` twice"))
                    .with_label(kernel.span_of(first).clone(), "it ran here first"));
            }
        }
    }

    let requested = requests.iter().map(|request| request.map(|(_, count)| count)).collect();
    let plan = RegisterPlan { at_entry, requested };
    let counts: Vec<_> = (0..kernel.threads).map(|thread| plan.of_thread(thread)).collect();
    let (wanted, pool) = (counts.iter().sum::<u32>(), at_entry * kernel.threads);
    let largest = requests.iter().flatten().max_by_key(|(_, count)| *count);
    let Some(&(largest, _)) = largest.filter(|_| wanted > pool) else { return Ok(plan) };

    let sum = counts.iter().map(u32::to_string).collect::<Vec<_>>().join(" + ");
    let message = format!("the threads need {sum} = {wanted} registers a lane, but share {pool}");
    Err(Diagnostic::error(codes::REGISTER_POOL_EXCEEDED, message)
        .at(kernel.span_of(largest).clone())
        .with_note(format!(
            "each thread starts with {at_entry}, and can only gain what others give up"
        ))
        .with_help(format!(
            "lower the counts by {} in all; a loader needs about 40",
            wanted - pool
        )))
}
