//! Carries out the tensor core's products and copies.

use super::mma::invalid_metadata;
use crate::lanes::{self, Row};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tensor_job::{FactorA, Mma, TensorJob};
use crate::machine::parts::tensor_memory::TensorMemory;
use crate::math::element::{Chunk, Packing, decompress};
use crate::math::product::{Multiplier, accumulate};
use crate::math::row_product::{InvalidMetadata, RowProduct};
use crate::math::tensor_core::Instruction;

use crate::ptx::Ty;
use crate::simd;

unit! {
    TensorProducts {
        shared: [SharedMemory],
        tensor: [TensorMemory],
        multiplier: Multiplier,
        findings: Findings<'s>,
    }
}

impl<'s> TensorProducts<'_, 's> {
    pub fn land_tensor_job(&mut self, job: &TensorJob) {
        match job {
            TensorJob::Mma(mma) if mma.product.is_sparse_or_scaled() => {
                let landed = mma.blocks.clone().try_for_each(|block| self.land_by_rows(mma, block));
                if let Err(invalid) = landed {
                    self.findings.note_fault(invalid_metadata(
                        self.cx.setup,
                        mma.who,
                        &mma.product,
                        invalid,
                    ));
                }
            }
            TensorJob::Mma(mma) => mma.blocks.clone().for_each(|block| self.land_mma(mma, block)),
            &TensorJob::Copy { block, column, ref footprint, rows, parts, spread, bits } => {
                let (shared, tensor) = (&self.shared[block].bytes, &mut self.tensor[block]);
                let widen = |chunk: &Chunk| if bits < 8 { decompress(chunk, bits) } else { *chunk };
                let chunks: Vec<Chunk> = footprint.chunks(shared).map(widen).collect();
                for (lane, part) in
                    (0..128).flat_map(|lane| (0..parts).map(move |part| (lane, part)))
                {
                    let row = spread.row(lane, rows);
                    for (word, bytes) in (0..).zip(
                        chunks[((row / 8 * parts + part) * 8 + row % 8) as usize].as_chunks().0,
                    ) {
                        *tensor.cell(lane, column + 4 * part + word) = u32::from_le_bytes(*bytes);
                    }
                }
            }
        }
    }

    /// Widens a block's A.
    fn read_a(&mut self, mma: &Mma, block: usize) {
        let (shared, tensor) = (&self.shared[block].bytes, &self.tensor[block]);
        let (product, a) = (&mma.product, &mut self.multiplier.a);
        let [in_shared, in_tensor] =
            [Packing::Padded, Packing::Bytes].map(|it| product.element(product.a, it));
        match &mma.a {
            FactorA::Shared(footprint) => footprint.read(shared, in_shared, a),
            FactorA::Tensor(column) => {
                a.read_k_major(in_tensor, 128, product.stored_k().into(), |tile, part| {
                    let word = |lane: usize, word: usize| {
                        tensor.rows[(*column as usize + 4 * part + word) * 4 + lane / 32][lane % 32]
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
        mma.b.read(&self.shared[block].bytes, element, &mut self.multiplier.b);
    }

    /// Lays a block's A out with one row for each quarter of the lanes and each `k`.
    fn spread_a(&mut self, mma: &Mma, block: usize) {
        self.read_a(mma, block);
        let (k, Multiplier { a, a_rows, .. }) = (mma.product.k, &mut *self.multiplier);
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
        let core = self.cx.setup.tensor_core(Instruction::Tcgen05, &product);
        let share = usize::from(product.n) / mma.blocks.len();
        for (index, source) in mma.blocks.clone().enumerate() {
            self.read_b(mma, source);
            let (quarters, first) = mma.place_of_share(index);
            let (Multiplier { b, a_rows, .. }, memory) =
                (&*self.multiplier, &mut self.tensor[block].rows);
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
            let (Multiplier { a, b, .. }, memory) = (&*self.multiplier, &mut self.tensor[block]);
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
