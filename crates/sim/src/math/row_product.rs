//! Sparse and block-scaled products, a row of A at a time.
//!
//! They can't be turned into dense products of f32. A scaled factor may be out of f32's range when
//! its product isn't, and a sparse row must not see an infinity in a row of B that it skips. So each
//! term is exact in f64, and is added to an f32 sum with one rounding, as a fused multiply-add would.

use super::format::{canonical, from_f16, to_f16};
use super::product::{Factor, add_integers};
use super::shape::Product;
use super::sparsity;
use crate::lanes::{Reg, Row};
use crate::ptx::Ty;
use crate::simd;

/// What goes with a row of A. The first group and the first scale are in the lowest bits.
#[derive(Clone, Copy, Default)]
pub struct RowOperands {
    pub metadata: u64,
    pub scales: u32,
}

/// A group whose metadata the manual leaves undefined.
pub struct InvalidMetadata {
    pub row: usize,
    pub first_k: usize,
    pub value: u8,
}

pub struct RowProduct<'a> {
    product: &'a Product,
    /// Scaled, and row-major.
    b: Vec<f64>,
    columns: usize,
}

impl<'a> RowProduct<'a> {
    /// `scales` gives those of each column of B.
    pub fn new(product: &'a Product, b: &Factor, scales: impl Fn(usize) -> u32) -> RowProduct<'a> {
        let columns = b.extent();
        let mut scaled = vec![0.0; columns * b.depth];
        for column in 0..columns {
            let scale = scale_at(product, scales(column));
            for k in 0..b.depth {
                scaled[k * columns + column] = f64::from(b.at(column, k)) * scale(k);
            }
        }
        RowProduct { product, b: scaled, columns }
    }

    /// Adds a row of `a` times B to `sums`, which has one for each column.
    pub fn add(
        &self,
        a: &Factor,
        row: usize,
        operands: RowOperands,
        sums: &mut [f32],
    ) -> Result<(), InvalidMetadata> {
        let scale = scale_at(self.product, operands.scales);
        let mut terms = [(0, 0.0); 64];
        for (stored, term) in terms[..a.depth].iter_mut().enumerate() {
            let value = a.at(row, stored);
            let k = self.depth_of(stored, value, operands.metadata, row)?;
            *term = (k, f64::from(value) * scale(k));
        }
        simd::widest(
            #[inline(always)]
            || {
                for &(k, a) in &terms[..a.depth] {
                    for (sum, b) in sums.iter_mut().zip(&self.b[k * self.columns..]) {
                        *sum = (f64::from(*sum) + a * b) as f32;
                    }
                }
                sums.iter_mut().for_each(|sum| *sum = canonical(*sum));
            },
        );
        Ok(())
    }

    /// The `k` of a row's stored element.
    fn depth_of(
        &self,
        stored: usize,
        element: f32,
        metadata: u64,
        row: usize,
    ) -> Result<usize, InvalidMetadata> {
        let Some(sparsity) = self.product.sparsity else { return Ok(stored) };
        let length = sparsity::group_length(self.product);
        let (group, stored) = (stored / (length / 2), stored % (length / 2));
        let (first_k, value) = (group * length, (metadata >> (4 * group)) as u8 & 0xF);
        // A copy fills both A and its metadata with zeros where a tile passes the matrix's edge.
        let is_padding = value == 0 && element == 0.0;
        if !sparsity.allowed.has(value) && !is_padding {
            return Err(InvalidMetadata { row, first_k, value });
        }
        Ok(first_k + sparsity::place_in_group(value, length, stored))
    }

    /// Multiplies 16 rows of `a` into the fragment that `d` names in `registers`.
    pub fn add_to_fragment(
        &self,
        a: &Factor,
        operands: impl Fn(usize) -> RowOperands,
        registers: &mut [Row],
        d: &[Reg],
    ) -> Result<(), InvalidMetadata> {
        let (ty, old) = (self.product.d, |index: usize| &registers[d[index].index()]);
        // In the order of an f32 fragment's registers.
        let mut sums: Vec<Row> = (0..self.columns / 2)
            .map(|index| match ty {
                Ty::F16 => Row::from_fn(|lane| {
                    from_f16(old(index / 2)[lane] >> (index % 2 * 16)).to_bits()
                }),
                Ty::F32 => *old(index),
                _ => Row::splat(0),
            })
            .collect();
        let mut line = vec![0.0; self.columns];
        for row in 0..16 {
            let place = |column: usize| {
                (column / 8 * 4 + row / 8 * 2 + column % 2, row % 8 * 4 + column % 8 / 2)
            };
            for (sum, (index, lane)) in line.iter_mut().zip((0..).map(place)) {
                *sum = f32::from_bits(sums[index][lane]);
            }
            self.add(a, row, operands(row), &mut line)?;
            for (sum, (index, lane)) in line.iter().zip((0..).map(place)) {
                sums[index][lane] = sum.to_bits();
            }
        }
        for (index, reg) in d.iter().enumerate() {
            let half =
                |part: usize, lane: usize| to_f16(f32::from_bits(sums[2 * index + part][lane]));
            let register = &mut registers[reg.index()];
            *register = match ty {
                Ty::F16 => Row::from_fn(|lane| half(0, lane) | half(1, lane) << 16),
                Ty::F32 => sums[index],
                _ => add_integers(register, &sums[index], self.product.saturate),
            };
        }
        Ok(())
    }
}

/// A row's or a column's scale at each `k`.
fn scale_at(product: &Product, word: u32) -> impl Fn(usize) -> f64 {
    let (values, count) = product.scaling.map_or(([1.0; 4], 1), |it| (it.values(word), it.count));
    let shift = (product.k / u16::from(count)).ilog2();
    move |k| values[k >> shift]
}
