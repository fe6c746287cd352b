//! Loops, warps, and the ends of regions.

use crate::machine::{Machine, Outcome};
use crate::schedule::Turn;
use crate::thread::{Thread, Tile, WARPS};
use crate::undefined::BRANCH;
use smalti_ir::{Inst, Op, Region};

impl Machine<'_, '_, '_> {
    /// Starts the iteration of a `for` at `index`, or ends the loop.
    pub(crate) fn iterate(
        &mut self,
        thread: &mut Thread,
        inst: Inst,
        index: i64,
        carried: Vec<Tile>,
    ) {
        let kernel = self.kernel;
        let Op::For { end, body, .. } = *kernel.op(inst) else { unreachable!("it is a `for`") };
        if index >= thread.i32(end) {
            return self.define_all(thread, kernel.results(inst), carried);
        }
        let params = kernel.region_params(body);
        self.define_index(thread, params[0], index as u32);
        self.define_all(thread, &params[1..], carried);
        thread.enter(body, Some(inst));
    }

    /// Starts an iteration of a `while`, or ends the loop.
    pub(crate) fn repeat(
        &mut self,
        thread: &mut Thread,
        inst: Inst,
        goes_on: bool,
        carried: Vec<Tile>,
    ) {
        let kernel = self.kernel;
        let Op::While { body, .. } = *kernel.op(inst) else { unreachable!("it is a `while`") };
        if !goes_on {
            return self.define_all(thread, kernel.results(inst), carried);
        }
        self.define_all(thread, kernel.region_params(body), carried);
        thread.enter(body, Some(inst));
    }

    /// The warps always meet before and after, which is one of the schedules of `no_auto_barriers`.
    pub(crate) fn split_into_warps(&mut self, thread: &mut Thread, inst: Inst, body: Region) {
        for index in 0..WARPS {
            let mut warp = thread.warp(index);
            self.define_index(&mut warp, self.kernel.region_params(body)[0], index);
            warp.enter(body, Some(inst));
            thread.warps.push(warp);
        }
    }

    pub(crate) fn end_region(&mut self, thread: &mut Thread) -> Outcome<Turn> {
        let (kernel, actor) = (self.kernel, thread.actor);
        let frame = thread.frames.pop().expect("the thread is running");
        if frame.owner.is_none() && self.steps_done(actor.block) + 1 == kernel.step_count() {
            return Ok(Turn::GoesOn);
        }
        for accumulator in frame.accumulators {
            self.end_accumulator(actor, &thread.view(accumulator))?;
        }
        let Some(owner) = frame.owner else {
            self.block(actor.block).steps_done += 1;
            thread.enter(frame.region, None);
            return Ok(Turn::GoesOn);
        };
        let mut yielded = thread.tiles(kernel.yields(frame.region));
        match *kernel.op(owner) {
            Op::For { step, body, .. } => {
                let index = thread.i32(kernel.region_params(body)[0]) + i64::from(step);
                self.iterate(thread, owner, index, yielded);
            }
            Op::While { body, .. } => {
                let condition = yielded.remove(0);
                self.check_defined(&condition, owner, BRANCH)?;
                let goes_on = condition[0].bits == 1;
                self.repeat(thread, owner, goes_on, yielded);
                let fetches = |inst| matches!(kernel.op(inst), Op::Atomic { fetch: true, .. });
                if goes_on && kernel.walk_region(body).any(fetches) {
                    return Ok(Turn::Polls);
                }
            }
            Op::Custom { .. } => {
                let last = kernel.insts(frame.region).last().copied();
                self.end_lane(thread, owner, &yielded)
                    .map_err(|error| self.locate(error, last, actor))?;
            }
            _ => self.define_all(thread, kernel.results(owner), yielded),
        }
        Ok(Turn::GoesOn)
    }
}
