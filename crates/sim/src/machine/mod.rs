//! One cluster of blocks, run a warp at a time.

mod atomic;
mod barrier;
mod collective;
mod copy;
mod deadlock;
mod debugging;
mod deliver;
mod descriptor;
mod early_arrival;
mod exit;
mod flight;
mod hazards;
mod instruction_descriptor;
mod locate;
mod log;
mod map_proxy;
mod matrix;
mod mbarrier;
mod mbarrier_life;
mod memory;
mod mma;
mod ordering;
mod passing;
mod profiling;
mod promises;
mod region;
mod schedule;
mod skipped_copy;
mod stage_release;
mod tensor_box;
mod tensor_copy;
mod tensor_memory;
mod tensor_mma;
mod tensor_operands;
mod tensor_product;
mod warp;
mod warpgroup;
mod wgmma;
mod wmma;

pub use log::{Action, Entry, Log, Payload};
pub use schedule::{Pause, Turn};
pub use skipped_copy::SkippedBytes;

use crate::Mode;
use crate::lanes::{Mask, Reg, Row};
use crate::math::product::Multiplier;
use crate::math::simd;
use crate::order::{Clock, Locations};
use crate::program::{Group, Instr, Op, Pc};
use crate::random::Random;
use crate::report::{Passed, Warnings, Who};
use crate::setup::Setup;
use crate::shadow::{Shadow, Spreads};
use smalti_diag::{Code, Diagnostic, codes};
use std::collections::VecDeque;
use warp::Warp;

/// Global memory: the bytes of each of [`Setup::arrays`].
pub type Arrays<'a> = [&'a mut [u8]];

/// The instructions that have run, and how.
pub type Coverage = rustc_hash::FxHashSet<(Pc, Mode)>;

type Ran<T = ()> = Result<T, Diagnostic>;

/// Unwritten memory is NaN in every float format, and -1 as an integer.
const POISON_BYTE: u8 = 0xFF;

pub struct Cluster<'s> {
    setup: &'s Setup<'s>,
    index: u32,
    checks: bool,
    blocks: Vec<Block>,
    /// Block by block.
    warps: Vec<Warp<'s>>,
    mbarriers: Vec<mbarrier::Mbarrier>,
    /// The mbarriers whose phases lack only a warp's `wgmma`, each with its last signal.
    held_phases: Vec<(Who, usize)>,
    cluster_barrier: barrier::ClusterBarrier,
    /// Copies that complete on an mbarrier, which can land in any order.
    flights: VecDeque<deliver::Delivery>,
    /// What atomics have released in shared memory.
    locations: Locations,
    log: Log,
    /// None for the plain schedule.
    random: Option<Random>,
    tally: schedule::Tally,
    findings: Findings,
    /// There if the run is profiled.
    recorder: Option<Box<profiling::Recorder>>,
    spreads: Spreads,
    footprints: descriptor::Footprints,
    multiplier: Multiplier,
    /// Space for one instruction's data.
    bytes: Vec<u8>,
}

struct Block {
    shared: Vec<u8>,
    shadow: Shadow,
    stale: promises::Stale,
    /// For each byte, whether a `cp.async` has skipped it. Empty until one skips any.
    skipped: Vec<bool>,
    live_warps: usize,
    barriers: [barrier::Named; 16],
    /// The offset of each mbarrier and its slot, in rising order.
    mbarriers: Vec<(u32, usize)>,
    /// All that the warps which have exited did.
    departed: Clock,
    /// The latest accesses by other blocks, which must be over before this one ends.
    visitors: Vec<crate::shadow::Event>,
    /// Registers that `setmaxnreg` can take, counted for one lane of one warp.
    spare_registers: u32,
    map_fences: map_proxy::MapFences,
    warpgroups: Vec<warpgroup::Script>,
    tensor: tensor_memory::TensorMemory,
}

/// A fault doesn't stop the other warps at once: it may be the symptom of a race that is yet to show.
#[derive(Default)]
struct Findings {
    race: Option<Diagnostic>,
    /// The first other fault, and the step at which it came.
    fault: Option<(Diagnostic, u64)>,
    passed: Passed,
    warnings: Warnings,
    executed: Coverage,
}

/// An instruction, and the lanes that are running it.
#[derive(Clone, Copy)]
struct At<'s> {
    warp: usize,
    block: usize,
    path: usize,
    pc: Pc,
    lanes: Mask,
    results: &'s [Reg],
    sources: &'s [Reg],
}

/// What a path does after an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    /// The instruction has moved or parked the warp's paths itself.
    Reschedule,
    /// Likewise, and other warps should run first.
    Yield,
}

