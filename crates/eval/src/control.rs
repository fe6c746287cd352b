//! Control flow within one thread: loops, custom primitives, and what follows the end of a region.

use crate::lanes::Lanes;
use crate::progress::Progress;
use crate::site::Outcome;
use crate::thread::Thread;
use crate::tile::Tile;
use crate::undefined::{BRANCH, Origins};
use smalti_ir::{Inst, Kernel, Op, Region, Type};

/// How running an operation, or the end of a region, turns out.
#[derive(PartialEq)]
pub(crate) enum Turn {
    GoesOn,
    /// Nothing happened.
    Waits,
    /// It may be spinning on an atomic or a barrier, so the others get a turn.
    Polls,
}

/// Starts the iteration of a `for` at `index`, or ends the loop.
pub(crate) fn iterate(
    kernel: &Kernel,
    thread: &mut Thread,
    inst: Inst,
    index: i64,
    carried: Vec<Tile>,
) {
    let Op::For { end, body, .. } = *kernel.op(inst) else { unreachable!("it is a `for`") };
    if index >= thread.i32(end) {
        return thread.define_all(kernel.results(inst), carried);
    }
    let params = kernel.region_params(body);
    thread.define_index(params[0], index as u32);
    thread.define_all(&params[1..], carried);
    thread.enter(body, Some(inst));
}

/// Starts an iteration of a `while`, or ends the loop.
pub(crate) fn repeat(
    kernel: &Kernel,
    thread: &mut Thread,
    inst: Inst,
    goes_on: bool,
    carried: Vec<Tile>,
) {
    let Op::While { body, .. } = *kernel.op(inst) else { unreachable!("it is a `while`") };
    if !goes_on {
        return thread.define_all(kernel.results(inst), carried);
    }
    thread.define_all(kernel.region_params(body), carried);
    thread.enter(body, Some(inst));
}

/// Goes on after the thread has left a region of `owner`.
pub(crate) fn resume(
    kernel: &Kernel,
    thread: &mut Thread,
    owner: Inst,
    region: Region,
    origins: &Origins,
    progress: &Progress,
) -> Outcome<Turn> {
    let mut yielded = thread.tiles(kernel.yields(region));
    match *kernel.op(owner) {
        Op::For { step, body, .. } => {
            let index = thread.i32(kernel.region_params(body)[0]) + i64::from(step);
            iterate(kernel, thread, owner, index, yielded);
        }
        Op::While { body, .. } => {
            let condition = yielded.remove(0);
            origins.check_defined(kernel, &condition, owner, BRANCH)?;
            let goes_on = condition[0].bits == 1;
            repeat(kernel, thread, owner, goes_on, yielded);
            let polls = |inst| {
                matches!(
                    kernel.op(inst),
                    Op::Atomic { fetch: true, .. }
                        | Op::FetchAdd { .. }
                        | Op::Poll { .. }
                        | Op::ReadSemaphore { .. }
                )
            };
            if goes_on && kernel.walk_region(body).any(polls) {
                return Ok(Turn::Polls);
            }
        }
        Op::Custom { .. } => {
            let last = kernel.insts(region).last().copied();
            let actor = thread.actor();
            let (lane, mut lanes) = thread.end_lane();
            lanes
                .accept(kernel, owner, lane, &yielded)
                .map_err(|error| progress.locate(error, last, actor))?;
            run_next_lane(kernel, thread, owner, lanes);
        }
        _ => thread.define_all(kernel.results(owner), yielded),
    }
    Ok(Turn::GoesOn)
}

/// Starts the next lane of a custom primitive, or defines its results.
pub(crate) fn run_next_lane(kernel: &Kernel, thread: &mut Thread, inst: Inst, mut lanes: Lanes) {
    let Op::Custom { arguments, body, .. } = kernel.op(inst) else {
        unreachable!("it is a `custom`")
    };
    let Some(lane) = lanes.next_lane() else {
        return thread.define_all(kernel.results(inst), lanes.into_results());
    };
    for (n, (argument, &param)) in arguments.iter().zip(kernel.region_params(*body)).enumerate() {
        if let Type::Tile(_) = kernel.ty(param) {
            thread.define(param, lanes.argument(n, lane, &thread.tile(argument.value)));
        } else {
            thread.set_view(param, thread.view(argument.value));
        }
    }
    thread.start_lane(lane, lanes);
    thread.enter(*body, Some(inst));
}
