//! A SparseCore's DMAs. Afterwards each view is one slice of its array, and each tile of indices is one register.

use crate::build::Build;
use crate::memory::{Checked, Place, Side, one_semaphore, plain_axes, start_of, unsupported};
use crate::target::sparse_tile;
use smalti_ir::analysis::Facts;
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{DmaRange, Index, IndexedDma, Kernel, Op, Value};

pub(super) fn legalize(kernel: &mut Kernel, lanes: u32) -> Checked {
    let (facts, mut outcome) = (Facts::of(kernel), Ok(()));
    rewrite(kernel, |e, inst| {
        match replace(e, &facts, e.kernel.op(inst).clone(), lanes) {
            Ok(is_replaced) => return is_replaced.then(Vec::new),
            Err(error) if outcome.is_ok() => outcome = Err(error.at(e.span.clone())),
            Err(_) => {}
        }
        None
    });
    outcome
}

fn replace(e: &mut Emitter, facts: &Facts, mut op: Op, lanes: u32) -> Checked<bool> {
    if let Op::Dma { remote: Some(remote), .. } = &mut op {
        remote.sent = one_semaphore(e, remote.sent)?;
    }
    match &mut op {
        Op::Dma { source, target, semaphore, ranges, .. }
        | Op::WaitDma { source, target, semaphore, ranges, .. } => {
            *source = plain(e, facts, *source, ranges, |range| &mut range.from)?;
            *target = plain(e, facts, *target, ranges, |range| &mut range.to)?;
            *semaphore = one_semaphore(e, *semaphore)?;
        }
        Op::IndexedDma(dma) => return indexed(e, facts, dma.clone(), lanes, Op::IndexedDma),
        Op::WaitIndexedDma(dma) => {
            return indexed(e, facts, dma.clone(), lanes, Op::WaitIndexedDma);
        }
        _ => return Ok(false),
    }
    e.push(op);
    Ok(true)
}

fn indexed(
    e: &mut Emitter,
    facts: &Facts,
    mut dma: IndexedDma,
    lanes: u32,
    operation: fn(IndexedDma) -> Op,
) -> Checked<bool> {
    dma.semaphore = one_semaphore(e, dma.semaphore)?;
    let (near, far) = (dma.near(), plain(e, facts, dma.far(), &mut [], |range| &mut range.to)?);
    let mut push = |e: &mut Emitter, near, indices| {
        let ranges = dma.range.as_mut_slice();
        let near = plain(e, facts, near, ranges, |range| &mut range.to)?;
        let indices = match e.kernel.ty(indices).space() {
            Some(_) => plain(e, facts, indices, ranges, |range| &mut range.from)?,
            None => indices,
        };
        let (source, target) = if dma.scatters { (near, far) } else { (far, near) };
        e.push(operation(IndexedDma { source, target, indices, ..dma }));
        Ok(true)
    };
    let (indices, count) = (dma.indices, e.shape(near)[0]);
    if e.kernel.ty(indices).space().is_some() {
        return push(e, near, indices);
    }
    if !count.is_multiple_of(lanes) {
        let message = format!("a DMA's {count} indices don't fill whole registers of {lanes}");
        return Err(unsupported(message, "store them in vector memory, and pass that reference"));
    }
    (0..count).step_by(lanes as usize).try_fold(true, |_, first| {
        let start = e.index(first);
        let rows = e.band(near, 0, start, lanes);
        let rows = e.value(Op::Slice { source: near, indices: rows });
        let own = e.part(indices, 0, first, lanes);
        push(e, rows, own)
    })
}

/// The same elements, as one slice. It has all of each axis that a range is along, which then starts where it did.
fn plain(
    e: &mut Emitter,
    facts: &Facts,
    view: Value,
    ranges: &mut [DmaRange],
    own_start: fn(&mut DmaRange) -> &mut Value,
) -> Checked<Value> {
    let Place { root, shape, mut sides, .. } = Place::of(e.kernel, view)?;
    let Some(axes) = plain_axes(e.kernel, view).filter(|_| shape == e.shape(root)) else {
        let message = "a SparseCore's DMA can't take a reshaped, transposed or strided view";
        return Err(unsupported(message, "give the array the shape that you slice"));
    };
    for range in ranges.iter_mut() {
        if range.is_padded {
            let message = "a SparseCore's DMA may run past the ragged edge of its array";
            return Err(unsupported(message, "pad the array to whole blocks"));
        }
        let (start, offset) = (&mut sides[axes[range.axis as usize]].start, *own_start(range));
        match e.kernel.int_constant(offset) {
            Some(constant) => start.constant = start.constant.wrapping_add(constant as i32),
            None => start.terms.push((offset, 1)),
        }
    }
    let tile = sparse_tile(e.dtype(root));
    if sides.last().is_some_and(|side| !side.start.fact(e.kernel, facts).is_multiple_of(tile)) {
        let message =
            format!("a SparseCore's DMA may not start at a multiple of {tile} along the last axis");
        let help =
            "compute the start as a count times that, or in Pallas say so with `pl.multiple_of`";
        return Err(unsupported(message, help));
    }
    for range in ranges {
        let axis = axes[range.axis as usize];
        let side = std::mem::replace(&mut sides[axis], Side::whole(shape[axis]));
        *own_start(range) = start_of(e, &side.start);
    }
    let index = |(axis, side): (usize, &Side)| match start_of(e, &side.start) {
        start if axes.contains(&axis) => Index::Range { start, size: side.size },
        start => Index::At(start),
    };
    let indices = sides.iter().enumerate().map(index).collect();
    Ok(e.value(Op::Slice { source: root, indices }))
}
