//! Floating-point arithmetic and conversions. Where 16-bit floats have no instruction they are
//! computed in `f32` and rounded once.

use super::bits::regroup;
use super::{Int, Scalar, class_of, int};
use crate::mlir::{Float, Result, Type};
use rustc_hash::FxHashMap;
use smalti_gpu::lane::{Alu, Builder, Class, Comparison, Opcode, Operand, Reg, Rounding, Ty};
use smalti_gpu::{Feature, Target};

/// The instructions' type, if there are any.
pub(crate) fn type_of(float: Float) -> Result<Ty> {
    match float {
        Float::F16 => Ok(Ty::F16),
        Float::BF16 => Ok(Ty::BF16),
        Float::F32 => Ok(Ty::F32),
        Float::F64 => Ok(Ty::F64),
        Float::Stored { .. } => Err(Type::Float(float).refusal()),
    }
}

fn pair_of(ty: Ty) -> Option<Ty> {
    match ty {
        Ty::F16 => Some(Ty::F16x2),
        Ty::BF16 => Some(Ty::BF16x2),
        _ => None,
    }
}

fn operand(code: &mut Builder, ty: Ty, x: &Scalar) -> Operand {
    match x.as_constant() {
        Some(bits) if ty == Ty::F32 => Operand::F32(bits as u32),
        _ => x.reg(code, ty.class()).into(),
    }
}

pub(crate) fn single(value: f32) -> Scalar {
    Scalar::constant(value.to_bits().into())
}

/// One instruction.
pub(crate) fn alu(code: &mut Builder, op: Alu, ty: Ty, operands: &[&Scalar]) -> Scalar {
    if pair_of(ty).is_some() {
        let wide: Vec<_> =
            operands.iter().map(|it| convert(code, Rounding::Exact, Ty::F32, ty, it)).collect();
        let result = alu(code, op, Ty::F32, &wide.iter().collect::<Vec<_>>());
        return convert(code, Rounding::Nearest, ty, Ty::F32, &result);
    }
    if let (Alu::Min | Alu::Max, Ty::F64, &[x, y]) = (op, ty, operands) {
        let number =
            alu(code, if op == Alu::Min { Alu::MinNum } else { Alu::MaxNum }, ty, operands);
        let nan = Scalar::constant(f64::NAN.to_bits() as i64);
        return are_ordered(code, ty, x, y).select(code, 64, &number, &nan);
    }
    let operands: smallvec::SmallVec<[_; 3]> =
        operands.iter().map(|it| operand(code, ty, it)).collect();
    let result = code.pure(Opcode::Alu(op, ty), ty.class(), &operands);
    Scalar::of(code, result)
}

pub(crate) fn convert(
    code: &mut Builder,
    rounding: Rounding,
    to: Ty,
    from: Ty,
    x: &Scalar,
) -> Scalar {
    let x = x.reg(code, from.class());
    let result = code.pure(Opcode::Cvt { rounding, to, from }, to.class(), &[x.into()]);
    Scalar::of(code, result)
}

/// To an integer, in its own type.
pub(crate) fn round(code: &mut Builder, rounding: Rounding, ty: Ty, x: &Scalar) -> Scalar {
    if pair_of(ty).is_none() {
        return convert(code, rounding, ty, ty, x);
    }
    let wide = convert(code, Rounding::Exact, Ty::F32, ty, x);
    let rounded = convert(code, rounding, Ty::F32, Ty::F32, &wide);
    convert(code, Rounding::Nearest, ty, Ty::F32, &rounded)
}

/// `negf` or `absf`, which touch only the sign.
pub(crate) fn change_sign(code: &mut Builder, op: Alu, float: Float, x: &Scalar) -> Scalar {
    let (bits, sign) = (float.bits(), 1i64 << (float.bits() - 1));
    match (float, op) {
        (Float::F32, _) => alu(code, op, Ty::F32, &[x]),
        (_, Alu::Neg) => bitwise(code, bits, Alu::Xor, x, &Scalar::constant(sign)),
        _ => bitwise(code, bits, Alu::And, x, &Scalar::constant(sign.wrapping_sub(1))),
    }
}

