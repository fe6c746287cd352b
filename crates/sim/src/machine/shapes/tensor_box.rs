//! Which elements a tensor copy moves, and the rules for where it may start.
//!
//! In every mode a box is a list of rows along the innermost dimension, which lie one after another
//! in shared memory. The modes differ in the other coordinates of each row.
//!
//! With im2col a row is one pixel's channels. The copy walks a bounding box as a filter's first tap
//! does: along W, then H, then D, then to the next image. It adds the instruction's offsets, which
//! choose the tap, to each position. Take images of 4 pixels with the corners -1 and -1, and 6 pixels
//! from W = 1. The walk is 1, 2 and then -1, 0, 1, 2 of the next image. With an offset of 2 it reads
//! 3, the fill, and then 1, 2, 3, the fill.

use super::region::{Piece, Tile};
use crate::math::combine::Combine;
use crate::program::{Bulk, Route, Space};
use crate::ptx::Ty;
use crate::target::{Feature, Target};
use crate::tensor_map::Map;
use smalti_launch::Format;

/// One copy's part of a tensor.
pub struct TensorBox<'a> {
    map: &'a Map,
    bulk: Bulk,
    coordinates: &'a [i64],
    /// For im2col, along W, H and D.
    offsets: &'a [i64],
}

pub enum BadBox {
    /// The cause and the fix.
    Invalid(String, &'static str),
    Misaligned {
        start: i64,
        unit: &'static str,
        multiple: i64,
    },
}

type Checked = Result<(), BadBox>;

fn invalid(cause: impl Into<String>, help: &'static str) -> Checked {
    Err(BadBox::Invalid(cause.into(), help))
}

impl<'a> TensorBox<'a> {
    /// `operands` are the instruction's coordinates, and then any offsets.
    pub fn new(
        map: &'a Map,
        bulk: Bulk,
        operands: &'a [i64],
        target: &Target,
    ) -> Result<Self, BadBox> {
        let count = if bulk.im2col { operands.len() / 2 + 1 } else { operands.len() };
        let (coordinates, offsets) = operands.split_at(count);
        let this = TensorBox { map, bulk, coordinates, offsets };
        this.check_mode()?;
        this.check_type(target)?;
        this.check_start()?;
        this.check_corners()?;
        Ok(this)
    }

    fn is_store(&self) -> bool {
        self.bulk.route == Route::SharedToGlobal
    }

    fn check_mode(&self) -> Checked {
        let (map, bulk, help) = (self.map, self.bulk, "make the instruction and the map agree");
        match (bulk.im2col, map.corners.is_some()) {
            (true, false) => return invalid("it is im2col, and is given a tiled tensor map", help),
            (false, true) => {
                return invalid("it is tiled, and is given an im2col tensor map", help);
            }
            _ => {}
        }
        let rank = if bulk.four_rows { 2 } else { self.coordinates.len() };
        if rank != map.rank || (bulk.four_rows && map.box_sizes[1] != 1) {
            let sides = &map.box_sizes[..if bulk.im2col { 2 } else { map.rank }];
            let message = format!(
                "it has rank {rank}, and is given a tensor map of rank {} with box {sides:?}",
                map.rank
            );
            return invalid(message, help);
        }
        Ok(())
    }

    fn check_type(&self, target: &Target) -> Checked {
        let (&Map { ty, format, atom, .. }, bulk) = (self.map, self.bulk);
        // The manual's table for tensors is shorter than the one for atomics.
        let is_listed = |combine: Combine| {
            combine.takes(ty) && !matches!((combine, ty), (Combine::Add, Ty::S64 | Ty::F64))
        };
        if !bulk.reduce.is_none_or(is_listed) {
            let name = Format::NAMES.iter().find(|it| it.1 == format).map_or(ty.name(), |it| it.0);
            let message = format!("it can't reduce elements of type {name}");
            return invalid(message, "change the map's element type");
        }
        if format == Format::B4x16P64 && self.is_store() {
            return invalid("it stores, and a map of b4x16_p64 can only load", "store as b4x16");
        }
        if format.is_padded() && atom == 64 && !self.is_store() {
            let message = "padded values can't be loaded with a swizzle atom of 64 bytes";
            return invalid(message, "use an atom of 16 or 32 bytes");
        }
        if format.packed_bits().is_none() && atom == 16 {
            return Ok(());
        }
        let help = match target.number {
            _ if target.has(Feature::Wgmma) => "compile for sm_100a",
            120.. if bulk.space == Space::SharedCluster => "copy to `.shared::cta`",
            _ => return Ok(()),
        };
        let name = &target.name;
        invalid(format!("on {name}, it takes no packed values or larger swizzle atoms"), help)
    }

    fn check_start(&self) -> Checked {
        let (coordinates, first) = (self.coordinates, self.coordinates[0]);
        if self.is_store() && !self.bulk.four_rows && coordinates.iter().any(|&it| it < 0) {
            let message = format!(
                "it is a store that starts at {coordinates:?}, and can't have a negative coordinate"
            );
            return invalid(message, "only loads may start before the tensor");
        }
        let (start, unit, multiple) = match self.map.format {
            Format::B4x16 => (first, "values", 32),
            Format::B4x16P64 | Format::B6x16P32 => (first, "values", 128),
            _ => (first * i64::from(self.map.ty.bytes()), "bytes", 16),
        };
        if start % multiple != 0 {
            return Err(BadBox::Misaligned { start, unit, multiple });
        }
        Ok(())
    }

