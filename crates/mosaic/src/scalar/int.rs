//! Integers, as a register of known range plus a constant.
//!
//! Mosaic indexes in 64 bits, and unrolls every access. With `lane` from 0 to 127,
//! `(lane * 4 + 512) / 2` is kept as `%r + 256`, where `%r` is a 32-bit register from 0 to 254. So the
//! arithmetic is narrow, unrolled accesses share `%r`, the constant goes into each instruction's
//! address, and most bounds are proved.
//!
//! An [`Int`] is a mathematical integer. As a value of `bits` bits it stands for itself modulo
//! 2^`bits`, so adding and truncating are free, and whatever looks at the top bits wraps it first.

use smalti_gpu::lane::{Alu, Builder, Class, Comparison, Opcode, Operand, Reg, Rounding, Ty};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Int {
    term: Option<Term>,
    pub constant: i64,
}

#[derive(Clone, Copy, PartialEq)]
struct Term {
    /// Its low 32 bits.
    low: Reg,
    /// All its bits. With none, it is `low` as a signed number.
    wide: Option<Reg>,
    min: i64,
    max: i64,
    /// How many of its lowest bits are zero.
    zeros: u32,
}

/// The least and the greatest value.
type Range = (i128, i128);

const ANY: Range = (i128::MIN / 4, i128::MAX / 4);

fn signed_range(bits: u32) -> Range {
    (-1 << (bits - 1), (1 << (bits - 1)) - 1)
}

fn unsigned_range(bits: u32) -> Range {
    (0, (1 << bits) - 1)
}

fn contains(outer: Range, inner: Range) -> bool {
    outer.0 <= inner.0 && inner.1 <= outer.1
}

/// The bits that a natural number needs.
fn width(value: i128) -> u32 {
    128 - value.leading_zeros()
}

impl Int {
    pub fn constant(constant: i64) -> Int {
        Int { term: None, constant }
    }

    /// Any value of a register of 32 or 64 bits.
    pub fn of(code: &mut Builder, reg: Reg) -> Int {
        if reg.class == Class::B32 {
            return Int::within(reg, i32::MIN, i32::MAX);
        }
        let low = code.convert(Rounding::Exact, Ty::U32, Ty::U64, reg.into());
        Int::joined(code.in_reg(Class::B32, low), reg)
    }

    /// Any value of a 64-bit register whose low word is at hand.
    pub fn joined(low: Reg, wide: Reg) -> Int {
        let term = Term { low, wide: Some(wide), min: i64::MIN, max: i64::MAX, zeros: 0 };
        Int { term: Some(term), constant: 0 }
    }

    pub fn within(low: Reg, min: i32, max: i32) -> Int {
        let term = Term { low, wide: None, min: min.into(), max: max.into(), zeros: 0 };
        Int { term: Some(term), constant: 0 }
    }

    /// With the knowledge that its register is a multiple of 2^`zeros`.
    pub fn aligned(self, zeros: u32) -> Int {
        Int { term: self.term.map(|term| Term { zeros, ..term }), ..self }
    }

    /// Of a narrow value, with the knowledge that it is from 0 to `max`.
    pub fn at_most(self, max: i32) -> Int {
        let constant = i64::from(self.constant as i32);
        let (min, max) = (-constant, i64::from(max) - constant);
        Int { term: self.term.map(|term| Term { wide: None, min, max, ..term }), constant }
    }

    pub fn as_constant(self) -> Option<i64> {
        self.term.is_none().then_some(self.constant)
    }

    /// The one that holds all of it, if any does.
    pub fn register(self) -> Option<Reg> {
        self.term.filter(|_| self.constant == 0).map(|term| term.wide.unwrap_or(term.low))
    }

    /// Without its constant.
    pub fn variable(self) -> Int {
        Int { constant: 0, ..self }
    }

    pub fn plus(self, constant: i64) -> Int {
        Int { constant: self.constant.wrapping_add(constant), ..self }
    }

    pub fn range(self) -> Range {
        let (min, max) = self.term.map_or((0, 0), |term| (term.min, term.max));
        (i128::from(min) + i128::from(self.constant), i128::from(max) + i128::from(self.constant))
    }

    pub fn is_within(self, min: i64, max: i64) -> bool {
        contains((min.into(), max.into()), self.range())
    }

    pub fn is_narrow(self) -> bool {
        contains(signed_range(32), self.range())
    }

