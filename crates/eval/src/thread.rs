//! The state of a thread, or of one of its warps: its values, and where it is.

use crate::custom::Lanes;
use crate::element::Element;
use crate::grid::BlockId;
use crate::view::View;
use smalti_ir::{Definition, Inst, Kernel, Region, SecondaryMap, Value};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

/// Warps in a thread.
pub(crate) const WARPS: u32 = 4;

/// In row-major order.
pub(crate) type Tile = Rc<[Element]>;

/// An element of a tile, or of a scalar, which stands for a tile of any shape.
pub(crate) fn element(tile: &[Element], at: usize) -> Element {
    *tile.get(at).unwrap_or(&tile[0])
}

/// Who runs an operation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Actor {
    pub block: BlockId,
    pub thread: u32,
    /// In a `warp_map`.
    pub warp: Option<u32>,
    /// In a custom primitive: the position in the thread.
    pub lane: Option<u32>,
}

impl Actor {
    /// Its warps, among those of the block.
    pub fn warps(self) -> Range<usize> {
        let first = (self.thread * WARPS + self.warp.unwrap_or(0)) as usize;
        first..first + if self.warp.is_some() { 1 } else { WARPS as usize }
    }

    /// How a message about block `home` names it.
    pub fn seen_from(self, home: BlockId) -> String {
        if self.block == home {
            self.to_string()
        } else {
            format!("{self} of block {:?}", self.block)
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lane, self.warp) {
            (Some(lane), _) => write!(f, "lane {lane} of ")?,
            (_, Some(warp)) => write!(f, "warp {warp} of ")?,
            _ => {}
        }
        write!(f, "thread {}", self.thread)
    }
}

pub(crate) struct Thread<'a> {
    kernel: &'a Kernel,
    pub actor: Actor,
    /// The regions that it is in, innermost last. It has exited when there are none.
    pub frames: Vec<Frame>,
    /// Its warps that are still in a `warp_map`. It goes on when there are none.
    pub warps: Vec<Thread<'a>>,
    /// The custom primitive that it is in.
    pub lanes: Option<Lanes>,
    tiles: SecondaryMap<Value, Option<Tile>>,
    views: SecondaryMap<Value, Option<Rc<View>>>,
    /// How many times it has made each allocation.
    pub lives: SecondaryMap<Value, u32>,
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
    pub fn new(kernel: &'a Kernel, block: BlockId, index: u32) -> Thread<'a> {
        let mut thread = Thread {
            kernel,
            actor: Actor { block, thread: index, warp: None, lane: None },
            frames: Vec::new(),
            warps: Vec::new(),
            lanes: None,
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

    /// One of its warps, with its values, and in no region yet.
    pub fn warp(&self, index: u32) -> Thread<'a> {
        Thread {
            kernel: self.kernel,
            actor: Actor { warp: Some(index), ..self.actor },
            frames: Vec::new(),
            warps: Vec::new(),
            lanes: None,
            tiles: self.tiles.clone(),
            views: self.views.clone(),
            lives: SecondaryMap::new(),
        }
    }

    pub fn has_exited(&self) -> bool {
        self.frames.is_empty()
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

    pub fn set_tile(&mut self, value: Value, tile: Tile) {
        self.tiles[value] = Some(tile);
    }

    pub fn set_view(&mut self, value: Value, view: impl Into<Rc<View>>) {
        self.views[value] = Some(view.into());
    }
}
