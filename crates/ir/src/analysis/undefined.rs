//! Which tiles may hold an undefined element. It errs towards saying that one may.

use super::{Facts, View};
use crate::{BinaryOp, EntitySet, Inst, Kernel, Op, Value};

/// `view_of` describes a reference.
pub fn maybe_undefined(kernel: &Kernel, view_of: impl Fn(Value) -> View) -> EntitySet<Value> {
    let (facts, mut found) = (Facts::of(kernel), EntitySet::new());
    for inst in kernel.walk().filter(|&inst| is_origin(kernel, &facts, &view_of, inst)) {
        found.extend(kernel.results(inst).iter().copied());
    }
    let flows: Vec<_> = kernel.walk().flat_map(|inst| flows(kernel, inst)).collect();
    // Only loops flow backwards, so this takes few rounds.
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for &(from, to) in &flows {
            has_grown |= found.contains(from) && found.insert(to);
        }
    }
    found
}

fn is_origin(kernel: &Kernel, facts: &Facts, view_of: &impl Fn(Value) -> View, inst: Inst) -> bool {
    match *kernel.op(inst) {
        Op::Binary { op: BinaryOp::Div | BinaryOp::Rem, y, .. } => {
            kernel.array(y).dtype.is_int() && facts.get(kernel, y).min <= 0
        }
        Op::LoadMasked { .. } | Op::LoadIndexed { .. } => true,
        ref op => op.accessed().is_some_and(|(memory, _)| {
            let mut view = view_of(memory);
            if let Some(&Op::Window { source }) = kernel.defining_op(view.root) {
                view = view_of(source);
            }
            !is_defined(kernel, facts, &view)
        }),
    }
}

/// Whether it is of an input, and passes no undefined edge.
fn is_defined(kernel: &Kernel, facts: &Facts, view: &View) -> bool {
    let is_inside = |axis: usize| {
        let start = view.start(kernel, facts, axis);
        start.min >= 0 && start.max + i64::from(view.extent(axis)) <= view.shape[axis].into()
    };
    kernel.is_input(view.root) && (!kernel.undefined_edges || (0..view.shape.len()).all(is_inside))
}

/// Pairs of values, of which the second is made from the first.
fn flows(kernel: &Kernel, inst: Inst) -> Vec<(Value, Value)> {
    let (op, results) = (kernel.op(inst), kernel.results(inst));
    // A loop's index and its condition come before what it carries.
    let pairs = |from: &[Value], to: &[Value]| -> Vec<_> {
        from.iter().copied().rev().zip(to.iter().copied().rev()).collect()
    };
    match *op {
        Op::For { ref init, body, .. } | Op::While { ref init, body, .. } => {
            let carried =
                &kernel.region_params(body)[kernel.region_params(body).len() - init.len()..];
            [pairs(init, carried), pairs(kernel.yields(body), carried), pairs(carried, results)]
                .concat()
        }
        Op::Custom { body, .. } => {
            let returned = kernel.insts(body).last().map(|&last| kernel.op(last).operands());
            let entering = pairs(&op.operands(), kernel.region_params(body));
            [entering, pairs(&returned.unwrap_or_default(), results)].concat()
        }
        Op::If { .. } | Op::Scope { .. } => {
            op.regions().iter().flat_map(|&region| pairs(kernel.yields(region), results)).collect()
        }
        _ => (op.operands().into_iter())
            .flat_map(|from| results.iter().map(move |&to| (from, to)))
            .collect(),
    }
}
