//! Takes one cluster's warps through a plan.
//!
//! Warps run one after another, each to its end, unless they pass values through shared memory: then
//! they wait at their barriers. A branch on an unknown value goes straight to where its sides meet, so
//! neither side is counted, and a loop that polls ends at once.

use super::counts::{Counts, Footprint};
use super::event::{Event, Sync, Trace};
use super::gpu::QUARTERS;
use super::model::Memory;
use super::model::Model;
use super::plan::{Plan, Step};
use super::slice::{Goal, may_take_ticket};
use super::tally::Tally;
use super::values::Values;
use crate::lanes::{self, ALL, Mask, Row};
use crate::program::{Op, Pc, Space};
use crate::words::Who;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smalti_diag::{Diagnostic, codes};

/// How often a walk asks whether to stop, in steps.
const BETWEEN_QUESTIONS: u64 = 1 << 20;

pub enum Stop {
    /// An address or a branch depends on this buffer, which the caller withheld.
    Needs {
        buffer: usize,
        pc: Pc,
    },
    Failed(Diagnostic),
}

pub struct Walked {
    pub counts: Counts,
    /// The instructions that the first warp of each warpgroup ran. Clusters that agree in it are alike.
    pub length: u64,
    /// For each warp, if they were asked for.
    pub traces: Vec<Trace>,
}

#[derive(Clone, Copy)]
struct Path {
    step: u32,
    lanes: Mask,
}

struct Warp<'a> {
    values: Values<'a>,
    /// The one that is furthest back is last, and runs first, so that lanes meet again.
    paths: SmallVec<[Path; 2]>,
    awaited: Option<Sync>,
}

pub struct Walker<'a> {
    model: &'a Model<'a>,
    plan: &'a Plan<'a>,
    warps: Vec<Warp<'a>>,
    pub tally: Tally<'a>,
    /// How often each step has run in this cluster.
    runs: Vec<u64>,
    length: u64,
    /// For each basic block whose branch was unknown, the steps that it skipped.
    skipped: FxHashMap<usize, Vec<&'a Step<'a>>>,
    cluster: u32,
    is_hoping: bool,
    /// In all of its walks, and before this one.
    pub steps: u64,
    steps_before: u64,
    next_question: u64,
}

