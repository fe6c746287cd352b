//! What the blocks of a cluster do together.

use crate::asynchronous::Work;
use crate::barrier::Signal;
use crate::describe;
use crate::grid::{self, BlockId};
use crate::machine::{BarrierId, Machine, Outcome};
use crate::schedule::Cluster;
use crate::thread::{Actor, Thread};
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Completion, Definition, Inst, Op, Value};
use std::rc::Rc;

/// A shared copy or a `try_cancel`, as one block starts it.
pub(crate) struct Request {
    pub group: Vec<BlockId>,
    /// `None` for a `try_cancel`.
    pub source: Option<Rc<View>>,
    pub target: Rc<View>,
    pub barrier: BarrierId,
    pub completion: Completion,
    pub partition: Option<u32>,
}

impl Request {
    fn matches(&self, other: &Request) -> bool {
        let plain = |r: &Request| (r.barrier.row, r.barrier.position, r.completion, r.partition);
        plain(self) == plain(other)
            && self.group == other.group
            && self.target.matches(&other.target)
            && match (&self.source, &other.source) {
                (Some(own), Some(others)) => own.matches(others),
                (own, others) => own.is_none() && others.is_none(),
            }
    }
}

/// A request that some blocks of its group have started, and others haven't yet.
pub(crate) struct Joint {
    /// The step at which the first started it.
    id: u64,
    request: Request,
    inst: Inst,
    actor: Actor,
    started: Vec<BlockId>,
    /// The barriers whose phases wait for the other blocks.
    held: Vec<BarrierId>,
    /// For a `try_cancel`, the first block of the cluster that it has cancelled.
    cancelled: Option<BlockId>,
}