pub(crate) fn copysign(code: &mut Builder, bits: u32, x: &Scalar, y: &Scalar) -> Scalar {
    let sign = 1i64 << (bits - 1);
    let magnitude = bitwise(code, bits, Alu::And, x, &Scalar::constant(sign.wrapping_sub(1)));
    let sign = bitwise(code, bits, Alu::And, y, &Scalar::constant(sign));
    bitwise(code, bits, Alu::Or, &magnitude, &sign)
}

fn bitwise(code: &mut Builder, bits: u32, op: Alu, x: &Scalar, y: &Scalar) -> Scalar {
    let (x, y) = (x.int(code), y.int(code));
    int::bitwise(code, bits, op, x, y).into()
}

pub(crate) fn compare(
    code: &mut Builder,
    comparison: Comparison,
    ty: Ty,
    x: &Scalar,
    y: &Scalar,
) -> Scalar {
    if pair_of(ty).is_some() {
        let [x, y] = [x, y].map(|it| convert(code, Rounding::Exact, Ty::F32, ty, it));
        return compare(code, comparison, Ty::F32, &x, &y);
    }
    let [x, y] = [x, y].map(|it| operand(code, ty, it));
    Scalar::Pred(code.compare(comparison, ty, x, y))
}

pub(crate) fn are_ordered(code: &mut Builder, ty: Ty, x: &Scalar, y: &Scalar) -> Scalar {
    let [x, y] = [x, y].map(|it| compare(code, Comparison::Eq, ty, it, it));
    x.logic(code, Alu::And, &y)
}

/// `extf` or `truncf`.
pub(crate) fn resize(
    code: &mut Builder,
    rounding: Rounding,
    to: Ty,
    from: Ty,
    elements: &[Scalar],
) -> Vec<Scalar> {
    if let (Some(pair), Ty::F32, Rounding::Nearest | Rounding::Zero) = (pair_of(to), from, rounding)
        && elements.len().is_multiple_of(2)
    {
        let word = |it: &[Scalar]| {
            let operands = [&it[1], &it[0]].map(|it| it.reg(code, Class::B32).into());
            let word = code.pure(Opcode::Cvt { rounding, to: pair, from }, Class::B32, &operands);
            [0, 16].map(|at| Scalar::Field { word, at })
        };
        return elements.chunks(2).flat_map(word).collect();
    }
    let element = |x: &Scalar| match (from, to) {
        (Ty::F16 | Ty::BF16, _) => {
            let single = convert(code, Rounding::Exact, Ty::F32, from, x);
            resize(code, rounding, to, Ty::F32, &[single]).remove(0)
        }
        _ if from == to => x.clone(),
        (_, Ty::F64) => convert(code, Rounding::Exact, to, from, x),
        _ => convert(code, rounding, to, from, x),
    };
    elements.iter().map(element).collect()
}

/// `x` has its signed or unsigned meaning.
pub(crate) fn from_int(
    code: &mut Builder,
    target: Target,
    to: Ty,
    is_signed: bool,
    x: Int,
) -> Scalar {
    let from = int::common_type(is_signed, x, x);
    if to != Ty::BF16 || target.has(Feature::Conveniences) {
        return convert(code, Rounding::Nearest, to, from, &x.into());
    }
    let x = Scalar::Int(x).reg(code, from.class()).into();
    let single = code.rounded_to_odd(x, from);
    let single = code.in_reg(Class::B32, single);
    let single = Scalar::of(code, single);
    convert(code, Rounding::Nearest, to, Ty::F32, &single)
}

