//! Instruction selection: one walk over the planned kernel. Each family of operations has a file.

mod address;
mod atomic;
mod barrier;
mod bitcast;
mod cast;
mod cluster;
mod control;
mod copy;
mod custom;
mod debug;
mod elementwise;
mod entry;
mod gather;
mod memory;
mod mma;
mod mma_sync;
mod pack;
mod rearrange;
mod reduce;
mod reuse;
mod tcgen05;
mod tensor_memory;
mod undefined;

use crate::lane::{Body, Builder, Class, Operand, Reg, Reuse, Special, Ty};
use crate::sync::Synchronization;
use crate::{Feature, Plan};
use barrier::Signal;
use entry::Lanes;
use smalti_ir::Verified;
use smalti_ir::{
    Inst, Kernel, Level, Literal, Op, Region, RegisterPlan, SecondaryMap, Space, Value,
};
use smalti_tensor::DType;
use undefined::Undefined;

pub(crate) fn select(written: &Verified, plan: &Plan, sync: &Synchronization) -> Body {
    let (kernel, registers) = (&plan.kernel, written.registers());
    let mut code = Builder::default();
    code.locate(&kernel.span);
    let lanes = Lanes::new(&mut code, kernel.threads, plan.target);
    let mut selector = Selector {
        plan,
        kernel,
        sync,
        registers,
        code,
        lanes,
        level: Level::Thread,
        is_leader_only: false,
        tensor_memory: 0.into(),
        whole_words: Default::default(),
        values: SecondaryMap::new(),
        undefined: Undefined::of(written, kernel),
        edge: None,
        picks: false,
    };
    selector.prologue();
    selector.region(kernel.body());
    selector.epilogue();
    selector.code.finish()
}

struct Selector<'a> {
    plan: &'a Plan,
    kernel: &'a Kernel,
    sync: &'a Synchronization,
    registers: &'a RegisterPlan,
    code: Builder,
    lanes: Lanes,
    level: Level,
    /// Whether the leader runs alone.
    is_leader_only: bool,
    /// The address of the block's tensor memory.
    tensor_memory: Operand,
    /// The words that narrow elements were loaded in. Packing the same elements again gives that word.
    whole_words: rustc_hash::FxHashMap<Vec<Operand>, Reg>,
    /// What each lane holds: a tile's or an accumulator's elements in its layout's order, a
    /// parameter's address, or the phases of an array of barriers.
    values: SecondaryMap<Value, Vec<Operand>>,
    /// There if the simulator must follow undefined values itself.
    undefined: Option<Undefined>,
    /// What [`Selector::undefined_edge`] says of the present operation.
    edge: Option<u32>,
    /// Whether that operation is a gather that the user wrote, and not part of a copy.
    picks: bool,
}

