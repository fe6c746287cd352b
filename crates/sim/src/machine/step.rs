//! What every unit is given for an instruction, and gives back.

use crate::Mode;
use crate::lanes::{Mask, Reg};
use crate::program::Pc;
use smalti_diag::Diagnostic;

/// Global memory: the bytes of each of `Setup::arrays`.
pub type Arrays<'a> = [&'a mut [u8]];

/// The instructions that have run, and how.
pub type Coverage = rustc_hash::FxHashSet<(Pc, Mode)>;

pub type Ran<T = ()> = Result<T, Diagnostic>;

/// An instruction, and the lanes that are running it.
#[derive(Clone, Copy)]
pub struct At<'s> {
    pub warp: usize,
    pub block: usize,
    pub path: usize,
    pub pc: Pc,
    pub lanes: Mask,
    pub results: &'s [Reg],
    pub sources: &'s [Reg],
}

impl At<'_> {
    pub fn lane(self, lane: usize) -> Self {
        At { lanes: 1 << lane, ..self }
    }
}

/// What a path does after an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// The instruction has moved or parked the warp's paths itself.
    Reschedule,
    /// Likewise, and other warps should run first.
    Yield,
}
