//! What a cluster asks of each resource, and which sectors of global memory it touches.

use super::gpu::SECTOR_BYTES;
use rustc_hash::FxHashMap;

/// Summed over a cluster's blocks.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Counts {
    /// These four are in cycles of a multiprocessor.
    pub tensor: f64,
    pub special: f64,
    pub issue: f64,
    pub shared: f64,
    /// Bytes that L2 gives, and that it takes.
    pub read: f64,
    pub written: f64,
    /// Bytes that come into multiprocessors. A multicast is read once, and received by each.
    pub received: f64,
}

impl Counts {
    pub fn combine(self, other: Counts, each: impl Fn(f64, f64) -> f64) -> Counts {
        Counts {
            tensor: each(self.tensor, other.tensor),
            special: each(self.special, other.special),
            issue: each(self.issue, other.issue),
            shared: each(self.shared, other.shared),
            read: each(self.read, other.read),
            written: each(self.written, other.written),
            received: each(self.received, other.received),
        }
    }
}

const PAGE_WORDS: u64 = 64;

/// A set of sectors, by their addresses.
#[derive(Default)]
pub struct Sectors(FxHashMap<u64, Box<[u64; PAGE_WORDS as usize]>>);

impl Sectors {
    /// The sectors that `length` bytes lie in.
    pub fn covering(address: u64, length: u64) -> std::ops::Range<u64> {
        address / SECTOR_BYTES..address.saturating_add(length).div_ceil(SECTOR_BYTES)
    }

    /// Gives the bytes of those that are new.
    pub fn insert(&mut self, mut sectors: std::ops::Range<u64>) -> u64 {
        let mut new = 0;
        while !sectors.is_empty() {
            let (index, first) = (sectors.start / 64, sectors.start % 64);
            let count = (sectors.end - sectors.start).min(64 - first);
            let page = self.0.entry(index / PAGE_WORDS).or_insert_with(|| Box::new([0; _]));
            let (word, bits) =
                (&mut page[(index % PAGE_WORDS) as usize], u64::MAX >> (64 - count) << first);
            new += u64::from((bits & !*word).count_ones());
            *word |= bits;
            sectors.start += count;
        }
        new * SECTOR_BYTES
    }
}

/// What some clusters have touched.
pub struct Footprint {
    /// Those read, and those written.
    sectors: [Sectors; 2],
    /// Likewise for each array, in bytes.
    pub bytes: Vec<[u64; 2]>,
}

impl Footprint {
    pub fn new(arrays: usize) -> Footprint {
        Footprint { sectors: Default::default(), bytes: vec![[0; 2]; arrays] }
    }

    pub fn clear(&mut self) {
        self.sectors.iter_mut().for_each(|it| it.0.clear());
        self.bytes.fill([0; 2]);
    }

    pub fn touch(&mut self, array: usize, sectors: std::ops::Range<u64>, writes: bool) {
        let side = usize::from(writes);
        self.bytes[array][side] += self.sectors[side].insert(sectors);
    }
}
