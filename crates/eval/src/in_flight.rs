//! The queue of copies, DMAs and MMAs that have started and not yet taken effect.
//!
//! Each *lands*, all at once, at the wait that covers it. Until then, any use of its memory whose
//! outcome depends on how far it has got is a fault.

use crate::aliases::Aliases;
use crate::barrier::BarrierId;
use crate::dma::take_bytes;
use crate::grid::BlockId;
use crate::hazard::Use;
use crate::memory::Memory;
use crate::options::Options;
use crate::progress::Progress;
use crate::site::{Actor, Outcome, Site};
use crate::view::View;
use crate::work::Work;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Inst, Kernel, Value};

/// Each use of memory is compared with all unfinished work, so only this much of it is put off.
const MOST_PUT_OFF: u32 = 256;

pub(crate) struct InFlight<'a> {
    kernel: &'a Kernel,
    options: &'a Options,
    /// Oldest first.
    unfinished: Vec<Unfinished>,
}

struct Unfinished {
    inst: Inst,
    actor: Actor,
    work: Work,
    /// It lands when the current phase of any of these completes.
    barriers: Vec<BarrierId>,
    /// The collective that keeps it from landing, until every block has started its share.
    collective: Option<u64>,
}

/// Work that a wait has taken from the queue, oldest first.
#[must_use]
#[derive(Default)]
pub(crate) struct Due(Vec<Unfinished>);

impl Due {
    /// A fault is reported at the operation that started the work.
    pub fn land(self, kernel: &Kernel, memory: &mut Memory, progress: &Progress) -> Outcome {
        self.0.into_iter().try_for_each(|Unfinished { inst, actor, work, .. }| {
            let site = progress.site(inst, actor);
            work.land(kernel, site, memory).map_err(|error| site.locate(kernel, error))
        })
    }
}

impl<'a> InFlight<'a> {
    pub fn new(kernel: &'a Kernel, options: &'a Options) -> Self {
        InFlight { kernel, options, unfinished: Vec::new() }
    }

    /// Starts work that completes on no barrier, or on none yet.
    pub fn start(&mut self, memory: &Memory, site: Site, work: Work) -> Outcome {
        self.push(memory, site, work, Vec::new(), None)
    }

    /// Starts work that lands with the barrier's current phase. It may be a share of a collective.
    pub fn start_on(
        &mut self,
        memory: &Memory,
        site: Site,
        work: Work,
        barrier: BarrierId,
        collective: Option<u64>,
    ) -> Outcome {
        self.push(memory, site, work, vec![barrier], collective)
    }

    fn push(
        &mut self,
        memory: &Memory,
        Site { inst, actor, .. }: Site,
        work: Work,
        barriers: Vec<BarrierId>,
        collective: Option<u64>,
    ) -> Outcome {
        for (view, wanted) in work.uses() {
            memory.check_made(actor, view)?;
            let is_in_order = |starter: Actor, earlier: &Work, its_use| {
                starter == actor && earlier.stays_ahead_of(&work, [its_use, wanted])
            };
            self.find_hazard(memory.aliases(), view, wanted, is_in_order)?;
        }
        self.unfinished.push(Unfinished { inst, actor, work, barriers, collective });
        Ok(())
    }

    /// Lets the shares of a collective land, now that every block has started its own.
    pub fn release(&mut self, collective: u64) {
        for started in &mut self.unfinished {
            started.collective.take_if(|id| *id == collective);
        }
    }

    /// Makes the actor's MMAs and copies into tensor memory land with the barrier's current phase, if they
    /// work for that many blocks.
    pub fn commit_mmas(&mut self, actor: Actor, blocks: usize, barrier: BarrierId) {
        for started in self.unfinished.iter_mut().filter(|started| started.actor == actor) {
            if started.work.tensor_memory_blocks() == Some(blocks) {
                started.barriers.push(barrier);
            }
        }
    }

    pub fn check_load(&self, memory: &Memory, actor: Actor, view: &View) -> Outcome {
        match self.options.allows_loads_during_copies {
            true => memory.check_made(actor, view),
            false => self.check_use(memory, actor, view, Use::Read),
        }
    }

    /// That the memory has been made, and that nothing in flight conflicts with this use of it.
    pub fn check_use(&self, memory: &Memory, actor: Actor, view: &View, wanted: Use) -> Outcome {
        memory.check_made(actor, view)?;
        self.check_hazards(memory.aliases(), view, wanted)
    }

    /// That nothing in flight conflicts with this use.
    pub fn check_hazards(&self, aliases: &Aliases, view: &View, wanted: Use) -> Outcome {
        self.find_hazard(aliases, view, wanted, |_, _, _| false)
    }

