//! Who runs when.

use crate::grid::{self, BlockId};
use crate::machine::{Machine, Outcome};
use crate::thread::Thread;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::Op;

/// A cluster that has started and not ended.
pub(crate) struct Cluster<'a> {
    /// By rank, each with its threads.
    pub blocks: Vec<(BlockId, Vec<Thread<'a>>)>,
}

impl<'a> Cluster<'a> {
    /// The threads that haven't exited, or in a `warp_map`, their warps that haven't.
    pub fn running(&self) -> impl Iterator<Item = &Thread<'a>> {
        let threads = self.blocks.iter().flat_map(|(_, threads)| threads);
        let actors = threads
            .flat_map(|t| if t.warps.is_empty() { std::slice::from_ref(t) } else { &t.warps });
        actors.filter(|actor| !actor.has_exited())
    }
}

/// How a step ends.
#[derive(PartialEq)]
pub(crate) enum Turn {
    GoesOn,
    /// Nothing happened.
    Waits,
    /// It may be spinning on an atomic, so the others get a turn.
    Polls,
}

impl<'a> Machine<'_, 'a, '_> {
    pub(crate) fn run(&mut self, most_blocks: u64) -> Outcome {
        let size = u64::from(self.kernel.cluster_size());
        let mut alive: Vec<Cluster> = Vec::new();
        loop {
            let (steps, updates, mut polls) = (self.steps, self.updates, false);
            for cluster in &mut alive {
                polls |= self.run_cluster(cluster)?;
            }
            alive.retain(|cluster| cluster.running().next().is_some());
            let is_stuck = self.steps == steps;
            if alive.is_empty() {
                let Some(first) = self.start_cluster() else { return Ok(()) };
                alive.push(first);
            } else if is_stuck || polls && self.updates == updates {
                let blocks = alive.len() as u64 * size;
                if blocks + size <= most_blocks
                    && let Some(next) = self.start_cluster()
                {
                    alive.push(next);
                } else if is_stuck && self.next_cluster().is_some() {
                    return Err(self.too_many_waiting(&alive[0], blocks));
                } else if is_stuck {
                    return Err(self.deadlock(&alive[0], blocks - size));
                }
            }
        }
    }

    fn start_cluster(&mut self) -> Option<Cluster<'a>> {
        let kernel = self.kernel;
        let start = |id| (id, (0..kernel.threads).map(|t| Thread::new(kernel, id, t)).collect());
        Some(Cluster {
            blocks: grid::cluster(kernel, self.take_cluster()?).into_iter().map(start).collect(),
        })
    }

    /// Gives each thread a turn, and says whether any polls.
    fn run_cluster(&mut self, cluster: &mut Cluster<'a>) -> Outcome<bool> {
        let (steps, mut polls) = (self.steps, false);
        for (id, threads) in &mut cluster.blocks {
            for thread in threads.iter_mut() {
                polls |= self.run_thread(thread)?;
            }
            if threads.iter().all(Thread::has_exited)
                && !std::mem::replace(&mut self.block(*id).has_ended, true)
            {
                self.finish_block(*id)?;
                self.close_windows(*id)?;
            }
        }
        let kernel = self.kernel;
        let waits_for_grid = |thread: &Thread| {
            thread.next_inst().is_some_and(|inst| matches!(kernel.op(inst), Op::WaitSignal { .. }))
        };
        if cluster.running().next().is_none() {
            self.check_joints(cluster)?;
            for &(id, _) in &cluster.blocks {
                self.check_finished(id)?;
                self.free_block(id);
            }
        } else if self.steps == steps && !cluster.running().any(waits_for_grid) {
            // No other cluster can reach its barriers.
            return Err(self.deadlock(cluster, 0));
        }
        Ok(polls)
    }

    /// Runs a thread or a warp for as long as it can go on, and says whether it polls.
    fn run_thread(&mut self, thread: &mut Thread<'a>) -> Outcome<bool> {
        while !thread.has_exited() {
            if !thread.warps.is_empty() {
                let mut polls = false;
                for warp in &mut thread.warps {
                    polls |= self.run_thread(warp)?;
                }
                thread.warps.retain(|warp| !warp.has_exited());
                if !thread.warps.is_empty() {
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
        let (next, owner, actor) = (thread.next_inst(), thread.frame().owner, thread.actor);
        if self.steps >= self.options.max_steps {
            let error = Diagnostic::error(codes::EVAL_LIMIT, "the evaluator has run out of steps")
                .with_help("check the bounds of the loops, or evaluate a smaller problem");
            return Err(self.locate(error, next.or(owner), actor));
        }
        if self.options.is_cancelled.as_ref().is_some_and(|is_cancelled| is_cancelled()) {
            return Err(Diagnostic::error(codes::INTERRUPTED, "the evaluation was interrupted")
                .with_help("run it again, with smaller arrays if it took too long"));
        }
        let Some(inst) = next else { return self.end_region(thread) };
        self.check_deciding_operands(thread, inst)?;
        if !self.wait_for(thread, inst)? {
            return Ok(Turn::Waits);
        }
        thread.frame().next += 1;
        self.apply(thread, inst).map_err(|error| self.locate(error, Some(inst), actor))?;
        Ok(Turn::GoesOn)
    }
}
