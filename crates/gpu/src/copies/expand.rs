//! Turns a copy into loads and stores, as IR.
//!
//! The thread moves the data itself, a piece at a time, as its registers allow.
//! It then fences, since whoever waits expects what an asynchronous copy would have left. The
//! copy stays where it was, with nothing left to do but signal that it has finished.

use super::Copies;
use smalti_ir::analysis::{Reach, allocation_of};
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{
    AtomicOp, BinaryOp, CompareOp, Index, Kernel, Literal, Op, OutOfRange, RegisterPlan, Shape,
    Type, Value,
};

/// The fewest elements that each lane moves at a time.
const PIECE_ELEMENTS: u32 = 8;
/// The most in a copy in, and the most where using more registers may leave room for fewer blocks.
const MOST_IN_FLIGHT: [u32; 2] = [64, 32];
/// For addresses, masks and scalars.
const WORKING_REGISTERS: u32 = 32;

/// For each thread, how many registers its loads may fill. A piece waits for global memory once, so
/// the larger the better.
fn spare_registers(kernel: &Kernel, reach: &Reach, registers: &RegisterPlan) -> Vec<u32> {
    let spare = |thread| {
        let (mut accumulators, mut largest_tile) = (0, 0);
        for inst in kernel.walk().filter(|&inst| reach.threads(inst).contains(thread)) {
            for &result in kernel.results(inst) {
                let held =
                    || (kernel.array(result).elements() >> reach.level(inst).lane_bits()) as u32;
                match kernel.ty(result) {
                    Type::Tile(_) => largest_tile = largest_tile.max(held()),
                    _ if matches!(kernel.op(inst), Op::Accumulator { .. }) => {
                        accumulators += held()
                    }
                    _ => {}
                }
            }
        }
        // A rough bound on what is live at a copy.
        let taken = WORKING_REGISTERS + accumulators + 3 * largest_tile;
        let most = MOST_IN_FLIGHT[usize::from(!registers.is_dynamic())];
        registers.of_thread(thread).saturating_sub(taken).min(most)
    };
    (0..kernel.threads).map(spare).collect()
}

pub(super) fn expand_copies(
    kernel: &mut Kernel,
    reach: &Reach,
    registers: &RegisterPlan,
    copies: &Copies,
) {
    let spare = spare_registers(kernel, reach, registers);
    rewrite(kernel, |e, inst| {
        let op = e.kernel.op(inst);
        let (is_load, reduce) = match *op {
            Op::CopyIn { .. } => (true, None),
            Op::CopyOut { reduce, .. } => (false, reduce),
            _ => return None,
        };
        let (Op::CopyIn { source, target, rows, predicate, .. }
        | Op::CopyOut { source, target, rows, predicate, .. }) = op
        else {
            return None;
        };
        if copies.method(inst).is_some() {
            return None;
        }
        let least_spare = reach.threads(inst).iter().map(|it| spare[it as usize]).min();
        // A row's index and address take registers too.
        let each = e.kernel.array(*source).dtype.bytes().div_ceil(4) as u32
            + 3 * u32::from(rows.is_some());
        let in_flight = least_spare.filter(|_| is_load).map_or(0, |spare| spare / each);
        let piece =
            1 << (in_flight.max(PIECE_ELEMENTS).ilog2() as usize + reach.level(inst).lane_bits());
        let predicate = *predicate;
        let mover = Mover { source: *source, target: *target, rows: *rows, is_load, reduce, piece };
        match predicate {
            Some(predicate) => e.when(predicate, |e| mover.all(e, copies)),
            None => mover.all(e, copies),
        }
        None
    });
}

struct Mover {
    source: Value,
    target: Value,
    rows: Option<Value>,
    is_load: bool,
    reduce: Option<BinaryOp>,
    /// The most elements at a time.
    piece: u32,
}

impl Mover {
    fn all(&self, e: &mut Emitter, copies: &Copies) {
        let shape =
            e.kernel.array(if self.is_load { self.target } else { self.source }).shape.clone();
        self.pieces(e, &[], &shape);
        // What a copy out has moved matters to the asynchronous proxy only if TMA comes near it.
        let [from, to] = [self.source, self.target].map(|view| allocation_of(e.kernel, view));
        let is_near_tma = [from, to].iter().any(|&root| copies.written_by_tma.contains(root))
            || copies.read_by_tma.contains(to);
        if is_near_tma || self.is_load {
            e.push(Op::CommitSmem);
        }
    }

    /// Moves the part that `outer` picks on the leading axes, and that has the shape `rest` on the others.
    fn pieces(&self, e: &mut Emitter, outer: &[Index], rest: &[u32]) {
        let zero = e.index(0);
        let elements = |shape: &[u32]| shape.iter().product::<u32>();
        if elements(rest) <= self.piece {
            let whole = rest.iter().map(|&size| Index::Range { start: zero, size });
            return self.one_piece(e, outer.iter().copied().chain(whole).collect());
        }
        let (size, inner) = (rest[0], &rest[1..]);
        let step = 1 << (self.piece / elements(inner)).max(1).ilog2();
        let with = |start, size| [outer, &[Index::Range { start, size }]].concat();

        let (body, end) = (e.kernel.add_loop_body(&[]), e.index(size - size % step));
        let index = e.kernel.region_params(body)[0];
        self.pieces(&mut e.inside(body), &with(index, step), inner);
        e.push(Op::For { start: zero, end, step, init: vec![], body });
        if size % step != 0 {
            self.pieces(e, &with(end, size % step), inner);
        }
    }

    fn one_piece(&self, e: &mut Emitter, indices: Vec<Index>) {
        let picks = self.rows.map(|rows| picked_rows(e, rows, &indices));
        let mut part = |source, is_global: bool| {
            let mut indices = indices.clone();
            if is_global && picks.is_some() {
                indices[0] =
                    Index::Range { start: e.index(0), size: e.kernel.ty(source).shape()[0] };
            }
            e.value(Op::Slice { source, indices })
        };
        let (source, target) = (part(self.source, self.is_load), part(self.target, !self.is_load));
        let value = match picks.filter(|_| self.is_load) {
            Some(indices) => {
                let zero = e.kernel.constant(Literal::new(e.kernel.array(source).dtype, 0));
                e.value(Op::Gather {
                    source,
                    indices,
                    axis: 0,
                    out_of_range: OutOfRange::Fill(zero),
                })
            }
            None => e.value(Op::Load { source }),
        };
        e.push(match (picks.filter(|_| !self.is_load), self.reduce) {
            (Some(indices), _) => Op::Scatter { target, indices, value, axis: 0 },
            (_, Some(op)) => Op::Atomic { op: AtomicOp::Combine(op), target, value, fetch: false },
            _ => Op::Store { target, value },
        });
    }
}

/// The index of each element's row, for a gather or a scatter, in which a negative one would wrap.
fn picked_rows(e: &mut Emitter, rows: Value, piece: &[Index]) -> Value {
    let (own, zero, outside) = (
        e.value(Op::TileSlice { x: rows, indices: vec![piece[0]] }),
        e.index(0),
        e.index(i32::MAX as u32),
    );
    let condition = e.compare(CompareOp::Lt, own, zero);
    let x = e.value(Op::Select { condition, x: outside, y: own });
    let shape: Shape = piece.iter().map(|index| index.size()).collect();
    e.value(Op::Broadcast { x, shape, axes: [0][..].into() })
}