    /// Refuses a use of memory whose outcome depends on how far a copy or an MMA has got.
    fn find_hazard(
        &self,
        aliases: &Aliases,
        view: &View,
        wanted: Use,
        is_in_order: impl Fn(Actor, &Work, Use) -> bool,
    ) -> Outcome {
        for (at, Unfinished { inst, actor, work, .. }) in self.unfinished.iter().enumerate() {
            let conflicts = |&(other, its_use): &(&View, Use)| {
                wanted.conflicts_with(its_use)
                    && !is_in_order(*actor, work, its_use)
                    && aliases.overlap(view, other)
            };
            let Some((other, its_use)) = work.uses().into_iter().find(conflicts) else { continue };
            let used = if wanted == Use::Read { "read" } else { "written" };
            let using = if its_use == Use::Read { "reading" } else { "writing" };
            let (root, name) = (describe(self.kernel, view.root), self.kernel.op(*inst).name());
            let what = match other.root == view.root {
                true => "it".to_owned(),
                false => format!("its bytes, as {}", describe(self.kernel, other.root)),
            };
            let starter = match self.kernel.grid {
                [1, 1, 1] if self.kernel.devices == 1 => actor.to_string(),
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

    /// What lands as the barrier's phase completes.
    pub fn complete_phase(&mut self, barrier: BarrierId) -> Due {
        self.take(0, |s| s.barriers.contains(&barrier) && s.collective.is_none())
    }

    pub fn wait_mma(&mut self, actor: Actor, pending: u32) -> Due {
        self.take(pending, |started| started.actor == actor && started.work.is_register_mma())
    }

    /// How many MMAs have started since the latest into `accumulator`, if that one is unfinished.
    pub fn mmas_since_update(&self, actor: Actor, accumulator: Value) -> Option<u32> {
        let own = self.unfinished.iter().rev().filter(|started| started.actor == actor);
        let mut sums = own.filter_map(|started| match &started.work {
            Work::Mma(mma) if !mma.is_in_tensor_memory() => Some(mma.accumulator()),
            _ => None,
        });
        sums.position(|sum| sum == accumulator).map(|later| later as u32)
    }

    /// A semaphore counts only bytes, so none of its DMAs lands until all have been waited for.
    pub fn wait_dma(&mut self, semaphore: BarrierId, bytes: u64) -> Outcome<Due> {
        let dmas = self.unfinished.iter_mut().filter_map(|started| match &mut started.work {
            Work::Dma(dma) if dma.signals(semaphore) => Some(dma),
            _ => None,
        });
        Ok(match take_bytes(dmas, bytes)? {
            true => self.take(0, |s| matches!(&s.work, Work::Dma(dma) if dma.signals(semaphore))),
            false => Due::default(),
        })
    }

    pub fn wait_copy_out(&mut self, actor: Actor, pending: u32) -> Due {
        let mut covered = self.covered_copies(actor, pending).into_iter();
        Due(self.unfinished.extract_if(.., |_| covered.next() == Some(true)).collect())
    }

    /// The covered copies read their sources, and stay in flight.
    pub fn wait_copy_out_reads(
        &mut self,
        actor: Actor,
        pending: u32,
        memory: &mut Memory,
        progress: &Progress,
    ) {
        let mut covered = self.covered_copies(actor, pending).into_iter();
        for started in self.unfinished.iter_mut().filter(|_| covered.next() == Some(true)) {
            if let Work::CopyOut { source, read: read @ None, .. } = &mut started.work {
                *read = Some(memory.read(source, progress.site(started.inst, started.actor)));
            }
        }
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
    pub fn finish_surplus(&mut self) -> Due {
        self.take(MOST_PUT_OFF, |s| {
            s.work.is_copy_out() || matches!(s.work, Work::Mma(_) | Work::CopyToTmem(_))
        })
    }

    /// Finishes what a block's threads wait for as they exit.
    pub fn finish_block(&mut self, block: BlockId) -> Due {
        self.take(0, |s| {
            s.actor.block == block && (s.work.is_copy_out() || s.work.is_register_mma())
        })
    }

    /// That the block's cluster, which has ended, has waited for the rest.
    pub fn check_finished(&mut self, block: BlockId, progress: &Progress) -> Outcome {
        if self.options.allows_unfinished {
            self.unfinished.retain(|started| started.actor.block != block);
        }
        let Some(left) = self.unfinished.iter().find(|s| s.actor.block == block) else {
            return Ok(());
        };
        let message = match left.work {
            Work::Mma(_) => "the block ends while an MMA may still be writing its tensor memory",
            Work::CopyToTmem(_) => {
                "the block ends while a copy may still be writing its tensor memory"
            }
            Work::Answer { .. } => "the block ends while an answer may still be on its way",
            Work::Dma(_) => "the block ends while a DMA may still be running",
            _ => "the block ends while a copy may still be writing its shared memory",
        };
        let error = Diagnostic::error(codes::EVAL_UNFINISHED, message)
            .with_help(left.work.help(Use::Write));
        Err(progress.locate(error, Some(left.inst), left.actor))
    }

    /// Takes the chosen work in order, except for the latest `pending` of it.
    fn take(&mut self, pending: u32, is_chosen: impl Fn(&Unfinished) -> bool) -> Due {
        let count = self.unfinished.iter().filter(|started| is_chosen(started)).count();
        let chosen = self.unfinished.extract_if(.., |started| is_chosen(started));
        Due(chosen.take(count.saturating_sub(pending as usize)).collect())
    }
}
