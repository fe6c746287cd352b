//! What an output demands of the whole kernel.

use super::{Checked, access_of, is_global, unsupported};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::View;
use smalti_ir::{Access, Inst, Kernel, LaunchAxis, Op, Shape, Value, limits};

/// An output is one array of the call, so it is reached in one way and in one shape.
pub(super) fn check(kernel: &Kernel) -> Checked {
    let mut first_uses = FxHashMap::<Value, (Inst, &str, Shape)>::default();
    for inst in kernel.walk() {
        let (views, way) = match *kernel.op(inst) {
            Op::Window { source } => (vec![source], "a window"),
            Op::Dma { source, target, .. } | Op::WaitDma { source, target, .. } => {
                (vec![source, target], "DMA")
            }
            ref op => {
                (op.accessed().map(|(view, _)| view).into_iter().collect(), "loads and stores")
            }
        };
        for view in views
            .into_iter()
            .filter(|&view| is_global(kernel, view) && access_of(kernel, view) != Access::In)
        {
            let View { root, shape, .. } = View::of(kernel, view);
            let (first, first_way, first_shape) =
                first_uses.entry(root).or_insert((inst, way, shape.clone()));
            let how = match () {
                () if *first_way != way => format!("by both {first_way} and {way}"),
                () if *first != inst && matches!(kernel.op(inst), Op::Window { .. }) => {
                    "by two windows".to_owned()
                }
                () if *first_shape != shape => "in two shapes".to_owned(),
                () => continue,
            };
            let message = format!(
                "a TPU can't reach the output `{}` {how}",
                kernel.name_of(root).unwrap_or_default()
            );
            return Err(unsupported(
                message,
                "reach it in one way throughout, or make it two outputs",
            )
            .at(kernel.span_of(inst).clone())
            .with_label(kernel.span_of(*first).clone(), "it is first reached here"));
        }
    }
    Ok(())
}

/// Makes the grid the first axes of the steps.
pub(super) fn put_blocks_in_order(kernel: &mut Kernel) -> Checked {
    let rank = kernel.grid.iter().rposition(|&size| size > 1).map_or(0, |last| last + 1);
    if rank > 0
        && let Some(inst) = kernel.first_remote()
    {
        let message = "the cores must run at once, but they load and store one output";
        let error = unsupported(message, "reach it by DMA").at(kernel.span_of(inst).clone());
        return Err(error);
    }
    if rank + kernel.steps.len() > limits::RANK as usize {
        let message = format!(
            "the blocks must run in order, which would give the steps over {} axes",
            limits::RANK
        );
        let error = Diagnostic::error(codes::OUT_OF_RANGE, message).at(kernel.span.clone());
        return Err(error.with_help("store through windows, or join some axes"));
    }
    for inst in kernel.walk().collect::<Vec<_>>() {
        match kernel.op_mut(inst) {
            Op::StepIndex { axis } => *axis += rank as u32,
            op => {
                if let Op::BlockIndex { axis } = *op
                    && (axis as usize) < rank
                {
                    *op = Op::StepIndex { axis };
                }
            }
        }
    }
    let grid = std::mem::replace(&mut kernel.grid, [1; 3]);
    kernel.steps.insert_from_slice(0, &grid[..rank]);
    let moved = |(axis, size)| match axis {
        LaunchAxis::Grid(axis) => (LaunchAxis::Steps(axis), size),
        LaunchAxis::Steps(axis) => (LaunchAxis::Steps(axis + rank as u32), size),
    };
    kernel.run_time_sizes =
        std::mem::take(&mut kernel.run_time_sizes).into_iter().map(moved).collect();
    Ok(())
}
