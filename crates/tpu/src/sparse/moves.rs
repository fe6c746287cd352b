//! Rearrangements and reductions. Each register of a result says where its lanes come from, and picks them.

use super::registers::Splitter;
use crate::build::{Build, is_narrow, resized};
use smalti_ir::BinaryOp::{self, Add, And, Div, Min, Mul, Or, Rem, Shl, Shr, Sub, Xor};
use smalti_ir::passes::Emitter;
use smalti_ir::{CompareOp, Index, Op, OutOfRange, Value};
use smalti_tensor::DType;

/// A register is put together from at most so many others. More go through memory.
const MOST_SOURCES: usize = 2;

/// Where a register's lanes are along one axis: all from `first` to `last`.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub first: u32,
    pub last: u32,
    /// A scalar or a register. Without it the lanes count up from `first`, and stay at `last`.
    pub given: Option<Value>,
}

impl Position {
    fn at(index: u32) -> Position {
        Position { first: index, last: index, given: None }
    }

    pub fn below(size: u32, given: Value) -> Position {
        Position { first: 0, last: size - 1, given: (size > 1).then_some(given) }
    }

    /// A scalar if it can be.
    pub fn value(self, s: &Splitter, e: &mut Emitter) -> Value {
        match self.given {
            Some(given) => given,
            None if self.first == self.last => e.index(self.first),
            None => {
                let mut lane = lane_indices(s, e);
                if self.last - self.first + 1 < s.lanes {
                    lane = e.with(Min, lane, (self.last - self.first).into());
                }
                e.with(Add, lane, self.first.into())
            }
        }
    }

    /// `self + start`, in an axis of `size`.
    fn after(self, s: &Splitter, e: &mut Emitter, start: Value, size: u32) -> Position {
        if let (Some(start), None) = (e.kernel.int_constant(start), self.given) {
            return Position {
                first: self.first + start as u32,
                last: self.last + start as u32,
                ..self
            };
        }
        let own = self.value(s, e);
        Position::below(size, e.binary(Add, own, start))
    }
}

pub(super) fn lane_indices(s: &Splitter, e: &mut Emitter) -> Value {
    e.value(Op::Iota { shape: [s.lanes][..].into(), axis: 0 })
}

/// For each register of a tile, its position along each axis.
pub(super) fn positions(s: &Splitter, shape: &[u32]) -> Vec<Vec<Position>> {
    let mut all = vec![Vec::new()];
    for (axis, &size) in shape.iter().enumerate() {
        let width = if axis + 1 == shape.len() { s.lanes } else { 1 };
        let runs = (0..size).step_by(width as usize);
        let runs =
            runs.map(|first| Position { first, last: (first + width).min(size) - 1, given: None });
        all = (all.iter())
            .flat_map(|outer| runs.clone().map(move |it| [&outer[..], &[it]].concat()))
            .collect();
    }
    all
}

/// The parts of the result, which has `shape`, if the operation moves elements.
pub(super) fn rearrange(
    s: &mut Splitter,
    e: &mut Emitter,
    op: &Op,
    shape: &[u32],
) -> Option<Vec<Value>> {
    let moves = match *op {
        Op::Bitcast { x, dtype } => e.dtype(x).bits() != dtype.bits(),
        _ => op.rearranges() || matches!(op, Op::Splat { .. } | Op::Iota { .. }),
    };
    if let &Op::Reduce { op, x, ref axes } = op {
        return Some(reduce(s, e, op, x, axes[0] as usize));
    }
    let all = moves.then(|| positions(s, shape))?;
    let part = |(n, at): (usize, Vec<Position>)| match *op {
        Op::TileSlice { x, ref indices } if shape.is_empty() => {
            let from = sliced(s, e, x, indices, &at);
            pick_scalar(s, e, x, &from)
        }
        Op::Reshape { x, .. } | Op::Broadcast { x, .. } | Op::Splat { x, .. }
            if shape.is_empty() =>
        {
            pick_scalar(s, e, x, &vec![Position::at(0); e.shape(x).len()])
        }
        _ => {
            let found = register(s, e, op, shape, n, &at);
            if shape.is_empty() { found } else { e.broadcast(found, &[s.lanes]) }
        }
    };
    Some(all.into_iter().enumerate().map(part).collect())
}

