//! Marks through matrix products: an element of D is computed from its row of A and its column of B.

use super::state::{Follower, MarkRow, cell};
use crate::lanes::{self, Reg, Registers, Row};
use crate::machine::parts::footprints::Footprint;
use crate::machine::parts::queues::WgmmaA;
use crate::machine::parts::tensor_job::{FactorA, Mma};
use crate::machine::step::At;
use crate::marks::{Mark, Word, bits_of};
use crate::math::sparsity;
use crate::program::{CopySpread, Product};
use crate::ptx::Ty;
use crate::words::Place;
use std::array::from_fn;

impl Follower<'_> {
    /// For each of a fragment's `8 * tiles` rows or columns. An element takes `span` registers.
    fn lines_in_registers(&self, at: At, regs: &[Reg], tiles: usize, span: usize) -> Vec<Mark> {
        let mut lines = vec![Mark::DEFINED; 8 * tiles];
        for (index, &reg) in regs.iter().enumerate().filter(|it| !self.is_defined(at.warp, *it.1)) {
            for (line, words) in
                lines[index / span % tiles * 8..].iter_mut().zip(self.get(at, reg).chunks(4))
            {
                *line = line.or(Mark::any(words.as_flattened()));
            }
        }
        lines
    }

    /// For each row or column of a factor in the shared memory of `block`.
    fn lines_in_shared(&mut self, at: At, block: usize, footprint: &Footprint) -> Vec<Mark> {
        let mut lines = vec![Mark::DEFINED; footprint.extent()];
        for (bytes, first, count) in footprint.lines_of_chunks() {
            let mut marks = [Mark::DEFINED; 16];
            let marks = &mut marks[..bytes.len()];
            self.read(at, Place::Shared(block), bytes.start, marks);
            if marks.iter().any(|mark| mark.is_undefined()) {
                for (index, line) in lines.iter_mut().skip(first).take(count).enumerate() {
                    let own =
                        index * marks.len() / count..((index + 1) * marks.len()).div_ceil(count);
                    *line = line.or(Mark::any(&marks[own]));
                }
            }
        }
        lines
    }

    /// Adds what a warp's sparsity metadata gives to the rows of A.
    fn add_metadata(&self, at: At, product: &Product, source: usize, rows: &mut [Mark]) {
        let Some(sparsity) = product.sparsity else { return };
        let marks = self.source(at, source);
        let bits = Row::from_fn(|lane| bits_of(&marks[lane]) as u32);
        for (row, mark) in rows.iter_mut().enumerate() {
            if sparsity::from_fragment(product, sparsity, &bits, row) != 0 {
                *mark = mark.or(Mark::any(marks[row % 8 * 4..][..4].as_flattened()));
            }
        }
    }

    /// Gives the results their marks, as a fragment of elements of type `ty`. `c` may be empty.
    fn accumulate(&mut self, at: At, ty: Ty, [rows, columns]: [&[Mark]; 2], c: &[Reg]) {
        let is_defined = |marks: &[Mark]| !Mark::any(marks).is_undefined();
        if is_defined(rows)
            && is_defined(columns)
            && c.iter().all(|&reg| self.is_defined(at.warp, reg))
        {
            return self.define_results(at);
        }
        let c: Vec<MarkRow> = c.iter().map(|&reg| self.get(at, reg)).collect();
        let (size, halves) = (ty.bytes() as usize, rows.len() / 8);
        // A lane's registers are taken as one string of bytes.
        let element = |lane: usize, index: usize| {
            let (row, tile) = (index / 2 % halves * 8 + lane / 4, index / 2 / halves);
            let old = (index * size..(index + 1) * size)
                .filter_map(|it| Some(&c.get(it / 4)?[lane][it % 4]));
            rows[row].or(columns[8 * tile + lane % 4 * 2 + index % 2]).or(Mark::any(old)).computed()
        };
        for index in 0..at.results.len() {
            self.set(at, index, |lane| from_fn(|byte| element(lane, (4 * index + byte) / size)));
        }
    }

    pub fn mma(
        &mut self,
        at: At,
        product: &Product,
        [a, b, c]: [&[Reg]; 3],
        registers: &Registers,
    ) {
        let span = if product.a == Ty::F64 { 2 } else { 1 };
        let mut rows = self.lines_in_registers(at, a, usize::from(product.m) / 8, span);
        let mut columns = self.lines_in_registers(at, b, 1, span);
        let first = a.len() + b.len() + c.len();
        self.add_metadata(at, product, first, &mut rows);
        if let Some(scaling) = product.scaling {
            let first = first + usize::from(product.sparsity.is_some());
            for (source, lines) in [(first, &mut rows), (first + 2, &mut columns)] {
                let (scales, selectors) =
                    (self.source(at, source), registers.get(at.sources[source + 1])[0] as usize);
                let (holders, chosen) =
                    (lines.len() / 8, Mark::any(self.source(at, source + 1).as_flattened()));
                for (index, line) in lines.iter_mut().enumerate() {
                    let word =
                        &scales[index % 8 * 4 + (holders * (selectors >> 16) + index / 8) % 4];
                    *line = line.or(chosen).or(Mark::any(
                        word.iter().skip(selectors & 0xFFFF).take(scaling.count.into()),
                    ));
                }
            }
        }
        self.accumulate(at, product.d, [&rows, &columns], c);
    }

    pub fn bit_mma(&mut self, at: At, [a, b, c]: [&[Reg]; 3]) {
        let (rows, columns) =
            (self.lines_in_registers(at, a, c.len() / 2, 1), self.lines_in_registers(at, b, 1, 1));
        self.accumulate(at, Ty::S32, [&rows, &columns], c);
    }

    pub fn wgmma(&mut self, at: At, product: &Product, a: &WgmmaA, b: &Footprint, adds: bool) {
        let (c, rest) = at.sources.split_at(at.results.len());
        let mut rows = match a {
            WgmmaA::Registers(_) => self.lines_in_registers(at, &rest[..4], 2, 1),
            WgmmaA::Shared(footprint) => self.lines_in_shared(at, at.block, footprint),
        };
        self.add_metadata(at, product, at.sources.len() - 1, &mut rows);
        let columns = self.lines_in_shared(at, at.block, b);
        self.accumulate(at, product.d, [&rows, &columns], if adds { c } else { &[] });
    }

    pub fn tensor_mma(&mut self, at: At, mma: &Mma) {
        let (product, operands) = (&mma.product, &mma.operands);
        for block in mma.blocks.clone() {
            let memory = Place::Tensor(block);
            let rows = match &mma.a {
                FactorA::Shared(footprint) => self.lines_in_shared(at, block, footprint),
                FactorA::Tensor(_) => Vec::new(),
            };
            for (index, source) in mma.blocks.clone().enumerate() {
                let columns = self.lines_in_shared(at, source, &mma.b);
                let (quarters, first) = mma.place_of_share(index);
                let lanes = quarters.flat_map(|it| {
                    lanes::each(mma.enabled(block, it)).map(move |lane| (32 * it + lane) as u32)
                });
                for lane in lanes {
                    let mut bytes = |(lane, column): (u32, u32), first: u32, count: u8| {
                        let mut marks = Word::default();
                        self.read(
                            at,
                            memory,
                            cell(lane, column) + first as usize,
                            &mut marks[..count.into()],
                        );
                        Mark::any(&marks)
                    };
                    let mut row = match mma.a {
                        FactorA::Shared(_) => rows[mma.row_of_a(lane) as usize],
                        FactorA::Tensor(start) => (start..start + 8)
                            .fold(Mark::DEFINED, |all, column| all.or(bytes((lane, column), 0, 4))),
                    };
                    for (place, first, count) in
                        operands.bytes_of_row(product, lane, mma.lanes.row(lane).unwrap_or(0))
                    {
                        row = row.or(bytes(place, first, count));
                    }
                    let mut results = Vec::with_capacity(columns.len());
                    for (column, &of_b) in (first as u32..).zip(&columns) {
                        let scales = product.scaling.map_or(Mark::DEFINED, |it| {
                            let place = operands.b_scales.place(lane / 32, column - mma.column);
                            bytes(place, operands.b_scales.byte, it.count)
                        });
                        let size = if mma.scale.is_some() { product.d.bytes() as u8 } else { 0 };
                        results.push(
                            row.or(of_b).or(scales).or(bytes((lane, column), 0, size)).computed(),
                        );
                    }
                    for (column, mark) in (first as u32..).zip(results) {
                        self.write(at, memory, cell(lane, column), &[mark; 4]);
                    }
                }
            }
        }
    }

    /// `tcgen05.cp`, of `parts` chunks for each of `rows` rows, whose elements have `bits` bits.
    pub fn copy_to_tensor(
        &mut self,
        at: At,
        block: usize,
        column: u32,
        from: &Footprint,
        spread: CopySpread,
        [rows, parts, bits]: [u32; 3],
    ) {
        let starts: Vec<usize> = from.lines_of_chunks().map(|it| it.0.start).collect();
        for (lane, part) in (0..128).flat_map(|lane| (0..parts).map(move |part| (lane, part))) {
            let (row, bits) = (spread.row(lane, rows), bits as usize);
            let mut chunk = [Mark::DEFINED; 16];
            let start = starts[((row / 8 * parts + part) * 8 + row % 8) as usize];
            self.read(at, Place::Shared(block), start, &mut chunk[..2 * bits.min(8)]);
            if bits < 8 {
                chunk = from_fn(|index| {
                    Mark::any(&chunk[index * bits / 8..((index + 1) * bits).div_ceil(8)])
                });
            }
            for (column, word) in (column + 4 * part..).zip(chunk.chunks(4)) {
                self.write(at, Place::Tensor(block), cell(lane, column), word);
            }
        }
    }
}
