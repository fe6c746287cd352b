//! Which block has written each element of a parameter, through a window or by DMA, and which read it
//! first by DMA.
//!
//! A TPU may run blocks on different cores, with nothing to order them, and it never reads back
//! what a window has written.

use crate::grid::BlockId;
use crate::site::Outcome;
use crate::tile::coordinates;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Access, Kernel, Space, Value};
use smalti_tensor::memory;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

pub(crate) struct Owners<'a> {
    kernel: &'a Kernel,
    tpu_rules: bool,
    writers: FirstUsers,
    readers: FirstUsers,
}

/// The first block to use each element in one way.
#[derive(Default)]
struct FirstUsers {
    /// The blocks that own anything.
    blocks: Vec<BlockId>,
    /// For each element of a device's parameter, one more than its owner's place in `blocks`, or 0.
    elements: BTreeMap<(usize, Value), Vec<u32>>,
}

impl FirstUsers {
    /// Gives `block` the elements of `view` that have no owner.
    fn add(&mut self, kernel: &Kernel, block: BlockId, view: &View) -> Outcome {
        if self.blocks.last() != Some(&block) {
            self.blocks.push(block);
        }
        let count = kernel.array(view.root).elements() as usize;
        let owners = match self.elements.entry((view.home.block.device_index(), view.root)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(memory::zeroed(count, "the evaluator's checks")?),
        };
        for at in view.positions().into_iter().flatten() {
            if owners[at] == 0 {
                owners[at] = self.blocks.len() as u32;
            }
        }
        Ok(())
    }

    /// The first element of `view` whose owner is wanted, with that owner.
    fn find(&self, view: &View, is_wanted: impl Fn(BlockId) -> bool) -> Option<(usize, BlockId)> {
        let owners = self.elements.get(&(view.home.block.device_index(), view.root))?;
        let owned = |at: usize| Some((at, self.blocks[owners[at].checked_sub(1)? as usize]));
        view.positions()
            .into_iter()
            .flatten()
            .filter_map(owned)
            .find(|&(_, owner)| is_wanted(owner))
    }
}

impl<'a> Owners<'a> {
    pub fn new(kernel: &'a Kernel, tpu_rules: bool) -> Self {
        Owners { kernel, tpu_rules, writers: FirstUsers::default(), readers: FirstUsers::default() }
    }

    /// Records that `block` writes `view`, which no other may have.
    pub fn claim(&mut self, block: BlockId, view: &View) -> Outcome {
        let ty = self.kernel.ty(view.root);
        let is_tracked = self.tpu_rules || self.kernel.step_count() > 1;
        if !is_tracked || ty.space() != Some(Space::Global) {
            return Ok(());
        }
        self.check_unshared(block, view, "writes")?;
        if let Some((at, reader)) = self.readers.find(view, |reader| reader != block) {
            return Err(self.overlap(reader, "reads", view, at, block));
        }
        self.writers.add(self.kernel, block, view)
    }

    /// Records that `block` reads `view`, which no other may write.
    pub fn claim_reading(&mut self, block: BlockId, view: &View) -> Outcome {
        let mut params = self.kernel.params().iter();
        if params.any(|param| param.value == view.root && param.access != Access::In) {
            self.check_unshared(block, view, "reads")?;
            self.readers.add(self.kernel, block, view)?;
        }
        Ok(())
    }

    /// That no other block has written what `block` reads or writes, as `verb` says.
    fn check_unshared(&self, block: BlockId, view: &View, verb: &str) -> Outcome {
        let found = self.writers.find(view, |writer| writer != block);
        found.map_or(Ok(()), |(at, writer)| Err(self.overlap(block, verb, view, at, writer)))
    }

    fn overlap(
        &self,
        block: BlockId,
        verb: &str,
        view: &View,
        at: usize,
        other: BlockId,
    ) -> Diagnostic {
        let element = self.element(view, at);
        let message = format!("block {block:?} {verb} {element}, which block {other:?} writes");
        Diagnostic::error(codes::EVAL_BLOCKS_OVERLAP, message)
            .with_note("blocks are parallel, and may run on different cores at once")
            .with_help(
                "give each block its own part, or move that axis from the `grid` to the `steps`; in \
                 Pallas, mark it \"arbitrary\" in `dimension_semantics`",
            )
    }

    /// That nothing has been written where a window of an output now lies.
    pub fn check_new_ground(&self, block: BlockId, view: &View) -> Outcome {
        self.check_unshared(block, view, "writes")?;
        let Some((at, _)) = self.writers.find(view, |_| true) else { return Ok(()) };
        let message =
            format!("a window returns to {}, which it has written back", self.element(view, at));
        Err(Diagnostic::error(codes::EVAL_WINDOW_RETURNS, message)
            .with_note("a window keeps what it holds only while it stays in one place")
            .with_help("put the axes of the steps that the window doesn't depend on last"))
    }

    fn element(&self, view: &View, at: usize) -> String {
        let position = coordinates(self.kernel.ty(view.root).shape(), at);
        format!("element {position:?} of {}", describe(self.kernel, view.root))
    }
}
