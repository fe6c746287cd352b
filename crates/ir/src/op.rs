use crate::{Array, BinaryOp, CompareOp, Region, Shape, UnaryOp, Value};
use smallvec::{SmallVec, smallvec};
use smalti_tensor::DType;

/// An operation. Every thread of every block runs the kernel's body, and a thread is a warpgroup.
///
/// The operands of an elementwise operation have one shape, except that a scalar stands for a tile
/// of any shape.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Op {
    /// The block's position along axis 0, 1 or 2 of the grid, as an `i32`.
    BlockIndex {
        axis: u32,
    },
    /// The thread's position in its block, as an `i32`.
    ThreadIndex,

    Unary {
        op: UnaryOp,
        x: Value,
    },
    Binary {
        op: BinaryOp,
        x: Value,
        y: Value,
    },
    Compare {
        op: CompareOp,
        x: Value,
        y: Value,
    },
    /// `x` where `condition` holds, and `y` elsewhere.
    Select {
        condition: Value,
        x: Value,
        y: Value,
    },
    /// Converts each element. To a float it rounds once, to nearest even. From a float to an
    /// integer it rounds towards zero and saturates, and NaN gives 0. Between integers it extends
    /// by the source's sign, or wraps. To a bool it gives `x != 0`, and from one, 0 or 1.
    Cast {
        x: Value,
        dtype: DType,
    },
    /// A tile filled with the scalar `x`.
    Splat {
        x: Value,
        shape: Shape,
    },
    /// An `i32` tile in which each element is its own index along `axis`.
    Iota {
        shape: Shape,
        axis: u32,
    },

    /// A tile of `shape` whose axis `axes[i]` is axis `i` of `x`, which has that size or 1. The
    /// elements repeat along the rest. `axes` rises.
    Broadcast {
        x: Value,
        shape: Shape,
        axes: Shape,
    },
    /// A tile whose axis `i` is axis `permutation[i]` of `x`.
    TileTranspose {
        x: Value,
        permutation: Shape,
    },
    /// Part of a tile, with an index for each axis. Leaving the tile is a fault.
    TileSlice {
        x: Value,
        indices: Vec<Index>,
    },
    /// The same elements, in row-major order, in another shape.
    Reshape {
        x: Value,
        shape: Shape,
    },
    /// Tiles that differ at most in their size along `axis`, joined along it.
    Concat {
        parts: Vec<Value>,
        axis: u32,
    },
    /// Combines the elements along `axes`, which rise, and drops those axes. Floats are added or
    /// multiplied in an unspecified order, no worse than in `f32`, and then rounded.
    Reduce {
        op: BinaryOp,
        x: Value,
        axes: Shape,
    },

    /// Shared memory that holds nothing yet, and lasts to the end of the enclosing region. All the
    /// threads of a block that run this operation get the same memory. What a thread writes after
    /// its `n`th run of it is there for the others after their `n`th.
    Smem {
        array: Array,
    },
    /// One barrier, or a row of `count`. A phase completes when `arrivals` arrivals are in and all
    /// expected bytes have completed. A block has one set for each such operation, made at entry,
    /// so it keeps its phases when the operation runs again.
    Barriers {
        count: Option<u32>,
        arrivals: u32,
    },
    /// An accumulator full of zeros, private to the thread. It lasts to the end of the enclosing
    /// region, which waits for the thread's MMAs if one might still be updating it.
    Accumulator {
        array: Array,
    },

    /// A view of part of a reference, or one barrier of a row. There is an index for each axis.
    ///
    /// A view of a parameter may run past the array's edges, on an axis that no earlier slice has
    /// narrowed. Elements out there read as zero, and writes to them are dropped. Any other view
    /// that leaves its source is a fault.
    Slice {
        source: Value,
        indices: Vec<Index>,
    },
    /// A view whose axis `i` is the source's axis `permutation[i]`.
    Transpose {
        source: Value,
        permutation: Shape,
    },

    /// The elements of a reference, as a tile. One thread's loads and stores behave in program
    /// order. On an accumulator it first waits for all the thread's MMAs.
    Load {
        source: Value,
    },
    /// Writes a tile of the reference's shape, or fills the reference with a scalar. On an
    /// accumulator it first waits for all the thread's MMAs.
    Store {
        target: Value,
        value: Value,
    },

    /// Starts a copy from global to shared memory, which signals `barrier` when it has landed. Some
    /// thread must wait for it before the block ends.
    CopyIn {
        source: Value,
        target: Value,
        barrier: Value,
        completion: Completion,
    },
    /// Starts a copy from shared to global memory. A thread's copies finish before it exits.
    CopyOut {
        source: Value,
        target: Value,
    },
    /// Waits until at most the thread's latest `pending` copies out are unfinished. With
    /// `reads_only`, a copy counts as finished once its source may be overwritten.
    WaitCopyOut {
        pending: u32,
        reads_only: bool,
    },
    /// Orders the thread's earlier loads and stores before later copies and MMAs.
    CommitSmem,

    /// One arrival. Whoever waits for the phase sees the thread's earlier loads and stores.
    Arrive {
        barrier: Value,
    },
    /// Adds `bytes` to what the current phase expects, then arrives.
    ArriveExpectTx {
        barrier: Value,
        bytes: Value,
    },
    /// Completes `bytes` by hand. It orders no memory.
    CompleteTx {
        barrier: Value,
        bytes: Value,
    },
    /// Waits for a phase: a thread's `n`th wait on a barrier is for that barrier's `n`th phase.
    /// Some thread must have waited for a phase before anything signals the next.
    Wait {
        barrier: Value,
    },

    /// Starts `accumulator += a × b`, for `a` of `[M, K]` and `b` of `[K, N]` in shared memory.
    /// `a` may be a tile instead.
    /// The order and rounding of the sum are unspecified, but no worse than in `f32`.
    Mma {
        accumulator: Value,
        a: Value,
        b: Value,
    },
    /// Waits until at most the thread's latest `pending` MMAs are unfinished.
    WaitMma {
        pending: u32,
    },

    /// Changes how many registers each of the thread's lanes owns. It has no effect on results.
    SetRegisters {
        count: u32,
    },

    /// Runs `body` for each `i32` from `start` while it is less than `end`. The body's parameters
    /// are that index, then the carried tiles: `init` at first, and then what it last yielded.
    /// The results are the last carried tiles.
    For {
        start: Value,
        end: Value,
        step: u32,
        init: Vec<Value>,
        body: Region,
    },
    /// Runs one of two regions, by a scalar bool. The results are what that region yields.
    If {
        condition: Value,
        then: Region,
        otherwise: Region,
    },
    /// Runs a region, to limit the life of what it allocates. The results are what it yields.
    Scope {
        body: Region,
    },
    /// Ends a region with these tiles. A region that yields nothing may leave it out.
    Yield {
        values: Vec<Value>,
    },
}

