//! A `dot` becomes an MMA: both tiles are padded with zeros, and the right one goes to shared memory.
//! Tensor cores can't keep all the bits of `f32`, so such a `dot` becomes a loop of `fma`s.

use crate::layouts::MmaOperand;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Reach, ThreadSet};
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{Array, BinaryOp, Index, Inst, Kernel, Literal, Op, Shape, Value, limits};
use smalti_tensor::DType;

/// The most of its factors that a `dot` of full `f32` keeps in shared memory: 32 KiB for a thread.
const BUFFER_ELEMENTS: u32 = 8192;

pub(super) fn expand(kernel: &mut Kernel) -> Result<(), Diagnostic> {
    if !super::has(kernel, |op| matches!(op, Op::Dot { .. })) {
        return Ok(());
    }
    for inst in kernel.walk() {
        let Op::Dot { a, b, full: false, .. } = *kernel.op(inst) else { continue };
        let [m, k, n] = padded_sizes(kernel, a, b).map(u64::from);
        if (m * k).max(k * n).max(m * n) > limits::TILE_ELEMENTS.into() {
            let message =
                format!("`dot` is too large once it is padded to [{m}, {k}] × [{k}, {n}]");
            let error = Diagnostic::error(codes::UNSUPPORTED_MMA_SHAPE, message)
                .at(kernel.span_of(inst).clone());
            return Err(error.with_help("multiply smaller slices, and add up the results"));
        }
    }
    let reach = Reach::of(kernel);
    let mut buffers = Buffers::new();
    rewrite(kernel, |e, inst| {
        let Op::Dot { full, .. } = *e.kernel.op(inst) else { return None };
        let multiply = if full { multiply_in_lanes } else { multiply };
        let body = e.kernel.add_region();
        let product = multiply(&mut e.inside(body), inst, reach.threads(inst), &mut buffers);
        e.inside(body).push(Op::Yield { values: vec![product] });
        Some(vec![e.value(Op::Scope { body })])
    });
    let body = kernel.body();
    kernel.insts_mut(body).splice(..0, buffers.into_iter().map(|(_, inst)| inst));
    Ok(())
}

/// Allocations for the kernel's whole life, each with the first of the threads that have a part in it.
type Buffers = Vec<(u32, Inst)>;

/// The allocator reuses space only within one thread of a lone block. Elsewhere, products of one shape
/// share a buffer.
fn buffer(e: &mut Emitter, array: Array, first: u32, buffers: &mut Buffers) -> Value {
    let is_reusable = array.shape[0] == 1 && e.kernel.cluster_size() == 1;
    let op = Op::Smem { array, layout: None };
    if is_reusable {
        return e.value(op);
    }
    let known = buffers.iter().position(|&(own, inst)| own == first && *e.kernel.op(inst) == op);
    let at = known.unwrap_or_else(|| {
        buffers.push((first, e.kernel.create(op, e.span.clone())));
        buffers.len() - 1
    });
    e.kernel.result(buffers[at].1)
}

/// The threads that come here share the allocation, so each has a part of its own.
fn own_buffer(
    e: &mut Emitter,
    dtype: DType,
    [rows, columns]: [u32; 2],
    threads: ThreadSet,
    buffers: &mut Buffers,
) -> Value {
    let (first, last) = (threads.iter().next().unwrap_or(0), threads.iter().last().unwrap_or(0));
    let array = Array::new(dtype, &[last - first + 1, rows, columns]);
    let (all, thread, first) =
        (buffer(e, array, first, buffers), e.value(Op::ThreadIndex), e.index(first));
    let (own, start) = (e.binary(BinaryOp::Sub, thread, first), e.index(0));
    let ranges = [rows, columns].map(|size| Index::Range { start, size });
    e.value(Op::Slice { source: all, indices: [&[Index::At(own)], &ranges[..]].concat() })
}

fn padded_sizes(kernel: &Kernel, a: Value, b: Value) -> [u32; 3] {
    let (left, right) = (kernel.array(a), kernel.array(b));
    let depth = left.shape[1].next_multiple_of(MmaOperand::depth(left.dtype));
    [left.shape[0].next_multiple_of(64), depth, right.shape[1].next_multiple_of(8)]
}

