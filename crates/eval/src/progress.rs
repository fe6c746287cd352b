//! How far the launch has got: which clusters have been handed out, and which of the kernel's
//! `steps` each block is in.

use crate::grid::{self, BlockId};
use crate::site::{Actor, Site, whereabouts};
use smalti_diag::Diagnostic;
use smalti_ir::{Inst, Kernel};
use std::collections::BTreeMap;

pub(crate) struct Progress<'a> {
    kernel: &'a Kernel,
    /// How many clusters have been started or cancelled.
    clusters_taken: u64,
    /// How many times each block has run the whole body, and gone on to another step.
    steps_done: BTreeMap<BlockId, u64>,
}

impl<'a> Progress<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Progress { kernel, clusters_taken: 0, steps_done: BTreeMap::new() }
    }

    /// The first block of the first cluster that is neither started nor cancelled.
    pub fn next_cluster(&self) -> Option<BlockId> {
        grid::nth_cluster(self.kernel, self.clusters_taken)
    }

    pub fn take_cluster(&mut self) -> Option<BlockId> {
        self.next_cluster().inspect(|_| self.clusters_taken += 1)
    }

    fn steps_done(&self, block: BlockId) -> u64 {
        self.steps_done.get(&block).copied().unwrap_or(0)
    }

    pub fn is_in_last_step(&self, block: BlockId) -> bool {
        self.steps_done(block) + 1 == self.kernel.step_count()
    }

    pub fn next_step(&mut self, block: BlockId) {
        *self.steps_done.entry(block).or_default() += 1;
    }

    pub fn free_block(&mut self, block: BlockId) {
        self.steps_done.remove(&block);
    }

    /// Gives a fault its place, and says who ran into it.
    pub fn locate(&self, error: Diagnostic, inst: Option<Inst>, actor: Actor) -> Diagnostic {
        let span = inst.map_or(&self.kernel.span, |inst| self.kernel.span_of(inst));
        error.at(span.clone()).with_note(whereabouts(
            self.kernel,
            actor,
            self.steps_done(actor.block),
        ))
    }

    pub fn site(&self, inst: Inst, actor: Actor) -> Site {
        Site { inst, actor, step: self.steps_done(actor.block) }
    }
}
