//! A loop whose values can be computed for any of its steps.

use crate::analysis::{Facts, root_of};
use crate::passes::Emitter;
use crate::{BinaryOp, EntitySet, Inst, Kernel, Op, Region, Value};
use rustc_hash::FxHashMap;

/// Within these, a bound can be moved back by some steps without overflow.
const LONGEST_STEP: u32 = 1 << 24;
const LEAST_START: i64 = -1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Varies {
    Never,
    WithIndex,
    /// With what earlier steps have done.
    WithState,
}

/// What stands for each of a loop's values.
pub(super) type Renaming = FxHashMap<Value, Value>;

pub(super) struct Loop {
    pub start: Value,
    pub end: Value,
    pub step: u32,
    pub init: Vec<Value>,
    pub body: Region,
    pub index: Value,
    pub most_steps: u32,
    pub may_be_empty: bool,
    varies: FxHashMap<Value, Varies>,
}

impl Loop {
    /// `None` if it has one step at most, or if the distance between its bounds may overflow.
    pub fn of(kernel: &Kernel, facts: &Facts, inst: Inst) -> Option<Loop> {
        let Op::For { start, end, step, ref init, body } = *kernel.op(inst) else { return None };
        let (first, last) = (facts.get(kernel, start), facts.get(kernel, end));
        let distance = i32::try_from(last.max - first.min).ok()?;
        let most_steps = u32::try_from(distance).ok()?.div_ceil(step);
        let (&index, carried) = kernel.region_params(body).split_first()?;
        let state = carried.iter().map(|&value| (value, Varies::WithState));
        let mut this = Loop {
            start,
            end,
            step,
            init: init.clone(),
            body,
            index,
            most_steps,
            may_be_empty: first.max >= last.min,
            varies: state.chain([(index, Varies::WithIndex)]).collect(),
        };
        for &inst in kernel.insts(body) {
            let operands = kernel.op(inst).operands().into_iter().map(|it| this.varies(it));
            let varies = match is_repeatable(kernel, inst) {
                true => operands.max().unwrap_or(Varies::Never),
                false => Varies::WithState,
            };
            this.varies.extend(kernel.results(inst).iter().map(|&result| (result, varies)));
        }
        (most_steps > 1 && step <= LONGEST_STEP && first.min >= LEAST_START).then_some(this)
    }

    pub fn varies(&self, value: Value) -> Varies {
        self.varies.get(&value).copied().unwrap_or(Varies::Never)
    }

    /// A renaming that knows only the index.
    pub fn at(&self, index: Value) -> Renaming {
        Renaming::from_iter([(self.index, index)])
    }

    /// Adds these values to the renaming of a step. None may vary with state.
    pub fn recompute(&self, e: &mut Emitter, wanted: &[Value], step: &mut Renaming) {
        let mut needed: EntitySet<Value> = EntitySet::new();
        needed.extend(wanted.iter().copied());
        let mut insts = Vec::new();
        for &inst in e.kernel.insts(self.body).iter().rev() {
            if e.kernel
                .results(inst)
                .iter()
                .any(|it| needed.contains(*it) && !step.contains_key(it))
            {
                needed.extend(e.kernel.op(inst).operands());
                insts.push(inst);
            }
        }
        insts.into_iter().rev().for_each(|inst| copy(e, inst, step));
    }

    /// The index of the last step, of a loop that has one.
    pub fn last_index(&self, e: &mut Emitter) -> Value {
        let (one, step) = (e.index(1), e.index(self.step));
        let highest = e.binary(BinaryOp::Sub, self.end, one);
        let distance = e.binary(BinaryOp::Sub, highest, self.start);
        let excess = e.binary(BinaryOp::Rem, distance, step);
        e.binary(BinaryOp::Sub, highest, excess)
    }
}

/// Whether it gives the same result wherever it runs, and does nothing else.
pub(super) fn is_repeatable(kernel: &Kernel, inst: Inst) -> bool {
    match *kernel.op(inst) {
        Op::Load { source } => is_input(kernel, source),
        Op::Alias { .. } | Op::TmemAlias { .. } => false,
        ref op => op.is_pure(),
    }
}

pub(super) fn is_input(kernel: &Kernel, view: Value) -> bool {
    kernel.is_input(root_of(kernel, view))
}

pub(super) fn renamed(renaming: &Renaming, value: Value) -> Value {
    renaming.get(&value).copied().unwrap_or(value)
}

/// Appends a copy of an operation and of its regions, and adds its results to the renaming.
pub(super) fn copy(e: &mut Emitter, inst: Inst, renaming: &mut Renaming) {
    let mut op = e.kernel.op(inst).clone();
    op.map_operands(|value| renamed(renaming, value));
    op.map_regions(|old| {
        let params = e.kernel.region_params(old).to_vec();
        let types: Vec<_> = params.iter().map(|&param| e.kernel.ty(param).clone()).collect();
        let new = e.kernel.add_region_with(types);
        renaming.extend(params.into_iter().zip(e.kernel.region_params(new).iter().copied()));
        for inner in e.kernel.insts(old).to_vec() {
            copy(&mut e.inside(new), inner, renaming);
        }
        new
    });
    let new = e.kernel.push(e.region, op, e.kernel.span_of(inst).clone());
    for (old, new) in
        e.kernel.results(inst).to_vec().into_iter().zip(e.kernel.results(new).to_vec())
    {
        if let Some(name) = e.kernel.name_of(old).map(str::to_owned) {
            e.kernel.set_name(new, &name);
        }
        renaming.insert(old, new);
    }
}

/// An operation, and those in its regions.
pub(super) fn with_nested(kernel: &Kernel, inst: Inst) -> impl Iterator<Item = Inst> {
    let regions = kernel.op(inst).regions().into_iter();
    std::iter::once(inst).chain(regions.flat_map(|region| kernel.walk_region(region)))
}

/// Each use of a value by the operation or within it.
pub(super) fn uses(kernel: &Kernel, inst: Inst) -> impl Iterator<Item = Value> {
    with_nested(kernel, inst).flat_map(|inner| kernel.op(inner).operands())
}

/// How often some operations use each value.
pub(super) struct UseCounts(FxHashMap<Value, u32>);

impl UseCounts {
    pub fn of(kernel: &Kernel, insts: &[Inst]) -> UseCounts {
        let mut counts = FxHashMap::default();
        for value in insts.iter().flat_map(|&inst| uses(kernel, inst)) {
            *counts.entry(value).or_default() += 1;
        }
        UseCounts(counts)
    }

    pub fn get(&self, value: Value) -> u32 {
        self.0.get(&value).copied().unwrap_or(0)
    }
}
