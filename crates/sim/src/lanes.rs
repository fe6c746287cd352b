//! A warp's registers, and arithmetic on all 32 lanes at once.
//!
//! A register is a row of 32 words. A 64-bit value takes two rows, low half first. The bits above
//! a narrower value are arbitrary, so whoever reads one extends it. A predicate is a [`Mask`] in
//! its row's first word.

use crate::ptx::Ty;
use crate::rule::Rule;
use crate::simd;

use std::array::from_fn;
use std::ops::{Deref, DerefMut};

/// One bit for each lane of a warp.
pub type Mask = u32;

pub const ALL: Mask = !0;

/// A NaN as f32 and as both halves of f16x2 and bf16x2, and far outside every buffer as an address.
pub const POISON: u32 = 0x7FDE_7FDE;

/// Unwritten memory is NaN in every float format, and -1 as an integer.
pub const POISON_BYTE: u8 = 0xFF;

/// The lanes of `mask`, in rising order.
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask))?;
        mask &= mask - 1;
        Some(lane)
    })
}

pub fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize & 31
}

pub fn has(mask: Mask, lane: usize) -> bool {
    mask >> lane & 1 != 0
}

/// Each lane's bit. Loops that use the table vectorise better than those that shift.
const BITS: [Mask; 32] = {
    let (mut bits, mut lane) = ([0; 32], 0);
    while lane < 32 {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// All ones if `condition` holds.
#[inline(always)]
pub fn ones_if(condition: bool) -> u32 {
    u32::from(condition).wrapping_neg()
}

/// All ones if `lane` is in `mask`.
#[inline(always)]
pub fn ones_in(mask: Mask, lane: usize) -> u32 {
    ones_if(mask & BITS[lane] != 0)
}

/// The bits of `set` where `by` has ones, and of `clear` elsewhere.
#[inline(always)]
pub fn blend(by: u32, set: u32, clear: u32) -> u32 {
    (by & set) | (!by & clear)
}

#[inline(always)]
pub fn mask_where(test: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..32 {
        mask |= ones_if(test(lane)) & BITS[lane];
    }
    mask
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, align(64))]
pub struct Row(pub [u32; 32]);

impl Row {
    pub const fn splat(value: u32) -> Row {
        Row([value; 32])
    }

    #[inline(always)]
    pub fn from_fn(word: impl Fn(usize) -> u32) -> Row {
        let mut row = Row::splat(0);
        for lane in 0..32 {
            row[lane] = word(lane);
        }
        row
    }
}

impl Row {
    /// The value of `lanes`, if they all have the same.
    #[inline(always)]
    pub fn common(&self, lanes: Mask) -> Option<u32> {
        let (value, mut differences) = (self[first(lanes)], 0);
        for lane in 0..32 {
            differences |= (self[lane] ^ value) & ones_in(lanes, lane);
        }
        (differences == 0).then_some(value)
    }
}

impl Deref for Row {
    type Target = [u32; 32];

    #[inline(always)]
    fn deref(&self) -> &[u32; 32] {
        &self.0
    }
}

impl DerefMut for Row {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u32; 32] {
        &mut self.0
    }
}

/// A row of a warp's own, or one of the constant rows that all warps share.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Reg(u32);

impl Reg {
    const CONSTANT: u32 = 1 << 31;

    pub fn variable(index: usize) -> Reg {
        Reg(index as u32)
    }

    pub fn constant(index: usize) -> Reg {
        Reg(index as u32 | Reg::CONSTANT)
    }

    #[inline(always)]
    pub fn is_constant(self) -> bool {
        self.0 & Reg::CONSTANT != 0
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 & !Reg::CONSTANT) as usize
    }
}

pub struct Registers<'p> {
    pub rows: Vec<Row>,
    pub constants: &'p [Row],
}

