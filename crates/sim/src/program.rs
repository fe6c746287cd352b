//! A decoded kernel: what the machine runs.

use crate::lanes::{Kernel, Reg, Row};
use crate::math::combine::Combine;
use crate::math::element::{Element, Packing};
use crate::math::format::Rounding;
use crate::math::scales::Scaling;
use crate::math::sparsity::Sparsity;
use crate::ptx::{Bounds, Loc, Position, Ty};

use rustc_hash::{FxHashMap, FxHashSet};

/// A position in [`Program::code`].
pub type Pc = u32;

#[derive(Default)]
pub struct Program {
    pub code: Vec<Instr>,
    /// Where each instruction came from.
    pub sites: Vec<Site>,
    pub origins: Vec<Origin>,
    pub operands: Vec<Reg>,
    pub constants: Vec<Row>,
    pub specials: Vec<(Reg, Special)>,
    /// How many rows a warp has, and how many at their start may be read before they are written.
    pub rows: usize,
    pub lasting_rows: usize,
    pub position: Position,
    pub bounds: Bounds,
    pub params: Vec<Region>,
    pub shared: Vec<Region>,
    pub static_shared_bytes: u32,
    /// The name and address of the `.extern .shared` array.
    pub dynamic_shared: Region,
    /// What comments say that it holds.
    pub allocations: Vec<Allocation>,
    pub local_bytes: u32,
    pub uses: Uses,
    /// Whether it asks where the workspace of a cooperative launch is. That is the root, and the
    /// array, after the module's variables.
    pub reads_grid_workspace: bool,
    /// The loads that count only for the lanes which run a later store, each with that store.
    pub checked_at_store: FxHashMap<Pc, FirstStore>,
    /// The stores of a sum that lanes round differently, each with the bits in which those lanes'
    /// indices may differ.
    pub rounded_sums: FxHashMap<Pc, u8>,
    /// The `tcgen05.ld`s that are over before their warp next synchronises, with no wait.
    pub stored_tensor_loads: FxHashSet<Pc>,
    /// The instructions whose reads only feed products.
    pub factor_reads: FxHashSet<Pc>,
}

/// Where a load's value first matters.
#[derive(Clone, Copy)]
pub struct FirstStore {
    pub pc: Pc,
    /// Through shuffles, a lane may store what lanes whose indices differ in these bits loaded.
    pub shuffled_across: u8,
}

/// A part of dynamic shared memory. Those with different lifetimes may overlap.
pub struct Allocation {
    /// It may be empty.
    pub name: String,
    pub offset: u32,
    pub bytes: u32,
    /// Whether it is a row of mbarriers, on which a warp that waits at all waits for every phase.
    pub is_mbarriers: bool,
}

/// A variable's place in its state space.
#[derive(Clone, Default, Debug)]
pub struct Region {
    pub name: String,
    pub start: u32,
    pub size: u32,
    pub align: u32,
}

impl Region {
    pub fn end(&self) -> u32 {
        self.start + self.size
    }
}

/// A set of the roots that a pointer can come from: parameters, then the module's variables.
/// Roots from 127 on share the last bit.
pub type Roots = u128;

pub fn root(index: usize) -> Roots {
    1 << index.min(127)
}

/// How the kernel can use what each root points at.
#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub read: Roots,
    pub written: Roots,
    /// Accessed by anything but an atomic of GPU scope.
    pub weakly: Roots,
}

pub struct Site {
    pub position: Position,
    pub opcode: Box<str>,
    pub origin: Option<u32>,
}

/// A `.loc`, and the one of the call that it was inlined into.
pub struct Origin {
    pub loc: Loc,
    pub caller: Option<u32>,
}

pub struct Instr {
    pub op: Op,
    /// A predicate, and what to XOR it with.
    pub guard: Option<(Reg, u32)>,
    /// A range of [`Program::operands`]: the results' rows, then the sources'.
    pub start: u32,
    pub results: u16,
    pub operands: u16,
    /// Whether it uses a row that an asynchronous instruction also uses.
    pub watched: bool,
}

