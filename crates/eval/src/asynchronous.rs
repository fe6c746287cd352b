//! Copies and MMAs, from their start to the wait at which they take effect.

use crate::access::check_one_value_each;
use crate::barrier::Waited;
use crate::describe;
use crate::dma::Dma;
use crate::element::Element;
use crate::grid::BlockId;
use crate::machine::{BarrierId, Machine, Outcome, Site};
use crate::mma::Mma;
use crate::thread::{Actor, Thread};
use crate::view::View;
use smallvec::{SmallVec, smallvec};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{BinaryOp, Inst, Op, Value};
use std::rc::Rc;

/// Each use of memory is compared with all unfinished work, so only this much of it is put off.
const MOST_PUT_OFF: u32 = 256;

pub(crate) struct Unfinished {
    pub inst: Inst,
    pub actor: Actor,
    pub work: Work,
    /// It lands when the current phase of any of these completes.
    pub barriers: Vec<BarrierId>,
    /// The [joint](crate::cluster::Joint) that keeps it from landing until then.
    pub joint: Option<u64>,
}

pub(crate) enum Work {
    CopyIn {
        source: Rc<View>,
        target: Rc<View>,
    },
    /// The answer to a `try_cancel`.
    Answer {
        elements: [Element; 4],
        target: Rc<View>,
    },
    /// `read` holds the elements once it has finished with its source.
    CopyOut {
        source: Rc<View>,
        target: Rc<View>,
        reduce: Option<BinaryOp>,
        read: Option<Vec<Element>>,
        closes_group: bool,
    },
    /// The end of a group of copies out, with no copy of its own.
    EndOfGroup,
    Mma(Mma),
    Dma(Dma),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Read,
    Write,
    /// An atomic update.
    Update,
}

pub(crate) type Uses<'a> = SmallVec<[(&'a View, Use); 3]>;

impl Work {
    /// The memory that it is still at work on.
    fn uses(&self) -> Uses<'_> {
        match self {
            Work::CopyIn { source, target } | Work::Dma(Dma { source, target, .. }) => {
                smallvec![(&**source, Use::Read), (&**target, Use::Write)]
            }
            Work::Answer { target, .. } => smallvec![(&**target, Use::Write)],
            Work::CopyOut { source, target, reduce, read, .. } => {
                let target = (&**target, reduce.map_or(Use::Write, |_| Use::Update));
                if read.is_some() {
                    smallvec![target]
                } else {
                    smallvec![(&**source, Use::Read), target]
                }
            }
            Work::EndOfGroup => Uses::new(),
            Work::Mma(mma) => mma.uses(),
        }
    }

    fn help(&self, its_use: Use) -> &'static str {
        match (self, its_use) {
            (Work::CopyIn { .. }, _) => "`wait` on the copy's barrier first",
            (Work::Dma(_), _) => {
                "finish it with `wait_dma` first, and all others on its semaphore too"
            }
            (Work::Answer { .. }, _) => "`wait` on the request's barrier first",
            (Work::Mma(mma), _) if mma.is_in_tensor_memory => {
                "follow the MMA with `commit_mma`, and `wait` on its barrier first"
            }
            (Work::Mma(_), _) => "finish the MMA with `wait_mma` first",
            (_, Use::Read) => "finish the copy with `wait_copy_out_reads` first",
            _ => "finish the copy with `wait_copy_out` first",
        }
    }

    fn is_copy_out(&self) -> bool {
        matches!(self, Work::CopyOut { .. } | Work::EndOfGroup)
    }

    fn closes_group(&self) -> bool {
        matches!(self, Work::CopyOut { closes_group: true, .. } | Work::EndOfGroup)
    }

    fn is_register_mma(&self) -> bool {
        matches!(self, Work::Mma(mma) if !mma.is_in_tensor_memory)
    }
}

