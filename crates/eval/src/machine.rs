//! What the threads of all the blocks that are alive share.

use crate::asynchronous::Unfinished;
use crate::barrier::Barrier;
use crate::cluster::Joint;
use crate::grid::{self, BlockId};
use crate::memory::Memory;
use crate::owners::Owners;
use crate::thread::{Actor, Thread, Tile};
use crate::window::Window;
use crate::{Observation, Options, describe};
use smalti_diag::Diagnostic;
use smalti_ir::{Inst, Kernel, Op, SecondaryMap, Value};
use smalti_tensor::memory::Headroom;
use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) type Outcome<T = ()> = Result<T, Diagnostic>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BarrierId {
    pub block: BlockId,
    pub row: Value,
    pub position: usize,
}

impl BarrierId {
    pub fn of(thread: &Thread, barrier: Value) -> BarrierId {
        let view = thread.view(barrier);
        let position = view.positions()[0].expect("rows of barriers aren't masked");
        BarrierId { block: thread.actor.block, row: view.root, position }
    }
}

/// One run of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub inst: Inst,
    pub actor: Actor,
    step: u64,
}

impl Site {
    pub fn locate(self, kernel: &Kernel, error: Diagnostic) -> Diagnostic {
        let note = whereabouts(kernel, self.actor, self.step);
        error.at(kernel.span_of(self.inst).clone()).with_note(note)
    }
}

fn whereabouts(kernel: &Kernel, actor: Actor, step: u64) -> String {
    let place = match kernel.step_count() {
        1 => actor.to_string(),
        _ => format!("step {:?}", grid::step(kernel, step)),
    };
    format!("in {place} of block {:?}", actor.block)
}

/// What is known of a block, besides its memory and its barriers.
#[derive(Default)]
pub(crate) struct Block {
    /// The most times that any of its threads has made each allocation.
    pub lives: SecondaryMap<Value, u32>,
    pub windows: Vec<Window>,
    /// Where it first saw that a request to cancel had failed.
    pub failed_to_cancel: Option<Inst>,
    /// How many times it has run the whole body, and gone on to another step.
    pub steps_done: u64,
    pub has_ended: bool,
}

pub(crate) struct Machine<'r, 'a, 'b> {
    pub kernel: &'a Kernel,
    pub options: &'r Options,
    pub memory: Memory<'a, 'b>,
    /// Copies and MMAs, oldest first.
    pub unfinished: Vec<Unfinished>,
    /// What some blocks of a group have started and others haven't, oldest first.
    pub joints: Vec<Joint>,
    pub writers: Owners,
    pub readers: Owners,
    pub printed: String,
    pub steps: u64,
    /// How many atomic operations have changed memory.
    pub updates: u64,
    pub headroom: Headroom,
    pub footprints: SecondaryMap<Inst, usize>,
    /// How many clusters have been started or cancelled.
    clusters_taken: u64,
    blocks: BTreeMap<BlockId, Block>,
    barriers: BTreeMap<BarrierId, Barrier>,
    observer: &'r mut dyn FnMut(Observation),
}

impl<'r, 'a, 'b> Machine<'r, 'a, 'b> {
    pub fn new(
        kernel: &'a Kernel,
        memory: Memory<'a, 'b>,
        options: &'r Options,
        observer: &'r mut dyn FnMut(Observation),
    ) -> Self {
        Machine {
            kernel,
            options,
            memory,
            unfinished: Vec::new(),
            joints: Vec::new(),
            writers: Owners::default(),
            readers: Owners::default(),
            printed: String::new(),
            steps: 0,
            updates: 0,
            headroom: Headroom::default(),
            footprints: crate::footprint::of_operations(kernel),
            clusters_taken: 0,
            blocks: BTreeMap::new(),
            barriers: BTreeMap::new(),
            observer,
        }
    }

    /// The first block of the first cluster that is neither started nor cancelled.
    pub fn next_cluster(&self) -> Option<BlockId> {
        grid::nth_cluster(self.kernel, self.clusters_taken)
    }

    pub fn take_cluster(&mut self) -> Option<BlockId> {
        self.next_cluster().inspect(|_| self.clusters_taken += 1)
    }

    pub fn block(&mut self, id: BlockId) -> &mut Block {
        self.blocks.entry(id).or_default()
    }

    pub fn steps_done(&self, id: BlockId) -> u64 {
        self.blocks.get(&id).map_or(0, |block| block.steps_done)
    }

    pub fn free_block(&mut self, id: BlockId) {
        self.blocks.remove(&id);
        self.barriers.retain(|barrier, _| barrier.block != id);
        self.memory.free_block(id);
    }

    pub fn barrier(&mut self, id: BarrierId) -> &mut Barrier {
        let kernel = self.kernel;
        self.barriers.entry(id).or_insert_with(|| {
            let Some(&Op::Barriers { count, arrivals }) = kernel.defining_op(id.row) else {
                unreachable!("nothing else makes barriers")
            };
            let mut name = describe(kernel, id.row);
            if count.is_some() {
                name = format!("barrier {} of {name}", id.position);
            }
            if kernel.cluster_size() > 1 {
                name = format!("{name} in block {:?}", id.block);
            }
            Barrier::new(name, arrivals, kernel.threads)
        })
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

    pub fn define(&mut self, thread: &mut Thread, value: Value, tile: Tile) {
        let first = tile.first().filter(|it| it.undefined.is_none()).map(|it| it.bits);
        (self.observer)(Observation { thread: thread.actor.thread, value, first });
        thread.set_tile(value, tile);
    }

    pub fn define_index(&mut self, thread: &mut Thread, value: Value, index: u32) {
        self.define(thread, value, Rc::new([u64::from(index).into()]));
    }

    pub fn define_all(&mut self, thread: &mut Thread, values: &[Value], tiles: Vec<Tile>) {
        values.iter().zip(tiles).for_each(|(&value, tile)| self.define(thread, value, tile));
    }
}