/// How a slice treats one axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Index {
    /// One position. The axis is dropped.
    At(Value),
    /// `size` positions from `start`.
    Range { start: Value, size: u32 },
}

impl Index {
    /// The first position, a scalar `i32`.
    pub fn start(self) -> Value {
        match self {
            Index::At(start) | Index::Range { start, .. } => start,
        }
    }

    pub fn start_mut(&mut self) -> &mut Value {
        match self {
            Index::At(start) | Index::Range { start, .. } => start,
        }
    }

    /// The number of positions.
    pub fn size(self) -> u32 {
        match self {
            Index::At(_) => 1,
            Index::Range { size, .. } => size,
        }
    }
}

/// What a copy does to its barrier when it has landed.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Completion {
    /// It completes one arrival.
    Arrival,
    /// It completes its size in bytes, filled elements included, which an
    /// [`Op::ArriveExpectTx`] announces.
    Bytes,
}

/// Lists each operand once, for both shared and mutable access.
macro_rules! visit_operands {
    ($op:expr, $visit:ident) => {
        match $op {
            Op::BlockIndex { .. }
            | Op::ThreadIndex
            | Op::Iota { .. }
            | Op::Smem { .. }
            | Op::Barriers { .. }
            | Op::Accumulator { .. }
            | Op::WaitCopyOut { .. }
            | Op::CommitSmem
            | Op::WaitMma { .. }
            | Op::SetRegisters { .. }
            | Op::Scope { .. } => {}
            Op::Unary { x, .. }
            | Op::Cast { x, .. }
            | Op::Splat { x, .. }
            | Op::Broadcast { x, .. }
            | Op::TileTranspose { x, .. }
            | Op::Reshape { x, .. }
            | Op::Reduce { x, .. }
            | Op::Transpose { source: x, .. }
            | Op::Load { source: x }
            | Op::Arrive { barrier: x }
            | Op::Wait { barrier: x }
            | Op::If { condition: x, .. } => $visit(x),
            Op::Binary { x, y, .. }
            | Op::Compare { x, y, .. }
            | Op::Store { target: x, value: y }
            | Op::CopyOut { source: x, target: y }
            | Op::ArriveExpectTx { barrier: x, bytes: y }
            | Op::CompleteTx { barrier: x, bytes: y } => [x, y].into_iter().for_each($visit),
            Op::Select { condition: x, x: y, y: z }
            | Op::CopyIn { source: x, target: y, barrier: z, .. }
            | Op::Mma { accumulator: x, a: y, b: z } => [x, y, z].into_iter().for_each($visit),
            Op::Slice { source, indices } | Op::TileSlice { x: source, indices } => {
                $visit(source);
                for Index::At(start) | Index::Range { start, .. } in indices {
                    $visit(start);
                }
            }
            Op::For { start, end, init, .. } => {
                [start, end].into_iter().chain(init).for_each($visit)
            }
            Op::Yield { values } | Op::Concat { parts: values, .. } => {
                values.into_iter().for_each($visit)
            }
        }
    };
}

