//! Writes the loop that a [`Plan`] describes.

use super::loads::Staged;
use super::peel;
use super::plan::{Factor, Plan, Product};
use super::steps::{Loop, Renaming, Varies, copy, renamed};
use super::sums::{self, Home, Sum};
use crate::analysis::root_of;
use crate::passes::Emitter;
use crate::{
    BinaryOp, CompareOp, Completion, EntitySet, Index, Inst, Kernel, Literal, Op, Shape, Space,
    Value,
};
use rustc_hash::FxHashMap;

/// What the new loops have that the caller must know of.
#[derive(Default)]
pub(super) struct Added {
    pub copies: EntitySet<Inst>,
    /// Of finished sums to shared memory.
    pub stores: Vec<Inst>,
}

/// What the new loop allocates.
struct Memory {
    rings: Vec<Value>,
    full: Option<Value>,
    accumulators: Vec<Value>,
    /// For the right factors that come from registers.
    buffers: FxHashMap<Inst, Value>,
}

impl Plan {
    /// Gives the loop's results.
    pub fn emit(&self, e: &mut Emitter, added: &mut Added) -> Vec<Value> {
        let Loop { start, end, ref init, may_be_empty, .. } = self.old;
        if !may_be_empty {
            return self.all_steps(e, added);
        }
        let (then, otherwise) = (e.kernel.add_region(), e.kernel.add_region());
        let values = self.all_steps(&mut e.inside(then), added);
        e.inside(then).push(Op::Yield { values });
        e.inside(otherwise).push(Op::Yield { values: init.clone() });
        let condition = e.compare(CompareOp::Lt, start, end);
        let branch = e.push(Op::If { condition, then, otherwise });
        e.kernel.results(branch).to_vec()
    }

    fn all_steps(&self, e: &mut Emitter, added: &mut Added) -> Vec<Value> {
        let mut first = self.old.at(self.old.start);
        peel::run(e, &self.old, &self.peeled.first, &mut first);
        // The sums' views are used before the loop now.
        let mut promises = self.peeled.rest.clone();
        promises.retain(|&inst| {
            matches!(*e.kernel.op(inst), Op::Promise { x, .. } if self.old.varies(x) == Varies::Never)
        });
        peel::run(e, &self.old, &promises, &mut first);
        let initial = |sum: &Sum| match sum.home {
            Home::Carried(position) => self.old.init[position],
            Home::Memory(view) => {
                self.old.recompute(e, &[view], &mut first);
                sums::take(e, renamed(&first, view))
            }
        };
        let initial: Vec<_> = self.sums.iter().map(initial).collect();

        // The scope frees the stages and the accumulators for what follows.
        let body = e.kernel.add_region();
        let values = self.pipelined(&mut e.inside(body), &initial, added);
        e.inside(body).push(Op::Yield { values });
        let scope = e.push(Op::Scope { body });
        let mut results = e.kernel.results(scope).to_vec();

        let finished = results.split_off(results.len() - self.sums.len());
        for (sum, value) in self.sums.iter().zip(finished) {
            match sum.home {
                Home::Carried(position) => results.insert(position, value),
                Home::Memory(view) => {
                    let (target, last) = (renamed(&first, view), sum.replaced.len() - 1);
                    let span = e.kernel.span_of(sum.replaced[last]).clone();
                    let store = e.kernel.push(e.region, Op::Store { target, value }, span);
                    let is_shared = e.kernel.ty(target).space() == Some(Space::Shared);
                    added.stores.extend(is_shared.then_some(store));
                }
            }
        }
        let index = self.old.last_index(e);
        peel::run(e, &self.old, &self.peeled.last, &mut self.old.at(index));
        results
    }

    /// Gives the tiles that are still carried, and then the sums.
    fn pipelined(&self, e: &mut Emitter, initial: &[Value], added: &mut Added) -> Vec<Value> {
        let memory = self.allocate(e);
        for slot in 0..self.stages.saturating_sub(1) {
            let at = e.index(slot);
            self.fetch(e, &memory, (self.old.start, slot), at, added);
        }
        for (&target, &value) in memory.accumulators.iter().zip(initial) {
            if !is_zero(e.kernel, value) {
                e.push(Op::Store { target, value });
            }
        }

        let mut results = match self.is_unrolled {
            true => self.in_laps(e, &memory, added),
            false => self.in_steps(e, &memory, added),
        };
        results.extend(memory.accumulators.iter().map(|&source| e.value(Op::Load { source })));
        results
    }

