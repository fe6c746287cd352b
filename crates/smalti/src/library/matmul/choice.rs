//! Chooses the tile and the splits of K, by a rough count of the cycles of the busiest block.
//!
//! The count only ranks the choices. Its rates are from data sheets, and none was measured.

use super::{Core, Footprint, Matmul, ROWS};
use crate::Feature;
use crate::library::rates::{self, Rates};
use crate::library::split::runs;
use crate::library::tiling::product;

/// What a block spends on each tile beside its steps, to fill the tensor cores' pipeline and drain it.
const TILE_CYCLES: f64 = 500.0;
/// The most splits that are worth the last block's time.
const MOST_SPLITS: usize = 16;
/// The most sums of a thread that leave it the registers for everything else.
const MOST_SUMS: usize = 128 * 128;

impl Matmul {
    /// With the cheapest tile that has the `given` sides.
    pub(crate) fn with_best_tile(mut self, given: [Option<usize>; 3]) -> Matmul {
        // Rows of 128 bytes have the widest swizzle. Three such stages of the largest tiles take 144 KiB.
        let row_bytes = if self.target.shared_bytes() > 160 << 10 { 128 } else { 64 };
        let depth = row_bytes / self.dtype.bytes().max(1);
        let with_given = |tile: [usize; 3]| [0, 1, 2].map(|axis| given[axis].unwrap_or(tile[axis]));

        // Few rows make a small stage, so it is deeper, to keep as many bytes in flight.
        let few = self.size[0].clamp(8, ROWS).next_power_of_two();
        let skinny = [64, 128].map(|n| [few, n, (2 * depth).min(128)]).into_iter();
        let others = [64, 128, 256].map(|m| (64..=256).step_by(16).map(move |n| [m, n, depth]));
        let tiles = skinny.filter(|_| few < ROWS).chain(others.into_iter().flatten());

        // What is given may suit no tile. The checks or the compiler then say why.
        let mut best = ((usize::MAX, f64::INFINITY), with_given([128, 128, depth]));
        for tile in tiles.map(with_given) {
            self.tile = tile;
            if self.check().is_ok() {
                let rank = (self.drawbacks(), self.cycles(self.split_count()));
                best = if rank < best.0 { (rank, tile) } else { best };
            }
        }
        Matmul { tile: best.1, ..self }
    }

    /// The setting, or else the cheapest.
    pub(super) fn split_count(&self) -> usize {
        let (Footprint { blocks, stage, .. }, [m, n, _]) =
            (self.footprint(), self.oriented(self.size));
        let tiles = product(&[product(&self.batch), m.div_ceil(stage[0]), n.div_ceil(stage[1])]);
        // With many tiles, the parts would overflow the L2 cache. And memory that blocks share would
        // need a full fence wherever a pair hands a stage back.
        let most = if tiles > 2 * self.blocks || blocks > 1 { 1 } else { MOST_SPLITS };
        let cheapest = || (1..=most).min_by(|&a, &b| self.cycles(a).total_cmp(&self.cycles(b)));
        self.splits.or_else(cheapest).unwrap_or(1)
    }

    /// How many things are wrong with the tile that its cycles don't show.
    fn drawbacks(&self) -> usize {
        let (Footprint { stage, sum, .. }, core) = (self.footprint(), self.core());
        // Sums of 8-bit floats take a second accumulator.
        let most_sums = if self.is_scaled() { MOST_SUMS / 2 } else { MOST_SUMS };
        let width = if core == Core::MmaSync { sum[1] } else { stage[1] };
        let drawbacks = [
            core != Core::Tcgen05 && sum[0] * sum[1] > most_sums,
            core != Core::Tcgen05 && self.target.has(Feature::TensorMemory),
            self.stages_that_fit() < self.stages.unwrap_or(3),
            !self.is_swapped() && !width.is_multiple_of(16),
            !self.is_by_tma() && !self.tile[1].is_power_of_two(),
        ];
        drawbacks.into_iter().filter(|&holds| holds).count()
    }

    fn cycles(&self, splits: usize) -> f64 {
        let (Footprint { blocks, stage, threads, sum, .. }, core) = (self.footprint(), self.core());
        let Rates { products, dram } = Rates::of(self.target);
        let ([m, n, k], [_, width, depth]) = (self.oriented(self.size), self.oriented(self.tile));
        let [splits, steps] = runs(k.div_ceil(depth), splits).map(|count| count as f64);
        let counts = [m.div_ceil(blocks * stage[0]), n.div_ceil(width)].map(|it| it.max(1) as f64);
        let items = self.batch.iter().map(|&size| size.max(1) as f64).product::<f64>();
        let (parts, takers) = (items * splits * counts[0] * counts[1], self.blocks / blocks);
        let rounds = (parts / takers.max(1) as f64).ceil();

        // For one step: the cycles of the tensor cores, and the rows of its depth that each memory moves.
        let is_doubled = self.is_scaled() && self.target.has(Feature::Fp8);
        let tensor =
            (stage[0] * width * depth) as f64 / products / if is_doubled { 2.0 } else { 1.0 };
        let fetched = stage[0] + if core == Core::Wgmma { stage[1] / blocks } else { stage[1] };
        let read = match core {
            Core::Tcgen05 => stage[0] + stage[1],
            Core::Wgmma => threads * sum[0] / ROWS * (ROWS + sum[1]),
            // Its loads also take issue slots.
            Core::MmaSync => threads * (sum[0] + 4 * sum[1]) * 5 / 4,
        };
        // Narrow pieces come through the first-level cache, and below a word they use only some banks.
        let [a, b] =
            self.alignments().map(|bytes| if bytes == 16 { 1 } else { (8 / bytes).max(2) });
        let [left, right, _] = self.oriented([a, b, 0]);
        let written = stage[0] * left + stage[1] * right;
        let first_read = (m as f64 + n as f64) / (counts[0] * counts[1] * blocks as f64);
        let bytes = (depth * self.dtype.bytes()) as f64;
        let limits = [
            tensor,
            (written + read) as f64 * bytes / rates::SHARED,
            fetched as f64 * bytes / rates::L2,
            first_read * bytes / (dram * rates::share_of_dram(parts / rounds, takers)),
        ];
        // The resources that aren't the busiest break ties, and so do narrow panels of shared memory.
        let step = limits.into_iter().fold(0.0, f64::max) + 0.02 * limits.iter().sum::<f64>();
        let narrowness = 6_u32.saturating_sub(width.trailing_zeros()) * u32::from(width > ROWS);
        let work = steps * step * (1.0 + 0.01 * f64::from(narrowness)) + TILE_CYCLES;

        let sums = (stage[0] * width) as f64;
        if splits > 1.0 {
            return rates::SPLIT_CYCLES + rounds * (work + 4.0 * sums * (1.0 + splits) / rates::L2);
        }
        // Only `mma.sync` stops to write each tile, and not just its last.
        rounds * work + 2.0 * sums / rates::L2 * if core == Core::MmaSync { rounds } else { 1.0 }
    }
}
