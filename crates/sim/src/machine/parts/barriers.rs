//! The state of the named barriers and the cluster barrier.

use crate::order::Clock;
use crate::program::Pc;

pub struct Named {
    /// One bit for each warp of the block.
    pub arrived: u32,
    /// The threads that it waits for, or None for all that haven't exited.
    pub threads: Option<u32>,
    pub first_pc: Pc,
    pub generation: u32,
    pub ayes: u32,
    pub voters: u32,
    pub clock: Clock,
}

impl Named {
    pub fn new(warps: usize) -> Named {
        Named {
            arrived: 0,
            threads: None,
            first_pc: 0,
            generation: 0,
            ayes: 0,
            voters: 0,
            clock: Clock::new(warps),
        }
    }

    pub fn reset(&mut self) {
        (self.arrived, self.generation, self.ayes, self.voters) = (0, 0, 0, 0);
        self.clock.clear();
    }
}

pub struct ClusterBarrier {
    pub generation: u32,
    pub gathering: Clock,
    pub released: Clock,
    /// For each block, what relaxed arrivals pass to that block alone, after fences of `.cta` scope.
    pub gathering_within: Vec<Clock>,
    pub released_within: Vec<Clock>,
}

impl ClusterBarrier {
    pub fn new(warps: usize) -> ClusterBarrier {
        ClusterBarrier {
            generation: 0,
            gathering: Clock::new(warps),
            released: Clock::new(warps),
            gathering_within: Vec::new(),
            released_within: Vec::new(),
        }
    }
}

pub struct Barriers {
    /// For each block.
    pub named: Vec<[Named; 16]>,
    pub cluster: ClusterBarrier,
}

impl Barriers {
    pub fn new(blocks: usize, warps: usize) -> Barriers {
        let named = (0..blocks).map(|_| std::array::from_fn(|_| Named::new(warps))).collect();
        Barriers { named, cluster: ClusterBarrier::new(warps) }
    }

    pub fn reset(&mut self, warps: usize) {
        self.named.iter_mut().flatten().for_each(Named::reset);
        self.cluster = ClusterBarrier::new(warps);
    }
}
