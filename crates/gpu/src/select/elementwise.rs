//! Arithmetic on each element. Half floats are computed in `f32` and rounded once, which is exact
//! for `+ - × ÷` and square roots. Narrow integers are computed in 32 bits and extended again.

use super::{Selector, arithmetic_type, class_of};
use crate::lane::{Alu, Class, Comparison, Opcode, Operand, Rounding, Ty};
use smalti_ir::{BinaryOp, CompareOp, Inst, Op, UnaryOp, Value};
use smalti_tensor::DType;
use std::f32::consts::{LN_2, LOG2_E};

impl Selector<'_> {
    pub(super) fn is_float_arithmetic(&self, inst: Inst) -> bool {
        matches!(self.kernel.op(inst), Op::Unary { .. } | Op::Binary { .. } | Op::Fma { .. })
            && self.kernel.array(self.kernel.result(inst)).dtype == DType::F32
    }

    pub(super) fn unary(&mut self, inst: Inst, op: UnaryOp, x: Value) -> Vec<Operand> {
        let dtype = self.kernel.array(x).dtype;
        let ty = arithmetic_type(dtype);
        let results = self
            .widened(inst, x)
            .into_iter()
            .map(|x| match op {
                UnaryOp::Popcount | UnaryOp::Clz => self.count_bits(op, dtype, x),
                _ => self.unary_element(op, ty, x),
            })
            .collect();
        self.narrowed(dtype, results)
    }

    fn count_bits(&mut self, op: UnaryOp, dtype: DType, x: Operand) -> Operand {
        let (ty, unused) = (class_of(dtype).bits(), 32u32.saturating_sub(dtype.bits()));
        let own = if unused == 0 {
            x
        } else {
            self.code.alu(Alu::And, ty, &[x, (u32::MAX >> unused).into()])
        };
        let (alu, surplus) = if op == UnaryOp::Clz { (Alu::Clz, unused) } else { (Alu::Popc, 0) };
        let count = self.code.pure(Opcode::Alu(alu, ty), Class::B32, &[own]);
        let count = self.code.add(count.into(), Operand::Int(-i64::from(surplus)));
        if ty == Ty::B64 {
            self.code.convert(Rounding::Exact, Ty::U64, Ty::U32, count)
        } else {
            count
        }
    }

    pub(super) fn fma(&mut self, inst: Inst, operands: [Value; 3]) -> Vec<Operand> {
        let [xs, ys, zs] = operands.map(|value| self.widened(inst, value));
        (0..xs.len())
            .map(|at| self.code.alu(Alu::Mad, Ty::F32, &[xs[at], ys[at], zs[at]]))
            .collect()
    }

    fn unary_element(&mut self, op: UnaryOp, ty: Ty, x: Operand) -> Operand {
        let ptx = &mut self.code;
        match (op, ty) {
            (UnaryOp::Abs, Ty::U32 | Ty::U64) => x,
            (UnaryOp::Neg, Ty::U32 | Ty::U64) => ptx.alu(Alu::Sub, ty, &[0.into(), x]),
            (UnaryOp::Abs, Ty::F32) => ptx.alu(Alu::Abs, ty, &[x]),
            // ptxas assumes that an integer `abs` is never negative, and 13.5 compares a 64-bit one by its high word.
            (UnaryOp::Abs, _) => {
                let sign = ptx.alu(Alu::Shr, ty, &[x, if ty == Ty::S64 { 63 } else { 31 }.into()]);
                let flipped = ptx.alu(Alu::Xor, ty.class().bits(), &[x, sign]);
                ptx.alu(Alu::Sub, ty, &[flipped, sign])
            }
            (UnaryOp::Neg, _) => ptx.alu(Alu::Neg, ty, &[x]),
            (UnaryOp::Not, _) => ptx.alu(Alu::Not, ty.class().bits(), &[x]),
            (UnaryOp::Floor, _) => ptx.convert(Rounding::IntDown, ty, ty, x),
            (UnaryOp::Ceil, _) => ptx.convert(Rounding::IntUp, ty, ty, x),
            (UnaryOp::Round, _) => ptx.convert(Rounding::IntNearest, ty, ty, x),
            (UnaryOp::Trunc, _) => ptx.convert(Rounding::IntZero, ty, ty, x),
            (UnaryOp::Sqrt, _) => ptx.alu(Alu::Sqrt, ty, &[x]),
            (UnaryOp::Rsqrt, _) => ptx.alu(Alu::Rsqrt, ty, &[x]),
            (UnaryOp::Exp2, _) => ptx.alu(Alu::Ex2, ty, &[x]),
            (UnaryOp::Exp2Ftz, _) => ptx.alu(Alu::Ex2Ftz, ty, &[x]),
            (UnaryOp::Log2, _) => ptx.alu(Alu::Lg2, ty, &[x]),
            (UnaryOp::Tanh, _) => ptx.alu(Alu::Tanh, ty, &[x]),
            (UnaryOp::Exp, _) => {
                let power = ptx.alu(Alu::Mul, ty, &[x, LOG2_E.into()]);
                ptx.alu(Alu::Ex2, ty, &[power])
            }
            (UnaryOp::Log, _) => {
                let power = ptx.alu(Alu::Lg2, ty, &[x]);
                ptx.alu(Alu::Mul, ty, &[power, LN_2.into()])
            }
            _ => unreachable!("`{}` is expanded beforehand", op.name()),
        }
    }

    pub(super) fn binary(&mut self, inst: Inst, op: BinaryOp, x: Value, y: Value) -> Vec<Operand> {
        let dtype = self.kernel.array(x).dtype;
        let is_natural = |value| self.plan.facts.get(self.kernel, value).min >= 0;
        let ty = match (op, arithmetic_type(dtype)) {
            // Unsigned division takes fewer instructions.
            (BinaryOp::Div | BinaryOp::Rem, Ty::S32) if is_natural(x) && is_natural(y) => Ty::U32,
            (_, ty) => ty,
        };
        let largest = self.plan.facts.get(self.kernel, x).max.min(u32::MAX.into()) as u32;
        let pairs = self.widened(inst, x).into_iter().zip(self.widened(inst, y));
        let element = |(x, y)| match (op, ty, y) {
            (BinaryOp::Div, Ty::U32, Operand::Int(by @ 1..)) => {
                self.code.quotient(x, largest, by as u32)
            }
            (BinaryOp::Rem, Ty::U32, Operand::Int(by @ 1..)) => {
                self.code.remainder(x, largest, by as u32)
            }
            _ => self.binary_element(op, ty, x, y),
        };
        let results = pairs.map(element).collect();
        self.narrowed(dtype, results)
    }

    pub(super) fn binary_element(
        &mut self,
        op: BinaryOp,
        ty: Ty,
        x: Operand,
        mut y: Operand,
    ) -> Operand {
        let bits = ty.class().bits();
        let (alu, ty) = match op {
            BinaryOp::Add => (Alu::Add, ty),
            BinaryOp::Sub => (Alu::Sub, ty),
            BinaryOp::Mul => (Alu::Mul, ty),
            BinaryOp::Div => (Alu::Div, ty),
            BinaryOp::Rem => (Alu::Rem, ty),
            BinaryOp::Min => (Alu::Min, ty),
            BinaryOp::Max => (Alu::Max, ty),
            BinaryOp::And => (Alu::And, bits),
            BinaryOp::Or => (Alu::Or, bits),
            BinaryOp::Xor => (Alu::Xor, bits),
            BinaryOp::Shl => (Alu::Shl, bits),
            BinaryOp::Shr => (Alu::Shr, ty),
            _ => unreachable!("`{}` is expanded beforehand", op.name()),
        };
        if matches!(alu, Alu::Shl | Alu::Shr) {
            y = self.shift_amount(ty.class(), y);
        }
        // ptxas refuses a constant divisor of 0, even in code that never runs.
        if matches!(alu, Alu::Div | Alu::Rem) && y == Operand::Int(0) {
            y = self.code.in_reg(ty.class(), y).into();
        }
        self.code.alu(alu, ty, &[x, y])
    }

    /// PTX takes the amount as a `u32`, and clamps it to the width.
    fn shift_amount(&mut self, class: Class, amount: Operand) -> Operand {
        match (class, amount) {
            (_, Operand::Int(amount)) => Operand::Int((amount as u64).min(64) as i64),
            (Class::B64, _) => {
                let clamped = self.code.alu(Alu::Min, Ty::U64, &[amount, 64.into()]);
                self.code.convert(Rounding::Exact, Ty::U32, Ty::U64, clamped)
            }
            _ => amount,
        }
    }

    pub(super) fn compare(
        &mut self,
        inst: Inst,
        op: CompareOp,
        x: Value,
        y: Value,
    ) -> Vec<Operand> {
        let ty = arithmetic_type(self.kernel.array(x).dtype);
        let comparison = match op {
            CompareOp::Eq => Comparison::Eq,
            CompareOp::Ne if ty == Ty::F32 => Comparison::Neu,
            CompareOp::Ne => Comparison::Ne,
            CompareOp::Lt => Comparison::Lt,
            CompareOp::Le => Comparison::Le,
            CompareOp::Gt => Comparison::Gt,
            CompareOp::Ge => Comparison::Ge,
        };
        let pairs = self.widened(inst, x).into_iter().zip(self.widened(inst, y));
        let compare = |(x, y)| {
            if ty != Ty::Pred {
                return self.code.compare(comparison, ty, x, y).into();
            }
            let differ = self.code.alu(Alu::Xor, ty, &[x, y]);
            if op == CompareOp::Eq { self.code.alu(Alu::Not, ty, &[differ]) } else { differ }
        };
        pairs.map(compare).collect()
    }

    pub(super) fn choose(
        &mut self,
        inst: Inst,
        condition: Value,
        x: Value,
        y: Value,
    ) -> Vec<Operand> {
        let (dtype, count) =
            (self.kernel.array(x).dtype, self.register_count(self.kernel.result(inst)));
        let [conditions, xs, ys] = [condition, x, y].map(|value| self.spread(value, count));
        let choose = |((condition, x), y)| self.choose_element(dtype, condition, x, y);
        conditions.into_iter().zip(xs).zip(ys).map(choose).collect()
    }

    pub(super) fn choose_element(
        &mut self,
        dtype: DType,
        condition: Operand,
        x: Operand,
        y: Operand,
    ) -> Operand {
        let ty = if dtype == DType::F32 { Ty::F32 } else { class_of(dtype).bits() };
        if ty != Ty::Pred {
            return self.code.alu(Alu::Selp, ty, &[x, y, condition]);
        }
        // The shorter form would spread an undefined `y` even where it isn't chosen.
        if self.undefined.is_some() {
            let otherwise = self.code.alu(Alu::Not, ty, &[condition]);
            let terms =
                [[x, condition], [y, otherwise], [x, y]].map(|it| self.code.alu(Alu::And, ty, &it));
            let chosen = self.code.alu(Alu::Or, ty, &terms[..2]);
            return self.code.alu(Alu::Or, ty, &[chosen, terms[2]]);
        }
        let differ = self.code.alu(Alu::Xor, ty, &[x, y]);
        let flip = self.code.alu(Alu::And, ty, &[differ, condition]);
        self.code.alu(Alu::Xor, ty, &[y, flip])
    }

    pub(super) fn iota(&mut self, inst: Inst, axis: usize) -> Vec<Operand> {
        let layout = self.plan.registers.of(self.kernel.result(inst));
        let (from_lane, _) = self.lane_part(&layout.lane_bases(), axis);
        let index = |register| self.code.add(from_lane, layout.position(0, register)[axis].into());
        (0..layout.registers()).map(index).collect()
    }

    /// An operand of `inst`, one for each register of its result, in its arithmetic type.
    fn widened(&mut self, inst: Inst, value: Value) -> Vec<Operand> {
        let elements = self.spread(value, self.register_count(self.kernel.result(inst)));
        match self.kernel.array(value).dtype {
            dtype @ (DType::F16 | DType::BF16) => self.convert_all(&elements, dtype, DType::F32),
            _ => elements,
        }
    }

    /// Results in the arithmetic type of `dtype`, as `dtype`.
    fn narrowed(&mut self, dtype: DType, results: Vec<Operand>) -> Vec<Operand> {
        match dtype {
            DType::F16 | DType::BF16 => self.convert_all(&results, DType::F32, dtype),
            DType::Bool => results,
            _ => results.into_iter().map(|result| self.extend(dtype, result)).collect(),
        }
    }
}
