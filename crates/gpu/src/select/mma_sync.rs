//! An MMA where there is no wgmma. Each warp has 16 rows of every 64 of the accumulator, as it does
//! with wgmma, so it loads those rows of the left operand and all of the right one.

use super::address::MemRef;
use super::mma::{operand_type, sum_type};
use super::{Selector, class_of};
use crate::Feature;
use crate::lane::{Alu, Class, Comparison, Opcode, Operand, Ty};
use crate::layouts::MmaOperand;
use smalti_ir::Value;
use smalti_layout::{RegisterLayout, coords};
use smalti_tensor::DType;

const ROWS: u32 = 64;
/// Of one instruction. One `ldmatrix` feeds two.
const COLUMNS: u32 = 8;

impl Selector<'_> {
    pub(super) fn mma_sync(&mut self, accumulator: Value, a: Value, b: Value) {
        let (sum, types) =
            (self.kernel.array(accumulator), [a, b].map(|it| self.kernel.array(it).dtype));
        let (rows, columns, depth) = (sum.shape[0], sum.shape[1], self.kernel.array(a).shape[1]);
        let (step, run) = (MmaOperand::depth(types[0]), 32 / types[0].bits());
        let (left, right) = (self.kernel.ty(a).space().map(|_| self.memref(a)), self.memref(b));
        for k in (0..depth).step_by(step as usize) {
            let mut lefts = Vec::new();
            for row in (0..rows).step_by(ROWS as usize) {
                let elements = match &left {
                    Some(left) => {
                        let layout = RegisterLayout::wgmma_operand([ROWS, step], run);
                        self.read(left.part(&[row, k], &[ROWS, step]), &layout)
                    }
                    None => self.operand_fragment(a, row, k),
                };
                lefts.push(self.factors(types[0], &elements));
            }
            for first in (0..columns).step_by(2 * COLUMNS as usize) {
                let elements = self.right_fragments(
                    &right,
                    [k, first],
                    [step, (2 * COLUMNS).min(columns - first)],
                );
                for (column, elements) in
                    (first..).step_by(COLUMNS as usize).zip(elements.chunks(2 * run as usize))
                {
                    let rights = self.factors(types[1], elements);
                    for (row, lefts) in (0..).step_by(ROWS as usize).zip(&lefts) {
                        let fragment = self.fragment(accumulator, row, column, COLUMNS);
                        for ((left_type, left), (right_type, right)) in lefts.iter().zip(&rights) {
                            self.code.emit(
                                Opcode::MmaSync(sum_type(sum.dtype), [*left_type, *right_type]),
                                &fragment,
                                &[&left[..], right].concat(),
                            );
                        }
                    }
                }
            }
        }
        // A kernel need not fence an MMA's reads against a later TMA copy, but these are ordinary ones.
        self.proxy_fence();
    }

    /// For each 8 columns in turn: a word of neighbours along K, and the word half the depth on.
    fn right_fragments(
        &mut self,
        right: &MemRef,
        start: [u32; 2],
        shape: [u32; 2],
    ) -> Vec<Operand> {
        let run = shape[0] / 8;
        let lanes = [[run, 0], [2 * run, 0], [0, 1], [0, 2], [0, 4], [0, 0], [0, 0]];
        let across =
            RegisterLayout::of_lanes(&[shape[1], shape[0]], lanes.map(|[k, n]| coords![n, k]));
        let layout = across.mapped(&shape, &[Some(1), Some(0)]);
        self.read(right.part(&start, &shape), &layout)
    }

    /// The operands of the instructions for one fragment. Without instructions for
    /// 8-bit floats there are two, on `f16`, which holds them exactly. Each takes half of every word:
    /// both sides pick the same positions along K, and the order of a sum doesn't matter.
    fn factors(&mut self, dtype: DType, elements: &[Operand]) -> Vec<(Ty, Vec<Operand>)> {
        if !dtype.is_float() || dtype.bits() > 8 || self.plan.target.has(Feature::Fp8) {
            return vec![(operand_type(dtype), self.pack_words(dtype, elements))];
        }
        let halves: Vec<_> = elements.iter().map(|&byte| self.fp8_as_half(dtype, byte)).collect();
        let mut pick = |first: usize| {
            halves
                .chunks(4)
                .map(|word| self.code.pack(word[first], word[first + 1]).into())
                .collect()
        };
        vec![(Ty::F16, pick(0)), (Ty::F16, pick(2))]
    }

    fn fp8_as_half(&mut self, dtype: DType, byte: Operand) -> Operand {
        let byte = self.code.in_reg(class_of(dtype), byte).into();
        if dtype == DType::F8E5M2 {
            let bits = self.code.shift(byte, 8);
            return self.code.truncate(bits);
        }
        // With its fields in place in an `f32`, only the exponent's bias is wrong, by 120.
        let [sign, rest] =
            [0x80, 0x7f].map(|mask: u32| self.code.alu(Alu::And, Ty::B32, &[byte, mask.into()]));
        let fields = self.code.shift(rest, 20);
        let bits = self.code.scale_add(sign, 1 << 24, fields);
        let value = self.code.alu(Alu::Mul, Ty::F32, &[bits, 2f32.powi(120).into()]);
        let is_nan = self.code.compare(Comparison::Eq, Ty::U32, rest, 0x7f.into());
        let single = self.code.pure(
            Opcode::Alu(Alu::Selp, Ty::F32),
            Class::B32,
            &[f32::NAN.into(), value, is_nan.into()],
        );
        self.convert(single.into(), DType::F32, DType::F16)
    }
}
