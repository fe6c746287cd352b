//! Comparison and selection.

use super::float::Finish;
use super::operands::halves;
use super::output::Rows;
use super::{Decoded, Decoder};
use crate::lanes::{Kernel, Mask, Value, map_masks, map_scalar, map2, map3, ones_if};
use crate::math::format::{self, Format};
use crate::program::Op;
use crate::ptx::Ty::{self, *};
use crate::rule::Rule;

const VALUES: &[Ty] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];
const COMPARED: &[Ty] =
    &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64, F16, BF16, F16x2, BF16x2];

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy)]
struct Relation {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Relation {
    fn parse(name: &str) -> Option<Relation> {
        let (ordered, unordered) = match name {
            "nan" => ("", true),
            "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => (&name[..2], true),
            "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "lo" | "ls" | "hi" | "hs" | "num" => {
                (name, false)
            }
            _ => return None,
        };
        Some(Relation {
            less: matches!(ordered, "ne" | "lt" | "le" | "lo" | "ls" | "num"),
            equal: matches!(ordered, "eq" | "le" | "ge" | "ls" | "hs" | "num"),
            greater: matches!(ordered, "ne" | "gt" | "ge" | "hi" | "hs" | "num"),
            unordered,
        })
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        let when = |outcome: bool, holds: bool| ones_if(outcome) & ones_if(holds);
        let ordered = when(less, self.less) | when(equal, self.equal) | when(greater, self.greater);
        ordered | when(!(less | equal | greater), self.unordered) != 0
    }

    fn vector<T: Value + PartialOrd>(self) -> Kernel {
        map2(
            #[inline(always)]
            move |a: T, b: T| self.holds(a, b),
        )
    }
}

#[derive(Clone, Copy)]
struct Comparison {
    relation: Relation,
    ty: Ty,
    flush: bool,
    /// How to combine the outcome with a third source.
    logic: Option<fn(Mask, Mask) -> Mask>,
}

impl Comparison {
    fn holds(self, a: u64, b: u64) -> bool {
        match Format::of(self.ty) {
            Some(format) => {
                let finish = Finish { flush: self.flush, ..Finish::plain(format) };
                self.relation.holds(finish.read(a), finish.read(b))
            }
            None => self.relation.holds(self.ty.integer(a), self.ty.integer(b)),
        }
    }

    /// Compares the low halves of a packed type, or with `high` the high ones.
    fn kernel(self, high: bool) -> Kernel {
        let Relation { less, equal, greater, .. } = self.relation;
        let rule = match self.ty.half() {
            Some(_) => Rule::ComputesFromHalf { is_high: high },
            None if less == greater && less != equal => Rule::Equates,
            None => Rule::Computes,
        };
        let kernel = match self.ty {
            B32 | U32 => self.relation.vector::<u32>(),
            S32 => self.relation.vector::<i32>(),
            B64 | U64 => self.relation.vector::<u64>(),
            S64 => self.relation.vector::<i64>(),
            F32 if !self.flush => self.relation.vector::<f32>(),
            ty => {
                let shift = if high { 16 } else { 0 };
                map_scalar(
                    Pred,
                    &[ty, ty],
                    Box::new(move |[a, b, ..]| self.holds(a >> shift, b >> shift).into()),
                )
            }
        };
        kernel.with(rule)
    }
}

impl Decoder<'_> {
    fn comparison(&mut self) -> Decoded<Comparison> {
        let relation = self
            .cursor
            .modifiers
            .take_with(Relation::parse)
            .ok_or_else(|| self.cursor.unsupported())?;
        let logic = self.cursor.modifiers.pick::<fn(Mask, Mask) -> Mask>(&[
            ("and", |a, b| a & b),
            ("or", |a, b| a | b),
            ("xor", |a, b| a ^ b),
        ]);
        let ty = self.cursor.ty(COMPARED)?;
        if ty.element() == BF16 {
            self.cursor.since(90)?;
        }
        Ok(Comparison { relation, ty, flush: self.cursor.modifiers.take("ftz"), logic })
    }

    pub(super) fn setp(&mut self) -> Decoded {
        let comparison = self.comparison()?;
        let (first, second) = self.result_and_predicate(Pred)?;
        let sources = self.sources(&[comparison.ty; 2])?;
        if second.is_none() && comparison.logic.is_none() {
            self.emit(Op::Compute(comparison.kernel(false)), &first, &sources);
            return Ok(());
        }
        let outcome = self.compute(comparison.kernel(false), Pred, &sources);
        let other = match comparison.ty.half() {
            Some(_) => self.compute(comparison.kernel(true), Pred, &sources),
            None => self.compute(map_masks(|a, _| !a), Pred, &outcome),
        };
        let third = if comparison.logic.is_some() { self.source(Pred)?[0] } else { outcome[0] };
        let logic = comparison.logic.unwrap_or(|a, _| a);
        // One step writes both, since either may also be the guard or the third source.
        let kernel = Kernel::new(move |registers, regs, mask| {
            let [first, second, third] = [2, 3, 4].map(|at| registers.predicate(regs[at]));
            registers.set_predicate(regs[0], mask, logic(first, third));
            registers.set_predicate(regs[1], mask, logic(second, third));
        })
        .with(Rule::LogicOfPair(Rule::table(logic)));
        let second = second.unwrap_or_else(|| self.out.temporary(Pred)[0]);
        self.emit(Op::Compute(kernel), &[first[0], second], &[outcome[0], other[0], third]);
        Ok(())
    }

    pub(super) fn set(&mut self) -> Decoded {
        let ty = self.cursor.ty(&[U16, S16, U32, S32, F32, F16, BF16, F16x2, BF16x2])?;
        let comparison = self.comparison()?;
        let truth = Format::of(ty).map_or(!0, |format| format.nearest(1.0));
        let result = self.result(ty)?;
        let mut sources: Rows = self.sources(&[comparison.ty; 2])?;
        sources.push(if comparison.logic.is_some() {
            self.source(Pred)?[0]
        } else {
            self.out.constant(0)
        });
        let logic = comparison.logic.unwrap_or(|a, _| a);
        let with_third = |third: Mask| {
            let lane = move |[a, b, ..]: [u64; 4]| {
                if logic(comparison.holds(a, b).into(), third) == 0 { 0 } else { truth }
            };
            halves(ty, comparison.ty, Box::new(lane))
        };
        let lanes = [with_third(0), with_third(1)];
        let lane = Box::new(move |values: [u64; 4]| lanes[values[2] as usize](values));
        self.emit(
            Op::Compute(map_scalar(ty, &[comparison.ty, comparison.ty, Pred], lane)),
            &result,
            &sources,
        );
        Ok(())
    }

    pub(super) fn selp(&mut self) -> Decoded {
        let ty = self.cursor.ty(VALUES)?;
        let kernel = match ty.rows() {
            1 => map3(|a: u32, b, first: bool| if first { a } else { b }),
            _ => map3(|a: u64, b, first: bool| if first { a } else { b }),
        };
        self.vectorized(kernel.with(Rule::Selects), ty, &[ty, ty, Pred])
    }

    pub(super) fn slct(&mut self) -> Decoded {
        let (ty, tested) = (self.cursor.ty(VALUES)?, self.cursor.ty(&[S32, F32])?);
        let finish =
            Finish { flush: self.cursor.modifiers.take("ftz"), ..Finish::plain(format::F32) };
        self.scalar(ty, &[ty, ty, tested], move |[a, b, c, _]| {
            let first = if tested == F32 { finish.read(c) >= 0.0 } else { c as i64 >= 0 };
            if first { a } else { b }
        })
    }
}
