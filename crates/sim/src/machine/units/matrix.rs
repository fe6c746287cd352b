//! `ldmatrix`, `stmatrix` and `movmatrix`.

use super::shared::SharedPort;
use crate::lanes::{ALL, Row};
use crate::machine::locate::Located;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::machine::undefined::Following;
use crate::math::element::bit_field;
use crate::program::{MatrixForm, Space};
use crate::shadow::{Effect, Event, Shape};
use std::array::from_fn;
use std::collections::VecDeque;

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

/// Transposes 16 by 8 bytes, of which a lane has two neighbours in each of two rows 8 apart.
fn transposed_bytes(matrix: &Row) -> Row {
    Row::from_fn(|word| {
        let (column, first_row) = (word / 4, word % 4 * 4);
        let byte =
            |row: usize| matrix[row % 8 * 4 + column / 2].to_le_bytes()[row / 8 * 2 + column % 2];
        u32::from_le_bytes(from_fn(|index| byte(first_row + index)))
    })
}

unit! {
    Matrices {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
        bytes: Vec<u8>,
        following: Following<'s>,
    }
}

impl<'s> Matrices<'_, 's> {
    /// Each of the first `8 * count` lanes gives a row's address.
    fn matrix_rows(&self, at: At, space: Space, count: usize) -> Ran<Located> {
        self.warps.locate_own_shared(At { lanes: ALL >> (32 - 8 * count), ..at }, space, 16)
    }

    fn matrix_event(&mut self, at: At, effect: Effect, rows: &Located, form: MatrixForm) -> Event {
        // Nothing reads the padding after packed elements.
        let (width, shape) = match form {
            MatrixForm::Halves { transpose: false } => (16, Shape::Matrix),
            MatrixForm::Halves { transpose: true } => (16, Shape::Transposed),
            MatrixForm::Packed(bits) => (2 * bits, Shape::Packed),
            MatrixForm::PackedTransposed(bits) => (2 * bits, Shape::PackedTransposed),
            MatrixForm::BytesTransposed => (16, Shape::BytesTransposed),
        };
        let spread = self.warps.spread(rows, width.into(), shape);
        Event { base: rows.base, spread: Some(spread), ..self.warps.event(at, effect) }
    }

    pub fn load_matrix(&mut self, at: At, space: Space, form: MatrixForm) -> Ran {
        let rows = self.matrix_rows(at, space, at.results.len())?;
        self.findings.profile(|recorder| recorder.access(self.warps, at, &rows, 16));
        if self.cx.checks {
            let event = self.matrix_event(at, Effect::Read, &rows, form);
            SharedPort!(self).touch_shared(at.block, &event, &[], None)?;
        }
        self.following.follow(|it| it.load_matrix(at, &rows, form));
        let chunks = self.shared[at.block].bytes[rows.base as usize..].as_chunks::<16>().0;
        let chunk = |row: usize| &chunks[rows.offsets[row] as usize / 16];
        let gather = |bits: u8, place: &dyn Fn(usize, usize) -> (usize, usize)| {
            Row::from_fn(|lane| {
                let places = from_fn(|byte| place(lane, byte));
                u32::from_le_bytes(places.map(|(row, at)| bit_field(chunk(row), bits.into(), at)))
            })
        };
        for (index, &reg) in at.results.iter().enumerate() {
            *self.warps[at.warp].registers.get_mut(reg) = match form {
                MatrixForm::Packed(bits) => {
                    gather(bits, &|lane, byte| (8 * index + lane / 4, lane % 4 * 4 + byte))
                }
                MatrixForm::PackedTransposed(bits) => gather(bits, &|lane, byte| {
                    (index / 2 * 16 + lane % 4 * 4 + byte, index % 2 * 8 + lane / 4)
                }),
                _ => {
                    let mut matrix = Row::splat(0);
                    for (row, words) in matrix.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                        let bytes = chunk(8 * index + row).as_chunks().0;
                        *words = [0, 1, 2, 3].map(|index| u32::from_le_bytes(bytes[index]));
                    }
                    if form == (MatrixForm::Halves { transpose: true }) {
                        transposed(&matrix)
                    } else {
                        matrix
                    }
                }
            };
        }
        Ok(())
    }

    pub fn store_matrix(&mut self, at: At, space: Space, form: MatrixForm) -> Ran {
        let count = at.sources.len() - 2;
        let rows = self.matrix_rows(at, space, count)?;
        self.findings.profile(|recorder| recorder.access(self.warps, at, &rows, 16));
        self.following.follow(|it| it.store_matrix(at, &rows, form));
        self.bytes.resize(512, 0);
        for index in 0..count {
            let matrix = self.warps.source(at, 2 + index);
            let matrix = match form {
                MatrixForm::Halves { transpose: true } => transposed(matrix),
                MatrixForm::BytesTransposed => transposed_bytes(matrix),
                _ => *matrix,
            };
            for (bytes, word) in
                self.bytes[128 * index..].as_chunks_mut().0.iter_mut().zip(matrix.0)
            {
                *bytes = word.to_le_bytes();
            }
        }
        let event = self.matrix_event(at, Effect::Write, &rows, form);
        SharedPort!(self).store_shared(at.block, &event, self.bytes)
    }

    pub fn transpose_matrix(&mut self, at: At) {
        self.following.follow(|it| it.transpose_matrix(at));

        self.warps.set(at, 0, &transposed(self.warps.source(at, 0)));
    }
}
