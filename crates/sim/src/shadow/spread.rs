//! Which lane touches which bytes in a warp's access, `ldmatrix` and `stmatrix` included.

use super::{Run, merge_runs};
use crate::lanes::{self, Mask, Row};
use crate::simd;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Each lane has the bytes at its own address.
    Lanes,
    /// Each address is a row of an 8 by 8 matrix, which four lanes share.
    Matrix,
    Transposed,
    /// Each address is a row of 16 elements that fill the width, which four lanes share.
    Packed,
    /// Likewise, with each four rows' elements `i` and `i + 8` in one lane.
    PackedTransposed,
    /// Likewise, with two rows in a lane.
    BytesTransposed,
}

/// How an access's bytes lie over its lanes, from its lowest address.
pub struct Spread {
    /// Zero for the lanes that give no address.
    pub offsets: Row,
    pub lanes: Mask,
    pub width: u32,
    shape: Shape,
    pub runs: Vec<Run>,
    /// No two addresses are the same.
    pub is_exclusive: bool,
    /// The lanes follow each other in memory.
    pub is_contiguous: bool,
}

impl PartialEq for Spread {
    fn eq(&self, other: &Spread) -> bool {
        self.is(&other.offsets, other.lanes, other.width, other.shape)
    }
}

impl Spread {
    #[inline(always)]
    fn is(&self, offsets: &Row, lanes: Mask, width: u32, shape: Shape) -> bool {
        let differences = (0..32).fold(0, |all, lane| all | (self.offsets[lane] ^ offsets[lane]));
        (self.lanes, self.width, self.shape, differences) == (lanes, width, shape, 0)
    }

    /// A copy that is good only for telling lanes, which is all that a history needs.
    pub fn without_runs(&self) -> Spread {
        Spread { runs: Vec::new(), ..*self }
    }

    pub fn granule(&self) -> u64 {
        match self.shape {
            Shape::Lanes => self.width.into(),
            Shape::Matrix => 4,
            Shape::Transposed => 2,
            Shape::Packed | Shape::PackedTransposed | Shape::BytesTransposed => 1,
        }
    }

    /// The lanes whose address covers `offset`.
    pub fn addressing(&self, offset: u64) -> Mask {
        let Ok(offset) = u32::try_from(offset) else { return 0 };
        self.lanes
            & simd::widest(
                #[inline(always)]
                || lanes::mask_where(|lane| offset.wrapping_sub(self.offsets[lane]) < self.width),
            )
    }

    /// The lanes whose registers hold the byte at `offset`.
    pub fn lanes_at(&self, offset: u64) -> Mask {
        let (addressing, column) = (self.addressing(offset), offset as usize % 16 / 2);
        let owners = |owner: &dyn Fn(usize) -> usize| {
            lanes::each(addressing).fold(0, |all, row| all | 1 << owner(row % 8))
        };
        // A byte can have bits of two elements.
        let element_owners = |owner: &dyn Fn(usize, usize) -> usize| {
            let elements =
                [0, 7].map(|bit| (offset as usize % 16 * 8 + bit) * 2 / self.width as usize);
            let of_row = |row| elements.iter().fold(0, |all, &it| all | 1 << owner(row, it));
            lanes::each(addressing).fold(0, |all, row| all | of_row(row))
        };
        match self.shape {
            Shape::Lanes => addressing,
            Shape::Matrix => owners(&|row| 4 * row + column / 2),
            Shape::Transposed => owners(&|row| 4 * column + row / 2),
            Shape::Packed => element_owners(&|row, element| row % 8 * 4 + element / 4),
            Shape::PackedTransposed => {
                element_owners(&|row, element| element % 8 * 4 + row % 16 / 4)
            }
            Shape::BytesTransposed => element_owners(&|row, element| element % 8 * 4 + row % 8 / 2),
        }
    }
}

/// The spreads seen lately. A kernel uses the same few again and again.
pub struct Spreads(Vec<Option<Arc<Spread>>>);

impl Default for Spreads {
    fn default() -> Spreads {
        Spreads(vec![None; 512])
    }
}

impl Spreads {
    #[inline(always)]
    pub fn get(&mut self, offsets: Row, lanes: Mask, width: u32, shape: Shape) -> Arc<Spread> {
        let mut hash = lanes ^ width << 8 ^ shape as u32;
        for (lane, offset) in (0u32..).zip(offsets.0) {
            hash = hash.wrapping_add(
                offset.wrapping_mul(0x9E37_79B9u32.wrapping_mul(lane * lane * lane + 1)),
            );
        }
        let slot = &mut self.0[((hash ^ hash >> 15).wrapping_mul(0x85EB_CA6B) >> 23) as usize];
        match slot {
            Some(it) if it.is(&offsets, lanes, width, shape) => it.clone(),
            _ => slot.insert(build(offsets, lanes, width, shape)).clone(),
        }
    }
}

#[cold]
fn build(offsets: Row, lanes: Mask, width: u32, shape: Shape) -> Arc<Spread> {
    let runs = merge_runs(lanes::each(lanes).map(|lane| Run::new(offsets[lane], width)));
    let bytes: u64 = runs.iter().map(|run| run.length).sum();
    let is_exclusive = bytes == u64::from(lanes.count_ones() * width);
    let is_contiguous =
        (0..32).all(|lane| offsets[lane] == lane as u32 * width) && lanes == lanes::ALL;
    Arc::new(Spread { offsets, lanes, width, shape, runs, is_exclusive, is_contiguous })
}