    fn in_steps(&self, e: &mut Emitter, memory: &Memory, added: &mut Added) -> Vec<Value> {
        let (&Loop { start, end, step, .. }, init) =
            (&self.old, self.still_carried(&self.old.init));
        let body = e.kernel.add_loop_body(&init);
        let params = e.kernel.region_params(body).to_vec();
        let mut renaming = self.old.at(params[0]);
        let carried = self.still_carried(&e.kernel.region_params(self.old.body)[1..]);
        renaming.extend(carried.into_iter().zip(params[1..].iter().copied()));

        let mut inner = e.inside(body);
        let [stride, stages] = [step, self.stages.max(1)].map(|it| inner.index(it));
        let distance = inner.binary(BinaryOp::Sub, params[0], start);
        let turn = inner.binary(BinaryOp::Div, distance, stride);
        let slot = inner.binary(BinaryOp::Rem, turn, stages);
        let values = self.step(&mut inner, memory, renaming, slot, added);
        inner.push(Op::Yield { values });
        let new = e.push(Op::For { start, end, step, init, body });
        e.kernel.results(new).to_vec()
    }

    /// A lap of the ring at a time. It carries nothing, and so gives nothing.
    fn in_laps(&self, e: &mut Emitter, memory: &Memory, added: &mut Added) -> Vec<Value> {
        let (&Loop { start, end, step, .. }, body) = (&self.old, e.kernel.add_loop_body(&[]));
        let (first, mut inner) = (e.kernel.region_params(body)[0], e.inside(body));
        for slot in 0..self.stages {
            let [distance, slot] = [slot * step, slot].map(|it| inner.index(it));
            let exists = self.has_step(&mut inner, first, distance);
            inner.when(exists, |e| {
                let renaming = self.old.at(e.binary(BinaryOp::Add, first, distance));
                self.step(e, memory, renaming, slot, added);
            });
        }
        e.push(Op::For { start, end, step: step * self.stages, init: Vec::new(), body });
        Vec::new()
    }

    fn still_carried(&self, values: &[Value]) -> Vec<Value> {
        let is_sum =
            |at| self.sums.iter().any(|sum| matches!(sum.home, Home::Carried(it) if it == at));
        (0..values.len()).filter(|&at| !is_sum(at)).map(|at| values[at]).collect()
    }

    fn allocate(&self, e: &mut Emitter) -> Memory {
        let ring = |it: &Staged| {
            let (mut array, span) = (e.kernel.array(it.tile).clone(), e.kernel.span_of(it.load));
            array.shape.insert(0, self.stages);
            let ring =
                e.kernel.push_value(e.region, Op::Smem { array, layout: None }, span.clone());
            let name = e.kernel.name_of(root_of(e.kernel, it.source)).unwrap_or_default();
            e.kernel.set_name(ring, &format!("{name}_stages"));
            ring
        };
        let rings: Vec<_> = self.loads.iter().map(ring).collect();
        let (count, arrivals) = (Some(self.stages), rings.len() as u32);
        let full = (arrivals > 0).then(|| e.value(Op::Barriers { count, arrivals }));
        let mut buffers = FxHashMap::default();
        for &dot in self.sums.iter().flat_map(|sum| &sum.dots) {
            if self.products[&dot].factors[1].is_none() {
                let array = e.kernel.array(e.kernel.op(dot).operands()[1]).clone();
                buffers.insert(dot, e.value(Op::Smem { array, layout: None }));
            }
        }
        let accumulators = self.sums.iter().map(|sum| accumulator_for(e, sum.dots[0])).collect();
        Memory { rings, full, accumulators, buffers }
    }

    /// In this form, the condition bounds the index for the code that it guards.
    fn has_step(&self, e: &mut Emitter, index: Value, distance: Value) -> Value {
        let limit = e.binary(BinaryOp::Sub, self.old.end, distance);
        e.compare(CompareOp::Lt, index, limit)
    }

    /// Starts the copies of the step that is `ahead` of the one at `index`, if there is such a step.
    fn fetch(
        &self,
        e: &mut Emitter,
        memory: &Memory,
        (index, ahead): (Value, u32),
        slot: Value,
        added: &mut Added,
    ) {
        let Some(full) = memory.full else { return };
        let distance = e.index(ahead * self.old.step);
        let exists = self.has_step(e, index, distance);
        e.when(exists, |e| {
            let mut step = self.old.at(e.binary(BinaryOp::Add, index, distance));
            let sources: Vec<_> = self.loads.iter().map(|it| it.source).collect();
            self.old.recompute(e, &sources, &mut step);
            let barrier = part(e, full, slot);
            for (staged, &ring) in self.loads.iter().zip(&memory.rings) {
                e.span = e.kernel.span_of(staged.load).clone();
                let (source, target) = (renamed(&step, staged.source), part(e, ring, slot));
                added.copies.insert(e.push(Op::CopyIn {
                    source,
                    target,
                    barrier,
                    completion: Completion::Arrival,
                    rows: None,
                    sharing: None,
                    predicate: None,
                }));
            }
        });
    }