impl Selector<'_> {
    /// Selects a region's operations, apart from its `yield`, which its owner handles.
    fn region(&mut self, region: Region) {
        let insts = self.kernel.insts(region);
        let start = insts.iter().position(|&inst| self.sync.starts_leader_only(inst));
        let (for_all, for_leader) = insts.split_at(start.unwrap_or(insts.len()));
        for_all.iter().for_each(|&inst| self.inst(inst));
        if let Some(&first) = for_leader.first() {
            self.code.locate(self.kernel.span_of(first));
            self.leader_only(|this| for_leader.iter().for_each(|&inst| this.inst(inst)));
        }
        if let Some(&pending) = self.sync.mma_waits.at_end.get(&region) {
            self.wait_mma(pending);
        }
    }

    /// An operation, after the barrier and the wait that it needs.
    fn inst(&mut self, inst: Inst) {
        self.code.locate(self.kernel.span_of(inst));
        if self.sync.has_barrier_before(inst) {
            self.meet(inst);
        }
        if let Some(&pending) = self.sync.mma_waits.before.get(&inst) {
            self.wait_mma(pending);
        }
        // The IR already shares these, and remembering every element would outgrow the caches.
        let scope = self.is_float_arithmetic(inst).then(|| self.code.open_scope());
        (self.edge, self.picks) = (self.undefined_edge(inst), self.is_written_gather(inst));
        let result = self.through_aliases(inst, |this| this.operation(inst));
        self.edge = None;
        scope.into_iter().for_each(|scope| self.code.close_scope(scope));
        if let Some(elements) = result {
            self.remark_on_result(inst, &elements);
            self.values[self.kernel.result(inst)] = elements;
        }
    }

    /// Returns the elements of a single result. Other operations bind their own.
    fn operation(&mut self, inst: Inst) -> Option<Vec<Operand>> {
        let space = |value| self.kernel.ty(value).space();
        Some(match *self.kernel.op(inst) {
            Op::BlockIndex { axis } => {
                vec![self.code.in_reg(Class::B32, Operand::Special(Special::Ctaid(axis))).into()]
            }
            Op::ThreadIndex => vec![self.lanes.thread],
            Op::LaneIndex => vec![self.lane_index()],
            Op::Unary { op, x } => self.unary(inst, op, x),
            Op::Binary { op, x, y } => self.binary(inst, op, x, y),
            Op::Compare { op, x, y } => self.compare(inst, op, x, y),
            Op::Select { condition, x, y } => self.choose(inst, condition, x, y),
            Op::Fma { x, y, z } => self.fma(inst, [x, y, z]),
            Op::Cast { x, dtype } => self.cast(x, dtype),
            Op::Bitcast { x, .. } => self.bitcast(inst, x),
            Op::Splat { x, .. } => self.spread(x, self.register_count(self.kernel.result(inst))),
            Op::Iota { axis, .. } => self.iota(inst, axis as usize),
            Op::Broadcast { .. }
            | Op::TileTranspose { .. }
            | Op::TileSlice { .. }
            | Op::Reshape { .. }
            | Op::Concat { .. }
            | Op::Relayout { .. }
            | Op::TileGather { .. } => self.rearrange(inst),
            Op::Reduce { op, x, .. } => self.reduce(inst, op, x),
            Op::Poll { barrier } => vec![self.poll(inst, barrier).into()],
            Op::Accumulator { .. } => self.new_accumulator(inst),
            Op::Load { source } => match space(source) {
                Some(Space::Accumulator) => self.read_accumulator(source),
                Some(Space::Tensor) => self.load_tensor_memory(source),
                _ => self.load(inst, source),
            },
            Op::LoadOverlapped { accumulator } => self.read_accumulator(accumulator),
            Op::Gather { source, indices, axis, out_of_range } => {
                let memref = self.memref(source);
                self.gather(memref, indices, axis, out_of_range)
            }
            Op::Atomic { op, target, value, fetch } => {
                self.atomic(inst, op, target, value, fetch)?
            }
            _ => {
                self.statement(inst);
                return None;
            }
        })
    }

    fn statement(&mut self, inst: Inst) {
        let space = |value| self.kernel.ty(value).space();
        match *self.kernel.op(inst) {
            Op::Store { target, value } => match space(target) {
                Some(Space::Accumulator) => self.write_accumulator(target, value),
                Some(Space::Tensor) => self.store_tensor_memory(target, value),
                _ => self.store(inst, target, value),
            },
            Op::Scatter { target, indices, value, axis } => {
                self.scatter(target, indices, value, axis)
            }
            Op::Smem { .. } if self.plan.allocation.is_recycled(self.kernel.result(inst)) => {
                self.mark_reuse(Reuse::Fresh, self.kernel.result(inst));
                self.proxy_fence()
            }
            Op::CopyIn { .. } => self.copy_in(inst),
            Op::CopyOut { source, reduce, predicate, deferred, .. } => {
                self.copy_out(inst, source, reduce, predicate);
                if !deferred {
                    self.commit_copies();
                }
            }
            Op::CommitCopies => self.commit_copies(),
            Op::Prefetch { .. } => self.prefetch(inst),
            Op::WaitCopyOut { pending, reads_only } => self.wait_copy_out(pending, reads_only),
            Op::CommitSmem => self.proxy_fence(),
            Op::Arrive { barrier, block } => self.arrive(inst, barrier, block),
            Op::ArriveExpectTx { barrier, bytes } => {
                let signal = Signal::ArriveExpecting(self.scalar(bytes));
                self.signal_barrier(self.lanes.leader, barrier, signal);
            }
            Op::CompleteTx { barrier, bytes } => {
                let signal = Signal::Complete(self.scalar(bytes));
                self.signal_barrier(self.lanes.leader, barrier, signal);
            }
            Op::Wait { barrier } => self.wait(barrier),
            Op::Signal { semaphore, amount, .. } => self.signal(semaphore, amount),
            Op::WaitSignal { semaphore, amount, keep } => {
                self.wait_signal(inst, semaphore, amount, keep)
            }
            Op::Mma { accumulator, .. } if space(accumulator) == Some(Space::Tensor) => {
                self.tensor_mma(inst)
            }
            Op::Mma {
                accumulator,
                a,
                b,
                tf32: _,
                accumulate: _,
                paired: _,
                scales: _,
                metadata: _,
            } if self.plan.target.has(Feature::Wgmma) => self.wgmma(inst, accumulator, a, b),
            Op::Mma {
                accumulator,
                a,
                b,
                tf32: _,
                accumulate: _,
                paired: _,
                scales: _,
                metadata: _,
            } => self.mma_sync(accumulator, a, b),
            Op::CopyToTmem { source, target, paired } => self.copy_to_tmem(source, target, paired),
            Op::CommitMma { barrier, paired } => self.commit_mma(barrier, paired),
            Op::WaitMma { pending } => self.wait_mma(pending),
            Op::SetRegisters { count } => self.set_registers(inst, count),
            Op::TryCancel { response, barrier } => self.try_cancel(response, barrier),
            Op::Cancelled { response } => self.cancelled(inst, response),
            Op::Print { ref format, ref values } => self.print(format, values),
            Op::Assert { condition, ref message, shown } => {
                self.assert(inst, condition, message, shown)
            }
            Op::Forget { target } => self.mark_reuse(Reuse::Forget, target),
            Op::Tmem { .. } => self.mark_fresh_columns(inst),
            Op::Promise { x, limit, ref message, is_fault } => {
                self.promise(x, limit, message, is_fault)
            }
            Op::For { start, end, step, ref init, body } => {
                self.for_loop(inst, [start, end], step, init, body)
            }
            Op::While { condition, ref init, body } => self.while_loop(inst, condition, init, body),
            Op::If { condition, then, otherwise } => self.branch(inst, condition, then, otherwise),
            Op::Scope { body } => self.scope(inst, body),
            Op::WarpMap { body, auto_barriers } => self.warp_map(inst, body, auto_barriers),
            Op::Custom { ref arguments, body, .. } => self.custom(inst, arguments, body),
            Op::Ptx { ref template, ref operands, version, .. } => {
                self.inline_ptx(inst, template, operands, version)
            }
            // Memory is laid out beforehand, and a view's address is computed where it is used.
            Op::Smem { .. }
            | Op::Alias { .. }
            | Op::TmemAlias { .. }
            | Op::Barriers { .. }
            | Op::Yield { .. }
            | Op::Return { .. } => {}
            ref op => assert!(op.viewed().is_some(), "`{}` is legalised away", op.name()),
        }
    }

    fn register_count(&self, value: Value) -> usize {
        self.plan.registers.of(value).registers() as usize
    }

    /// A tile's elements, or a scalar `count` times.
    fn spread(&mut self, value: Value, count: usize) -> Vec<Operand> {
        match self.kernel.ty(value).is_scalar() {
            true => vec![self.scalar(value); count],
            false => self.values[value].clone(),
        }
    }

    fn elements(&mut self, value: Value) -> Vec<Operand> {
        self.spread(value, 1)
    }

    fn scalar(&mut self, value: Value) -> Operand {
        match self.kernel.literal(value) {
            Some(literal) => self.literal(literal),
            None => self.values[value][0],
        }
    }

    fn predicate(&mut self, value: Value) -> Reg {
        let operand = self.scalar(value);
        self.code.in_reg(Class::Pred, operand)
    }

    fn literal(&mut self, literal: Literal) -> Operand {
        match (literal.dtype(), literal.as_int()) {
            (DType::Bool, Some(holds)) => {
                self.code.in_reg(Class::Pred, Operand::Int(-holds as i64)).into()
            }
            (_, Some(value)) => Operand::Int(value as i64),
            (DType::F32, _) => Operand::F32(literal.raw() as u32),
            (dtype, _) if dtype.bits() <= 8 => Operand::Int(literal.raw() as i64),
            _ => self.code.in_reg(Class::B16, Operand::Int(literal.raw() as i64)).into(),
        }
    }
}

