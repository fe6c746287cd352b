//! What a run tells its caller, besides its buffers and its fault.

use smalti_diag::Diagnostic;
use smalti_ir::Value;
use std::collections::BTreeMap;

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
