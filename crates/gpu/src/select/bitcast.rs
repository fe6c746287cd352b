//! The same bits as another type. Wide elements are split before they move, or joined afterwards.

use super::{Selector, class_of};
use crate::lane::{Alu, Class, Operand, Rounding, Ty};
use crate::route::narrow_sides;
use smalti_ir::{Inst, Value};
use smalti_layout::RegisterLayout;
use smalti_tensor::DType;

impl Selector<'_> {
    pub(super) fn bitcast(&mut self, inst: Inst, x: Value) -> Vec<Operand> {
        let (layouts, result) = (&self.plan.registers, self.kernel.result(inst));
        let [from, to] = [x, result].map(|value| self.kernel.array(value).dtype);
        let ([fine_from, fine_to], narrow) = narrow_sides(self.kernel, layouts, [x, result]);
        let mut elements = self.elements(x);
        if from.bits() > to.bits() {
            let words: Vec<_> =
                elements.iter().map(|&element| self.bits_of(from, element)).collect();
            let split =
                |(register, part): (usize, u32)| self.field(words[register], from, to, part);
            elements = wide_places(layouts.of(x), &fine_from, from.bits() / to.bits())
                .map(split)
                .collect();
        }
        let elements = self.relaid(inst, narrow, elements, [&fine_from, &fine_to]);
        if from.bits() > to.bits() {
            return elements;
        }
        let mut words = vec![Operand::Int(0); layouts.of(result).registers() as usize];
        for ((register, part), element) in
            wide_places(layouts.of(result), &fine_to, to.bits() / from.bits()).zip(elements)
        {
            let (mut bits, ty) = (self.bits_of(from, element), word_type(to));
            if ty != word_type(from) {
                bits = self.code.convert(Rounding::Exact, Ty::U64, Ty::U32, bits);
            }
            words[register] = match part {
                0 if words[register] == Operand::Int(0) => bits,
                _ => {
                    let shifted = self.code.alu(Alu::Shl, ty, &[bits, (part * from.bits()).into()]);
                    self.code.alu(Alu::Or, ty, &[shifted, words[register]])
                }
            };
        }
        words.into_iter().map(|word| self.field(word, to, to, 0)).collect()
    }

    /// An element's bits, extended with zeros to a word of 32 or 64.
    fn bits_of(&mut self, dtype: DType, x: Operand) -> Operand {
        let x = self.code.in_reg(class_of(dtype), x);
        match (x.class, dtype.bits()) {
            (Class::B16, _) => self.code.widen(x.into()),
            (_, bits @ ..32) if dtype.is_signed_int() => {
                self.code.alu(Alu::And, Ty::B32, &[x.into(), ((1u32 << bits) - 1).into()])
            }
            _ => x.into(),
        }
    }

    /// The element of `narrow` that is this `part` of the bits of a `wide` one.
    fn field(&mut self, word: Operand, wide: DType, narrow: DType, mut part: u32) -> Operand {
        let mut word = self.code.in_reg(word_type(wide).class(), word).into();
        if word_type(wide) != word_type(narrow) {
            let per_half = 32 / narrow.bits();
            let half = self.code.alu(Alu::Shr, Ty::U64, &[word, (part / per_half * 32).into()]);
            (word, part) =
                (self.code.convert(Rounding::Exact, Ty::U32, Ty::U64, half), part % per_half);
        }
        match class_of(narrow) {
            Class::B16 => {
                let low = self.code.shift(word, -16 * part as i32);
                self.code.truncate(low)
            }
            _ => self.narrow_field(narrow, word, part),
        }
    }
}

fn word_type(dtype: DType) -> Ty {
    if dtype.bits() == 64 { Ty::B64 } else { Ty::B32 }
}

/// For each register of `fine`, which is `wide` refined into `parts`: the wide register and the part.
fn wide_places(
    wide: &RegisterLayout,
    fine: &RegisterLayout,
    parts: u32,
) -> impl Iterator<Item = (usize, u32)> {
    (0..fine.registers()).map(move |register| {
        let (mut position, mut part) = (fine.position(0, register), 0);
        position.last_mut().into_iter().for_each(|at| (*at, part) = (*at / parts, *at % parts));
        (wide.holder(&position).1 as usize, part)
    })
}