    pub fn zeros(self) -> u32 {
        self.term.map_or(64, |term| term.zeros).min(self.constant.trailing_zeros())
    }

    /// Its low 32 bits.
    pub fn word(self, code: &mut Builder) -> Operand {
        let constant = Operand::Int((self.constant as i32).into());
        self.term.map_or(constant, |term| code.add(term.low.into(), constant))
    }

    /// Its low 64 bits.
    pub fn wide(self, code: &mut Builder) -> Operand {
        let Some(term) = self.term else { return Operand::Int(self.constant) };
        let low_part = Int { constant: self.constant & 0xffff_ffff, ..self };
        let wide = match term.wide {
            Some(wide) => wide.into(),
            // Nothing carries, as in an MMA's descriptor.
            None if contains(unsigned_range(32), low_part.range()) => {
                let halves = [self.word(code), Operand::Int(self.constant >> 32)];
                return code.pure(Opcode::Pack(Ty::B64), Class::B64, &halves).into();
            }
            None => code.convert(Rounding::Exact, Ty::S64, Ty::S32, term.low.into()),
        };
        match self.constant {
            0 => wide,
            constant => code.alu(Alu::Add, Ty::S64, &[wide, Operand::Int(constant)]),
        }
    }

    /// The same value of `bits` bits, which is now also its signed meaning.
    pub fn signed(self, code: &mut Builder, bits: u32) -> Int {
        let spare = 64 - bits;
        let this = Int { constant: self.constant << spare >> spare, ..self };
        let (range, zeros) = (signed_range(bits), self.zeros());
        if contains(range, this.range()) {
            return this;
        }
        let (word, sign) = (this.word(code), Operand::from(spare));
        let low = |code: &mut Builder| match bits {
            32.. => word,
            _ => code.alu(Alu::Bfe, Ty::S32, &[word, 0.into(), bits.into()]),
        };
        made(code, 64, range, zeros, low, |code| match this.wide(code) {
            wide if bits == 64 => wide,
            wide => {
                let top = code.alu(Alu::Shl, Ty::B64, &[wide, sign]);
                code.alu(Alu::Shr, Ty::S64, &[top, sign])
            }
        })
    }

    /// Likewise its unsigned meaning, but that the upper half of 64-bit values stays negative.
    pub fn unsigned(self, code: &mut Builder, bits: u32) -> Int {
        if bits == 64 {
            return self.signed(code, bits);
        }
        let mask = (u64::MAX >> (64 - bits)) as i64;
        let wrapped = [self.constant & mask, self.constant | !mask];
        let mut choices = wrapped.into_iter().map(|constant| Int { constant, ..self });
        choices.find(|it| it.is_within(0, mask)).unwrap_or_else(|| masked(code, 64, self, mask))
    }

    pub fn extended(self, code: &mut Builder, bits: u32, is_signed: bool) -> Int {
        if is_signed { self.signed(code, bits) } else { self.unsigned(code, bits) }
    }

    /// A value with the same range in other registers, such as another lane's.
    pub fn alike(self, code: &mut Builder, low: Reg) -> Int {
        made(code, 32, self.range(), self.zeros(), |_| low.into(), |_| low.into())
    }
}

/// A result in `range`. `wide` is asked for only if 32 bits aren't enough.
fn made(
    code: &mut Builder,
    bits: u32,
    range: Range,
    zeros: u32,
    low: impl FnOnce(&mut Builder) -> Operand,
    wide: impl FnOnce(&mut Builder) -> Operand,
) -> Int {
    if range.0 == range.1 {
        return Int::constant(range.0 as i64);
    }
    let low = low(code);
    let held = signed_range(if bits <= 32 { 32 } else { 64 });
    let range = if contains(held, range) { range } else { held };
    let wide = (!contains(signed_range(32), range)).then(|| wide(code));
    let (low, wide) = (code.in_reg(Class::B32, low), wide.map(|it| code.in_reg(Class::B64, it)));
    let term = Term { low, wide, min: range.0 as i64, max: range.1 as i64, zeros: zeros.min(31) };
    Int { term: Some(term), constant: 0 }
}

