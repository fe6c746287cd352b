//! What each warp of a cluster did and waited for, on a logical clock.

use smalti_diag::Span;
use std::ops::Range;

/// What one cluster's warps did, in logical order.
///
/// A warp's clock rises by one for each instruction, and a wait at a barrier moves it past every
/// arrival that it waited for. Copies and products take no time of their own: they are in flight
/// until a wait shows that they are over. So the clock says what can come before what, and nothing
/// about a GPU's time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timeline {
    /// The cluster's number in the grid.
    pub cluster: u32,
    /// Block by block.
    pub warps: Vec<WarpTimeline>,
}

/// What one warp did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WarpTimeline {
    /// Such as `block (2, 1, 0)`.
    pub block: String,
    /// Its number in its block.
    pub warp: u32,
    /// Its clock when it exited, or when the run stopped.
    pub end: u64,
    /// In order of their starts.
    pub intervals: Vec<Interval>,
    /// A long run keeps its start and its end. Intervals within this range may be missing.
    pub omitted: Option<Range<u64>>,
    /// Its part in the run's fault.
    pub marks: Vec<Mark>,
}

/// A wait, or nearby instructions of one kind from one source line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interval {
    /// What the warp did.
    pub activity: Activity,
    /// The clock at its first instruction.
    pub start: u64,
    /// None for a wait that never ended, or for what no wait showed to be over.
    pub end: Option<u64>,
    /// The first instruction's source line.
    pub span: Span,
    /// The first instruction's line in the PTX text.
    pub ptx_line: u32,
    /// The first instruction's name.
    pub mnemonic: String,
    /// How many instructions it stands for.
    pub count: u32,
    /// The bytes that they move.
    pub bytes: u64,
    /// The phase that it waits for, or completes on.
    pub phase: Option<Phase>,
}

/// One phase of an mbarrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Phase {
    /// The barrier's distance from the start of dynamic shared memory, in bytes.
    pub offset: i64,
    /// From 0.
    pub number: u32,
}

/// The kinds of [`Interval`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// An asynchronous copy into shared memory.
    CopyIn,
    /// An asynchronous copy into global memory.
    CopyOut,
    /// A matrix product, or a copy by the tensor core.
    Product,
    /// Loads, stores and atomics in global memory.
    Global,
    /// Likewise in shared memory.
    Shared,
    /// A long stretch of any instructions from one source line. Other intervals may overlap it.
    Stretch,
    /// A wait at a barrier, for other warps or for their copies.
    BarrierWait,
    /// A wait for the warp's own copies or products.
    GroupWait,
}

/// A place where a warp takes part in a fault.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mark {
    /// The warp's clock.
    pub at: u64,
    /// The source line.
    pub span: Span,
    /// What the warp does there.
    pub text: String,
}
