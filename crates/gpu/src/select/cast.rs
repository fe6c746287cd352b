//! Conversions between element types.

use super::{Selector, arithmetic_type, class_of, storage_type};
use crate::ptx::{Alu, Class, Comparison, Opcode, Operand, Rounding, Ty};
use smalti_ir::Value;
use smalti_tensor::{DType, number};

impl Selector<'_> {
    pub(super) fn cast(&mut self, x: Value, to: DType) -> Vec<Operand> {
        let elements = self.elements(x);
        self.convert_all(&elements, self.kernel.array(x).dtype, to)
    }

    pub(super) fn convert_all(
        &mut self,
        elements: &[Operand],
        from: DType,
        to: DType,
    ) -> Vec<Operand> {
        let pair_type = match (from, to) {
            (DType::F32, DType::F16) => Ty::F16x2,
            (DType::F32, DType::BF16) => Ty::BF16x2,
            _ => return elements.iter().map(|&x| self.convert(x, from, to)).collect(),
        };
        let (pairs, odd) = elements.as_chunks();
        let mut results = Vec::with_capacity(elements.len());
        for &[low, high] in pairs {
            let operands = [high, low].map(|x| self.ptx.in_reg(Class::B32, x).into());
            let convert = Opcode::Cvt { rounding: Rounding::Nearest, to: pair_type, from: Ty::F32 };
            let word = self.ptx.pure(convert, Class::B32, &operands);
            results.extend(self.ptx.unpack(word));
        }
        results.extend(odd.iter().map(|&x| self.convert(x, from, to)));
        results
    }

    pub(super) fn convert(&mut self, x: Operand, from: DType, to: DType) -> Operand {
        let (source, target) = (arithmetic_type(from), storage_type(to));
        match (from, to) {
            _ if from == to => x,
            (DType::Bool, _) => {
                let one = Operand::Int(number::encode(to, 1.0) as i64);
                self.ptx.alu(Alu::Selp, class_of(to).bits(), &[one, 0.into(), x])
            }
            (DType::F16 | DType::BF16, _) => {
                let exact = self.ptx.convert(Rounding::Exact, Ty::F32, storage_type(from), x);
                self.convert(exact, DType::F32, to)
            }
            (DType::F32, DType::Bool) => {
                self.ptx.compare(Comparison::Neu, source, x, 0f32.into()).into()
            }
            (_, DType::Bool) => self.ptx.compare(Comparison::Ne, source, x, 0.into()).into(),
            _ if to.is_float() => self.ptx.convert(Rounding::Nearest, target, source, x),
            (DType::F32, DType::I64 | DType::U64) => {
                // To 64 bits, the instruction turns NaN into 1 << 63.
                let integer = self.ptx.convert(Rounding::IntZero, target, source, x);
                let is_number = self.ptx.compare(Comparison::Eq, source, x, x);
                self.ptx.alu(Alu::Selp, Ty::B64, &[integer, 0.into(), is_number.into()])
            }
            (DType::F32, _) => self.ptx.convert(Rounding::IntZero, target, source, x),
            _ => {
                let resized = match source.class() == target.class() {
                    true => self.ptx.in_reg(source.class(), x).into(),
                    false => self.ptx.convert(Rounding::Exact, arithmetic_type(to), source, x),
                };
                self.extend(to, resized)
            }
        }
    }

    /// Extends the low bits of a register that holds a narrow integer over the rest of it.
    pub(super) fn extend(&mut self, dtype: DType, x: Operand) -> Operand {
        match dtype.bits() {
            bits @ ..32 => {
                self.ptx.alu(Alu::Bfe, arithmetic_type(dtype), &[x, 0.into(), bits.into()])
            }
            _ => x,
        }
    }
}
