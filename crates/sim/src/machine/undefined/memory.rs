//! Moves marks between registers and memories.

use super::state::{DEFINED, Follower, MarkRow, Swap, cell};
use crate::lanes::{self, Registers};
use crate::machine::locate::Located;
use crate::machine::parts::delivery::Source;
use crate::machine::shapes::region::Region;
use crate::machine::step::At;
use crate::marks::{Cause, Mark, Word};
use crate::math::combine::Combine;
use crate::program::{MatrixForm, Transfer};
use crate::ptx::Ty;
use crate::words::Place;
use std::array::from_fn;

/// The marks of the bytes that a lane stores from `rows`.
fn packed(rows: &[MarkRow], ty: Ty, lane: usize) -> Vec<Mark> {
    rows.iter().flat_map(|row| &row[lane][..ty.bytes().min(4) as usize]).copied().collect()
}

/// Where a byte of a lane's register is in a matrix of `ldmatrix` or `stmatrix`: the row whose address
/// some lane gives, and its first and last bytes there.
fn matrix_byte(form: MatrixForm, register: usize, lane: usize, byte: usize) -> (usize, [usize; 2]) {
    let (group, along) = (lane / 4, lane % 4 * 4 + byte);
    let field = |bits: u8, at: usize| {
        [at * usize::from(bits), (at + 1) * usize::from(bits) - 1].map(|bit| bit / 8)
    };
    match form {
        MatrixForm::Halves { transpose: false } => (8 * register + group, [along; 2]),
        MatrixForm::Halves { transpose: true } => {
            (8 * register + along / 2, [2 * group + byte % 2; 2])
        }
        MatrixForm::Packed(bits) => (8 * register + group, field(bits, along)),
        MatrixForm::PackedTransposed(bits) => {
            (register / 2 * 16 + along, field(bits, register % 2 * 8 + group))
        }
        MatrixForm::BytesTransposed => {
            (8 * register + lane % 4 * 2 + byte % 2, [group + byte / 2 * 8; 2])
        }
    }
}

