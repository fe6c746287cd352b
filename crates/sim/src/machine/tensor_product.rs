//! Carries out the tensor core's products and copies.

use super::Cluster;
use super::descriptor::Footprint;
use super::mma::invalid_metadata;
use super::tensor_operands::TensorOperands;
use crate::lanes::{self, Row};
use crate::math::element::{Chunk, Packing, decompress};
use crate::math::format::{from_f16, to_f16};
use crate::math::product::{Multiplier, accumulate, add_integers};
use crate::math::row_product::{InvalidMetadata, RowProduct};
use crate::math::simd;
use crate::math::tensor_core::Instruction;
use crate::program::{CopySpread, Product};
use crate::ptx::Ty;
use crate::report::Who;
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
        bits: u32,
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
    pub fn row(self, lane: u32) -> Option<u32> {
        match self {
            Lanes::All => Some(lane),
            Lanes::Half(first) => (lane & 16 == first).then_some(lane / 32 * 16 + lane % 16),
            Lanes::Folded => Some(lane % 64),
        }
    }

    /// How many columns of tensor memory a D of `n` columns takes.
    pub fn columns(self, n: u16) -> u32 {
        u32::from(n) / if self == Lanes::Folded { 2 } else { 1 }
    }

    pub fn ranges(self) -> Vec<Range<u32>> {
        match self {
            Lanes::Half(first) => (first..128).step_by(32).map(|start| start..start + 16).collect(),
            _ => std::iter::once(0..128).collect(),
        }
    }
}

pub struct Mma {
    pub who: Who,
    pub product: Product,
    pub blocks: Range<usize>,
    pub lanes: Lanes,
    pub column: u32,
    pub a: FactorA,
    /// Each block has its share of B's columns at the same address.
    pub b: Arc<Footprint>,
    pub operands: TensorOperands,
    /// What the old D is multiplied by, if it is used.
    pub scale: Option<f32>,
    /// The lanes to leave alone, 32 to a word.
    pub disabled: [u32; 8],
}

