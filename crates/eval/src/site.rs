//! Who runs an operation and when, so that a fault can say so.

use crate::grid::{self, BlockId};
use smalti_diag::Diagnostic;
use smalti_ir::{Inst, Kernel};
use std::fmt;
use std::ops::Range;

/// Warps in a thread.
pub(crate) const WARPS: u32 = 4;

/// A run stops at its first fault.
pub(crate) type Outcome<T = ()> = Result<T, Diagnostic>;

/// Who runs an operation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Actor {
    pub block: BlockId,
    pub thread: u32,
    /// In a `warp_map`.
    pub warp: Option<u32>,
    /// In a custom primitive: the position in the thread.
    pub lane: Option<u32>,
}

impl Actor {
    /// Its warps, among those of the block.
    pub fn warps(self) -> Range<usize> {
        let first = (self.thread * WARPS + self.warp.unwrap_or(0)) as usize;
        first..first + if self.warp.is_some() { 1 } else { WARPS as usize }
    }

    /// How a message about block `home` names it.
    pub fn seen_from(self, home: BlockId) -> String {
        if self.block == home {
            self.to_string()
        } else {
            format!("{self} of block {:?}", self.block)
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lane, self.warp) {
            (Some(lane), _) => write!(f, "lane {lane} of ")?,
            (_, Some(warp)) => write!(f, "warp {warp} of ")?,
            _ => {}
        }
        write!(f, "thread {}", self.thread)
    }
}

/// One run of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub inst: Inst,
    pub actor: Actor,
    /// Which of the kernel's `steps` the block is in.
    pub step: u64,
}

impl Site {
    pub fn locate(self, kernel: &Kernel, error: Diagnostic) -> Diagnostic {
        let note = whereabouts(kernel, self.actor, self.step);
        error.at(kernel.span_of(self.inst).clone()).with_note(note)
    }
}

pub(crate) fn whereabouts(kernel: &Kernel, actor: Actor, step: u64) -> String {
    let place = match kernel.step_count() {
        1 => actor.to_string(),
        _ => format!("step {:?}", grid::step(kernel, step)),
    };
    format!("in {place} of block {:?}", actor.block)
}
