//! A thread, or one of its warps: the values that it holds, and its stack of regions.

use crate::grid::BlockId;
use crate::lanes::Lanes;
use crate::report::Observation;
use crate::site::{Actor, Outcome, WARPS};
use crate::tile::Tile;
use crate::view::{Home, View};
use smalti_ir::{Definition, Inst, Kernel, Region, SecondaryMap, Space, Value};
use std::rc::Rc;

/// Is shown each tile that a thread defines.
pub(crate) type Observer<'a> = &'a dyn Fn(Observation);

pub(crate) struct Thread<'a> {
    kernel: &'a Kernel,
    observer: Observer<'a>,
    actor: Actor,
    /// The regions that it is in, innermost last. It has exited when there are none.
    frames: Vec<Frame>,
    /// Its warps that are still in a `warp_map`. It goes on when there are none.
    warps: Vec<Thread<'a>>,
    /// The custom primitive that it is in.
    lanes: Option<Lanes>,
    tiles: SecondaryMap<Value, Option<Tile>>,
    views: SecondaryMap<Value, Option<Rc<View>>>,
    /// How many times it has made each allocation.
    lives: SecondaryMap<Value, u32>,
}

pub(crate) struct Frame {
    pub region: Region,
    /// The operation that owns the region, unless it is the kernel's body.
    pub owner: Option<Inst>,
    /// The position of the next operation.
    next: usize,
    /// The accumulators that end with the region.
    pub accumulators: Vec<Value>,
}

impl<'a> Thread<'a> {
    pub fn new(
        kernel: &'a Kernel,
        observer: Observer<'a>,
        block: BlockId,
        index: u32,
    ) -> Thread<'a> {
        let mut thread = Thread {
            kernel,
            observer,
            actor: Actor { block, thread: index, warp: None, lane: None },
            frames: Vec::new(),
            warps: Vec::new(),
            lanes: None,
            tiles: SecondaryMap::new(),
            views: SecondaryMap::new(),
            lives: SecondaryMap::new(),
        };
        for param in kernel.params() {
            let whole = View::whole(param.value, &param.array.shape, true);
            thread.set_view(param.value, whole.in_block(block.first()));
        }
        thread.enter(kernel.body(), None);
        thread
    }

    /// One of its warps, with its values, and in no region yet.
    fn warp(&self, index: u32) -> Thread<'a> {
        Thread {
            kernel: self.kernel,
            observer: self.observer,
            actor: Actor { warp: Some(index), ..self.actor },
            frames: Vec::new(),
            warps: Vec::new(),
            lanes: None,
            tiles: self.tiles.clone(),
            views: self.views.clone(),
            lives: SecondaryMap::new(),
        }
    }

    /// Starts a `warp_map`. Its warps synchronise before and after, which is one of the schedules
    /// of `no_auto_barriers`.
    pub fn split_into_warps(&mut self, inst: Inst, body: Region) {
        for index in 0..WARPS {
            let mut warp = self.warp(index);
            warp.define_index(self.kernel.region_params(body)[0], index);
            warp.enter(body, Some(inst));
            self.warps.push(warp);
        }
    }

    pub fn warps(&self) -> &[Thread<'a>] {
        &self.warps
    }

    /// Gives each of its warps a turn, and drops those that reach the end of the `warp_map`.
    pub fn run_warps(&mut self, run: impl FnMut(&mut Thread<'a>) -> Outcome) -> Outcome {
        self.warps.iter_mut().try_for_each(run)?;
        self.warps.retain(|warp| !warp.has_exited());
        Ok(())
    }

    /// Until [`Thread::end_lane`], it acts as one lane of a custom primitive.
    pub fn start_lane(&mut self, lane: u32, lanes: Lanes) {
        (self.actor.lane, self.lanes) = (Some(lane), Some(lanes));
    }

    pub fn end_lane(&mut self) -> (u32, Lanes) {
        self.actor.lane.take().zip(self.lanes.take()).expect("a lane is running")
    }

    pub fn actor(&self) -> Actor {
        self.actor
    }

    pub fn has_exited(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn enter(&mut self, region: Region, owner: Option<Inst>) {
        self.frames.push(Frame { region, owner, next: 0, accumulators: Vec::new() });
    }

    /// Leaves the innermost region.
    pub fn leave(&mut self) -> Frame {
        self.frames.pop().expect("the thread is running")
    }

    /// The operation whose region it is in, unless that is the kernel's body.
    pub fn enclosing_inst(&self) -> Option<Inst> {
        self.frames.last()?.owner
    }

    pub fn advance(&mut self) {
        self.frame().next += 1;
    }

    /// The operation that it runs next, unless it is at the end of a region.
    pub fn next_inst(&self) -> Option<Inst> {
        let frame = self.frames.last()?;
        self.kernel.insts(frame.region).get(frame.next).copied()
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the thread is running")
    }

    pub fn tile(&self, value: Value) -> Tile {
        match self.kernel.definition(value) {
            Definition::Constant(literal) => Rc::new([literal.raw().into()]),
            _ => self.tiles[value].clone().expect("verified to be defined first"),
        }
    }

    pub fn tiles(&self, values: &[Value]) -> Vec<Tile> {
        values.iter().map(|&value| self.tile(value)).collect()
    }

    pub fn i32(&self, value: Value) -> i64 {
        (self.tile(value)[0].bits as i32).into()
    }

    pub fn holds(&self, condition: Value) -> bool {
        self.tile(condition)[0].bits == 1
    }

    pub fn view(&self, value: Value) -> Rc<View> {
        self.views[value].clone().expect("verified to be defined first")
    }

    pub fn define(&mut self, value: Value, tile: Tile) {
        let first = tile.first().filter(|it| it.undefined.is_none()).map(|it| it.bits);
        (self.observer)(Observation { thread: self.actor.thread, value, first });
        self.tiles[value] = Some(tile);
    }

    pub fn define_index(&mut self, value: Value, index: u32) {
        self.define(value, Rc::new([u64::from(index).into()]));
    }

    pub fn define_all(&mut self, values: &[Value], tiles: Vec<Tile>) {
        values.iter().zip(tiles).for_each(|(&value, tile)| self.define(value, tile));
    }

    /// How many times it has made an allocation.
    pub fn lives(&self, root: Value) -> u32 {
        self.lives[root]
    }

    /// Starts the next life of an allocation, and gives its view.
    pub fn allocate(&mut self, root: Value) -> Rc<View> {
        let ty = self.kernel.ty(root);
        let owner = (ty.space() == Some(Space::Accumulator)).then_some(self.actor.thread);
        self.frame().accumulators.extend(owner.map(|_| root));
        self.lives[root] = self.lives[root].saturating_add(1);
        let home = Home { block: self.actor.block, owner, life: self.lives[root] };
        self.set_view(root, View::whole(root, ty.shape(), false).at_home(home));
        self.view(root)
    }

    pub fn set_view(&mut self, value: Value, view: impl Into<Rc<View>>) {
        self.views[value] = Some(view.into());
    }
}
