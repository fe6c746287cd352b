//! Where a bulk copy's bytes are, in global and in shared memory.

use crate::address::swizzle;
use crate::lanes::POISON_BYTE;
use crate::shadow::{Run, merge_runs};
use crate::simd;
use smallvec::{SmallVec, smallvec};
use smalti_launch::Format;

/// The manual doesn't give the bits of its "OOB-NaN". GPUs are reported to repeat these, which make
/// a NaN of every float type.
const NAN_FILL: [u8; 2] = 0x7FF7_u16.to_le_bytes();

/// Bytes that are adjacent in global memory, and in shared memory but for the swizzle.
#[derive(Clone, Copy)]
pub struct Piece {
    pub shared: u32,
    pub length: u32,
    pub global: u64,
}

/// The part of an array that a bulk copy moves.
pub struct Region {
    pub array: usize,
    pub pieces: Vec<Piece>,
    /// Of the swizzle, which is 16 for none.
    pub span: u32,
    pub tile: Tile,
}

/// What else a tensor map says about a box in shared memory.
#[derive(Clone, Copy)]
pub struct Tile {
    pub format: Format,
    /// The bytes that the swizzle keeps together.
    pub atom: u32,
    pub nan_fill: bool,
    /// The bytes of a row, if they are fewer than the swizzle's span. The rest of it is left alone.
    pub narrow_row: Option<u32>,
}

impl Tile {
    pub const PLAIN: Tile =
        Tile { format: Format::Plain, atom: 16, nan_fill: false, narrow_row: None };
}

impl Region {
    pub fn global_runs(&self) -> Vec<Run> {
        merge_runs(self.pieces.iter().map(|piece| Run::new(piece.global, piece.length)))
    }

    #[inline(always)]
    fn swizzled(&self, address: u32) -> usize {
        swizzle(address, self.span, self.tile.atom) as usize
    }

    /// Each stretch of a piece that the swizzle keeps together: where it is, and where in the piece.
    fn stretches(&self, piece: Piece) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let step = if self.span == 16 { piece.length.max(1) } else { 16 };
        (0..piece.length).step_by(step as usize).map(move |at| {
            (self.swizzled(piece.shared + at), at as usize..(at + step).min(piece.length) as usize)
        })
    }

    /// Each stretch: where it starts in shared memory, and its bytes in the array.
    pub fn stretches_in_both(&self) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        self.pieces.iter().flat_map(|&piece| {
            let global = piece.global as usize;
            self.stretches(piece)
                .map(move |(start, part)| (start, global + part.start..global + part.end))
        })
    }

    /// What a store reads.
    pub fn shared_runs(&self) -> Vec<Run> {
        if self.tile.format.is_padded() {
            return self.chunk_runs(self.pieces.iter().map(|piece| piece.shared));
        }
        if self.pieces.iter().all(|piece| self.span == 16 || piece.length == self.span) {
            return merge_runs(
                self.pieces.iter().map(|piece| Run::new(piece.shared, piece.length)),
            );
        }
        let stretches = self.pieces.iter().flat_map(|&piece| self.stretches(piece));
        merge_runs(stretches.map(|(start, part)| Run::new(start as u64, part.len() as u64)))
    }

    fn chunk_runs(&self, chunks: impl Iterator<Item = u32>) -> Vec<Run> {
        merge_runs(chunks.map(|chunk| Run::new(self.swizzled(chunk) as u64, 16u32)))
    }

    /// What a load writes, of the `size` bytes at `start` that its box takes.
    pub fn filled_runs(&self, start: u32, size: u32) -> SmallVec<[Run; 1]> {
        let Some(row) = self.tile.narrow_row else { return smallvec![Run::new(start, size)] };
        let chunks = (0..size).step_by(16).filter(|offset| offset % self.span < row);
        self.chunk_runs(chunks.map(|offset| start + offset)).into()
    }

    /// What a load of a box that takes `size` bytes counts on its barrier: values, and no gaps.
    pub fn counted_bytes(&self, size: u32) -> u32 {
        match (self.tile.narrow_row, self.tile.format.packed_bits()) {
            (Some(row), _) => size / self.span * row,
            (_, Some(bits)) if self.tile.format.is_padded() => size / 8 * bits,
            _ => size,
        }
    }

    /// Loads a box that takes `size` bytes at `start`.
    pub fn load(&self, global: &[u8], shared: &mut [u8], start: u32, size: u32) {
        if self.pieces.iter().map(|piece| piece.length).sum::<u32>() != self.counted_bytes(size) {
            let fill = if self.tile.nan_fill { NAN_FILL } else { [0; 2] };
            for run in self.filled_runs(start, size) {
                shared[run.start as usize..run.end() as usize].as_chunks_mut().0.fill(fill);
            }
        }
        self.copy_in(global, shared);
        if self.tile.format == Format::Tf32 {
            for (start, part) in self.pieces.iter().flat_map(|&piece| self.stretches(piece)) {
                for word in shared[start..][..part.len()].as_chunks_mut().0 {
                    *word = round_to_tf32(u32::from_le_bytes(*word)).to_le_bytes();
                }
            }
        } else if self.tile.format.is_padded() {
            // The manual calls the gaps uninitialised.
            let chunks = shared[start as usize..][..size as usize].chunks_mut(16);
            chunks.for_each(|chunk| chunk[self.counted_bytes(16) as usize..].fill(POISON_BYTE));
        }
    }

    fn copy_in(&self, global: &[u8], shared: &mut [u8]) {
        let source = |piece: &Piece| &global[piece.global as usize..][..piece.length as usize];
        // Rows are far apart, so the host doesn't foresee them.
        const AHEAD: usize = 12;
        self.pieces.iter().take(AHEAD).for_each(|piece| simd::prefetch(source(piece)));
        for (index, &piece) in self.pieces.iter().enumerate() {
            simd::prefetch(self.pieces.get(index + AHEAD).map_or(&[], source));
            let from = source(&piece);
            if self.span > 16 && piece.length.is_multiple_of(16) {
                let chunks = shared.as_chunks_mut::<16>().0;
                for (index, chunk) in (0..).zip(from.as_chunks().0) {
                    chunks[self.swizzled(piece.shared + 16 * index) / 16] = *chunk;
                }
                continue;
            }
            for (start, part) in self.stretches(piece) {
                shared[start..start + part.len()].copy_from_slice(&from[part]);
            }
        }
    }

    /// Appends each piece's bytes to `data`.
    pub fn gather(&self, shared: &[u8], data: &mut Vec<u8>) {
        if self.tile.format == Format::B6x16P32 {
            // On the way out, each value has the low six bits of a byte.
            for piece in &self.pieces {
                let values = shared[self.swizzled(piece.shared)..][..16].iter().rev();
                let packed = values.fold(0, |all: u128, &byte| all << 6 | u128::from(byte & 63));
                data.extend_from_slice(&packed.to_le_bytes()[..12]);
            }
            return;
        }
        for (start, part) in self.pieces.iter().flat_map(|&piece| self.stretches(piece)) {
            match shared[start..start + part.len()].as_array::<16>() {
                Some(chunk) => data.extend_from_slice(chunk),
                None => data.extend_from_slice(&shared[start..start + part.len()]),
            }
        }
    }
}

/// To nearest, with ties to even.
fn round_to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    if f32::from_bits(bits).is_nan() {
        return i32::MAX as u32 & !DROPPED;
    }
    (bits + DROPPED / 2 + (bits >> 13 & 1)) & !DROPPED
}
