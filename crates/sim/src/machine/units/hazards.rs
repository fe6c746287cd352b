//! Checks each use of a register that an asynchronous instruction, such as `wgmma`, may still own.

use super::wgmma_product::WgmmaProducts;
use crate::lanes::Reg;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::hazards::{Owner, Role, Usage};
use crate::machine::parts::queues::Queues;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::math::product::Multiplier;
use crate::program::{Instr, Pc, Product};
use crate::words::Who;
use smalti_diag::codes;

unit! {
    RegisterChecks {
        warps: Warps<'s>,
        shared: [SharedMemory],
        queues: Queues,
        multiplier: Multiplier,
        findings: Findings<'s>,
    }
}

impl<'s> RegisterChecks<'_, 's> {
    #[cold]
    fn register_in_flight(&mut self, at: At, owner: Owner, writes: bool) -> Ran {
        self.findings.pass(codes::REGISTER_IN_FLIGHT, [at.pc, owner.pc], || {
            let verb = if writes { "writes" } else { "reads" };
            let role = if owner.role == Role::Accumulator { "accumulator" } else { "A operand" };
            let name = self.cx.setup.mnemonic(at.pc);
            let message =
                format!("`{name}` {verb} a register that is the {role} of a `wgmma` in flight");
            let help = "run `wgmma.commit_group`, then a `wgmma.wait_group` that covers it";
            self.cx.setup.label(
                self.cx.fault(codes::REGISTER_IN_FLIGHT, at, message, help),
                owner.pc,
                "issued here",
            )
        })
    }

    /// Checks an ordinary instruction that shares registers with asynchronous ones.
    pub fn touch_watched(&mut self, at: At) -> Ran {
        self.warps[at.warp].hazards.end_streak();
        let lasting = self.cx.setup.program.lasting_rows;
        let uses = at
            .sources
            .iter()
            .map(|reg| (reg, false))
            .chain(at.results.iter().map(|reg| (reg, true)));
        for (&reg, writes) in uses.filter(|(reg, _)| !reg.is_constant() && reg.index() < lasting) {
            let hazards = &mut self.warps[at.warp].hazards;
            let owner = hazards.usage(reg).owner;
            let conflicts = writes || owner.role != Role::FactorA;
            if conflicts {
                hazards.usage(reg).touched = Some((hazards.fences, at.pc));
            }
            if !conflicts || !hazards.is_in_flight(owner) {
                continue;
            }
            if owner.role != Role::TensorLoad {
                self.register_in_flight(at, owner, writes)?;
                continue;
            }
            let message = "a result of `tcgen05.ld` is used before `tcgen05.wait::ld`";
            self.findings.warn(
                codes::PEDANTIC_MISSING_FENCE,
                Who { pc: owner.pc, ..self.cx.who(at) },
                message,
                "wait for the load first",
            );
        }
        Ok(())
    }

    /// LLVM copies accumulators that are in flight, and ptxas takes such a copy for a new name of
    /// the same register. So the copy gets the product's result, and is in flight just as long.
    pub fn move_watched(&mut self, at: At, instr: &Instr) -> Ran {
        self.warps[at.warp].hazards.end_streak();
        for (index, (&result, &source)) in at.results.iter().zip(at.sources).enumerate() {
            let hazards = &mut self.warps[at.warp].hazards;
            let owner =
                if source.is_constant() { Owner::default() } else { hazards.usage(source).owner };
            if self.cx.checks && !(owner.role == Role::Accumulator && hazards.is_in_flight(owner)) {
                self.touch_watched(At {
                    results: &at.results[index..=index],
                    sources: &at.sources[index..=index],
                    ..at
                })?;
                continue;
            }
            hazards.usage(result).owner = owner;
            WgmmaProducts!(self).land_wgmmas_through(at.warp, u32::MAX);
            let message = "an accumulator is copied while its `wgmma` is in flight";
            self.findings.warn(
                codes::PEDANTIC_MISSING_FENCE,
                Who { pc: owner.pc, ..self.cx.who(at) },
                message,
                "wait for the product first",
            );
        }
        self.warps[at.warp].registers.copy(self.cx.setup.program.operands_of(instr), at.lanes);
        Ok(())
    }

    /// Gives the accumulator and A's registers to a product that is issued at `time`.
    pub fn claim_registers(&mut self, at: At<'s>, product: &Product, time: u32) -> Ran {
        if self.warps[at.warp].hazards.fences == 0 {
            let message = "a `wgmma` uses its registers before any `wgmma.fence`";
            let help = "run `wgmma.fence` before the first product";
            self.findings.pass(codes::REGISTER_IN_FLIGHT, [at.pc; 2], || {
                self.cx.fault(codes::REGISTER_IN_FLIGHT, at, message, help)
            })?;
        }
        let hazards = &self.warps[at.warp].hazards;
        let owner = Owner { time, pc: at.pc, role: Role::Accumulator };
        let streak = hazards.streak.filter(|(regs, _)| *regs == at.results);
        if !streak.is_some_and(|(_, last)| self.has_shape(last.pc, product)) {
            self.warps[at.warp].hazards.end_streak();
            self.claim(at, at.results, owner, product)?;
        }
        if product.a_in_registers {
            self.claim(
                at,
                &at.sources[at.results.len()..][..4],
                Owner { role: Role::FactorA, ..owner },
                product,
            )?;
        }
        self.warps[at.warp].hazards.streak = Some((at.results, owner));
        Ok(())
    }

    /// Products of one shape may follow each other on an accumulator with no fence.
    fn has_shape(&self, pc: Pc, product: &Product) -> bool {
        self.cx.product_at(pc).is_some_and(|other| (other.n, other.k) == (product.n, product.k))
    }

    fn claim(&mut self, at: At, regs: &[Reg], owner: Owner, product: &Product) -> Ran {
        let mut unfenced = None;
        for &reg in regs.iter().filter(|reg| !reg.is_constant()) {
            let hazards = &mut self.warps[at.warp].hazards;
            let Usage { owner: rival, touched } = *hazards.usage(reg);
            hazards.usage(reg).owner = owner;
            unfenced = touched.filter(|it| it.0 == hazards.fences).map(|it| it.1).or(unfenced);
            if !hazards.is_in_flight(rival) {
                continue;
            }
            if rival.role != owner.role {
                self.register_in_flight(at, rival, owner.role == Role::Accumulator)?;
                continue;
            }
            if owner.role == Role::Accumulator && !self.has_shape(rival.pc, product) {
                unfenced = Some(rival.pc);
            }
        }
        if let Some(pc) = unfenced.filter(|_| self.cx.setup.pedantic) {
            let line = self.cx.setup.line(pc);
            let message = format!(
                "no `wgmma.fence` lies between this `wgmma` and the use of its registers at {line}"
            );
            self.findings.warn(
                codes::PEDANTIC_MISSING_FENCE,
                self.cx.who(at),
                message,
                "run `wgmma.fence` after that use",
            );
        }
        Ok(())
    }
}
