//! Where a bulk copy's bytes are, in global and in shared memory.

use crate::address::swizzle;
use crate::math::simd;
use crate::shadow::{Run, merge_runs};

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
}

impl Region {
    pub fn global_runs(&self) -> Vec<Run> {
        merge_runs(self.pieces.iter().map(|piece| Run::new(piece.global, piece.length)))
    }

    /// Each stretch of a piece that the swizzle keeps together: where it is, and where in the piece.
    fn stretches(&self, piece: Piece) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let (span, step) = (self.span, if self.span == 16 { piece.length.max(1) } else { 16 });
        (0..piece.length).step_by(step as usize).map(move |at| {
            (
                swizzle(piece.shared + at, span) as usize,
                at as usize..(at + step).min(piece.length) as usize,
            )
        })
    }

    pub fn shared_runs(&self) -> Vec<Run> {
        if self.pieces.iter().all(|piece| self.span == 16 || piece.length == self.span) {
            return merge_runs(
                self.pieces.iter().map(|piece| Run::new(piece.shared, piece.length)),
            );
        }
        let stretches = self.pieces.iter().flat_map(|&piece| self.stretches(piece));
        merge_runs(stretches.map(|(start, part)| Run::new(start as u64, part.len() as u64)))
    }

    pub fn load(&self, global: &[u8], shared: &mut [u8]) {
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
                    chunks[swizzle(piece.shared + 16 * index, self.span) as usize / 16] = *chunk;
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
        for (start, part) in self.pieces.iter().flat_map(|&piece| self.stretches(piece)) {
            match shared[start..start + part.len()].as_array::<16>() {
                Some(chunk) => data.extend_from_slice(chunk),
                None => data.extend_from_slice(&shared[start..start + part.len()]),
            }
        }
    }
}
