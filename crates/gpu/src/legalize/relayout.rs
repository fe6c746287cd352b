//! Gives each tile that must be in one exact layout a value of its own, so that nothing else can
//! claim its registers. Where the layouts agree after all, the `relayout` costs nothing.

use crate::layouts::TensorLayout;
use smalti_ir::passes::rewrite;
use smalti_ir::{Form, Kernel, NamedLayout, Op, Space, Type};

pub(super) fn isolate(kernel: &mut Kernel) {
    let has_own_layout =
        |kernel: &Kernel, a| matches!(kernel.ty(a), Type::Tile(array) if array.dtype.bits() != 16);
    if !super::has(kernel, |op| {
        matches!(*op, Op::Custom { .. })
            || matches!(op, Op::Tmem { .. })
            || matches!(*op, Op::Mma { accumulator: _, a, b: _, tf32: _, accumulate: _, paired: _ } if has_own_layout(kernel, a))
    }) {
        return;
    }
    let is_tensor = |kernel: &Kernel, view| kernel.ty(view).space() == Some(Space::Tensor);
    rewrite(kernel, |e, inst| {
        let mut op = e.kernel.op(inst).clone();
        let mut declared = Vec::new();
        match &mut op {
            Op::Mma { accumulator: _, a, b: _, tf32: _, accumulate: _, paired: _ }
                if has_own_layout(e.kernel, *a) =>
            {
                // The tensor cores' demand decides the layout, so any will do here.
                *a = e.value(Op::Relayout { x: *a, layout: NamedLayout::Wgmma });
            }
            &mut Op::Load { source } if is_tensor(e.kernel, source) => {
                declared.push(Form::Registers(TensorLayout::in_registers(e.kernel, source)))
            }
            Op::Store { target, value }
                if is_tensor(e.kernel, *target) && !e.kernel.ty(*value).is_scalar() =>
            {
                let layout = TensorLayout::in_registers(e.kernel, *target);
                *value = e.value(Op::Relayout { x: *value, layout });
            }
            Op::Custom { arguments, results, .. } => {
                for argument in arguments {
                    if let Form::Registers(layout) = argument.form.clone() {
                        argument.value = e.value(Op::Relayout { x: argument.value, layout });
                    }
                }
                declared = results.iter().map(|(_, form)| form.clone()).collect();
            }
            _ => return None,
        }
        *e.kernel.op_mut(inst) = op;
        e.keep(inst);
        let results = e.kernel.results(inst).to_vec();
        let release = |(x, form)| match form {
            Form::Registers(layout) => e.value(Op::Relayout { x, layout }),
            _ => x,
        };
        Some(results.into_iter().zip(declared).map(release).collect())
    });
}