fn multiply(e: &mut Emitter, dot: Inst, threads: ThreadSet, buffers: &mut Buffers) -> Value {
    let Op::Dot { a, b, tf32, .. } = *e.kernel.op(dot) else { unreachable!("it is a `dot`") };
    let (result, [m, k, n]) =
        (e.kernel.array(e.kernel.result(dot)).clone(), padded_sizes(e.kernel, a, b));
    let (a, value) = (padded(e, a, [m, k]), padded(e, b, [k, n]));

    let (dtype, start) = (e.kernel.array(b).dtype, e.index(0));
    let b = own_buffer(e, dtype, [k, n], threads, buffers);
    e.push(Op::Store { target: b, value });
    e.push(Op::CommitSmem);

    let accumulator = e.value(Op::Accumulator { array: Array::new(result.dtype, &[m, n]) });
    e.push(Op::plain_mma(accumulator, [a, b], tf32));
    let x = e.value(Op::Load { source: accumulator });
    e.value(Op::TileSlice {
        x,
        indices: result.shape.iter().map(|&size| Index::Range { start, size }).collect(),
    })
}

/// Adds up the outer products of `a`'s columns and `b`'s rows. Row `k` of a buffer holds both, and
/// a long product fills it several times.
fn multiply_in_lanes(
    e: &mut Emitter,
    dot: Inst,
    threads: ThreadSet,
    buffers: &mut Buffers,
) -> Value {
    let Op::Dot { a, b, .. } = *e.kernel.op(dot) else { unreachable!("it is a `dot`") };
    let shape = e.kernel.array(e.kernel.result(dot)).shape.clone();
    let (m, n, depth) = (shape[0], shape[1], e.kernel.array(a).shape[1]);
    let rows = depth.min(1 << (BUFFER_ELEMENTS / (m + n)).max(1).ilog2());
    let both = own_buffer(e, DType::F32, [rows, m + n], threads, buffers);
    let range = |e: &mut Emitter, start, size| Index::Range { start: e.index(start), size };
    let sides = [range(e, 0, m), range(e, m, n)];

    // Every `dot` waits for the thread's MMAs, and a kernel may release their operands after it.
    e.push(Op::WaitMma { pending: 0 });
    let zero = e.kernel.constant(Literal::new(DType::F32, 0));
    let mut sum = e.value(Op::Splat { x: zero, shape: shape.clone() });
    for first in (0..depth).step_by(rows as usize) {
        let count = rows.min(depth - first);
        let (along, filled) = (range(e, first, count), range(e, 0, count));
        let left = e.value(Op::TileSlice { x: a, indices: vec![sides[0], along] });
        let left = e.value(Op::TileTranspose { x: left, permutation: Shape::from_slice(&[1, 0]) });
        let indices = vec![along, range(e, 0, n)];
        let right = e.value(Op::TileSlice { x: b, indices });
        for (value, side) in [left, right].into_iter().zip(sides) {
            let target = e.value(Op::Slice { source: both, indices: vec![filled, side] });
            e.push(Op::Store { target, value });
        }

        let body = e.kernel.add_loop_body(&[sum]);
        let [k, z] = e.kernel.region_params(body)[..] else { unreachable!("it carries one tile") };
        let mut inner = e.inside(body);
        let [x, y] = [0, 1].map(|axis: u32| {
            let indices = vec![Index::At(k), sides[axis as usize]];
            let source = inner.value(Op::Slice { source: both, indices });
            let (x, axes) = (inner.value(Op::Load { source }), Shape::from_slice(&[axis]));
            inner.value(Op::Broadcast { x, shape: shape.clone(), axes })
        });
        let values = vec![inner.value(Op::Fma { x, y, z })];
        inner.push(Op::Yield { values });
        let (start, end) = (e.index(0), e.index(count));
        sum = e.value(Op::For { start, end, step: 1, init: vec![sum], body });
    }
    sum
}

fn padded(e: &mut Emitter, mut tile: Value, sizes: [u32; 2]) -> Value {
    for (axis, size) in sizes.into_iter().enumerate() {
        let Array { dtype, shape } = e.kernel.array(tile);
        let (zero, mut shape) = (Literal::new(*dtype, 0), Shape::clone(shape));
        shape[axis] = size - shape[axis];
        if shape[axis] > 0 {
            let x = e.kernel.constant(zero);
            let parts = vec![tile, e.value(Op::Splat { x, shape })];
            tile = e.value(Op::Concat { parts, axis: axis as u32 });
        }
    }
    tile
}
