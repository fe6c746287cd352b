//! How tensor cores add up products, for [`Numerics::Hardware`](crate::Numerics::Hardware).
//!
//! They add a block of products and the accumulator in one step. Each term is aligned to the largest
//! exponent among them, loses the bits that fall off the end, and is then added exactly. A product's
//! exponent is the sum of its factors', so its significand can be anything under 4.
//!
//! With 2 fraction bits kept, 1.5 × 1.5 + 0.375 × 1 + 0.125 aligns to 2⁰, and is 2.25 + 0.25 + 0.
//!
//! docs/evidence.md says which of this is recorded on GPUs, and by whom.

use super::element::Octet;
use super::format::{Format, canonical, from_f16, power_of_two, to_f16};
use super::shape::Product;
use crate::lanes::{self, Row};
use crate::ptx::Ty;
use crate::simd;
use std::array::from_fn;

/// The instruction that asks for a product.
#[derive(Clone, Copy, PartialEq)]
pub enum Instruction {
    MmaSync,
    Wgmma,
    Tcgen05,
}

#[derive(Clone, Copy)]
enum Blocks {
    /// Runs of this many `k`. The first adds to the accumulator, and each later one to the one before.
    Chained(usize),
    /// No fp8 unit takes the instruction, so ptxas makes two f16 MMAs of it, from the low and the
    /// high half of each register. They start from zero, and an ordinary add brings in the accumulator.
    Unpacked,
}

/// One GPU's way to add up one kind of product.
#[derive(Clone, Copy)]
pub struct TensorCore {
    blocks: Blocks,
    /// How many bits are kept below the largest exponent.
    fraction_bits: i32,
    /// Terms are never aligned to a lower exponent.
    lowest_alignment: i32,
    /// The exponents that subnormals of A and of B count as having.
    lowest_exponents: [i32; 2],
    has_f16_result: bool,
}