/// The result's `n`th register, or a scalar that fills it.
fn register(
    s: &mut Splitter,
    e: &mut Emitter,
    op: &Op,
    shape: &[u32],
    n: usize,
    at: &[Position],
) -> Value {
    match *op {
        Op::Splat { x, .. } => s.part(e, x, 0),
        Op::Iota { axis, .. } => at[axis as usize].value(s, e),
        Op::Broadcast { x, ref axes, .. } => {
            let from = |(&axis, size)| if size == 1 { Position::at(0) } else { at[axis as usize] };
            pick(s, e, x, &Vec::from_iter(axes.iter().zip(e.shape(x)).map(from)))
        }
        Op::TileTranspose { x, ref permutation } => {
            let mut from = at.to_vec();
            permutation.iter().zip(at).for_each(|(&axis, &own)| from[axis as usize] = own);
            pick(s, e, x, &from)
        }
        Op::TileSlice { x, ref indices } => {
            let from = sliced(s, e, x, indices, at);
            pick(s, e, x, &from)
        }
        Op::Reshape { x, .. } => reshaped(s, e, x, shape, at),
        Op::Concat { ref parts, axis } => joined(s, e, parts, axis as usize, at),
        Op::TileGather { x, indices, axis, out_of_range } => {
            let (size, given) = (e.shape(x)[axis as usize], s.part(e, indices, n));
            let (is_negative, from_end) =
                (e.test(CompareOp::Lt, given, 0), e.with(Add, given, size.into()));
            let (index, mut from) = (e.select(is_negative, from_end, given), at.to_vec());
            from[axis as usize] = Position::below(size, e.clamp(index, 0, i64::from(size) - 1));
            let found = pick(s, e, x, &from);
            let OutOfRange::Fill(fill) = out_of_range else { return found };
            let (is_inside, fill) = (e.is_below(index, size), s.part(e, fill, 0));
            choose(e, is_inside, found, fill)
        }
        Op::Bitcast { x, dtype } => bitcast(s, e, x, dtype, at),
        _ => unreachable!("`{}` is only for GPUs", op.name()),
    }
}

fn sliced(
    s: &Splitter,
    e: &mut Emitter,
    x: Value,
    indices: &[Index],
    at: &[Position],
) -> Vec<Position> {
    let (mut kept, shape) = (at.iter(), e.shape(x));
    let from = |(index, size): (&Index, u32)| {
        let own = match index {
            Index::At(_) => Position::at(0),
            Index::Range { .. } => *kept.next().expect("the result has this axis"),
        };
        let start = s.part(e, index.start(), 0);
        own.after(s, e, start, size)
    };
    indices.iter().zip(shape).map(from).collect()
}

fn reshaped(s: &mut Splitter, e: &mut Emitter, x: Value, shape: &[u32], at: &[Position]) -> Value {
    let (own, offset) = (e.shape(x), |end: fn(&Position) -> u32| {
        shape.iter().zip(at).fold(0, |outer, (size, position)| outer * size + end(position))
    });
    let (width, first, last) =
        (own.last().copied().unwrap_or(1), offset(|it| it.first), offset(|it| it.last));
    let (row, column) = if first / width == last / width {
        (
            Position::at(first / width),
            Position { first: first % width, last: last % width, given: None },
        )
    } else {
        let flat = Position { first, last, given: None }.value(s, e);
        let (row, column) = (e.with(Div, flat, width.into()), e.with(Rem, flat, width.into()));
        (
            Position { first: first / width, last: last / width, given: Some(row) },
            Position::below(width, column),
        )
    };
    pick_from_rows(s, e, x, row, column)
}

fn joined(
    s: &mut Splitter,
    e: &mut Emitter,
    parts: &[Value],
    axis: usize,
    at: &[Position],
) -> Value {
    let (Position { first, last, .. }, mut end, mut result) = (at[axis], 0, None);
    for &part in parts {
        let (start, size) = (end, e.shape(part)[axis]);
        end += size;
        if end <= first || last < start {
            continue;
        }
        let (position, mut from) = (at[axis].value(s, e), at.to_vec());
        let (own_first, own_last) = (first.saturating_sub(start), (last - start).min(size - 1));
        let given = (first < start).then(|| {
            let offset = e.with(Sub, position, start.into());
            e.clamp(offset, 0, own_last.into())
        });
        from[axis] = Position { first: own_first, last: own_last, given };
        let (found, is_here) =
            (pick(s, e, part, &from), e.test(CompareOp::Ge, position, start.into()));
        result = Some(result.map_or(found, |earlier| choose(e, is_here, found, earlier)));
    }
    result.expect("some part has it")
}

