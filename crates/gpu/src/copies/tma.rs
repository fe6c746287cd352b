//! TMA's rules, and how a copy is cut into boxes that follow them.
//!
//! ptxas checks none of these, and a GPU that meets a breach faults or moves the wrong elements.
//! So each rule must be *proved* from the facts about a copy, or the copy is done another way.

use crate::layouts::CHUNK_BYTES;
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{Definition, Kernel};
use smalti_launch::{Swizzle, TensorMap};
use smalti_layout::{Coords, MemoryLayout, coords};

/// The longest side of a box.
pub(crate) const BOX_SIDE: u32 = 256;
/// A box starts at a multiple of this in shared memory.
pub(crate) const SHARED_ALIGNMENT: u32 = 128;
const RANK: usize = 5;
/// With more instructions than this, loads and stores are the better copy.
const MOST_BOXES: u32 = 256;

/// The bytes whose multiple a box, or an allocation, starts at so that a swizzle starts with it.
pub(crate) fn shared_alignment(layout: &MemoryLayout) -> u32 {
    layout.swizzle_bytes().map_or(SHARED_ALIGNMENT, |span| 8 * span)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Load,
    Store,
}

/// Where each box of a copy starts, relative to the two views.
pub(crate) struct TmaCopy {
    /// Along the parameter's axes, and along the allocation's.
    pub boxes: Vec<(Coords, Coords)>,
}

/// Why TMA can't do a copy.
pub(super) struct Obstacle {
    pub cause: String,
    pub fix: String,
}

fn require(holds: bool, cause: impl FnOnce() -> String, fix: &str) -> Result<(), Obstacle> {
    if holds { Ok(()) } else { Err(Obstacle { cause: cause(), fix: fix.to_owned() }) }
}

pub(super) fn plan(
    kernel: &Kernel,
    facts: &Facts,
    direction: Direction,
    global: &View,
    shared: &View,
    layout: &MemoryLayout,
) -> Result<(TensorMap, TmaCopy), Obstacle> {
    check_axes(global, shared)?;
    check_global(kernel, facts, direction, global)?;
    let side = box_shape(kernel, facts, shared, layout)?;

    let to_global = |shared_position: &[u32], rest: u32| {
        let mut position: Coords = coords![rest; global.extent.len()];
        global.axes.iter().zip(&shared.axes).for_each(|(&g, &s)| position[g] = shared_position[s]);
        position
    };
    let starts = box_starts(&shared.extent, &side)?;
    check_shared_alignment(kernel, facts, shared, layout, &starts)?;
    let boxes = starts.into_iter().map(|start| (to_global(&start, 0), start)).collect();
    Ok((tensor_map(kernel, global, to_global(&side, 1), layout), TmaCopy { boxes }))
}

fn check_axes(global: &View, shared: &View) -> Result<(), Obstacle> {
    let mut pairs: Vec<_> = global.axes.iter().copied().zip(shared.axes.iter().copied()).collect();
    pairs.sort_unstable();
    let rows_meet = pairs
        .last()
        .is_some_and(|&(g, s)| g + 1 == global.extent.len() && s + 1 == shared.extent.len());
    require(
        rows_meet && pairs.is_sorted_by_key(|pair| pair.1),
        || "it doesn't copy rows to rows".to_owned(),
        "keep the last axis on both sides, and transpose the view that you read instead",
    )?;
    require(
        global.extent.len() <= RANK,
        || format!("the parameter has more than {RANK} axes"),
        "merge some of its axes",
    )
}

fn check_global(
    kernel: &Kernel,
    facts: &Facts,
    direction: Direction,
    view: &View,
) -> Result<(), Obstacle> {
    let (array, name) = (kernel.array(view.root), kernel.name_of(view.root).unwrap_or_default());
    let last = array.shape.len() - 1;
    let unit = CHUNK_BYTES / array.dtype.bytes() as u32;
    require(array.elements() > 0, || format!("`{name}` is empty"), "skip the copy")?;

    // A lone row has no stride. A store needs whole chunks even so: the manual doesn't say that
    // the hardware clips within one.
    let is_lone_row = array.elements() == u64::from(array.shape[last]);
    require(
        array.shape[last].is_multiple_of(unit) || is_lone_row && direction == Direction::Load,
        || {
            let bytes = u64::from(array.shape[last]) * array.dtype.bytes() as u64;
            format!("a row of `{name}` is {bytes} bytes, which is no multiple of {CHUNK_BYTES}")
        },
        &format!("pad its last axis to a multiple of {unit}"),
    )?;
    require(
        view.start(kernel, facts, last).is_multiple_of(unit),
        || format!("it may start within a {CHUNK_BYTES}-byte chunk of a row of `{name}`"),
        &format!("start at a multiple of {unit}, written as an index times a constant"),
    )?;
    require(
        direction == Direction::Load
            || (0..=last).all(|axis| view.start(kernel, facts, axis).min >= 0),
        || format!("it may store at a negative index of `{name}`"),
        "take the `max` of the index and 0",
    )
}

