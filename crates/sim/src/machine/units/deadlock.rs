//! Says who is stuck, and on what.

use crate::lanes::{self, Mask};
use crate::machine::context::Context;
use crate::machine::parts::barriers::Barriers;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::tensor_memory::TensorMemory;
use crate::machine::parts::warp::{Path, Wait};
use crate::machine::parts::warpgroups::Warpgroups;
use crate::machine::parts::warps::Warps;
use crate::program::{MbarrierOp, Op, Pc};
use crate::words::{Who, plural, ranges};
use smalti_diag::{Diagnostic, codes};

/// How many groups of waiting threads a report lists.
const SHOWN: usize = 8;

/// Threads of one block that wait at the same instruction for the same thing.
struct Waiters {
    block: usize,
    pc: Pc,
    wait: Wait,
    warps: Vec<(usize, Mask)>,
}

/// The parts that a warp can wait on.
pub struct Stall<'a, 's> {
    pub cx: Context<'s>,
    pub warps: &'a Warps<'s>,
    pub warpgroups: &'a Warpgroups<'s>,
    pub barriers: &'a Barriers,
    pub mbarriers: &'a Mbarriers<'s>,
    pub tensor: &'a [TensorMemory],
}

impl<'s> Stall<'_, 's> {
    /// The likeliest causes come first.
    fn waiters(&self) -> Vec<Waiters> {
        let mut groups: Vec<Waiters> = Vec::new();
        for (warp, path) in
            self.warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp.index, path)))
        {
            let &Path { wait, lanes, poll, .. } = path;
            let pc = poll.filter(|_| wait == Wait::Spinning).map_or(path.pc, |poll| poll.pc);
            let block = warp / self.cx.setup.warps_per_block;
            match groups.iter_mut().find(|it| (it.block, it.pc, it.wait) == (block, pc, wait)) {
                Some(group) => group.warps.push((warp, lanes)),
                None => groups.push(Waiters { block, pc, wait, warps: vec![(warp, lanes)] }),
            }
        }
        groups.sort_by_key(|group| match group.wait {
            Wait::Ready | Wait::Reply | Wait::Commit | Wait::Resources => 0,
            Wait::Mbarrier(Some(slot)) if self.mbarriers[slot].pending == 0 => 1,
            Wait::Mbarrier(Some(slot))
                if self.mbarriers[slot].pending < self.mbarriers[slot].expected =>
            {
                2
            }
            Wait::Mbarrier(_) | Wait::Spinning => 3,
            Wait::Barrier(_) | Wait::ClusterBarrier => 4,
            Wait::Lanes(_) | Wait::Faulted => 5,
        });
        groups
    }

    fn name(&self, group: &Waiters) -> String {
        let block = self.cx.setup.block_name(self.cx.index, group.block);
        let warps: Vec<usize> =
            group.warps.iter().map(|it| it.0 % self.cx.setup.warps_per_block).collect();
        let is_whole_groups = warps
            .chunks(4)
            .all(|four| four.len() == 4 && four[0] % 4 == 0 && four[3] == four[0] + 3);
        let list = |noun: &str, numbers: Vec<usize>| {
            format!(
                "{noun}{} {} of {block}",
                if numbers.len() == 1 { "" } else { "s" },
                ranges(numbers.into_iter())
            )
        };
        match group.warps[..] {
            [(warp, lanes)] => {
                self.cx.setup.lanes_name(Who { cluster: self.cx.index, warp, lanes, pc: group.pc })
            }
            _ if group.warps.iter().any(|it| it.1 != lanes::ALL) => {
                format!("some lanes in {}", list("warp", warps))
            }
            _ if is_whole_groups => {
                list("warpgroup", warps.iter().step_by(4).map(|warp| warp / 4).collect())
            }
            _ => list("warp", warps),
        }
    }

    fn mbarrier_state(&self, slot: usize) -> String {
        let barrier = &self.mbarriers[slot];
        let arrivals = match barrier.pending {
            0 => "all arrivals in".into(),
            pending => format!("{} of {} missing", plural(pending, "arrival"), barrier.expected),
        };
        let bytes = match (barrier.bytes, barrier.announced) {
            (0, 0) => String::new(),
            (0, announced) => format!(", all {announced} expected bytes completed"),
            (missing @ 1.., announced) => {
                format!(", {missing} of {announced} expected bytes never completed")
            }
            (extra, announced) => {
                format!(", {} more bytes completed than the {announced} expected", -extra)
            }
        };
        let place = barrier
            .announced_at
            .map_or(String::new(), |pc| format!("; expected at {}", self.cx.setup.line(pc)));
        format!(
            "{}, in phase {}: {arrivals}{bytes}{place}",
            self.cx.mbarrier_name(barrier.block, barrier.offset),
            barrier.phase()
        )
    }

    /// Continues a sentence that starts "waiting for".
    fn awaited(&self, group: &Waiters) -> String {
        let block = group.block;
        match (group.wait, &self.cx.setup.program.code[group.pc as usize].op) {
            (Wait::Mbarrier(Some(slot)), _) => self.mbarrier_state(slot),
            (Wait::Mbarrier(None), _) => "several mbarriers".into(),
            (Wait::Barrier(id), _) => {
                let barrier = &self.barriers.named[block][usize::from(id)];
                let threads =
                    barrier.threads.unwrap_or(32 * self.warps.blocks[block].live_warps as u32);
                format!(
                    "barrier {id}, which has {} of its {threads} lanes",
                    32 * barrier.arrived.count_ones()
                )
            }
            (Wait::ClusterBarrier, _) => {
                let live = self.warps.iter().filter(|warp| warp.alive != 0);
                let arrived = live
                    .clone()
                    .filter(|warp| warp.cluster_arrival == Some(self.barriers.cluster.generation));
                format!(
                    "the cluster barrier, which has {} of its {}",
                    arrived.count(),
                    plural(live.count(), "warp")
                )
            }
            (Wait::Resources, &Op::SetMaxRegisters { count, .. }) => {
                let (own, spare) = (
                    self.warps[group.warps[0].0].max_registers,
                    self.warpgroups.spare_registers[block],
                );
                format!(
                    "registers: going from {own} to {count} takes {} a warp, and the block's pool has {} left",
                    32 * (count - own),
                    32 * spare
                )
            }
            (Wait::Resources, _) => {
                let used: usize = self.tensor[block].allocations.iter().map(|it| it.0.len()).sum();
                format!("tensor memory, of which {used} of 512 columns are allocated")
            }
            (Wait::Lanes(missing), _) => {
                format!("lanes {} of the same warp", ranges(lanes::each(missing)))
            }
            _ => "a change to the memory that this loop polls".into(),
        }
    }

    fn with_waiters(&self, mut report: Diagnostic, groups: &[Waiters]) -> Diagnostic {
        for group in groups.iter().take(SHOWN) {
            let state = match group.wait {
                Wait::Ready | Wait::Reply | Wait::Commit => "still running here".into(),
                _ => format!("waiting for {}", self.awaited(group)),
            };
            report =
                self.cx.setup.label(report, group.pc, format!("{}: {state}", self.name(group)));
        }
        let exited = self.warps.iter().filter(|warp| warp.alive == 0).map(|warp| warp.index);
        match ranges(exited) {
            warps if warps.is_empty() => report,
            warps => report.with_note(format!("these warps have exited: {warps}")),
        }
    }

    /// Lanes of one warp that wait for each other at different instructions.
    fn divergence(&self) -> Option<Diagnostic> {
        self.warps.iter().find_map(|warp| {
            let is_gathering =
                |path: &&Path| matches!(path.wait, Wait::Lanes(_) | Wait::ClusterBarrier);
            let (first, missing) = warp.paths.iter().find_map(|path| {
                if let Wait::Lanes(missing) = path.wait { Some((path, missing)) } else { None }
            })?;
            let other =
                warp.paths.iter().filter(is_gathering).find(|path| path.lanes & missing != 0)?;
            let who = |path: &Path| Who {
                cluster: self.cx.index,
                warp: warp.index,
                lanes: path.lanes,
                pc: path.pc,
            };
            let message = format!(
                "only part of a warp runs `{}`: the rest waits at another instruction",
                self.cx.setup.mnemonic(first.pc)
            );
            let help =
                "move it out of the condition, or make the condition the same for the whole warp";
            let fault = self.cx.setup.fault(codes::DIVERGENT_COLLECTIVE, who(first), message, help);
            Some(self.cx.setup.label(
                fault,
                other.pc,
                format!("{} waiting here", self.cx.setup.lanes_name(who(other))),
            ))
        })
    }

    /// Warps that came so late to an mbarrier that the parity they wait for has come and gone.
    ///
    /// A warp may also skip phases on purpose, and wait for one that never ends. That takes knowing
    /// that the last one has ended, and isn't done on an array that a comment declares.
    fn overtaken(&self, group: &Waiters) -> Option<Diagnostic> {
        let Wait::Mbarrier(Some(slot)) = group.wait else { return None };
        let (barrier, (warp, lanes)) = (&self.mbarriers[slot], group.warps[0]);
        let by_parity = matches!(
            self.cx.setup.program.code[group.pc as usize].op,
            Op::Mbarrier(_, MbarrierOp::Test { parity: true, .. })
        );
        let awaited = barrier.waits[warp % self.cx.setup.warps_per_block].count;
        let behind = barrier.phase() - awaited;
        let takes_every_phase =
            self.cx.setup.allocations_at(barrier.offset.into()).any(|it| it.0.is_mbarriers);
        let is_unaware = self.cx.checks
            && self.warps[warp].view.phase(lanes, self.cx.phase_slot(slot)) < barrier.time;
        if !(by_parity && behind >= 2 && behind % 2 == 0 && (takes_every_phase || is_unaware)) {
            return None;
        }
        let problem = format!(
            "has fallen {behind} phases behind: it comes after phase {} has ended, and so misses the parity that it waits for",
            awaited + 1
        );
        let help = "hold back whoever ends the next phase until every waiter has seen this one";
        let who = Who { cluster: self.cx.index, warp, lanes, pc: group.pc };
        let fault = self.mbarriers.misuse(codes::BARRIER_PHASE_OVERRUN, who, slot, &problem, help);
        Some(barrier.unwaited.into_iter().fold(fault, |fault, last| {
            let text = format!(
                "{} ends phase {} here",
                self.cx.setup.lanes_name(last),
                barrier.phase() - 1
            );
            self.cx.setup.label(fault, last.pc, text)
        }))
    }

    /// Whether it only polls, so that the cause is likelier in another cluster.
    pub fn only_polls(&self) -> bool {
        self.waiters().first().is_some_and(|group| group.wait == Wait::Spinning)
    }

    /// Each warp that is waiting: where, how, and for what.
    pub fn stuck(&self) -> Vec<(usize, Pc, Wait, String)> {
        let is_waiting = |it: &Waiters| {
            !matches!(it.wait, Wait::Ready | Wait::Reply | Wait::Commit | Wait::Faulted)
        };
        let each = |group: Waiters| {
            let text = format!("waiting for {}", self.awaited(&group));
            group.warps.into_iter().map(move |(warp, _)| (warp, group.pc, group.wait, text.clone()))
        };
        self.waiters().into_iter().filter(is_waiting).flat_map(each).collect()
    }

    /// Explains why the cluster can't go on.
    pub fn deadlock(&self) -> Diagnostic {
        let skipped = (0..self.cx.setup.blocks_per_cluster)
            .find_map(|block| self.warpgroups.skipped_by_exit(self.warps, block));
        if let Some(fault) = self.divergence().or(skipped) {
            return fault;
        }
        let groups = self.waiters();
        if let Some(fault) = groups.iter().find_map(|group| self.overtaken(group)) {
            return fault;
        }
        let (message, help) = groups.first().map_or(("deadlock".into(), ""), |first| {
            let help = match first.wait {
                Wait::Mbarrier(_) => "make each phase's arrivals match `mbarrier.init` and its copies match `expect_tx`, and check the parity waited for",
                Wait::Resources => "ask for less, or have other warps free theirs first",
                Wait::Spinning => "make sure that some resident lane writes the value that the loop waits for",
                _ => "make every lane that the barrier counts reach it",
            };
            (format!("deadlock: {} can't go on, waiting for {}", self.name(first), self.awaited(first)), help)
        });
        self.with_waiters(Diagnostic::error(codes::DEADLOCK, message), &groups).with_help(help)
    }

    pub fn step_limit_reached(&self) -> Diagnostic {
        let (block, limit) =
            (self.cx.setup.block_name(self.cx.index, 0), self.cx.setup.options.step_limit);
        let report = Diagnostic::error(
            codes::STEP_LIMIT,
            format!("{block} is still running at the step limit of {limit} instructions"),
        );
        self.with_waiters(report, &self.waiters())
            .with_help("look for a loop that never ends, or raise the step limit")
    }
}