impl Cluster<'_> {
    pub(super) fn land_tensor_job(&mut self, job: &TensorJob) {
        match job {
            TensorJob::Mma(mma) if mma.product.is_sparse_or_scaled() => {
                let landed = mma.blocks.clone().try_for_each(|block| self.land_by_rows(mma, block));
                if let Err(invalid) = landed {
                    self.note_fault(invalid_metadata(self.setup, mma.who, &mma.product, invalid));
                }
            }
            TensorJob::Mma(mma) => mma.blocks.clone().for_each(|block| self.land_mma(mma, block)),
            &TensorJob::Copy { block, column, ref footprint, rows, parts, spread, bits } => {
                let block = &mut self.blocks[block];
                let widen = |chunk: &Chunk| if bits < 8 { decompress(chunk, bits) } else { *chunk };
                let chunks: Vec<Chunk> = footprint.chunks(&block.shared).map(widen).collect();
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

    /// Widens a block's A.
    fn read_a(&mut self, mma: &Mma, block: usize) {
        let (product, block, a) = (&mma.product, &self.blocks[block], &mut self.multiplier.a);
        let [in_shared, in_tensor] =
            [Packing::Padded, Packing::Bytes].map(|it| product.element(product.a, it));
        match &mma.a {
            FactorA::Shared(footprint) => footprint.read(&block.shared, in_shared, a),
            FactorA::Tensor(column) => {
                a.read_k_major(in_tensor, 128, product.stored_k().into(), |tile, part| {
                    let word = |lane: usize, word: usize| {
                        block.tensor.rows[(*column as usize + 4 * part + word) * 4 + lane / 32]
                            [lane % 32]
                    };
                    std::array::from_fn(|row| {
                        std::array::from_fn(|byte| {
                            word(8 * tile + row, byte / 4).to_le_bytes()[byte % 4]
                        })
                    })
                })
            }
        }
        if product.negate {
            a.negate();
        }
    }

    /// Widens the share of B that is in `block`.
    fn read_b(&mut self, mma: &Mma, block: usize) {
        let element = mma.product.element(mma.product.b, Packing::Padded);
        mma.b.read(&self.blocks[block].shared, element, &mut self.multiplier.b);
    }

    /// Lays a block's A out with one row for each quarter of the lanes and each `k`.
    fn spread_a(&mut self, mma: &Mma, block: usize) {
        self.read_a(mma, block);
        let (k, Multiplier { a, a_rows, .. }) = (mma.product.k, &mut self.multiplier);
        a_rows.clear();
        for quarter in 0..4 {
            let rows = Row::from_fn(|lane| mma.row_of_a(32 * quarter + lane as u32));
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
            self.read_b(mma, source);
            let (quarters, first) = mma.place_of_share(index);
            let (Multiplier { b, a_rows, .. }, memory) =
                (&self.multiplier, &mut self.blocks[block].tensor.rows);
            for quarter in quarters {
                let enabled = mma.enabled(block, quarter);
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

    fn land_by_rows(&mut self, mma: &Mma, block: usize) -> Result<(), InvalidMetadata> {
        self.read_a(mma, block);
        let (product, operands) = (&mma.product, &mma.operands);
        let share = usize::from(product.n) / mma.blocks.len();
        let mut line = vec![0.0; share];
        for (index, source) in mma.blocks.clone().enumerate() {
            self.read_b(mma, source);
            let (quarters, first) = mma.place_of_share(index);
            let (Multiplier { a, b, .. }, memory) =
                (&self.multiplier, &mut self.blocks[block].tensor);
            for quarter in quarters {
                // B's scales are numbered as D's columns in tensor memory are.
                let skipped = first - mma.column as usize;
                let rows = RowProduct::new(product, b, |column| match product.scaling {
                    Some(_) => {
                        operands.b_scales.read(memory, quarter as u32, (skipped + column) as u32)
                    }
                    None => 0,
                });
                let cell = |column: usize| (first + column) * 4 + quarter;
                let mut sums: Vec<Row> =
                    (0..share).map(|it| mma.start(&memory.rows[cell(it)])).collect();
                let enabled = mma.enabled(block, quarter);
                for place in lanes::each(enabled) {
                    let lane = (32 * quarter + place) as u32;
                    let row = mma.lanes.row(lane).unwrap_or(0);
                    line.iter_mut()
                        .zip(&sums)
                        .for_each(|(sum, row)| *sum = f32::from_bits(row[place]));
                    let of_row = operands.of_row(product, memory, lane, row);
                    let row = row as usize + usize::from(product.m) * (block - mma.blocks.start);
                    rows.add(a, mma.row_of_a(lane) as usize, of_row, &mut line)
                        .map_err(|invalid| InvalidMetadata { row, ..invalid })?;
                    line.iter().zip(&mut sums).for_each(|(sum, row)| row[place] = sum.to_bits());
                }
                for (column, sums) in sums.iter().enumerate() {
                    memory.rows[cell(column)] =
                        mma.finish(&memory.rows[cell(column)], sums, enabled);
                }
            }
        }
        Ok(())
    }
}

impl Mma {
    /// Which row of the widened A a lane multiplies.
    fn row_of_a(&self, lane: u32) -> u32 {
        match self.a {
            FactorA::Shared(_) => self.lanes.row(lane).unwrap_or(0),
            FactorA::Tensor(_) => lane,
        }
    }

    /// The quarters of the lanes and the first column that one block's share of B adds to.
    fn place_of_share(&self, index: usize) -> (Range<usize>, usize) {
        let share = usize::from(self.product.n) / self.blocks.len();
        match self.lanes {
            Lanes::Folded => (2 * index..2 * index + 2, self.column as usize),
            _ => (0..4, self.column as usize + index * share),
        }
    }

    /// The lanes of a quarter that are written.
    fn enabled(&self, block: usize, quarter: usize) -> u32 {
        let used = lanes::mask_where(|lane| self.lanes.row(lane as u32).is_some());
        used & !self.disabled[4 * (block - self.blocks.start) + quarter]
    }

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
