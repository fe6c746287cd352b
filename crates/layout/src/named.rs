//! Register layouts that a kernel declares.

use crate::{Coords, LANE_BITS, LaneBases, RegisterLayout, along, coords};
use std::fmt;

/// Which lane of a warpgroup holds which elements of a tile.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum NamedLayout {
    /// As a tensor-core accumulator: [`RegisterLayout::wgmma`].
    Wgmma,
    /// The transpose of that.
    WgmmaTransposed,
    /// A vector with an element for each row of an accumulator, in the lanes that hold that row.
    WgmmaRow,
    /// A vector with an element for each column of an accumulator.
    WgmmaColumn,
    /// Each lane has this many neighbours along the last axis, and the next lane has the next ones.
    /// The lanes go on along earlier axes once what is left of an axis is odd.
    Strided(u32),
    /// Every lane holds every element.
    Replicated,
    /// What each of the seven bits of a lane's number adds to a position: nothing, or a power of
    /// two along one axis.
    Lanes(Vec<Coords>),
}

impl NamedLayout {
    /// The layouts that are only a name.
    pub const PLAIN: [NamedLayout; 5] = {
        use NamedLayout::*;
        [Wgmma, WgmmaTransposed, WgmmaRow, WgmmaColumn, Replicated]
    };

    /// The layout for a tile of `shape`, or why there is none. It may need padding.
    pub fn resolve(&self, shape: &[u32]) -> Result<RegisterLayout, String> {
        let of_wgmma = |axes: &[Option<usize>]| RegisterLayout::wgmma([64, 8]).mapped(shape, axes);
        let problem = match (self, shape) {
            (NamedLayout::Wgmma, &[rows, columns]) => {
                return Ok(RegisterLayout::wgmma([rows, columns]));
            }
            (NamedLayout::WgmmaTransposed, [_, _]) => return Ok(of_wgmma(&[Some(1), Some(0)])),
            (NamedLayout::WgmmaRow, [_]) => return Ok(of_wgmma(&[Some(0)])),
            (NamedLayout::WgmmaColumn, [_]) => return Ok(of_wgmma(&[Some(1)])),
            (NamedLayout::Wgmma | NamedLayout::WgmmaTransposed, _) => "it is for two axes",
            (NamedLayout::WgmmaRow | NamedLayout::WgmmaColumn, _) => "it is for one axis",
            (NamedLayout::Replicated, _) => {
                let lanes = std::array::from_fn(|_| coords![0; shape.len()]);
                return Ok(RegisterLayout::of_lanes(shape, lanes));
            }
            (NamedLayout::Strided(vector), _) => match strided(shape, *vector) {
                Some(lanes) => return Ok(RegisterLayout::of_lanes(shape, lanes)),
                None => "128 vectors of a power of two must divide the tile, along its last axis",
            },
            (NamedLayout::Lanes(bases), _) => match checked(shape, bases) {
                Some(lanes) => return Ok(RegisterLayout::of_lanes(shape, lanes)),
                None => {
                    "it needs 7 positions in the tile, each 0 or a power of two along one axis, \
                     and no such power twice"
                }
            },
        };
        Err(format!("`{self}` doesn't apply to {shape:?}: {problem}"))
    }
}

fn strided(shape: &[u32], vector: u32) -> Option<LaneBases> {
    if !vector.is_power_of_two() || !shape.last()?.is_multiple_of(vector) {
        return None;
    }
    let bits_of = |axis: usize| {
        let first = if axis + 1 == shape.len() { vector.ilog2() } else { 0 };
        (first..shape[axis].trailing_zeros()).map(move |bit| along(shape.len(), axis, 1 << bit))
    };
    (0..shape.len()).rev().flat_map(bits_of).take(LANE_BITS).collect::<Vec<_>>().try_into().ok()
}

fn checked(shape: &[u32], bases: &[Coords]) -> Option<LaneBases> {
    let is_sound = |(bit, basis): (usize, &Coords)| {
        let ones: u32 = basis.iter().map(|at| at.count_ones()).sum();
        basis.len() == shape.len()
            && basis.iter().zip(shape).all(|(at, size)| at < size)
            && (ones == 0 || ones == 1 && !bases[..bit].contains(basis))
    };
    bases.iter().enumerate().all(is_sound).then(|| bases.to_vec().try_into().ok())?
}

impl fmt::Display for NamedLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NamedLayout::Wgmma => f.write_str("wgmma"),
            NamedLayout::WgmmaTransposed => f.write_str("wgmma_transposed"),
            NamedLayout::WgmmaRow => f.write_str("wgmma_row"),
            NamedLayout::WgmmaColumn => f.write_str("wgmma_column"),
            NamedLayout::Strided(vector) => write!(f, "strided {vector}"),
            NamedLayout::Replicated => f.write_str("replicated"),
            NamedLayout::Lanes(bases) => write!(f, "lanes {bases:?}"),
        }
    }
}