    /// Gives what the step yields.
    fn step(
        &self,
        e: &mut Emitter,
        memory: &Memory,
        mut renaming: Renaming,
        slot: Value,
        added: &mut Added,
    ) -> Vec<Value> {
        let (index, stages) = (renaming[&self.old.index], e.index(self.stages.max(1)));
        // The stage that is free is the last step's.
        let mut refill = |e: &mut Emitter| {
            if memory.full.is_none() {
                return;
            }
            e.push(Op::WaitMma { pending: self.in_flight });
            if self.is_read_by_lanes {
                e.push(Op::CommitSmem);
            }
            let ahead = self.stages - 1;
            let later = e.index(ahead);
            let later = e.binary(BinaryOp::Add, slot, later);
            let free = e.binary(BinaryOp::Rem, later, stages);
            self.fetch(e, memory, (index, ahead), free, added);
        };

        if self.in_flight == 0 {
            refill(e);
        }
        if let Some(full) = memory.full {
            let barrier = part(e, full, slot);
            e.push(Op::Wait { barrier });
        }
        let stages: Vec<_> = memory.rings.iter().map(|&ring| part(e, ring, slot)).collect();
        for &inst in &self.peeled.rest {
            let (span, region) = (e.kernel.span_of(inst).clone(), e.region);
            let e = &mut Emitter { kernel: e.kernel, region, span };
            if let Some(at) = self.loads.iter().position(|it| it.load == inst) {
                renaming.insert(self.loads[at].tile, e.value(Op::Load { source: stages[at] }));
            } else if self.products.contains_key(&inst) {
                self.multiply(e, inst, memory, &stages, &mut renaming);
            } else if !matches!(e.kernel.op(inst), Op::Yield { .. })
                && !self.sums.iter().any(|sum| sum.replaced.contains(&inst))
            {
                copy(e, inst, &mut renaming);
            }
        }
        if self.in_flight > 0 {
            refill(e);
        }
        let yielded = self.still_carried(e.kernel.yields(self.old.body));
        yielded.into_iter().map(|value| renamed(&renaming, value)).collect()
    }

    fn multiply(
        &self,
        e: &mut Emitter,
        dot: Inst,
        memory: &Memory,
        stages: &[Value],
        renaming: &mut Renaming,
    ) {
        let Op::Dot { a, b, tf32, .. } = *e.kernel.op(dot) else { unreachable!("it is a `dot`") };
        let Product { factors, sum } = self.products[&dot];
        let [a, mut b] = [(a, factors[0]), (b, factors[1])].map(|(tile, factor)| match factor {
            None => renamed(renaming, tile),
            Some(Factor { load, is_transposed: false }) => stages[load],
            Some(Factor { load, is_transposed: true }) => {
                let permutation = Shape::from_slice(&[1, 0]);
                e.value(Op::Transpose { source: stages[load], permutation })
            }
        });
        if let Some(&target) = memory.buffers.get(&dot) {
            e.push(Op::WaitMma { pending: 0 });
            e.push(Op::Store { target, value: std::mem::replace(&mut b, target) });
            e.push(Op::CommitSmem);
        }
        let mma = |accumulator| Op::plain_mma(accumulator, [a, b], tf32);
        if let Some(sum) = sum {
            e.push(mma(memory.accumulators[sum]));
            return;
        }
        let body = e.kernel.add_region();
        let mut inner = e.inside(body);
        let source = accumulator_for(&mut inner, dot);
        inner.push(mma(source));
        let values = vec![inner.value(Op::Load { source })];
        inner.push(Op::Yield { values });
        renaming.insert(e.kernel.result(dot), e.value(Op::Scope { body }));
    }
}

fn accumulator_for(e: &mut Emitter, dot: Inst) -> Value {
    let array = e.kernel.array(e.kernel.result(dot)).clone();
    e.value(Op::Accumulator { array })
}

fn is_zero(kernel: &Kernel, value: Value) -> bool {
    let scalar = match kernel.defining_op(value) {
        Some(&Op::Splat { x, .. }) => x,
        _ => value,
    };
    kernel.literal(scalar).is_some_and(|it| it == Literal::new(it.dtype(), 0))
}

/// One position along the first axis of a ring, or of its barriers.
fn part(e: &mut Emitter, source: Value, slot: Value) -> Value {
    let (start, shape) = (e.index(0), e.kernel.ty(source).shape().to_vec());
    let rest = shape[1..].iter().map(|&size| Index::Range { start, size });
    e.value(Op::Slice { source, indices: std::iter::once(Index::At(slot)).chain(rest).collect() })
}
