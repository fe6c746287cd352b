//! Finds which buffers a kernel can read and write, before it runs.
//!
//! A buffer that nothing writes can't race, so its accesses need no record. The analysis follows
//! values from parameters through registers and memory, with no regard to order, so it can only
//! overestimate. The machine still faults on an access that it didn't foresee.

use crate::lanes::Reg;
use crate::program::{Instr, Op, Program, Roots, Route, Scope, Space, Transfer, Uses};

/// A longer chain of backward dependencies than this makes every value a possible pointer.
const PASSES: usize = 32;

struct Analysis {
    rows: Vec<Roots>,
    /// What the kernel may have stored, and so may load from anywhere.
    in_memory: Roots,
    uses: Uses,
}

/// `in_memory` has what the module's initialisers point at. Also gives the roots of each instruction's addresses.
pub fn analyse(program: &Program, rows: Vec<Roots>, in_memory: Roots) -> (Uses, Vec<Roots>) {
    let mut analysis = Analysis { rows, in_memory, uses: Uses::default() };
    for _ in 0..PASSES {
        let before = (analysis.rows.clone(), analysis.in_memory);
        for instr in &program.code {
            analysis.visit(instr, program.operands_of(instr));
        }
        if before.0 == analysis.rows && before.1 == analysis.in_memory {
            let roots = |instr: &Instr| analysis.address_roots(instr, program.operands_of(instr));
            return (analysis.uses, program.code.iter().map(roots).collect());
        }
    }
    (Uses { read: !0, written: !0, weakly: !0 }, vec![!0; program.code.len()])
}

impl Analysis {
    fn roots(&self, regs: &[Reg]) -> Roots {
        regs.iter()
            .filter(|reg| !reg.is_constant())
            .fold(0, |all, reg| all | self.rows[reg.index()])
    }

    fn address_roots(&self, instr: &Instr, operands: &[Reg]) -> Roots {
        let sources = &operands[instr.results.into()..];
        match instr.op {
            Op::Load(_) | Op::Store(_) | Op::Atomic(..) => self.roots(&sources[..2]),
            Op::CopyAsync { .. } => self.roots(&sources[2..4]),
            Op::Compute(_) | Op::Move | Op::Mma(_) | Op::Wgmma(_) => 0,
            _ => self.roots(sources) | self.in_memory,
        }
    }

    fn access(&mut self, roots: Roots, reads: bool, writes: bool, scope: Scope) {
        let only_if = |condition: bool| if condition { roots } else { 0 };
        self.uses.read |= only_if(reads);
        self.uses.written |= only_if(writes);
        self.uses.weakly |= only_if(scope < Scope::Gpu);
    }

    fn transfer(&mut self, transfer: Transfer, sources: &[Reg], reads: bool, writes: bool) {
        if matches!(transfer.space, Space::Global | Space::Generic) {
            self.access(self.roots(&sources[..2]), reads, writes, transfer.ordering.scope);
        }
        self.in_memory |= self.roots(&sources[2..]);
    }

    fn copy(&mut self, roots: Roots, route: Route, reduces: bool) {
        let scope = if reduces { Scope::Gpu } else { Scope::Weak };
        self.access(roots, route == Route::GlobalToShared, route == Route::SharedToGlobal, scope);
    }

    fn visit(&mut self, instr: &Instr, operands: &[Reg]) {
        let (results, sources) = operands.split_at(instr.results.into());
        let mut produced = self.in_memory;
        match instr.op {
            Op::Compute(_) | Op::Move | Op::Warp(_) | Op::TransposeMatrix => {
                produced = self.roots(sources)
            }
            Op::Mma(_) | Op::Wgmma(_) | Op::Mbarrier(..) | Op::Barrier { .. } => produced = 0,
            Op::BitMma { .. } => produced = 0,
            Op::Load(transfer) => {
                self.transfer(transfer, sources, true, false);
                // One parameter's address is as good as its neighbours' only by undefined behaviour.
                if matches!(transfer.space, Space::Param | Space::Generic) {
                    produced |= self.roots(sources);
                }
            }
            Op::Store(transfer) => self.transfer(transfer, sources, false, true),
            Op::Atomic(transfer, _) => self.transfer(transfer, sources, true, true),
            Op::CopyAsync { .. } => {
                self.access(self.roots(&sources[2..4]), true, false, Scope::Weak)
            }
            Op::CopyBulk(bulk) => {
                let global = if bulk.route == Route::SharedToGlobal { 0..2 } else { 2..4 };
                self.copy(self.roots(&sources[global]), bulk.route, bulk.reduce.is_some());
            }
            Op::CopyTensor(bulk) => {
                let map = self.roots(&sources[2..4]);
                self.uses.read |= if self.in_memory == 0 { 0 } else { map };
                self.copy(map | self.in_memory, bulk.route, bulk.reduce.is_some());
            }
            Op::PrefetchTensor(_) if self.in_memory != 0 => {
                self.uses.read |= self.roots(&sources[2..4])
            }
            Op::ReplaceInMap { .. } | Op::PublishMap(_) => {
                self.access(self.roots(&sources[..2]), true, true, Scope::Weak);
                self.in_memory |= self.roots(&sources[2..]);
            }
            Op::Print | Op::AssertionFailed => {
                self.access(self.roots(sources) | self.in_memory, true, false, Scope::Weak)
            }
            Op::StoreMatrix { .. } | Op::StoreAsync(..) | Op::Tensor(_) => {
                self.in_memory |= self.roots(sources)
            }
            _ => {}
        }
        for result in results {
            self.rows[result.index()] |= produced;
        }
    }
}
