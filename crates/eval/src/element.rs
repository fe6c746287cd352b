//! One element of a tile or of memory, and how undefined bits spread from it.
//!
//! Moving an element, casting it or selecting it keeps it as it is. Anything else *computes* from it.
//! Bitwise operations are followed bit by bit, so a mask can discard part of a word.

use crate::scalar;
use smalti_ir::{BinaryOp, EntityRef, Inst};
use smalti_tensor::DType;
use std::num::NonZeroU32;

#[derive(Clone, Copy, PartialEq, Default)]
pub(crate) struct Element {
    /// Its bit pattern, extended with zeros. The undefined bits hold whatever was there.
    pub bits: u64,
    pub undefined: Option<Undefined>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Undefined {
    /// Which bits are undefined. It is never 0.
    pub mask: u64,
    /// Its number among the [origins](crate::undefined::Origins).
    pub origin: NonZeroU32,
    /// One more than the index of the first operation that computed from it.
    computed_by: Option<NonZeroU32>,
}

impl Undefined {
    pub fn new(mask: u64, origin: NonZeroU32) -> Undefined {
        Undefined { mask, origin, computed_by: None }
    }

    pub fn computed_by(self) -> Option<Inst> {
        self.computed_by.map(|number| Inst::new(number.get() as usize - 1))
    }

    /// What `inst` computes from it.
    pub fn through(self, inst: Inst) -> Undefined {
        let own = NonZeroU32::new(inst.index() as u32 + 1);
        Undefined { computed_by: self.computed_by.or(own), ..self }
    }

    /// The first that has been computed with, or else the first.
    fn worst<const N: usize>(all: [Option<Undefined>; N]) -> Option<Undefined> {
        all.into_iter().flatten().min_by_key(|it| it.computed_by.is_none())
    }

    pub fn with_mask(self, mask: u64) -> Option<Undefined> {
        (mask != 0).then_some(Undefined { mask, ..self })
    }
}

impl From<u64> for Element {
    fn from(bits: u64) -> Element {
        Element { bits, undefined: None }
    }
}

/// The mask of a whole element.
pub(crate) fn all_bits(dtype: DType) -> u64 {
    scalar::wrap(dtype, -1)
}

impl Element {
    fn mask(self) -> u64 {
        self.undefined.map_or(0, |it| it.mask)
    }

    pub fn is_defined_zero(self) -> bool {
        self == Element::from(0)
    }

    /// A result of `dtype`, any bit of which may depend on any bit of the operands.
    pub fn computed(bits: u64, dtype: DType, inst: Inst, operands: &[Element]) -> Element {
        let first = operands.iter().find_map(|operand| operand.undefined);
        Element {
            bits,
            undefined: first.and_then(|it| it.through(inst).with_mask(all_bits(dtype))),
        }
    }

    /// `None` if it is a division that has no result.
    pub fn binary(
        op: BinaryOp,
        dtype: DType,
        inst: Inst,
        x: Element,
        y: Element,
    ) -> Option<Element> {
        let bits = scalar::binary(op, dtype, x.bits, y.bits);
        let Some(first) = x.undefined.or(y.undefined) else { return bits.map(Element::from) };
        let (in_x, in_y) = (x.mask(), y.mask());
        let mask = match op {
            BinaryOp::And => in_x & (in_y | y.bits) | in_y & x.bits,
            BinaryOp::Or => in_x & (in_y | !y.bits) | in_y & !x.bits,
            BinaryOp::Xor => in_x | in_y,
            BinaryOp::Shl | BinaryOp::Shr if in_y == 0 => scalar::binary(op, dtype, in_x, y.bits)?,
            // Not so for floats, since the other factor may be NaN.
            BinaryOp::Mul if dtype.is_int() && (x.is_defined_zero() || y.is_defined_zero()) => 0,
            _ => all_bits(dtype),
        };
        Some(Element { bits: bits.unwrap_or(0), undefined: first.through(inst).with_mask(mask) })
    }

    pub fn select(condition: Element, dtype: DType, x: Element, y: Element) -> Element {
        let chosen = if condition.bits == 1 { x } else { y };
        match condition.undefined.filter(|_| x != y) {
            Some(choice) => {
                let worse = Undefined::worst([Some(choice), x.undefined, y.undefined]);
                Element { undefined: worse.and_then(|it| it.with_mask(all_bits(dtype))), ..chosen }
            }
            None => chosen,
        }
    }

    pub fn cast(self, from: DType, to: DType) -> Element {
        let keeps_bits = from.is_int() && to.is_int();
        let mask = |mask| if keeps_bits { scalar::cast(from, to, mask) } else { all_bits(to) };
        let undefined = self.undefined.and_then(|it| it.with_mask(mask(it.mask)));
        Element { bits: scalar::cast(from, to, self.bits), undefined }
    }

    /// Its `n`th run of `width` bits, from the lowest.
    pub fn part(self, n: u32, width: u32) -> Element {
        let part = |whole: u64| whole >> (n * width) & (u64::MAX >> (64 - width));
        let undefined = self.undefined.and_then(|it| it.with_mask(part(it.mask)));
        Element { bits: part(self.bits), undefined }
    }

    /// The reverse of [`Element::part`].
    pub fn joined(parts: impl IntoIterator<Item = Element>, width: u32) -> Element {
        parts.into_iter().zip(0..).fold(Element::default(), |low, (part, n)| {
            let worse = Undefined::worst([low.undefined, part.undefined]);
            let undefined =
                worse.and_then(|it| it.with_mask(low.mask() | part.mask() << (n * width)));
            Element { bits: low.bits | part.bits << (n * width), undefined }
        })
    }
}
