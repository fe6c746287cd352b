//! An instruction's counts: its runs, its bank conflicts and its global memory sectors.

use crate::shadow::Run;
use std::ops::AddAssign;

/// The unit in which caches fetch global memory.
const SECTOR_BYTES: u64 = 32;

/// What an instruction did, or several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// How often a warp came to it, even if its guard turned every lane off.
    pub runs: u64,
    /// Its lanes' accesses to shared memory. Bulk copies and tensor cores aren't counted.
    pub shared: Banks,
    /// Its accesses to global memory, of every kind.
    pub global: Sectors,
}

/// Passes over shared memory's 32 banks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Banks {
    /// The passes that were needed.
    pub wavefronts: u64,
    /// The passes that the same lanes and widths need at best.
    pub ideal: u64,
}

/// Traffic in global memory. A request is one warp's access, or one bulk copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sectors {
    /// The bytes that requests asked for.
    pub bytes: u64,
    /// The 32-byte sectors that those bytes lie in, summed over requests.
    pub touched: u64,
}

impl Banks {
    /// The passes that conflicts added.
    pub fn conflicts(self) -> u64 {
        self.wavefronts - self.ideal
    }
}

impl Sectors {
    /// How many sectors the bytes would fill.
    pub fn used(self) -> f64 {
        self.bytes as f64 / SECTOR_BYTES as f64
    }

    /// One request for `runs` from `base`, which are apart and in rising order.
    pub(crate) fn of(base: u64, runs: &[Run]) -> Sectors {
        let (mut sectors, mut covered) = (Sectors::default(), 0);
        for run in runs {
            let first = ((base + run.start) / SECTOR_BYTES).max(covered);
            covered = (base + run.end()).div_ceil(SECTOR_BYTES);
            sectors += Sectors { bytes: run.length, touched: covered - first };
        }
        sectors
    }
}

impl AddAssign for Banks {
    fn add_assign(&mut self, other: Banks) {
        self.wavefronts += other.wavefronts;
        self.ideal += other.ideal;
    }
}

impl AddAssign for Sectors {
    fn add_assign(&mut self, other: Sectors) {
        self.bytes += other.bytes;
        self.touched += other.touched;
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.runs += other.runs;
        self.shared += other.shared;
        self.global += other.global;
    }
}