/// For an operation whose low word depends only on its operands' low words.
fn wrapping(
    code: &mut Builder,
    bits: u32,
    op: Alu,
    [x, y]: [Int; 2],
    range: Range,
    zeros: u32,
) -> Int {
    let is_bitwise = matches!(op, Alu::And | Alu::Or | Alu::Xor);
    let (narrow, wide) = if is_bitwise { (Ty::B32, Ty::B64) } else { (Ty::S32, Ty::S64) };
    let low = |code: &mut Builder| match [x.word(code), y.word(code)] {
        [word, Operand::Int(-1)] if op == Alu::And => word,
        words => code.alu(op, narrow, &words),
    };
    made(code, bits, range, zeros, low, |code| {
        if op == Alu::Mul && x.is_narrow() && y.is_narrow() {
            let words = [x.word(code), y.word(code)];
            return code.alu(Alu::MulWide, Ty::S32, &words);
        }
        let operands = [x.wide(code), y.wide(code)];
        code.alu(op, wide, &operands)
    })
}

/// For one that depends on all their bits. `x` and `y` have their signed or unsigned meanings.
fn exact(code: &mut Builder, op: Alu, is_signed: bool, [x, y]: [Int; 2], range: Range) -> Int {
    exact_as(code, op, common_type(is_signed, x, y), [x, y], range)
}

fn exact_as(code: &mut Builder, op: Alu, ty: Ty, [x, y]: [Int; 2], range: Range) -> Int {
    let class = ty.class();
    let first = if class == Class::B32 { x.word(code) } else { x.wide(code) };
    let second = if class == Class::B32 || op == Alu::Shr { y.word(code) } else { y.wide(code) };
    // ptxas refuses a constant divisor of 0, even in code that never runs.
    let is_zero = second == Operand::Int(0) && op != Alu::Shr;
    let second = if is_zero { code.in_reg(class, second).into() } else { second };
    let result = code.alu(op, ty, &[first, second]);
    typed(code, result, ty, range)
}

/// A result of this type, which is in `range` if the type can hold that.
fn typed(code: &mut Builder, result: Operand, ty: Ty, range: Range) -> Int {
    let held = match ty {
        Ty::U32 => unsigned_range(32),
        Ty::S32 => signed_range(32),
        _ => signed_range(64),
    };
    let range = if contains(held, range) { range } else { held };
    if ty.class() == Class::B64 {
        let low = |code: &mut Builder| code.convert(Rounding::Exact, Ty::U32, Ty::U64, result);
        return made(code, 64, range, 0, low, |_| result);
    }
    made(
        code,
        64,
        range,
        0,
        |_| result,
        |code| code.convert(Rounding::Exact, Ty::U64, Ty::U32, result),
    )
}

/// The narrowest type in which both keep their meanings.
pub(crate) fn common_type(is_signed: bool, x: Int, y: Int) -> Ty {
    let holds = |range| contains(range, x.range()) && contains(range, y.range());
    match is_signed {
        _ if holds(unsigned_range(32)) => Ty::U32,
        true if holds(signed_range(32)) => Ty::S32,
        true => Ty::S64,
        false => Ty::U64,
    }
}

pub(crate) fn add(code: &mut Builder, bits: u32, x: Int, y: Int) -> Int {
    let (Some(first), Some(second)) = (x.term, y.term) else {
        return Int { term: x.term.or(y.term), ..x.plus(y.constant) };
    };
    let terms = if first.low <= second.low { [x, y] } else { [y, x] }.map(Int::variable);
    let [(a, b), (c, d)] = terms.map(Int::range);
    let sum = wrapping(code, bits, Alu::Add, terms, (a + c, b + d), first.zeros.min(second.zeros));
    sum.plus(x.constant).plus(y.constant)
}

pub(crate) fn sub(code: &mut Builder, bits: u32, x: Int, y: Int) -> Int {
    let terms = [x, y].map(Int::variable);
    let [(a, b), (c, d)] = terms.map(Int::range);
    let zeros = terms[0].zeros().min(terms[1].zeros());
    let difference = match y.term {
        None => terms[0],
        _ if x.term == y.term => Int::constant(0),
        _ => wrapping(code, bits, Alu::Sub, terms, (a - d, b - c), zeros),
    };
    difference.plus(x.constant.wrapping_sub(y.constant))
}

pub(crate) fn mul(code: &mut Builder, bits: u32, x: Int, y: Int) -> Int {
    let product = |code: &mut Builder, x: Int, y: Int| {
        let [(a, b), (c, d)] = [x, y].map(Int::range);
        let corners = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| x.saturating_mul(y));
        let range = corners.iter().fold((corners[0], corners[0]), |all, &it| hull(all, (it, it)));
        wrapping(code, bits, Alu::Mul, [x, y], range, x.zeros() + y.zeros())
    };
    let (x, y) = if x.term.is_none() { (y, x) } else { (x, y) };
    match y.as_constant() {
        Some(1) => x,
        Some(factor) => product(code, x.variable(), y).plus(x.constant.wrapping_mul(factor)),
        None => product(code, x, y),
    }
}

