//! Warpgroup matrix products, of which each warp computes its own 16 rows.

use super::descriptor::{Footprint, Layout};
use super::flight::Queued;
use super::mma::{check_numerics, invalid_metadata};
use super::{At, Cluster, Ran};
use crate::lanes::{ALL, Mask, Row};
use crate::math::element::Element;
use crate::math::row_product::{RowOperands, RowProduct};
use crate::math::sparsity;
use crate::math::tensor_core::Instruction;
use crate::order::{Epoch, Stream};
use crate::profile::Until;
use crate::program::{Group, Op, Pc, Product};
use crate::report::Who;
use crate::shadow::{Effect, Event, Proxy};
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
    metadata: Option<Box<Row>>,
}

impl<'s> Cluster<'s> {
    pub(super) fn wgmma_fence(&mut self, at: At) -> Ran {
        self.warps[at.warp].hazards.note_fence();
        self.follow_warpgroup(at, [0; 2])
    }

    pub(super) fn product_at(&self, pc: Pc) -> Option<&'s Product> {
        let Op::Wgmma(product) = &self.setup.program.code[pc as usize].op else { return None };
        Some(product)
    }

    fn first_row(&self, warp: usize) -> usize {
        warp % self.setup.warps_per_block % 4 * 16
    }

    fn wgmma_factor(
        &mut self,
        at: At,
        operand: char,
        descriptor: u64,
        product: &Product,
    ) -> Ran<Arc<Footprint>> {
        let span = [16, 128, 64, 32][(descriptor >> 62) as usize];
        let layout = if operand == 'a' {
            let first = self.first_row(at.warp) as u32;
            Layout::new(
                descriptor,
                span,
                first..first + 16,
                Element::dense(product.a),
                product.transpose_a,
            )
        } else {
            Layout::new(
                descriptor,
                span,
                0..product.n.into(),
                Element::dense(product.b),
                product.transpose_b,
            )
            .with_parts(product.chunks_of_b())
        };
        let footprint = self.footprint(at, operand, layout)?;
        if self.checks {
            let epoch = Epoch::new(Stream::Wgmma, at.warp, self.warps[at.warp].time);
            let event = Event { epoch, proxy: Proxy::Async, ..self.event(at, Effect::Read) };
            self.touch_shared(at.block, &event, &footprint.runs, None)?;
            // The manual doesn't say which warp reads which rows through a descriptor. Rows that
            // are out of bounds are left for their own warp to report.
            if self.setup.pedantic
                && operand == 'a'
                && let Ok(all) = self.bytes_of(at, layout.with_rows(0..64))
            {
                let event = Event { is_presumed: true, ..event };
                self.touch_shared(at.block, &event, &all.runs, None)?;
            }
        }
        Ok(footprint)
    }

    pub(super) fn uniform_wide(&self, at: At, index: usize) -> Ran<u64> {
        Ok(u64::from(self.uniform(at, index)?) | u64::from(self.uniform(at, index + 1)?) << 32)
    }

    pub(super) fn wgmma(&mut self, at: At<'s>, product: &Product) -> Ran {
        check_numerics(self.setup, self.who(at), product)?;
        let a_index = at.results.len();
        let b_index = a_index + if product.a_in_registers { 4 } else { 2 };
        let a_descriptor = if product.a_in_registers { 0 } else { self.uniform_wide(at, a_index)? };
        let (b_descriptor, adds): (u64, Mask) =
            (self.uniform_wide(at, b_index)?, self.source(at, b_index + 2)[0]);
        if adds != 0 && adds != ALL {
            return Err(self.diverged(at, !adds, "give it another `scale-d`"));
        }
        self.follow_warpgroup(at, [a_descriptor, b_descriptor])?;
        self.profile_product(at.warp, Until::Group(Some(Group::Wgmma)));
        let a = match product.a_in_registers {
            true => FactorA::Registers(Box::new(
                [0, 1, 2, 3].map(|index| *self.source(at, a_index + index)),
            )),
            false => FactorA::Shared(self.wgmma_factor(at, 'a', a_descriptor, product)?),
        };
        let b = self.wgmma_factor(at, 'b', b_descriptor, product)?;
        let metadata = product.sparsity.map(|_| Box::new(*self.source(at, b_index + 3)));
        let time = self.warps[at.warp].tick();
        if self.checks {
            self.claim_registers(at, product, time)?;
        }
        self.enqueue(
            at.warp,
            Some(Group::Wgmma),
            time,
            Queued::Wgmma(WgmmaJob { pc: at.pc, a, b, adds: adds != 0, metadata }),
        );
        self.warps[at.warp].wgmmas.issue(time);
        self.end_held_phases()
    }

    pub(super) fn land_wgmma(&mut self, warp: usize, job: &WgmmaJob) {
        let Some(product) = self.product_at(job.pc) else { return };
        let [a, b] = [product.a, product.b].map(Element::dense);
        let (program, multiplier) = (self.setup.program, &mut self.multiplier);
        let shared = &self.blocks[warp / self.setup.warps_per_block].shared;
        match &job.a {
            FactorA::Registers(rows) => multiplier.a.read_fragment(a, 16, 4, |index| &rows[index]),
            FactorA::Shared(footprint) => footprint.read(shared, a, &mut multiplier.a),
        }
        if product.negate {
            multiplier.a.negate();
        }
        job.b.read(shared, b, &mut multiplier.b);
        let instr = &program.code[job.pc as usize];
        let d = &program.operands_of(instr)[..instr.results.into()];
        let registers = &mut self.warps[warp].registers.rows;
        let Some((sparsity, metadata)) = product.sparsity.zip(job.metadata.as_deref()) else {
            let core = self.setup.tensor_core(Instruction::Wgmma, product);
            return multiplier.run(product, registers, d, job.adds, core.as_ref());
        };
        if !job.adds {
            d.iter().for_each(|reg| registers[reg.index()] = Row::splat(0));
        }
        let of_row = |row| RowOperands {
            metadata: sparsity::from_fragment(product, sparsity, metadata, row),
            scales: 0,
        };
        let rows = RowProduct::new(product, &multiplier.b, |_| 0);
        if let Err(mut invalid) = rows.add_to_fragment(&multiplier.a, of_row, registers, d) {
            invalid.row += self.first_row(warp);
            let who = Who { cluster: self.index, warp, lanes: ALL, pc: job.pc };
            self.note_fault(invalid_metadata(self.setup, who, product, invalid));
        }
    }
}
