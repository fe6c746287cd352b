//! Counts the instructions and blocks that have run, for the caller's progress callback.

use crate::{Options, Progress};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Progress is reported after about this many instructions.
const STRIDE: u64 = 1 << 18;

/// Counts work from all threads, and tells the caller now and then.
pub struct Meter<'a> {
    options: &'a Options,
    blocks: u64,
    blocks_done: AtomicU64,
    instructions: AtomicU64,
}

impl<'a> Meter<'a> {
    pub fn new(options: &'a Options, blocks: u64) -> Meter<'a> {
        Meter { options, blocks, blocks_done: AtomicU64::new(0), instructions: AtomicU64::new(0) }
    }

    pub fn add_instructions(&self, count: u64) {
        if self.options.progress.is_some()
            && self.instructions.fetch_add(count, Relaxed) % STRIDE + count >= STRIDE
        {
            self.report();
        }
    }

    pub fn add_blocks(&self, count: u64) {
        let percent = |done: u64| u128::from(done) * 100 / u128::from(self.blocks);
        if self.options.progress.is_some() {
            let before = self.blocks_done.fetch_add(count, Relaxed);
            if percent(before) != percent(before + count) {
                self.report();
            }
        }
    }

    fn report(&self) {
        if let Some(progress) = &self.options.progress {
            let (blocks_done, instructions) =
                (self.blocks_done.load(Relaxed), self.instructions.load(Relaxed));
            progress(Progress { blocks_done, blocks: self.blocks, instructions });
        }
    }
}
