//! What the four warps of a warpgroup must do alike, and their share of the registers.

use super::warp::Wait;
use super::{At, Cluster, Flow, Ran};
use crate::lanes::ALL;
use crate::program::{Op, Pc};
use crate::report::Who;
use smalti_diag::{Diagnostic, codes};
use std::collections::VecDeque;

/// The warpgroup instructions that some of its warps have run and others not yet.
#[derive(Default)]
pub struct Script {
    /// Each with the operands that must agree, and the warp that came first.
    steps: VecDeque<(Pc, [u64; 2], usize)>,
    /// Each warp's position in `steps`.
    cursors: [usize; 4],
}

impl Cluster<'_> {
    fn warpgroup_diverged(
        &self,
        (pc, _, warp): (Pc, [u64; 2], usize),
        problem: String,
    ) -> Diagnostic {
        let message =
            format!("only part of a warpgroup runs `{}`: {problem}", self.setup.mnemonic(pc));
        let help = "run it in all of the warps 4n to 4n + 3, with the same descriptors";
        self.setup.fault(
            codes::DIVERGENT_COLLECTIVE,
            Who { cluster: self.index, warp, lanes: ALL, pc },
            message,
            help,
        )
    }

    pub(super) fn follow_warpgroup(&mut self, at: At, operands: [u64; 2]) -> Ran {
        let warp = at.warp % self.setup.warps_per_block;
        if warp | 3 >= self.setup.warps_per_block {
            return Err(self.warpgroup_diverged(
                (at.pc, operands, at.warp),
                "the block doesn't have all four warps".into(),
            ));
        }
        // Triton gives the warps of a warpgroup different roles, each with its own `setmaxnreg`.
        let sets_registers =
            |pc: Pc| matches!(self.setup.program.code[pc as usize].op, Op::SetMaxRegisters { .. });
        let both_set_registers = |pc| sets_registers(pc) && sets_registers(at.pc);
        let script = &mut self.blocks[at.block].warpgroups[warp / 4];
        match script.steps.get(script.cursors[warp % 4]) {
            None => script.steps.push_back((at.pc, operands, at.warp)),
            Some(&(pc, expected, _))
                if expected == operands && (pc == at.pc || both_set_registers(pc)) => {}
            Some(&step) => {
                let problem = if step.0 == at.pc {
                    "gives it other descriptors"
                } else {
                    "runs another instruction in its place"
                };
                let fault = self.warpgroup_diverged(step, format!("warp {warp} {problem}"));
                return Err(self.setup.label(
                    fault,
                    at.pc,
                    format!("run by {}", self.setup.threads(self.who(at))),
                ));
            }
        }
        script.cursors[warp % 4] += 1;
        if script.cursors.iter().all(|&cursor| cursor > 0) {
            script.steps.pop_front();
            script.cursors.iter_mut().for_each(|cursor| *cursor -= 1);
        }
        Ok(())
    }

    /// The first warpgroup instruction that a warp which has exited never ran.
    pub(super) fn skipped_by_exit(&self, block: usize) -> Option<Diagnostic> {
        self.warps_of(block).enumerate().filter(|&(_, warp)| self.warps[warp].alive == 0).find_map(
            |(warp, _)| {
                let script = &self.blocks[block].warpgroups[warp / 4];
                let step = script.steps.get(script.cursors[warp % 4])?;
                Some(self.warpgroup_diverged(*step, format!("warp {warp} exits without it")))
            },
        )
    }

    pub(super) fn set_max_registers(&mut self, at: At, increase: bool, count: u32) -> Ran<Flow> {
        let (own, spare) =
            (self.warps[at.warp].max_registers, self.blocks[at.block].spare_registers);
        if if increase { count < own } else { count > own } {
            let (name, other) = if increase { ("inc", "dec") } else { ("dec", "inc") };
            let message =
                format!("`setmaxnreg.{name}` asks for {count} registers in a warp that has {own}");
            return Err(self.fault(
                codes::REGISTER_POOL_MISUSE,
                at,
                message,
                format!("use `.{other}`, or change `.maxnreg`"),
            ));
        }
        let Some(spare) = (spare + own).checked_sub(count) else {
            return Ok(self.park(at, Wait::Resources));
        };
        if count != own {
            self.follow_warpgroup(at, [count.into(), 0])?;
        }
        (self.warps[at.warp].max_registers, self.blocks[at.block].spare_registers) = (count, spare);
        self.wake_block(at.block, |wait| wait == Wait::Resources);
        Ok(Flow::Next)
    }
}
