//! Instruction selection: one walk over the planned kernel. Each family of operations has a file.

mod address;
mod barrier;
mod cast;
mod control;
mod copy;
mod divide;
mod elementwise;
mod entry;
mod memory;
mod mma;
mod pack;
mod rearrange;
mod reduce;

use crate::Plan;
use crate::ptx::{Body, Class, Operand, Reg, Special, Ty, Writer};
use crate::sync::Synchronization;
use entry::Lanes;
use smalti_ir::{Inst, Kernel, Literal, Op, Region, RegisterPlan, SecondaryMap, Space, Value};
use smalti_tensor::DType;

pub(crate) fn select(plan: &Plan, sync: &Synchronization, registers: &RegisterPlan) -> Body {
    let kernel = &plan.kernel;
    let mut ptx = Writer::default();
    ptx.locate(&kernel.span);
    let lanes = Lanes::new(&mut ptx, kernel.threads);
    let mut selector =
        Selector { plan, kernel, sync, registers, ptx, lanes, values: SecondaryMap::new() };
    selector.prologue();
    selector.region(kernel.body());
    selector.epilogue();
    selector.ptx.finish()
}

struct Selector<'a> {
    plan: &'a Plan,
    kernel: &'a Kernel,
    sync: &'a Synchronization,
    registers: &'a RegisterPlan,
    ptx: Writer,
    lanes: Lanes,
    /// What each lane holds: a tile's or an accumulator's elements in its layout's order, a
    /// parameter's address, or the phases of a row of barriers.
    values: SecondaryMap<Value, Vec<Operand>>,
}

impl Selector<'_> {
    /// Selects a region's operations, apart from its `yield`, which its owner handles.
    fn region(&mut self, region: Region) {
        for &inst in self.kernel.insts(region) {
            self.ptx.locate(self.kernel.span_of(inst));
            if self.sync.has_barrier_before(inst) {
                self.sync_warpgroup(inst);
            }
            if let Some(&pending) = self.sync.mma_waits.before.get(&inst) {
                self.wait_mma(pending);
            }
            let result = self.operation(inst);
            if let Some(elements) = result {
                self.values[self.kernel.result(inst)] = elements;
            }
        }
        if let Some(&pending) = self.sync.mma_waits.at_end.get(&region) {
            self.wait_mma(pending);
        }
    }

    /// Returns the elements of a single result. Regions bind their own.
    fn operation(&mut self, inst: Inst) -> Option<Vec<Operand>> {
        let is_accumulator = |value| self.kernel.ty(value).space() == Some(Space::Accumulator);
        match *self.kernel.op(inst) {
            Op::BlockIndex { axis } => {
                return Some(vec![
                    self.ptx.in_reg(Class::B32, Operand::Special(Special::Ctaid(axis))).into(),
                ]);
            }
            Op::ThreadIndex => return Some(vec![self.lanes.thread]),
            Op::Unary { op, x } => return Some(self.unary(inst, op, x)),
            Op::Binary { op, x, y } => return Some(self.binary(inst, op, x, y)),
            Op::Compare { op, x, y } => return Some(self.compare(inst, op, x, y)),
            Op::Select { condition, x, y } => return Some(self.choose(inst, condition, x, y)),
            Op::Cast { x, dtype } => return Some(self.cast(x, dtype)),
            Op::Splat { x, .. } => {
                return Some(self.spread(x, self.register_count(self.kernel.result(inst))));
            }
            Op::Iota { axis, .. } => return Some(self.iota(inst, axis as usize)),
            Op::Broadcast { .. }
            | Op::TileTranspose { .. }
            | Op::TileSlice { .. }
            | Op::Reshape { .. }
            | Op::Concat { .. } => return Some(self.rearrange(inst)),
            Op::Reduce { op, x, .. } => return Some(self.reduce(inst, op, x)),
            Op::Accumulator { .. } => return Some(self.new_accumulator(inst)),
            Op::Load { source } if is_accumulator(source) => {
                return Some(self.read_accumulator(source));
            }
            Op::Load { source } => return Some(self.load(inst, source)),

            Op::Store { target, value } if is_accumulator(target) => {
                self.write_accumulator(target, value)
            }
            Op::Store { target, value } => self.store(inst, target, value),
            Op::Smem { .. } if self.plan.allocation.is_recycled(self.kernel.result(inst)) => {
                self.proxy_fence()
            }
            Op::CopyIn { source, target, barrier, completion } => {
                self.copy_in(inst, source, target, barrier, completion);
            }
            Op::CopyOut { source, target } => self.copy_out(inst, source, target),
            Op::WaitCopyOut { pending, reads_only } => self.wait_copy_out(pending, reads_only),
            Op::CommitSmem => self.proxy_fence(),
            Op::Arrive { barrier } => self.arrive(inst, barrier),
            Op::ArriveExpectTx { barrier, bytes } => self.arrive_expect_tx(barrier, bytes),
            Op::CompleteTx { barrier, bytes } => self.complete_tx(barrier, bytes),
            Op::Wait { barrier } => self.wait(barrier),
            Op::Mma { accumulator, a, b } => self.mma(accumulator, a, b),
            Op::WaitMma { pending } => self.wait_mma(pending),
            Op::SetRegisters { count } => self.set_registers(count),
            Op::For { start, end, step, ref init, body } => {
                self.for_loop(inst, [start, end], step, init, body)
            }
            Op::If { condition, then, otherwise } => self.branch(inst, condition, then, otherwise),
            Op::Scope { body } => self.scope(inst, body),
            // Memory is laid out beforehand, and a view's address is computed where it is used.
            Op::Smem { .. }
            | Op::Barriers { .. }
            | Op::Slice { .. }
            | Op::Transpose { .. }
            | Op::Yield { .. } => {}
        }
        None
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
        self.ptx.in_reg(Class::Pred, operand)
    }

    fn literal(&mut self, literal: Literal) -> Operand {
        match (literal.dtype(), literal.as_int()) {
            (DType::Bool, Some(holds)) => {
                self.ptx.in_reg(Class::Pred, Operand::Int(-holds as i64)).into()
            }
            (_, Some(value)) => Operand::Int(value as i64),
            (DType::F32, _) => Operand::F32(literal.raw() as u32),
            _ => self.ptx.in_reg(Class::B16, Operand::Int(literal.raw() as i64)).into(),
        }
    }
}

/// The type of an element in memory or in a conversion.
fn storage_type(dtype: DType) -> Ty {
    match dtype {
        DType::Bool | DType::U8 => Ty::U8,
        DType::I8 => Ty::S8,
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
        DType::I8 | DType::I16 => Ty::S32,
        DType::U8 | DType::U16 => Ty::U32,
        DType::F16 | DType::BF16 => Ty::F32,
        _ => storage_type(dtype),
    }
}

/// The registers that hold an element.
fn class_of(dtype: DType) -> Class {
    if dtype == DType::Bool { Class::Pred } else { storage_type(dtype).class() }
}
