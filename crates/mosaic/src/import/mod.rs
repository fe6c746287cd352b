//! Walks a module once, in order, and gives each value its meaning in lane IR.
//!
//! The host function goes through the same translation as the kernel. All its arithmetic folds to
//! constants, so what is left of it is the tensor maps and the launch (`host`). To add an operation,
//! give it an arm in its dialect's file, and if it has no effects, name it in `liveness`.

mod arith;
mod control;
mod gpu;
mod host;
mod inline;
mod liveness;
mod llvm;
mod memory;
mod memref;
mod nvvm;
mod state;
mod value;
mod vector;

use crate::Signature;
use crate::mlir::{Module, Op, Region, Result, malformed, too_large, unsupported};
use smalti_diag::{Source, Span};
use smalti_gpu::lane::Body;
use smalti_gpu::{Fallback, Target};
use smalti_launch::Launch;
use state::State;

/// The most registers that a kernel makes, before dead code is removed.
const MAX_REGISTERS: u32 = 1 << 22;

pub(crate) struct Kernel {
    pub body: Body,
    pub launch: Launch,
    pub fallbacks: Vec<Fallback>,
    pub writes: Vec<bool>,
    pub sets_registers: bool,
    pub span: Span,
    pub lines: Vec<Span>,
}

pub(crate) fn import(
    module: &Module,
    signature: Option<Signature>,
    target: Target,
) -> Result<Kernel> {
    let mut first = None;
    module.root.walk(&mut |op| first = first.or(op.span.as_ref()));
    let span = first.cloned().unwrap_or_else(|| Source::new("module", "").span(1, 0, 0));
    let mut state = State::new(module, signature, target, span.clone(), region);
    let imported = host::function(module).and_then(|main| host::run(&mut state, main));
    let launch = imported.map_err(|error| {
        if error.span().is_some() { error } else { error.at(state.span.clone()) }
    })?;
    let State { code, fallbacks, host, sets_registers, mut lines, local_bytes, .. } = state;
    let body = Body { is_imported: true, local_bytes, ..code.finish() };
    lines.sort_by(|x, y| (x.line(), x.file()).cmp(&(y.line(), y.file())));
    lines.dedup_by(|x, y| (x.line(), x.file()) == (y.line(), y.file()));
    let writes = host.writes(launch.buffers.len());
    Ok(Kernel {
        body,
        launch,
        fallbacks: fallbacks.into_list(),
        writes,
        sets_registers,
        span,
        lines,
    })
}

/// Translates all but the terminator, which it gives.
fn region<'m>(state: &mut State<'m>, region: &'m Region) -> Result<&'m Op> {
    let (terminator, ops) =
        region.ops.split_last().ok_or_else(|| malformed("a region is empty"))?;
    for op in ops {
        if state.liveness.is_needed(op) {
            state.locate(op);
            translate(state, op)?;
        }
        if state.code.register_count() > MAX_REGISTERS {
            return Err(too_large(&format!("computes over {MAX_REGISTERS} values in each lane")));
        }
    }
    state.locate(terminator);
    match &*terminator.name {
        "scf.yield" | "scf.condition" | "gpu.terminator" | "func.return" => Ok(terminator),
        name => Err(unsupported(format_args!("a region that ends in `{name}`"))),
    }
}

fn translate<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    let dialect = op.name.split('.').next().unwrap_or_default();
    match (dialect, &*op.name) {
        (_, "func.call") => host::call(state, op),
        (_, "gpu.launch") => host::launch(state, op),
        ("scf" | "cf" | "gpu" | "nvvm", _) | (_, "llvm.inline_asm" | "llvm.call_intrinsic")
            if state.host.launch.is_none() =>
        {
            Err(unsupported(format_args!("`{}` outside `gpu.launch`", op.name)))
        }
        (_, "llvm.call_intrinsic") => nvvm::translate(state, op),
        (_, "llvm.inline_asm") => inline::translate(state, op),
        (_, "vector.load" | "vector.store") | ("memref" | "builtin", _) => {
            memref::translate(state, op)
        }
        ("arith" | "math", _) => arith::translate(state, op),
        ("scf", _) => control::translate(state, op),
        ("gpu" | "cf", _) => gpu::translate(state, op),
        ("llvm" | "ub", _) => llvm::translate(state, op),
        ("nvvm", _) => nvvm::translate(state, op),
        ("vector", _) => vector::translate(state, op),
        _ => Err(state::unknown(op)),
    }
}