pub(crate) fn scale(code: &mut Builder, bits: u32, x: Int, factor: i64) -> Int {
    mul(code, bits, x, Int::constant(factor))
}

fn hull(first: Range, second: Range) -> Range {
    (first.0.min(second.0), first.1.max(second.1))
}

pub(crate) fn shl(code: &mut Builder, bits: u32, x: Int, by: Int) -> Int {
    let by = by.unsigned(code, bits);
    if let Some(by) = by.as_constant() {
        return scale(code, bits, x, if (0..64).contains(&by) { 1 << by } else { 0 });
    }
    let (amount, word) = (by.word(code), x.word(code));
    let range = match x.is_within(0, i32::MAX.into()) && by.is_within(0, 32) {
        true => (0, x.range().1 << by.range().1),
        false => ANY,
    };
    let low = |code: &mut Builder| code.alu(Alu::Shl, Ty::B32, &[word, amount]);
    made(code, bits, range, x.zeros(), low, |code| {
        let wide = x.wide(code);
        code.alu(Alu::Shl, Ty::B64, &[wide, amount])
    })
}

pub(crate) fn shr(code: &mut Builder, bits: u32, is_signed: bool, x: Int, by: Int) -> Int {
    let (x, by) = (x.extended(code, bits, is_signed), by.unsigned(code, bits));
    let (min, max) = x.range();
    let is_floor = is_signed || min >= 0;
    match (by.as_constant(), x.as_constant()) {
        (Some(0), _) => x,
        (Some(by @ 1..64), Some(x)) if !is_floor => Int::constant((x as u64 >> by) as i64),
        (Some(by @ 1..64), _) if is_floor => {
            // The constant's low bits stay with the register only if they can carry into the result.
            let carries = x.variable().zeros() < by as u32;
            let kept = if carries { x.constant & ((1u64 << by) - 1) as i64 } else { 0 };
            let (inner, outer) = (x.variable().plus(kept), x.constant >> by);
            let (min, max) = inner.range();
            if !contains(signed_range(64), (min, max)) {
                return exact(code, Alu::Shr, true, [x, Int::constant(by)], ANY);
            }
            let shifted =
                exact(code, Alu::Shr, true, [inner, Int::constant(by)], (min >> by, max >> by));
            shifted.aligned(inner.zeros().min(31).saturating_sub(by as u32)).plus(outer)
        }
        _ => exact(
            code,
            Alu::Shr,
            is_signed,
            [x, by],
            if is_floor { (min.min(0), max.max(0)) } else { ANY },
        ),
    }
}

/// `x & mask`, for a mask that isn't negative.
fn masked(code: &mut Builder, bits: u32, x: Int, mask: i64) -> Int {
    let all = ((1i128 << width(mask.into())) - 1) as i64;
    let x = Int { constant: x.constant & all, ..x };
    if x.variable().zeros() >= width(mask.into()) {
        return Int::constant(x.constant & mask);
    }
    if mask == all && x.is_within(0, mask) {
        return x;
    }
    let (min, max) = x.range();
    let most = if min >= 0 { ((1 << width(max)) - 1) & i128::from(mask) } else { mask.into() };
    let zeros = x.zeros().max(mask.trailing_zeros());
    wrapping(code, bits, Alu::And, [x, Int::constant(mask)], (0, most), zeros)
}

/// `and`, `or` or `xor`.
pub(crate) fn bitwise(code: &mut Builder, bits: u32, op: Alu, x: Int, y: Int) -> Int {
    let (x, y) = if x.term.is_none() { (y, x) } else { (x, y) };
    let fits_under =
        |low: Int, high: Int| low.range().0 >= 0 && width(low.range().1) <= high.zeros();
    match (op, x.as_constant(), y.as_constant()) {
        (Alu::And, Some(x), Some(y)) => return Int::constant(x & y),
        (Alu::Or, Some(x), Some(y)) => return Int::constant(x | y),
        (_, Some(x), Some(y)) => return Int::constant(x ^ y),
        (Alu::And, _, Some(mask @ 0..)) => return masked(code, bits, x, mask),
        (Alu::Or | Alu::Xor, ..) if fits_under(x, y) || fits_under(y, x) => {
            return add(code, bits, x, y);
        }
        _ => {}
    }
    // A swizzle leaves alone the part of a constant that is above it.
    let top = width(x.variable().range().1.max(y.variable().range().1).max(0)).min(62);
    let parts = [x, y].map(|it| Int { constant: it.constant & ((1 << top) - 1), ..it });
    if op == Alu::Xor && parts != [x, y] && parts.iter().all(|it| it.is_within(0, (1 << top) - 1)) {
        let above = (x.constant ^ y.constant) >> top << top;
        return bitwise(code, bits, op, parts[0], parts[1]).plus(above);
    }
    let (min, max) = hull(x.range(), y.range());
    let size = 1 << width(max.max(!min).max(0));
    let range = (if min < 0 { -size } else { 0 }, size - 1);
    wrapping(code, bits, op, [x, y], range, x.zeros().min(y.zeros()))
}

