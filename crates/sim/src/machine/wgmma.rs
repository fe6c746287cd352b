//! Warpgroup matrix products, of which each warp computes its own 16 rows.

use super::descriptor::{Footprint, Layout};
use super::flight::Queued;
use super::{At, Cluster, Ran};
use crate::lanes::{ALL, Mask, Reg, Row};
use crate::order::{Epoch, Stream};
use crate::program::{Group, Instr, Op, Pc, Product};
use crate::ptx::Ty;
use crate::report::Who;
use crate::shadow::{Effect, Event, Proxy};
use smalti_diag::{Diagnostic, codes};
use std::sync::Arc;

enum FactorA {
    Registers(Box<[Row; 4]>),
    Shared(Arc<Footprint>),
}

pub struct WgmmaJob {
    pc: Pc,
    a: FactorA,
    b: Arc<Footprint>,
    adds: bool,
}

/// The last asynchronous instruction to use a register.
#[derive(Clone, Copy, Default)]
struct Owner {
    time: u32,
    pc: Pc,
    writes: bool,
    is_tensor_load: bool,
    /// The last ordinary use, as the number of `wgmma.fence`s before it plus one, and where.
    touched: (u32, Pc),
}

/// What a warp has in flight that its own later instructions could disturb.
#[derive(Default)]
pub struct Hazards {
    /// By row.
    owners: Vec<Owner>,
    /// The times through which it has waited.
    products_done: u32,
    tensor_loads_done: u32,
    fences: u32,
    /// The last bulk store of each lane.
    pub stores: Vec<Event>,
}

impl Hazards {
    #[inline]
    fn owner(&mut self, reg: Reg) -> &mut Owner {
        if self.owners.len() <= reg.index() {
            self.owners.resize(reg.index() + 1, Owner::default());
        }
        &mut self.owners[reg.index()]
    }

    pub fn finish_products(&mut self, time: u32) {
        self.products_done = self.products_done.max(time);
    }

    pub fn finish_tensor_loads(&mut self, time: u32) {
        self.tensor_loads_done = time;
    }

    pub fn note_tensor_load(&mut self, results: &[Reg], time: u32, pc: Pc) {
        for &reg in results {
            *self.owner(reg) =
                Owner { time, pc, writes: true, is_tensor_load: true, touched: (0, 0) };
        }
    }

    pub fn note_store(&mut self, event: &Event) {
        self.stores.retain(|old| old.lanes != event.lanes);
        self.stores.push(event.clone());
    }
}

impl<'s> Cluster<'s> {
    #[cold]
    fn register_in_flight(&self, at: At, owner: Owner, writes: bool) -> Diagnostic {
        let (verb, role) = (
            if writes { "writes" } else { "reads" },
            if owner.writes { "accumulator" } else { "A operand" },
        );
        let message = format!(
            "`{}` {verb} a register that is the {role} of a `wgmma` in flight",
            self.setup.mnemonic(at.pc)
        );
        let fault = self.fault(
            codes::REGISTER_IN_FLIGHT,
            at,
            message,
            "run `wgmma.commit_group`, then a `wgmma.wait_group` that covers it",
        );
        self.setup.label(fault, owner.pc, "issued here")
    }

    /// Checks an ordinary instruction that shares registers with asynchronous ones.
    pub(super) fn touch_watched(&mut self, at: At) -> Ran {
        let uses = at
            .sources
            .iter()
            .map(|reg| (reg, false))
            .chain(at.results.iter().map(|reg| (reg, true)));
        for (&reg, writes) in uses
            .filter(|(reg, _)| !reg.is_constant() && reg.index() < self.setup.program.lasting_rows)
        {
            let hazards = &mut self.warps[at.warp].hazards;
            let touched = (hazards.fences + 1, at.pc);
            let owner = hazards.owner(reg);
            owner.touched = if writes || owner.writes { touched } else { owner.touched };
            let owner = *owner;
            if owner.is_tensor_load && owner.time > hazards.tensor_loads_done {
                let message = "a result of `tcgen05.ld` is used before `tcgen05.wait::ld`";
                self.warn(
                    codes::PEDANTIC_MISSING_FENCE,
                    Who { pc: owner.pc, ..self.who(at) },
                    message,
                    "wait for the load first",
                );
            } else if !owner.is_tensor_load
                && owner.time > hazards.products_done
                && (writes || owner.writes)
            {
                return Err(self.register_in_flight(at, owner, writes));
            }
        }
        Ok(())
    }

