//! Loads and stores.
//!
//! One that Mosaic can't place takes a larger box, and gathers from it or into it.

use super::buffer::Buffer;
use super::place::{Place, Side, start_of};
use super::{Checked, Pass, is_global, unsupported};
use crate::build::{Build, resized};
use crate::gather::{Known, pick};
use crate::target::{Direction, LANES};
use smalti_ir::passes::Emitter;
use smalti_ir::{Array, BinaryOp, CompareOp, Index, Inst, Op, Shape, Value, limits};
use std::ops::Range;

/// The box that is really loaded or stored.
struct Route {
    starts: Vec<Value>,
    shape: Shape,
    /// The sides that are not simply the box's own, by axis, each with its start in the box.
    detours: Vec<(usize, Value, Side)>,
    /// Whether the box is inside its array, if that isn't sure. Its starts are clamped.
    is_inside: Option<Value>,
}

impl Route {
    fn view(&self, e: &mut Emitter, buffer: &Buffer) -> Value {
        let index = |(&start, &size)| {
            if buffer.is_scalar { Index::At(start) } else { Index::Range { start, size } }
        };
        e.value(Op::Slice {
            source: buffer.memory,
            indices: self.starts.iter().zip(&self.shape).map(index).collect(),
        })
    }
}

impl Pass<'_> {
    pub(super) fn load(&mut self, e: &mut Emitter, inst: Inst, source: Value) -> Checked<Value> {
        if is_global(e.kernel, source) && !self.of_access.contains_key(&inst) {
            return self.load_scalar_input(e, &Place::of(e.kernel, source)?);
        }
        let (buffer, place, route) = self.route(e, inst, source)?;
        let source = route.view(e, &buffer);
        let tile = e.value(Op::Load { source });
        // An output's window was cleared when it was filled, and may have been written since.
        let is_input = matches!(e.kernel.defining_op(buffer.memory), Some(&Op::Window { source })
            if super::access_of(e.kernel, source) == smalti_ir::Access::In);
        let mut tile = if is_input || buffer.is_masked {
            buffer.without_padding(e, tile, &route.starts)
        } else {
            tile
        };

        let zero = e.zero(e.dtype(tile));
        for (axis, start, side) in &route.detours {
            let (room, shape) = (route.shape[*axis], resized(&e.shape(tile), *axis, side.size));
            let positions = e.count(&shape, *axis, *start, side.step);
            tile = pick(e, self.target, tile, positions, *axis, Known::Nothing);
            if buffer.is_masked {
                let is_inside = e.is_below(positions, room);
                tile = e.select(is_inside, tile, zero);
            }
        }
        let tile = route.is_inside.map_or(tile, |is_inside| e.select(is_inside, tile, zero));
        Ok(place.arrange(e, tile))
    }

    pub(super) fn store(
        &mut self,
        e: &mut Emitter,
        inst: Inst,
        target: Value,
        value: Value,
        mask: Option<Value>,
    ) -> Checked {
        let (buffer, place, route) = self.route(e, inst, target)?;
        let (mut shape, target) = (route.shape.clone(), route.view(e, &buffer));
        route.detours.iter().for_each(|(axis, _, side)| shape[*axis] = side.size);
        let mut placed =
            |tile| if buffer.is_scalar { tile } else { place.disarrange(e, tile, &shape) };
        let (mut value, mut mask) = (placed(value), mask.map(placed));

        let mut is_written = None;
        for (axis, start, side) in &route.detours {
            let back = e.with(BinaryOp::Mul, *start, -1);
            shape[*axis] = route.shape[*axis];
            let offsets = e.count(&shape, *axis, back, 1);
            let positions = e.with(BinaryOp::Div, offsets, side.step.into());
            let mut spread = |tile| pick(e, self.target, tile, positions, *axis, Known::Nothing);
            (value, mask) = (spread(value), mask.map(spread));

            let offsets = e.count(&route.shape, *axis, back, 1);
            let is_within = e.is_below(offsets, side.extent());
            is_written = e.also(is_written, is_within);
            if side.step > 1 {
                let rest = e.with(BinaryOp::Rem, offsets, side.step.into());
                let is_on_a_step = e.test(CompareOp::Eq, rest, 0);
                is_written = e.also(is_written, is_on_a_step);
            }
        }
        if let Some(mask) = mask {
            is_written = e.also(is_written, mask);
        }
        // Mosaic masks only vectors of words. Any other store writes back what its mask leaves out.
        let masks = mask.is_some() && !buffer.is_scalar && e.dtype(value).bits() == 32;
        if let Some(mask) = is_written.filter(|_| masks) {
            let mask = e.broadcast(mask, &route.shape);
            e.push(Op::StoreMasked { target, value, mask });
            return Ok(());
        }
        if let Some(is_written) = is_written {
            if !route.detours.is_empty() && self.copied.contains(&place.root) {
                let message = "a store that isn't aligned to tiles would rewrite its neighbours, which a DMA may be using";
                return Err(unsupported(message, ALIGN));
            }
            let old = e.value(Op::Load { source: target });
            value = e.select(is_written, value, old);
        }
        match route.is_inside {
            Some(is_inside) => e.when(is_inside, |e| _ = e.push(Op::Store { target, value })),
            None => _ = e.push(Op::Store { target, value }),
        }
        Ok(())
    }

    /// Such an input is in scalar memory, with one axis so that nothing pads it.
    fn load_scalar_input(&self, e: &mut Emitter, place: &Place) -> Checked<Value> {
        let (mut offset, mut is_inside) = (e.index(0), None);
        for (side, &size) in place.sides.iter().zip(&place.shape) {
            let mut start = start_of(e, &side.start);
            if self.may_leave(e, side, size) {
                start = clamped(e, start, size, &mut is_inside);
            }
            let outer = e.with(BinaryOp::Mul, offset, size.into());
            offset = e.binary(BinaryOp::Add, start, outer);
        }
        let count = e.kernel.array(place.root).elements();
        let count = u32::try_from(count)
            .ok()
            .filter(|&count| count <= limits::DIMENSION)
            .ok_or_else(|| {
                unsupported(
                    "a scalar is loaded from an input that is far larger than scalar memory",
                    "pass those scalars in an input of their own",
                )
            })?;
        let source = e.value(Op::ReshapeView { source: place.root, shape: [count][..].into() });
        let source = e.value(Op::Slice { source, indices: vec![Index::At(offset)] });
        let scalar = e.value(Op::Load { source });
        let zero = e.zero(e.dtype(scalar));
        Ok(is_inside.map_or(scalar, |is_inside| e.select(is_inside, scalar, zero)))
    }

    fn route(
        &mut self,
        e: &mut Emitter,
        inst: Inst,
        view: Value,
    ) -> Checked<(Buffer, Place, Route)> {
        let mut place = Place::of(e.kernel, view)?;
        let at = match self.of_access.get(&inst) {
            // An earlier load may since have been replaced in the positions, but not where a window follows.
            Some((at, planned)) => {
                for (side, _) in place
                    .sides
                    .iter_mut()
                    .zip(&planned.sides)
                    .filter(|(_, planned)| planned.start.is_zero())
                {
                    side.start = Default::default();
                }
                *at
            }
            None => self.of_root[&place.root],
        };
        let buffer = self.buffers[at].clone();
        let array = e.kernel.array(buffer.memory).clone();
        let mut route =
            Route { starts: Vec::new(), shape: Shape::new(), detours: Vec::new(), is_inside: None };
        for (axis, side) in buffer.sides(e, &place.sides).into_iter().enumerate() {
            let (room, mut start) = (array.shape[axis], start_of(e, &side.start));
            let may_leave = buffer.is_masked && self.may_leave(e, &side, room);
            let is_placed = buffer.is_scalar || self.is_aligned(e, &array, axis, &side, may_leave);
            if is_placed && may_leave {
                start = clamped(e, start, room, &mut route.is_inside);
            }
            let (first, size, within) = if is_placed {
                (start, side.extent(), e.index(0))
            } else {
                let tiles = self.tiles_reached(e, &array, axis, &side);
                (
                    e.index(tiles.start),
                    tiles.len() as u32,
                    e.with(BinaryOp::Sub, start, tiles.start.into()),
                )
            };
            route.starts.push(first);
            route.shape.push(size);
            route.detours.extend((!is_placed || side.step > 1).then_some((axis, within, side)));
        }

        if let Some((axis, _, side)) = route.detours.first() {
            let largest: u64 = (0..route.shape.len())
                .map(|axis| {
                    route
                        .detours
                        .iter()
                        .find(|detour| detour.0 == axis)
                        .map_or(0, |detour| detour.2.size)
                        .max(route.shape[axis])
                })
                .fold(1, |count, size| count.saturating_mul(size.into()));
            let own =
                buffer.axes.iter().position(|own| own == axis).expect("an added axis is whole");
            let unit = Direction::of(*axis, array.shape.len()).extent_for(array.dtype);
            let (cause, fix) = match () {
                () if side.step > 1 => {
                    (format!("it skips positions along axis {own} of its array"), ALIGN)
                }
                () if buffer.is_masked && self.may_leave(e, side, array.shape[*axis]) => (
                    format!("it may run past an edge of axis {own} of its array"),
                    "keep its start inside with `min` and `max`, or use a `window`",
                ),
                () => (
                    format!(
                        "its start along axis {own} of its array may not be a multiple of {unit}"
                    ),
                    ALIGN,
                ),
            };
            if largest > limits::ANY_TILE_ELEMENTS.into() {
                return Err(unsupported(
                    format!("a TPU would have to load too much, because {cause}"),
                    fix,
                ));
            }
            self.fallbacks.push(e.fallback(inst, "a larger tile and a gather", cause, fix));
            self.buffers[at].needs_filling = true;
        }
        Ok((buffer, place, route))
    }

    /// The whole tiles of an axis that a side may be in.
    fn tiles_reached(&self, e: &Emitter, array: &Array, axis: usize, side: &Side) -> Range<u32> {
        let (start, room) = (side.start.fact(e.kernel, &self.facts), i64::from(array.shape[axis]));
        let unit = Direction::of(axis, array.shape.len()).extent_for(array.dtype);
        let first = start.min.clamp(0, room - 1) as u32 / unit * unit;
        let end = (start.max + i64::from(side.extent())).clamp(i64::from(first) + 1, room) as u32;
        first..end.next_multiple_of(unit).min(room as u32)
    }

    fn may_leave(&self, e: &Emitter, side: &Side, room: u32) -> bool {
        let start = side.start.fact(e.kernel, &self.facts);
        start.min < 0 || start.max + i64::from(side.extent()) > room.into()
    }

    /// Whether Mosaic takes this start, once it is clamped if it `may_leave`.
    fn is_aligned(
        &self,
        e: &Emitter,
        array: &Array,
        axis: usize,
        side: &Side,
        may_leave: bool,
    ) -> bool {
        let (start, direction) =
            (side.start.fact(e.kernel, &self.facts), Direction::of(axis, array.shape.len()));
        let takes_any = match direction {
            Direction::Leading => true,
            Direction::Sublanes => {
                array.dtype.bits() == 32 && (side.size == 1 || array.shape[axis + 1] <= LANES)
            }
            Direction::Lanes => false,
        };
        match may_leave {
            true => takes_any && side.size == 1,
            false => {
                takes_any
                    || side.start.terms.is_empty()
                    || start.is_multiple_of(direction.extent_for(array.dtype))
            }
        }
    }
}

const ALIGN: &str = "take neighbouring positions, from a start that is a constant or a count of whole tiles times their size";

/// The nearest position to `start` among `size`. It adds the condition that they are the same.
fn clamped(e: &mut Emitter, start: Value, size: u32, is_inside: &mut Option<Value>) -> Value {
    let is_below = e.is_below(start, size);
    *is_inside = e.also(*is_inside, is_below);
    e.clamp(start, 0, i64::from(size) - 1)
}
