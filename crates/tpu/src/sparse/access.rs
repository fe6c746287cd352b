//! Loads and stores, a register at a time. One of whole neighbours is plain, and any other is by index.

use super::moves::{Position, extract, lane_indices, positions};
use super::registers::Splitter;
use crate::build::Build;
use crate::memory::{Checked, start_of, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{View, root_of};
use smalti_ir::passes::Emitter;
use smalti_ir::{BinaryOp, CompareOp, Index, Kernel, Op, Value};

/// The allocations that only hold scalars: each access is of one, and no DMA by index takes them.
pub(super) fn scalar_roots(kernel: &Kernel) -> FxHashSet<Value> {
    let mut roots = FxHashMap::default();
    for op in kernel.walk().map(|inst| kernel.op(inst)) {
        if let Op::IndexedDma(dma) = op {
            roots.extend([dma.near(), dma.indices].map(|view| (root_of(kernel, view), false)));
        } else if let Some((view, _)) = op.accessed() {
            *roots.entry(root_of(kernel, view)).or_insert(true) &=
                kernel.ty(view).shape().is_empty();
        }
    }
    roots.into_iter().filter_map(|(root, is_scalar)| is_scalar.then_some(root)).collect()
}

/// Gives the parts of its result, if it has one.
pub(super) fn access(s: &Splitter, e: &mut Emitter, op: &Op) -> Checked<Vec<Value>> {
    let (old, _) = op.accessed().expect("it is an access");
    let (view, dtype) = (s.part(e, old, 0), e.dtype(old));
    let (view, is_scalar) =
        (View::of(e.kernel, view), s.scalar_roots.contains(&root_of(e.kernel, old)));
    if dtype.bits() != 32 {
        let message = format!("a SparseCore doesn't load or store {dtype} in smalti");
        return Err(Diagnostic::error(codes::TPU_UNSUPPORTED_TYPE, message)
            .with_help("keep the array in 32 bits, or only move it by DMA"));
    }
    if view.shape != e.shape(view.root) {
        let message = "a SparseCore can't reach an allocation whose axes a reshape has joined";
        return Err(unsupported(message, "allocate it in the shape that you slice"));
    }
    let (indices, value, mask) = match *op {
        Op::Store { value, .. } => (None, Some(value), None),
        Op::StoreMasked { value, mask, .. } => (None, Some(value), Some(mask)),
        Op::LoadIndexed { ref indices, mask, .. } => (Some(indices), None, mask),
        Op::StoreIndexed { ref indices, value, mask, .. } => (Some(indices), Some(value), mask),
        Op::FetchAdd { .. } if !is_scalar => {
            let message = "`fetch_add` is on memory that also holds vectors";
            return Err(unsupported(message, "keep the counters in an allocation of their own"));
        }
        _ => (None, None, None),
    };
    let adds = matches!(op, Op::StoreIndexed { adds: true, .. });
    let shape = e.shape(indices.map_or(old, |tiles| tiles[0]));
    let is_a_row = indices.is_none()
        && view
            .axes
            .last()
            .is_some_and(|axis| (axis.along + 1, axis.scale) == (view.shape.len(), 1));

    let mut results = Vec::new();
    for (n, mut at) in positions(s, &shape).into_iter().enumerate() {
        let used = at.last().map_or(1, |run| run.last - run.first + 1);
        let mut mask = mask.map(|mask| s.part(e, mask, n));
        let value = value.map(|value| s.part(e, value, n));
        if let Some(tiles) = indices {
            let sizes = e.shape(old);
            let given = |(&tile, size)| Position::below(size, s.part(e, tile, n));
            at = tiles.iter().zip(sizes).map(given).collect();
        }
        if is_scalar || is_a_row && used == s.lanes && mask.is_none() {
            at.iter_mut().for_each(|run| run.last = run.first);
            let mut indices = Vec::from_iter(in_root(s, e, &view, &at).into_iter().map(Index::At));
            if let Some(last) = indices.last_mut().filter(|_| !is_scalar) {
                *last = Index::Range { start: last.start(), size: s.lanes };
            }
            let target = e.value(Op::Slice { source: view.root, indices });
            match (op, value, mask) {
                (&Op::FetchAdd { value, subcore, .. }, ..) => {
                    let (value, subcore) = (s.part(e, value, 0), s.part(e, subcore, 0));
                    results.push(e.value(Op::FetchAdd { target, value, subcore }))
                }
                (_, Some(value), Some(mask)) => {
                    e.when(mask, |e| _ = e.push(Op::Store { target, value }))
                }
                (_, Some(value), None) => _ = e.push(Op::Store { target, value }),
                _ => results.push(e.value(Op::Load { source: target })),
            }
            continue;
        }
        let whole = |e: &mut Emitter, x| e.broadcast(x, &[s.lanes]);
        let indices = in_root(s, e, &view, &at).into_iter().map(|index| whole(e, index)).collect();
        if value.is_some() && used < s.lanes {
            let lane = lane_indices(s, e);
            let is_used = e.test(CompareOp::Lt, lane, used.into());
            mask = e.also(mask, is_used);
        }
        let mask = mask.map(|mask| whole(e, mask));
        if let Some(value) = value.map(|value| whole(e, value)) {
            e.push(Op::StoreIndexed { target: view.root, indices, value, mask, adds });
        } else {
            let found = e.value(Op::LoadIndexed { source: view.root, indices, mask });
            results.push(if shape.is_empty() { extract(e, found, 0) } else { found });
        }
    }
    Ok(results)
}

/// The index along each of the root's axes, of these positions in the view.
fn in_root(s: &Splitter, e: &mut Emitter, view: &View, at: &[Position]) -> Vec<Value> {
    let mut indices = Vec::from_iter(view.origin.iter().map(|origin| start_of(e, origin)));
    for (axis, position) in view.axes.iter().zip(at).filter(|(axis, _)| axis.size > 1) {
        let own = position.value(s, e);
        let offset = e.with(BinaryOp::Mul, own, axis.scale.into());
        indices[axis.along] = e.binary(BinaryOp::Add, indices[axis.along], offset);
    }
    indices
}