impl<'a> Walker<'a> {
    pub fn new(model: &'a Model<'a>, plan: &'a Plan<'a>) -> Walker<'a> {
        let warp =
            |_| Warp { values: Values::new(model.setup), paths: SmallVec::new(), awaited: None };
        Walker {
            model,
            plan,
            warps: (0..model.setup.warps_per_cluster()).map(warp).collect(),
            tally: Tally::new(model, plan),
            runs: vec![0; plan.steps.len()],
            length: 0,
            skipped: FxHashMap::default(),
            cluster: 0,
            is_hoping: false,
            steps: 0,
            steps_before: 0,
            next_question: 0,
        }
    }

    /// A walker that takes each `if` whose condition is unknown, for a kernel in which an atomic's
    /// result decides something. The block that draws the last ticket does more, and ends last.
    pub fn hoping(model: &'a Model<'a>, plan: &'a Plan<'a>) -> Option<Walker<'a>> {
        let is_unknown_ticket = |step: &Step| {
            step.is_needed
                && matches!(step.instr.op, Op::Atomic(..))
                && !may_take_ticket(model.setup.program, &model.flow, step.pc)
        };
        let walker = || Walker { is_hoping: true, ..Walker::new(model, plan) };
        plan.steps.iter().any(is_unknown_ticket).then(walker)
    }

    pub fn footprint(&self) -> &Footprint {
        &self.tally.footprint
    }

    fn leads_warpgroup(&self, warp: usize) -> bool {
        (warp % self.model.setup.warps_per_block).is_multiple_of(4)
    }

    pub fn walk(&mut self, cluster: u32, is_traced: bool) -> Result<Walked, Stop> {
        let setup = self.model.setup;
        (self.cluster, self.length, self.steps_before) = (cluster, 0, self.steps);
        self.tally.start(is_traced);
        let is_walked =
            |&warp: &usize| self.plan.goal == Goal::Counts || self.leads_warpgroup(warp);
        let mut running: Vec<_> = (0..self.warps.len()).filter(is_walked).collect();
        for &index in &running {
            let (warp, first) = (&mut self.warps[index], index % setup.warps_per_block * 32);
            warp.values.start(setup, cluster, index);
            warp.paths =
                [Path { step: 0, lanes: ALL >> (32 - (setup.threads - first).min(32)) }][..].into();
        }
        let mut turn = 0;
        while !running.is_empty() {
            let before = self.steps;
            for &warp in &running {
                self.resume(warp)?;
            }
            running.retain(|&warp| !self.warps[warp].paths.is_empty());
            // The arrivals that they wait for were skipped, or the kernel hangs.
            if self.steps == before && !running.is_empty() {
                turn += 1;
                self.warps[running[turn % running.len()]].awaited = None;
            }
        }
        let mut counts = self.tally.counts;
        for (step, runs) in self.plan.steps.iter().zip(&mut self.runs) {
            let (work, runs) = (
                step.stretch.unwrap_or_default().work,
                std::mem::take(runs) as f64 / QUARTERS as f64,
            );
            counts.issue += runs * f64::from(work.least_issue);
            counts.special += runs * f64::from(work.least_special);
            counts.tensor += runs * f64::from(work.tensor);
        }
        Ok(Walked { counts, length: self.length, traces: std::mem::take(&mut self.tally.traces) })
    }

    /// Runs a warp until it waits or exits.
    fn resume(&mut self, index: usize) -> Result<(), Stop> {
        let warp = &mut self.warps[index];
        warp.awaited = warp.awaited.filter(|&sync| self.tally.must_wait(index, sync));
        while self.warps[index].awaited.is_none()
            && let Some(path) = self.warps[index].paths.pop()
        {
            self.run(index, path)?;
            if self.steps >= self.next_question {
                self.ask_whether_to_stop(index, path)?;
            }
            let paths = &mut self.warps[index].paths;
            if paths.len() > 1 {
                paths.sort_unstable_by_key(|path| std::cmp::Reverse(path.step));
                paths.dedup_by(|later, earlier| {
                    earlier.lanes |= if later.step == earlier.step { later.lanes } else { 0 };
                    later.step == earlier.step
                });
            } else if paths.is_empty() {
                self.tally.sync(index, Sync::Exit);
            }
        }
        Ok(())
    }

    /// Runs a path until it branches, waits or meets another, and leaves the paths that follow it.
    fn run(&mut self, index: usize, Path { step: first, lanes: all }: Path) -> Result<(), Stop> {
        let (plan, is_measured) = (self.plan, self.leads_warpgroup(index));
        let meeting = self.warps[index].paths.last().map_or(u32::MAX, |path| path.step);
        for (at, step) in (first..).zip(&plan.steps[first as usize..]) {
            let warp = &mut self.warps[index];
            if at == meeting || warp.awaited.is_some() {
                warp.paths.push(Path { step: at, lanes: all });
                break;
            }
            self.steps += 1;
            if let Some(stretch) = &step.stretch {
                self.runs[at as usize] += 1;
                self.length += if is_measured { stretch.instructions.into() } else { 0 };
                self.tally.record(index, Event::Stretch(at));
            }
            if !step.is_needed && step.counted.is_none() {
                continue;
            }
            let values = &mut warp.values;
            let (results, sources) = step.operands.split_at(step.instr.results.into());
            let (mut lanes, mut unsure) = (all, 0);
            if let Some((guard, flip)) = step.instr.guard {
                unsure = all & values.unknown(&[guard]);
                lanes &= (values.registers.predicate(guard) ^ flip) & !unsure;
            }
            match (&step.instr.op, step.counted) {
                (Op::Branch(_) | Op::BranchTable(_) | Op::Exit | Op::Trap, _) => {
                    let unsure = unsure | lanes & values.unknown(sources);
                    return self.branch(
                        index,
                        at,
                        [all & !lanes & !unsure, lanes & !unsure, unsure],
                    );
                }
                (_, Some(counted)) => {
                    unsure |= lanes & values.unknown(self.tally.deciding(step, counted));
                    if unsure != 0 {
                        self.tally.leave_out(step.pc)?;
                    }
                    warp.awaited =
                        self.tally.count(index, at, values, [lanes & !unsure, unsure])?;
                }
                (Op::Load(transfer), None) => {
                    self.tally.load(values, *transfer, step.operands, lanes)
                }
                _ if lanes == 0 => {}
                (op, None) => values.compute(op, step.operands, results.len(), lanes),
            }
            if unsure != 0 {
                values.wrote(results, unsure, ALL);
            } else if step.is_needed && index == 0 {
                self.take_ticket(step, lanes);
            }
        }
        Ok(())
    }

    /// If one lane of the first warp starts by adding 1 to the first word that the launch clears, it gets
    /// the number of clusters that started before its own. They start in the order of the grid.
    fn take_ticket(&mut self, step: &Step, lanes: Mask) {
        let (model, values) = (self.model, &mut self.warps[0].values);
        let Op::Atomic(transfer, _) = step.instr.op else { return };
        if !may_take_ticket(model.setup.program, &model.flow, step.pc)
            || model.setup.blocks_per_cluster > 1
            || lanes.count_ones() != 1
        {
            return;
        }
        let ((result, sources), lane) = (step.operands.split_at(1), lanes::first(lanes));
        let address = values.registers.wide(sources, lane).wrapping_add(transfer.offset as u64);
        let is_counter = matches!(model.memory(Space::Global, address), Memory::Array(array, 0)
            if model.setup.arrays[array].cleared_bytes > 0);
        if values.unknown(sources) & lanes == 0 && is_counter && values.word(sources[2], lane) == 1
        {
            values.registers.set(result[0], lanes, &Row::splat(self.cluster));
            values.wrote(result, lanes, 0);
        }
    }

    /// Sends on the lanes that pass a branch, those that take it, and those that may do either.
    fn branch(
        &mut self,
        index: usize,
        at: u32,
        [passing, taking, unsure]: [Mask; 3],
    ) -> Result<(), Stop> {
        let (plan, flow, warp) = (self.plan, &self.model.flow, &mut self.warps[index]);
        let step = &plan.steps[at as usize];
        let block = flow.block_of(step.pc);
        let is_if = matches!(step.instr.op, Op::Branch(to) if to > step.pc && flow.joins[block] == Some(flow.block_of(to)));
        let [passing, unsure] =
            if self.is_hoping && is_if { [passing | unsure, 0] } else { [passing, unsure] };
        let mut go = |step: u32, lanes: Mask| {
            warp.paths.extend((lanes != 0).then_some(Path { step, lanes }))
        };
        let start_of = |pc: Pc| plan.blocks[flow.block_of(pc)].start;
        go(at + 1, passing);
        match &step.instr.op {
            &Op::Branch(target) if taking != 0 => go(start_of(target), taking),
            Op::BranchTable(targets) => {
                for lane in lanes::each(taking) {
                    let target = targets.get(warp.values.word(step.operands[0], lane) as usize);
                    target.into_iter().for_each(|&pc| go(start_of(pc), 1 << lane));
                }
            }
            _ => {}
        }
        if unsure == 0 {
            return Ok(());
        }
        flow.joins[block].into_iter().for_each(|join| go(plan.blocks[join].start, unsure));
        let skipped = self.skipped.entry(block).or_insert_with(|| {
            let steps = flow.between(block).into_iter().flat_map(|it| plan.blocks[it].clone());
            steps.map(|it| &plan.steps[it as usize]).collect()
        });
        for step in skipped.iter().filter(|it| it.is_needed) {
            warp.values.wrote(&step.operands[..step.instr.results.into()], unsure, ALL);
        }
        if plan.reads_shared && skipped.iter().any(|it| matches!(it.instr.op, Op::Store(_))) {
            self.tally.forget_shared(index);
        }
        self.tally.leave_out(step.pc)
    }

    fn ask_whether_to_stop(&mut self, warp: usize, path: Path) -> Result<(), Stop> {
        let setup = self.model.setup;
        self.next_question = self.steps + BETWEEN_QUESTIONS;
        if setup.options.is_cancelled.as_ref().is_some_and(|it| it()) {
            let error = Diagnostic::error(codes::INTERRUPTED, "the count was interrupted");
            return Err(Stop::Failed(
                error.with_help("run it again, with smaller arrays if it took too long"),
            ));
        }
        let limit = setup.options.step_limit.saturating_mul(setup.blocks_per_cluster as u64);
        if self.steps - self.steps_before <= limit {
            return Ok(());
        }
        let who = Who {
            cluster: self.cluster,
            warp,
            lanes: path.lanes,
            pc: self.plan.steps[path.step as usize].pc,
        };
        let message = format!("a block is still running after {limit} instructions were counted");
        let help = "look for a loop that never ends, or count a smaller problem";
        Err(Stop::Failed(setup.fault(codes::STEP_LIMIT, who, message, help)))
    }
}
