//! The types of operations' fields, such as slice indices, copy modes and kinds of atomic.

use crate::{Array, BinaryOp, NamedLayout, Shape, Step, Value};
use smalti_tensor::DType;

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

/// The positions that a DMA takes along one axis, whose number may be known only at run time.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct DmaRange {
    pub axis: u32,
    /// The first position in the source.
    pub from: Value,
    /// The first position in the target.
    pub to: Value,
    pub count: Value,
    /// Whether it may end in the padding of its array's last [tile](DmaRange::tile). What it reads
    /// there is undefined, and what it writes there is dropped.
    pub is_padded: bool,
}

impl DmaRange {
    /// The size of the tiles that a TPU's memory is padded to, along one axis of an array.
    pub fn tile(dtype: DType, shape: &[u32], axis: usize) -> u32 {
        match shape.len() - axis {
            1 => 128,
            2 => shape[axis].min(8).next_power_of_two().max(32 / dtype.bits()),
            _ => 1,
        }
    }
}

/// The block that a DMA or a signal goes to. Each part is a scalar `i32`, and is the sender's own if it
/// is left out.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Destination {
    /// Its [`Op::DeviceIndex`](crate::Op::DeviceIndex).
    pub device: Option<Value>,
    /// Its position along the first axis of the grid.
    pub core: Option<Value>,
}

/// What makes a DMA remote: its target and its semaphore are then those of another block.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Remote {
    pub to: Destination,
    /// The sender's own semaphore, which counts what has been read from the source.
    pub sent: Value,
}

/// Which side of a DMA a wait is on. It changes how hardware waits, and not for what.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum DmaSide {
    /// Both: it isn't remote.
    Local,
    Sender,
    /// With the destination that the waiting block would give the same DMA.
    Receiver(Destination),
}

/// What runs a kernel's blocks on a TPU.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum CoreKind {
    /// A TensorCore, or anything on a GPU.
    #[default]
    Tensor,
    /// The grid is `[cores]`, and each block is the scalar subcore of a SparseCore.
    ScalarSubcore,
    /// The grid is `[cores, subcores]`, and each block is a vector subcore of a SparseCore.
    VectorSubcore,
}

impl CoreKind {
    /// The header's setting in the text form.
    pub fn word(self) -> Option<&'static str> {
        match self {
            CoreKind::Tensor => None,
            CoreKind::ScalarSubcore => Some("scalar_subcores"),
            CoreKind::VectorSubcore => Some("vector_subcores"),
        }
    }
}

/// A copy between the rows of a *near* view, in the block's own shared memory, and those that indices
/// pick along the first axis of a *far* one, in global or core memory.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct IndexedDma {
    pub source: Value,
    pub target: Value,
    pub semaphore: Value,
    /// An `i32` for each near row, in a tile or in shared memory. One outside the far view is a fault.
    pub indices: Value,
    /// Whether the far view is the target. Different values for one of its elements are then a race.
    pub scatters: bool,
    /// It is along axis 0, from a position of the indices to one of the near view.
    pub range: Option<DmaRange>,
    /// An index whose rows are skipped. They still count on the semaphore.
    pub ignored: Option<Value>,
    /// Whether it adds to the target, atomically.
    pub adds: bool,
}

impl IndexedDma {
    pub fn near(&self) -> Value {
        if self.scatters { self.source } else { self.target }
    }

    pub fn far(&self) -> Value {
        if self.scatters { self.target } else { self.source }
    }
}

/// An axis of a kernel's grid, or of its steps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum LaunchAxis {
    Grid(u32),
    Steps(u32),
}

/// What a copy does to its barrier when it has landed.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Completion {
    /// It completes one arrival.
    Arrival,
    /// It completes its size in bytes, filled elements included, which an
    /// [`Op::ArriveExpectTx`](crate::Op::ArriveExpectTx) announces.
    Bytes,
}

/// How blocks of a cluster share a copy. Every block of a group must start it, with the same
/// operands. A *group* is the blocks whose positions differ only along `axes`.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Sharing {
    /// Axes of the cluster, rising.
    pub axes: Shape,
    /// Without it, the copy is a multicast: each block gets all of the source, and a signal on its
    /// own barrier. Any block's target may be written, and its barrier signalled, as soon as one
    /// block has started.
    ///
    /// With it, the source is cut along this axis into a part for each block, in the order of their
    /// ranks. Only the barrier of the group's first block is signalled, once, for all the parts.
    pub partition: Option<u32>,
    /// Whether the source is already only the block's own part, which may then be any view.
    pub is_cut: bool,
}

/// What an array in tensor memory is laid out for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum TmemLayout {
    /// A sum, a left operand or metadata, of 128 or 64 rows.
    Matrix,
    /// Scales of 8 bits, for 128 or 256 rows of a left operand or columns of a right one.
    Scales,
    /// The right operand's scales for a paired MMA of 64 rows. It has 256 rows, and those for the
    /// second block's columns start at row 128.
    SplitScales,
}

impl TmemLayout {
    /// How many of tensor memory's columns of 32 bits the array may take.
    pub fn columns(self, array: &Array) -> u32 {
        let words = (array.shape[1] * array.dtype.bits()).div_ceil(32);
        match self {
            TmemLayout::Matrix => words,
            TmemLayout::Scales => words * array.shape[0] / 32,
            TmemLayout::SplitScales => words * 4,
        }
    }

    /// Whether each row is one of tensor memory's, so that other such arrays can see its bits.
    pub fn is_plain(self, array: &Array) -> bool {
        self == TmemLayout::Matrix && array.shape[0] == 128
    }

    /// The word after the array's type in the text form.
    pub fn word(self) -> Option<&'static str> {
        match self {
            TmemLayout::Matrix => None,
            TmemLayout::Scales => Some("scales"),
            TmemLayout::SplitScales => Some("split_scales"),
        }
    }
}

/// What a gather does with an index that is out of range, even after counting from the end.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum OutOfRange {
    /// It gives this scalar.
    Fill(Value),
    /// It takes the nearest position.
    Clip,
    /// There is no such index, and one would be a fault.
    Promised,
}

/// What an atomic operation leaves in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum AtomicOp {
    /// The old value combined with the operand, by `add`, `min`, `max`, `and`, `or` or `xor`.
    Combine(BinaryOp),
    /// The operand.
    Swap,
    /// The operand, if the old value has the bits of this one, and otherwise the old value.
    CompareSwap(Value),
}

/// An operand of a custom primitive.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Argument {
    pub value: Value,
    pub form: Form,
}

/// What a custom primitive declares of an operand or a result.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Form {
    /// Nothing: it is a scalar, a barrier or a reference, and the body sees it as it is.
    Plain,
    /// A tile in this layout, which must need no padding. The body sees the lane's own elements as a
    /// tile of one axis, in the row-major order of their positions.
    Registers(NamedLayout),
    /// A reference to shared memory that lies as these steps say. It is the whole of its allocation's
    /// last axes, and declares the allocation's layout for it. The body sees it as it is.
    Memory(Vec<Step>),
}

/// Who runs an operation together, and holds its tiles.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum Level {
    #[default]
    Thread,
    /// In a `warp_map`.
    Warp,
    /// In a custom primitive.
    Lane,
}

impl Level {
    /// There are `1 << lane_bits` lanes in one.
    pub fn lane_bits(self) -> usize {
        match self {
            Level::Thread => 7,
            Level::Warp => 5,
            Level::Lane => 0,
        }
    }
}