impl Machine<'_, '_, '_> {
    pub(crate) fn start(
        &mut self,
        actor: Actor,
        inst: Inst,
        work: Work,
    ) -> Outcome<&mut Unfinished> {
        for (view, wanted) in work.uses() {
            self.check_made(actor, view)?;
            let is_in_order = |earlier: &Unfinished| match (&earlier.work, &work) {
                (Work::Mma(first), Work::Mma(second)) => {
                    wanted == Use::Write && earlier.actor == actor && first.stays_ahead_of(second)
                }
                _ => false,
            };
            self.check_unfinished(view, wanted, is_in_order)?;
        }
        self.unfinished.push(Unfinished { inst, actor, work, barriers: Vec::new(), joint: None });
        Ok(self.unfinished.last_mut().expect("just pushed"))
    }

    pub(crate) fn check_use(&mut self, actor: Actor, view: &View, wanted: Use) -> Outcome {
        self.check_made(actor, view)?;
        self.check_unfinished(view, wanted, |_| false)
    }

    /// Refuses a use of memory whose outcome depends on how far a copy or an MMA has got.
    pub(crate) fn check_unfinished(
        &self,
        view: &View,
        wanted: Use,
        is_in_order: impl Fn(&Unfinished) -> bool,
    ) -> Outcome {
        for (at, earlier @ Unfinished { inst, actor, work, .. }) in
            self.unfinished.iter().enumerate()
        {
            let conflicts = |&(other, its_use): &(&View, Use)| {
                (wanted != its_use || wanted == Use::Write)
                    && self.memory.aliases.overlap(view, other)
            };
            let conflict = work.uses().into_iter().find(conflicts);
            let Some((other, its_use)) = conflict.filter(|_| !is_in_order(earlier)) else {
                continue;
            };
            let used = if wanted == Use::Read { "read" } else { "written" };
            let using = if its_use == Use::Read { "reading" } else { "writing" };
            let (root, name) = (describe(self.kernel, view.root), self.kernel.op(*inst).name());
            let what = match other.root == view.root {
                true => "it".to_owned(),
                false => format!("its bytes, as {}", describe(self.kernel, other.root)),
            };
            let starter = match self.kernel.grid {
                [1, 1, 1] => actor.to_string(),
                _ => format!("{actor} of block {:?}", actor.block),
            };
            let message = format!("{root} is {used} while `{name}` may still be {using} {what}");
            let closes = |later: &Unfinished| later.actor == *actor && later.work.closes_group();
            let help = match work.is_copy_out() && !self.unfinished[at..].iter().any(closes) {
                true => format!("close its group with `commit_copies`, and {}", work.help(its_use)),
                false => work.help(its_use).to_owned(),
            };
            return Err(Diagnostic::error(codes::EVAL_UNFINISHED, message)
                .with_label(self.kernel.span_of(*inst).clone(), format!("{starter} starts it"))
                .with_help(help));
        }
        Ok(())
    }

    /// Whether the thread's phase has completed.
    pub(crate) fn wait(&mut self, thread: &Thread, inst: Inst, barrier: Value) -> Outcome<bool> {
        let id = BarrierId::of(thread, barrier);
        let waited = self.barrier(id).wait(thread.actor);
        match waited.map_err(|error| self.locate(error, Some(inst), thread.actor))? {
            Waited::Blocked => return Ok(false),
            Waited::Passed => {}
            Waited::PassedOnCopies => {
                self.finish(0, |s| s.barriers.contains(&id) && s.joint.is_none())?
            }
        }
        Ok(true)
    }

    pub(crate) fn wait_mma(&mut self, actor: Actor, pending: u32) -> Outcome {
        self.finish(pending, |started| started.actor == actor && started.work.is_register_mma())
    }

    pub(crate) fn wait_copy_out(
        &mut self,
        actor: Actor,
        pending: u32,
        reads_only: bool,
    ) -> Outcome {
        let mut covered = self.covered_copies(actor, pending).into_iter();
        if !reads_only {
            let due = self.unfinished.extract_if(.., |_| covered.next() == Some(true)).collect();
            return self.land_all(due);
        }
        let mut all = std::mem::take(&mut self.unfinished);
        for started in all.iter_mut().filter(|_| covered.next() == Some(true)) {
            if let Work::CopyOut { source, read: read @ None, .. } = &mut started.work {
                *read = Some(self.memory.read(source, self.site(started.inst, started.actor)));
            }
        }
        self.unfinished = all;
        Ok(())
    }

    /// For all unfinished work, whether it is in a group of copies out that the wait covers.
    fn covered_copies(&self, actor: Actor, pending: u32) -> Vec<bool> {
        // The groups closed from here on, by the thread and by each of its warps.
        let mut closed = [0; 5];
        let is_covered = |started: &Unfinished| {
            let is_of_a_warp = Actor { warp: None, ..started.actor } == actor;
            let is_own = started.actor == actor || pending == 0 && is_of_a_warp;
            is_own && started.work.is_copy_out() && {
                let closed = &mut closed[started.actor.warp.map_or(0, |warp| 1 + warp as usize)];
                *closed += u32::from(started.work.closes_group());
                *closed > pending
            }
        };
        let mut covered: Vec<_> = self.unfinished.iter().rev().map(is_covered).collect();
        covered.reverse();
        covered
    }

    /// Finishes the oldest MMAs and copies out if there are very many, as hardware is free to.
    pub(crate) fn finish_surplus(&mut self) -> Outcome {
        self.finish(MOST_PUT_OFF, |s| s.work.is_copy_out() || matches!(s.work, Work::Mma(_)))
    }

    /// Finishes what a block's threads wait for as they exit.
    pub(crate) fn finish_block(&mut self, block: BlockId) -> Outcome {
        self.finish(0, |s| {
            s.actor.block == block && (s.work.is_copy_out() || s.work.is_register_mma())
        })
    }

    /// That the block's cluster, which has ended, has waited for the rest.
    pub(crate) fn check_finished(&mut self, block: BlockId) -> Outcome {
        if self.options.allows_unfinished {
            self.unfinished.retain(|started| started.actor.block != block);
        }
        let Some(left) = self.unfinished.iter().find(|s| s.actor.block == block) else {
            return Ok(());
        };
        let message = match left.work {
            Work::Mma(_) => "the block ends while an MMA may still be writing its tensor memory",
            Work::Answer { .. } => "the block ends while an answer may still be on its way",
            Work::Dma(_) => "the block ends while a DMA may still be running",
            _ => "the block ends while a copy may still be writing its shared memory",
        };
        let error = Diagnostic::error(codes::EVAL_UNFINISHED, message)
            .with_help(left.work.help(Use::Write));
        Err(self.locate(error, Some(left.inst), left.actor))
    }

    /// Finishes the chosen work in order, except for the latest `pending` of it.
    pub(crate) fn finish(
        &mut self,
        pending: u32,
        is_chosen: impl Fn(&Unfinished) -> bool,
    ) -> Outcome {
        let count = self.unfinished.iter().filter(|started| is_chosen(started)).count();
        let chosen = self.unfinished.extract_if(.., |started| is_chosen(started));
        let due = chosen.take(count.saturating_sub(pending as usize)).collect();
        self.land_all(due)
    }

    fn land_all(&mut self, due: Vec<Unfinished>) -> Outcome {
        due.into_iter().try_for_each(|Unfinished { inst, actor, work, .. }| {
            self.land(self.site(inst, actor), work)
                .map_err(|error| self.locate(error, Some(inst), actor))
        })
    }

    fn land(&mut self, site: Site, work: Work) -> Outcome {
        match work {
            Work::CopyIn { source, target } | Work::Dma(Dma { source, target, .. }) => {
                let elements = self.memory.read(&source, site);
                self.memory.write(&target, &elements)?;
            }
            Work::Answer { elements, target } => self.memory.write(&target, &elements)?,
            Work::CopyOut { source, target, reduce, read, .. } => {
                let elements = read.unwrap_or_else(|| self.memory.read(&source, site));
                if let Op::CopyOut { rows: Some(_), .. } = self.kernel.op(site.inst) {
                    check_one_value_each(self.kernel, &target, &elements)?;
                }
                match reduce {
                    Some(op) => _ = self.combine(site, op, &target, &elements)?,
                    None => self.memory.write(&target, &elements)?,
                }
            }
            Work::EndOfGroup => {}
            Work::Mma(mma) => self.land_mma(site, &mma)?,
        }
        Ok(())
    }
}
