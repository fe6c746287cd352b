//! The sets of tiles that must share a layout.

use smalti_ir::{EntityRef, Inst, Kernel, Op, Space, Type, Value};

/// A forest in which each value has a parent, and each tree is a group.
pub(super) struct Groups {
    parents: Vec<Value>,
}

impl Groups {
    pub fn of(kernel: &Kernel) -> Groups {
        let parents = (0..kernel.value_count()).map(Value::new).collect();
        let mut groups = Groups { parents };
        kernel.walk().for_each(|inst| groups.join_at(kernel, inst));
        for value in (0..kernel.value_count()).map(Value::new) {
            groups.parents[value.index()] = groups.find(value);
        }
        groups
    }

    pub fn representative(&self, value: Value) -> Value {
        self.parents[value.index()]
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
        match op {
            Op::For { init, body, .. } | Op::While { init, body, .. } => {
                // A loop's index and its condition come first, and are not carried.
                let (params, yielded) = (kernel.region_params(*body), kernel.yields(*body));
                for others in [&init[..], params, yielded] {
                    join(results, &others[others.len() - results.len()..]);
                }
            }
            Op::If { .. } | Op::Scope { .. } => {
                op.regions().iter().for_each(|&body| join(results, kernel.yields(body)))
            }
            Op::TileGather { indices, .. } => join(results, &[*indices]),
            op if op.is_elementwise()
                || op.accessed().is_some()
                || matches!(op, Op::Print { .. } | Op::Assert { .. }) =>
            {
                let operands = op.operands();
                let mut spread =
                    results.iter().chain(&operands).filter(|&&it| is_spread(kernel, it));
                if let Some(&first) = spread.next() {
                    spread.for_each(|&other| join(&[first], &[other]));
                }
            }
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
