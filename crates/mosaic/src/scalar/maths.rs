//! The `math` dialect's functions of `f32`, which Mosaic takes from NVIDIA's libdevice.
//!
//! The tile IR already has formulas for most. Each function is written as a tile kernel on scalars,
//! expanded by the tile IR's own pass, and replayed for every element. Mosaic emits the approximate
//! instructions itself where it wants them, so these are within a few ulps.

use super::float::{self, single};
use super::{Int, Scalar, class_of, copied, int};
use rustc_hash::FxHashMap;
use smalti_diag::Source;
use smalti_gpu::lane::{Alu, Builder, Class, Comparison, Reg, Rounding, Ty};
use smalti_ir::passes::{Emitter, Formula, Term, expand_maths};
use smalti_ir::{Access, Array, BinaryOp, CompareOp, Kernel, Op, Region, UnaryOp, Value};
use smalti_tensor::DType;
use std::f32::consts::{LN_2, LOG2_E};

pub(crate) type Function = for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>;

/// The function that an operation computes, if it is one of these. One of one operand ignores `y`.
pub(crate) fn function(name: &str) -> Option<Function> {
    Some(match name {
        "math.sin" => |x, _| x.unary(UnaryOp::Sin),
        "math.cos" => |x, _| x.unary(UnaryOp::Cos),
        "math.tan" => |x, _| x.unary(UnaryOp::Sin) / x.unary(UnaryOp::Cos),
        "math.erf" => |x, _| x.unary(UnaryOp::Erf),
        "math.log1p" => |x, _| x.unary(UnaryOp::Log1p),
        "math.expm1" => |x, _| x.unary(UnaryOp::Expm1),
        "math.exp2" => |x, _| x.unary(UnaryOp::Exp2),
        "math.rsqrt" => |x, _| x.unary(UnaryOp::Rsqrt),
        "math.exp" => |x, _| exp(x),
        "math.log" => |x, _| logarithm(x, 1.0, LN_2),
        "math.log2" => |x, _| logarithm(x, LOG2_E, 1.0),
        "math.tanh" => |x, _| tanh(x),
        "math.round" => |x, _| round_away(x),
        "math.powf" => |x, y| x.binary(BinaryOp::Pow, y),
        "math.atan2" => |x, y| x.binary(BinaryOp::Atan2, y),
        "arith.remf" => |x, y| x.binary(BinaryOp::Rem, y),
        _ => return None,
    })
}