/// The quotient towards zero, and the remainder.
pub(crate) fn divide(code: &mut Builder, bits: u32, is_signed: bool, x: Int, y: Int) -> [Int; 2] {
    let [x, y] = [x, y].map(|it| it.extended(code, bits, is_signed));
    let (min, max) = x.range();
    let Some(by @ 1..) = y.as_constant().filter(|_| is_signed || min >= 0) else {
        let is_natural = min >= 0 && y.range().0 >= 0;
        // The least 32-bit integer over -1 needs more bits, which only a wider type has.
        let overflows = is_signed && bits > 32 && min == i32::MIN.into() && !is_natural;
        let ty = if overflows { Ty::S64 } else { common_type(is_signed, x, y) };
        let range = if is_natural { (0, max.max(1)) } else { ANY };
        return [Alu::Div, Alu::Rem].map(|op| exact_as(code, op, ty, [x, y], range));
    };
    let quotient = constant_quotient(code, x, by);
    let multiple = scale(code, 64, quotient, by);
    let rest = sub(code, 64, x, multiple);
    if min >= 0 && by.count_ones() == 1 {
        return [quotient, masked(code, 64, x, by - 1)];
    }
    let most = i128::from(by - 1);
    let range = (if min < 0 { -most } else { 0 }, most);
    let is_tight = contains(range, rest.range());
    [
        quotient,
        if is_tight {
            rest
        } else {
            made(code, 64, range, 0, |it| rest.word(it), |it| rest.wide(it))
        },
    ]
}

fn constant_quotient(code: &mut Builder, x: Int, by: i64) -> Int {
    let (min, max) = x.range();
    let range = (min / i128::from(by), max / i128::from(by));
    let power = (by.count_ones() == 1).then(|| Int::constant(by.ilog2().into()));
    match (power, u32::try_from(by), u32::try_from(max)) {
        _ if range.0 == range.1 => Int::constant(range.0 as i64),
        (Some(power), ..) if min >= 0 => shr(code, 64, true, x, power),
        (Some(power), ..) => {
            let sign = shr(code, 64, true, x, Int::constant(63));
            let bias = match (x.is_narrow(), by.ilog2()) {
                // In this form ptxas makes one instruction of it and the sum.
                (true, bits @ 1..32) => {
                    shr(code, 32, false, sign, Int::constant((32 - bits).into()))
                }
                _ => masked(code, 64, sign, by - 1),
            };
            // Only a negative number gets the bias, so the sum doesn't overflow.
            let sum = wrapping(code, 64, Alu::Add, [x, bias], (min, max.max((by - 1).into())), 0);
            shr(code, 64, true, sum, power)
        }
        (_, Ok(by), Ok(max)) if min >= 0 => {
            let word = x.word(code);
            let quotient = code.quotient(word, max, by);
            typed(code, quotient, Ty::U32, range)
        }
        // The quotient of the magnitude, with the sign put back.
        (_, Ok(by), _) if x.is_narrow() => {
            let word = x.word(code);
            let sign = code.alu(Alu::Shr, Ty::S32, &[word, 31.into()]);
            let with_sign = |code: &mut Builder, it| {
                let flipped = code.xor(it, sign);
                code.alu(Alu::Sub, Ty::S32, &[flipped, sign])
            };
            let magnitude = with_sign(code, word);
            let quotient = code.quotient(magnitude, 1 << 31, by);
            let quotient = with_sign(code, quotient);
            typed(code, quotient, Ty::S32, range)
        }
        _ => exact(code, Alu::Div, true, [x, Int::constant(by)], range),
    }
}

