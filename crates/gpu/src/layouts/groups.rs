//! The sets of tiles that must share a layout.

use smalti_ir::{EntityRef, Inst, Kernel, Op, Space, Type, Value};

/// A forest in which each value has a parent, and each tree is a group.
pub(super) struct Groups {
    parents: Vec<Value>,
    representatives: Vec<Value>,
}

impl Groups {
    pub fn of(kernel: &Kernel) -> Groups {
        let parents = (0..kernel.value_count()).map(Value::new).collect();
        let mut groups = Groups { parents, representatives: Vec::new() };
        kernel.walk().for_each(|inst| groups.join_at(kernel, inst));
        for value in (0..kernel.value_count()).map(Value::new) {
            groups.parents[value.index()] = groups.find(value);
        }
        // Every group has a result in it: a loop's parameters go with its results.
        let results = kernel.walk().flat_map(|inst| kernel.results(inst));
        let spread = results.filter(|&&value| is_spread(kernel, value));
        groups.representatives = spread.map(|&value| groups.representative(value)).collect();
        groups
    }

    pub fn representative(&self, value: Value) -> Value {
        self.parents[value.index()]
    }

    /// Each group's, in program order, and perhaps more than once.
    pub fn representatives(&self) -> &[Value] {
        &self.representatives
    }

    fn find(&mut self, mut value: Value) -> Value {
        while self.parents[value.index()] != value {
            let grandparent = self.parents[self.parents[value.index()].index()];
            self.parents[value.index()] = grandparent;
            value = grandparent;
        }
        value
    }

    fn join_at(&mut self, kernel: &Kernel, inst: Inst) {
        let (op, results) = (kernel.op(inst), kernel.results(inst));
        let mut join = |first: &[Value], second: &[Value]| {
            for (&x, &y) in first.iter().zip(second) {
                if is_spread(kernel, x) && is_spread(kernel, y) {
                    let (x, y) = (self.find(x), self.find(y));
                    self.parents[x.index()] = y;
                }
            }
        };
        for region in op.regions() {
            join(results, kernel.yields(region));
        }
        match op {
            Op::For { init, body, .. } => {
                join(results, init);
                join(results, &kernel.region_params(*body)[1..]);
            }
            Op::Load { source } => join(results, &[*source]),
            Op::Store { target, value } => join(&[*target], &[*value]),
            op if op.is_elementwise() => op.operands().iter().for_each(|&x| join(results, &[x])),
            _ => {}
        }
    }
}

/// Whether the value is spread over the lanes' registers.
pub(super) fn is_spread(kernel: &Kernel, value: Value) -> bool {
    match kernel.ty(value) {
        Type::Tile(array) => !array.shape.is_empty(),
        ty => ty.space() == Some(Space::Accumulator),
    }
}
