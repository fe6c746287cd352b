//! Carries out the `wgmma`s that a warp has queued.

use super::mma::invalid_metadata;
use crate::lanes::{ALL, Row};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::queues::{Queued, Queues, WgmmaA, WgmmaJob};
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::warps::Warps;
use crate::math::element::Element;
use crate::math::product::Multiplier;
use crate::math::row_product::{RowOperands, RowProduct};
use crate::math::sparsity;
use crate::math::tensor_core::Instruction;
use crate::program::Group;
use crate::words::Who;

unit! {
    WgmmaProducts {
        warps: Warps<'s>,
        shared: [SharedMemory],
        queues: Queues,
        multiplier: Multiplier,
        findings: Findings<'s>,
    }
}

impl WgmmaProducts<'_, '_> {
    pub fn land_wgmmas_through(&mut self, warp: usize, time: u32) {
        let queue = Group::Wgmma as usize;
        while self.queues.has_through(warp, queue, time) {
            if let Some((_, Queued::Wgmma(job))) = self.queues.pop(warp, queue) {
                self.land_wgmma(warp, &job);
            }
        }
    }

    pub fn land_wgmma(&mut self, warp: usize, job: &WgmmaJob) {
        let Some(product) = self.cx.product_at(job.pc) else { return };
        let [a, b] = [product.a, product.b].map(Element::dense);
        let (program, multiplier) = (self.cx.setup.program, &mut *self.multiplier);
        let shared = &self.shared[warp / self.cx.setup.warps_per_block].bytes;
        match &job.a {
            WgmmaA::Registers(rows) => multiplier.a.read_fragment(a, 16, 4, |index| &rows[index]),
            WgmmaA::Shared(footprint) => footprint.read(shared, a, &mut multiplier.a),
        }
        if product.negate {
            multiplier.a.negate();
        }
        job.b.read(shared, b, &mut multiplier.b);
        let instr = &program.code[job.pc as usize];
        let d = &program.operands_of(instr)[..instr.results.into()];
        let registers = &mut self.warps[warp].registers.rows;
        let Some((sparsity, metadata)) = product.sparsity.zip(job.metadata.as_deref()) else {
            let core = self.cx.setup.tensor_core(Instruction::Wgmma, product);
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
            invalid.row += self.cx.first_row(warp);
            let who = Who { cluster: self.cx.index, warp, lanes: ALL, pc: job.pc };
            self.findings.note_fault(invalid_metadata(self.cx.setup, who, product, invalid));
        }
    }
}
