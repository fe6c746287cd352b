//! Carries out the tensor core's products and copies.

use super::Cluster;
use super::descriptor::Footprint;
use crate::lanes::{self, Row};
use crate::math::format::{from_f16, to_f16};
use crate::math::product::{Chunk, Multiplier, accumulate, add_integers};
use crate::math::simd;
use crate::math::tensor_core::Instruction;
use crate::program::{CopySpread, Product};
use crate::ptx::Ty;
use std::ops::Range;
use std::sync::Arc;

pub enum TensorJob {
    Mma(Box<Mma>),
    Copy {
        block: usize,
        column: u32,
        footprint: Arc<Footprint>,
        rows: u32,
        parts: u32,
        spread: CopySpread,
    },
}

pub enum FactorA {
    Shared(Arc<Footprint>),
    /// From this column.
    Tensor(u32),
}

/// How a block's rows of D lie over the 128 lanes.
#[derive(Clone, Copy, PartialEq)]
pub enum Lanes {
    /// 128 rows.
    All,
    /// 64 rows, in the 16 lanes from this one of each 32.
    Half(u32),
    /// 64 rows. The upper lanes hold the second half of the columns.
    Folded,
}

impl Lanes {
    fn row(self, lane: u32) -> Option<u32> {
        match self {
            Lanes::All => Some(lane),
            Lanes::Half(first) => (lane & 16 == first).then_some(lane / 32 * 16 + lane % 16),
            Lanes::Folded => Some(lane % 64),
        }
    }

    pub fn ranges(self) -> Vec<Range<u32>> {
        match self {
            Lanes::Half(first) => (first..128).step_by(32).map(|start| start..start + 16).collect(),
            _ => std::iter::once(0..128).collect(),
        }
    }
}

pub struct Mma {
    pub product: Product,
    pub blocks: Range<usize>,
    pub lanes: Lanes,
    pub column: u32,
    pub a: FactorA,
    /// Each block has its share of B's columns at the same address.
    pub b: Arc<Footprint>,
    /// What the old D is multiplied by, if it is used.
    pub scale: Option<f32>,
    /// The lanes to leave alone, 32 to a word.
    pub disabled: [u32; 8],
}

