//! Operations that make each element of a tile on its own.

use crate::machine::Outcome;
use crate::scalar;
use crate::thread::{Thread, Tile, element};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{BinaryOp, Inst, Kernel, Op};
use smalti_tensor::DType;

pub(crate) fn compute(kernel: &Kernel, thread: &Thread, inst: Inst) -> Outcome<Tile> {
    let (op, count) = (kernel.op(inst), kernel.array(kernel.result(inst)).elements() as usize);
    let operands = thread.tiles(&op.operands());
    let dtype = |value| kernel.array(value).dtype;
    let result = |at: usize| {
        let operand = |n: usize| element(&operands[n], at);
        Ok(match *op {
            Op::Unary { op, x } => scalar::unary(op, dtype(x), operand(0)),
            Op::Binary { op, x, .. } => scalar::binary(op, dtype(x), operand(0), operand(1))
                .ok_or_else(|| bad_division(op, dtype(x), operand(0), operand(1)))?,
            Op::Compare { op, x, .. } => {
                scalar::compare(op, dtype(x), operand(0), operand(1)).into()
            }
            Op::Select { .. } => operand(if operand(0) == 1 { 1 } else { 2 }),
            Op::Fma { .. } => scalar::fma(operand(0), operand(1), operand(2)),
            Op::Cast { x, dtype: to } => scalar::cast(dtype(x), to, operand(0)),
            Op::Splat { .. } => operand(0),
            Op::Iota { ref shape, axis } => {
                let stride: u32 = shape[axis as usize + 1..].iter().product();
                (at as u32 / stride % shape[axis as usize]).into()
            }
            _ => unreachable!("`{}` doesn't make a tile from tiles", op.name()),
        })
    };
    (0..count).map(result).collect()
}

fn bad_division(op: BinaryOp, dtype: DType, x: u64, y: u64) -> Diagnostic {
    let (x, y) = (scalar::integer(dtype, x), scalar::integer(dtype, y));
    let overflow = if y == 0 { String::new() } else { format!(", which overflows {dtype}") };
    Diagnostic::error(codes::EVAL_DIVISION, format!("`{}` divides {x} by {y}{overflow}", op.name()))
        .with_help("replace the divisor with `select` first; elements past an edge read as 0")
}
