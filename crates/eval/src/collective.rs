//! Operations that several blocks of a cluster start together: multicast and partitioned copies,
//! and `try_cancel`.
//!
//! Each block starts its own share. The barriers' phases are held until the last has done so.

use crate::barrier::{BarrierId, Barriers};
use crate::cluster::Cluster;
use crate::grid::BlockId;
use crate::progress::Progress;
use crate::site::{Actor, Outcome, Site};
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Completion, Inst, Kernel};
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
        let plain = |r: &Request| (r.barrier.root, r.barrier.position, r.completion, r.partition);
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
struct Collective {
    /// Its number among all that have been started.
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

/// One block's share of a collective.
pub(crate) struct Share {
    pub collective: u64,
    /// The barrier that it completes on. For a partitioned copy it is the first block's.
    pub barrier: BarrierId,
    /// For a `try_cancel`, the first block of the cluster that has been cancelled.
    pub cancelled: Option<BlockId>,
    /// Whether every block has now started its own.
    pub is_last: bool,
}

#[derive(Default)]
pub(crate) struct Collectives {
    /// Oldest first.
    open: Vec<Collective>,
    count: u64,
}

impl Collectives {
    /// Adds a block to the oldest collective that it matches, or else to a new one.
    ///
    /// A new `try_cancel` always takes the next cluster, and so fails only when none is left.
    pub fn join(
        &mut self,
        Site { inst, actor, .. }: Site,
        request: Request,
        barriers: &mut Barriers,
        progress: &mut Progress,
    ) -> Share {
        let block = if request.partition.is_some() { request.group[0] } else { actor.block };
        let barrier = BarrierId { block, ..request.barrier };
        let is_same = |open: &Collective| {
            !open.started.contains(&actor.block) && open.request.matches(&request)
        };
        let at = self.open.iter().position(is_same).unwrap_or_else(|| {
            let cancelled = if request.source.is_none() { progress.take_cluster() } else { None };
            let (id, started, held) = (self.count, Vec::new(), Vec::new());
            self.count += 1;
            self.open.push(Collective { id, request, inst, actor, started, held, cancelled });
            self.open.len() - 1
        });
        let open = &mut self.open[at];
        if block == actor.block {
            barriers.get(barrier).hold();
            open.held.push(barrier);
        }
        open.started.push(actor.block);
        let is_last = open.started.len() == open.request.group.len();
        let share = Share { collective: open.id, barrier, cancelled: open.cancelled, is_last };
        if is_last {
            self.open.remove(at).held.into_iter().for_each(|held| barriers.get(held).release());
        }
        share
    }

    /// In a cluster that has ended or is stuck, finds a request that some block will never start.
    pub fn check_all_join(
        &self,
        kernel: &Kernel,
        cluster: &Cluster,
        progress: &Progress,
    ) -> Outcome {
        let is_here = |open: &&Collective| cluster.ids().any(|id| id == open.actor.block);

        for open in self.open.iter().filter(is_here) {
            for &block in open.request.group.iter().filter(|block| !open.started.contains(block)) {
                let instead = self.open.iter().find(|other| {
                    other.started.contains(&block)
                        && other.request.group == open.request.group
                        && !other.started.contains(&open.actor.block)
                });
                if instead.is_none() && !cluster.has_ended(block) {
                    continue;
                }
                let name = kernel.op(open.inst).name();
                let message = match instead {
                    Some(_) => format!("block {block:?} starts this `{name}` with other operands"),
                    None => format!("block {block:?} ends without starting this `{name}`"),
                };
                let mut error = progress.locate(
                    Diagnostic::error(codes::EVAL_BLOCKS_DISAGREE, message),
                    Some(open.inst),
                    open.actor,
                );
                if let Some(other) = instead.filter(|other| other.inst != open.inst) {
                    error = error
                        .with_label(kernel.span_of(other.inst).clone(), "it starts this instead");
                }
                return Err(error
                    .with_help("start it in every block that shares it, with the same operands"));
            }
        }
        Ok(())
    }
}