    fn check_corners(&self) -> Checked {
        let Some(corners) = self.map.corners else { return Ok(()) };
        let limit = [1 << 16, 1 << 8, 1 << 5][self.offsets.len() - 1];
        for (axis, (&offset, name)) in (1..).zip(self.offsets.iter().zip(["W", "H", "D"])) {
            let ([lower, upper], start) = (corners[axis - 1], self.coordinates[axis]);
            let last = self.map.sizes[axis] as i64 - 1 + upper;
            if self.is_store() && (lower < 0 || upper > 0) {
                let message = format!(
                    "it is a store, and its bounding box leaves the tensor: along {name} it is {lower} to {last}"
                );
                return invalid(message, "store through a map whose corners add no padding");
            }
            if !(lower..=last).contains(&start) {
                let message = format!(
                    "it starts at {name} = {start}, outside its bounding box of {lower} to {last}"
                );
                return invalid(
                    message,
                    "start at the filter's first tap, and choose others with the offsets",
                );
            }
            if offset >= limit {
                let message = format!(
                    "an im2col offset is {offset}, and at this rank the most is {}",
                    limit - 1
                );
                return invalid(
                    message,
                    "keep offsets from 0 up, and put padding in the lower corner",
                );
            }
        }
        Ok(())
    }

    /// How many positions a tiled box has along an axis.
    fn side(&self, axis: usize) -> u32 {
        self.map.box_sizes[axis].div_ceil(self.map.steps[axis])
    }

    pub fn rows(&self) -> u64 {
        match self.bulk {
            Bulk { four_rows: true, .. } => 4,
            Bulk { im2col: true, .. } => self.map.box_sizes[1].into(),
            _ => (1..self.map.rank).map(|axis| u64::from(self.side(axis))).product(),
        }
    }

    pub fn tile(&self) -> Tile {
        let Map { format, atom, nan_fill, span, .. } = *self.map;
        let row = self.map.row_bytes();
        Tile { format, atom, nan_fill, narrow_row: (row < span).then_some(row) }
    }

    /// The bytes from one row to the next in shared memory. A row takes its swizzle's whole span.
    pub fn pitch(&self) -> u32 {
        self.map.row_bytes().max(self.map.span)
    }

    /// Each row's coordinates, but for the innermost.
    fn positions(&self) -> impl Iterator<Item = [i64; 5]> {
        let (map, start) = (self.map, self.coordinates);
        // Along each axis: where the walk starts again, and the last position that it may take.
        let (mut next, mut limits) = ([0; 5], [(0, i64::MAX); 5]);
        for axis in 1..map.rank {
            next[axis] = start[axis];
            limits[axis] = match (map.corners, self.offsets.get(axis - 1)) {
                (Some(corners), Some(offset)) => {
                    let [lower, upper] = corners[axis - 1].map(|corner| corner + offset);
                    next[axis] += offset;
                    (lower, map.sizes[axis] as i64 - 1 + upper)
                }
                (Some(_), None) => continue,
                (None, _) => (start[axis], start[axis] + i64::from(map.box_sizes[axis]) - 1),
            };
        }
        (0..self.rows() as usize).map(move |row| {
            if self.bulk.four_rows {
                return [0, start[1 + row], 0, 0, 0];
            }
            let position = next;
            for axis in 1..map.rank {
                next[axis] += i64::from(map.steps[axis]);
                if next[axis] <= limits[axis].1 {
                    break;
                }
                next[axis] = limits[axis].0;
            }
            position
        })
    }

    /// The parts that lie inside the tensor, which is `base` bytes into its array. The box is at
    /// `start` in shared memory, and fits there.
    pub fn pieces(&self, start: u32, base: u64) -> Vec<Piece> {
        let (map, column) = (self.map, self.coordinates[0]);
        let bytes = |values: i64| values * i64::from(map.bits()) / 8;
        // Every row has the same part inside the tensor.
        let first = column.max(0);
        let end = (column + i64::from(map.box_sizes[0])).min(map.sizes[0] as i64);
        if end <= first {
            return Vec::new();
        }
        // Padded rows are wholly inside or outside, and have a piece for each 16 values.
        let count = if map.format.is_padded() { 8 } else { 1 };
        let length = bytes(end - first) as u32 / count;
        let (start, base) = (start + bytes(first - column) as u32, base + bytes(first) as u64);
        let (pitch, mut pieces) = (self.pitch(), Vec::with_capacity(self.rows() as usize));
        for (row, position) in (0..).zip(self.positions()) {
            let global = (1..map.rank).try_fold(base, |global, axis| {
                let index =
                    u64::try_from(position[axis]).ok().filter(|&it| it < map.sizes[axis])?;
                Some(global.saturating_add(index.saturating_mul(map.strides[axis])))
            });
            let Some(global) = global else { continue };
            pieces.extend((0..count).map(|part| Piece {
                shared: start + row * pitch + 16 * part,
                length,
                global: global.saturating_add((part * length).into()),
            }));
        }
        pieces
    }
}
