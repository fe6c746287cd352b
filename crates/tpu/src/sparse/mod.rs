//! Kernels for a SparseCore.
//!
//! Its Mosaic takes tiles of any shape only through layout passes that aren't in the open, and loads by
//! index only without them. So every tile is cut into registers here, and the text needs no layouts.

mod access;
mod dma;
mod moves;
mod narrow;
mod registers;

use crate::memory::Checked;
use crate::{SparseCore, Target, arithmetic};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::passes::{Stages, simplify};
use smalti_ir::{BinaryOp, CoreKind, Fallback, Inst, Kernel, Op, Space, UnaryOp};

pub(crate) fn legalize(
    kernel: &mut Kernel,
    target: Target,
    fallbacks: &mut Vec<Fallback>,
    stages: &mut Stages,
) -> Checked {
    let lanes = features(kernel, target)?.lanes;
    check_each(kernel, |inst| lacks(kernel, inst, lanes))?;
    stages.rewrite("sparse-dmas", kernel, |kernel| dma::legalize(kernel, lanes))?;
    stages.rewrite("arithmetic", kernel, |kernel| {
        arithmetic::legalize(kernel, target, fallbacks);
        simplify(kernel);
    });
    check_each(kernel, |inst| lacks_arithmetic(kernel, inst))?;
    stages.rewrite("sparse-registers", kernel, |kernel| {
        registers::split(kernel, lanes, fallbacks).map(|()| simplify(kernel))
    })
}

fn features(kernel: &Kernel, target: Target) -> Checked<SparseCore> {
    let [cores, subcores, _] = kernel.grid;
    let (message, help) = match target.features().sparse_core {
        Some(it) if cores <= it.cores && subcores <= it.subcores => return Ok(it),
        Some(it) => (
            format!(
                "the kernel needs {cores} SparseCores of {subcores} subcores, which {target} lacks"
            ),
            format!("use at most {} of {}", it.cores, it.subcores),
        ),
        None => (
            format!("the kernel is for a SparseCore, and {target} has none"),
            "compile for tpu_v5p, tpu_v6e or tpu_7x".to_owned(),
        ),
    };
    let error = Diagnostic::error(codes::TPU_UNSUPPORTED_OPERATION, message);
    Err(error.at(kernel.span.clone()).with_help(help))
}

/// What an operation needs that a SparseCore lacks, and what to do about it.
type Lack = Option<(String, &'static str)>;

fn check_each(kernel: &Kernel, lack_of: impl Fn(Inst) -> Lack) -> Checked {
    let first = kernel.walk().find_map(|inst| Some((inst, lack_of(inst)?)));
    let Some((inst, (what, help))) = first else { return Ok(()) };
    let kind = if kernel.core_kind == CoreKind::ScalarSubcore { "scalar" } else { "vector" };
    let message = format!("a SparseCore's {kind} subcore has no {what}");
    Err(Diagnostic::error(codes::TPU_UNSUPPORTED_OPERATION, message)
        .at(kernel.span_of(inst).clone())
        .with_help(help))
}

fn lacks(kernel: &Kernel, inst: Inst, lanes: u32) -> Lack {
    let op = kernel.op(inst);
    let is_global = |(view, _)| kernel.ty(view).space() == Some(Space::Global);
    let (what, help) = match op {
        Op::Dot { .. } => ("matrix products", ON_A_TENSOR_CORE),
        Op::Window { .. } => ("windows", "copy by DMA, in Pallas with `emit_pipeline`"),
        Op::Gather { .. } => ("`gather` from memory", "use `load_indexed` or `indexed_dma`"),
        _ if op.accessed().is_some_and(is_global) => {
            ("loads or stores of HBM", "copy it to the subcore's own memory by DMA")
        }
        _ if op.destination().is_some() && kernel.core_kind == CoreKind::VectorSubcore => {
            ("remote DMAs or signals in smalti", "send them from a scalar subcore or a TensorCore")
        }
        Op::Print { values, .. } => match values[..] {
            [] => return None,
            [value] if [&[][..], &[lanes]].contains(&kernel.ty(value).shape()) => return None,
            _ => ("way to print all that", "print one scalar or one whole register at a time"),
        },
        _ => return None,
    };
    Some((what.to_owned(), help))
}

/// It has what stock Pallas gives it.
fn lacks_arithmetic(kernel: &Kernel, inst: Inst) -> Lack {
    use UnaryOp::{Abs, Exp, Log, Log2, Neg, Round, Rsqrt, Sqrt, Tanh};
    let op = kernel.op(inst);
    let is_tile = |&value: &_| kernel.ty(value).space().is_none() && !kernel.ty(value).is_scalar();
    let has_vectors = kernel.results(inst).iter().any(is_tile)
        || op.accessed().is_some_and(|(view, _)| !kernel.ty(view).shape().is_empty());
    match op {
        _ if has_vectors && kernel.core_kind == CoreKind::ScalarSubcore => Some((
            "vectors, which this needs".to_owned(),
            "loop over scalars, or use vector subcores",
        )),
        Op::Unary { op: Neg | Abs | Exp | Log | Log2 | Sqrt | Rsqrt | Tanh | Round, .. } => None,
        Op::Unary { .. } | Op::Binary { op: BinaryOp::Pow | BinaryOp::Atan2, .. } => {
            Some((format!("`{}`", op.name()), ON_A_TENSOR_CORE))
        }
        _ => None,
    }
}

const ON_A_TENSOR_CORE: &str = "do that on a TensorCore, in another kernel or outside any";
