//! DMAs, which move whole tiles of memory.
//!
//! An array that one takes single rows of is [stored](super::buffer::stored) with tiles of one row,
//! and so is whatever it is copied to or from.

use super::buffer::{Buffer, stored};
use super::dma_end::{End, Range};
use super::fresh::depends_on_steps;
use super::place::{Place, Side, start_of};
use super::window::{Ends, as_stored};
use super::{Checked, Pass, access_of, is_global, unsupported};
use rustc_hash::{FxHashMap, FxHashSet};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Facts, Reach, root_of};
use smalti_ir::passes::Emitter;
use smalti_ir::{Access, DmaRange, Index, Inst, Kernel, Op, Remote, Shape, Space, Value, limits};

fn is_dma(op: &Op) -> bool {
    matches!(op, Op::Dma { .. } | Op::WaitDma { .. })
}

/// The source and the target of a DMA or a wait, and its semaphore.
fn ends_of(kernel: &Kernel, op: &Op) -> Checked<([End; 2], Value)> {
    let (&Op::Dma { source, target, semaphore, ref ranges, .. }
    | &Op::WaitDma { source, target, semaphore, ref ranges, .. }) = op
    else {
        unreachable!("it is a DMA or a wait")
    };
    Ok((End::both(kernel, [source, target], ranges)?, semaphore))
}

/// Checks every DMA, and gives the roots that must be stored by rows.
pub(super) fn check(kernel: &Kernel, facts: &Facts) -> Checked<FxHashSet<Value>> {
    let at = |inst| move |error: Diagnostic| error.at(kernel.span_of(inst).clone());
    let dmas = (kernel.walk().filter(|&inst| is_dma(kernel.op(inst))))
        .map(|inst| Ok((inst, ends_of(kernel, kernel.op(inst)).map_err(at(inst))?)))
        .collect::<Checked<Vec<_>>>()?;
    let mut by_rows = FxHashSet::default();
    if dmas.is_empty() {
        return Ok(by_rows);
    }
    let (ends, reach) = (Ends::of(kernel), Reach::of(kernel));
    let mut halves = FxHashMap::<Value, [bool; 2]>::default();
    for &(inst, (ref both, semaphore)) in &dmas {
        let is_start = matches!(kernel.op(inst), Op::Dma { .. });
        halves.entry(root_of(kernel, semaphore)).or_default()[usize::from(is_start)] = true;
        if let Op::Dma { remote: Some(Remote { sent, .. }), .. } = *kernel.op(inst) {
            halves.entry(root_of(kernel, sent)).or_default()[1] = true;
            check_remote_target(kernel, semaphore, both).map_err(at(inst))?;
        }
        for end in both {
            if end.takes_rows(kernel, facts).map_err(at(inst))? {
                by_rows.insert(end.root);
            }
            // A DMA that has ranges may be empty.
            let is_sure =
                end.ranges.is_empty() && !reach.is_conditional(inst) && !reach.is_in_loop(inst);
            if is_start && is_sure {
                check_inside(kernel, &ends, end).map_err(at(inst))?;
            }
        }
    }
    // One that counts on a regular semaphore has `wait_signal`s.
    let counts_bytes = |semaphore| kernel.ty(semaphore).space() == Some(Space::Semaphore);
    for &(inst, (_, semaphore)) in dmas.iter().filter(|(_, (_, it))| counts_bytes(*it)) {
        let root = root_of(kernel, semaphore);
        let (message, help) = match halves[&root] {
            _ if matches!(kernel.defining_op(root), Some(Op::PassedSemaphores { .. })) => continue,
            [false, _] => (
                "nothing waits for this DMA",
                "add a `wait_dma` on its semaphore, before its memory is used",
            ),
            [_, false] => (
                "no DMA is started on the semaphore that this waits for",
                "start one with `dma`, or the wait never ends",
            ),
            _ => continue,
        };
        return Err(Diagnostic::error(codes::TPU_UNPAIRED_DMA, message)
            .at(kernel.span_of(inst).clone())
            .with_help(help));
    }

    let pairs: Vec<_> = dmas.iter().map(|(_, ([from, to], _))| [from.root, to.root]).collect();
    while let Some(roots) = pairs.iter().find(|[a, b]| by_rows.contains(a) != by_rows.contains(b)) {
        by_rows.extend(roots);
    }
    for (inst, (both, _)) in &dmas {
        for end in both.iter().filter(|end| by_rows.contains(&end.root)) {
            check_by_rows(kernel, end).map_err(at(*inst))?;
        }
    }
    Ok(by_rows)
}

fn check_remote_target(kernel: &Kernel, semaphore: Value, [_, target]: &[End; 2]) -> Checked {
    if kernel.ty(semaphore).space() == Some(Space::RegularSemaphore) && !target.ranges.is_empty() {
        let message = "a DMA that has a range counts on a regular semaphore";
        return Err(unsupported(message, "use DMA semaphores, or a slice of a fixed size"));
    }
    match kernel.defining_op(target.root) {
        Some(&Op::Window { source }) if depends_on_steps(kernel, source) => Err(unsupported(
            "a remote DMA writes a window that moves, whose buffer the sender can't know",
            "send it to `smem` or to an array in HBM, or give the window all of its array",
        )),
        _ => Ok(()),
    }
}

