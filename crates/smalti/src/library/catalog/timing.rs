//! What `smalti bench` needs to know of a library kernel.

use super::{Input, Settings};
use smalti_diag::Result;

/// How `smalti bench` times a library kernel.
pub struct Timing {
    /// A type and shape for each input, for when none is given. They are large enough to fill a GPU.
    pub inputs: &'static [&'static str],
    /// Settings that change only its speed, each with the values to try. Every combination is tried.
    pub sweep: &'static [(&'static str, &'static [&'static str])],
    /// What limits its speed.
    pub work: Work,
}

/// What a kernel's speed is compared with.
#[derive(Clone, Copy)]
pub enum Work {
    /// It reads its inputs and writes its outputs, as a copy does.
    Bytes,
    /// It is the product of its two inputs, which cuBLAS can do too.
    Matmul,
    /// It does this many floating-point operations, for inputs that `build` has taken.
    Operations(fn(&[Input], &Settings) -> Result<f64>),
}

impl Timing {
    pub(super) const fn of_bytes(inputs: &'static [&'static str]) -> Timing {
        Timing { inputs, sweep: &[], work: Work::Bytes }
    }
}
