//! The range and the divisor of one integer scalar, and arithmetic on those.

use crate::{BinaryOp, CompareOp};
use smalti_tensor::DType;

/// What is known of a scalar: its range, and a number that divides it.
///
/// Only bools and integers of up to 32 bits are tracked, so that an `i64` holds any bound.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Fact {
    pub min: i64,
    pub max: i64,
    /// It is 0 for the value 0, which every number divides.
    pub divisor: u64,
}

impl Fact {
    pub fn exactly(value: i64) -> Fact {
        Fact { min: value, max: value, divisor: value.unsigned_abs() }
    }

    pub fn between(min: i64, max: i64) -> Fact {
        if min == max { Fact::exactly(min) } else { Fact { min, max, divisor: 1 } }
    }

    /// Any value of the type.
    pub fn any(dtype: DType) -> Fact {
        let bits = dtype.bits();
        match dtype {
            DType::Bool => Fact::between(0, 1),
            _ if !Fact::tracks(dtype) => Fact::between(i64::MIN, i64::MAX),
            _ if dtype.is_signed_int() => Fact::between(-1 << (bits - 1), (1 << (bits - 1)) - 1),
            _ => Fact::between(0, (1 << bits) - 1),
        }
    }

    pub fn tracks(dtype: DType) -> bool {
        !dtype.is_float() && dtype.bits() <= 32
    }

