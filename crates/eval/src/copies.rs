//! Starting copies.

use crate::asynchronous::Work;
use crate::barrier::Signal;
use crate::cluster::Request;
use crate::element::Element;
use crate::grid;
use crate::machine::{BarrierId, Machine, Outcome};
use crate::thread::Thread;
use crate::view::{Cut, View};
use smalti_ir::{Completion, Inst, Op, Value};
use std::rc::Rc;

impl Machine<'_, '_, '_> {
    pub(crate) fn copy_in(&mut self, thread: &Thread, inst: Inst) -> Outcome {
        let (kernel, actor) = (self.kernel, thread.actor);
        let &Op::CopyIn { source, target, barrier, completion, rows, ref sharing, predicate } =
            kernel.op(inst)
        else {
            unreachable!("it is a copy in")
        };
        if predicate.is_some_and(|predicate| !thread.holds(predicate)) {
            return Ok(());
        }
        // With rows it is the target that has the copy's size, and with parts, the source.
        let size = kernel.array(if rows.is_some() { target } else { source }).bytes() as i64;
        let arrives = completion == Completion::Arrival;
        let signal = Signal { arrives, bytes: if arrives { 0 } else { -size }, is_copy: true };
        let (source, target) = (by_rows(thread, source, rows), thread.view(target));
        let barrier = BarrierId::of(thread, barrier);
        let Some(sharing) = sharing else {
            self.start(actor, inst, Work::CopyIn { source, target })?.barriers.push(barrier);
            return self.barrier(barrier).signal(signal);
        };

        let group = grid::group(kernel, actor.block, &sharing.axes);
        let part = sharing.partition.map_or(source.clone(), |axis| {
            let rank =
                group.iter().position(|&block| block == actor.block).expect("it is in its group");
            Rc::new(part_of(&source, &target.shape(), axis as usize, rank as i64))
        });
        let work = Work::CopyIn { source: part, target: target.clone() };
        let request = Request {
            group,
            source: Some(source),
            target,
            barrier,
            completion,
            partition: sharing.partition,
        };
        self.join(actor, inst, request, signal, |_| work)
    }

    pub(crate) fn copy_out(&mut self, thread: &Thread, inst: Inst) -> Outcome {
        let &Op::CopyOut { source, target, rows, reduce, predicate, deferred } =
            self.kernel.op(inst)
        else {
            unreachable!("it is a copy out")
        };
        let work = match predicate.is_none_or(|predicate| thread.holds(predicate)) {
            true => {
                let (source, target) = (thread.view(source), by_rows(thread, target, rows));
                Work::CopyOut { source, target, reduce, read: None, closes_group: !deferred }
            }
            false if deferred => return Ok(()),
            false => Work::EndOfGroup,
        };
        self.start(thread.actor, inst, work).map(drop)
    }

    pub(crate) fn commit_copies(&mut self, thread: &Thread, inst: Inst) -> Outcome {
        self.start(thread.actor, inst, Work::EndOfGroup).map(drop)
    }
}

/// The elements of a global view that a copy takes.
fn by_rows(thread: &Thread, global: Value, rows: Option<Value>) -> Rc<View> {
    let view = thread.view(global);
    let Some(rows) = rows else { return view };
    let shape = view.shape();
    let width = shape[1..].iter().product::<u32>() as usize;
    let row = |&Element { bits: raw, .. }: &Element| {
        // As an unsigned number, a negative index is too large.
        let row = (raw < shape[0].into()).then_some(raw as usize);
        (0..width).map(move |column| Some(row? * width + column))
    };
    Rc::new(view.pick(&thread.tile(rows).iter().flat_map(row).collect::<Vec<_>>()))
}

/// The `n`th part of `shape` along `axis`.
fn part_of(whole: &View, shape: &[u32], axis: usize, n: i64) -> View {
    let cut = |(along, &size): (usize, &u32)| {
        let start = if along == axis { n * i64::from(size) } else { 0 };
        Cut { start, size: Some(size), is_constant: false }
    };
    whole.slice(&shape.iter().enumerate().map(cut).collect::<Vec<_>>()).expect("the parts fill it")
}
