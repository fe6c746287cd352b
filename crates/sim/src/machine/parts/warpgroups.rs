//! What the four warps of a warpgroup must do alike, and their share of the registers.

use super::warp::Wait;
use super::warps::Warps;
use crate::lanes::ALL;
use crate::machine::context::Context;
use crate::machine::step::{At, Flow, Ran};
use crate::program::{Op, Pc};
use crate::words::Who;
use smalti_diag::{Diagnostic, codes};
use std::collections::VecDeque;

/// The warpgroup instructions that some of its warps have run and others not yet.
#[derive(Default)]
pub struct PendingSteps {
    /// Each with the operands that must agree, and the warp that came first.
    steps: VecDeque<(Pc, [u64; 2], usize)>,
    /// Each warp's position in `steps`.
    cursors: [usize; 4],
}

pub struct Warpgroups<'s> {
    cx: Context<'s>,
    /// By block, and then by warpgroup.
    pending: Vec<Vec<PendingSteps>>,
    /// For each block: the registers that `setmaxnreg` can take, counted for one lane of one warp.
    pub spare_registers: Vec<u32>,
}

impl<'s> Warpgroups<'s> {
    pub fn new(cx: Context<'s>) -> Warpgroups<'s> {
        let (blocks, each) = (cx.setup.blocks_per_cluster, cx.setup.warps_per_block.div_ceil(4));
        let pending = (0..blocks).map(|_| (0..each).map(|_| PendingSteps::default()).collect());
        Warpgroups { cx, pending: pending.collect(), spare_registers: vec![0; blocks] }
    }

    fn warpgroup_diverged(
        &self,
        (pc, _, warp): (Pc, [u64; 2], usize),
        problem: String,
    ) -> Diagnostic {
        let message =
            format!("only part of a warpgroup runs `{}`: {problem}", self.cx.setup.mnemonic(pc));
        let help = "run it in all of the warps 4n to 4n + 3, with the same dependingors";
        self.cx.setup.fault(
            codes::DIVERGENT_COLLECTIVE,
            Who { cluster: self.cx.index, warp, lanes: ALL, pc },
            message,
            help,
        )
    }

    pub fn follow_warpgroup(&mut self, at: At, operands: [u64; 2]) -> Ran {
        let warp = at.warp % self.cx.setup.warps_per_block;
        if warp | 3 >= self.cx.setup.warps_per_block {
            return Err(self.warpgroup_diverged(
                (at.pc, operands, at.warp),
                "the block doesn't have all four warps".into(),
            ));
        }
        // Triton gives the warps of a warpgroup different roles, each with its own `setmaxnreg`.
        let sets_registers = |pc: Pc| {
            matches!(self.cx.setup.program.code[pc as usize].op, Op::SetMaxRegisters { .. })
        };
        let both_set_registers = |pc| sets_registers(pc) && sets_registers(at.pc);
        let pending = &mut self.pending[at.block][warp / 4];
        match pending.steps.get(pending.cursors[warp % 4]) {
            None => pending.steps.push_back((at.pc, operands, at.warp)),
            Some(&(pc, expected, _))
                if expected == operands && (pc == at.pc || both_set_registers(pc)) => {}
            Some(&step) => {
                let problem = if step.0 == at.pc {
                    "gives it other dependingors"
                } else {
                    "runs another instruction in its place"
                };
                let fault = self.warpgroup_diverged(step, format!("warp {warp} {problem}"));
                return Err(self.cx.setup.label(
                    fault,
                    at.pc,
                    format!("run by {}", self.cx.setup.lanes_name(self.cx.who(at))),
                ));
            }
        }
        pending.cursors[warp % 4] += 1;
        if pending.cursors.iter().all(|&cursor| cursor > 0) {
            pending.steps.pop_front();
            pending.cursors.iter_mut().for_each(|cursor| *cursor -= 1);
        }
        Ok(())
    }

    /// The first warpgroup instruction that a warp which has exited never ran.
    pub fn skipped_by_exit(&self, warps: &Warps, block: usize) -> Option<Diagnostic> {
        self.cx.warps_of(block).enumerate().filter(|&(_, warp)| warps[warp].alive == 0).find_map(
            |(warp, _)| {
                let pending = &self.pending[block][warp / 4];
                let step = pending.steps.get(pending.cursors[warp % 4])?;
                Some(self.warpgroup_diverged(*step, format!("warp {warp} exits without it")))
            },
        )
    }

    pub fn set_max_registers(
        &mut self,
        warps: &mut Warps,
        at: At,
        increase: bool,
        count: u32,
    ) -> Ran<Flow> {
        let (own, spare) = (warps[at.warp].max_registers, self.spare_registers[at.block]);
        if if increase { count < own } else { count > own } {
            let (name, other) = if increase { ("inc", "dec") } else { ("dec", "inc") };
            let message =
                format!("`setmaxnreg.{name}` asks for {count} registers in a warp that has {own}");
            return Err(self.cx.fault(
                codes::REGISTER_POOL_MISUSE,
                at,
                message,
                format!("use `.{other}`, or change `.maxnreg`"),
            ));
        }
        let Some(spare) = (spare + own).checked_sub(count) else {
            return Ok(warps.park(at, Wait::Resources));
        };
        if count != own {
            self.follow_warpgroup(at, [count.into(), 0])?;
        }
        (warps[at.warp].max_registers, self.spare_registers[at.block]) = (count, spare);
        warps.wake_block(at.block, |wait| wait == Wait::Resources);
        Ok(Flow::Next)
    }
}