/// The largest box, along the allocation's axes, that is dense in shared memory and tiles the view.
fn box_shape(
    kernel: &Kernel,
    facts: &Facts,
    view: &View,
    layout: &MemoryLayout,
) -> Result<Coords, Obstacle> {
    let bytes = kernel.array(view.root).dtype.bytes() as u32;
    let (atom, last) = (layout.layout().atom(), view.extent.len() - 1);
    let is_dense_row = layout.swizzle_bytes().is_none() && layout.pitch(last) == Some(1);
    let on_atoms = |axis: usize| {
        view.extent[axis].is_multiple_of(atom[axis])
            && view.start(kernel, facts, axis).is_multiple_of(atom[axis])
    };
    require(
        is_dense_row || (0..=last).all(on_atoms),
        || format!("it covers only part of a {atom:?} tile of the shared layout"),
        "copy whole groups of 8 rows and 16 bytes, or give this copy an allocation of its own",
    )?;

    let mut side: Coords = coords![1; last + 1];
    let mut dense_elements = 1;
    for axis in (0..=last).rev() {
        let extent = view.extent[axis];
        let pitch = match layout.swizzle_bytes() {
            _ if axis == last => 1,
            // TMA applies the swizzle itself, so what counts is the pitch before it.
            Some(span) if axis + 1 == last => (span / bytes).into(),
            _ => layout.stride(axis),
        };
        if extent == 1 {
            continue;
        }
        if pitch != dense_elements {
            break;
        }
        // Several boxes along an axis must each start at an aligned address.
        let is_aligned = |side: &u32| {
            (pitch * u64::from(side * bytes)).is_multiple_of(shared_alignment(layout).into())
        };
        side[axis] = match extent {
            _ if axis == last && !is_dense_row => atom[last],
            ..=BOX_SIDE => extent,
            _ => (1..=BOX_SIDE)
                .rev()
                .filter(is_aligned)
                .find(|&side| extent.is_multiple_of(side))
                .unwrap_or(1),
        };
        dense_elements *= u64::from(side[axis]);
    }
    require(
        (side[last] * bytes).is_multiple_of(CHUNK_BYTES),
        || format!("its rows of {} elements don't split into boxes", view.extent[last]),
        &format!(
            "copy rows that are a multiple of {CHUNK_BYTES} bytes, or of 128 if they are long"
        ),
    )?;
    Ok(side)
}

fn box_starts(extent: &[u32], side: &[u32]) -> Result<Vec<Coords>, Obstacle> {
    let count: u32 = extent.iter().zip(side).map(|(extent, side)| extent / side).product();
    require(
        count <= MOST_BOXES,
        || format!("it would take {count} boxes"),
        "copy whole rows of the allocation",
    )?;
    let mut starts = vec![Coords::new()];
    for (&extent, &side) in extent.iter().zip(side) {
        let extend = |outer: Coords| {
            (0..extent)
                .step_by(side as usize)
                .map(move |at| outer.iter().copied().chain([at]).collect())
        };
        starts = starts.into_iter().flat_map(extend).collect();
    }
    Ok(starts)
}

fn check_shared_alignment(
    kernel: &Kernel,
    facts: &Facts,
    view: &View,
    layout: &MemoryLayout,
    starts: &[Coords],
) -> Result<(), Obstacle> {
    let bytes = kernel.array(view.root).dtype.bytes() as u64;
    let alignment = shared_alignment(layout);
    let is_aligned = |elements: u64| (elements * bytes).is_multiple_of(alignment.into());
    // An axis without a pitch is known to start on an atom.
    let origin_is_aligned = |axis: usize| {
        let start = u64::from(view.start(kernel, facts, axis).alignment(1 << 20));
        match layout.pitch(axis) {
            Some(pitch) => is_aligned(start * pitch),
            None => {
                is_aligned(start / u64::from(layout.layout().atom()[axis]) * layout.stride(axis))
            }
        }
    };
    require(
        (0..view.extent.len()).all(origin_is_aligned)
            && starts.iter().all(|start| is_aligned(layout.offset(start))),
        || format!("a box may not start at a multiple of {alignment} bytes in shared memory"),
        "copy whole rows of the allocation, from an index times a constant",
    )
}

fn tensor_map(kernel: &Kernel, view: &View, side: Coords, layout: &MemoryLayout) -> TensorMap {
    let Definition::Param(buffer) = kernel.definition(view.root) else {
        unreachable!("a global view's root is a parameter");
    };
    let array = kernel.array(view.root);
    let shape: Vec<u64> = array.shape.iter().map(|&size| size.into()).collect();
    let unit = u64::from(CHUNK_BYTES) / array.dtype.bytes() as u64;
    // Rounding changes only the strides of a lone row, which no element depends on.
    let stride = |axis: usize| match &shape[axis + 1..] {
        [] => 1,
        inner => inner.iter().product::<u64>().next_multiple_of(unit),
    };
    TensorMap {
        buffer,
        dtype: array.dtype,
        offset: 0,
        strides: (0..shape.len()).map(stride).collect(),
        shape,
        box_shape: side.to_vec(),
        swizzle: layout.swizzle_bytes().and_then(Swizzle::from_bytes).unwrap_or(Swizzle::None),
    }
}
