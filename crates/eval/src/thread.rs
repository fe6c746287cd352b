//! A thread's own state: its values, and where it is.

use crate::view::View;
use smalti_ir::{Definition, Inst, Kernel, Region, SecondaryMap, Value};
use std::rc::Rc;

/// The bit patterns of a tile's elements, in row-major order.
pub(crate) type Tile = Rc<[u64]>;

pub(crate) struct Thread<'a> {
    kernel: &'a Kernel,
    pub index: u32,
    /// The regions that it is in, innermost last. It has exited when there are none.
    pub frames: Vec<Frame>,
    tiles: SecondaryMap<Value, Option<Tile>>,
    views: SecondaryMap<Value, Option<Rc<View>>>,
    /// How many times it has run each `smem`.
    pub lives: SecondaryMap<Inst, u32>,
}

pub(crate) struct Frame {
    pub region: Region,
    /// The operation that owns the region, unless it is the kernel's body.
    pub owner: Option<Inst>,
    /// The position of the next operation.
    pub next: usize,
    /// The accumulators that end with the region.
    pub accumulators: Vec<Value>,
}

impl<'a> Thread<'a> {
    pub fn new(kernel: &'a Kernel, index: u32) -> Thread<'a> {
        let mut thread = Thread {
            kernel,
            index,
            frames: Vec::new(),
            tiles: SecondaryMap::new(),
            views: SecondaryMap::new(),
            lives: SecondaryMap::new(),
        };
        for param in kernel.params() {
            thread.set_view(param.value, View::whole(param.value, &param.array.shape, true));
        }
        thread.enter(kernel.body(), None);
        thread
    }

    pub fn enter(&mut self, region: Region, owner: Option<Inst>) {
        self.frames.push(Frame { region, owner, next: 0, accumulators: Vec::new() });
    }

    /// The operation that it runs next, unless it is at the end of a region.
    pub fn next_inst(&self) -> Option<Inst> {
        let frame = self.frames.last()?;
        self.kernel.insts(frame.region).get(frame.next).copied()
    }

    pub fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the thread is running")
    }

    pub fn tile(&self, value: Value) -> Tile {
        match self.kernel.definition(value) {
            Definition::Constant(literal) => Rc::new([literal.raw()]),
            _ => self.tiles[value].clone().expect("verified to be defined first"),
        }
    }

    pub fn tiles(&self, values: &[Value]) -> Vec<Tile> {
        values.iter().map(|&value| self.tile(value)).collect()
    }

    pub fn i32(&self, value: Value) -> i64 {
        (self.tile(value)[0] as i32).into()
    }

    pub fn view(&self, value: Value) -> Rc<View> {
        self.views[value].clone().expect("verified to be defined first")
    }

    pub fn set_tile(&mut self, value: Value, tile: Tile) {
        self.tiles[value] = Some(tile);
    }

    pub fn set_view(&mut self, value: Value, view: View) {
        self.views[value] = Some(Rc::new(view));
    }
}