impl Cluster<'_> {
    pub(super) fn land_tensor_job(&mut self, job: &TensorJob) {
        match job {
            TensorJob::Mma(mma) => mma.blocks.clone().for_each(|block| self.land_mma(mma, block)),
            &TensorJob::Copy { block, column, ref footprint, rows, parts, spread } => {
                let block = &mut self.blocks[block];
                let chunks: Vec<&Chunk> = footprint.chunks(&block.shared).collect();
                for (lane, part) in
                    (0..128).flat_map(|lane| (0..parts).map(move |part| (lane, part)))
                {
                    let row = match spread {
                        CopySpread::Repeat => lane % rows,
                        CopySpread::Neighbours => lane / 64 * 32 + lane % 32,
                    };
                    for (word, bytes) in (0..).zip(
                        chunks[((row / 8 * parts + part) * 8 + row % 8) as usize].as_chunks().0,
                    ) {
                        *block.tensor.cell(lane, column + 4 * part + word) =
                            u32::from_le_bytes(*bytes);
                    }
                }
            }
        }
    }

    /// Widens a block's A, and lays it out with one row for each quarter of the lanes and each `k`.
    fn spread_a(&mut self, mma: &Mma, block: usize) {
        let (Product { k, a: ty, negate, .. }, block) = (mma.product, &self.blocks[block]);
        let Multiplier { a, a_rows, .. } = &mut self.multiplier;
        let row_of = |lane: u32| match mma.a {
            FactorA::Shared(_) => mma.lanes.row(lane).unwrap_or(0),
            FactorA::Tensor(_) => lane,
        };
        match &mma.a {
            FactorA::Shared(footprint) => footprint.read(&block.shared, ty, a),
            FactorA::Tensor(column) => a.read_k_major(ty, 128, k.into(), |tile, part| {
                let word = |lane: usize, word: usize| {
                    block.tensor.rows[(*column as usize + 4 * part + word) * 4 + lane / 32]
                        [lane % 32]
                };
                std::array::from_fn(|row| {
                    std::array::from_fn(|byte| {
                        word(8 * tile + row, byte / 4).to_le_bytes()[byte % 4]
                    })
                })
            }),
        }
        if negate {
            a.negate();
        }
        a_rows.clear();
        for quarter in 0..4 {
            let rows = Row::from_fn(|lane| row_of(32 * quarter + lane as u32));
            let (values, places) =
                (a.octets.as_flattened(), Row::from_fn(|lane| a.place(rows[lane] as usize) as u32));
            a_rows.extend(
                (0..usize::from(k))
                    .map(|k| Row::from_fn(|lane| values[places[lane] as usize + 8 * k].to_bits())),
            );
        }
    }

    fn land_mma(&mut self, mma: &Mma, block: usize) {
        self.spread_a(mma, block);
        let (product, depth) = (mma.product, usize::from(mma.product.k));
        let core = self.setup.tensor_core(Instruction::Tcgen05, &product);
        let share = usize::from(product.n) / mma.blocks.len();
        for (index, source) in mma.blocks.clone().enumerate() {
            mma.b.read(&self.blocks[source].shared, product.b, &mut self.multiplier.b);
            let (quarters, first) = match mma.lanes {
                Lanes::Folded => (2 * index..2 * index + 2, mma.column as usize),
                _ => (0..4, mma.column as usize + index * share),
            };
            let (Multiplier { b, a_rows, .. }, memory) =
                (&self.multiplier, &mut self.blocks[block].tensor.rows);
            for quarter in quarters {
                let used = lanes::mask_where(|lane| mma.lanes.row(lane as u32).is_some());
                let enabled = used & !mma.disabled[4 * (block - mma.blocks.start) + quarter];
                let a = &a_rows[quarter * depth..][..depth];
                let is_plain = (product.d, mma.scale, enabled) == (Ty::F32, Some(1.0), lanes::ALL);
                simd::widest(
                    #[inline(always)]
                    || {
                        for pair in 0..share / 2 {
                            let (even, b) = (
                                (first + 2 * pair) * 4 + quarter,
                                &b.octets[pair / 4 * depth..][..depth],
                            );
                            let [even, _, _, _, odd, ..] = &mut memory[even..] else { continue };
                            if is_plain {
                                accumulate([even, odd], a, b, Some(pair), core.as_ref());
                                continue;
                            }
                            let mut sums = [mma.start(even), mma.start(odd)];
                            accumulate(sums.each_mut(), a, b, Some(pair), core.as_ref());
                            *even = mma.finish(even, &sums[0], enabled);
                            *odd = mma.finish(odd, &sums[1], enabled);
                        }
                    },
                );
            }
        }
    }
}

impl Mma {
    /// The f32 values that products are added to.
    #[inline(always)]
    fn start(&self, old: &Row) -> Row {
        match (self.product.d, self.scale) {
            (Ty::F32, Some(1.0)) => *old,
            (Ty::F32, Some(scale)) => {
                Row::from_fn(|lane| (f32::from_bits(old[lane]) * scale).to_bits())
            }
            (Ty::F16, Some(scale)) => Row::from_fn(|lane| (from_f16(old[lane]) * scale).to_bits()),
            _ => Row::splat(0),
        }
    }

    #[inline(always)]
    fn finish(&self, old: &Row, sums: &Row, enabled: u32) -> Row {
        let new = match self.product.d {
            Ty::F32 => *sums,
            Ty::F16 => Row::from_fn(|lane| to_f16(f32::from_bits(sums[lane]))),
            _ => add_integers(
                if self.scale.is_some() { old } else { &const { Row::splat(0) } },
                sums,
                self.product.saturate,
            ),
        };
        if enabled == lanes::ALL {
            new
        } else {
            Row::from_fn(|lane| lanes::blend(lanes::ones_in(enabled, lane), new[lane], old[lane]))
        }
    }
}
