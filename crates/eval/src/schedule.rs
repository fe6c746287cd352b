//! The scheduler: which cluster, thread or warp runs next, and when none can.

use crate::cluster::Cluster;
use crate::control::Turn;
use crate::deadlock;
use crate::interpreter::Interpreter;
use crate::options::Options;
use crate::progress::Progress;
use crate::site::Outcome;
use crate::thread::{Observer, Thread};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Inst, Kernel, Op, Space};

pub(crate) struct Scheduler<'r, 'a, 'b> {
    kernel: &'a Kernel,
    options: &'a Options,
    observer: Observer<'a>,
    interpreter: &'r mut Interpreter<'a, 'b>,
    progress: Progress<'a>,
    /// How many count towards [`Options::max_steps`] so far.
    steps: u64,
}

impl<'r, 'a, 'b> Scheduler<'r, 'a, 'b> {
    /// `steps` have been taken already.
    pub fn new(
        kernel: &'a Kernel,
        options: &'a Options,
        observer: Observer<'a>,
        interpreter: &'r mut Interpreter<'a, 'b>,
        steps: u64,
    ) -> Self {
        Scheduler { kernel, options, observer, interpreter, progress: Progress::new(kernel), steps }
    }

    /// Runs the whole grid, with no more than `most_blocks` alive at once.
    pub fn run(&mut self, most_blocks: u64) -> Outcome {
        let size = u64::from(self.kernel.cluster_size());
        let mut alive: Vec<Cluster> = Vec::new();
        loop {
            let (steps, updates, mut polls) = (self.steps, self.interpreter.updates(), false);
            for cluster in &mut alive {
                polls |= self.run_cluster(cluster)?;
            }
            alive.retain(|cluster| cluster.running().next().is_some());
            let is_stuck = self.steps == steps;
            if alive.is_empty() {
                let Some(first) = self.start_cluster() else { return Ok(()) };
                alive.push(first);
            } else if is_stuck || polls && self.interpreter.updates() == updates {
                let blocks = alive.len() as u64 * size;
                if blocks + size <= most_blocks
                    && let Some(next) = self.start_cluster()
                {
                    alive.push(next);
                } else if is_stuck && self.progress.next_cluster().is_some() {
                    return Err(self.too_many_waiting(&alive[0], blocks));
                } else if is_stuck {
                    return Err(self.deadlock(&alive[0], blocks - size));
                }
            }
        }
    }

    /// Runs a kernel whose cores reach one another, all of them at once.
    pub fn run_mesh(&mut self) -> Outcome {
        let mut cores: Vec<_> = std::iter::from_fn(|| self.start_cluster()).collect();
        let (mut turns, mut random) = (Vec::from_iter(0..cores.len()), self.options.seed);
        while !turns.is_empty() {
            if self.options.seed != 0 {
                turns.sort_by_cached_key(|_| next_random(&mut random));
            }
            let steps = self.steps;
            for &core in &turns {
                self.run_cluster(&mut cores[core])?;
            }
            turns.retain(|&core| cores[core].running().next().is_some());
            if self.steps == steps {
                return Err(deadlock::in_mesh(self.kernel, &cores, &mut |thread, inst| {
                    self.describe_wait(thread, inst)
                }));
            }
        }
        Ok(())
    }

    fn start_cluster(&mut self) -> Option<Cluster<'a>> {
        Some(Cluster::new(self.kernel, self.observer, self.progress.take_cluster()?))
    }

    /// Gives each thread a turn, and says whether any polls.
    fn run_cluster(&mut self, cluster: &mut Cluster<'a>) -> Outcome<bool> {
        let (steps, mut polls) = (self.steps, false);
        for block in cluster.live_blocks() {
            for thread in &mut block.threads {
                polls |= self.run_thread(thread)?;
            }
            if block.has_ended() {
                self.interpreter.end_block(block.id, &self.progress)?;
            }
        }

        let kernel = self.kernel;
        let waits_for_grid = |thread: &Thread| {
            let op = thread.next_inst().map(|inst| kernel.op(inst));
            matches!(op, Some(&Op::WaitSignal { semaphore, .. })
                if kernel.ty(semaphore).space() == Some(Space::Global))
        };
        if cluster.running().next().is_none() {
            self.interpreter.collectives().check_all_join(kernel, cluster, &self.progress)?;
            for id in cluster.ids() {
                self.interpreter.free_block(id, &self.progress)?;
                self.progress.free_block(id);
            }
        } else if self.steps == steps
            && !self.interpreter.is_mesh()
            && !cluster.running().any(waits_for_grid)
        {
            // No other cluster can reach its barriers.
            return Err(self.deadlock(cluster, 0));
        }
        Ok(polls)
    }

    /// Runs a thread or a warp for as long as it can go on, and says whether it polls.
    fn run_thread(&mut self, thread: &mut Thread<'a>) -> Outcome<bool> {
        while !thread.has_exited() {
            if !thread.warps().is_empty() {
                let mut polls = false;
                thread.run_warps(|warp| self.run_thread(warp).map(|it| polls |= it))?;
                if !thread.warps().is_empty() {
                    return Ok(polls);
                }
            }
            let turn = self.step(thread)?;
            self.steps += u64::from(turn != Turn::Waits);
            if turn != Turn::GoesOn {
                return Ok(turn == Turn::Polls);
            }
        }
        Ok(false)
    }

    fn step(&mut self, thread: &mut Thread) -> Outcome<Turn> {
        if self.steps >= self.options.max_steps.saturating_mul(self.kernel.devices.into()) {
            let error = Diagnostic::error(codes::EVAL_LIMIT, "the evaluator has run out of steps")
                .with_help("check the bounds of the loops, or evaluate a smaller problem");
            let inst = thread.next_inst().or(thread.enclosing_inst());
            return Err(self.progress.locate(error, inst, thread.actor()));
        }
        if self.options.is_cancelled.as_ref().is_some_and(|is_cancelled| is_cancelled()) {
            return Err(Diagnostic::error(codes::INTERRUPTED, "the evaluation was interrupted")
                .with_help("run it again, with smaller arrays if it took too long"));
        }
        self.interpreter.step(thread, &mut self.progress)
    }

    /// `others` counts the blocks outside this cluster that are stuck too.
    fn deadlock(&mut self, cluster: &Cluster, others: u64) -> Diagnostic {
        let collectives = self.interpreter.collectives();
        match collectives.check_all_join(self.kernel, cluster, &self.progress) {
            Err(cause) => cause,
            Ok(()) => deadlock::deadlock(self.kernel, cluster, others, &mut |thread, inst| {
                self.describe_wait(thread, inst)
            }),
        }
    }

    fn too_many_waiting(&mut self, first: &Cluster, blocks: u64) -> Diagnostic {
        deadlock::too_many_waiting(self.kernel, first, blocks, &mut |thread, inst| {
            self.describe_wait(thread, inst)
        })
    }

    fn describe_wait(&mut self, thread: &Thread, inst: Inst) -> Option<String> {
        self.interpreter.describe_wait(thread, self.progress.site(inst, thread.actor()))
    }
}

/// A linear congruential generator, of which the high bits are the random ones.
fn next_random(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    *state
}
