//! Reductions. Mosaic has sums, minima and maxima of `f32` and `i32`.
//!
//! Each is done along one axis, which is then restored with size 1: Mosaic moves no element for that.

use crate::build::{Build, at_least_matrix, resized};
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{BinaryOp, Kernel, Op, Value};
use smalti_tensor::DType;

pub(super) fn legalize(kernel: &mut Kernel) {
    rewrite(kernel, |e, inst| match e.kernel.op(inst).clone() {
        Op::Reduce { op, x, axes } => {
            Some(vec![reduce(e, op, x, &axes, &e.shape(e.kernel.result(inst)))])
        }
        // A TPU's message can't hold a value.
        Op::Assert { condition, message, .. } => {
            let axes = Vec::from_iter(0..e.shape(condition).len() as u32);
            let condition = reduce(e, BinaryOp::And, condition, &axes, &[]);
            e.push(Op::Assert { condition, message, shown: None });
            Some(Vec::new())
        }
        _ => None,
    });
}

fn reduce(e: &mut Emitter, op: BinaryOp, x: Value, axes: &[u32], result: &[u32]) -> Value {
    if axes.is_empty() {
        return x;
    }
    let (dtype, rank) = (e.dtype(x), e.shape(x).len());
    let op = match (dtype, op) {
        (DType::Bool, BinaryOp::And) => BinaryOp::Min,
        (DType::Bool, BinaryOp::Or) => BinaryOp::Max,
        _ => op,
    };
    // With its top bit flipped, an unsigned number has its order as a signed one.
    let flips = dtype == DType::U32 && matches!(op, BinaryOp::Min | BinaryOp::Max);
    let flip =
        |e: &mut Emitter, x| if flips { e.with(BinaryOp::Xor, x, i32::MIN.into()) } else { x };

    let matrix = at_least_matrix(&e.shape(x));
    let x = e.cast(x, if dtype.is_float() { DType::F32 } else { DType::I32 });
    let x = flip(e, x);
    let x = e.reshape(x, &matrix);
    let x = axes.iter().fold(x, |x, &axis| along(e, op, x, axis as usize + matrix.len() - rank));
    let x = e.reshape(x, result);
    let x = flip(e, x);
    e.cast(x, dtype)
}

fn along(e: &mut Emitter, op: BinaryOp, mut x: Value, axis: usize) -> Value {
    let shape = e.shape(x);
    let mut size = shape[axis];
    if size > 1 && matches!(op, BinaryOp::Add | BinaryOp::Min | BinaryOp::Max) {
        let x = e.value(Op::Reduce { op, x, axes: [axis as u32][..].into() });
        return e.value(Op::Reshape { x, shape: resized(&shape, axis, 1) });
    }
    while size > 1 {
        let half = size / 2;
        let (low, high) = (e.part(x, axis, 0, half), e.part(x, axis, half, half));
        let mut parts = vec![e.binary(op, low, high)];
        parts.extend((size % 2 == 1).then(|| e.part(x, axis, size - 1, 1)));
        (x, size) = (e.concat(parts, axis), size - half);
    }
    x
}
