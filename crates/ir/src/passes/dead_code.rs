//! Dead code elimination.

use crate::effects::Kind;
use crate::{EntitySet, Inst, Kernel, Op, Region, Space, Value};

/// Removes operations that have no effect and whose results nothing uses.
pub(super) fn remove_dead_code(kernel: &mut Kernel) {
    sweep(kernel, kernel.body(), &mut EntitySet::new());
}

fn sweep(kernel: &mut Kernel, region: Region, used: &mut EntitySet<Value>) {
    let mut kept = Vec::new();
    for inst in std::mem::take(kernel.insts_mut(region)).into_iter().rev() {
        for inner in kernel.op(inst).regions() {
            sweep(kernel, inner, used);
        }
        if has_effect(kernel, inst) || kernel.results(inst).iter().any(|&v| used.contains(v)) {
            used.extend(kernel.op(inst).operands());
            kept.push(inst);
        }
    }
    kept.reverse();
    *kernel.insts_mut(region) = kept;
}

fn has_effect(kernel: &Kernel, inst: Inst) -> bool {
    let (op, effects) = (kernel.op(inst), kernel.op(inst).effects());
    match effects.kind {
        Kind::Elementwise | Kind::Rearrangement | Kind::View(_) | Kind::Pure | Kind::Allocation => {
            false
        }
        // Reading an accumulator is also a wait.
        Kind::LoadOrStore => effects.accesses.iter().any(|access| {
            access.may_write() || kernel.ty(access.reference).space() == Some(Space::Accumulator)
        }),
        Kind::Control => match op {
            Op::Yield { values } => !values.is_empty(),
            Op::For { .. } | Op::If { .. } | Op::Scope { .. } => {
                op.regions().iter().any(|&region| !kernel.insts(region).is_empty())
            }
            _ => true,
        },
        Kind::Check | Kind::Action => true,
    }
}
