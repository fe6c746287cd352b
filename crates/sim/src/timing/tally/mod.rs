//! Counts what each step of a walk does, and records it for the replay.
//!
//! `lanes` has the accesses that each lane makes, and `bulk` the copies that one lane starts.

mod bulk;
mod lanes;

use super::counts::{Counts, Footprint, Sectors};
use super::event::{After, CLUSTER_BARRIER, Event, Multiplier, Sync, Trace};
use super::gpu::{PASS_BYTES, stored_bits};
use super::model::Model;
use super::plan::{Plan, Step};
use super::signals::Signals;
use super::values::{Image, Values};
use super::walk::Stop;
use crate::address::RANK_SHIFT;
use crate::lanes::{ALL, Mask, Reg, Row, each, first};
use crate::machine::InstructionDescriptor;
use crate::program::{BarrierKind, MbarrierOp, Op, Pc, Product, Scope, TensorMma, TensorOp};
use crate::tensor_map::Map;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

/// The most events that are kept of one cluster.
const EVENTS: usize = 1 << 20;

pub struct Tally<'a> {
    model: &'a Model<'a>,
    plan: &'a Plan<'a>,
    /// These six are of the present cluster. The last three are empty unless they are needed.
    pub counts: Counts,
    pub own_footprint: Footprint,
    /// For each block, what its first-level cache has fetched.
    cached: Vec<Sectors>,
    pub traces: Vec<Trace>,
    shared: Vec<Image>,
    signals: Option<Signals>,
    /// The rest is of every cluster so far.
    pub footprint: Footprint,
    /// The instructions that an unknown value kept from being counted.
    pub left_out: BTreeSet<Pc>,
    /// The withheld arrays that the walk has tried to read.
    wanted: BTreeSet<usize>,
    maps: FxHashMap<u64, Option<Map>>,
    /// For each step, its last pattern of addresses in shared memory, and that pattern's passes.
    patterns: Vec<Option<Box<(Row, Mask, u16)>>>,
    bytes: Vec<u8>,
}

/// An instruction, and the lanes that are known to run it.
#[derive(Clone, Copy)]
struct At<'a> {
    warp: usize,
    block: usize,
    index: usize,
    step: &'a Step<'a>,
    sources: &'a [Reg],
    lanes: Mask,
}

