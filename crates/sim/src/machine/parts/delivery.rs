//! Writes to shared memory that complete on an mbarrier, and can land in any order.

use crate::machine::context::Issuer;
use crate::machine::shapes::region::Region;
use crate::math::combine::Combine;
use crate::ptx::Ty;
use crate::shadow::{Event, Proxy, Run};
use smallvec::{SmallVec, smallvec};

pub enum Source {
    /// What the pieces don't cover is filled.
    Global(Region),
    /// In the issuer's block.
    Shared(u32),
    Bytes(Vec<u8>),
}

impl Source {
    /// What its barrier counts, if it takes `size` bytes of shared memory.
    pub fn counted_bytes(&self, size: u32) -> u32 {
        if let Source::Global(region) = self { region.counted_bytes(size) } else { size }
    }
}

/// A write to shared memory that completes on an mbarrier.
pub struct Delivery {
    pub issuer: Issuer,
    pub source: Source,
    pub start: u32,
    pub size: u32,
    pub reduce: Option<(Combine, Ty)>,
    pub proxy: Proxy,
    /// Each destination's rank, and the slot of the barrier that it signals.
    pub targets: SmallVec<[(usize, usize); 2]>,
    /// A bit for each rank in which its write is already recorded.
    pub exposed: u32,
}

impl Delivery {
    pub fn written(&self) -> SmallVec<[Run; 1]> {
        match &self.source {
            Source::Global(region) => region.filled_runs(self.start, self.size),
            _ => smallvec![Run::new(self.start, self.size)],
        }
    }
}

/// A request to take over a cluster that hasn't started, with its response still to fill in.
pub struct Cancellation {
    pub event: Event,
    pub delivery: Delivery,
}
