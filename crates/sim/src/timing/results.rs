//! What a count of a kernel's work gives back.

use smalti_diag::Span;
use std::fmt;

/// A part of a GPU that can limit a kernel's speed.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub enum Resource {
    /// Matrix products.
    TensorCores,
    /// Exponentials, logarithms, roots and the like.
    SpecialFunctions,
    /// Each of a multiprocessor's four schedulers issues one instruction in a cycle.
    IssueSlots,
    /// Its banks, which the first-level cache shares.
    SharedMemory,
    /// The cache, and each multiprocessor's link to it.
    L2,
    /// The GPU's main memory.
    Dram,
}

impl Resource {
    /// Such as `tensor cores`.
    pub fn name(self) -> &'static str {
        match self {
            Resource::TensorCores => "tensor cores",
            Resource::SpecialFunctions => "special functions",
            Resource::IssueSlots => "issue slots",
            Resource::SharedMemory => "shared memory",
            Resource::L2 => "L2",
            Resource::Dram => "DRAM",
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The least time for which a kernel keeps one resource busy.
#[derive(Clone, Copy, PartialEq, Debug)]
#[non_exhaustive]
pub struct Load {
    /// The resource.
    pub resource: Resource,
    /// On the multiprocessor that gets the most.
    pub seconds: f64,
    /// If every multiprocessor had an equal share. It is less when some are idle.
    pub seconds_if_even: f64,
}

/// A lower bound on a kernel's time: what its busiest resource needs at the card's peak rates.
/// It ignores latency, so the kernel may take much longer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Floor {
    /// The bound.
    pub seconds: f64,
    /// The resource that sets it.
    pub busiest: Resource,
    /// One for each resource.
    pub loads: Vec<Load>,
    /// The card whose rates it uses, such as `H100 SXM`.
    pub gpu: &'static str,
    /// What must go to or from DRAM.
    pub dram_bytes: u64,
    /// The blocks in the grid.
    pub blocks: u64,
    /// Those that were counted in full. The others are taken to be like the lightest of them.
    pub blocks_counted: u64,
    /// The branches and accesses that depend on what the kernel computes. Their work isn't counted.
    pub left_out: Vec<Span>,
}

impl fmt::Display for Floor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "at least {} on the {}, bound by {}",
            Seconds(self.seconds),
            self.gpu,
            self.busiest
        )
    }
}

/// Displays a time to three figures, such as `12.5 µs`.
#[derive(Clone, Copy, Debug)]
pub struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0 {
            ..0.000_999_5 => (self.0 * 1e6, "µs"),
            ..0.9995 => (self.0 * 1e3, "ms"),
            _ => (self.0, "s"),
        };
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// A predicted time, from a replay of the kernel's copies, products and waits. It is no measurement.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimate {
    /// The prediction, which is never below the floor.
    pub seconds: f64,
    /// The median of its relative error on recorded timings of this card, if that has been measured.
    pub median_error: Option<f64>,
    /// The bound for the same launch.
    pub floor: Floor,
}

impl Estimate {
    /// How far to trust it, such as `median error 12%`.
    pub fn error_text(&self) -> String {
        match self.median_error {
            Some(error) => format!("median error {:.0}%", 100.0 * error),
            None => "error not measured for this card".into(),
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "predicted {} on the {} ({})",
            Seconds(self.seconds),
            self.floor.gpu,
            self.error_text()
        )
    }
}
