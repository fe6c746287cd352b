//! Shared memory that a `cp.async` would have written, had its guard been true.
//!
//! CUTLASS's multistage GEMM skips the rows of a tile that are past the matrix's edge, multiplies
//! whatever they hold, and stores none of the results. So a read of such bytes for a product is at first only
//! noted. `grid::refill` then finds out whether the kernel's results depend on them.

use crate::machine::parts::findings::Findings;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::warps::Warps;
use crate::machine::step::At;
use crate::shadow::{Event, Run};
use crate::{address, lanes};
use smalti_diag::codes;
use std::sync::atomic::Ordering::Relaxed;

unit! {
    SkippedCopies {
        warps: Warps<'s>,
        shared: [SharedMemory],
        findings: Findings<'s>,
    }
}

impl SkippedCopies<'_, '_> {
    /// The lanes of `at` don't run its `cp.async`, so their addresses may be anything.
    pub fn skip_copy(&mut self, at: At, size: u32) {
        let addresses = *self.warps.source(at, 0);
        let block = &mut self.shared[at.block];
        block.skipped.resize(block.bytes.len(), false);
        for lane in lanes::each(at.lanes) {
            let start = address::split_shared(addresses[lane]).1 as usize;
            if let Some(bytes) = block.skipped.get_mut(start..start + size as usize) {
                bytes.fill(true);
            }
        }
    }

    /// For an access that reads unwritten bytes from `first` on: the first that has no excuse.
    #[cold]
    pub fn excuse_skipped(
        &mut self,
        rank: usize,
        event: &Event,
        runs: &[Run],
        first: u64,
    ) -> Option<u64> {
        let block = &self.shared[rank];
        if block.skipped.is_empty() || !self.cx.setup.program.factor_reads.contains(&event.pc) {
            return Some(first);
        }
        let mut bytes = runs.iter().flat_map(|run| event.base + run.start..event.base + run.end());
        let stray = bytes.find(|&at| !block.skipped[at as usize] && block.shadow.is_unwritten(at));
        if stray.is_none() {
            self.cx.setup.skipped.were_read.store(true, Relaxed);
            let message = format!(
                "`{}` reads shared memory that a `cp.async` skipped, and that nothing has written",
                self.cx.setup.mnemonic(event.pc)
            );
            let help =
                "give the copy a source size of 0 in place of its guard, and it writes zeros";
            self.findings.warn(codes::UNINITIALIZED_READ, self.cx.author(event), message, help);
        }
        stray
    }
}
