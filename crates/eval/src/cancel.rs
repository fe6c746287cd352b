//! Cluster launch control: the request and the answer of a `try_cancel`, and the rule that a block
//! which has seen one fail may not try again.

use crate::barrier::BarrierId;
use crate::collective::Request;
use crate::element::Element;
use crate::grid::{self, BlockId};
use crate::site::Outcome;
use crate::thread::Thread;
use crate::view::View;
use crate::work::Work;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Completion, Inst, Kernel, Value};
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub(crate) struct Cancellations {
    /// Where each block first saw that a request had failed.
    failures: BTreeMap<BlockId, Inst>,
}

impl Cancellations {
    pub fn request(
        &self,
        kernel: &Kernel,
        thread: &Thread,
        response: Value,
        barrier: Value,
    ) -> Outcome<Request> {
        let (actor, target) = (thread.actor(), thread.view(response));
        if let Some(&seen) = self.failures.get(&actor.block) {
            let message = "`try_cancel` is tried again after a failure has been seen";
            return Err(Diagnostic::error(codes::EVAL_CANCEL_AFTER_FAILURE, message)
                .with_label(kernel.span_of(seen).clone(), "this saw the failure")
                .with_help("leave the loop when `cancelled` gives false"));
        }
        Ok(Request {
            group: grid::cluster(kernel, actor.block),
            source: None,
            target,
            barrier: BarrierId::of(thread, barrier),
            completion: Completion::Arrival,
            partition: None,
        })
    }

    /// Defines the results of a `cancelled`.
    pub fn read_answer(
        &mut self,
        kernel: &Kernel,
        thread: &mut Thread,
        inst: Inst,
        answer: &[Element],
    ) {
        let actor = thread.actor();
        let (has_succeeded, own) = (answer[0].bits != 0, grid::within_cluster(kernel, actor.block));
        if !has_succeeded {
            self.failures.entry(actor.block).or_insert(inst);
        }
        let results = kernel.results(inst);
        thread.define_index(results[0], has_succeeded.into());
        for axis in 0..3 {
            let index = (answer[1 + axis].bits as u32).wrapping_add(own[axis]);
            thread.define_index(results[1 + axis], if has_succeeded { index } else { 0 });
        }
    }

    pub fn free_block(&mut self, block: BlockId) {
        self.failures.remove(&block);
    }
}

/// The work of writing an answer. `cancelled` is the first block of the cancelled cluster.
pub(crate) fn answer(cancelled: Option<BlockId>, target: Rc<View>) -> Work {
    let elements = cancelled.map_or([0; 4], |at| [1, at[0], at[1], at[2]].map(u64::from));
    Work::Answer { elements: elements.map(Into::into), target }
}
