//! A TPU's DMAs, and the bytes that each owes to its semaphore.

use crate::barrier::BarrierId;
use crate::site::Outcome;
use crate::thread::Thread;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Inst, Kernel, Op};
use std::rc::Rc;

pub(crate) struct Dma {
    pub source: Rc<View>,
    pub target: Rc<View>,
    semaphore: BarrierId,
    /// Its share of the bytes that haven't been waited for.
    owed: u64,
}

impl Dma {
    pub fn new(kernel: &Kernel, thread: &Thread, inst: Inst) -> Outcome<Dma> {
        let &Op::Dma { source, target, semaphore } = kernel.op(inst) else {
            unreachable!("it is a `dma`")
        };
        let owed = kernel.array(target).bytes();
        let (source, target) = (thread.view(source), thread.view(target));
        if let Some(view) = [&source, &target].into_iter().find(|view| view.passes_an_edge()) {
            let message = format!("a DMA runs past the edge of {}", describe(kernel, view.root));
            return Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
                .with_note("a DMA is never masked")
                .with_help("keep it inside the array, or use a `window`"));
        }
        Ok(Dma { source, target, semaphore: BarrierId::of(thread, semaphore), owed })
    }

    pub fn signals(&self, semaphore: BarrierId) -> bool {
        self.semaphore == semaphore
    }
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
