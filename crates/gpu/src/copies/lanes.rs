//! Copies by `cp.async`, in which each lane moves pieces of its own.

use super::{Method, Planner};
use crate::fallback::Obstacle;
use crate::hardware::WARPS;
use crate::layouts::{CHUNK_BYTES, fastest_first};
use smalti_ir::Inst;
use smalti_ir::analysis::View;
use smalti_layout::{LANE_BITS, MemoryLayout, Placement, RegisterLayout, WARP_LANE_BITS, coords};

/// The narrowest `cp.async`.
const WORD_BYTES: u32 = 4;
/// A line of the caches.
const LINE_BYTES: u32 = 128;
/// The furthest that the hardware's instruction reaches from its global address. Each piece beyond
/// that costs a 64-bit addition.
const REACH_BYTES: u64 = 2048;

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
            let in_vectors = |shape: &[u32], lane_bits| {
                RegisterLayout::in_vectors(shape, &order, width, element_bytes, lane_bits)
            };
            let plain = is_possible.then(|| in_vectors(&shape, lane_bits))?;
            let near = with_near_pieces(global, element_bytes, lane_bits, in_vectors)
                .filter(|near| near.registers() == plain.registers());
            let fits = |layout: &RegisterLayout, view: &View, memory| {
                let alignment: Vec<_> = (0..view.shape.len())
                    .map(|axis| view.start(kernel, facts, axis).alignment(CHUNK_BYTES))
                    .collect();
                let place =
                    Placement { memory, element_bytes, axes: &view.axes, alignment: &alignment };
                1 << place.contiguous_bases(&layout.register_bases()) >= width
            };
            let fits_both = |it: &_| fits(it, global, &row_major) && fits(it, shared, memory);
            let layout = near.into_iter().chain([plain]).find(fits_both)?;
            Some(Method::Lanes { layout: Box::new(layout), width })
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

/// For rows of whole lines, a layout in which a lane's pieces lie close together. Each instruction
/// takes one line of several rows, and where the array's rows are short each warp has a run of them.
fn with_near_pieces(
    global: &View,
    element_bytes: u32,
    lane_bits: usize,
    in_vectors: impl Fn(&[u32], usize) -> RegisterLayout,
) -> Option<RegisterLayout> {
    let [rows, columns] = global.axes[..] else { return None };
    let line = LINE_BYTES / element_bytes;
    if rows.along + 1 != columns.along || !columns.size.is_multiple_of(line) {
        return None;
    }
    // A warp takes four lines at a time, so eight rows are two instructions' worth.
    let pitch = u64::from(global.shape[columns.along]) * u64::from(element_bytes);
    let run = rows.size / WARPS;
    let has_runs = lane_bits == LANE_BITS && rows.size.is_power_of_two() && run >= 4;
    let mut lanes = in_vectors(&[rows.size, line], lane_bits).lane_bases();
    if has_runs && 8 * pitch <= REACH_BYTES {
        lanes = in_vectors(&[run, line], WARP_LANE_BITS).lane_bases();
        lanes[WARP_LANE_BITS..].clone_from_slice(&[coords![run, 0], coords![2 * run, 0]]);
    }
    Some(RegisterLayout::of_lanes(&[rows.size, columns.size], lanes))
}