/// Between widths. The first of the narrow neighbours has the lowest bits.
fn bitcast(s: &mut Splitter, e: &mut Emitter, x: Value, dtype: DType, at: &[Position]) -> Value {
    let (from, to, last) = (e.dtype(x).bits(), dtype.bits(), at.len() - 1);
    let first_bit = at[last].value(s, e);
    let (first_bit, mut sources) = (e.with(Mul, first_bit, to.into()), at.to_vec());
    let mut bits = e.index(0);
    for neighbour in 0..(to / from).max(1) {
        let position = e.with(Shr, first_bit, from.ilog2().into());
        sources[last] = Position {
            first: at[last].first * to / from + neighbour,
            last: at[last].last * to / from + neighbour,
            given: Some(e.with(Add, position, neighbour.into())),
        };
        let found = pick(s, e, x, &sources);
        let (found, skipped) =
            (e.bitcast(found, DType::I32), e.with(And, first_bit, (from - 1).into()));
        let lowered = e.binary(Shr, found, skipped);
        let placed = e.with(Shl, lowered, (neighbour * from).into());
        bits = e.binary(Or, placed, bits);
    }
    if is_narrow(dtype) { e.with(And, bits, (1 << to) - 1) } else { e.bitcast(bits, dtype) }
}

/// A sum, a minimum or a maximum along one axis of a matrix of `f32` or `i32`.
fn reduce(s: &mut Splitter, e: &mut Emitter, op: BinaryOp, x: Value, axis: usize) -> Vec<Value> {
    let (own, parts) = (e.shape(x), s.parts(e, x));
    let combine = |e: &mut Emitter, terms: Vec<Value>| {
        terms.into_iter().reduce(|a, b| e.binary(op, a, b)).expect("no axis is empty")
    };
    if axis + 1 < own.len() {
        let (size, inner) = (own[axis] as usize, s.count(&own[axis + 1..]));
        let terms = |n: usize| {
            (0..size).map(|k| parts[(n / inner * size + k) * inner + n % inner]).collect()
        };
        return (0..s.count(&resized(&own, axis, 1))).map(|n| combine(e, terms(n))).collect();
    }
    let (lane, spare) = (lane_indices(s, e), own[axis] % s.lanes);
    let total = |row: &[Value]| {
        let mut terms = row.to_vec();
        if op == Add && spare > 0 {
            // Of floats, −0 changes no sum.
            let sign = e.kernel.constant(if e.dtype(x).is_float() { i32::MIN } else { 0 });
            let (is_used, nothing) =
                (e.test(CompareOp::Lt, lane, spare.into()), e.bitcast(sign, e.dtype(x)));
            terms[row.len() - 1] = e.select(is_used, row[row.len() - 1], nothing);
        }
        let sum = combine(e, terms);
        (0..s.lanes.ilog2()).fold(sum, |sum, bit| {
            let partner = e.with(Xor, lane, 1 << bit);
            let other = shuffle(e, sum, partner);
            e.binary(op, sum, other)
        })
    };
    // Each has its row's result in every lane.
    let totals = Vec::from_iter(parts.chunks(s.count(&own[axis..])).map(total));
    let registers =
        totals.chunks(own[axis - 1] as usize).flat_map(|row| row.chunks(s.lanes as usize));
    let merge = |totals: &[Value]| {
        (1..).zip(&totals[1..]).fold(totals[0], |so_far, (first, &total)| {
            let is_here = e.test(CompareOp::Ge, lane, first);
            e.select(is_here, total, so_far)
        })
    };
    registers.map(merge).collect()
}

fn pick_scalar(s: &mut Splitter, e: &mut Emitter, x: Value, at: &[Position]) -> Value {
    let (mut from, mut lane) = (at.to_vec(), 0);
    if let (Some(last @ Position { given: None, .. }), Some(&size)) =
        (from.last_mut(), e.shape(x).last())
    {
        // All of its register costs nothing.
        (lane, last.first) = (last.first % s.lanes, last.first / s.lanes * s.lanes);
        last.last = (last.first + s.lanes).min(size) - 1;
    }
    let found = pick(s, e, x, &from);
    if e.kernel.ty(found).is_scalar() { found } else { extract(e, found, lane) }
}

