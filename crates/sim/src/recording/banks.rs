//! Shared memory's bank conflicts.
//!
//! There are 32 banks, each 4 bytes wide, so one pass serves 128 bytes. A warp's access is cut into
//! groups of consecutive lanes that ask for that much: 32 lanes of up to 4 bytes, 16 of 8, or 8 of
//! 16. A group takes as many passes as its busiest bank has different words to serve.

use crate::lanes::{self, ALL, Mask, Row};
use crate::profile::Banks;

const BANKS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SharedAccess {
    /// Its groups are twice as large if its lanes read in pairs.
    Load,
    /// Stores, `cp.async`, and the rows of `ldmatrix` and `stmatrix`.
    Plain,
    /// Lanes that name one word take a pass each.
    Atomic,
}

/// Each of `lanes` accesses `width` aligned bytes at `base` plus its offset.
pub fn wavefronts(
    access: SharedAccess,
    base: u64,
    offsets: &Row,
    lanes: Mask,
    width: u32,
) -> Banks {
    let words = (width as usize).div_ceil(4);
    let is_paired = |distance: usize| {
        let agrees = |lane: usize| offsets[lane] == offsets[lane ^ distance];
        lanes::each(lanes).all(|lane| !lanes::has(lanes, lane ^ distance) || agrees(lane))
    };
    let is_packed = access == SharedAccess::Load && words > 1 && (is_paired(1) || is_paired(2));
    let size = (BANKS / words) << usize::from(is_packed);
    let mut total = Banks::default();
    for first in (0..32).step_by(size) {
        // Accesses are aligned, so two that share any bank share their first.
        let (mut served, mut count, mut passes) = ([0; 32], 0, [0; BANKS]);
        for lane in lanes::each(lanes & (ALL >> (32 - size)) << first) {
            let word = (base as u32 + offsets[lane]) / 4;
            if access == SharedAccess::Atomic || !served[..count].contains(&word) {
                (served[count], count) = (word, count + 1);
                passes[word as usize % BANKS] += 1;
            }
        }
        total +=
            Banks { wavefronts: passes.into_iter().fold(0, u64::max), ideal: (count > 0).into() };
    }
    total
}
