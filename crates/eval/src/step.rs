//! What each operation does.

use crate::asynchronous::{Factor, Use, Work};
use crate::barrier::Signal;
use crate::block::{Block, Outcome};
use crate::rearrange::rearrange;
use crate::scalar;
use crate::thread::{Thread, Tile};
use crate::view::{Cut, View};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::limits::BARRIER_COUNT;
use smalti_ir::{BinaryOp, Completion, Index, Inst, Kernel, Op, Space, Type, Value};
use smalti_tensor::DType;
use std::rc::Rc;

impl Block<'_, '_, '_> {
    pub(crate) fn execute(&mut self, thread: &mut Thread, inst: Inst) -> Outcome {
        // A wait may find a fault in an earlier operation, which is reported at that one.
        match *self.kernel.op(inst) {
            Op::WaitMma { pending } => self.wait_mma(thread.index, pending)?,
            Op::Mma { .. } | Op::CopyOut { .. } => self.finish_surplus()?,
            Op::WaitCopyOut { pending, reads_only } => {
                self.wait_copy_out(thread.index, pending, reads_only)?;
            }
            Op::Load { source: view } | Op::Store { target: view, .. }
                if self.kernel.ty(view).space() == Some(Space::Accumulator) =>
            {
                self.wait_mma(thread.index, 0)?;
            }
            _ => {}
        }
        self.apply(thread, inst).map_err(|error| self.locate(error, Some(inst), thread.index))
    }

    fn apply(&mut self, thread: &mut Thread, inst: Inst) -> Outcome {
        let kernel = self.kernel;
        let result = || kernel.result(inst);
        match kernel.op(inst) {
            &Op::BlockIndex { axis } => {
                self.define(thread, result(), Rc::new([self.index[axis as usize].into()]));
            }
            Op::ThreadIndex => self.define(thread, result(), Rc::new([thread.index.into()])),
            Op::Unary { .. }
            | Op::Binary { .. }
            | Op::Compare { .. }
            | Op::Select { .. }
            | Op::Cast { .. }
            | Op::Splat { .. }
            | Op::Iota { .. } => self.define(thread, result(), compute(kernel, thread, inst)?),

            Op::Broadcast { .. }
            | Op::TileTranspose { .. }
            | Op::Reshape { .. }
            | Op::Concat { .. }
            | Op::Reduce { .. } => {
                self.define(thread, result(), rearrange(kernel, thread, inst));
            }
            Op::TileSlice { x, indices } => {
                let (whole, tile) =
                    (View::whole(*x, kernel.ty(*x).shape(), false), thread.tile(*x));
                let positions = slice(kernel, thread, *x, &whole, indices)?.positions();
                self.define(
                    thread,
                    result(),
                    positions.into_iter().flatten().map(|at| tile[at]).collect(),
                );
            }

            Op::Smem { .. } | Op::Accumulator { .. } => self.allocate(thread, inst),
            Op::Barriers { .. } => {
                thread
                    .set_view(result(), View::whole(result(), kernel.ty(result()).shape(), false));
            }
            Op::Slice { source, indices } => {
                thread.set_view(
                    result(),
                    slice(kernel, thread, *source, &thread.view(*source), indices)?,
                );
            }
            Op::Transpose { source, permutation } => {
                thread.set_view(result(), thread.view(*source).transpose(permutation));
            }
            &Op::Load { source } => {
                let tile = self.load(&thread.view(source))?;
                self.define(thread, result(), tile);
            }
            &Op::Store { target, value } => {
                self.check_use(&thread.view(target), Use::Write)?;
                self.memory.write(&thread.view(target), &thread.tile(value));
            }

            &Op::CopyIn { source, target, barrier, completion } => {
                let arrives = completion == Completion::Arrival;
                let bytes = if arrives { 0 } else { -(kernel.array(target).bytes() as i64) };
                let (source, target) = (thread.view(source), thread.view(target));
                let id = self.barrier(thread, barrier).0;
                self.start(thread, inst, Work::CopyIn { source, target, barrier: id })?;
                self.barrier(thread, barrier).1.signal(Signal { arrives, bytes, is_copy: true })?;
            }
            &Op::CopyOut { source, target } => {
                let (source, target) = (thread.view(source), thread.view(target));
                self.start(thread, inst, Work::CopyOut { source, target, read: None })?;
            }
            &Op::Mma { accumulator, a, b } => {
                let [accumulator, b] = [accumulator, b].map(|value| thread.view(value));
                let a = match kernel.ty(a) {
                    Type::Tile(_) => Factor::Tile(thread.tile(a)),
                    _ => Factor::Shared(thread.view(a)),
                };
                self.start(thread, inst, Work::Mma { accumulator, a, b })?;
            }
            &Op::Arrive { barrier } => self.signal(thread, barrier, true, 0)?,
            &Op::ArriveExpectTx { barrier, bytes } => {
                self.signal(thread, barrier, true, byte_count(thread, bytes)?)?;
            }
            &Op::CompleteTx { barrier, bytes } => {
                self.signal(thread, barrier, false, -byte_count(thread, bytes)?)?;
            }

            Op::For { start, init, .. } => {
                self.iterate(thread, inst, thread.i32(*start), thread.tiles(init));
            }
            &Op::If { condition, then, otherwise } => {
                let branch = if thread.tile(condition)[0] == 1 { then } else { otherwise };
                thread.enter(branch, Some(inst));
            }
            &Op::Scope { body } => thread.enter(body, Some(inst)),

            // Waits are over by now, and the end of a region reads what it yields.
            Op::Wait { .. } | Op::WaitMma { .. } | Op::WaitCopyOut { .. } | Op::Yield { .. } => {}
            Op::CommitSmem | Op::SetRegisters { .. } => {}
        }
        Ok(())
    }

    fn allocate(&mut self, thread: &mut Thread, inst: Inst) {
        let root = self.kernel.result(inst);
        let mut view = View::whole(root, self.kernel.ty(root).shape(), false);
        if self.kernel.ty(root).space() == Some(Space::Accumulator) {
            view.owner = Some(thread.index);
            thread.frame().accumulators.push(root);
        } else {
            thread.lives[inst] = thread.lives[inst].saturating_add(1);
            view.life = thread.lives[inst];
        }
        self.memory.allocate(&view);
        thread.set_view(root, view);
    }

    fn load(&mut self, source: &View) -> Outcome<Tile> {
        self.check_use(source, Use::Read)?;
        let mut elements = self.memory.read(source)?;
        if self.kernel.array(source.root).dtype == DType::Bool {
            elements.iter_mut().for_each(|byte| *byte = u64::from(*byte != 0));
        }
        Ok(elements.into())
    }

    fn signal(&mut self, thread: &Thread, barrier: Value, arrives: bool, bytes: i64) -> Outcome {
        self.barrier(thread, barrier).1.signal(Signal { arrives, bytes, is_copy: false })
    }
}

