//! A decoded kernel: what the machine runs.

mod matrix;
mod op;

pub use crate::math::shape::Product;
pub use matrix::*;
pub use op::*;

use crate::lanes::{Reg, Row};
use crate::ptx::{Bounds, Loc, Position};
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
    /// For each of those, the width of its register up to 32, which is 1 for a predicate.
    pub operand_bits: Vec<u8>,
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
    /// For each instruction, what its addresses in global memory can derive from.
    pub address_roots: Vec<Roots>,
    /// Whether it asks where the workspace of a cooperative launch is. That is the root, and the
    /// array, after the module's variables.
    pub reads_grid_workspace: bool,
    /// The loads that count only for the lanes which run a later store, each with that store.
    pub checked_at_store: FxHashMap<Pc, FirstStore>,
    /// The stores of a sum that lanes round differently, each with the bits in which those lanes'
    /// indices may differ.
    pub rounded_sums: FxHashMap<Pc, u8>,
    pub stored_tensor_loads: StoredLoads,
    /// The instructions whose reads only feed products.
    pub factor_reads: FxHashSet<Pc>,
    /// The loads whose address may be undefined.
    pub picking: FxHashSet<Pc>,
    /// The compare-and-swaps that a loop repeats until they succeed.
    pub retrying: FxHashSet<Pc>,
    /// Why a comment, or what a copy fills in, makes an undefined value.
    pub reasons: FxHashMap<Pc, Box<str>>,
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
    /// Whether it is an array of mbarriers, on which a warp that waits at all waits for every phase.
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
        matches!(self.op, Op::Promise { .. } | Op::Reuse(_) | Op::Mark(_))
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

/// The `tcgen05.ld`s that are over with no wait.
#[derive(Default)]
pub struct StoredLoads {
    /// The loads that are over before their warp next synchronises.
    pub loads: FxHashSet<Pc>,
    /// The barriers before which all of their warp's loads are over.
    pub barriers: FxHashSet<Pc>,
}
