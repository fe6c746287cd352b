//! A cluster that has started and not ended: its blocks, and their threads.

use crate::grid::{self, BlockId};
use crate::thread::{Observer, Thread};
use smalti_ir::Kernel;

pub(crate) struct Cluster<'a> {
    /// By rank.
    blocks: Vec<Block<'a>>,
}

pub(crate) struct Block<'a> {
    pub id: BlockId,
    pub threads: Vec<Thread<'a>>,
}

impl Block<'_> {
    pub fn has_ended(&self) -> bool {
        self.threads.iter().all(Thread::has_exited)
    }
}

impl<'a> Cluster<'a> {
    pub fn new(kernel: &'a Kernel, observer: Observer<'a>, first: BlockId) -> Self {
        let start = |id| Block {
            id,
            threads: (0..kernel.threads).map(|t| Thread::new(kernel, observer, id, t)).collect(),
        };
        Cluster { blocks: grid::cluster(kernel, first).into_iter().map(start).collect() }
    }

    pub fn ids(&self) -> impl Iterator<Item = BlockId> {
        self.blocks.iter().map(|block| block.id)
    }

    pub fn has_ended(&self, id: BlockId) -> bool {
        self.blocks.iter().any(|block| block.id == id && block.has_ended())
    }

    pub fn live_blocks(&mut self) -> impl Iterator<Item = &mut Block<'a>> {
        self.blocks.iter_mut().filter(|block| !block.has_ended())
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread<'a>> {
        self.blocks.iter().flat_map(|block| &block.threads)
    }

    /// The threads that haven't exited, or in a `warp_map`, their warps that haven't.
    pub fn running(&self) -> impl Iterator<Item = &Thread<'a>> {
        let actors = self
            .threads()
            .flat_map(|t| if t.warps().is_empty() { std::slice::from_ref(t) } else { t.warps() });
        actors.filter(|actor| !actor.has_exited())
    }
}