impl Registers<'_> {
    #[inline(always)]
    pub fn get(&self, reg: Reg) -> &Row {
        let rows = if reg.is_constant() { self.constants } else { &self.rows };
        &rows[reg.index()]
    }

    #[inline(always)]
    pub fn get_mut(&mut self, reg: Reg) -> &mut Row {
        &mut self.rows[reg.index()]
    }

    #[inline(always)]
    pub fn set(&mut self, reg: Reg, mask: Mask, value: &Row) {
        let row = self.get_mut(reg);
        if mask == ALL {
            *row = *value;
        } else {
            for lane in 0..32 {
                row[lane] = blend(ones_in(mask, lane), value[lane], row[lane]);
            }
        }
    }

    #[inline(always)]
    pub fn predicate(&self, reg: Reg) -> Mask {
        self.get(reg)[0]
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, reg: Reg, mask: Mask, value: Mask) {
        let word = &mut self.get_mut(reg)[0];
        *word = (*word & !mask) | (value & mask);
    }

    /// One lane's value in the first two of `regs`.
    pub fn wide(&self, regs: &[Reg], lane: usize) -> u64 {
        u64::from(self.get(regs[0])[lane]) | u64::from(self.get(regs[1])[lane]) << 32
    }
}

/// What an arithmetic instruction does, given its results' rows and then its sources'.
pub struct Kernel {
    run: Box<Run>,
    pub rule: Rule,
}

type Run = dyn Fn(&mut Registers, &[Reg], Mask) + Send + Sync;

impl Kernel {
    pub fn new(run: impl Fn(&mut Registers, &[Reg], Mask) + Send + Sync + 'static) -> Kernel {
        Kernel { run: Box::new(run), rule: Rule::Computes }
    }

    pub fn with(self, rule: Rule) -> Kernel {
        Kernel { rule, ..self }
    }

    #[inline(always)]
    pub fn run(&self, registers: &mut Registers, regs: &[Reg], mask: Mask) {
        (self.run)(registers, regs, mask)
    }
}

/// A Rust type that a lane's value is read as.
pub trait Value: Copy + 'static {
    const ROWS: usize;
    fn read(rows: [&Row; 2], lane: usize) -> Self;
    fn words(self) -> [u32; 2];

    #[inline(always)]
    fn write(registers: &mut Registers, regs: &[Reg], mask: Mask, rows: &[Row; 2]) {
        for index in 0..Self::ROWS {
            registers.set(regs[index], mask, &rows[index]);
        }
    }
}

macro_rules! values {
    ($($ty:ty, $rows:literal, $from:expr, $to:expr;)*) => {$(
        impl Value for $ty {
            const ROWS: usize = $rows;

            #[inline(always)]
            fn read(rows: [&Row; 2], lane: usize) -> Self {
                $from(u64::from(rows[0][lane]) | u64::from(rows[1][lane]) << 32)
            }

            #[inline(always)]
            fn words(self) -> [u32; 2] {
                let bits: u64 = $to(self);
                [bits as u32, (bits >> 32) as u32]
            }
        }
    )*};
}

values! {
    u32, 1, |bits| bits as u32, u64::from;
    i32, 1, |bits| bits as i32, |value| value as u64;
    f32, 1, |bits| f32::from_bits(bits as u32), |value: f32| u64::from(value.to_bits());
    u64, 2, |bits| bits, |value| value;
    i64, 2, |bits| bits as i64, |value| value as u64;
    f64, 2, f64::from_bits, f64::to_bits;
}

impl Value for bool {
    const ROWS: usize = 1;

    #[inline(always)]
    fn read(rows: [&Row; 2], lane: usize) -> bool {
        rows[0][0] & BITS[lane] != 0
    }

    #[inline(always)]
    fn words(self) -> [u32; 2] {
        [ones_if(self), 0]
    }

    #[inline(always)]
    fn write(registers: &mut Registers, regs: &[Reg], mask: Mask, rows: &[Row; 2]) {
        let mut value = 0;
        for lane in 0..32 {
            value |= rows[0][lane] & BITS[lane];
        }
        registers.set_predicate(regs[0], mask, value);
    }
}

/// Stands for a source that an instruction doesn't have.
impl Value for () {
    const ROWS: usize = 0;

    #[inline(always)]
    fn read(_: [&Row; 2], _: usize) {}

    fn words(self) -> [u32; 2] {
        [0; 2]
    }
}

#[inline(always)]
fn rows_of<'r, V: Value>(registers: &'r Registers, regs: &[Reg], at: usize) -> [&'r Row; 2] {
    const UNUSED: &Row = &Row::splat(0);
    let low = if V::ROWS > 0 { registers.get(regs[at]) } else { UNUSED };
    [low, if V::ROWS > 1 { registers.get(regs[at + 1]) } else { UNUSED }]
}

