//! Moves and conversions.

use super::float::Finish;
use super::operands::halves;
use super::output::Rows;
use super::{Decoded, Decoder};
use crate::lanes::{Kernel, Scalar, copy_rows, map_masks, map_scalar, map1, map2};
use crate::math::format::{
    self, Format, Rounding, canonical, from_bf16, from_f16, to_bf16, to_f16,
};
use crate::math::rounded::from_integer;
use crate::program::Op;
use crate::ptx::Ty::{self, *};
use crate::rule::Rule;
use crate::target::Feature;

struct Conversion {
    to: Ty,
    from: Ty,
    rounding: Option<Rounding>,
    to_whole: Option<Rounding>,
    flush: bool,
    saturate: bool,
    relu: bool,
    finite: bool,
}

impl Conversion {
    fn vector(&self) -> Option<Kernel> {
        if self.flush || self.saturate || self.relu || self.finite {
            return None;
        }
        if self.from.is_integer() && self.to.is_integer() {
            return Some(resize(self.to, self.from));
        }
        let nearest = self.rounding == Some(Rounding::NearestEven);
        Some(match (self.to, self.from, self.to_whole) {
            (F32, F16, None) => map1(|a| canonical(from_f16(a))),
            (F32, BF16, None) => map1(from_bf16),
            (F16, F32, None) if nearest => map1(to_f16),
            (BF16, F32, None) if nearest => map1(to_bf16),
            (F16x2, F32, None) if nearest => map2(|a, b| to_f16(a) << 16 | to_f16(b)),
            (BF16x2, F32, None) if nearest => map2(|a, b| to_bf16(a) << 16 | to_bf16(b)),
            (F32, S32, None) if nearest => map1(|a: i32| a as f32),
            (F32, U32, None) if nearest => map1(|a: u32| a as f32),
            (S32, F32, Some(Rounding::Zero)) => map1(|a: f32| a as i32),
            _ => return None,
        })
    }

    fn rule(&self) -> Rule {
        let [to, from] = [self.to, self.from].map(|ty| ty.element().bits() as u8);
        let is_resize = self.from.is_integer() && self.to.is_integer();
        match (self.to.half(), self.from.half()) {
            _ if is_resize && !self.saturate => Rule::MOVES_ALL,
            // Rounding a float to a whole float is arithmetic.
            _ if self.to_whole.is_some() && self.to == self.from => Rule::Computes,
            (Some(_), None) => Rule::CastsPair { to },
            (_, pair) => Rule::Casts { from, to, count: 1 + u8::from(pair.is_some()) },
        }
    }

    /// Converts one element.
    fn scalar(&self) -> Scalar {
        let Conversion { to_whole, saturate, relu, finite, .. } = *self;
        let (to, from) = (self.to.element(), self.from.element());
        let rounding = self.rounding.unwrap_or(Rounding::NearestEven);
        let read = Format::of(from)
            .map(|format| Finish { flush: self.flush && from == F32, ..Finish::plain(format) });
        let flush = self.flush && to == F32;
        let write =
            Format::of(to).map(|format| Finish { format, rounding, flush, saturate, relu, finite });
        let whole = move |value: f64| to_whole.map_or(value, |rounding| rounding.to_whole(value));
        match (read, write) {
            (Some(read), Some(write)) => Box::new(move |[a, ..]| write.write(whole(read.read(a)))),
            (None, Some(write)) => Box::new(move |[a, ..]| {
                write.write(from_integer(from.integer(a), write.format, rounding))
            }),
            (Some(read), None) => Box::new(move |[a, ..]| match whole(read.read(a)) {
                value if value.is_nan() && (read.format == format::F64 || to.bits() == 64) => {
                    to.extend(1 << (to.bits() - 1))
                }
                value => to.saturate(value as i128),
            }),
            (None, None) => Box::new(move |[a, ..]| to.saturate(from.integer(a))),
        }
    }

    fn rounding_problem(&self) -> Option<&'static str> {
        let (to, from) = (self.to.element(), self.from.element());
        match (Format::of(to).is_some(), Format::of(from).is_some()) {
            (false, true) if self.to_whole.is_none() => {
                Some("needs `.rni`, `.rzi`, `.rmi` or `.rpi`")
            }
            (true, is_float)
                if self.rounding.is_none()
                    && (!is_float || to.bits() < from.bits() || to == TF32) =>
            {
                Some("needs a rounding modifier, such as `.rn`")
            }
            (true, _) if to.bits() <= 8 && !self.finite => Some("needs `.satfinite`"),
            _ => None,
        }
    }
}

