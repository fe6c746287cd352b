//! The scheduler of one block, and control flow.

use crate::asynchronous::{Unfinished, Work};
use crate::barrier::Barrier;
use crate::memory::Memory;
use crate::thread::{Thread, Tile};
use crate::{Observation, describe};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Inst, Kernel, Op, Value};
use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) type Outcome<T = ()> = Result<T, Diagnostic>;

/// A row of barriers, and a position in it.
pub(crate) type BarrierId = (Value, usize);

/// What a block's threads share.
pub(crate) struct Block<'r, 'a, 'b> {
    pub kernel: &'a Kernel,
    pub index: [u32; 3],
    pub memory: &'r mut Memory<'a, 'b>,
    /// Copies and MMAs, oldest first.
    pub unfinished: Vec<Unfinished>,
    barriers: BTreeMap<BarrierId, Barrier>,
    observer: &'r mut dyn FnMut(Observation),
}

impl<'r, 'a, 'b> Block<'r, 'a, 'b> {
    pub fn new(
        kernel: &'a Kernel,
        index: [u32; 3],
        memory: &'r mut Memory<'a, 'b>,
        observer: &'r mut dyn FnMut(Observation),
    ) -> Self {
        Block { kernel, index, memory, unfinished: Vec::new(), barriers: BTreeMap::new(), observer }
    }

    pub fn run(mut self, steps: &mut u64, max_steps: u64) -> Outcome {
        let kernel = self.kernel;
        let mut threads: Vec<_> = (0..kernel.threads).map(|t| Thread::new(kernel, t)).collect();
        while !threads.is_empty() {
            let before = *steps;
            for thread in &mut threads {
                while !thread.frames.is_empty() && self.step(thread, *steps < max_steps)? {
                    *steps += 1;
                }
            }
            if *steps == before {
                return Err(self.deadlock(&threads));
            }
            threads.retain(|thread| !thread.frames.is_empty());
        }
        self.finish_all()?;
        self.memory.free_all();
        Ok(())
    }

    /// Whether the thread went on. It doesn't if it has to wait.
    fn step(&mut self, thread: &mut Thread, is_allowed: bool) -> Outcome<bool> {
        let (next, owner) = (thread.next_inst(), thread.frame().owner);
        if !is_allowed {
            let error = Diagnostic::error(codes::EVAL_LIMIT, "the evaluator has run out of steps")
                .with_help("check the bounds of the loops, or evaluate a smaller problem");
            return Err(self.locate(error, next.or(owner), thread.index));
        }
        let Some(inst) = next else { return self.end_region(thread).map(|()| true) };
        if let Op::Wait { barrier } = *self.kernel.op(inst)
            && !self.wait(thread, inst, barrier)?
        {
            return Ok(false);
        }
        thread.frame().next += 1;
        self.execute(thread, inst).map(|()| true)
    }

    /// Gives a fault its place, and says who ran into it.
    pub fn locate(&self, error: Diagnostic, inst: Option<Inst>, thread: u32) -> Diagnostic {
        let span = inst.map_or(&self.kernel.span, |inst| self.kernel.span_of(inst));
        error.at(span.clone()).with_note(format!("in thread {thread} of block {:?}", self.index))
    }

    pub fn define(&mut self, thread: &mut Thread, value: Value, tile: Tile) {
        (self.observer)(Observation { thread: thread.index, value, elements: &tile });
        thread.set_tile(value, tile);
    }

    fn define_all(&mut self, thread: &mut Thread, values: &[Value], tiles: Vec<Tile>) {
        values.iter().zip(tiles).for_each(|(&value, tile)| self.define(thread, value, tile));
    }

    /// Starts the iteration of a `for` at `index`, or ends the loop.
    pub fn iterate(&mut self, thread: &mut Thread, inst: Inst, index: i64, carried: Vec<Tile>) {
        let kernel = self.kernel;
        let Op::For { end, body, .. } = *kernel.op(inst) else {
            unreachable!("only loops iterate")
        };
        if index >= thread.i32(end) {
            return self.define_all(thread, kernel.results(inst), carried);
        }
        let params = kernel.region_params(body);
        self.define(thread, params[0], Rc::new([u64::from(index as u32)]));
        self.define_all(thread, &params[1..], carried);
        thread.enter(body, Some(inst));
    }

    fn end_region(&mut self, thread: &mut Thread) -> Outcome {
        let kernel = self.kernel;
        let frame = thread.frames.pop().expect("the thread is running");
        let Some(owner) = frame.owner else { return Ok(()) };
        for accumulator in frame.accumulators {
            let view = thread.view(accumulator);
            let updates_it = |started: &Unfinished| matches!(&started.work, Work::Mma { accumulator, .. } if accumulator.overlaps(&view));
            if self.unfinished.iter().any(updates_it) {
                self.wait_mma(thread.index, 0)?;
            }
            self.memory.free(view.root, view.owner);
        }
        let yielded = thread.tiles(kernel.yields(frame.region));
        match *kernel.op(owner) {
            Op::For { step, body, .. } => {
                let index = thread.i32(kernel.region_params(body)[0]) + i64::from(step);
                self.iterate(thread, owner, index, yielded);
            }
            _ => self.define_all(thread, kernel.results(owner), yielded),
        }
        Ok(())
    }

    pub fn barrier(&mut self, thread: &Thread, value: Value) -> (BarrierId, &mut Barrier) {
        let (kernel, view) = (self.kernel, thread.view(value));
        let id = (view.root, view.positions()[0].expect("rows of barriers aren't masked"));
        let make = || {
            let Some(&Op::Barriers { count, arrivals }) = kernel.defining_op(view.root) else {
                unreachable!("nothing else makes barriers")
            };
            let name = match count {
                Some(_) => format!("barrier {} of {}", id.1, describe(kernel, view.root)),
                None => describe(kernel, view.root),
            };
            Barrier::new(name, arrivals, kernel.threads)
        };
        (id, self.barriers.entry(id).or_insert_with(make))
    }

    fn deadlock(&mut self, stuck: &[Thread]) -> Diagnostic {
        let message = format!("block {:?} waits for ever", self.index);
        let mut error = Diagnostic::error(codes::EVAL_DEADLOCK, message);
        for index in 0..self.kernel.threads {
            let thread = stuck.iter().find(|thread| thread.index == index);
            let Some((thread, inst)) = thread.and_then(|t| Some((t, t.next_inst()?))) else {
                error = error.with_note(format!("thread {index} has exited"));
                continue;
            };
            let Op::Wait { barrier } = *self.kernel.op(inst) else { continue };
            let state = self.barrier(thread, barrier).1.describe_wait(index);
            let span = self.kernel.span_of(inst).clone();
            error = error.with_label(span, format!("thread {index} waits for {state}"));
        }
        error.with_help(
            "give each phase that is waited for as many arrivals as `arrivals` says, and all its bytes",
        )
    }
}