/// Compiles `lane` into a vector loop. It runs on every lane, so it must not panic on any value.
pub fn map3<D: Value, A: Value, B: Value, C: Value>(
    lane: impl Fn(A, B, C) -> D + Send + Sync + 'static,
) -> Kernel {
    Kernel::new(move |registers, regs, mask| {
        simd::widest(
            #[inline(always)]
            || {
                let a = rows_of::<A>(registers, regs, D::ROWS);
                let b = rows_of::<B>(registers, regs, D::ROWS + A::ROWS);
                let c = rows_of::<C>(registers, regs, D::ROWS + A::ROWS + B::ROWS);
                let mut rows = [Row::splat(0); 2];
                for i in 0..32 {
                    let [low, high] = lane(A::read(a, i), B::read(b, i), C::read(c, i)).words();
                    rows[0][i] = low;
                    if D::ROWS > 1 {
                        rows[1][i] = high;
                    }
                }
                D::write(registers, regs, mask, &rows);
            },
        )
    })
}

pub fn map2<D: Value, A: Value, B: Value>(
    lane: impl Fn(A, B) -> D + Send + Sync + 'static,
) -> Kernel {
    map3(
        #[inline(always)]
        move |a, b, ()| lane(a, b),
    )
}

pub fn map1<D: Value, A: Value>(lane: impl Fn(A) -> D + Send + Sync + 'static) -> Kernel {
    map3(
        #[inline(always)]
        move |a, (), ()| lane(a),
    )
}

impl Registers<'_> {
    /// Copies the second half of `regs` to the first.
    pub fn copy(&mut self, regs: &[Reg], mask: Mask) {
        simd::widest(
            #[inline(always)]
            || match *regs {
                [to, from] => self.set(to, mask, &{ *self.get(from) }),
                [low, high, from_low, from_high] => {
                    let values = [*self.get(from_low), *self.get(from_high)];
                    self.set(low, mask, &values[0]);
                    self.set(high, mask, &values[1]);
                }
                _ => {
                    let (to, from) = regs.split_at(regs.len() / 2);
                    let values: Vec<Row> = from.iter().map(|&reg| *self.get(reg)).collect();
                    to.iter().zip(&values).for_each(|(&to, value)| self.set(to, mask, value));
                }
            },
        )
    }
}

pub fn copy_rows() -> Kernel {
    Kernel::new(|registers, regs, mask| registers.copy(regs, mask)).with(Rule::MOVES_ALL)
}

/// Logic on predicates, of which the last two operands are the sources.
pub fn map_masks(logic: fn(Mask, Mask) -> Mask) -> Kernel {
    Kernel::new(move |registers, regs, mask| {
        let (a, b) = (registers.predicate(regs[1]), registers.predicate(regs[regs.len() - 1]));
        registers.set_predicate(regs[0], mask, logic(a, b));
    })
    .with(Rule::Logic(Rule::table(logic)))
}

/// One lane's arithmetic on up to four sources, each extended to 64 bits as its type says.
pub type Scalar = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;

/// Runs `lane` on one lane at a time, for instructions too rare to deserve a vector loop.
pub fn map_scalar(result: Ty, sources: &[Ty], lane: Scalar) -> Kernel {
    let rule = match (result.half(), sources[0].half()) {
        (Some(to), Some(from)) if sources.iter().all(|it| *it == sources[0]) => {
            Rule::ComputesHalves { from: from.bits() as u8, to: to.bits() as u8 }
        }
        _ => Rule::Computes,
    };
    let sources = sources.to_vec();
    Kernel::new(move |registers, regs, mask| {
        let mut values = [[0; 4]; 32];
        let mut rest = &regs[result.rows()..];
        for (index, &ty) in sources.iter().enumerate() {
            let rows = [registers.get(rest[0]), registers.get(rest[ty.rows() - 1])];
            for (i, value) in values.iter_mut().enumerate() {
                value[index] = match ty {
                    Ty::Pred => u64::from(bool::read(rows, i)),
                    _ => ty.extend(u64::read(rows, i)),
                };
            }
            rest = &rest[ty.rows()..];
        }
        let results: [u64; 32] = from_fn(|i| if has(mask, i) { lane(values[i]) } else { 0 });
        if result == Ty::Pred {
            return registers.set_predicate(regs[0], mask, mask_where(|i| results[i] != 0));
        }
        for (index, &reg) in regs[..result.rows()].iter().enumerate() {
            registers.set(reg, mask, &Row::from_fn(|i| (results[i] >> (32 * index)) as u32));
        }
    })
    .with(rule)
}
