//! What to say when nothing can go on.

use crate::describe;
use crate::machine::{BarrierId, Machine};
use crate::schedule::Cluster;
use crate::thread::Thread;
use crate::view::coordinates;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Inst, Op, Value};

impl Machine<'_, '_, '_> {
    /// `others` counts the blocks outside this cluster that are stuck too.
    pub(crate) fn deadlock(&mut self, cluster: &Cluster, others: u64) -> Diagnostic {
        if let Err(cause) = self.check_joints(cluster) {
            return cause;
        }
        let first = cluster.running().next().expect("somebody is stuck").actor.block;
        let message = format!("block {first:?} waits for ever");
        let mut error = self.with_waits(Diagnostic::error(codes::EVAL_DEADLOCK, message), cluster);
        for thread in cluster.blocks.iter().flat_map(|(_, threads)| threads) {
            let name = thread.actor.seen_from(first);
            if thread.has_exited() {
                error = error.with_note(format!("{name} has exited"));
            } else if (1..4).contains(&thread.warps.len()) {
                error = error.with_note(format!(
                    "the other warps of {name} wait at the end of the `warp_map`"
                ));
            }
        }
        if others > 0 {
            error = error.with_note(format!("other blocks that wait too: {others}"));
        }
        let mut waits = cluster.running().filter_map(Thread::next_inst);
        error.with_help(match waits.any(|inst| matches!(self.kernel.op(inst), Op::WaitSignal { .. })) {
            true => "`signal` as much as is waited for; a `wait_signal` takes its amount unless it has `keep`",
            false => "give each phase that is waited for as many arrivals as `arrivals` says, and all its bytes",
        })
    }

    pub(crate) fn too_many_waiting(&mut self, first: &Cluster, blocks: u64) -> Diagnostic {
        let message =
            format!("{blocks} blocks wait at once, and the evaluator has no room for more");
        self.with_waits(Diagnostic::error(codes::EVAL_LIMIT, message), first)
            .with_help("a GPU runs only so many blocks at once too, so wait for earlier blocks, or use a smaller grid")
    }

    /// Labels the place where each thread or warp of the cluster waits.
    fn with_waits(&mut self, mut error: Diagnostic, cluster: &Cluster) -> Diagnostic {
        let first = cluster.running().next().expect("somebody is stuck").actor.block;
        for thread in cluster.running() {
            let Some(inst) = thread.next_inst() else { continue };
            let state = match *self.kernel.op(inst) {
                Op::Wait { barrier } => {
                    self.barrier(BarrierId::of(thread, barrier)).describe_wait(thread.actor)
                }
                Op::WaitSignal { semaphore, amount, .. } => {
                    format!(
                        "{} from {}",
                        thread.i32(amount),
                        self.describe_semaphore(thread, inst, semaphore)
                    )
                }
                _ => continue,
            };
            let label = format!("{} waits for {state}", thread.actor.seen_from(first));
            error = error.with_label(self.kernel.span_of(inst).clone(), label);
        }
        error
    }

    fn describe_semaphore(&mut self, thread: &Thread, inst: Inst, semaphore: Value) -> String {
        let (site, view) = (self.site(inst, thread.actor), thread.view(semaphore));
        let root = describe(self.kernel, view.root);
        let Some(position) = view.positions()[0] else {
            return format!("past an edge of {root}");
        };
        let element = coordinates(self.kernel.ty(view.root).shape(), position);
        let name = if element.is_empty() { root } else { format!("element {element:?} of {root}") };
        format!("{name}, which holds {}", self.memory.read(&view, site)[0].bits as i32)
    }
}