/// The result of an operation that makes a tile from tiles.
fn compute(kernel: &Kernel, thread: &Thread, inst: Inst) -> Outcome<Tile> {
    let (op, count) = (kernel.op(inst), kernel.array(kernel.result(inst)).elements() as usize);
    let operands = thread.tiles(&op.operands());
    let dtype = |value| kernel.array(value).dtype;
    let element = |at: usize| {
        // A scalar stands for a tile of any shape.
        let operand = |n: usize| *operands[n].get(at).unwrap_or(&operands[n][0]);
        Ok(match *op {
            Op::Unary { op, x } => scalar::unary(op, dtype(x), operand(0)),
            Op::Binary { op, x, .. } => scalar::binary(op, dtype(x), operand(0), operand(1))
                .ok_or_else(|| bad_division(op, dtype(x), operand(0), operand(1)))?,
            Op::Compare { op, x, .. } => {
                scalar::compare(op, dtype(x), operand(0), operand(1)).into()
            }
            Op::Select { .. } => operand(if operand(0) == 1 { 1 } else { 2 }),
            Op::Cast { x, dtype: to } => scalar::cast(dtype(x), to, operand(0)),
            Op::Splat { .. } => operand(0),
            Op::Iota { ref shape, axis } => {
                let stride: u32 = shape[axis as usize + 1..].iter().product();
                (at as u32 / stride % shape[axis as usize]).into()
            }
            _ => unreachable!("`{}` doesn't make a tile from tiles", op.name()),
        })
    };
    (0..count).map(element).collect()
}

fn bad_division(op: BinaryOp, dtype: DType, x: u64, y: u64) -> Diagnostic {
    let (x, y) = (scalar::integer(dtype, x), scalar::integer(dtype, y));
    let overflow = if y == 0 { String::new() } else { format!(", which overflows {dtype}") };
    Diagnostic::error(codes::EVAL_DIVISION, format!("`{}` divides {x} by {y}{overflow}", op.name()))
        .with_help("replace the divisor with `select` first; elements past an edge read as 0")
}

fn slice(
    kernel: &Kernel,
    thread: &Thread,
    source: Value,
    view: &View,
    indices: &[Index],
) -> Outcome<View> {
    let cut = |index: &Index| Cut {
        start: thread.i32(index.start()),
        size: matches!(index, Index::Range { .. }).then_some(index.size()),
    };
    let cuts: Vec<_> = indices.iter().map(cut).collect();
    view.slice(&cuts).map_err(|axis| {
        let part = match cuts[axis] {
            Cut { start, size: None } => format!("index {start}"),
            Cut { start, size: Some(size) } => {
                format!("the range {start}..{}", start + i64::from(size))
            }
        };
        let message = format!("{part} leaves axis {axis} of {}", kernel.ty(source));
        Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
            .with_note("only the edges of a whole parameter are masked")
            .with_help("keep the slice inside its source, or take it from the parameter itself")
    })
}

fn byte_count(thread: &Thread, bytes: Value) -> Outcome<i64> {
    let bytes = thread.i32(bytes);
    if (0..=BARRIER_COUNT.into()).contains(&bytes) {
        return Ok(bytes);
    }
    Err(Diagnostic::error(codes::EVAL_BARRIER_MISUSE, format!("the byte count is {bytes}"))
        .with_help(format!("use a value from 0 to {BARRIER_COUNT}")))
}
