//! A TPU's DMAs, and the bytes that each owes to its semaphore.

use crate::barrier::BarrierId;
use crate::site::Outcome;
use crate::thread::Thread;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Array, DmaRange, Inst, Kernel, Op, Value};
use std::rc::Rc;

pub(crate) struct Dma {
    pub source: Rc<View>,
    pub target: Rc<View>,
    pub semaphore: BarrierId,
    /// Its share of the bytes that haven't been waited for.
    pub owed: u64,
}

impl Dma {
    /// `None` if it is empty. The diagnostic has no main place.
    pub fn new(kernel: &Kernel, thread: &Thread, inst: Inst) -> Outcome<Option<Dma>> {
        let &Op::Dma { source, target, semaphore, ref ranges, .. } = kernel.op(inst) else {
            unreachable!("it is a `dma`")
        };
        let owed = bytes(kernel, thread, target, ranges)?;
        if owed == 0 {
            return Ok(None);
        }
        let source = end(kernel, thread, source, ranges, |range| range.from)?;
        let target = end(kernel, thread, target, ranges, |range| range.to)?;
        Ok(Some(Dma { source, target, semaphore: BarrierId::of(thread, semaphore), owed }))
    }

    pub fn signals(&self, semaphore: BarrierId) -> bool {
        self.semaphore == semaphore
    }
}

/// A wait's semaphore, and the bytes that it takes. The diagnostic has no main place.
pub(crate) fn awaited(kernel: &Kernel, thread: &Thread, inst: Inst) -> Outcome<(BarrierId, u64)> {
    let (view, semaphore, ranges) = match kernel.op(inst) {
        Op::WaitDma { target, semaphore, ranges, .. } => (*target, *semaphore, &ranges[..]),
        Op::WaitIndexedDma(dma) => (dma.near(), dma.semaphore, dma.range.as_slice()),
        _ => unreachable!("it waits for a DMA"),
    };
    Ok((BarrierId::of(thread, semaphore), bytes(kernel, thread, view, ranges)?))
}

/// What a DMA moves, or a wait takes. The diagnostic has no main place.
pub(crate) fn bytes(
    kernel: &Kernel,
    thread: &Thread,
    target: Value,
    ranges: &[DmaRange],
) -> Outcome<u64> {
    let mut moved = kernel.array(target).clone();
    for &DmaRange { axis, count, .. } in ranges {
        let count = thread.i32(count);
        moved.shape[axis as usize] = u32::try_from(count).map_err(|_| {
            let message = format!("a DMA takes {count} positions along axis {axis}");
            Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
                .with_help("keep the count at 0 or more, with `max`")
        })?;
    }
    Ok(moved.bytes())
}

/// What the ranges take of one of a DMA's views.
pub(crate) fn end(
    kernel: &Kernel,
    thread: &Thread,
    view: Value,
    ranges: &[DmaRange],
    start_of: fn(&DmaRange) -> Value,
) -> Outcome<Rc<View>> {
    let (mut taken, Array { dtype, shape }) = (thread.view(view), kernel.array(view));
    let mut unpadded = taken.clone();
    for range in ranges {
        let (axis, start, count) =
            (range.axis as usize, thread.i32(start_of(range)), thread.i32(range.count));
        let size = i64::from(shape[axis]);
        let padding = if range.is_padded { thread.view(view).padding(axis, *dtype) } else { 0 };
        if !(0..size).contains(&start) || start + count > size + padding {
            let (end, name) = (start + count, describe(kernel, view));
            let message = format!(
                "a DMA takes {start}..{end} along axis {axis} of {name}, which has size {size}"
            );
            return Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
                .with_note("a DMA is never masked")
                .with_help("make the count smaller, with `min`"));
        }
        taken = taken.range(axis, start, count).into();
        unpadded = unpadded.range(axis, start, count.min(size - start)).into();
    }
    check_inside(kernel, &unpadded).map(|()| taken)
}

pub(crate) fn check_inside(kernel: &Kernel, view: &View) -> Outcome {
    if !view.passes_an_edge() {
        return Ok(());
    }
    let message = format!("a DMA runs past the edge of {}", describe(kernel, view.root));
    Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
        .with_note("a DMA is never masked")
        .with_help("keep it inside the array, or use a `window`"))
}

/// Takes `wanted` bytes from the DMAs of one semaphore, oldest first, and says whether that is all
/// that they owed. The diagnostic has no main place.
pub(crate) fn take_bytes<'d>(
    dmas: impl Iterator<Item = &'d mut Dma>,
    wanted: u64,
) -> Outcome<bool> {
    let (mut missing, mut left) = (wanted, 0);
    for dma in dmas {
        let paid = missing.min(dma.owed);
        (missing, dma.owed) = (missing - paid, dma.owed - paid);
        left += dma.owed;
    }
    if missing > 0 {
        let message = format!(
            "`wait_dma` waits for {wanted} bytes, but {} are on their way on its semaphore",
            wanted - missing
        );
        return Err(Diagnostic::error(codes::EVAL_DMA_NEVER_STARTED, message)
            .with_note("a TPU would wait for ever")
            .with_help(
                "start a DMA of this size on the same semaphore first, and wait once for each",
            ));
    }
    Ok(left == 0)
}
