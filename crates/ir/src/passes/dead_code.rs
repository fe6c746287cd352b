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
    match kernel.op(inst) {
        Op::Smem { .. }
        | Op::Tmem { .. }
        | Op::Barriers { .. }
        | Op::DmaSemaphores { .. }
        | Op::Accumulator { .. }
        | Op::Gather { .. }
        | Op::LoadMasked { .. }
        | Op::Cancelled { .. } => false,
        // Reading an accumulator is also a wait.
        Op::Load { source } => kernel.ty(*source).space() == Some(Space::Accumulator),
        Op::Yield { values } => !values.is_empty(),
        op @ (Op::For { .. } | Op::If { .. } | Op::Scope { .. }) => {
            op.regions().iter().any(|&region| !kernel.insts(region).is_empty())
        }
        op => !op.is_pure(),
    }
}
