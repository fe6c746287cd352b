//! How the layout of one tile suggests the layout of another.

use super::groups::is_spread;
use smalti_ir::{Index, Inst, Kernel, Op, Value};
use smalti_layout::RegisterLayout;

#[derive(Clone)]
pub(super) struct Link {
    pub to: Value,
    /// For each of its axes, the axis of the other tile that it follows. There are none for a
    /// bitcast, which only rescales the last.
    axes: Vec<Option<usize>>,
}

impl Link {
    /// The layout that it suggests for its tile, which has `shape`.
    pub fn follow(&self, from: &RegisterLayout, shape: &[u32]) -> RegisterLayout {
        let (old, new) =
            (from.layout().shape()[from.layout().shape().len() - 1], shape[shape.len() - 1]);
        match self.axes[..] {
            [] if new >= old => from.refined(new / old),
            [] => from.coarsened(old / new),
            _ => from.mapped(shape, &self.axes),
        }
    }

    pub fn keeps_order(&self) -> bool {
        self.axes.iter().flatten().is_sorted()
    }
}

/// The links that an operation makes, each with the tile that it starts from.
pub(super) fn links_of(kernel: &Kernel, inst: Inst) -> Vec<(Value, Link)> {
    let op = kernel.op(inst);
    if !op.rearranges() {
        return Vec::new();
    }
    let result = kernel.result(inst);
    let rank = |value| kernel.ty(value).shape().len();
    let mut links = Vec::new();
    // Where no axis is dropped, the link also works in reverse.
    let mut link = |from: Value, to: Value, axes: Vec<Option<usize>>, reversible: bool| {
        if reversible && rank(from) == rank(to) {
            let back =
                (0..rank(from)).map(|axis| axes.iter().position(|&other| other == Some(axis)));
            links.push((to, Link { to: from, axes: back.collect() }));
        }
        links.push((from, Link { to, axes }));
    };
    match op {
        Op::Broadcast { x, axes, .. } => link(result, *x, broadcast_axes(kernel, *x, axes), false),
        Op::Concat { parts, .. } => {
            parts
                .iter()
                .for_each(|&part| link(part, result, (0..rank(part)).map(Some).collect(), true));
        }
        Op::Bitcast { x, .. } => {
            link(*x, result, Vec::new(), false);
            link(result, *x, Vec::new(), false);
        }
        Op::TileTranspose { x, .. }
        | Op::TileSlice { x, .. }
        | Op::Reduce { x, .. }
        | Op::Relayout { x, .. } => {
            link(*x, result, source_axes(kernel, op).into_iter().map(Some).collect(), true);
        }
        _ => {}
    }
    links.retain(|(from, link)| is_spread(kernel, *from) && is_spread(kernel, link.to));
    links
}

/// For each axis of a broadcast's operand, the result's axis that varies with it.
pub(crate) fn broadcast_axes(kernel: &Kernel, x: Value, axes: &[u32]) -> Vec<Option<usize>> {
    axes.iter()
        .zip(kernel.ty(x).shape())
        .map(|(&axis, &size)| (size > 1).then_some(axis as usize))
        .collect()
}

/// For each axis of the result of a transpose, a slice or a reduction, its operand's axis.
pub(crate) fn source_axes(kernel: &Kernel, op: &Op) -> Vec<usize> {
    let all = 0..kernel.ty(op.operands()[0]).shape().len();
    match op {
        Op::TileTranspose { permutation, .. } => {
            permutation.iter().map(|&axis| axis as usize).collect()
        }
        Op::TileSlice { indices, .. } => {
            all.filter(|&axis| matches!(indices[axis], Index::Range { .. })).collect()
        }
        Op::Reduce { axes, .. } => all.filter(|&axis| !axes.contains(&(axis as u32))).collect(),
        _ => all.collect(),
    }
}
