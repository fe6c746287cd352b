//! Refuses the operations and launch settings that no TPU has.

use smalti_diag::{Diagnostic, Error, Result, Span, codes};
use smalti_ir::{Kernel, Op, Space, Type, limits};

pub(crate) fn check_header(kernel: &Kernel) -> Result<()> {
    let mut errors = Vec::new();
    if kernel.threads > 1 {
        errors.push(for_gpus(
            "`threads`",
            &kernel.span,
            "use one thread: windows are fetched while it works",
        ));
    }
    if kernel.cluster_size() > 1 {
        errors.push(for_gpus("`cluster`", &kernel.span, "leave it out"));
    }
    for param in kernel.params() {
        errors.extend(check_type(kernel.ty(param.value), &param.span).err());
        if param.is_workspace {
            errors.push(for_gpus("`workspace`", &param.span, "use `smem`, or an output"));
        }
        if param.array.elements() == 0 {
            let message = format!("a TPU kernel can't take the empty array `{}`", param.name);
            let error =
                Diagnostic::error(codes::TPU_UNSUPPORTED_TYPE, message).at(param.span.clone());
            errors.push(error.with_help("leave the parameter out, or don't call the kernel"));
        }
    }
    Error::if_any(errors)
}

/// Reports each kind of operation once, at its first place.
pub(crate) fn check_operations(kernel: &Kernel) -> Result<()> {
    let mut errors: Vec<Diagnostic> = Vec::new();
    for inst in kernel.walk() {
        let (op, span) = (kernel.op(inst), kernel.span_of(inst));
        let error = match alternative(kernel, op) {
            Some(instead) => Some(for_gpus(&spelling(op), span, instead)),
            None => (op.operands().iter().chain(kernel.results(inst)))
                .find_map(|&value| check_type(kernel.ty(value), span).err()),
        };
        let is_new = |error: &Diagnostic| errors.iter().all(|old| old.message() != error.message());
        errors.extend(error.filter(is_new));
    }
    errors.truncate(limits::ERRORS);
    Error::if_any(errors)
}

fn spelling(op: &Op) -> String {
    let name = format!("`{}`", op.name());
    match op {
        Op::Print { .. } => name + " of a tile",
        Op::Signal { .. } | Op::WaitSignal { .. } => name + " on a parameter",
        _ => name,
    }
}

fn check_type(ty: &Type, span: &Span) -> Result<(), Diagnostic> {
    let Some(array) = ty.array() else { return Ok(()) };
    let help = match array.dtype.bits() {
        33.. => "use a type of 32 bits, or keep the two halves in arrays of their own",
        bits if bits == 2 || array.dtype.is_microscaling() => {
            "pass its bits as u8, and take them apart with shifts and masks"
        }
        _ => return Ok(()),
    };
    Err(Diagnostic::error(codes::TPU_UNSUPPORTED_TYPE, format!("a TPU has no {}", array.dtype))
        .at(span.clone())
        .with_help(help))
}

fn for_gpus(name: &str, span: &Span, instead: &str) -> Diagnostic {
    Diagnostic::error(codes::TPU_UNSUPPORTED_OPERATION, format!("{name} is only for GPUs"))
        .at(span.clone())
        .with_help(format!("for a TPU, {instead}"))
}

/// What to do in place of an operation that only GPUs have.
fn alternative(kernel: &Kernel, op: &Op) -> Option<&'static str> {
    Some(match op {
        Op::Accumulator { .. }
        | Op::Mma { .. }
        | Op::WaitMma { .. }
        | Op::LoadOverlapped { .. }
        | Op::CommitMma { .. }
        | Op::CopyToTmem { .. }
        | Op::TmemAlias { .. }
        | Op::Tmem { .. } => "multiply tiles with `dot`, and `add` up the products",
        Op::Barriers { .. }
        | Op::CopyIn { .. }
        | Op::CopyOut { .. }
        | Op::CommitCopies
        | Op::WaitCopyOut { .. }
        | Op::Arrive { .. }
        | Op::ArriveExpectTx { .. }
        | Op::CompleteTx { .. }
        | Op::Poll { .. }
        | Op::Wait { .. } => "use a `window`, or `dma` and `wait_dma` with `dma_semaphores`",
        &Op::Signal { semaphore, .. } | &Op::WaitSignal { semaphore, .. }
            if kernel.ty(semaphore).space() == Some(Space::RegularSemaphore) =>
        {
            return None;
        }
        Op::Atomic { .. } | Op::Signal { .. } | Op::WaitSignal { .. } => {
            "do the work in `steps`, which run in order, and update a `window`"
        }
        Op::Scatter { .. } if kernel.is_sparse() => "use `store_indexed` or `indexed_dma`",
        Op::Scatter { .. } => "`gather` by the inverse indices, or `store` each row at its index",
        Op::Fma { .. } => "write `mul` and `add`, which round twice",
        Op::Alias { .. } => "give each array its own `smem`",
        Op::Swizzle { .. }
        | Op::Relayout { .. }
        | Op::SetRegisters { .. }
        | Op::CommitSmem
        | Op::Prefetch { .. }
        | Op::Peer { .. }
        | Op::TryCancel { .. }
        | Op::Cancelled { .. } => "leave it out",
        Op::WarpMap { .. } | Op::Custom { .. } => "work on whole tiles",
        Op::Print { .. } if kernel.is_sparse() => return None,
        Op::Print { values, .. } if values.iter().any(|&value| !kernel.ty(value).is_scalar()) => {
            "print scalars alone, or `store` the tile in an output"
        }
        _ => return None,
    })
}