impl Instr {
    pub fn is_promise(&self) -> bool {
        matches!(self.op, Op::Promise { .. } | Op::Fresh { .. })
    }

    /// Where it may branch to.
    pub fn targets(&self) -> &[Pc] {
        match &self.op {
            Op::Branch(target) => std::slice::from_ref(target),
            Op::BranchTable(targets) => targets,
            _ => &[],
        }
    }
}

impl Program {
    /// Whether a `cp.async` may be skipped.
    pub fn has_guarded_copy(&self) -> bool {
        self.code.iter().any(|it| matches!(it.op, Op::CopyAsync { .. }) && it.guard.is_some())
    }

    pub fn operands_of(&self, instr: &Instr) -> &[Reg] {
        &self.operands[instr.start as usize..][..instr.operands as usize]
    }

    /// The constant that a butterfly shuffle of the whole warp XORs each lane's index with.
    pub fn butterfly_distance(&self, instr: &Instr) -> Option<u8> {
        let (Op::Warp(Collective::Shuffle(Shuffle::Butterfly)), &[.., distance, bound, members]) =
            (&instr.op, self.operands_of(instr))
        else {
            return None;
        };
        let constant = |reg: Reg| reg.is_constant().then(|| self.constants[reg.index()][0]);
        let is_whole = (constant(bound)?, constant(members)?) == (31, u32::MAX);
        is_whole.then_some(constant(distance)? as u8 & 31)
    }

    /// The file and line of an instruction's innermost `.loc`, or else its own line.
    pub fn line_of(&self, pc: Pc) -> (u32, u32) {
        let site = &self.sites[pc as usize];
        let loc = site.origin.map(|origin| self.origins[origin as usize].loc);
        loc.map_or((u32::MAX, site.position.line), |loc| (loc.file, loc.line))
    }

    /// Whether `to` can run after `from`, with no jump backwards.
    pub fn leads_to(&self, from: Pc, to: Pc) -> bool {
        let mut ahead = std::collections::BTreeSet::from([from]);
        while let Some(pc) = ahead.pop_first().filter(|&pc| pc <= to) {
            if pc == to {
                return true;
            }
            let instr = &self.code[pc as usize];
            let leaves = matches!(instr.op, Op::Branch(_) | Op::BranchTable(_) | Op::Exit);
            ahead.extend(instr.targets().iter().filter(|&&target| target > pc));
            ahead.extend((!leaves || instr.guard.is_some()).then_some(pc + 1));
        }
        false
    }
}

