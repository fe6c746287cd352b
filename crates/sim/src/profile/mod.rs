//! What a run did: each instruction's use of memory, and the order of its warps' events.
//!
//! ```
//! # fn demo(module: &smalti_sim::Module, launch: &smalti_launch::Launch) {
//! use smalti_sim::{Options, profile::Profiler};
//!
//! let mut options = Options::default();
//! let profiler = Profiler::attach(&mut options);
//! let outcome = smalti_sim::run(module, launch, &mut [], &options);
//! for instruction in profiler.take().instructions.iter().filter(|it| it.in_main_loop) {
//!     println!("{}: {} conflicts", instruction.span, instruction.counts.shared.conflicts());
//! }
//! # }
//! ```

mod counts;
mod timeline;

pub use counts::{Banks, Counts, Sectors};
pub use timeline::{Activity, Interval, Mark, Phase, Timeline, WarpTimeline};

use smalti_diag::Span;
use std::sync::{Arc, Mutex, PoisonError};

/// Receives the profile of a run, whether or not the run faults.
#[derive(Clone, Default)]
pub struct Profiler(Arc<Mutex<Profile>>);

impl Profiler {
    /// The profile of the last schedule that ran. It is empty if none did.
    pub fn take(&self) -> Profile {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn put(&self, profile: Profile) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = profile;
    }
}

/// What one schedule of a kernel did. After a fault, it covers some of what came before.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// The instructions that ran, in the order of the PTX.
    pub instructions: Vec<Instruction>,
    /// One for each of the launch's buffers, or none after a fault.
    pub buffers: Vec<BufferTraffic>,
    /// That of the first cluster, and that of the cluster at fault.
    pub timelines: Vec<Timeline>,
    /// What one multiprocessor of the target holds.
    pub capacity: crate::Capacity,
}

/// One instruction, over the whole grid.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instruction {
    /// Its source line if the PTX names one, and otherwise its own.
    pub span: Span,
    /// Its line in the PTX text, from 1.
    pub ptx_line: u32,
    /// Its name, with all modifiers.
    pub opcode: String,
    /// Whether it is inside an innermost loop of those with a matrix product, or of those with an
    /// asynchronous load. If no loop has either, every loop that accesses memory is a main one.
    pub in_main_loop: bool,
    /// The bytes that each lane moves, or that a matrix's row has. Bulk copies have no lanes.
    pub width: Option<u32>,
    /// What it did.
    pub counts: Counts,
}

/// How much of a buffer was moved, and how often.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferTraffic {
    /// Its name in the launch.
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
    /// Loads and copies. A multicast reads once.
    pub read: Moved,
    /// Stores, copies and atomics.
    pub written: Moved,
}

/// Each byte moved once if the two counts are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    /// Summed over requests. Lanes of one request that name the same byte move it once.
    pub bytes: u64,
    /// The bytes that moved at least once.
    pub distinct_bytes: u64,
}
