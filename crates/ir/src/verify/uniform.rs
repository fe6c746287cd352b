//! Values that are the same in all of a block's threads, for its whole life.

use crate::analysis::root_of;
use crate::{Definition, EntitySet, Kernel, Op, Value};

/// Something that `values` are made of, and that isn't a constant, the block's index or an input.
pub(super) fn varying_part(kernel: &Kernel, mut values: Vec<Value>) -> Option<Value> {
    let mut seen = EntitySet::new();
    while let Some(value) = values.pop() {
        let op = match kernel.definition(value) {
            Definition::Result(inst) => kernel.op(inst),
            Definition::Param(_) | Definition::Constant(_) => continue,
            _ => return Some(value),
        };
        let is_fixed = match *op {
            Op::ThreadIndex => false,
            Op::Load { source } => kernel.is_input(root_of(kernel, source)),
            _ => op.is_pure(),
        };
        if !is_fixed {
            return Some(value);
        }
        values.extend(op.operands().into_iter().filter(|&operand| seen.insert(operand)));
    }
    None
}
