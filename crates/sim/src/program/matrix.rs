//! The forms of matrix products, and of the instructions that move their operands.

use super::Space;

/// What `ldmatrix` and `stmatrix` move. Each address is that of a row of 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatrixForm {
    /// 8 by 8 of 16 bits.
    Halves { transpose: bool },
    /// 8 by 16, packed in so many bits each. A register has a byte for each.
    Packed(u8),
    /// Likewise 16 by 16, transposed into two registers.
    PackedTransposed(u8),
    /// 8 by 16 bytes, transposed from one register.
    BytesTransposed,
}

/// The rows or columns in memory of a `wmma.load` or `wmma.store`.
#[derive(Clone, Copy)]
pub struct WmmaRows {
    pub space: Space,
    /// Of an element.
    pub bits: u8,
    /// In elements.
    pub length: u8,
    /// In bytes, for global and for shared memory.
    pub align: u8,
    pub shared_align: u8,
    pub stores: bool,
}

#[derive(Clone, Copy)]
pub enum TensorOp {
    /// `; address, columns`
    Allocate {
        space: Space,
        pair: bool,
    },
    /// `; tensor address, columns`
    Free,
    Relinquish,
    /// `values; tensor address`
    Load(Fragment),
    /// `; tensor address, values`
    Store(Fragment),
    WaitLoads,
    WaitStores,
    FenceBefore,
    FenceAfter,
    /// `; d, a's descriptor or address, b's descriptor, instruction descriptor, whether to add,
    /// metadata, a's scales, b's scales, lanes to leave`
    Mma(TensorMma),
    /// `; tensor address, descriptor`
    Copy {
        rows: u8,
        bytes: u8,
        spread: CopySpread,
        pair: bool,
        /// Of each element in shared memory. Fewer than 8 are decompressed.
        bits: u8,
    },
    /// `; barrier address, block mask`
    Commit {
        space: Space,
        multicast: bool,
    },
}

/// What the modifiers of a `tcgen05.mma` say. Its instruction descriptor says the rest.
#[derive(Clone, Copy)]
pub struct TensorMma {
    pub kind: MmaKind,
    pub pair: bool,
    pub a_in_tensor: bool,
    pub sparse: bool,
    /// How many times the old D is halved.
    pub scale: u8,
    /// Zero unless the kind is scaled.
    pub scales_per_row: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MmaKind {
    F16,
    Tf32,
    F8,
    I8,
    MxF8,
    MxF4,
    NvF4,
}

impl MmaKind {
    pub fn is_scaled(self) -> bool {
        matches!(self, MmaKind::MxF8 | MmaKind::MxF4 | MmaKind::NvF4)
    }

    /// As [`super::Product::is_padded`].
    pub fn is_padded(self) -> bool {
        matches!(self, MmaKind::F8 | MmaKind::MxF8)
    }
}

/// Which quarters of tensor memory get the same rows of a `tcgen05.cp`.
#[derive(Clone, Copy)]
pub enum CopySpread {
    /// The rows repeat every so many lanes as there are rows.
    Repeat,
    Neighbours,
}

impl CopySpread {
    /// Which of `rows` rows a lane of tensor memory gets.
    pub fn row(self, lane: u32, rows: u32) -> u32 {
        match self {
            CopySpread::Repeat => lane % rows,
            CopySpread::Neighbours => lane / 64 * 32 + lane % 32,
        }
    }
}

/// How a warp's registers lie in tensor memory.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub shape: FragmentShape,
    /// Whether each register spans two columns of 16 bits.
    pub packed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FragmentShape {
    Lanes32,
    Bits64,
    Bits128,
    Bits256,
    /// The second 16 threads are this many columns further on.
    Halves(u16),
}
