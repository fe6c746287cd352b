//! Between one element to a register, and the words that memory instructions move.

use super::{Selector, class_of};
use crate::lane::{Alu, Class, Operand, Reg, Ty};
use smalti_tensor::DType;

/// The type and the number of the words that hold `count` neighbours.
pub(super) fn words_for(dtype: DType, count: u32) -> (Ty, u32) {
    match (class_of(dtype), dtype.bytes() as u32 * count) {
        (Class::B64, _) => (Ty::B64, count),
        (Class::B16, 2) => (Ty::B16, 1),
        (_, 1) => (Ty::U8, 1),
        (_, 2) => (Ty::U16, 1),
        (_, bytes) => (Ty::B32, bytes / 4),
    }
}

impl Selector<'_> {
    pub(super) fn pack_words(&mut self, dtype: DType, elements: &[Operand]) -> Vec<Operand> {
        let per_word = (4 / dtype.bytes()).max(1);
        let mut word = |parts: &[Operand]| {
            let word = match (dtype, parts) {
                (DType::Bool, _) => {
                    let bytes = self.convert_all(parts, DType::Bool, DType::U8);
                    self.join(&bytes, 1)
                }
                (DType::F16 | DType::BF16, &[low, high]) => self.code.pack(low, high).into(),
                _ => self
                    .whole_words
                    .get(parts)
                    .map(|&word| word.into())
                    .unwrap_or_else(|| self.join(parts, dtype.bytes())),
            };
            self.code.in_reg(words_for(dtype, parts.len() as u32).0.class(), word).into()
        };
        elements.chunks(per_word).map(&mut word).collect()
    }

    /// Puts the low `bytes` of each part side by side.
    fn join(&mut self, parts: &[Operand], bytes: usize) -> Operand {
        if let [only] = parts {
            return *only;
        }
        let (low, high) = parts.split_at(parts.len() / 2);
        let selector: u32 = if low.len() * bytes == 1 { 0x0040 } else { 0x5410 };
        let [low, high] = [low, high].map(|half| self.join(half, bytes));
        self.code.alu(Alu::Prmt, Ty::B32, &[low, high, selector.into()])
    }

    pub(super) fn unpack_words(&mut self, dtype: DType, words: &[Reg], count: u32) -> Vec<Operand> {
        match dtype {
            DType::Bool => {
                let bytes = self.unpack_words(DType::U8, words, count);
                self.convert_all(&bytes, DType::U8, DType::Bool)
            }
            DType::F16 | DType::BF16 if count > 1 => {
                words.iter().flat_map(|&word| self.code.unpack(word)).collect()
            }
            _ if class_of(dtype) == Class::B32 && dtype.bits() < 32 => {
                let per_word = (32 / dtype.bits()).min(count);
                let mut fields = Vec::new();
                for &word in words {
                    let own: Vec<_> = (0..per_word)
                        .map(|index| self.narrow_field(dtype, word.into(), index))
                        .collect();
                    // Packing them again then costs nothing.
                    if per_word > 1 && per_word * dtype.bits() == 32 {
                        self.whole_words.insert(own.clone(), word);
                    }
                    fields.extend(own);
                }
                fields
            }
            _ => words.iter().map(|&word| word.into()).collect(),
        }
    }
}