/// An address takes two rows. Each variant lists its operands as results, then sources.
pub enum Op {
    Compute(Kernel),
    /// Copies each source row to its result.
    Move,
    Nop,
    Branch(Pc),
    /// `; index`
    BranchTable(Box<[Pc]>),
    Exit,
    Trap,
    /// An indirect call whose address is no function that it may call, or one that is running.
    BadCall {
        is_recursive: bool,
    },
    /// `; message address, file address, line`
    AssertionFailed,
    /// `number of arguments; format address, arguments' address`
    Print,
    /// `; value`. It is a comment, so it takes no step and touches no register.
    Promise {
        limit: u64,
        message: Box<str>,
        /// If not, breaking it only shows that the kernel makes an undefined value.
        is_fault: bool,
    },
    /// A comment too: these bytes of dynamic shared memory hold nothing from here on.
    Fresh {
        offset: u32,
        bytes: u32,
    },
    /// `low, high;`
    Clock,
    /// `values; address`
    Load(Transfer),
    /// `; address, values`
    Store(Transfer),
    /// `old values, unless it is a reduction; address, values`
    Atomic(Transfer, Combine),
    Fence(Ordering),
    ProxyFence {
        shared: bool,
        global: bool,
    },
    BarrierInitFence,
    /// The two halves of `fence.proxy.tensormap::generic`. The second is `; map address`.
    ReleaseMaps(Scope),
    AcquireMap(Scope),
    /// `results; sources, member mask`
    Warp(Collective),
    /// `mask;`
    ActiveMask,
    /// `reduction's result; barrier, count, reduction's predicate`
    Barrier {
        kind: BarrierKind,
        aligned: bool,
        counted: bool,
    },
    ClusterArrive {
        release: bool,
        aligned: bool,
    },
    ClusterWait {
        aligned: bool,
    },
    SetMaxRegisters {
        increase: bool,
        count: u32,
    },
    Mbarrier(Space, MbarrierOp),
    /// `; shared address, global address, bytes to read`
    CopyAsync {
        size: u32,
    },
    /// `; destination, source, size, barrier address, block mask`
    CopyBulk(Bulk),
    /// `; shared address, map address, barrier address, block mask, coordinates`
    CopyTensor(Bulk),
    /// Likewise, with zeros for all but the map and the coordinates.
    PrefetchTensor(Bulk),
    /// `; address, barrier address, values`
    StoreAsync(Transfer, Option<Combine>),
    /// `; address, size`
    ZeroShared(Space),
    /// `; map address, value`
    ReplaceInMap {
        space: Space,
        offset: u32,
        size: u32,
    },
    /// `; global address, shared address`
    PublishMap(Scope),
    /// `; response address, barrier address`
    TryCancel {
        space: Space,
        multicast: bool,
    },
    Commit(Group),
    /// Waits until at most `pending` groups are left.
    Wait {
        group: Group,
        pending: u32,
        reads_only: bool,
    },
    /// `values; address`
    LoadMatrix {
        space: Space,
        form: MatrixForm,
    },
    /// `; address, values`
    StoreMatrix {
        space: Space,
        form: MatrixForm,
    },
    /// `d; a`
    TransposeMatrix,
    /// `d; a, b, c, any metadata, any scales of a and their selectors, likewise of b`
    Mma(Product),
    /// `d; a, b, c`. It counts the bits that differ, or else those that both have.
    BitMma {
        xor: bool,
    },
    /// `; address, stride`
    CheckWmma(WmmaRows),
    WgmmaFence,
    /// `d; d, a's rows or descriptor, b's descriptor, whether to add, any metadata`
    Wgmma(Product),
    Tensor(TensorOp),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Space {
    Generic,
    Global,
    Shared,
    SharedCluster,
    Local,
    Param,
    Const,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Scope {
    /// Not a strong operation at all.
    Weak,
    Cta,
    Cluster,
    Gpu,
    /// It adds the host and other GPUs, where a launch has no threads.
    Sys,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Ordering {
    pub scope: Scope,
    pub acquire: bool,
    pub release: bool,
    /// A `.sync_restrict` fence, which orders no global memory.
    pub is_restricted: bool,
}

impl Ordering {
    pub const WEAK: Ordering = Ordering::relaxed(Scope::Weak);

    pub const fn relaxed(scope: Scope) -> Ordering {
        Ordering { scope, acquire: false, release: false, is_restricted: false }
    }
}

/// What each lane moves to or from memory.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub space: Space,
    pub ty: Ty,
    pub count: u8,
    pub offset: i32,
    pub ordering: Ordering,
}

impl Transfer {
    pub fn width(self) -> u32 {
        self.ty.bytes() * u32::from(self.count)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collective {
    Sync,
    /// `d, p; a, b, c`
    Shuffle(Shuffle),
    /// `d; p`
    Vote(Vote),
    /// `d, p; a`
    Match {
        all: bool,
    },
    /// `d; a`
    Reduce(Combine, Ty),
    ReduceF32 {
        greater: bool,
        nan_wins: bool,
    },
    /// `lane, p;`
    Elect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BarrierKind {
    Sync,
    Arrive,
    Count,
    And,
    Or,
}

/// The sources are the barrier's address and one value.
#[derive(Clone, Copy)]
pub enum MbarrierOp {
    Init,
    Invalidate,
    Expect(Scope),
    Complete(Scope),
    /// Its result is the state. With `expect`, the value counts bytes and not arrivals.
    Arrive {
        expect: bool,
        drop: bool,
        ordering: Ordering,
        may_complete: bool,
    },
    ArriveAfterCopies {
        increment: bool,
    },
    /// Its result is a predicate, and the value is a parity or a state's low half.
    Test {
        parity: bool,
        ordering: Ordering,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    GlobalToShared,
    SharedToGlobal,
    SharedToShared,
}

#[derive(Clone, Copy)]
pub struct Bulk {
    pub route: Route,
    /// Of the shared destination and the barrier.
    pub space: Space,
    pub multicast: bool,
    /// Whether the barrier may be in the destination's peer block.
    pub pair: bool,
    /// Whether the coordinates are a column and four rows.
    pub four_rows: bool,
    /// Whether an offset for each of W, H and D follows the coordinates.
    pub im2col: bool,
    pub reduce: Option<Combine>,
    /// Of a reduction's elements, unless a tensor map gives it.
    pub ty: Ty,
}

impl Bulk {
    pub fn plain(route: Route, space: Space) -> Bulk {
        let (multicast, pair, four_rows, im2col) = (false, false, false, false);
        Bulk { route, space, multicast, pair, four_rows, im2col, reduce: None, ty: Ty::B8 }
    }
}

/// The families of asynchronous operations that are committed and waited for in groups.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Group {
    Copy,
    Bulk,
    Wgmma,
}

/// One warp's part of a matrix product.
#[derive(Clone, Copy, PartialEq)]
pub struct Product {
    pub m: u16,
    pub n: u16,
    pub k: u16,
    pub a: Ty,
    pub b: Ty,
    pub d: Ty,
    pub a_in_registers: bool,
    pub transpose_a: bool,
    pub transpose_b: bool,
    pub negate: bool,
    pub saturate: bool,
    /// Whether 6- and 4-bit floats take as much room as 8-bit ones.
    pub is_padded: bool,
    /// Of f64.
    pub rounding: Rounding,
    /// With it, `k` is that of B, and A stores half as much.
    pub sparsity: Option<Sparsity>,
    pub scaling: Option<Scaling>,
}

impl Product {
    /// A plain dense one, with A in registers.
    pub fn new([m, n, k]: [u16; 3], [a, b]: [Ty; 2], d: Ty) -> Product {
        Product {
            m,
            n,
            k,
            a,
            b,
            d,
            a_in_registers: true,
            transpose_a: false,
            transpose_b: false,
            negate: false,
            saturate: false,
            is_padded: false,
            rounding: Rounding::NearestEven,
            sparsity: None,
            scaling: None,
        }
    }

    /// How a factor lies in a memory that pads 6- and 4-bit floats by `packing`.
    pub fn element(&self, ty: Ty, packing: Packing) -> Element {
        Element { ty, packing: if self.is_padded { packing } else { Packing::Dense } }
    }

    /// How many elements each row of A stores.
    pub fn stored_k(&self) -> u16 {
        if self.sparsity.is_some() { self.k / 2 } else { self.k }
    }

    /// How many of a warp's rows hold A, and how many B.
    pub fn factor_rows(&self) -> [usize; 2] {
        let bits = if self.is_padded { 8 } else { self.a.bits() as usize };
        let elements = [(self.m, self.stored_k()), (self.n, self.k)];
        elements.map(|(extent, depth)| usize::from(extent) * usize::from(depth) * bits / 1024)
    }

    /// How many chunks of 16 bytes a descriptor covers along B's K.
    pub fn chunks_of_b(&self) -> u32 {
        if self.sparsity.is_some() { 4 } else { 2 }
    }

    pub fn is_sparse_or_scaled(&self) -> bool {
        self.sparsity.is_some() || self.scaling.is_some()
    }
}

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

    /// As [`Product::is_padded`].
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

/// A value that is fixed when a warp starts. An axis is 0, 1 or 2.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Cluster(usize),
    Clusters(usize),
    BlockInCluster(usize),
    ClusterSize(usize),
    Rank,
    Ranks,
    Lane,
    Warp,
    LanesBelow,
    LanesUpTo,
    LanesAbove,
    LanesFrom,
    OwnLane,
    Multiprocessor,
    Multiprocessors,
    DynamicSharedBytes,
    TotalSharedBytes,
    IsExplicitCluster,
    /// The block's own shared memory, at this offset.
    Shared(u32),
    DynamicShared,
    /// The high half of the address of a cooperative launch's workspace.
    GridWorkspace,
}
