//! What a TPU's cores, and the operations between them, ask of the header.

use crate::{CoreKind, Inst, Kernel, LaunchAxis, Op, Value};
use smalti_diag::{Diagnostic, codes};

pub(super) fn check(kernel: &Kernel) -> Result<(), Diagnostic> {
    check_sparse_grid(kernel)?;
    kernel.walk().try_for_each(|inst| check_place(kernel, inst))?;
    check_communication(kernel)
}

fn check_sparse_grid(kernel: &Kernel) -> Result<(), Diagnostic> {
    let (rank, grid) = match kernel.core_kind {
        CoreKind::Tensor => return Ok(()),
        CoreKind::ScalarSubcore => (1, "[CORES]"),
        CoreKind::VectorSubcore => (2, "[CORES, SUBCORES]"),
    };
    if kernel.grid[rank..].iter().all(|&size| size == 1)
        && kernel.run_time_sizes.is_empty()
        && kernel.steps.is_empty()
    {
        return Ok(());
    }
    let message = "a kernel for a SparseCore has steps, or a grid that is not of its subcores";
    Err(Diagnostic::error(codes::OUT_OF_RANGE, message)
        .at(kernel.span.clone())
        .with_help(format!("give it `grid {grid}`, and loop with `for`")))
}

fn check_place(kernel: &Kernel, inst: Inst) -> Result<(), Diagnostic> {
    let (place, help) = match *kernel.op(inst) {
        Op::CoreSmem { .. } if !kernel.is_sparse() => {
            ("outside a SparseCore", "put `vector_subcores` or `scalar_subcores` in the header")
        }
        Op::LoadIndexed { .. }
        | Op::StoreIndexed { .. }
        | Op::FetchAdd { .. }
        | Op::IndexedDma(_)
        | Op::WaitIndexedDma(_)
        | Op::SubcoreBarrier
            if kernel.core_kind != CoreKind::VectorSubcore =>
        {
            ("outside a vector subcore", "put `vector_subcores` in the header")
        }
        Op::PassedSemaphores { .. } if kernel.grid != [1; 3] => {
            ("in a kernel of several blocks", "use `steps`, or one core")
        }
        Op::PassedSemaphores { .. } if !kernel.insts(kernel.body()).contains(&inst) => {
            ("in a region", "put it at the top of the kernel")
        }
        Op::PassedSemaphores { source, .. } if uses(kernel, source) > 1 => {
            ("not its parameter's only use", "use its result throughout")
        }
        _ => return Ok(()),
    };
    let message = format!("the operation `{}` is {place}", kernel.op(inst).name());
    Err(Diagnostic::error(codes::MISPLACED_OPERATION, message)
        .at(kernel.span_of(inst).clone())
        .with_help(help))
}

fn uses(kernel: &Kernel, value: Value) -> usize {
    let ops = kernel.walk().map(|inst| kernel.op(inst)).filter(|op| !op.is_check());
    ops.filter(|op| op.operands().contains(&value)).count()
}

fn check_communication(kernel: &Kernel) -> Result<(), Diagnostic> {
    if kernel.collective_id.is_none()
        && let Some(inst) = kernel.first_barrier_semaphore()
    {
        let message = "`barrier_semaphore` is in a kernel with no `collective_id`";
        return Err(Diagnostic::error(codes::MISPLACED_OPERATION, message)
            .at(kernel.span_of(inst).clone())
            .with_help("give it one that no kernel with other neighbours has"));
    }
    let is_a_row = kernel.grid[1..] == [1, 1] && !kernel.is_run_time(LaunchAxis::Grid(0));
    if !is_a_row && let Some(inst) = kernel.first_remote() {
        let message = format!(
            "`{}` goes to another block, but the grid is not a fixed number of cores",
            kernel.op(inst).name()
        );
        return Err(Diagnostic::error(codes::MISPLACED_OPERATION, message)
            .at(kernel.span_of(inst).clone())
            .with_help("give the `grid` one axis, with a block for each core, and use `steps`"));
    }
    Ok(())
}
