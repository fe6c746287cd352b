//! The counts of a TPU's regular semaphores, and in a mesh those of its DMA semaphores too.

use crate::barrier::BarrierId;
use crate::grid::BlockId;
use crate::history::History;
use crate::site::{Outcome, Site, whereabouts};
use crate::tile::coordinates;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Kernel, Op, Value};
use std::collections::BTreeMap;

pub(crate) struct Semaphores<'a> {
    kernel: &'a Kernel,
    /// The one that stands for every `barrier_semaphore`.
    barrier: Option<Value>,
    counts: BTreeMap<BarrierId, Count>,
}

#[derive(Default)]
struct Count {
    added: i64,
    taken: i64,
    last_signal: Option<Site>,
    last_wait: Option<Site>,
}

impl<'a> Semaphores<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let barrier = kernel.first_barrier_semaphore().map(|inst| kernel.result(inst));
        Semaphores { kernel, barrier, counts: BTreeMap::new() }
    }

    pub fn barrier(&self) -> View {
        View::whole(self.barrier.expect("the kernel has one"), &[], false)
    }

    pub fn is_barrier(&self, id: BarrierId) -> bool {
        self.barrier == Some(id.root)
    }

    pub fn held(&self, id: BarrierId) -> i64 {
        self.counts.get(&id).map_or(0, |count| count.added - count.taken)
    }

    /// A negative amount is taken, as by a wait that passes whatever the count.
    pub fn add(&mut self, site: Site, id: BarrierId, amount: i64) {
        let count = self.counts.entry(id).or_default();
        (count.added, count.taken) = (count.added + amount.max(0), count.taken - amount.min(0));
        count.last_signal = Some(site);
    }

    /// Whether it holds enough.
    pub fn wait(
        &mut self,
        site: Site,
        id: BarrierId,
        amount: i64,
        keep: bool,
        history: Option<&mut History>,
    ) -> bool {
        let count = self.counts.entry(id).or_default();
        let total = count.taken + amount;
        if count.added < total {
            return false;
        }
        count.last_wait = Some(site);
        if !keep {
            count.taken = total;
        }
        if let Some(history) = history {
            history.wait(id, total);
        }
        true
    }

    pub fn describe(&self, id: BarrierId) -> String {
        format!("{}, which holds {}", self.name(id), self.held(id))
    }

    fn name(&self, id: BarrierId) -> String {
        let (root, shape) = (describe(self.kernel, id.root), self.kernel.ty(id.root).shape());
        match shape {
            _ if self.is_barrier(id) => "the barrier semaphore".to_owned(),
            [] => root,
            _ => format!("element {:?} of {root}", coordinates(shape, id.position)),
        }
    }

    /// For a block that no other reaches.
    pub fn free_block(&mut self, block: BlockId) -> Outcome {
        let own = self.counts.keys().filter(|id| id.block == block);
        own.copied().try_for_each(|id| self.check_balanced(id))?;
        self.counts.retain(|id, _| id.block != block);
        Ok(())
    }

    pub fn check_all_balanced(&self) -> Outcome {
        self.counts.keys().try_for_each(|&id| self.check_balanced(id))
    }

    fn check_balanced(&self, id: BarrierId) -> Outcome {
        let (kernel, held, count) = (self.kernel, self.held(id), &self.counts[&id]);
        let Some(last) = count.last_signal.or(count.last_wait).filter(|_| held != 0) else {
            return Ok(());
        };
        let who = |block: BlockId| match kernel.first_remote() {
            Some(_) => block.as_core(kernel),
            None => format!("block {block:?}"),
        };
        let (owner, sender) = (who(id.block), who(last.actor.block));
        let message = format!("{owner} ends while {} holds {held}, and not 0", self.name(id));
        let (label, help) = match kernel.op(last.inst) {
            Op::Dma { .. } => (
                format!("{sender} starts the last DMA that it counts"),
                "wait for each DMA: for a remote one, both where it is sent and where it is received",
            ),
            _ => (format!("{sender} signals it last"), "wait for as much as is signalled"),
        };
        let mut error = Diagnostic::error(codes::EVAL_SEMAPHORE_LEFT, message)
            .with_label(kernel.span_of(last.inst).clone(), label)
            .with_note(format!("that is {}", whereabouts(kernel, last.actor, last.step)))
            .with_help(help);
        if let Some(wait) = count.last_wait {
            let label = format!("{owner} waits on it last");
            error = error.with_label(kernel.span_of(wait.inst).clone(), label);
        }
        if id.block != last.actor.block {
            error = error.with_note(format!("{owner} may have left before all of that reaches it"));
        }
        Err(error)
    }
}