fn check_by_rows(kernel: &Kernel, end: &End) -> Checked {
    if end.rank_in_array() == limits::RANK as usize {
        let message = "a DMA takes single rows of an array of 8 axes";
        return Err(unsupported(message, "join two of its axes"));
    }
    if end.may_take_padding_rows(kernel) {
        return Err(unsupported(
            "a DMA may take the padding below an array, which has none since DMAs take single rows of it",
            "start and end every DMA of these arrays at a multiple of 8 rows, or pad the array to one. In Pallas, \
             say so with `pl.multiple_of`, for both the start and the size of a slice or for neither",
        ));
    }
    Ok(())
}

fn check_inside(kernel: &Kernel, ends: &Ends, End { root, shape, sides, .. }: &End) -> Checked {
    for (axis, (side, &size)) in sides.iter().zip(shape).enumerate() {
        let leaves = |start: i64| start < 0 || start + i64::from(side.size) > size.into();
        if let Some((start, when)) = ends.find(kernel, &side.start, leaves) {
            let (end, name) =
                (start + i64::from(side.size), kernel.name_of(*root).unwrap_or_default());
            let message = format!(
                "a DMA takes {start}..{end} along axis {axis} of `{name}`, which has {size}"
            );
            return Err(Diagnostic::error(codes::TPU_OUTSIDE_ARRAY, message)
                .with_note(format!(
                    "that is in the {when} step of the grid, and a DMA is never masked"
                ))
                .with_help("keep it inside the array, or use a `window`"));
        }
    }
    Ok(())
}

/// The roots that some DMA reads or writes.
pub(super) fn roots(kernel: &Kernel) -> FxHashSet<Value> {
    let dmas = kernel.walk().map(|inst| kernel.op(inst)).filter(|op| is_dma(op));
    dmas.flat_map(|op| op.operands().into_iter().take(2))
        .map(|view| root_of(kernel, view))
        .collect()
}

/// The roots that other cores write.
pub(super) fn remote_targets(kernel: &Kernel) -> FxHashSet<Value> {
    let target = |inst| match *kernel.op(inst) {
        Op::Dma { target, remote: Some(_), .. } => Some(root_of(kernel, target)),
        _ => None,
    };
    kernel.walk().filter_map(target).collect()
}

/// The same semaphore, as one slice of its array.
pub(crate) fn one_semaphore(e: &mut Emitter, semaphore: Value) -> Checked<Value> {
    let Place { root, sides, .. } = Place::of(e.kernel, semaphore)?;
    let indices = sides.iter().map(|side| Index::At(start_of(e, &side.start))).collect();
    Ok(e.value(Op::Slice { source: root, indices }))
}

impl Pass<'_> {
    pub(super) fn dma(&mut self, e: &mut Emitter, inst: Inst) -> Checked {
        let op = e.kernel.op(inst).clone();
        let (mut ends, semaphore) = ends_of(e.kernel, &op)?;
        for end in &mut ends {
            end.fold_ranges(e);
        }
        let [(source, axes), (target, _)] = [self.end(e, &ends[0])?, self.end(e, &ends[1])?];
        let range = |(from, to): (&Range, &Range)| DmaRange {
            axis: axes[from.axis],
            from: from.start,
            to: to.start,
            count: from.count,
            is_padded: from.is_padded,
        };
        let ranges = ends[0].ranges.iter().zip(&ends[1].ranges).map(range).collect();
        let semaphore = one_semaphore(e, semaphore)?;
        let legal = match op {
            Op::Dma { mut remote, .. } => {
                if let Some(Remote { sent, .. }) = &mut remote {
                    *sent = one_semaphore(e, *sent)?;
                }
                Op::Dma { source, target, semaphore, ranges, remote }
            }
            Op::WaitDma { side, .. } => Op::WaitDma { source, target, semaphore, ranges, side },
            _ => unreachable!("it is a DMA or a wait"),
        };
        e.push(legal);
        Ok(())
    }

    /// The same elements, as one slice that keeps the last two axes. For each axis of the end's
    /// array that the slice keeps, it also gives the slice's own.
    fn end(&self, e: &mut Emitter, end: &End) -> Checked<(Value, Shape)> {
        let (rank, by_rows) = (end.shape.len(), self.by_rows.contains(&end.root));
        let buffer = match &end.reshaped {
            Some(inner) => {
                let (source, shape) =
                    (self.end(e, inner)?.0, stored(&end.shape, 1, by_rows).into());
                Buffer::new(e.value(Op::ReshapeView { source, shape }), rank, by_rows)
            }
            None if is_global(e.kernel, end.root) => {
                Buffer::new(as_stored(e, end.root, &end.shape, by_rows), rank, by_rows)
            }
            None => self.buffers[self.of_root[&end.root]].clone(),
        };
        if let Some(&Op::Window { source }) = e.kernel.defining_op(buffer.memory)
            && !buffer.edges.is_empty()
            && access_of(e.kernel, source) == Access::In
        {
            let message =
                "a DMA would copy what a TPU pads a window with, past the edge of its array";
            return Err(unsupported(
                message,
                "`load` from the window, and `store` the tile in `smem` first",
            ));
        }
        let sides = buffer.sides(e, &end.sides);
        let is_kept = |axis: usize| {
            axis + 2 >= sides.len() || end.axes.iter().any(|&own| buffer.axes[own] == axis)
        };
        let index = |(axis, Side { start, size, .. }): (usize, &Side)| match start_of(e, start) {
            start if is_kept(axis) => Index::Range { start, size: *size },
            start => Index::At(start),
        };
        let indices = sides.iter().enumerate().map(index).collect();
        let axes =
            buffer.axes.iter().map(|&axis| (0..axis).filter(|&it| is_kept(it)).count() as u32);
        Ok((e.value(Op::Slice { source: buffer.memory, indices }), axes.collect()))
    }
}
