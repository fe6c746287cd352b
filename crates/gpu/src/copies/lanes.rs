//! Copies by `cp.async`, in which each lane moves pieces of its own.

use super::{Method, Planner};
use crate::fallback::Obstacle;
use crate::layouts::{CHUNK_BYTES, fastest_first};
use smalti_ir::Inst;
use smalti_ir::analysis::View;
use smalti_layout::{MemoryLayout, Placement, RegisterLayout};

/// The narrowest `cp.async`.
const WORD_BYTES: u32 = 4;

impl Planner<'_> {
    /// The widest pieces that are contiguous and aligned on both sides, if `cp.async` takes them.
    pub(super) fn by_lanes(
        &self,
        inst: Inst,
        global: &View,
        shared: &View,
        memory: &MemoryLayout,
    ) -> Result<Method, Obstacle> {
        let Planner { kernel, facts, .. } = *self;
        let element_bytes = kernel.array(global.root).dtype.bytes() as u32;
        let shape: Vec<_> = global.axes.iter().map(|axis| axis.size).collect();
        let (order, lane_bits) = (fastest_first(global), self.reach.level(inst).lane_bits());
        let row_major = MemoryLayout::row_major(&global.shape);
        let mut widths = (0..=CHUNK_BYTES.ilog2()).rev().map(|bits| (1 << bits) / element_bytes);
        let method = widths.find_map(|width| {
            let is_possible = width * element_bytes >= WORD_BYTES
                && order.first().is_none_or(|&axis| shape[axis].is_multiple_of(width));
            let layout = is_possible.then(|| {
                RegisterLayout::in_vectors(&shape, &order, width, element_bytes, lane_bits)
            })?;
            let fits = |view: &View, memory| {
                let alignment: Vec<_> = (0..view.shape.len())
                    .map(|axis| view.start(kernel, facts, axis).alignment(CHUNK_BYTES))
                    .collect();
                let place =
                    Placement { memory, element_bytes, axes: &view.axes, alignment: &alignment };
                1 << place.contiguous_bases(&layout.register_bases()) >= width
            };
            (fits(global, &row_major) && fits(shared, memory))
                .then(|| Method::Lanes { layout: Box::new(layout.clone()), width })
        });
        method.ok_or_else(|| self.obstacle_to_lanes(global))
    }

    /// Why not even a word at a time will do.
    fn obstacle_to_lanes(&self, global: &View) -> Obstacle {
        let element_bytes = self.kernel.array(global.root).dtype.bytes() as u32;
        let word = WORD_BYTES.div_ceil(element_bytes);
        let fastest = fastest_first(global).first().map(|&axis| global.axes[axis]);
        let last = global.shape.len().saturating_sub(1);
        let rule = format!("cp.async takes aligned pieces of at least {WORD_BYTES} bytes");
        let (cause, fix) = match fastest {
            None => ("it is of one element".to_owned(), format!("copy {word} elements or more")),
            Some(axis) if axis.along != last || axis.scale != 1 => (
                "its elements are not neighbours in global memory".to_owned(),
                "copy a run of the array's last axis, with no stride".to_owned(),
            ),
            _ if last > 0 && !global.shape[last].is_multiple_of(word) => (
                format!("the array's rows have {} elements", global.shape[last]),
                format!("pad the array's rows to a multiple of {word} elements"),
            ),
            Some(axis) if !axis.size.is_multiple_of(word) => (
                format!("its rows have {} elements", axis.size),
                format!("copy rows that are a multiple of {word} elements"),
            ),
            _ if !global.start(self.kernel, self.facts, last).is_multiple_of(word) => (
                "its rows may start at any element".to_owned(),
                format!("make the start on the last axis a multiple of {word}"),
            ),
            _ => (
                "neighbours in global memory are apart or unaligned in shared memory".to_owned(),
                format!("copy into untransposed rows that start at a multiple of {word} elements"),
            ),
        };
        Obstacle { cause: format!("{cause}, and {rule}"), fix }
    }
}
