//! The counts of a TPU's regular semaphores, and in a mesh those of its DMA semaphores too.

use crate::barrier::BarrierId;
use crate::grid::BlockId;
use crate::history::History;
use crate::memory::Memory;
use crate::site::{Outcome, Site, whereabouts};
use crate::tile::coordinates;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Access, Definition, EntityRef, Kernel, Op, Value};
use std::collections::BTreeMap;

pub(crate) struct Semaphores<'a> {
    kernel: &'a Kernel,
    /// The one that stands for every `barrier_semaphore`.
    barrier: Option<Value>,
    counts: BTreeMap<BarrierId, Count>,
    /// For each block's passed semaphores, their parameter.
    passed: BTreeMap<(BlockId, Value), View>,
    /// For each vector subcore, at how many barriers it has arrived, and whether it waits at the last.
    arrivals: BTreeMap<BlockId, (i64, bool)>,
}

#[derive(Default)]
struct Count {
    /// What an earlier kernel has left. It is taken off `taken`.
    at_entry: i64,
    added: i64,
    taken: i64,
    last_signal: Option<Site>,
    last_wait: Option<Site>,
}

impl<'a> Semaphores<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let barrier = kernel.first_barrier_semaphore().map(|inst| kernel.result(inst));
        Semaphores {
            kernel,
            barrier,
            counts: BTreeMap::new(),
            passed: BTreeMap::new(),
            arrivals: BTreeMap::new(),
        }
    }

    pub fn barrier(&self) -> View {
        View::whole(self.barrier.expect("the kernel has one"), &[], false)
    }

    fn is_barrier(&self, id: BarrierId) -> bool {
        self.barrier == Some(id.root)
    }

    /// Whether it is there before its device has entered the kernel.
    pub fn exists_before_entry(&self, id: BarrierId) -> bool {
        self.is_barrier(id) || self.passed_as(id).is_some_and(|access| access != Access::Out)
    }

    fn passed_as(&self, id: BarrierId) -> Option<Access> {
        let &Op::PassedSemaphores { source, .. } = self.kernel.defining_op(id.root)? else {
            return None;
        };
        let Definition::Param(index) = self.kernel.definition(source) else { return None };
        Some(self.kernel.params()[index].access)
    }

    /// Takes the counts of passed semaphores from their parameter, in a block's first step.
    pub fn receive(&mut self, site: Site, root: Value, param: &View, memory: &mut Memory) {
        let first = BarrierId { block: site.actor.block, root, position: 0 };
        if self.passed.insert((first.block, root), param.copy()).is_some()
            || self.passed_as(first) == Some(Access::Out)
        {
            return;
        }
        for (position, held) in memory.read(param, site).into_iter().enumerate() {
            let count = self.counts.entry(BarrierId { position, ..first }).or_default();
            count.at_entry = (held.bits as i32).into();
            count.taken -= count.at_entry;
        }
    }

    /// Leaves their counts there for the next kernel.
    pub fn pass_on(&self, memory: &mut Memory) -> Outcome {
        for (&(block, root), param) in &self.passed {
            let id = |position| BarrierId { block, root, position };
            if self.passed_as(id(0)) != Some(Access::In) {
                let positions = 0..self.kernel.array(root).elements() as usize;
                let counts = positions.map(|at| u64::from(self.held(id(at)) as u32).into());
                memory.write(param, &Vec::from_iter(counts))?;
            }
        }
        Ok(())
    }

    /// Arrives at a `subcore_barrier`, unless it has already, and says whether all the subcores have.
    pub fn meet(&mut self, site: Site, mut history: Option<&mut History>) -> bool {
        let own = site.actor.block;
        let subcores = (0..self.kernel.grid[1]).map(|index| own.subcore(index));
        // To the history it is a semaphore that each subcore signals for all. No array has this position.
        let id = |block| BarrierId { block, root: Value::new(0), position: usize::MAX };
        let (count, waits) = self.arrivals.entry(own).or_default();
        if !std::mem::replace(waits, true) {
            *count += 1;
            history.iter_mut().for_each(|it| it.signal(site, subcores.clone().map(id), 1));
        }
        let count = *count;
        if self.absent_subcores(own).next().is_some() {
            return false;
        }
        self.arrivals.insert(own, (count, false));
        history.into_iter().for_each(|it| it.wait(id(own), count * subcores.len() as i64, false));
        true
    }

    /// Those that haven't come to the barrier at which this one waits.
    pub fn absent_subcores(&self, block: BlockId) -> impl Iterator<Item = u32> {
        let arrived = |block| self.arrivals.get(&block).map_or(0, |&(count, _)| count);
        (0..self.kernel.grid[1])
            .filter(move |&index| arrived(block.subcore(index)) < arrived(block))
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
            history.wait(id, total, count.added == count.taken);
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
        let is_left = match self.passed_as(id) {
            Some(Access::In) => held != 0 && held != count.at_entry,
            Some(_) => false,
            None => held != 0,
        };
        let Some(last) = count.last_signal.or(count.last_wait).filter(|_| is_left) else {
            return Ok(());
        };
        let who = |block: BlockId| match kernel.is_mesh() {
            true => block.as_core(kernel),
            false => format!("block {block:?}"),
        };
        let (owner, sender) = (who(id.block), who(last.actor.block));
        let message = format!("{owner} ends while {} holds {held}, and not 0", self.name(id));
        let (label, help) = match kernel.op(last.inst) {
            Op::Dma { .. } | Op::IndexedDma(_) => (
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
        if self.passed_as(id).is_some() {
            error = error.with_note("a later kernel gets its count only if it is an output too");
        }
        if id.block != last.actor.block {
            error = error.with_note(format!("{owner} may have left before all of that reaches it"));
        }
        Err(error)
    }
}