    /// LLVM copies accumulators that are in flight, and ptxas takes such a copy for a new name of
    /// the same register. So the copy gets the product's result, and is in flight just as long.
    pub(super) fn move_watched(&mut self, at: At, instr: &Instr) -> Ran {
        for index in 0..at.results.len() {
            let (result, source) = (at.results[index], at.sources[index]);
            let hazards = &mut self.warps[at.warp].hazards;
            let owner =
                if source.is_constant() { Owner::default() } else { *hazards.owner(source) };
            if !self.checks
                || (owner.writes && !owner.is_tensor_load && owner.time > hazards.products_done)
            {
                *hazards.owner(result) = owner;
                self.land_through(at.warp, Group::Wgmma as usize, u32::MAX)?;
                let message = "an accumulator is copied while its `wgmma` is in flight";
                self.warn(
                    codes::PEDANTIC_MISSING_FENCE,
                    Who { pc: owner.pc, ..self.who(at) },
                    message,
                    "wait for the product first",
                );
            } else {
                self.touch_watched(At {
                    results: &at.results[index..=index],
                    sources: &at.sources[index..=index],
                    ..at
                })?;
            }
        }
        self.warps[at.warp].registers.copy(self.setup.program.operands_of(instr), at.lanes);
        Ok(())
    }

    pub(super) fn wgmma_fence(&mut self, at: At) -> Ran {
        self.warps[at.warp].hazards.fences += 1;
        self.follow_warpgroup(at, [0; 2])
    }