impl Machine<'_, '_, '_> {
    /// Starts a block's share of a request. `work` is told which cluster it has cancelled.
    pub(crate) fn join(
        &mut self,
        actor: Actor,
        inst: Inst,
        request: Request,
        signal: Signal,
        work: impl FnOnce(Option<BlockId>) -> Work,
    ) -> Outcome {
        let block = if request.partition.is_some() { request.group[0] } else { actor.block };
        let barrier = BarrierId { block, ..request.barrier };
        let is_same = |joint: &Joint| {
            !joint.started.contains(&actor.block) && joint.request.matches(&request)
        };
        let at = self.joints.iter().position(is_same).unwrap_or_else(|| {
            let cancelled = if request.source.is_none() { self.take_cluster() } else { None };
            let (started, held) = (Vec::new(), Vec::new());
            self.joints.push(Joint {
                id: self.steps,
                request,
                inst,
                actor,
                started,
                held,
                cancelled,
            });
            self.joints.len() - 1
        });
        let Joint { id, cancelled, .. } = self.joints[at];
        let started = self.start(actor, inst, work(cancelled))?;
        (started.barriers, started.joint) = (vec![barrier], Some(id));
        if block == actor.block {
            self.barrier(barrier).signal(signal)?;
            self.barrier(barrier).hold();
            self.joints[at].held.push(barrier);
        }

        let joint = &mut self.joints[at];
        joint.started.push(actor.block);
        if joint.started.len() == joint.request.group.len() {
            self.joints.remove(at).held.into_iter().for_each(|held| self.barrier(held).release());
            self.unfinished
                .iter_mut()
                .for_each(|started| _ = started.joint.take_if(|joint| *joint == id));
        }
        Ok(())
    }

    /// In a cluster that has ended or is stuck, finds a request that some block will never start.
    pub(crate) fn check_joints(&self, cluster: &Cluster) -> Outcome {
        let has_ended = |block: BlockId| {
            cluster
                .blocks
                .iter()
                .any(|(id, threads)| *id == block && threads.iter().all(Thread::has_exited))
        };
        let is_here =
            |joint: &&Joint| cluster.blocks.iter().any(|(id, _)| *id == joint.actor.block);
        for joint in self.joints.iter().filter(is_here) {
            for &block in joint.request.group.iter().filter(|block| !joint.started.contains(block))
            {
                let instead = self.joints.iter().find(|other| {
                    other.started.contains(&block)
                        && other.request.group == joint.request.group
                        && !other.started.contains(&joint.actor.block)
                });
                if instead.is_none() && !has_ended(block) {
                    continue;
                }
                let name = self.kernel.op(joint.inst).name();
                let message = match instead {
                    Some(_) => format!("block {block:?} starts this `{name}` with other operands"),
                    None => format!("block {block:?} ends without starting this `{name}`"),
                };
                let mut error = self.locate(
                    Diagnostic::error(codes::EVAL_BLOCKS_DISAGREE, message),
                    Some(joint.inst),
                    joint.actor,
                );
                if let Some(other) = instead.filter(|other| other.inst != joint.inst) {
                    error = error.with_label(
                        self.kernel.span_of(other.inst).clone(),
                        "it starts this instead",
                    );
                }
                return Err(error
                    .with_help("start it in every block that shares it, with the same operands"));
            }
        }
        Ok(())
    }

    /// Always takes the next cluster, and so fails only when none is left.
    pub(crate) fn try_cancel(
        &mut self,
        thread: &Thread,
        inst: Inst,
        response: Value,
        barrier: Value,
    ) -> Outcome {
        let (actor, target) = (thread.actor, thread.view(response));
        if let Some(seen) = self.block(actor.block).failed_to_cancel {
            let message = "`try_cancel` is tried again after a failure has been seen";
            return Err(Diagnostic::error(codes::EVAL_CANCEL_AFTER_FAILURE, message)
                .with_label(self.kernel.span_of(seen).clone(), "this saw the failure")
                .with_help("leave the loop when `cancelled` gives false"));
        }
        let request = Request {
            group: grid::cluster(self.kernel, actor.block),
            source: None,
            target: target.clone(),
            barrier: BarrierId::of(thread, barrier),
            completion: Completion::Arrival,
            partition: None,
        };
        let answer = |cancelled: Option<BlockId>| {
            let elements = cancelled.map_or([0; 4], |[x, y, z]| [1, x, y, z].map(u64::from));
            Work::Answer { elements: elements.map(Into::into), target }
        };
        self.join(actor, inst, request, Signal { arrives: true, bytes: 0, is_copy: true }, answer)
    }

    pub(crate) fn cancelled(
        &mut self,
        thread: &mut Thread,
        inst: Inst,
        response: Value,
    ) -> Outcome {
        let (kernel, actor) = (self.kernel, thread.actor);
        let answer = self.load(self.site(inst, actor), &thread.view(response))?;
        let (has_succeeded, own) = (answer[0].bits != 0, grid::within_cluster(kernel, actor.block));
        if !has_succeeded {
            self.block(actor.block).failed_to_cancel.get_or_insert(inst);
        }
        let results = kernel.results(inst);
        self.define_index(thread, results[0], has_succeeded.into());
        for axis in 0..3 {
            let index = (answer[1 + axis].bits as u32).wrapping_add(own[axis]);
            self.define_index(thread, results[1 + axis], if has_succeeded { index } else { 0 });
        }
        Ok(())
    }

    /// That the block whose memory a view is has made it.
    pub(crate) fn check_made(&mut self, actor: Actor, view: &View) -> Outcome {
        let (kernel, block) = (self.kernel, view.home.block);
        let root =
            self.memory.aliases.placement(view.root).map_or(view.root, |placed| placed.allocation);
        let Definition::Result(made) = kernel.definition(root) else { return Ok(()) };
        // A window has its elements only once its block has run it.
        let is_made_at_entry = || {
            kernel.insts(kernel.body()).contains(&made)
                && !matches!(kernel.op(made), Op::Window { .. })
        };
        if block == actor.block
            || self.block(block).lives[root] >= view.home.life
            || is_made_at_entry()
        {
            return Ok(());
        }
        let message = format!(
            "{} of block {block:?} is used before that block has made it",
            describe(kernel, root)
        );
        Err(Diagnostic::error(codes::EVAL_NO_PEER, message)
            .with_label(kernel.span_of(made).clone(), "each block makes it here")
            .with_help("`wait` for that block to `arrive` after it has made it"))
    }
}