pub(super) fn extract(e: &mut Emitter, register: Value, lane: u32) -> Value {
    let (x, indices) = (e.unpack(register), vec![Index::At(e.index(lane))]);
    let scalar = e.value(Op::TileSlice { x, indices });
    e.pack(scalar, e.dtype(register))
}

/// A register of an old tile's elements at these positions, or the old scalar itself.
fn pick(s: &mut Splitter, e: &mut Emitter, x: Value, at: &[Position]) -> Value {
    let Some((&column, leading)) = at.split_last() else { return s.part(e, x, 0) };
    let mut row = Position::at(0);
    for (&inner, size) in leading.iter().zip(e.shape(x)) {
        let (first, last) = (row.first * size + inner.first, row.last * size + inner.last);
        let given = (first != last).then(|| {
            let (outer, inner) = (row.value(s, e), inner.value(s, e));
            let outer = e.with(Mul, outer, size.into());
            e.binary(Add, outer, inner)
        });
        row = Position { first, last, given };
    }
    pick_from_rows(s, e, x, row, column)
}

fn pick_from_rows(
    s: &mut Splitter,
    e: &mut Emitter,
    x: Value,
    row: Position,
    column: Position,
) -> Value {
    let (parts, lanes) = (s.parts(e, x), s.lanes);
    let Some(&width) = e.shape(x).last() else { return parts[0] };
    let per_row = width.div_ceil(lanes);
    let columns = column.first / lanes..=column.last / lanes;
    let sources =
        (row.first..=row.last).flat_map(|row| columns.clone().map(move |it| row * per_row + it));
    let sources = Vec::from_iter(sources.take(MOST_SOURCES + 1));
    let is_in_place = column.given.is_none()
        && column.first.is_multiple_of(lanes)
        && column.last + 1 == (column.first + lanes).min(width);
    if is_in_place && sources.len() == 1 {
        return parts[sources[0] as usize];
    }
    let (row, column, dtype) = (row.value(s, e), column.value(s, e), e.dtype(parts[0]));
    let (first, later) =
        (e.with(Mul, row, per_row.into()), e.with(Shr, column, lanes.ilog2().into()));
    let (source, lane) = (e.binary(Add, first, later), e.with(And, column, (lanes - 1).into()));
    let lane = e.broadcast(lane, &[lanes]);
    if sources.len() > MOST_SOURCES {
        spill(s, e, x, &parts);
        let indices = vec![e.broadcast(source, &[lanes]), lane];
        let words = e.value(Op::LoadIndexed { source: s.scratch, indices, mask: None });
        return e.pack(words, dtype);
    }
    let found = sources.into_iter().fold(None, |so_far, n| {
        let own = e.unpack(parts[n as usize]);
        let (own, is_here) = (shuffle(e, own, lane), e.test(CompareOp::Eq, source, n.into()));
        Some(so_far.map_or(own, |so_far| e.select(is_here, own, so_far)))
    });
    e.pack(found.expect("there is a source"), dtype)
}

fn spill(s: &mut Splitter, e: &mut Emitter, x: Value, parts: &[Value]) {
    if s.spilled.replace(x) == Some(x) {
        return;
    }
    s.scratch_rows = s.scratch_rows.max(parts.len() as u32);
    for (row, &part) in (0..).zip(parts) {
        let indices =
            vec![Index::At(e.index(row)), Index::Range { start: e.index(0), size: s.lanes }];
        let (target, words) = (e.value(Op::Slice { source: s.scratch, indices }), e.unpack(part));
        let value = e.bitcast(words, DType::I32);
        e.push(Op::Store { target, value });
    }
}

fn shuffle(e: &mut Emitter, x: Value, indices: Value) -> Value {
    e.value(Op::TileGather { x, indices, axis: 0, out_of_range: OutOfRange::Promised })
}

/// A `select`, of words.
fn choose(e: &mut Emitter, condition: Value, x: Value, y: Value) -> Value {
    let (dtype, [x, y]) = (e.dtype(x), [x, y].map(|it| e.unpack(it)));
    let chosen = e.select(condition, x, y);
    e.pack(chosen, dtype)
}