/// `x log₂e` has lost digits that a large result needs, so its integer part is taken out first.
fn exp(x: Term<'_>) -> Term<'_> {
    let rest = (std::f64::consts::LOG2_E - f64::from(LOG2_E)) as f32;
    let x = x.clamp(-110.0, 90.0);
    let n = (x * LOG2_E).unary(UnaryOp::Round);
    let fraction = x.fma(rest, x.fma(LOG2_E, -n));
    // 2ⁿ may be out of range, so it comes as two factors.
    let n = n.cast(DType::I32);
    let half = n >> 1;
    let [first, second] = [half, n - half].map(|it| ((it + 127) << 23).float());
    fraction.unary(UnaryOp::Exp2) * first * second
}

/// The instruction's error is absolute near 1, where `x - 1` is exact.
fn logarithm(x: Term<'_>, from_natural: f32, from_binary: f32) -> Term<'_> {
    let near = (x - 1.0).unary(UnaryOp::Log1p) * from_natural;
    (x.unary(UnaryOp::Log2) * from_binary).unless(x.gt(0.5) & x.lt(2.0), near)
}

fn tanh(x: Term<'_>) -> Term<'_> {
    let grown = (x.abs().min(10.0) * 2.0).unary(UnaryOp::Expm1);
    (grown / (grown + 2.0)).negated_by(x.bits())
}

fn round_away(x: Term<'_>) -> Term<'_> {
    let whole = x.abs().unary(UnaryOp::Trunc);
    whole.unless((x.abs() - whole).ge(0.5), whole + 1.0).negated_by(x.bits())
}

/// A function as elementwise operations, on a kernel's two parameters.
pub(crate) struct Expansion(Kernel);

impl Expansion {
    pub fn of(function: Function) -> Expansion {
        let span = Source::new("maths", "").span(1, 0, 0);
        let mut kernel = Kernel::new("maths", span.clone());
        let (region, scalar) = (kernel.body(), Array::new(DType::F32, &[]));
        let [x, y] = ["x", "y"].map(|name| {
            let source = kernel.add_param(name, Access::In, scalar.clone(), span.clone());
            kernel.push_value(region, Op::Load { source }, span.clone())
        });
        let mut emitter = Emitter { kernel: &mut kernel, region, span: span.clone() };
        let formula = Formula::new(&mut emitter);
        let values = vec![function(formula.term(x), formula.term(y)).value];
        kernel.push(region, Op::Yield { values }, span);
        expand_maths(&mut kernel);
        Expansion(kernel)
    }

    pub fn apply(&self, code: &mut Builder, x: &Scalar, y: &Scalar) -> Scalar {
        let params = self.0.params().iter().map(|it| it.value);
        let values = params.zip([x.clone(), y.clone()]).collect();
        Replay { kernel: &self.0, values }.region(code, self.0.body()).remove(0)
    }
}

struct Replay<'a> {
    kernel: &'a Kernel,
    values: FxHashMap<Value, Scalar>,
}

impl Replay<'_> {
    fn get(&self, value: Value) -> Scalar {
        match self.kernel.literal(value) {
            Some(literal) => Scalar::constant(literal.raw() as i64),
            None => self.values[&value].clone(),
        }
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.array(value).dtype
    }

    fn bits(&self, value: Value) -> u32 {
        if self.dtype(value) == DType::Bool { 1 } else { self.dtype(value).bits() }
    }

    fn region(&mut self, code: &mut Builder, region: Region) -> Vec<Scalar> {
        for &inst in self.kernel.insts(region) {
            if let &[result] = self.kernel.results(inst) {
                let value = self.op(code, self.kernel.op(inst), result);
                self.values.insert(result, value);
            }
        }
        self.kernel.yields(region).iter().map(|&it| self.get(it)).collect()
    }

    fn op(&mut self, code: &mut Builder, op: &Op, result: Value) -> Scalar {
        let (bits, class) = (self.bits(result), class_of(self.bits(result)));
        match *op {
            Op::Load { source: x } | Op::Bitcast { x, .. } => self.get(x),
            Op::Unary { op, x } => unary(code, op, self.dtype(x), &self.get(x)),
            Op::Binary { op, x, y } => binary(code, op, self.dtype(x), &self.get(x), &self.get(y)),
            Op::Compare { op, x, y } => {
                compare(code, op, self.dtype(x), &self.get(x), &self.get(y))
            }
            Op::Cast { x, dtype } => cast(code, self.dtype(x), self.bits(x), dtype, &self.get(x)),
            Op::Fma { x, y, z } => {
                float::alu(code, Alu::Mad, Ty::F32, &[&self.get(x), &self.get(y), &self.get(z)])
            }
            Op::Select { condition, x, y } => {
                self.get(condition).select(code, bits, &self.get(x), &self.get(y))
            }
            Op::If { condition, then, otherwise } => {
                let (holds, result) =
                    (self.get(condition).reg(code, Class::Pred), code.new_reg(class));
                let [then, otherwise] = [then, otherwise].map(|region| {
                    let open = code.open_block();
                    let value = self.region(code, region)[0].operand(code, class);
                    code.assign(result, value);
                    code.close_block(open)
                });
                code.push_if(code.divergent(holds), then, otherwise);
                Scalar::of(code, result)
            }
            // Its first round always runs.
            Op::While { ref init, body, .. } => {
                let start = self.get(init[0]).operand(code, class);
                let carried = copied(code, class, start);
                code.repeat(|code| self.round(code, body, carried));
                Scalar::of(code, carried)
            }
            _ => unreachable!("no formula has `{}`", op.name()),
        }
    }

    fn round(&mut self, code: &mut Builder, body: Region, carried: Reg) -> Reg {
        self.values.insert(self.kernel.region_params(body)[0], Scalar::of(code, carried));
        let yields = self.region(code, body);
        let (again, next) =
            (yields[0].reg(code, Class::Pred), yields[1].operand(code, carried.class));
        code.assign(carried, next);
        again
    }
}

fn unary(code: &mut Builder, op: UnaryOp, dtype: DType, x: &Scalar) -> Scalar {
    let instruction = match (op, dtype) {
        (UnaryOp::Not, DType::Bool) => return x.not(code),
        (UnaryOp::Not, _) => return binary(code, BinaryOp::Xor, dtype, x, &Scalar::constant(-1)),
        (UnaryOp::Neg, DType::F32) => Alu::Neg,
        (UnaryOp::Neg, _) => return binary(code, BinaryOp::Sub, dtype, &Scalar::constant(0), x),
        (UnaryOp::Abs, DType::F32) => Alu::Abs,
        (UnaryOp::Exp2, _) => Alu::Ex2,
        (UnaryOp::Log2, _) => Alu::Lg2,
        (UnaryOp::Rsqrt, _) => Alu::Rsqrt,
        (UnaryOp::Round, _) => return float::round(code, Rounding::IntNearest, Ty::F32, x),
        (UnaryOp::Trunc, _) => return float::round(code, Rounding::IntZero, Ty::F32, x),
        (UnaryOp::Floor, _) => return float::round(code, Rounding::IntDown, Ty::F32, x),
        _ => unreachable!("no formula has `{}` of {dtype}", op.name()),
    };
    float::alu(code, instruction, Ty::F32, &[x])
}

fn binary(code: &mut Builder, op: BinaryOp, dtype: DType, x: &Scalar, y: &Scalar) -> Scalar {
    let op = match op {
        BinaryOp::Add => Alu::Add,
        BinaryOp::Sub => Alu::Sub,
        BinaryOp::Mul => Alu::Mul,
        BinaryOp::Div => Alu::Div,
        BinaryOp::Min => Alu::Min,
        BinaryOp::Max => Alu::Max,
        BinaryOp::And => Alu::And,
        BinaryOp::Or => Alu::Or,
        BinaryOp::Xor => Alu::Xor,
        BinaryOp::Shl => Alu::Shl,
        BinaryOp::Shr => Alu::Shr,
        _ => unreachable!("no formula has `{}`", op.name()),
    };
    match dtype {
        DType::F32 => float::alu(code, op, Ty::F32, &[x, y]),
        DType::Bool => x.logic(code, op, y),
        _ => {
            let (x, y) = (x.int(code), y.int(code));
            int::binary(code, dtype.bits(), op, dtype.is_signed_int(), x, y).into()
        }
    }
}

fn compare(code: &mut Builder, op: CompareOp, dtype: DType, x: &Scalar, y: &Scalar) -> Scalar {
    let comparison = match op {
        CompareOp::Eq => Comparison::Eq,
        CompareOp::Ne if dtype == DType::F32 => Comparison::Neu,
        CompareOp::Ne => Comparison::Ne,
        CompareOp::Lt => Comparison::Lt,
        CompareOp::Le => Comparison::Le,
        CompareOp::Gt => Comparison::Gt,
        CompareOp::Ge => Comparison::Ge,
    };
    if dtype == DType::F32 {
        return float::compare(code, comparison, Ty::F32, x, y);
    }
    let (x, y) = (x.int(code), y.int(code));
    int::compare(code, dtype.bits(), comparison, dtype.is_signed_int(), x, y)
}

fn cast(code: &mut Builder, from: DType, bits: u32, to: DType, x: &Scalar) -> Scalar {
    match (from, to) {
        (DType::F32, _) => float::to_int(code, to.bits(), to.is_signed_int(), Ty::F32, x),
        (DType::Bool, DType::F32) => x.select(code, 32, &single(1.0), &single(0.0)),
        _ => {
            let exact: Int = x.int(code).extended(code, bits, from.is_signed_int());
            let ty = int::common_type(from.is_signed_int(), exact, exact);
            match to {
                DType::F32 => float::convert(code, Rounding::Nearest, Ty::F32, ty, &exact.into()),
                _ => exact.into(),
            }
        }
    }
}