/// `min` or `max`.
pub(crate) fn extreme(
    code: &mut Builder,
    bits: u32,
    op: Alu,
    is_signed: bool,
    x: Int,
    y: Int,
) -> Int {
    let [x, y] = [x, y].map(|it| it.extended(code, bits, is_signed));
    let [(a, b), (c, d)] = [x, y].map(Int::range);
    let range = match op {
        _ if !is_signed && a.min(c) < 0 => ANY,
        Alu::Min => (a.min(c), b.min(d)),
        _ => (a.max(c), b.max(d)),
    };
    let result = exact(code, op, is_signed, [x, y], range);
    result.aligned(x.zeros().min(y.zeros()).min(31))
}

/// Gives a predicate, or a constant.
pub(crate) fn compare(
    code: &mut Builder,
    bits: u32,
    comparison: Comparison,
    is_signed: bool,
    x: Int,
    y: Int,
) -> super::Scalar {
    let [x, y] = [x, y].map(|it| it.extended(code, bits, is_signed));
    let [(a, b), (c, d)] = [x, y].map(Int::range);
    // Whether it can be less, equal and greater.
    let outcomes =
        if is_signed || a.min(c) >= 0 { [a < d, a <= d && c <= b, b > c] } else { [true; 3] };
    let holds = match comparison {
        Comparison::Eq => [false, true, false],
        Comparison::Ne | Comparison::Neu => [true, false, true],
        Comparison::Lt => [true, false, false],
        Comparison::Le => [true, true, false],
        Comparison::Gt => [false, false, true],
        Comparison::Ge => [false, true, true],
    };
    for verdict in [false, true] {
        if (0..3).all(|at| !outcomes[at] || holds[at] == verdict) {
            return super::Scalar::constant(verdict.into());
        }
    }
    let ty = common_type(is_signed, x, y);
    let [x, y] =
        [x, y].map(|it| if ty.class() == Class::B32 { it.word(code) } else { it.wide(code) });
    super::Scalar::Pred(code.compare(comparison, ty, x, y))
}

pub(crate) fn select(code: &mut Builder, bits: u32, holds: Reg, x: Int, y: Int) -> Int {
    if x == y {
        return x;
    }
    let words = [x.word(code), y.word(code), holds.into()];
    let low = |code: &mut Builder| code.alu(Alu::Selp, Ty::B32, &words);
    made(code, bits, hull(x.range(), y.range()), x.zeros().min(y.zeros()), low, |code| {
        let operands = [x.wide(code), y.wide(code), holds.into()];
        code.alu(Alu::Selp, Ty::B64, &operands)
    })
}

/// The counter of a loop from `start` up to `end`, in the register `reg`.
pub(crate) fn counter(code: &mut Builder, reg: Reg, start: Int, end: Int, step: Int) -> Int {
    let ty = if reg.class == Class::B32 { Ty::S32 } else { Ty::S64 };
    let range = (start.range().0, (end.range().1 - 1).max(start.range().0));
    typed(code, reg.into(), ty, range).aligned(start.zeros().min(step.zeros()).min(31))
}

/// `ctlz` or `ctpop`.
pub(crate) fn count_bits(code: &mut Builder, bits: u32, op: Alu, x: Int) -> Int {
    let x = x.unsigned(code, bits);
    let (ty, held, x) =
        if bits > 32 { (Ty::B64, 64, x.wide(code)) } else { (Ty::B32, 32, x.word(code)) };
    let count = Int::within(code.pure(Opcode::Alu(op, ty), Class::B32, &[x]), 0, held);
    if op == Alu::Clz { count.plus(i64::from(bits) - i64::from(held)) } else { count }
}

/// Any operation of two integers that PTX has one instruction for.
pub(crate) fn binary(
    code: &mut Builder,
    bits: u32,
    op: Alu,
    is_signed: bool,
    x: Int,
    y: Int,
) -> Int {
    match op {
        Alu::Add => add(code, bits, x, y),
        Alu::Sub => sub(code, bits, x, y),
        Alu::Mul => mul(code, bits, x, y),
        Alu::Div => divide(code, bits, is_signed, x, y)[0],
        Alu::Rem => divide(code, bits, is_signed, x, y)[1],
        Alu::Min | Alu::Max => extreme(code, bits, op, is_signed, x, y),
        Alu::Shl => shl(code, bits, x, y),
        Alu::Shr => shr(code, bits, is_signed, x, y),
        _ => bitwise(code, bits, op, x, y),
    }
}
