//! Unsigned division by a constant, as a multiplication. ptxas doesn't do this itself, and its
//! general division takes a dozen instructions, in every step of a ring of three stages.

use super::{Alu, Builder, Operand, Ty};

impl Builder {
    /// `x / by`, for an `x` of at most `largest`.
    pub fn quotient(&mut self, x: Operand, largest: u32, by: u32) -> Operand {
        if by.is_power_of_two() {
            return self.shift(x, -(by.ilog2() as i32));
        }
        let Some((multiplier, shift)) = reciprocal(largest, by) else {
            return self.alu(Alu::Div, Ty::U32, &[x, by.into()]);
        };
        let high = self.alu(Alu::MulHi, Ty::U32, &[x, multiplier.into()]);
        self.shift(high, -(shift as i32))
    }

    /// `x % by`, for an `x` of at most `largest`.
    pub fn remainder(&mut self, x: Operand, largest: u32, by: u32) -> Operand {
        if by.is_power_of_two() {
            return self.alu(Alu::And, Ty::B32, &[x, (by - 1).into()]);
        }
        let quotient = self.quotient(x, largest, by);
        self.scale_add(quotient, by.wrapping_neg(), x)
    }
}

/// A multiplier `m` and a shift `s` with `x * m >> (32 + s) == x / by` for all `x` up to `largest`.
///
/// `m` is `2^(32 + s) / by` rounded up. What that rounding adds must never reach `1 / by`.
fn reciprocal(largest: u32, by: u32) -> Option<(u32, u32)> {
    (0..32).find_map(|shift| {
        let power = 1u128 << (32 + shift);
        let multiplier = u32::try_from(power.div_ceil(by.into())).ok()?;
        let excess = u128::from(multiplier) * u128::from(by) - power;
        (excess * u128::from(largest) < power).then_some((multiplier, shift))
    })
}

#[test]
fn reciprocals_are_exact_at_the_edges() {
    for by in [3, 5, 6, 7, 132, 641, 1_000_003, i32::MAX as u32] {
        assert!(reciprocal(i32::MAX as u32, by).is_some());
        for largest in [1000, i32::MAX as u32, u32::MAX] {
            let Some((multiplier, shift)) = reciprocal(largest, by) else { continue };
            let top = largest - largest % by;
            for x in [0, by - 1, by, top.saturating_sub(1), top, largest].map(|x| x.min(largest)) {
                assert_eq!(
                    (u64::from(x) * u64::from(multiplier)) >> (32 + shift),
                    u64::from(x / by)
                );
            }
        }
    }
}
