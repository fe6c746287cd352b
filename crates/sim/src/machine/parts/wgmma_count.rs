//! How far a warp has got through its warpgroup's `wgmma`s.

use std::collections::VecDeque;

/// A warp that is more `wgmma`s than this ahead of the one that arrives gets no excuse.
const REMEMBERED: usize = 1024;

/// A warp's `wgmma`s. The nth is the same instruction in each warp of a warpgroup.
#[derive(Default)]
pub struct WgmmaCount {
    pub issued: usize,
    pub awaited: usize,
    /// When the latest were issued.
    pub times: VecDeque<u32>,
}

impl WgmmaCount {
    pub fn issue(&mut self, time: u32) {
        if self.times.len() == REMEMBERED {
            self.times.pop_front();
        }
        self.times.push_back(time);
        self.issued += 1;
    }

    pub fn wait_through(&mut self, time: u32) {
        if let covered @ 1.. = self.times.partition_point(|&issue| issue <= time) {
            self.awaited = self.awaited.max(self.issued - self.times.len() + covered);
        }
    }

    /// Of the `count`th, which has been issued.
    pub fn time_of(&self, count: usize) -> Option<u32> {
        Some(self.times[self.times.len().checked_sub(self.issued - count + 1)?])
    }
}
