//! Video instructions: integer arithmetic on the bytes and halves of words.
//!
//! A few of CUDA's SIMD intrinsics, such as `__vabsdiffu4` and `__vsadu4`, compile to them.

use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::lanes::{Reg, Scalar, map_scalar};
use crate::program::Op;
use crate::ptx::Operand;
use crate::ptx::Ty::{self, *};
use smalti_diag::Diagnostic;

type Binary = fn(i128, i128) -> i128;

const SIMD: [&str; 7] = ["vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax", "vset"];
const SCALAR: [&str; 9] =
    ["vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset", "vshl", "vshr", "vmad"];

pub fn is_video(name: &str) -> bool {
    name.strip_suffix(['2', '4']).map_or(SCALAR.contains(&name), |stem| SIMD.contains(&stem))
}

/// A byte, half or word, counted from the low end.
#[derive(Clone, Copy)]
struct Part {
    ty: Ty,
    index: u32,
}

impl Part {
    fn new(word: Ty, bits: u32, index: u32) -> Part {
        let types = if word.is_signed() { [S8, S16, S32] } else { [U8, U16, U32] };
        Part { ty: types[bits.ilog2() as usize - 3], index }
    }

    fn read(self, from: u64) -> i128 {
        self.ty.integer(from >> (self.ty.bits() * self.index))
    }

    fn clamp(self, value: i128) -> i128 {
        self.ty.integer(self.ty.saturate(value))
    }

    fn merge(self, value: i128, into: u64) -> u64 {
        let shift = self.ty.bits() * self.index;
        let mask = ((1 << self.ty.bits()) - 1) << shift;
        (into & !mask) | ((value as u64) << shift & mask)
    }
}

/// An operand such as `-%r1.b0`.
struct Selected<'a> {
    row: Reg,
    /// The bits of a part, and the digits that name parts.
    selector: Option<(u32, &'a str)>,
    is_negated: bool,
}

