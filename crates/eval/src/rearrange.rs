//! Operations that move or combine the elements of tiles, one position at a time.

use crate::element::Element;
use crate::thread::Thread;
use crate::tile::{Tile, coordinates};
use smalti_ir::{Array, BinaryOp, Inst, Kernel, Op};
use smalti_tensor::DType;

pub(crate) fn rearrange(kernel: &Kernel, thread: &Thread, inst: Inst) -> Tile {
    let (op, result) = (kernel.op(inst), kernel.array(kernel.result(inst)));
    let first = op.operands()[0];
    let (source, tile) = (kernel.array(first), thread.tile(first));
    match op {
        Op::Reshape { .. } | Op::Relayout { .. } => tile,
        Op::Bitcast { dtype, .. } => bitcast(source.dtype, *dtype, &tile),
        Op::Broadcast { axes, .. } => {
            let element = |at: Vec<u32>| {
                let from =
                    axes.iter().zip(&source.shape).map(|(&axis, size)| at[axis as usize] % size);
                tile[offset(source, from)]
            };
            positions(result).map(element).collect()
        }
        Op::TileTranspose { permutation, .. } => {
            let mut elements = vec![Element::default(); tile.len()];
            for (at, &element) in positions(source).zip(tile.iter()) {
                elements[offset(result, permutation.iter().map(|&axis| at[axis as usize]))] =
                    element;
            }
            elements.into()
        }
        Op::Concat { parts, axis } => {
            let (mut elements, mut start) =
                (vec![Element::default(); result.elements() as usize], 0);
            for &part in parts {
                for (mut at, &element) in
                    positions(kernel.array(part)).zip(thread.tile(part).iter())
                {
                    at[*axis as usize] += start;
                    elements[offset(result, at)] = element;
                }
                start += kernel.array(part).shape[*axis as usize];
            }
            elements.into()
        }
        Op::Reduce { op, axes, .. } => reduce(*op, inst, (source, &tile), axes, result),
        _ => unreachable!("`{}` doesn't rearrange a tile", op.name()),
    }
}

fn bitcast(from: DType, to: DType, tile: &[Element]) -> Tile {
    let (from, to) = (from.bits(), to.bits());
    if from <= to {
        let join = |parts: &[Element]| Element::joined(parts.iter().copied(), from);
        return tile.chunks((to / from) as usize).map(join).collect();
    }
    tile.iter().flat_map(|whole| (0..from / to).map(move |n| whole.part(n, to))).collect()
}

fn reduce(
    op: BinaryOp,
    inst: Inst,
    (source, tile): (&Array, &[Element]),
    axes: &[u32],
    result: &Array,
) -> Tile {
    let wide = if source.dtype.is_float() { DType::F64 } else { source.dtype };
    let mut totals = vec![None; result.elements() as usize];
    for (at, &element) in positions(source).zip(tile) {
        let kept = at.into_iter().zip(0..).filter(|(_, axis)| !axes.contains(axis));
        let total = &mut totals[offset(result, kept.map(|(index, _)| index))];
        let element = element.cast(source.dtype, wide);
        *total =
            total.map_or(Some(element), |total| Element::binary(op, wide, inst, total, element));
    }
    totals.into_iter().flatten().map(|total| total.cast(wide, source.dtype)).collect()
}

/// Every position, in row-major order.
fn positions(array: &Array) -> impl Iterator<Item = Vec<u32>> {
    (0..array.elements() as usize).map(|at| coordinates(&array.shape, at))
}

fn offset(array: &Array, position: impl IntoIterator<Item = u32>) -> usize {
    array.shape.iter().zip(position).fold(0, |offset, (size, index)| offset * size + index) as usize
}