impl Op {
    /// The values that the operation itself uses, leaving out those used in its regions.
    pub fn operands(&self) -> SmallVec<[Value; 4]> {
        let mut operands = SmallVec::new();
        let mut collect = |operand: &Value| operands.push(*operand);
        visit_operands!(self, collect);
        operands
    }

    /// Replaces each operand.
    pub fn map_operands(&mut self, mut replace: impl FnMut(Value) -> Value) {
        let mut update = |operand: &mut Value| *operand = replace(*operand);
        visit_operands!(self, update);
    }

    pub fn regions(&self) -> SmallVec<[Region; 2]> {
        match *self {
            Op::For { body, .. } | Op::Scope { body } => smallvec![body],
            Op::If { then, otherwise, .. } => smallvec![then, otherwise],
            _ => smallvec![],
        }
    }

    /// Whether the result depends on the operands alone, and nothing else happens.
    pub fn is_pure(&self) -> bool {
        self.is_elementwise()
            || self.rearranges()
            || matches!(
                self,
                Op::BlockIndex { .. }
                    | Op::ThreadIndex
                    | Op::Splat { .. }
                    | Op::Iota { .. }
                    | Op::Slice { .. }
                    | Op::Transpose { .. }
            )
    }

    /// Whether it makes a tile from elements at other positions of other tiles.
    pub fn rearranges(&self) -> bool {
        matches!(
            self,
            Op::Broadcast { .. }
                | Op::TileTranspose { .. }
                | Op::TileSlice { .. }
                | Op::Reshape { .. }
                | Op::Concat { .. }
                | Op::Reduce { .. }
        )
    }

    /// Whether each element of the result comes from the same element of each operand.
    pub fn is_elementwise(&self) -> bool {
        use Op::{Binary, Cast, Compare, Select, Unary};
        matches!(self, Unary { .. } | Binary { .. } | Compare { .. } | Select { .. } | Cast { .. })
    }

    /// The spelling in the text form, which messages use too.
    pub fn name(&self) -> &'static str {
        match self {
            Op::BlockIndex { .. } => "block_index",
            Op::ThreadIndex => "thread_index",
            Op::Unary { op, .. } => op.name(),
            Op::Binary { op, .. } => op.name(),
            Op::Compare { op, .. } => op.name(),
            Op::Select { .. } => "select",
            Op::Cast { .. } => "cast",
            Op::Splat { .. } => "splat",
            Op::Iota { .. } => "iota",
            Op::Smem { .. } => "smem",
            Op::Barriers { count: None, .. } => "barrier",
            Op::Barriers { .. } => "barriers",
            Op::Accumulator { .. } => "accumulator",
            Op::Slice { .. } | Op::TileSlice { .. } => "slice",
            Op::Transpose { .. } | Op::TileTranspose { .. } => "transpose",
            Op::Broadcast { .. } => "broadcast",
            Op::Reshape { .. } => "reshape",
            Op::Concat { .. } => "concat",
            Op::Reduce { .. } => "reduce",
            Op::Load { .. } => "load",
            Op::Store { .. } => "store",
            Op::CopyIn { completion: Completion::Arrival, .. } => "copy_async",
            Op::CopyIn { completion: Completion::Bytes, .. } => "copy_async_tx",
            Op::CopyOut { .. } => "copy_out",
            Op::WaitCopyOut { reads_only: false, .. } => "wait_copy_out",
            Op::WaitCopyOut { reads_only: true, .. } => "wait_copy_out_reads",
            Op::CommitSmem => "commit_smem",
            Op::Arrive { .. } => "arrive",
            Op::ArriveExpectTx { .. } => "arrive_expect_tx",
            Op::CompleteTx { .. } => "complete_tx",
            Op::Wait { .. } => "wait",
            Op::Mma { .. } => "mma",
            Op::WaitMma { .. } => "wait_mma",
            Op::SetRegisters { .. } => "set_registers",
            Op::For { .. } => "for",
            Op::If { .. } => "if",
            Op::Scope { .. } => "scope",
            Op::Yield { .. } => "yield",
        }
    }
}