impl<'s> Cluster<'s> {
    pub fn new(setup: &'s Setup<'s>) -> Cluster<'s> {
        let warps = setup.warps_per_cluster();
        let block = |rank| Block {
            shared: vec![0; setup.shared_end() as usize],
            shadow: Shadow::shared(rank, setup.blocks_per_cluster),
            stale: promises::Stale::default(),
            skipped: Vec::new(),
            live_warps: 0,
            barriers: std::array::from_fn(|_| barrier::Named::new(warps)),
            mbarriers: Vec::new(),
            departed: Clock::new(warps),
            visitors: Vec::new(),
            spare_registers: 0,
            map_fences: map_proxy::MapFences::default(),
            warpgroups: Vec::new(),
            tensor: tensor_memory::TensorMemory::default(),
        };
        Cluster {
            setup,
            index: 0,
            checks: setup.options.checks,
            blocks: (0..setup.blocks_per_cluster).map(block).collect(),
            warps: (0..warps)
                .map(|index| Warp::new(setup, index, Vec::new(), Vec::new()))
                .collect(),
            mbarriers: Vec::new(),
            held_phases: Vec::new(),
            cluster_barrier: barrier::ClusterBarrier::new(warps),
            flights: VecDeque::new(),
            locations: Locations::default(),
            log: Log::default(),
            random: None,
            tally: schedule::Tally::default(),
            findings: Findings::default(),
            recorder: None,
            spreads: Spreads::default(),
            footprints: descriptor::Footprints::default(),
            multiplier: Multiplier::default(),
            bytes: Vec::new(),
        }
    }

    /// Makes a new or finished cluster the grid's cluster `index`, before its first instruction.
    pub fn start(&mut self, index: u32, seed: u64) {
        let setup = self.setup;
        self.index = index;
        for block in &mut self.blocks {
            block.shared.fill(setup.skipped.fill);
            block.skipped.clear();
            block.shadow.clear();
            block.stale = promises::Stale::default();
            block.live_warps = setup.warps_per_block;
            block.barriers.iter_mut().for_each(barrier::Named::reset);
            block.mbarriers.clear();
            block.departed.clear();
            block.visitors.clear();
            block.spare_registers = 0;
            block.map_fences.clear();
            block.warpgroups.clear();
            block.warpgroups.resize_with(setup.warps_per_block.div_ceil(4), Default::default);
            block.tensor.reset();
        }
        for warp in &mut self.warps {
            warp.start(setup, index);
        }
        self.mbarriers.clear();
        self.held_phases.clear();
        self.cluster_barrier = barrier::ClusterBarrier::new(self.warps.len());
        self.locations.clear();
        self.random = (seed != 0).then(|| Random::new(Random::new(seed).next() ^ u64::from(index)));
        self.tally = schedule::Tally::default();
        self.findings.passed = Passed::default();
        self.recorder = setup.evidence.as_ref().map(|_| profiling::Recorder::new(setup, index));
    }

    fn execute(&mut self, instr: &'s Instr, at: At<'s>, arrays: &Arrays) -> Ran<Flow> {
        let done = |()| Flow::Next;
        match instr.op {
            Op::Compute(_) | Op::Branch(_) | Op::Nop | Op::Promise { .. } | Op::Fresh { .. } => {
                Ok(Flow::Next)
            }
            Op::Move => self.move_watched(at, instr).map(done),
            Op::BranchTable(ref targets) => self.branch_table(at, targets),
            Op::Exit => self.exit(at, arrays),
            Op::Trap => Err(self.fault(
                codes::KERNEL_TRAPPED,
                at,
                "the kernel ran `trap`",
                self.setup.trap_help(),
            )),
            Op::BadCall { is_recursive } => Err(self.bad_call(at, is_recursive)),
            Op::AssertionFailed => self.fail_assertion(at, arrays),
            Op::Print => self.print(at, arrays),
            Op::Clock => {
                let now = self.tally.steps;
                self.set(at, 0, &Row::splat(now as u32));
                self.set(at, 1, &Row::splat((now >> 32) as u32));
                Ok(Flow::Next)
            }
            Op::Load(transfer) => {
                self.in_good_lanes(at, transfer, |it, at| it.load(at, transfer, arrays))
            }
            Op::Store(transfer) => {
                self.in_good_lanes(at, transfer, |it, at| it.store(at, transfer))
            }
            Op::Atomic(transfer, combine) => self.in_good_lanes(at, transfer, |it, at| {
                it.strong(at, transfer, Some(combine), arrays)
            }),
            Op::Fence(ordering) => Ok(self.fence(at, ordering)),
            Op::ProxyFence { shared, global } => Ok(self.proxy_fence(at, shared, global)),
            Op::ReleaseMaps(scope) => Ok(self.release_maps(at, scope)),
            Op::AcquireMap(scope) => Ok(self.acquire_map(at, scope)),
            Op::BarrierInitFence => Ok(self.barrier_init_fence(at)),
            Op::Warp(collective) => self.collective(at, collective),
            Op::ActiveMask => {
                self.set(at, 0, &Row::splat(at.lanes));
                Ok(Flow::Next)
            }
            Op::Barrier { kind, aligned, counted } => self.barrier(at, kind, aligned, counted),
            Op::ClusterArrive { release, aligned } => self.cluster_arrive(at, release, aligned),
            Op::ClusterWait { aligned } => self.cluster_wait(at, aligned),
            Op::Mbarrier(space, op) => self.mbarrier(at, space, op),
            Op::CopyAsync { size } => self.copy_async(at, size, arrays),
            Op::CopyBulk(bulk) => self.copy_bulk(at, bulk),
            Op::CopyTensor(bulk) => self.copy_tensor(at, bulk, arrays),
            Op::PrefetchTensor(bulk) => self.prefetch_tensor(at, bulk, arrays),
            Op::StoreAsync(transfer, combine) => self.store_async(at, transfer, combine).map(done),
            Op::ZeroShared(space) => self.zero_shared(at, space).map(done),
            Op::ReplaceInMap { space, offset, size } => {
                self.replace_in_map(at, space, offset, size)
            }
            Op::TryCancel { space, multicast } => self.try_cancel(at, space, multicast),
            Op::Tensor(op) if !op.is_collective() => self.tensor_thread_op(at, op).map(done),
            Op::Commit(group) if group != Group::Wgmma => Ok(self.commit_group(at, group)),
            Op::Wait { group, pending, reads_only } if group != Group::Wgmma => {
                self.wait_group(at, group, pending, reads_only).map(done)
            }
            _ => match self.whole_warp(at)? {
                Some(flow) => Ok(flow),
                None => self.execute_as_warp(instr, at),
            },
        }
    }

    /// The instructions that all 32 lanes must run together.
    fn execute_as_warp(&mut self, instr: &'s Instr, at: At<'s>) -> Ran<Flow> {
        match instr.op {
            Op::SetMaxRegisters { increase, count } => {
                return self.set_max_registers(at, increase, count);
            }
            Op::Tensor(op) => return self.tensor_warp_op(at, op),
            Op::PublishMap(scope) => self.publish_map(at, scope)?,
            Op::LoadMatrix { space, form } => self.load_matrix(at, space, form)?,
            Op::StoreMatrix { space, form } => self.store_matrix(at, space, form)?,
            Op::TransposeMatrix => self.transpose_matrix(at),
            Op::Mma(ref product) => self.mma(at, product)?,
            Op::BitMma { xor } => self.bit_mma(at, xor),
            Op::CheckWmma(rows) => self.check_wmma(at, rows)?,
            Op::WgmmaFence => self.wgmma_fence(at)?,
            Op::Wgmma(ref product) => self.wgmma(at, product)?,
            Op::Commit(group) => {
                self.follow_warpgroup(at, [0; 2])?;
                self.commit_group(at, group);
            }
            Op::Wait { group, pending, .. } => {
                self.follow_warpgroup(at, [0; 2])?;
                self.wait_group(at, group, pending, false)?;
            }
            _ => unreachable!("`execute` runs the instructions of single threads"),
        }
        Ok(Flow::Next)
    }

    fn source(&self, at: At, index: usize) -> &Row {
        self.warps[at.warp].registers.get(at.sources[index])
    }

    fn wide(&self, at: At, index: usize, lane: usize) -> u64 {
        self.warps[at.warp].registers.wide(&at.sources[index..], lane)
    }

    fn set(&mut self, at: At, index: usize, value: &Row) {
        self.warps[at.warp].registers.set(at.results[index], at.lanes, value);
    }

    /// A source that every lane must agree on.
    fn uniform(&self, at: At, index: usize) -> Ran<u32> {
        let row = self.source(at, index);
        if at.sources[index].is_constant() {
            return Ok(row[0]);
        }
        if let Some(value) = simd::widest(
            #[inline(always)]
            || row.common(at.lanes),
        ) {
            return Ok(value);
        }
        let message =
            format!("the lanes of a warp give `{}` different operands", self.setup.mnemonic(at.pc));
        Err(self.fault(
            codes::DIVERGENT_COLLECTIVE,
            at,
            message,
            "compute the operand from values that the whole warp shares",
        ))
    }

    fn who(&self, at: At) -> Who {
        Who { cluster: self.index, warp: at.warp, lanes: at.lanes, pc: at.pc }
    }

    #[cold]
    fn fault(
        &self,
        code: Code,
        at: At,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Diagnostic {
        self.setup.fault(code, self.who(at), message, help)
    }

    fn warn(&mut self, code: Code, who: Who, message: impl Into<String>, help: &str) {
        let setup = self.setup;
        if setup.pedantic {
            self.findings
                .warnings
                .add(code, who.pc, || setup.blame(Diagnostic::warning(code, message), who, help));
        }
    }

    fn cover(&mut self, pc: Pc, mode: impl FnOnce() -> Mode) {
        if self.setup.options.coverage {
            self.findings.executed.insert((pc, mode()));
        }
    }

    /// Keeps a fault for the end of the run.
    fn note_fault(&mut self, fault: Diagnostic) {
        let is_race = fault.code().kind() == smalti_diag::Kind::Race;
        if self.findings.race.is_none() && (is_race || self.findings.fault.is_none()) {
            self.profile(|_, recorder| recorder.note_fault());
        }
        if is_race {
            self.findings.race.get_or_insert(fault);
        } else {
            self.findings.fault.get_or_insert((fault, self.tally.steps));
        }
    }
}

impl At<'_> {
    fn lane(self, lane: usize) -> Self {
        At { lanes: 1 << lane, ..self }
    }
}