    pub fn constant(self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn is_multiple_of(self, factor: u32) -> bool {
        self.divisor.is_multiple_of(factor.into())
    }

    /// The largest power of two, up to `limit`, that divides the value.
    pub fn alignment(self, limit: u32) -> u32 {
        1 << self.divisor.trailing_zeros().min(limit.ilog2())
    }

    /// A value that is one or the other.
    pub(super) fn join(self, other: Fact) -> Fact {
        let divisor = gcd(self.divisor, other.divisor);
        Fact { min: self.min.min(other.min), max: self.max.max(other.max), divisor }
    }

    /// The same value, known to be within these bounds as well.
    pub(super) fn clamp(self, min: i64, max: i64) -> Fact {
        let step = self.divisor.clamp(1, u32::MAX.into()) as i64;
        let step = if self.divisor == step as u64 { step } else { 1 };
        let min = -(-self.min.max(min)).div_euclid(step) * step;
        let max = self.max.min(max).div_euclid(step) * step;
        match min.cmp(&max) {
            std::cmp::Ordering::Less => Fact { min, max, ..self },
            std::cmp::Ordering::Equal => Fact::exactly(min),
            // Code that never runs may know anything, so it keeps what it knew.
            std::cmp::Ordering::Greater => self,
        }
    }

    /// The value after it is wrapped into `dtype`, which keeps only the powers of two that divide it.
    pub(super) fn wrap(self, dtype: DType) -> Fact {
        let any = Fact::any(dtype);
        if any.min <= self.min && self.max <= any.max {
            return self.clamp(any.min, any.max);
        }
        match self.constant() {
            Some(value) => {
                let period = i128::from(any.max - any.min + 1);
                let wrapped = (i128::from(value) - i128::from(any.min)).rem_euclid(period);
                Fact::exactly(wrapped as i64 + any.min)
            }
            None => Fact { divisor: self.alignment(1 << 31).into(), ..any },
        }
    }

    pub fn binary(op: BinaryOp, x: Fact, y: Fact, dtype: DType) -> Fact {
        unwrapped(op, x, y, dtype).map_or(Fact::any(dtype), |fact| fact.wrap(dtype))
    }

    /// The comparison's result, if the ranges decide it.
    pub(super) fn compare(op: CompareOp, x: Fact, y: Fact) -> Option<bool> {
        match op {
            CompareOp::Lt if x.max < y.min => Some(true),
            CompareOp::Lt if x.min >= y.max => Some(false),
            CompareOp::Eq if x.max < y.min || y.max < x.min => Some(false),
            CompareOp::Eq if x.constant().is_some() && y.constant().is_some() => Some(true),
            CompareOp::Lt | CompareOp::Eq => None,
            CompareOp::Ne => Fact::compare(CompareOp::Eq, x, y).map(|equal| !equal),
            CompareOp::Ge => Fact::compare(CompareOp::Lt, x, y).map(|less| !less),
            CompareOp::Gt => Fact::compare(CompareOp::Lt, y, x),
            CompareOp::Le => Fact::compare(CompareOp::Ge, y, x),
        }
    }
}

/// The result as a mathematical integer.
fn unwrapped(op: BinaryOp, x: Fact, y: Fact, dtype: DType) -> Option<Fact> {
    let corners = |f: fn(i64, i64) -> Option<i64>, divisor: u64| {
        let all = [f(x.min, y.min)?, f(x.min, y.max)?, f(x.max, y.min)?, f(x.max, y.max)?];
        Some(Fact { min: *all.iter().min()?, max: *all.iter().max()?, divisor })
    };
    let common = gcd(x.divisor, y.divisor);
    let exact = |f: fn(i64, i64) -> i64| Some(Fact::exactly(f(x.constant()?, y.constant()?)));
    let power = || y.constant().filter(|&n| (0..dtype.bits().into()).contains(&n)).map(|n| 1 << n);
    let quotient_divisor = |by: Option<i64>| match by {
        Some(by) if x.divisor.is_multiple_of(by as u64) => x.divisor / by as u64,
        _ => 1,
    };
    let natural = x.min >= 0 && y.min >= 0;
    let all_bits = || ((x.max | y.max) as u64 + 1).next_power_of_two() as i64 - 1;
    let low_bit = |fact: Fact| u64::from(fact.alignment(1 << 31));
    match op {
        BinaryOp::Add => corners(i64::checked_add, common),
        BinaryOp::Sub => corners(i64::checked_sub, common),
        BinaryOp::Mul => corners(i64::checked_mul, x.divisor.checked_mul(y.divisor)?),
        BinaryOp::Min => corners(|a, b| Some(a.min(b)), common),
        BinaryOp::Max => corners(|a, b| Some(a.max(b)), common),
        BinaryOp::Div if y.min > 0 => corners(i64::checked_div, quotient_divisor(y.constant())),
        BinaryOp::Rem if y.min > 0 => exact(|a, b| a % b).or_else(|| {
            if y.constant().is_some_and(|by| x.divisor.is_multiple_of(by as u64)) {
                return Some(Fact::exactly(0));
            }
            Some(Fact {
                min: x.min.clamp(1 - y.max, 0),
                max: x.max.clamp(0, y.max - 1),
                divisor: common,
            })
        }),
        BinaryOp::Div | BinaryOp::Rem | BinaryOp::Copysign | BinaryOp::Pow | BinaryOp::Atan2 => {
            None
        }
        BinaryOp::Shl => unwrapped(BinaryOp::Mul, x, Fact::exactly(power()?), dtype),
        BinaryOp::Shr => {
            let by: i64 = power()?;
            let (min, max) = (x.min.div_euclid(by), x.max.div_euclid(by));
            Some(Fact { min, max, divisor: quotient_divisor(Some(by)) })
        }
        BinaryOp::And => exact(|a, b| a & b).or_else(|| {
            let mask = [x, y].iter().filter(|fact| fact.min >= 0).map(|fact| fact.max).min();
            let range = mask.map_or(Fact::any(dtype), |mask| Fact::between(0, mask));
            Some(Fact { divisor: low_bit(x).max(low_bit(y)), ..range })
        }),
        BinaryOp::Or => exact(|a, b| a | b)
            .or_else(|| natural.then(|| Fact::between(x.min.max(y.min), all_bits()))),
        BinaryOp::Xor => {
            exact(|a, b| a ^ b).or_else(|| natural.then(|| Fact::between(0, all_bits())))
        }
    }
}

pub(super) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