/// The type of an element in a conversion, or in memory that is not packed.
fn storage_type(dtype: DType) -> Ty {
    match dtype {
        DType::I4 | DType::I8 => Ty::S8,
        _ if dtype.bits() <= 8 => Ty::U8,
        DType::I16 => Ty::S16,
        DType::U16 => Ty::U16,
        DType::I32 => Ty::S32,
        DType::U32 => Ty::U32,
        DType::I64 => Ty::S64,
        DType::U64 => Ty::U64,
        DType::F16 => Ty::F16,
        DType::BF16 => Ty::BF16,
        DType::F32 => Ty::F32,
        _ => unreachable!("the verifier refuses {dtype}"),
    }
}

/// The type in which arithmetic on an element is done.
fn arithmetic_type(dtype: DType) -> Ty {
    match dtype {
        DType::Bool => Ty::Pred,
        DType::I4 | DType::I8 | DType::I16 => Ty::S32,
        // Floats of up to 8 bits are only moved: legalisation does their arithmetic in `f32`.
        _ if dtype == DType::U16 || dtype.bits() <= 8 => Ty::U32,
        DType::F16 | DType::BF16 => Ty::F32,
        _ => storage_type(dtype),
    }
}

/// The registers that hold an element.
fn class_of(dtype: DType) -> Class {
    if dtype == DType::Bool { Class::Pred } else { storage_type(dtype).class() }
}