impl<'a> Decoder<'a> {
    fn selected(&mut self, is_result: bool) -> Decoded<Selected<'a>> {
        let (name, is_negated) = match *self.cursor.next()? {
            Operand::Name(name, 0) => (name, false),
            Operand::Minus(name) if !is_result && self.cursor.opcode.starts_with("vmad") => {
                (name, true)
            }
            Operand::Int(value) if !is_result => {
                let row = self.out.constant(value as u32);
                return Ok(Selected { row, selector: None, is_negated: false });
            }
            _ => return Err(self.cursor.invalid("needs a register or a whole number")),
        };
        let selector = name.rsplit_once('.').and_then(|(register, selector)| {
            let (letter, digits) = selector.split_at_checked(1).filter(|it| !it.1.is_empty())?;
            let (_, bits) = [("b", 8), ("h", 16)].into_iter().find(|it| it.0 == letter)?;
            Some((register, (bits, digits)))
        });
        let name = selector.map_or(name, |it| it.0);
        let Symbol::Register(declared, rows) = self.symbol(name)? else {
            return Err(self
                .cursor
                .invalid(format!("needs a register, and `{name:.80}` isn't one")));
        };
        self.cursor.fit(name, declared, B32, false)?;
        Ok(Selected { row: rows[0], selector: selector.map(|it| it.1), is_negated })
    }

    /// The parts that a selector's digits name, from its last digit. Each is below `limit`.
    fn parts(&self, ty: Ty, bits: u32, digits: &str, limit: u32) -> Decoded<Vec<Part>> {
        let part =
            |digit: char| Some(Part::new(ty, bits, digit.to_digit(10).filter(|&it| it < limit)?));
        let parts = digits.chars().rev().map(part).collect::<Option<_>>();
        parts.ok_or_else(|| self.bad_selector())
    }

    fn bad_selector(&self) -> Diagnostic {
        self.cursor.invalid("has a selector of bytes or halves that doesn't suit it")
    }

    fn scalar_part(&self, ty: Ty, operand: &Selected) -> Decoded<Part> {
        let (bits, digits) = operand.selector.unwrap_or((32, "0"));
        match self.parts(ty, bits, digits, 32 / bits)?[..] {
            [part] => Ok(part),
            _ => Err(self.bad_selector()),
        }
    }

    fn primary_operation(&mut self, name: &str) -> Decoded<Binary> {
        Ok(match name {
            "vadd" => |a, b| a + b,
            "vsub" => |a, b| a - b,
            "vavrg" => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
            "vabsdiff" => |a, b| (a - b).abs(),
            "vmin" => i128::min,
            "vmax" => i128::max,
            "vshl" => self.cursor.choose::<Binary>(&[
                ("clamp", |a, b| a << b.clamp(0, 32)),
                ("wrap", |a, b| a << (b & 31)),
            ])?,
            "vshr" => self.cursor.choose::<Binary>(&[
                ("clamp", |a, b| a >> b.clamp(0, 32)),
                ("wrap", |a, b| a >> (b & 31)),
            ])?,
            _ => self.cursor.choose::<Binary>(&[
                ("eq", |a, b| (a == b).into()),
                ("ne", |a, b| (a != b).into()),
                ("lt", |a, b| (a < b).into()),
                ("le", |a, b| (a <= b).into()),
                ("gt", |a, b| (a > b).into()),
                ("ge", |a, b| (a >= b).into()),
            ])?,
        })
    }

    pub(super) fn video(&mut self, name: &str) -> Decoded {
        let stem = name.trim_end_matches(['2', '4']);
        let d_type = if stem == "vset" { U32 } else { self.cursor.ty(&[U32, S32])? };
        let a_type = self.cursor.ty(&[U32, S32])?;
        let b_type = self.cursor.ty(if stem.starts_with("vsh") { &[U32] } else { &[U32, S32] })?;
        let saturates = stem != "vset" && self.cursor.modifiers.take("sat");
        let operands = [self.selected(true)?, self.selected(false)?, self.selected(false)?];
        let has_third = !self.cursor.operands.is_empty();
        let c = if has_third { Some(self.selected(false)?) } else { None };
        if c.as_ref().is_some_and(|it| it.selector.is_some()) {
            return Err(self.bad_selector());
        }
        let types = [d_type, a_type, b_type];
        let (lane, needs_third) = match (stem, &name[stem.len()..]) {
            ("vmad", _) => {
                let negates_c = c.as_ref().is_some_and(|it| it.is_negated);
                (self.multiply_add(types, &operands, negates_c, saturates)?, true)
            }
            (_, "") => self.scalar_video(stem, types, &operands, saturates)?,
            (_, "2") => (self.simd_video(stem, 16, types, &operands, saturates)?, true),
            _ => (self.simd_video(stem, 8, types, &operands, saturates)?, true),
        };
        if has_third != needs_third {
            return Err(self
                .cursor
                .invalid(format!("needs {} operands", 3 + usize::from(needs_third))));
        }
        let c = c.map_or_else(|| self.out.constant(0), |it| it.row);
        let [d, a, b] = operands.map(|it| it.row);
        self.emit(Op::Compute(map_scalar(B32, &[B32; 3], lane)), &[d], &[a, b, c]);
        Ok(())
    }

    /// Also says whether it takes a third source.
    fn scalar_video(
        &mut self,
        name: &str,
        types: [Ty; 3],
        operands: &[Selected; 3],
        saturates: bool,
    ) -> Decoded<(Scalar, bool)> {
        let part = |at: usize| self.scalar_part(types[at], &operands[at]);
        let (d_part, a_part, b_part) = (part(0)?, part(1)?, part(2)?);
        let primary = self.primary_operation(name)?;
        // What these give depends on the width of the intermediate result. The manual says 34 bits
        // in one place and 33 in another, and ptxas uses 32.
        let compares = self.cursor.modifiers.has("min") || self.cursor.modifiers.has("max");
        let picks = matches!(name, "vmin" | "vmax") && types == [types[0]; 3];
        let fits = saturates || picks || name == "vset";
        if (compares && !fits) || (saturates && name == "vshl") {
            return Err(self.cursor.unsupported());
        }
        let secondary = self.cursor.modifiers.pick::<Binary>(&[
            ("add", |a, b| a + b),
            ("min", i128::min),
            ("max", i128::max),
        ]);
        let merges = operands[0].selector.is_some();
        if merges && secondary.is_some() {
            return Err(self.bad_selector());
        }
        let lane = move |[a, b, c, _]: [u64; 4]| {
            let value = primary(a_part.read(a), b_part.read(b));
            let value = if saturates { d_part.clamp(value) } else { value };
            d_part.merge(secondary.map_or(value, |it| it(value, types[0].integer(c))), c)
        };
        Ok((Box::new(lane), merges || secondary.is_some()))
    }

    fn multiply_add(
        &mut self,
        [_, a_type, b_type]: [Ty; 3],
        [d, a, b]: &[Selected; 3],
        negates_c: bool,
        saturates: bool,
    ) -> Decoded<Scalar> {
        let (a_part, b_part) = (self.scalar_part(a_type, a)?, self.scalar_part(b_type, b)?);
        let (plus_one, negates_product) =
            (self.cursor.modifiers.take("po"), a.is_negated != b.is_negated);
        let shift = self.cursor.modifiers.pick(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
        if d.selector.is_some() {
            return Err(self.bad_selector());
        }
        if [plus_one, negates_product, negates_c].iter().filter(|&&it| it).count() > 1 {
            return Err(self
                .cursor
                .invalid("takes only one of `.po`, a negated product and a negated `c`"));
        }
        let is_signed = a_type.is_signed() || b_type.is_signed() || negates_product;
        // The manual's prose reads this `c` as unsigned, and its pseudocode as signed.
        if negates_c && !is_signed && (saturates || shift > 0) {
            return Err(self.cursor.unsupported());
        }
        let ty = if is_signed { S32 } else { U32 };
        let sign = |is_negated: bool| if is_negated { -1 } else { 1 };
        Ok(Box::new(move |[a, b, c, _]| {
            let product = sign(negates_product) * a_part.read(a) * b_part.read(b);
            let total = (product + sign(negates_c) * ty.integer(c) + i128::from(plus_one)) >> shift;
            if saturates { ty.saturate(total) } else { total as u64 }
        }))
    }

    /// Each source picks its parts from `a` and `b` joined, and `d` picks the parts that are computed.
    fn simd_video(
        &mut self,
        name: &str,
        bits: u32,
        types: [Ty; 3],
        operands: &[Selected; 3],
        saturates: bool,
    ) -> Decoded<Scalar> {
        let count = 32 / bits;
        let defaults = if bits == 8 { ["3210", "3210", "7654"] } else { ["10", "10", "32"] };
        let parts = |at: usize, limit| match operands[at].selector.unwrap_or((bits, defaults[at])) {
            (own, digits) if own == bits && (at == 0 || digits.len() == count as usize) => {
                self.parts(types[at], bits, digits, limit)
            }
            _ => Err(self.bad_selector()),
        };
        let (mut d_parts, a_parts, b_parts) =
            (parts(0, count)?, parts(1, 2 * count)?, parts(2, 2 * count)?);
        d_parts.dedup_by_key(|it| it.index);
        let primary = self.primary_operation(name)?;
        let accumulates = !saturates && self.cursor.modifiers.take("add");
        Ok(Box::new(move |[a, b, c, _]| {
            d_parts.iter().fold(c, |d, d_part| {
                let read = |parts: &[Part]| parts[d_part.index as usize].read(b << 32 | a);
                match primary(read(&a_parts), read(&b_parts)) {
                    value if accumulates => d.wrapping_add(value as u64),
                    value if saturates => d_part.merge(d_part.clamp(value), d),
                    value => d_part.merge(value, d),
                }
            })
        }))
    }
}