impl TensorCore {
    /// What it is about a product on `sm_{target}` that no recording or model covers, if anything.
    pub fn unknown(target: u32, product: &Product) -> Option<&'static str> {
        match product.d {
            Ty::S32 | Ty::F64 => None,
            _ if product.scaling.is_some() => Some("block-scaled products"),
            _ if product.sparsity.is_some() => Some("sparse products"),
            _ if target < 75 => Some("the tensor cores of sm_70 and sm_72"),
            _ => None,
        }
    }

    /// For `sm_{target}`. Integers have none, since their sums are exact.
    pub fn new(target: u32, instruction: Instruction, product: &Product) -> Option<TensorCore> {
        use {Blocks::*, Instruction::*};
        // 6- and 4-bit floats share their instructions with fp8.
        let family = if product.is_padded { Ty::E4M3 } else { product.a };
        let (blocks, fraction_bits) = match (family, target, instruction) {
            (Ty::F16 | Ty::BF16, ..90, _) => (Chained(8), 24),
            (Ty::F16 | Ty::BF16, 90.., _) => (Chained(16), 25),
            (Ty::TF32, ..90, _) => (Chained(4), 24),
            (Ty::TF32, 90.., _) => (Chained(8), 25),
            (Ty::E4M3 | Ty::E5M2, ..90, _) => (Chained(16), 13),
            (Ty::E4M3 | Ty::E5M2, 90..120, MmaSync) => (Unpacked, 25),
            (Ty::E4M3 | Ty::E5M2, _, Wgmma) => (Chained(32), 13),
            (Ty::E4M3 | Ty::E5M2, ..) => (Chained(32), 25),
            _ => return None,
        };
        let [a, b] = match blocks {
            Unpacked => [Ty::F16; 2],
            Chained(_) => [product.a, product.b],
        };
        let has_f16_result = product.d == Ty::F16;
        let lowest_on_ampere = if has_f16_result && a == Ty::F16 { -20 } else { -132 };
        Some(TensorCore {
            blocks,
            fraction_bits,
            lowest_alignment: lowest_on_ampere - i32::from(target >= 90),
            lowest_exponents: [Format::of(a)?.lowest_exponent(), Format::of(b)?.lowest_exponent()],
            has_f16_result,
        })
    }

    /// As [`super::product::accumulate`]. An f16 accumulator comes and goes widened to f32.
    #[inline(never)]
    pub fn accumulate(&self, d: [&mut Row; 2], a: &[Row], b: &[Octet], column: Option<usize>) {
        let all = u32::MAX >> (32 - a.len());
        for (parity, d) in d.into_iter().enumerate() {
            let mut quads = [[0.0; 4]; 32];
            for (quad, octet) in quads.iter_mut().zip(b) {
                *quad = from_fn(|lane| octet[4 * parity + (column.unwrap_or(lane) & 3)]);
            }
            match self.blocks {
                Blocks::Chained(length) => {
                    for first in (0..a.len()).step_by(length) {
                        self.add_block(d, a, &quads, all & (u32::MAX >> (32 - length) << first));
                    }
                }
                Blocks::Unpacked => {
                    let mut sums = Row::splat(0);
                    self.add_block(&mut sums, a, &quads, all & 0x3333_3333);
                    self.add_block(&mut sums, a, &quads, all & 0xCCCC_CCCC);
                    *d = Row::from_fn(|lane| {
                        canonical(f32::from_bits(d[lane]) + f32::from_bits(sums[lane])).to_bits()
                    });
                }
            }
        }
    }

    /// Adds `a[k][lane] * b[k][lane % 4]` for each bit `k` of `block`.
    ///
    /// Every step before the last is exact in f64, which also carries infinities and NaNs through.
    fn add_block(&self, d: &mut Row, a: &[Row], b: &[[f32; 4]; 32], block: u32) {
        simd::widest(
            #[inline(always)]
            || {
                let [lowest_a, lowest_b] = self.lowest_exponents;
                let mut largest = [0; 32];
                for lane in 0..32 {
                    largest[lane] = exponent(d[lane], -126).max(self.lowest_alignment);
                }
                for k in lanes::each(block) {
                    let (a, b) =
                        (&a[k], across_lanes(b[k].map(|it| exponent(it.to_bits(), lowest_b))));
                    for lane in 0..32 {
                        let product = exponent(a[lane], lowest_a).wrapping_add(b[lane]);
                        largest[lane] = largest[lane].max(product);
                    }
                }
                let (mut scales, mut sums) = ([0.0; 32], [0.0; 32]);
                for lane in 0..32 {
                    scales[lane] = power_of_two(self.fraction_bits.wrapping_sub(largest[lane]));
                    // Adding zero makes a sum that has only zeros positive.
                    sums[lane] = (widen(d[lane]) * scales[lane]).trunc() + 0.0;
                }
                for k in lanes::each(block) {
                    let (a, b) = (&a[k], across_lanes(b[k].map(f64::from)));
                    for lane in 0..32 {
                        sums[lane] += (widen(a[lane]) * b[lane] * scales[lane]).trunc();
                    }
                }
                for lane in 0..32 {
                    sums[lane] *= power_of_two(largest[lane].wrapping_sub(self.fraction_bits));
                }
                self.round(&sums, d);
            },
        );
    }

    /// To nearest even for f16. For f32 it is towards zero, yet a sum out of range is infinite.
    #[inline(always)]
    fn round(&self, sums: &[f64; 32], d: &mut Row) {
        if self.has_f16_result {
            for lane in 0..32 {
                let rounded = to_precision(sums[lane], 10, -14, f64::round_ties_even);
                d[lane] = from_f16(to_f16(rounded)).to_bits();
            }
        } else {
            let bits = self.fraction_bits.min(23);
            for lane in 0..32 {
                d[lane] = canonical(to_precision(sums[lane], bits, -126, f64::trunc)).to_bits();
            }
        }
    }
}

// Exponents never wrap, but a check for that would keep loops over lanes from becoming vector code.

#[inline(always)]
fn across_lanes<T: Copy>(quad: [T; 4]) -> [T; 32] {
    let mut all = [quad[0]; 32];
    all.as_chunks_mut().0.fill(quad);
    all
}

#[inline(always)]
fn widen(bits: u32) -> f64 {
    f32::from_bits(bits).into()
}

/// Of an f32. A zero's is so low that it never decides an alignment, whatever it is multiplied by.
#[inline(always)]
fn exponent(bits: u32, lowest: i32) -> i32 {
    if bits << 1 == 0 { -1000 } else { ((bits >> 23 & 0xFF) as i32 - 127).max(lowest) }
}

/// Keeps `bits` fraction bits, in a format whose subnormals start below the exponent `lowest`.
#[inline(always)]
fn to_precision(value: f64, bits: i32, lowest: i32, to_whole: impl Fn(f64) -> f64) -> f32 {
    let last_place = ((value.to_bits() >> 52 & 0x7FF) as i32 - 1023).max(lowest).wrapping_sub(bits);
    (to_whole(value * power_of_two(last_place.wrapping_neg())) * power_of_two(last_place)) as f32
}