impl<'a> Tally<'a> {
    pub fn new(model: &'a Model<'a>, plan: &'a Plan<'a>) -> Tally<'a> {
        Tally {
            model,
            plan,
            counts: Counts::default(),
            own_footprint: Footprint::new(model.contents.len()),
            cached: Vec::new(),
            traces: Vec::new(),
            shared: Vec::new(),
            signals: None,
            footprint: Footprint::new(model.contents.len()),
            left_out: BTreeSet::new(),
            wanted: BTreeSet::new(),
            maps: FxHashMap::default(),
            patterns: vec![None; plan.steps.len()],
            bytes: Vec::new(),
        }
    }

    pub fn start(&mut self, is_traced: bool) {
        let setup = self.model.setup;
        let blocks = setup.blocks_per_cluster;
        self.counts = Counts::default();
        self.own_footprint.clear();
        self.cached = (0..blocks).map(|_| Sectors::default()).collect();
        self.traces = vec![Trace::default(); if is_traced { setup.warps_per_cluster() } else { 0 }];
        if self.plan.reads_shared {
            self.shared = vec![Image::new(setup.shared_end() as usize); blocks];
            self.signals = Some(Signals::new(blocks, setup.warps_per_block));
        }
    }

    #[inline(always)]
    pub fn record(&mut self, warp: usize, event: Event) {
        let warps = self.traces.len();
        match self.traces.get_mut(warp) {
            Some(trace) if trace.events.len() * warps < EVENTS => trace.events.push(event),
            Some(trace) => trace.dropped += 1,
            None => {}
        }
    }

    fn touch_sectors(&mut self, array: usize, sectors: Range<u64>, writes: bool) {
        self.own_footprint.touch(array, sectors.clone(), writes);
        self.footprint.touch(array, sectors, writes);
    }

    pub fn must_wait(&mut self, warp: usize, sync: Sync) -> bool {
        self.signals.as_mut().is_some_and(|it| it.apply(warp, sync, 0.0).is_none())
    }

    /// Gives it back if the warp must wait.
    pub fn sync(&mut self, warp: usize, sync: Sync) -> Option<Sync> {
        self.record(warp, Event::Sync(sync));
        self.must_wait(warp, sync).then_some(sync)
    }

    pub fn forget_shared(&mut self, warp: usize) {
        let image = self.shared.get_mut(warp / self.model.setup.warps_per_block);
        image.into_iter().for_each(|it| it.forget(0, usize::MAX));
    }

    /// Notes that an unknown value decides something, unless an input would have made it known.
    pub fn leave_out(&mut self, pc: Pc) -> Result<(), Stop> {
        let setup = self.model.setup;
        // The slice may hold more loads than matter. Lengths and indices are the smaller arrays.
        match self.wanted.iter().min_by_key(|&&array| setup.arrays[array].size) {
            Some(array) => return Err(Stop::Needs { buffer: array - setup.first_buffer(), pc }),
            None => _ = self.left_out.insert(pc),
        }
        Ok(())
    }

    /// Those of an instruction's `counted` sources without which it can't be counted.
    pub fn deciding<'r>(&self, step: &Step, counted: &'r [Reg]) -> &'r [Reg] {
        match step.instr.op {
            Op::Store(_) | Op::Mbarrier(_, MbarrierOp::Test { parity: false, .. }) => &counted[..2],
            Op::StoreAsync(..) => &counted[..4],
            _ => counted,
        }
    }

    /// Counts a step for the `lanes` that are known to run it. Gives what the warp must wait for.
    pub fn count(
        &mut self,
        warp: usize,
        index: u32,
        values: &mut Values,
        [lanes, unsure]: [Mask; 2],
    ) -> Result<Option<Sync>, Stop> {
        let (step, block) =
            (&self.plan.steps[index as usize], warp / self.model.setup.warps_per_block);
        let (results, sources) = step.operands.split_at(step.instr.results.into());
        let at = At { warp, block, index: index as usize, step, sources, lanes };
        if unsure != 0
            && matches!(step.instr.op, Op::Store(it) if it.space != crate::program::Space::Global)
        {
            self.forget_shared(warp);
        }
        if lanes == 0 {
            return Ok(None);
        }
        let word = |index: usize| values.word(sources[index], first(lanes));
        let mut awaited = None;
        match step.instr.op {
            Op::Load(transfer) => {
                self.access(at, values, transfer);
                if step.is_needed {
                    self.load(values, transfer, step.operands, lanes);
                }
                return Ok(None);
            }
            Op::Mbarrier(_, MbarrierOp::Test { parity, .. }) => {
                let wait =
                    Sync::Wait { barrier: word(0), parity: parity.then(|| word(2) % 2 == 1) };
                values.registers.set_predicate(results[0], lanes, ALL);
                values.wrote(results, lanes, 0);
                return Ok(self.sync(warp, wait));
            }
            Op::Store(transfer) | Op::Atomic(transfer, _) => self.access(at, values, transfer),
            Op::LoadMatrix { space, .. } => self.matrices(at, values, space, results.len()),
            Op::StoreMatrix { space, .. } => {
                self.matrices(at, values, space, step.operands.len() - 2)
            }
            Op::CopyAsync { size } => self.copy_async(at, values, size),
            Op::StoreAsync(transfer, combine) => {
                self.store_async(at, values, transfer, combine.is_none())
            }
            Op::CopyBulk(bulk) => self.copy_bulk(at, values, bulk),
            Op::CopyTensor(bulk) => self.copy_tensor(at, values, bulk)?,
            Op::TryCancel { multicast, .. } => self.try_cancel(at, values, multicast),
            Op::ZeroShared(_) => self.forget_shared(warp),
            Op::Mbarrier(_, op) => self.mbarrier(at, values, op),
            Op::Barrier { kind, counted, .. } => {
                let barrier = word(0) as u8 % CLUSTER_BARRIER;
                self.sync(
                    warp,
                    Sync::Meet { barrier, warps: counted.then(|| (word(1) / 32) as u8) },
                );
                if kind != BarrierKind::Arrive {
                    awaited = self.sync(warp, Sync::Await { barrier });
                }
            }
            Op::ClusterArrive { .. } => {
                _ = self.sync(warp, Sync::Meet { barrier: CLUSTER_BARRIER, warps: None })
            }
            Op::ClusterWait { .. } => {
                awaited = self.sync(warp, Sync::Await { barrier: CLUSTER_BARRIER })
            }
            Op::Wgmma(ref product) => self.wgmma(warp, product),
            Op::Tensor(TensorOp::Mma(form)) => self.tensor_mma(at, form, word(5))?,
            Op::Tensor(TensorOp::Commit { multicast, .. }) => {
                let ranks =
                    if multicast { word(2) & 0xFFFF } else { 1 << (word(0) >> RANK_SHIFT & 31) };
                for barrier in each(ranks).map(|rank| in_block(word(0), rank)) {
                    self.sync(
                        warp,
                        Sync::Signal { barrier, arrivals: 1, bytes: 0, after: After::Products },
                    );
                }
            }
            Op::Tensor(_) => self.record(warp, Event::TensorMemory),
            Op::Commit(group) => self.record(warp, Event::Commit(group)),
            Op::Wait { group, pending, reads_only } => {
                let pending = pending.try_into().unwrap_or(u16::MAX);
                self.record(warp, Event::WaitGroup { group, pending, reads_only })
            }
            Op::Fence(it) if it.scope > Scope::Cta && it.release && !it.is_restricted => {
                self.record(warp, Event::Fence)
            }
            _ => {}
        }
        if step.is_needed {
            values.wrote(results, lanes, ALL);
        }
        Ok(awaited)
    }

    fn mbarrier(&mut self, at: At, values: &Values, op: MbarrierOp) {
        let mut left = at.lanes;
        while left != 0 {
            let operands = |lane: usize| [0, 2].map(|index| values.word(at.sources[index], lane));
            let [barrier, value] = operands(first(left));
            let same = each(left).filter(|&lane| operands(lane) == [barrier, value]);
            let same = same.fold(0, |all, lane| all | 1 << lane);
            left &= !same;
            let (lanes, total) =
                (same.count_ones() as i32, value.wrapping_mul(same.count_ones()) as i32);
            let signal = |arrivals: i32, bytes, after| Sync::Signal {
                barrier,
                arrivals: arrivals as i16,
                bytes,
                after,
            };
            let sync = match op {
                MbarrierOp::Init => Sync::Init { barrier, arrivals: value },
                MbarrierOp::Expect(_) => signal(0, total, After::Nothing),
                MbarrierOp::Complete(_) => signal(0, total.wrapping_neg(), After::Nothing),
                MbarrierOp::Arrive { expect, drop, .. } => {
                    let (arrivals, bytes) = if expect { (lanes, total) } else { (total, 0) };
                    if drop {
                        self.sync(at.warp, Sync::Drop { barrier, arrivals: arrivals as u32 });
                    }
                    signal(arrivals, bytes, After::Nothing)
                }
                MbarrierOp::ArriveAfterCopies { increment } => {
                    signal(if increment { 0 } else { lanes }, 0, After::Copies)
                }
                MbarrierOp::Invalidate | MbarrierOp::Test { .. } => continue,
            };
            self.sync(at.warp, sync);
        }
    }

    /// One warp's quarter. The four share one read of B.
    fn wgmma(&mut self, warp: usize, product: &Product) {
        let rows = if product.a_in_registers { 0 } else { product.m };
        let (cycles, passes) =
            (self.model.gpu.product_cycles(product, product.m), passes_of(product, rows, 4));
        self.multiply(warp, Multiplier::Warp, cycles, passes);
    }

    /// Each block of a pair reads half of B.
    fn tensor_mma(&mut self, at: At, form: TensorMma, descriptor: u32) -> Result<(), Stop> {
        let Ok(product) = InstructionDescriptor(descriptor).product(form) else {
            return self.leave_out(at.step.pc);
        };
        let passes = passes_of(
            &product,
            if form.a_in_tensor { 0 } else { product.m },
            1 + u16::from(form.pair),
        );
        // 64 rows in one block leave half of the tensor cores idle.
        let (by, rows) =
            if form.pair { (Multiplier::Pair, product.m) } else { (Multiplier::Block, 128) };
        each(at.lanes).for_each(|_| {
            self.multiply(at.warp, by, self.model.gpu.product_cycles(&product, rows), passes)
        });
        Ok(())
    }

    fn multiply(&mut self, warp: usize, by: Multiplier, cycles: f64, passes: f64) {
        let blocks = if by == Multiplier::Pair { 2.0 } else { 1.0 };
        self.counts.tensor += blocks * cycles;
        self.counts.shared += blocks * passes;
        self.record(warp, Event::Product { by, cycles: cycles as f32, passes: passes as f32 });
    }
}

/// The passes that read so many `rows` of A, and one of so many `parts` of B.
fn passes_of(product: &Product, rows: u16, parts: u16) -> f64 {
    let [rows, stored, n, k, parts] =
        [rows, product.stored_k(), product.n, product.k, parts].map(f64::from);
    (rows * stored + n * k / parts) * f64::from(stored_bits(product)) / f64::from(8 * PASS_BYTES)
}

/// The same place in another block's shared memory.
fn in_block(address: u32, rank: usize) -> u32 {
    (rank as u32) << RANK_SHIFT | crate::address::split_shared(address).1
}
