//! How much a cluster has done, and how spinning is told from working.

use super::warp::Poll;
use super::warps::Warps;
use crate::machine::step::At;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// What a poll that finds nothing new counts for, so that a spin with a counter ends in good time.
const STEPS_PER_VAIN_POLL: u64 = 1000;

#[derive(Default)]
pub struct Tally {
    pub steps: u64,
    /// Steps charged for polling in vain, and for printing.
    pub penalty: u64,
    /// How often shared memory or an mbarrier has changed.
    pub changes: u64,
    pub global_version: u64,
}

impl Tally {
    pub fn version(&self) -> u64 {
        self.changes + self.global_version
    }

    /// Notes a poll of `address`, and lets others run. True if the path is in a loop that only a
    /// change to memory can end.
    pub fn polls_in_vain(&mut self, warps: &mut Warps, at: At, address: u64) -> bool {
        let version = self.version();
        let warp = &mut warps[at.warp];
        let path = &mut warp.paths[at.path];
        path.is_polite = true;
        match &mut path.poll {
            Some(poll) if (poll.pc, poll.address, poll.version) == (at.pc, address, version) => {
                let hash = Some(FxBuildHasher.hash_one((&warp.registers.rows, &warp.local)));
                (poll.is_futile, poll.registers, poll.others) = (poll.registers == hash, hash, 0);
                self.penalty += if poll.is_futile { 0 } else { STEPS_PER_VAIN_POLL };
                return poll.is_futile;
            }
            Some(poll) if poll.version == version && poll.others < 64 => {
                (poll.others, poll.is_futile) = (poll.others + 1, false)
            }
            poll => {
                *poll = Some(Poll {
                    pc: at.pc,
                    address,
                    version,
                    registers: None,
                    others: 0,
                    is_futile: false,
                })
            }
        }
        false
    }
}
