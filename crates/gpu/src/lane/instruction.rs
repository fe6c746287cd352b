//! Registers, operands and opcodes.

use smallvec::SmallVec;

/// A kind of register.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Class {
    Pred,
    B16,
    B32,
    B64,
    B128,
}

impl Class {
    pub const ALL: [Class; 5] = [Class::Pred, Class::B16, Class::B32, Class::B64, Class::B128];

    /// The type that moves a whole register.
    pub fn bits(self) -> Ty {
        match self {
            Class::Pred => Ty::Pred,
            Class::B16 => Ty::B16,
            Class::B32 => Ty::B32,
            Class::B64 => Ty::B64,
            Class::B128 => Ty::B128,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Reg {
    pub class: Class,
    pub number: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Operand {
    Reg(Reg),
    Int(i64),
    /// The bits of an `f32`.
    F32(u32),
    Special(Special),
    Symbol(Symbol),
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Operand {
        Operand::Reg(reg)
    }
}

impl From<u32> for Operand {
    fn from(value: u32) -> Operand {
        Operand::Int(value.into())
    }
}

impl From<f32> for Operand {
    fn from(value: f32) -> Operand {
        Operand::F32(value.to_bits())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Special {
    Tid(u32),
    Ctaid(u32),
    ClusterCtaid(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Symbol {
    SharedMemory,
    Buffer(usize),
    TensorMap(usize),
    /// A constant string.
    Text(usize),
    /// Local memory for what is printed.
    Arguments,
    /// Local memory for a lane's own arrays.
    Locals,
}

/// An instruction's type suffix.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Ty {
    Pred,
    B16,
    B32,
    B64,
    S8,
    U8,
    S16,
    U16,
    S32,
    U32,
    S64,
    U64,
    F16,
    BF16,
    F16x2,
    BF16x2,
    F32,
    F64,
    B128,
    Tf32,
    E4M3,
    E5M2,
    E4M3x2,
    E5M2x2,
}

impl Ty {
    /// The registers that hold it. Narrow integers are kept extended to 32 bits.
    pub fn class(self) -> Class {
        match self {
            Ty::Pred => Class::Pred,
            Ty::B16 | Ty::F16 | Ty::BF16 | Ty::E4M3x2 | Ty::E5M2x2 => Class::B16,
            Ty::B64 | Ty::S64 | Ty::U64 | Ty::F64 => Class::B64,
            Ty::B128 => Class::B128,
            _ => Class::B32,
        }
    }
}

/// An operation of the form `op.type result, operands`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Alu {
    Mov,
    Add,
    Sub,
    Mul,
    MulHi,
    MulWide,
    Mad,
    Div,
    Rem,
    Min,
    Max,
    /// These two give the other operand where one is NaN.
    MinNum,
    MaxNum,
    Neg,
    Abs,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    Bfe,
    Bfi,
    Popc,
    Clz,
    Prmt,
    Selp,
    Sqrt,
    Rsqrt,
    Ex2,
    Ex2Ftz,
    Lg2,
    Tanh,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// Not equal, or unordered.
    Neu,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Rounding {
    Exact,
    Nearest,
    Zero,
    Down,
    Up,
    /// To nearest, and no further than the largest finite value.
    Saturating,
    IntNearest,
    IntZero,
    IntDown,
    IntUp,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Memory {
    Param,
    Global,
    Shared,
    /// The shared memory of any block of the cluster.
    Cluster,
    Local,
    /// Whichever the address falls in.
    Generic,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Fence {
    /// Between ordinary and asynchronous accesses to shared memory.
    SharedProxy,
    /// The same, for every state space.
    AnyProxy,
    /// Makes the relaxed operation that follows a release, within the block.
    Release,
    ReleaseCluster,
    /// The same, for accesses to the block's own shared memory alone.
    ReleaseShared,
    /// Lets other blocks use barriers that have just been made.
    BarrierInit,
    /// Between tensor-memory operations and a barrier.
    BeforeThreadSync,
    AfterThreadSync,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Update {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exch,
    Cas,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Ordering {
    RelaxedGpu,
    AcquireGpu,
    ReleaseGpu,
    AcquireReleaseBlock,
}

/// An `atom`, or with no result a `red`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Atomic {
    pub memory: Memory,
    pub ordering: Ordering,
    pub update: Update,
    pub ty: Ty,
    pub offset: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum MmaKind {
    F16,
    Tf32,
    F8,
    I8,
    /// 8-bit floats, with a scale for each instruction.
    MxF8,
    /// fp4, with two scales.
    MxF4,
    /// fp4, with four.
    NvF4,
}

/// What one `tcgen05.cp` takes from shared memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum CopyShape {
    /// 32 bytes of each of 128 rows.
    Wide,
    /// 16 bytes of each.
    Narrow,
    /// 16 bytes of 32 rows, for each quarter of the lanes.
    Quarters,
    /// 16 bytes of 64 rows: 32 for the lower two quarters, and 32 for the upper two.
    Halves,
}

/// A function that the driver supplies.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Callee {
    Print,
    AssertFail,
}

/// One `wgmma.mma_async` of 64 rows and a depth of 32 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Wgmma {
    pub columns: u32,
    pub sum: Ty,
    pub inputs: [Ty; 2],
    /// `None` if `a` is in registers.
    pub a_is_m_major: Option<bool>,
    pub b_is_n_major: bool,
}

/// Where an opcode has an `offset`, its first operand is the base of that address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Opcode {
    Alu(Alu, Ty),
    Setp(Comparison, Ty),
    Cvt {
        rounding: Rounding,
        to: Ty,
        from: Ty,
    },
    /// Joins two halves, the low one first, into a register of this type.
    Pack(Ty),
    /// Splits a register of this type into two halves.
    Unpack(Ty),
    /// One half of a word.
    Half {
        high: bool,
    },
    /// Nothing: its result holds no value.
    Undefined,
    /// From a generic address to a global one.
    CvtaToGlobal,
    /// To a generic address.
    Cvta(Memory),
    /// A shared address, in the block of the cluster that the second operand names.
    Mapa,
    /// The operand's value in the warp's first lane.
    Broadcast,
    /// The first operand's value in the lane whose number differs by XOR with the second.
    Butterfly,
    /// A predicate that holds in one lane of each warp, always the same.
    Elect,

    Ld {
        memory: Memory,
        ty: Ty,
        offset: i32,
    },
    St {
        memory: Memory,
        ty: Ty,
        offset: i32,
    },
    LdMatrix {
        transposed: bool,
        offset: i32,
    },
    StMatrix {
        transposed: bool,
        offset: i32,
    },

    LdAcquire {
        offset: i32,
    },
    Atomic(Atomic),
    /// Operands: the target, the source, and perhaps how many bytes of it to read.
    CpAsync {
        bytes: u32,
        offsets: [i32; 2],
    },
    /// When the lane's earlier `cp.async` have landed, it arrives. Unless it is one of the arrivals
    /// that the barrier `counts` on, it only holds the phase open until then.
    CpAsyncArrive {
        counts: bool,
    },
    /// Waits until all the lane's `cp.async` have landed.
    CpAsyncWaitAll,

    /// The operands of these three are the rank, the tensor map and the coordinates; then the shared
    /// address, but for a prefetch; then a load's barrier, and a multicast's mask.
    TensorLoad {
        multicast: bool,
        paired: bool,
        /// Whether the target is named as the block's own memory.
        own: bool,
    },
    TensorStore(Option<Update>),
    TensorPrefetch,
    /// As a load into the block's own memory, whose five coordinates are a column and four rows.
    TensorGather,
    PrefetchTensorMap,
    BulkCommit,
    BulkWait {
        reads_only: bool,
    },

    MbarrierInit,
    MbarrierInvalidate,
    MbarrierArrive {
        remote: bool,
    },
    /// In another block. It releases nothing by itself.
    MbarrierArriveRelaxed,
    MbarrierArriveExpectTx,
    MbarrierCompleteTx {
        remote: bool,
    },
    MbarrierTryWait {
        across_blocks: bool,
    },
    MbarrierTestWait,
    ClusterArrive,
    ClusterWait,
    BarSync,
    /// As [`Opcode::BarSync`], and gives whether the last operand holds in any lane.
    BarAny,
    /// Whether the operand holds in any lane of the warp.
    VoteAny,
    WarpSync,
    Fence(Fence),

    WgmmaFence,
    /// It updates its results in place. The operands are `a`'s descriptor or registers, then `b`'s.
    Wgmma(Wgmma),
    WgmmaCommit,
    WgmmaWait,
    /// An event for a profiler, which changes nothing.
    MonitorEvent,
    /// It updates its results in place, from four words of `a` and two of `b`.
    MmaSync(Ty, [Ty; 2]),

    TensorAllocate {
        paired: bool,
    },
    TensorRelinquish {
        paired: bool,
    },
    TensorFree {
        paired: bool,
    },
    /// In halves, it reads 16 rows, and the warp's upper lanes get the columns after the lower ones'.
    TensorLd {
        in_halves: bool,
    },
    TensorSt {
        in_halves: bool,
    },
    TensorWait {
        stores: bool,
    },
    /// Operands: the accumulator, `a`, `b`, any metadata, the instruction's descriptor, any scales
    /// of `a` and of `b`, and whether to add.
    TensorMma {
        kind: MmaKind,
        paired: bool,
        a_in_tensor_memory: bool,
        is_sparse: bool,
    },
    /// Operands: the address in tensor memory, and a matrix descriptor.
    TensorCopy {
        shape: CopyShape,
        paired: bool,
    },
    TensorCommit {
        paired: bool,
    },
    TryCancel {
        multicast: bool,
    },
    IsCancelled,
    FirstCancelled(u32),

    Call(Callee),
    /// One of [`Body::templates`](super::Body::templates).
    Inline(u32),
    /// A comment, which the simulator checks: the first operand is below the second.
    Promise {
        message: u32,
        is_fault: bool,
    },
    Reuse(Reuse),
    Remark(Remark),
    SetMaxNReg {
        increase: bool,
    },
    Return,
}

impl Opcode {
    /// The first PTX version that has it, where that may be later than the target's.
    pub fn version(self, target: &crate::Features) -> (u32, u32) {
        match self {
            // For the sink `_`, and for `.parity`.
            Opcode::MbarrierArrive { .. } | Opcode::MbarrierTestWait => (7, 1),
            Opcode::Cvt { from: Ty::BF16, .. } => (7, 1),
            Opcode::Cvt { to: Ty::E4M3x2 | Ty::E5M2x2, .. }
            | Opcode::Cvt { from: Ty::E4M3x2 | Ty::E5M2x2, .. } => {
                target.fp8_ptx_version.unwrap_or(target.ptx_version)
            }
            Opcode::MmaSync(Ty::F16, [Ty::E4M3 | Ty::E5M2, _])
            | Opcode::TensorMma { kind: MmaKind::NvF4, .. } => (8, 7),
            Opcode::MmaSync(_, [Ty::E4M3 | Ty::E5M2, _])
            | Opcode::Wgmma(Wgmma { inputs: [Ty::S8, Ty::U8] | [Ty::U8, Ty::S8], .. }) => (8, 4),
            Opcode::Fence(Fence::ReleaseShared) => (8, 6),
            _ => (7, 0),
        }
    }

    /// Whether all the lanes of a warp must run it together.
    pub fn is_collective(self) -> bool {
        use Opcode::*;
        matches!(
            self,
            Broadcast
                | Butterfly
                | Elect
                | LdMatrix { .. }
                | StMatrix { .. }
                | ClusterArrive
                | ClusterWait
                | BarSync
                | BarAny
                | VoteAny
                | WarpSync
                | WgmmaFence
                | Wgmma(_)
                | WgmmaCommit
                | WgmmaWait
                | MmaSync(..)
                | TensorAllocate { .. }
                | TensorRelinquish { .. }
                | TensorFree { .. }
                | TensorLd { .. }
                | TensorSt { .. }
                | TensorWait { .. }
                | SetMaxNReg { .. }
        )
    }

    /// Whether it does nothing but compute its results.
    pub fn is_removable(self) -> bool {
        use Opcode::*;
        matches!(
            self,
            Alu(..)
                | Setp(..)
                | Cvt { .. }
                | Pack(_)
                | Unpack(_)
                | Half { .. }
                | Undefined
                | CvtaToGlobal
                | Cvta(_)
                | Mapa
                | IsCancelled
                | Broadcast
                | Butterfly
                | Elect
                | Ld { memory: Memory::Param, .. }
        )
    }
}

/// A place in the user's source. Files count from 0 in [`Body::files`](super::Body::files).
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Location {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    /// It runs only where this predicate has this value.
    pub guard: Option<(Reg, bool)>,
    pub opcode: Opcode,
    pub results: SmallVec<[Reg; 2]>,
    pub operands: SmallVec<[Operand; 3]>,
    pub location: Location,
}

impl Instruction {
    /// The registers that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = Reg> {
        let operands = self.operands.iter().filter_map(|operand| match operand {
            Operand::Reg(reg) => Some(*reg),
            _ => None,
        });
        let in_place = matches!(self.opcode, Opcode::Wgmma(_) | Opcode::MmaSync(..));
        let updated = if in_place { &self.results[..] } else { &[] };
        operands.chain(updated.iter().copied()).chain(self.guard.map(|(reg, _)| reg))
    }
}

/// A comment about memory that holds one array after another. Its operands are a size and a place.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Reuse {
    /// An allocation, at an offset in shared memory.
    Fresh,
    /// The same, in tensor memory.
    FreshColumns,
    Forget,
    /// Accesses there go through an array that sees only what those of its kind wrote.
    Alias {
        kind: u32,
    },
    /// With no operands.
    AliasesEnd,
}

/// A comment about undefined values, on the operands or else on the next instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Remark {
    Undefined {
        message: u32,
        /// Of each word.
        bits: u32,
    },
    NoQuotient,
    Defined,
    Computed,
    /// The first operand is only a cast of the others.
    Cast,
    /// An undefined address only makes the load's results undefined.
    Picks,
    /// The compare-and-swap is in a loop that ends once it succeeds.
    Retries,
    /// What the copy fills in is undefined.
    Pads {
        message: u32,
    },
}

impl Remark {
    pub fn word(self) -> &'static str {
        match self {
            Remark::Undefined { .. } => "undefined",
            Remark::NoQuotient => "no quotient",
            Remark::Defined => "defined",
            Remark::Computed => "computed",
            Remark::Cast => "cast",
            Remark::Picks => "picks",
            Remark::Retries => "retries",
            Remark::Pads { .. } => "pads",
        }
    }
}