    fn product_at(&self, pc: Pc) -> Option<&'s Product> {
        let Op::Wgmma(product) = &self.setup.program.code[pc as usize].op else { return None };
        Some(product)
    }

    /// Gives the accumulator and A's registers to the product.
    fn claim_registers(&mut self, at: At, product: &Product, time: u32) -> Ran {
        let count = at.results.len() + if product.a_in_registers { 4 } else { 0 };
        let (mut unfenced, mut rival): (_, Option<(Owner, bool)>) = (None, None);
        let hazards = &mut self.warps[at.warp].hazards;
        let (fences, done) = (hazards.fences, hazards.products_done);
        let mut checked = at.pc;
        for (index, &reg) in
            at.sources[..count].iter().enumerate().filter(|(_, reg)| !reg.is_constant())
        {
            let (owner, writes) = (hazards.owner(reg), index < at.results.len());
            if owner.touched.0 > fences {
                unfenced = Some(owner.touched.1);
            }
            if owner.time > done && (owner.writes != writes || (writes && owner.pc != checked)) {
                // Products of one shape may follow each other on an accumulator.
                let is_same_shape = matches!(&self.setup.program.code[owner.pc as usize].op, Op::Wgmma(it) if (it.n, it.k) == (product.n, product.k));
                if owner.writes != writes || !is_same_shape {
                    rival = Some((*owner, writes));
                }
                checked = owner.pc;
            }
            (owner.time, owner.pc, owner.writes, owner.is_tensor_load) =
                (time, at.pc, writes, false);
        }
        if let Some((owner, writes)) = rival.filter(|(owner, writes)| !(owner.writes && *writes)) {
            return Err(self.register_in_flight(at, owner, writes));
        }
        if fences == 0 {
            let message = "a `wgmma` uses its registers before any `wgmma.fence`";
            return Err(self.fault(
                codes::REGISTER_IN_FLIGHT,
                at,
                message,
                "run `wgmma.fence` before the first product",
            ));
        }
        if let Some(pc) = unfenced.or(rival.map(|it| it.0.pc)).filter(|_| self.setup.pedantic) {
            let message = format!(
                "no `wgmma.fence` lies between this `wgmma` and the use of its registers at {}",
                self.setup.line(pc)
            );
            self.warn(
                codes::PEDANTIC_MISSING_FENCE,
                self.who(at),
                message,
                "run `wgmma.fence` after that use",
            );
        }
        Ok(())
    }

    fn wgmma_factor(
        &mut self,
        at: At,
        operand: char,
        descriptor: u64,
        rows: std::ops::Range<u32>,
        transposed: Option<Ty>,
    ) -> Ran<Arc<Footprint>> {
        let span = [16, 128, 64, 32][(descriptor >> 62) as usize];
        let footprint =
            self.footprint(at, operand, Layout::new(descriptor, span, rows, transposed))?;
        if self.checks {
            let epoch = Epoch::new(Stream::Wgmma, at.warp, self.warps[at.warp].time);
            let event = Event { epoch, proxy: Proxy::Async, ..self.event(at, Effect::Read) };
            self.touch_shared(at.block, &event, &footprint.runs, None)?;
        }
        Ok(footprint)
    }

    pub(super) fn uniform_wide(&self, at: At, index: usize) -> Ran<u64> {
        Ok(u64::from(self.uniform(at, index)?) | u64::from(self.uniform(at, index + 1)?) << 32)
    }

    pub(super) fn wgmma(&mut self, at: At, product: &Product) -> Ran {
        let (a_index, b_index) = (at.results.len(), at.sources.len() - 3);
        let a_descriptor = if product.a_in_registers { 0 } else { self.uniform_wide(at, a_index)? };
        let (b_descriptor, adds): (u64, Mask) =
            (self.uniform_wide(at, b_index)?, self.source(at, b_index + 2)[0]);
        if adds != 0 && adds != ALL {
            return Err(self.diverged(at, !adds, "give it another `scale-d`"));
        }
        self.follow_warpgroup(at, [a_descriptor, b_descriptor])?;
        let first_row = (at.warp % self.setup.warps_per_block % 4 * 16) as u32;
        let a = match product.a_in_registers {
            true => FactorA::Registers(Box::new(
                [0, 1, 2, 3].map(|index| *self.source(at, a_index + index)),
            )),
            false => FactorA::Shared(self.wgmma_factor(
                at,
                'a',
                a_descriptor,
                first_row..first_row + 16,
                product.transpose_a.then_some(product.a),
            )?),
        };
        let b = self.wgmma_factor(
            at,
            'b',
            b_descriptor,
            0..product.n.into(),
            product.transpose_b.then_some(product.b),
        )?;
        let time = self.warps[at.warp].tick();
        if self.checks {
            self.claim_registers(at, product, time)?;
        }
        self.enqueue(
            at.warp,
            Some(Group::Wgmma),
            time,
            Queued::Wgmma(WgmmaJob { pc: at.pc, a, b, adds: adds != 0 }),
        );
        Ok(())
    }

    pub(super) fn land_wgmma(&mut self, warp: usize, job: &WgmmaJob) {
        let Some(product) = self.product_at(job.pc) else { return };
        let (program, multiplier) = (self.setup.program, &mut self.multiplier);
        let shared = &self.blocks[warp / self.setup.warps_per_block].shared;
        match &job.a {
            FactorA::Registers(rows) => {
                multiplier.a.read_fragment(product.a, 16, 4, |index| &rows[index])
            }
            FactorA::Shared(footprint) => footprint.read(shared, product.a, &mut multiplier.a),
        }
        if product.negate {
            multiplier.a.negate();
        }
        job.b.read(shared, product.b, &mut multiplier.b);
        let instr = &program.code[job.pc as usize];
        let d = &program.operands_of(instr)[..instr.results.into()];
        multiplier.run(product, &mut self.warps[warp].registers.rows, d, job.adds);
    }
}