/// Between integer types. The result fills its rows, as a wider register needs.
fn resize(to: Ty, from: Ty) -> Kernel {
    let extend = |ty: Ty| {
        let unused = 32 - ty.bits().min(32);
        let kept = if ty.is_signed() { !0 } else { u32::MAX >> unused };
        move |a: u32| ((a << unused) as i32 >> unused) as u32 & kept
    };
    let (read, write) = (extend(from), extend(to));
    match (to.rows(), from.rows()) {
        (2, 2) => copy_rows(),
        (2, _) if from.is_signed() => map1(move |a| i64::from(read(a) as i32)),
        (2, _) => map1(move |a| u64::from(read(a))),
        (_, 2) => map1(move |a: u64| write(a as u32)),
        _ => map1(move |a| write(read(a))),
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn mov(&mut self) -> Decoded {
        let ty =
            self.cursor.ty(&[Pred, B16, B32, B64, B128, U16, U32, U64, S16, S32, S64, F32, F64])?;
        if let count @ 2.. = self.cursor.modifiers.vector() {
            return self.move_vector(count.into(), ty);
        }
        match (self.elements_of(0)?, self.elements_of(1)?) {
            (count @ 2.., _) => self.unpack(ty, count),
            (_, count @ 2..) => self.pack_parts(ty, count),
            _ if ty == Pred => self.vectorized(map_masks(|a, _| a), ty, &[ty]),
            _ => {
                let (result, source) = (self.result(ty)?, self.source(ty)?);
                self.emit(Op::Move, &result, &source);
                Ok(())
            }
        }
    }

    fn part_type(&self, ty: Ty, count: usize) -> Decoded<Ty> {
        let fits = |part: &Ty| part.bits() as usize * count == ty.bits() as usize && count <= 4;
        [B8, B16, B32, B64]
            .into_iter()
            .find(fits)
            .ok_or_else(|| self.cursor.invalid(format!("can't have {count} parts")))
    }

    fn unpack(&mut self, ty: Ty, count: usize) -> Decoded {
        let part = self.part_type(ty, count)?;
        let (results, whole) = (self.result_vector(count, part)?, self.source(ty)?);
        if part.bits() >= 32 {
            self.emit(Op::Move, &results, &whole);
            return Ok(());
        }
        for (index, &result) in results.iter().enumerate() {
            let bit = index * part.bits() as usize;
            self.emit(
                Op::Compute(map1(move |a: u32| a >> (bit % 32)).with(Rule::MOVES_ALL)),
                &[result],
                &[whole[bit / 32]],
            );
        }
        Ok(())
    }

    fn pack_parts(&mut self, ty: Ty, count: usize) -> Decoded {
        let part = self.part_type(ty, count)?;
        let (result, mut parts) = (self.result(ty)?, self.source_vector(count, part, false)?);
        let mut bits = part.bits();
        while parts.len() > 2 * result.len() {
            parts =
                parts.chunks(2).map(|pair| self.compute(Self::pack(bits), B32, pair)[0]).collect();
            bits *= 2;
        }
        if parts.len() == result.len() {
            self.emit(Op::Move, &result, &parts);
        } else {
            for (&row, pair) in result.iter().zip(parts.chunks(2)) {
                self.emit(Op::Compute(Self::pack(bits)), &[row], pair);
            }
        }
        Ok(())
    }

    fn conversion(&mut self) -> Decoded<Conversion> {
        use Rounding::*;
        let is_known = |ty: &Ty| {
            !ty.is_untyped()
                && !matches!(
                    ty,
                    Pred | U4 | S4 | U16x2 | S16x2 | F32x2 | E4M3 | E5M2 | E2M1 | E2M3 | E3M2
                )
        };
        let [Some(to), Some(from)] = [(); 2].map(|()| self.cursor.modifiers.ty().filter(is_known))
        else {
            return Err(self.cursor.unsupported());
        };
        let is_pair_of_floats = from == F32 || from.half().is_some();
        if (to.half().is_some() && !is_pair_of_floats)
            || (from.half().is_some() && to.half().is_none())
        {
            return Err(self.cursor.unsupported());
        }
        for (ty, other) in [(to, from), (from, to)] {
            match ty.element() {
                E4M3 | E5M2 => self.cursor.since(89)?,
                E2M1 | E2M3 | E3M2 => self.cursor.require(Feature::SpecificSince(100))?,
                BF16 if other != F32 => self.cursor.since(90)?,
                BF16 | TF32 => self.cursor.since(80)?,
                _ => {}
            }
        }
        let modifiers = &mut self.cursor.modifiers;
        let conversion = Conversion {
            to,
            from,
            rounding: modifiers.rounding().or_else(|| modifiers.pick(&[("rna", NearestAway)])),
            to_whole: modifiers.pick(&[
                ("rni", NearestEven),
                ("rzi", Zero),
                ("rmi", Down),
                ("rpi", Up),
            ]),
            flush: modifiers.take("ftz"),
            saturate: modifiers.take("sat"),
            relu: modifiers.take("relu"),
            finite: modifiers.take("satfinite"),
        };
        match conversion.rounding_problem() {
            Some(_) if self.cursor.modifiers.leftover().is_some() => Err(self.cursor.unsupported()),
            Some(problem) => Err(self.cursor.invalid(problem)),
            None => Ok(conversion),
        }
    }

    pub(super) fn cvt(&mut self) -> Decoded {
        if self.cursor.modifiers.take("pack") {
            return self.cvt_pack();
        }
        if self.cursor.modifiers.has("ue8m0x2") {
            return self.convert_scales();
        }
        if self.cursor.modifiers.take("rs") {
            return self.round_stochastically();
        }
        let conversion = self.conversion()?;
        let Conversion { to, from, .. } = conversion;
        let joins = to.half().is_some() && from == F32;
        let operand = self.cursor.next()?;
        let result = self.place_of(operand, to, true)?;
        let mut sources = Rows::new();
        for _ in 0..1 + usize::from(joins) {
            let operand = self.cursor.next()?;
            sources.extend(self.value(operand, from, true)?);
        }
        let kernel = conversion.vector().unwrap_or_else(|| {
            let lane = conversion.scalar();
            if !joins {
                return map_scalar(to, &[from], halves(to, from, lane));
            }
            let both = move |[a, b, ..]: [u64; 4]| lane([a; 4]) << (to.bits() / 2) | lane([b; 4]);
            map_scalar(to, &[from, from], Box::new(both))
        });
        self.emit(Op::Compute(kernel.with(conversion.rule())), &result[..to.rows()], &sources);
        self.extend(&result, to);
        Ok(())
    }

    /// Random bits are added to those that the result drops, and a carry rounds away from zero.
    fn round_stochastically(&mut self) -> Decoded {
        // The manual doesn't say how four results share their random bits.
        let (to, _) = (self.cursor.ty(&[F16x2, BF16x2])?, self.cursor.ty(&[F32])?);
        self.cursor.require(Feature::Tcgen05)?;
        let format = Format::of(to).ok_or_else(|| self.cursor.unsupported())?;
        let [relu, finite] = ["relu", "satfinite"].map(|it| self.cursor.modifiers.take(it));
        let width = if to == F16x2 { 13 } else { 16 };
        let round = move |bits: u64, random: u64| {
            let value = format::F32.decode(bits);
            let random = (random & ((1 << width) - 1)) as f64 / f64::from(1 << width);
            let rounding = match format.dropped_fraction(value) + random >= 1.0 {
                false => Rounding::Zero,
                true if value < 0.0 => Rounding::Down,
                true => Rounding::Up,
            };
            Finish { rounding, relu, finite, ..Finish::plain(format) }.write(value)
        };
        self.scalar_cast(
            to,
            &[F32, F32, B32],
            Rule::CastsPair { to: 16 },
            move |[a, b, random, _]| round(a, random >> 16) << 16 | round(b, random),
        )
    }

    fn cvt_pack(&mut self) -> Decoded {
        self.cursor.expect(&["sat"])?;
        let to = self.cursor.ty(&[U16, S16, U8, S8, U4, S4])?;
        self.cursor.ty(&[S32])?;
        let bits = to.bits();
        let sources =
            if bits == 16 { &[S32, S32][..] } else { &[S32, S32, self.cursor.ty(&[B32])?] };
        self.scalar(B32, sources, move |[a, b, rest, _]| {
            let narrow = |value| to.saturate(S32.integer(value)) & ((1 << bits) - 1);
            (rest << bits | narrow(a)) << bits | narrow(b)
        })
    }
}
