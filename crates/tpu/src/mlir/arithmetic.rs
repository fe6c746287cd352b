//! Elementwise operations.

use super::writer::{Named, Writer, vector};
use crate::build::is_narrow;
use smalti_ir::{BinaryOp, CompareOp, Inst, Op, UnaryOp, Value};
use smalti_tensor::DType;

impl Writer<'_> {
    pub(super) fn arithmetic(&mut self, inst: Inst) -> Named {
        let (kernel, op) = (self.kernel, self.kernel.op(inst));
        let (result, dtype) =
            (kernel.array(kernel.result(inst)), kernel.array(op.operands()[0]).dtype);
        let ty = self.type_of(result);
        let (name, attributes) = match *op {
            Op::Cast { x, dtype } => return self.cast(x, dtype, &ty),
            Op::Bitcast { x, .. } => {
                let (x, name) = (
                    self.get(x),
                    if ty.starts_with("vector") { "tpu.bitcast" } else { "arith.bitcast" },
                );
                return if x.ty == ty { x } else { self.emit(name, &[x], "", &ty) };
            }
            Op::Unary { op, .. } => (unary(op, dtype).to_owned(), String::new()),
            Op::Binary { op, .. } => (binary(op, dtype), String::new()),
            Op::Compare { op, .. } => {
                let name = if dtype.is_float() { "arith.cmpf" } else { "arith.cmpi" };
                (name.to_owned(), format!("predicate = {} : i64", predicate(op, dtype)))
            }
            Op::Select { .. } => ("arith.select".to_owned(), String::new()),
            _ => unreachable!("`{}` is not legal", op.name()),
        };
        let shape = if result.shape.is_empty() && is_narrow(result.dtype) {
            &[1, 1]
        } else {
            &result.shape[..]
        };
        let operands: Vec<_> = op.operands().into_iter().map(|x| self.spread(x, shape)).collect();
        self.emit(&name, &operands, &attributes, &ty)
    }

    fn cast(&mut self, x: Value, to: DType, ty: &str) -> Named {
        let (from, is_scalar) = (self.kernel.array(x).dtype, self.kernel.ty(x).is_scalar());
        let name = match (from.is_float(), to.is_float()) {
            _ if from == DType::Bool => "extui",
            (false, false) if from.bits() == to.bits() => return self.get(x),
            (false, false) if from.bits() > to.bits() => "trunci",
            (false, false) if from.is_signed_int() => "extsi",
            (false, false) => "extui",
            (true, true) if from.bits() > to.bits() => "truncf",
            (true, true) => "extf",
            (true, false) if to.is_signed_int() => "fptosi",
            (true, false) => "fptoui",
            (false, true) if from.is_signed_int() => "sitofp",
            (false, true) => "uitofp",
        };
        let name = format!("arith.{name}");
        if !is_scalar || !is_narrow(from) && !is_narrow(to) {
            let x = self.get(x);
            return self.emit(&name, &[x], "", ty);
        }
        let x = self.spread(x, &[1, 1]);
        let tile = self.emit(&name, &[x], "", &vector(&[1, 1], to));
        self.recast(tile, ty)
    }
}

fn unary(op: UnaryOp, dtype: DType) -> &'static str {
    match op {
        UnaryOp::Neg => "arith.negf",
        UnaryOp::Abs if dtype.is_float() => "math.absf",
        UnaryOp::Abs => "math.absi",
        UnaryOp::Floor => "math.floor",
        UnaryOp::Ceil => "math.ceil",
        UnaryOp::Round => "math.roundeven",
        UnaryOp::Popcount => "math.ctpop",
        UnaryOp::Clz => "math.ctlz",
        UnaryOp::Sqrt => "math.sqrt",
        UnaryOp::Rsqrt => "math.rsqrt",
        UnaryOp::Exp => "math.exp",
        UnaryOp::Exp2 => "math.exp2",
        UnaryOp::Log => "math.log",
        UnaryOp::Log2 => "math.log2",
        UnaryOp::Log1p => "math.log1p",
        UnaryOp::Tanh => "math.tanh",
        UnaryOp::Sin => "math.sin",
        UnaryOp::Cos => "math.cos",
        UnaryOp::Erf => "math.erf",
        UnaryOp::Not | UnaryOp::Trunc | UnaryOp::Sign | UnaryOp::Expm1 | UnaryOp::Exp2Ftz => {
            unreachable!("`{}` is not legal", op.name())
        }
    }
}

fn binary(op: BinaryOp, dtype: DType) -> String {
    let (name, sign) = (op.name(), if dtype.is_signed_int() { "s" } else { "u" });
    match op {
        BinaryOp::Pow => "math.powf".to_owned(),
        BinaryOp::Atan2 => "math.atan2".to_owned(),
        BinaryOp::Min | BinaryOp::Max if dtype.is_float() => format!("arith.{name}imumf"),
        BinaryOp::Copysign => unreachable!("`copysign` is not legal"),
        _ if dtype.is_float() => format!("arith.{name}f"),
        BinaryOp::Div | BinaryOp::Rem | BinaryOp::Min | BinaryOp::Max | BinaryOp::Shr => {
            format!("arith.{name}{sign}i")
        }
        _ => format!("arith.{name}i"),
    }
}

/// MLIR's number for it. Among floats, each is false of NaN, and `ne` is not legal.
fn predicate(op: CompareOp, dtype: DType) -> u32 {
    let [float, signed, unsigned] = match op {
        CompareOp::Eq => [1, 0, 0],
        CompareOp::Ne => [6, 1, 1],
        CompareOp::Lt => [4, 2, 6],
        CompareOp::Le => [5, 3, 7],
        CompareOp::Gt => [2, 4, 8],
        CompareOp::Ge => [3, 5, 9],
    };
    match dtype {
        _ if dtype.is_float() => float,
        _ if dtype.is_signed_int() => signed,
        _ => unsigned,
    }
}
