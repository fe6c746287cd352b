//! What each operation does, or where to look for it.

use crate::access::{gathered, picks};
use crate::barrier::Signal;
use crate::elementwise::compute;
use crate::machine::{BarrierId, Machine, Outcome};
use crate::rearrange::rearrange;
use crate::thread::Thread;
use crate::view::{Cut, View};
use crate::{describe, grid, mma, print};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::limits::BARRIER_COUNT;
use smalti_ir::{AtomicOp, BinaryOp, Index, Inst, Kernel, Op, Space, Value};
use std::rc::Rc;

impl Machine<'_, '_, '_> {
    /// Does the waiting that an operation starts with, and says whether it is over.
    ///
    /// A wait may find a fault in an earlier operation, which is reported at that one.
    pub(crate) fn wait_for(&mut self, thread: &Thread, inst: Inst) -> Outcome<bool> {
        let actor = thread.actor;
        match *self.kernel.op(inst) {
            Op::Wait { barrier } => return self.wait(thread, inst, barrier),
            Op::WaitSignal { semaphore, amount, keep } => {
                let site = self.site(inst, actor);
                return self.wait_signal(site, &thread.view(semaphore), thread.i32(amount), keep);
            }
            Op::WaitDma { target, semaphore, .. } => {
                self.wait_dma(thread, inst, target, semaphore)?
            }
            Op::WaitMma { pending } => self.wait_mma(actor, pending)?,
            Op::Dot { .. } => self.wait_mma(actor, 0)?,
            Op::LoadOverlapped { accumulator } => {
                if let Some(later) = self.mmas_since_update(actor, accumulator) {
                    self.wait_mma(actor, later)?;
                }
            }
            Op::Mma { .. } | Op::CopyOut { .. } | Op::CommitCopies => self.finish_surplus()?,
            Op::WaitCopyOut { pending, reads_only } => {
                self.wait_copy_out(actor, pending, reads_only)?
            }
            Op::Load { source: view } | Op::Store { target: view, .. }
                if self.kernel.ty(view).space() == Some(Space::Accumulator) =>
            {
                self.wait_mma(actor, 0)?;
            }
            _ => {}
        }
        Ok(true)
    }

    /// The diagnostic has no main place: the caller knows it.
    pub(crate) fn apply(&mut self, thread: &mut Thread, inst: Inst) -> Outcome {
        self.headroom.spend(self.footprints[inst], || 0, "the evaluator's next step")?;
        let (kernel, actor) = (self.kernel, thread.actor);
        let (site, result) = (self.site(inst, actor), || kernel.result(inst));
        match kernel.op(inst) {
            &Op::BlockIndex { axis } => {
                self.define_index(thread, result(), actor.block[axis as usize])
            }
            &Op::StepIndex { axis } => {
                let step = grid::step(kernel, self.steps_done(actor.block));
                self.define_index(thread, result(), step[axis as usize])
            }
            Op::ThreadIndex => self.define_index(thread, result(), actor.thread),
            Op::LaneIndex => {
                let lane = thread.actor.lane.expect("verified to be in a custom primitive");
                self.define_index(thread, result(), lane);
            }
            Op::Unary { .. }
            | Op::Binary { .. }
            | Op::Compare { .. }
            | Op::Select { .. }
            | Op::Fma { .. }
            | Op::Cast { .. }
            | Op::CastOverflowing { .. }
            | Op::Splat { .. }
            | Op::Iota { .. } => {
                let tile = compute(kernel, thread, site, &mut self.memory.origins);
                self.define(thread, result(), tile)
            }

            Op::Broadcast { .. }
            | Op::TileTranspose { .. }
            | Op::Reshape { .. }
            | Op::Bitcast { .. }
            | Op::Relayout { .. }
            | Op::Concat { .. }
            | Op::Reduce { .. } => self.define(thread, result(), rearrange(kernel, thread, inst)),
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
            &Op::TileGather { x, indices, axis, out_of_range } => {
                let (tile, picks) =
                    (thread.tile(x), picks(kernel, thread, x, indices, axis, out_of_range)?);
                let found = picks.iter().map(|pick| pick.map_or(0.into(), |at| tile[at]));
                self.define(thread, result(), gathered(kernel, thread, inst, &picks, found));
            }
            &Op::Dot { a, b, full, .. } => {
                self.define(thread, result(), mma::dot(kernel, thread, inst, [a, b], full))
            }

            // In the kernel's own body, they last from one step to the next.
            Op::Smem { .. } | Op::Tmem { .. }
                if thread.frames.len() == 1 && thread.lives[result()] > 0 => {}
            Op::Smem { .. }
            | Op::Tmem { .. }
            | Op::Accumulator { .. }
            | Op::Barriers { .. }
            | Op::DmaSemaphores { .. } => {
                self.allocate(thread, result());
            }
            &Op::Window { source } => self.open_window(thread, inst, source)?,
            Op::Alias { source, array, .. } => {
                let view =
                    View::whole(result(), &array.shape, false).at_home(thread.view(*source).home);
                thread.set_view(result(), view);
            }
            Op::Slice { source, indices } => {
                let view = slice(kernel, thread, *source, &thread.view(*source), indices)?;
                thread.set_view(result(), view);
            }
            Op::Transpose { source, permutation } => {
                thread.set_view(result(), thread.view(*source).transpose(permutation));
            }
            Op::ReshapeView { source, shape } => {
                thread.set_view(result(), thread.view(*source).reshape(shape))
            }
            Op::Stride { source, steps } => {
                thread.set_view(result(), thread.view(*source).stride(steps))
            }
            &Op::Swizzle { source, bytes } => {
                thread.set_view(result(), thread.view(source).swizzle(bytes))
            }
            &Op::Peer { source, block } => {
                let peer = grid::peer(kernel, actor.block, thread.i32(block))?;
                thread.set_view(result(), thread.view(source).in_block(peer));
            }

            &Op::Load { source } | &Op::LoadOverlapped { accumulator: source } => {
                let elements = self.load(site, &thread.view(source))?;
                self.define(thread, result(), elements.into());
            }
            &Op::Store { target, value } => {
                self.store(actor, &thread.view(target), &thread.tile(value))?
            }
            &Op::LoadMasked { source, mask } => {
                let elements = self.load_masked(site, &thread.view(source), &thread.tile(mask))?;
                self.define(thread, result(), elements.into());
            }
            &Op::StoreMasked { target, value, mask } => {
                let (value, mask) = (thread.tile(value), thread.tile(mask));
                self.store_masked(site, &thread.view(target), &value, &mask)?
            }
            &Op::Gather { source, indices, axis, out_of_range } => {
                let picks = picks(kernel, thread, source, indices, axis, out_of_range)?;
                let found = self.load(site, &thread.view(source).pick(&picks))?;
                self.define(thread, result(), gathered(kernel, thread, inst, &picks, found));
            }
            &Op::Scatter { target, indices, value, axis } => {
                self.scatter(thread, target, indices, value, axis)?
            }
            &Op::Atomic { op, target, value, fetch } => {
                let old = self.atomic(site, thread, op, [target, value])?;
                if fetch {
                    self.define(thread, result(), Rc::from(old));
                }
            }
            &Op::Signal { semaphore, amount } => {
                self.atomic(site, thread, AtomicOp::Combine(BinaryOp::Add), [semaphore, amount])?;
            }

            Op::CopyIn { .. } => self.copy_in(thread, inst)?,
            Op::CopyOut { .. } => self.copy_out(thread, inst)?,
            Op::Dma { .. } => self.start_dma(thread, inst)?,
            Op::CommitCopies => self.commit_copies(thread, inst)?,
            Op::Mma { .. } => self.start_mma(thread, inst)?,
            &Op::CommitMma { barrier, paired } => self.commit_mma(thread, barrier, paired)?,
            &Op::TryCancel { response, barrier } => {
                self.try_cancel(thread, inst, response, barrier)?
            }
            &Op::Cancelled { response } => self.cancelled(thread, inst, response)?,
            &Op::Arrive { barrier, block } => {
                let own = BarrierId::of(thread, barrier);
                let peer = |rank| grid::peer(kernel, actor.block, thread.i32(rank));
                let block = block.map_or(Ok(own.block), peer)?;
                self.signal(BarrierId { block, ..own }, true, 0)?;
            }
            &Op::ArriveExpectTx { barrier, bytes } => {
                self.signal(BarrierId::of(thread, barrier), true, byte_count(thread, bytes)?)?;
            }
            &Op::CompleteTx { barrier, bytes } => {
                self.signal(BarrierId::of(thread, barrier), false, -byte_count(thread, bytes)?)?;
            }

            Op::Print { format, values } => self.print(thread, format, values)?,
            Op::Assert { condition, message, shown } => {
                print::assert(kernel, thread, *condition, message, *shown)?
            }

            &Op::Forget { target } => self.memory.forget(&thread.view(target)),
            &Op::Discard { target } => self.memory.discard(target),
            Op::Promise { x, limit, message, .. } => print::promise(thread, *x, *limit, message)?,

            Op::For { start, init, .. } => {
                self.iterate(thread, inst, thread.i32(*start), thread.tiles(init))
            }
            Op::While { condition, init, .. } => {
                self.repeat(thread, inst, thread.holds(*condition), thread.tiles(init));
            }
            &Op::If { condition, then, otherwise } => {
                thread.enter(if thread.holds(condition) { then } else { otherwise }, Some(inst));
            }
            &Op::Scope { body } => thread.enter(body, Some(inst)),
            &Op::WarpMap { body, .. } => self.split_into_warps(thread, inst, body),
            Op::Custom { .. } => self.start_custom(thread, inst),
            Op::Ptx { .. } => unreachable!("such kernels are refused"),

            // Waits are over by now, and the end of a region reads what it yields.
            Op::Wait { .. }
            | Op::WaitSignal { .. }
            | Op::WaitDma { .. }
            | Op::WaitMma { .. }
            | Op::WaitCopyOut { .. } => {}
            Op::Yield { .. } | Op::Return { .. } => {}
            Op::CommitSmem | Op::SetRegisters { .. } | Op::Prefetch { .. } => {}
        }
        Ok(())
    }

    fn signal(&mut self, barrier: BarrierId, arrives: bool, bytes: i64) -> Outcome {
        self.barrier(barrier).signal(Signal { arrives, bytes, is_copy: false })
    }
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
        is_constant: kernel.literal(index.start()).is_some(),
    };
    let cuts: Vec<_> = indices.iter().map(cut).collect();
    view.slice(&cuts).map_err(|axis| {
        let part = match cuts[axis] {
            Cut { start, size: None, .. } => format!("index {start}"),
            Cut { start, size: Some(size), .. } => {
                format!("the range {start}..{}", start + i64::from(size))
            }
        };
        let (name, size) = (describe(kernel, source), kernel.ty(source).shape()[axis]);
        let message = format!("{part} leaves axis {axis} of {name}, which has size {size}");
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
