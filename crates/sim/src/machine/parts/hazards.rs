//! Registers that an asynchronous instruction owns until its warp has waited for it.

use crate::lanes::Reg;
use crate::program::Pc;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    FactorA,
    Accumulator,
    TensorLoad,
}

/// The last asynchronous instruction to use a register.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    pub time: u32,
    pub pc: Pc,
    pub role: Role,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub owner: Owner,
    /// The last ordinary use that `wgmma.fence` must follow: the fences before it, and where.
    pub touched: Option<(u32, Pc)>,
}

#[derive(Default)]
pub struct Hazards<'s> {
    /// By row.
    pub usages: Vec<Usage>,
    /// An accumulator that only products have used lately, and its owner, which `usages` lacks.
    pub streak: Option<(&'s [Reg], Owner)>,
    /// The times through which the warp has waited.
    pub products_done: u32,
    pub tensor_loads_done: u32,
    pub fences: u32,
}

impl Hazards<'_> {
    #[inline]
    pub fn usage(&mut self, reg: Reg) -> &mut Usage {
        if self.usages.len() <= reg.index() {
            self.usages.resize(reg.index() + 1, Usage::default());
        }
        &mut self.usages[reg.index()]
    }

    pub fn end_streak(&mut self) {
        if let Some((regs, owner)) = self.streak.take() {
            regs.iter().for_each(|&reg| self.usage(reg).owner = owner);
        }
    }

    pub fn is_in_flight(&self, owner: Owner) -> bool {
        owner.time
            > if owner.role == Role::TensorLoad {
                self.tensor_loads_done
            } else {
                self.products_done
            }
    }

    pub fn note_fence(&mut self) {
        self.fences += 1;
    }

    pub fn finish_products(&mut self, time: u32) {
        self.products_done = self.products_done.max(time);
    }

    pub fn finish_tensor_loads(&mut self, time: u32) {
        self.tensor_loads_done = time;
    }

    pub fn note_tensor_load(&mut self, results: &[Reg], time: u32, pc: Pc) {
        for &reg in results {
            self.usage(reg).owner = Owner { time, pc, role: Role::TensorLoad };
        }
    }
}
