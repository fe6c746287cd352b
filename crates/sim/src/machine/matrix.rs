//! A warp's synchronous matrix instructions.

use super::locate::Located;
use super::{At, Cluster, Ran};
use crate::lanes::{ALL, Reg, Row};
use crate::math::tensor_core::Instruction;
use crate::profile::Until;
use crate::program::{Product, Space};
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Shape};

/// Transposes an 8 by 8 matrix of 16-bit values.
fn transposed(matrix: &Row) -> Row {
    let mut result = Row::splat(0);
    // Each 2 by 2 square is two words, and moves to the square across the diagonal.
    for (rows, columns) in (0..16).map(|square| (square / 4, square % 4)) {
        let (upper, lower) = (matrix[8 * rows + columns], matrix[8 * rows + 4 + columns]);
        result[8 * columns + rows] = upper & 0xFFFF | lower << 16;
        result[8 * columns + 4 + rows] = upper >> 16 | lower & 0xFFFF_0000;
    }
    result
}

impl<'s> Cluster<'s> {
    /// Each of the first `8 * count` lanes gives a row's address.
    fn matrix_rows(&self, at: At, space: Space, count: usize) -> Ran<Located> {
        self.locate_own_shared(At { lanes: ALL >> (32 - 8 * count), ..at }, space, 16)
    }

    fn matrix_event(&mut self, at: At, effect: Effect, rows: &Located, transpose: bool) -> Event {
        let spread =
            self.spread(rows, 16, if transpose { Shape::Transposed } else { Shape::Matrix });
        Event { base: rows.base, spread: Some(spread), ..self.event(at, effect) }
    }

    pub(super) fn load_matrix(&mut self, at: At, space: Space, transpose: bool) -> Ran {
        let rows = self.matrix_rows(at, space, at.results.len())?;
        self.profile_access(at, &rows, 16);
        if self.checks {
            let event = self.matrix_event(at, Effect::Read, &rows, transpose);
            self.touch_shared(at.block, &event, &[], None)?;
        }
        let chunks = self.blocks[at.block].shared[rows.base as usize..].as_chunks::<16>().0;
        for (&reg, offsets) in at.results.iter().zip(rows.offsets.as_chunks::<8>().0) {
            let mut matrix = Row::splat(0);
            for (words, &offset) in matrix.as_chunks_mut::<4>().0.iter_mut().zip(offsets) {
                let bytes = chunks[offset as usize / 16].as_chunks().0;
                *words = [0, 1, 2, 3].map(|index| u32::from_le_bytes(bytes[index]));
            }
            *self.warps[at.warp].registers.get_mut(reg) =
                if transpose { transposed(&matrix) } else { matrix };
        }
        Ok(())
    }

    pub(super) fn store_matrix(&mut self, at: At, space: Space, transpose: bool) -> Ran {
        let count = at.sources.len() - 2;
        let rows = self.matrix_rows(at, space, count)?;
        self.profile_access(at, &rows, 16);
        self.bytes.resize(512, 0);
        for index in 0..count {
            let matrix = self.source(at, 2 + index);
            let matrix = if transpose { transposed(matrix) } else { *matrix };
            for (bytes, word) in
                self.bytes[128 * index..].as_chunks_mut().0.iter_mut().zip(matrix.0)
            {
                *bytes = word.to_le_bytes();
            }
        }
        let event = self.matrix_event(at, Effect::Write, &rows, transpose);
        self.store_shared(at.block, &event)
    }

    pub(super) fn transpose_matrix(&mut self, at: At) {
        self.set(at, 0, &transposed(self.source(at, 0)));
    }

    pub(super) fn mma(&mut self, at: At, product: &Product) {
        self.profile_product(at.warp, Until::Issued);
        let (factors, c) = at.sources.split_at(at.sources.len() - at.results.len());
        let (a, b) = factors
            .split_at(factors.len() / usize::from(product.m / 8 + 1) * usize::from(product.m / 8));
        let registers = &mut self.warps[at.warp].registers;
        if product.a == Ty::F64 {
            let rows = |regs: &[Reg]| -> Vec<Row> {
                regs.iter().map(|&reg| *registers.get(reg)).collect()
            };
            let mut d = rows(c);
            multiply_f64(&rows(a), &rows(b), &mut d);
            return at.results.iter().zip(d).for_each(|(&reg, row)| *registers.get_mut(reg) = row);
        }
        self.multiplier
            .a
            .read_fragment(product.a, product.m.into(), a.len(), |index| registers.get(a[index]));
        self.multiplier.b.read_fragment(product.b, 8, b.len(), |index| registers.get(b[index]));
        if at.results != c {
            let mut rows = [Row::splat(0); 4];
            rows.iter_mut().zip(c).for_each(|(row, &reg)| *row = *registers.get(reg));
            at.results.iter().zip(&rows).for_each(|(&reg, row)| *registers.get_mut(reg) = *row);
        }
        let core = self.setup.tensor_core(Instruction::MmaSync, product);
        self.multiplier.run(product, &mut registers.rows, at.results, true, core.as_ref());
    }
}

/// Each value takes two rows. A lane holds one `k` in four of each factor.
fn multiply_f64(a: &[Row], b: &[Row], d: &mut [Row]) {
    let value = |rows: &[Row], index: usize, lane: usize| {
        f64::from_bits(
            u64::from(rows[2 * index][lane]) | u64::from(rows[2 * index + 1][lane]) << 32,
        )
    };
    let halves = d.len() / 4;
    for (index, lane) in (0..d.len() / 2).flat_map(|index| (0..32).map(move |lane| (index, lane))) {
        let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
        let sum = (0..2 * b.len()).fold(value(d, index, lane), |sum, k| {
            value(a, k / 4 * halves + index / 2, 4 * row + k % 4)
                .mul_add(value(b, k / 4, 4 * column + k % 4), sum)
        });
        (d[2 * index][lane], d[2 * index + 1][lane]) =
            (sum.to_bits() as u32, (sum.to_bits() >> 32) as u32);
    }
}