impl Follower<'_> {
    fn sources_from(&self, at: At, first: usize) -> Vec<MarkRow> {
        (first..at.sources.len()).map(|index| self.source(at, index)).collect()
    }

    /// Gives one lane's results the marks of the bytes that it has loaded.
    fn receive(&mut self, at: At, ty: Ty, marks: &[Mark]) {
        let (size, picked) = (ty.bytes().min(4) as usize, self.picked[lanes::first(at.lanes)]);
        for (index, bytes) in marks.chunks(size).take(at.results.len()).enumerate() {
            let top = bytes[size - 1];
            let sign = top.with_bits(if ty.is_signed() && top.bits() >= 0x80 { 0xFF } else { 0 });
            self.set(at, index, |_| from_fn(|byte| picked.or(*bytes.get(byte).unwrap_or(&sign))));
        }
    }

    pub fn load(&mut self, at: At, located: &Located, transfer: Transfer) {
        let mut marks = vec![Mark::DEFINED; transfer.width() as usize];
        for lane in lanes::each(located.lanes) {
            self.read(at.lane(lane), located.place, located.start(lane), &mut marks);
            self.receive(at.lane(lane), transfer.ty, &marks);
        }
    }

    /// After a suspected load. Even a copy of what these lanes have got is a fault.
    pub fn distrust_results(&mut self, at: At) {
        let mark = self.originate(at, Cause::Race).computed();
        (0..at.results.len()).for_each(|index| self.set(at, index, |_| [mark; 4]));
    }

    pub fn store(&mut self, at: At, located: &Located, ty: Ty) {
        let rows = self.sources_from(at, 2);
        for lane in lanes::each(located.lanes) {
            self.write(at.lane(lane), located.place, located.start(lane), &packed(&rows, ty, lane));
        }
    }

    pub fn atomic(
        &mut self,
        at: At,
        located: &Located,
        transfer: Transfer,
        combine: Combine,
        registers: &Registers,
    ) {
        let (rows, ty) = (self.sources_from(at, 2), transfer.ty);
        for lane in lanes::each(located.lanes) {
            let (at, start, operand) =
                (at.lane(lane), located.start(lane), packed(&rows, ty, lane));
            let mut old = vec![Mark::DEFINED; transfer.width() as usize];
            self.read(at, located.place, start, &mut old);
            self.receive(at, ty, &old);
            let (first, second) = operand.split_at(old.len());
            let value =
                |byte: usize| registers.get(at.sources[2 + byte / 4])[lane].to_le_bytes()[byte % 4];
            // A loop that retries comes to the same end, whatever it finds.
            let is_sure = self.cx.setup.program.retrying.contains(&at.pc)
                || !Mark::any(old.iter().chain(first)).is_undefined();
            let new = match combine {
                Combine::Exchange => first.to_vec(),
                Combine::CompareAndSwap if is_sure => {
                    let expected = (0..old.len()).map(value).collect();
                    let (place, marks) = (located.place, second.to_vec());
                    self.swaps.push(Swap { warp: at.warp, lane, place, start, expected, marks });
                    continue;
                }
                Combine::And | Combine::Or | Combine::Xor => {
                    let kept = |byte: usize| match combine {
                        Combine::And => value(byte),
                        Combine::Or => !value(byte),
                        _ => 0xFF,
                    };
                    let each = old.iter().zip(first).enumerate();
                    each.map(|(byte, (old, &new))| {
                        old.with_bits(old.bits() & kept(byte)).or(new).computed()
                    })
                    .collect()
                }
                Combine::CompareAndSwap => {
                    vec![Mark::any(old.iter().chain(&operand)).computed(); old.len()]
                }
                _ => combined(&old, first, ty),
            };
            self.write(at, located.place, start, &new);
        }
    }

    /// An atomic has given its lanes their `old` bytes, so it is known which of them have swapped.
    pub fn finish_swaps(&mut self, at: At, old: &[u8]) {
        let is_own = |it: &mut Swap| it.warp == at.warp && lanes::has(at.lanes, it.lane);
        for swap in self.swaps.extract_if(.., is_own).collect::<Vec<_>>() {
            if old[swap.lane * swap.expected.len()..].starts_with(&swap.expected) {
                self.write(at, swap.place, swap.start, &swap.marks);
            }
        }
    }

    /// Writes `marks`, or combines them with what is there.
    fn put(
        &mut self,
        at: At,
        place: Place,
        start: usize,
        marks: &[Mark],
        reduce: Option<(Combine, Ty)>,
    ) {
        let Some((_, ty)) = reduce else { return self.write(at, place, start, marks) };
        let mut old = marks.to_vec();
        self.read(at, place, start, &mut old);
        self.write(at, place, start, &combined(&old, marks, ty));
    }

    /// Of the bytes with which a copy fills what lies outside its source.
    fn padding(&self, at: At) -> Mark {
        match self.cx.setup.program.reasons.contains_key(&at.pc) {
            true => self.originate(at, Cause::Declared),
            false => Mark::DEFINED,
        }
    }

    pub fn copy_async(&mut self, at: At, to: &Located, size: u32, registers: &Registers) {
        let padding = self.padding(at);
        for lane in lanes::each(at.lanes) {
            let (mut marks, length) =
                (vec![padding; size as usize], registers.get(at.sources[4])[lane]);
            let source = self.cx.setup.array_at(at.pc, registers.wide(&at.sources[2..], lane));
            if let Some((array, start @ 0..)) = source {
                self.read(
                    at.lane(lane),
                    Place::Array(array),
                    start as usize,
                    &mut marks[..length as usize],
                );
            }
            self.write(at, to.place, to.start(lane), &marks);
        }
    }

    pub fn copy_out(&mut self, at: At, region: &Region, reduce: Option<(Combine, Ty)>) {
        for (shared, global) in region.stretches_in_both() {
            let mut marks = vec![Mark::DEFINED; global.len()];
            self.read(at, Place::Shared(at.block), shared, &mut marks);
            self.put(at, Place::Array(region.array), global.start, &marks, reduce);
        }
    }

    /// A copy of `size` bytes to `start`, in the block of this `rank`.
    pub fn copy_in(
        &mut self,
        at: At,
        source: &Source,
        rank: usize,
        (start, size): (u32, u32),
        reduce: Option<(Combine, Ty)>,
    ) {
        let (place, mut marks) = (Place::Shared(rank), vec![Mark::DEFINED; size as usize]);
        match source {
            Source::Global(region) => {
                let padding = self.padding(at);
                for run in region.filled_runs(start, size) {
                    self.fill(at, place, run.start as usize..run.end() as usize, padding);
                }
                for (shared, global) in region.stretches_in_both() {
                    let marks = &mut marks[..global.len()];
                    self.read(at, Place::Array(region.array), global.start, marks);
                    self.write(at, place, shared, marks);
                }
                return;
            }
            &Source::Shared(from) => {
                self.read(at, Place::Shared(at.block), from as usize, &mut marks)
            }
            // `st.async` and `red.async` have words, after two addresses.
            Source::Bytes(_) => {
                marks = packed(&self.sources_from(at, 4), Ty::B32, lanes::first(at.lanes))
            }
        }
        self.put(at, place, start as usize, &marks, reduce);
    }

    pub fn load_matrix(&mut self, at: At, rows: &Located, form: MatrixForm) {
        let size = match form {
            MatrixForm::Packed(bits) | MatrixForm::PackedTransposed(bits) => 2 * usize::from(bits),
            _ => 16,
        };
        let mut marks = [[Mark::DEFINED; 16]; 32];
        for row in lanes::each(rows.lanes) {
            self.read(at, rows.place, rows.start(row), &mut marks[row][..size]);
        }
        for register in 0..at.results.len() {
            self.set(at, register, |lane| {
                from_fn(|byte| match matrix_byte(form, register, lane, byte) {
                    (row, [first, _]) if size == 16 => marks[row][first],
                    (row, [first, last]) => Mark::any(&marks[row][first..=last]),
                })
            });
        }
    }

    pub fn store_matrix(&mut self, at: At, rows: &Located, form: MatrixForm) {
        let mut marks = [[Mark::DEFINED; 16]; 32];
        for (register, words) in self.sources_from(at, 2).iter().enumerate() {
            for (lane, byte) in (0..128).map(|index| (index / 4, index % 4)) {
                let (row, [place, _]) = matrix_byte(form, register, lane, byte);
                marks[row][place] = words[lane][byte];
            }
        }
        lanes::each(rows.lanes)
            .for_each(|row| self.write(at, rows.place, rows.start(row), &marks[row]));
    }

    pub fn transpose_matrix(&mut self, at: At) {
        let (words, form) = (self.source(at, 0), MatrixForm::Halves { transpose: true });
        self.set(at, 0, |lane| {
            from_fn(|byte| {
                let (row, [place, _]) = matrix_byte(form, 0, lane, byte);
                words[4 * row + place / 4][place % 4]
            })
        });
    }

    /// `tcgen05.ld` or `tcgen05.st`. `place` gives the lane and the column of each lane's register. A
    /// packed one has the low halves of two columns.
    pub fn move_fragment(
        &mut self,
        at: At,
        is_packed: bool,
        place: impl Fn(usize, usize) -> (u32, u32),
    ) {
        let memory = Place::Tensor(at.block);
        let parts = |lane: usize, register: usize| {
            let (lane, column) = place(lane, register);
            let parts = if is_packed { &[0..2, 2..4][..] } else { std::slice::from_ref(&(0..4)) };
            (column..).zip(parts).map(move |(column, part)| (cell(lane, column), part.clone()))
        };
        for register in 0..at.results.len() {
            let mut row = DEFINED;
            for (lane, word) in row.iter_mut().enumerate() {
                parts(lane, register)
                    .for_each(|(start, part)| self.read(at, memory, start, &mut word[part]));
            }
            self.set(at, register, |lane| row[lane]);
        }
        for (register, row) in self.sources_from(at, 1).iter().enumerate() {
            for (lane, (start, part)) in
                (0..32).flat_map(|lane| parts(lane, register).map(move |it| (lane, it)))
            {
                let mut word = Word::default();
                word[..part.len()].copy_from_slice(&row[lane][part]);
                self.copied.remove(&(at.block, start));
                self.write(at, memory, start, &word);
            }
        }
    }
}

/// Of arithmetic on each element of type `ty`.
fn combined(old: &[Mark], new: &[Mark], ty: Ty) -> Vec<Mark> {
    let size = ty.element().bytes() as usize;
    let each = old.chunks(size).zip(new.chunks(size));
    each.flat_map(|(old, new)| {
        old.iter().map(|_| Mark::any(old.iter().chain(new.iter())).computed())
    })
    .collect()
}