pub(crate) fn to_int(
    code: &mut Builder,
    bits: u32,
    is_signed: bool,
    from: Ty,
    x: &Scalar,
) -> Scalar {
    if pair_of(from).is_some() {
        let single = convert(code, Rounding::Exact, Ty::F32, from, x);
        return to_int(code, bits, is_signed, Ty::F32, &single);
    }
    let to = match (class_of(bits), is_signed) {
        (Class::B64, true) => Ty::S64,
        (Class::B64, false) => Ty::U64,
        (_, true) => Ty::S32,
        (_, false) => Ty::U32,
    };
    convert(code, Rounding::IntZero, to, from, x)
}

/// Adds, subtracts and multiplies. Where both operations allow it, a product and a sum become one `fma`,
/// as they do in LLVM. ptxas is never left to choose, so the simulator computes what a GPU does.
#[derive(Default)]
pub(crate) struct Contraction {
    factors: FxHashMap<(Reg, Ty), [Operand; 2]>,
}

impl Contraction {
    pub fn apply(
        &mut self,
        code: &mut Builder,
        target: Target,
        (op, may_fuse): (Alu, bool),
        ty: Ty,
        [xs, ys]: [&[Scalar]; 2],
    ) -> Vec<Scalar> {
        let pair = pair_of(ty).filter(|_| xs.len().is_multiple_of(2));
        let held = pair.unwrap_or(ty);
        let [xs, ys] =
            [xs, ys].map(|it| if pair.is_some() { regroup(code, it, 16, 32) } else { it.to_vec() });
        let mut results = Vec::with_capacity(xs.len());
        for (x, y) in xs.iter().zip(&ys) {
            let [x, y] = [x, y].map(|it| operand(code, held, it));
            let product = |it| match it {
                Operand::Reg(reg) if may_fuse && op != Alu::Mul => self.factors.get(&(reg, held)),
                _ => None,
            };
            let mut signed = |it| if op == Alu::Sub { negated(code, held, it) } else { it };
            let result = match (product(x), product(y)) {
                (Some(&[a, b]), _) => {
                    let addend = signed(y);
                    code.pure(Opcode::Alu(Alu::Mad, held), held.class(), &[a, b, addend])
                }
                (_, Some(&[a, b])) => {
                    let a = signed(a);
                    code.pure(Opcode::Alu(Alu::Mad, held), held.class(), &[a, b, x])
                }
                _ => arithmetic(code, target, op, held, [x, y]),
            };
            if op == Alu::Mul && may_fuse {
                self.factors.insert((result, held), [x, y]);
            }
            results.push(Scalar::of(code, result));
        }
        if pair.is_some() { regroup(code, &results, 32, 16) } else { results }
    }
}

fn negated(code: &mut Builder, ty: Ty, x: Operand) -> Operand {
    match x {
        Operand::F32(bits) => Operand::F32(bits ^ 1 << 31),
        _ => code.alu(Alu::Neg, ty, &[x]),
    }
}

/// Before Hopper, `bf16` has only `fma`.
pub(crate) fn arithmetic(
    code: &mut Builder,
    target: Target,
    op: Alu,
    ty: Ty,
    [x, y]: [Operand; 2],
) -> Reg {
    let class = ty.class();
    if !matches!(ty, Ty::BF16 | Ty::BF16x2) || target.has(Feature::Conveniences) {
        return code.pure(Opcode::Alu(op, ty), class, &[x, y]);
    }
    let mut constant = |bits: u32| {
        code.in_reg(class, (bits * if ty == Ty::BF16 { 1 } else { 0x1_0001 }).into()).into()
    };
    let (one, minus_one, minus_zero) = (0x3f80, 0xbf80, 0x8000);
    let operands = match op {
        Alu::Add => [y, constant(one), x],
        Alu::Sub => [y, constant(minus_one), x],
        _ => [x, y, constant(minus_zero)],
    };
    code.pure(Opcode::Alu(Alu::Mad, ty), class, &operands)
}
