//! What every kernel does at entry and exit, and who each lane is.

use super::Selector;
use crate::allocate::BARRIER_BYTES;
use crate::ptx::{
    Alu, Class, Comparison, Fence, Memory, Opcode, Operand, Reg, Special, Symbol, Ty, Writer,
};
use smalti_ir::{Inst, Op};
use smalti_layout::{LANE_BITS, LANES};

/// Values that are computed once, at entry. Those that nothing uses are dropped later.
pub(super) struct Lanes {
    /// The lane's number in its block. The low bits are its number in its warpgroup.
    pub id: Operand,
    /// The warp's number in its block.
    pub warp: Operand,
    /// The warpgroup's number.
    pub thread: Operand,
    /// Holds in one lane of each warp.
    pub elected: Reg,
    /// Holds in one lane of each warpgroup.
    pub leader: Reg,
}

impl Lanes {
    pub fn new(ptx: &mut Writer, threads: u32) -> Lanes {
        let id = ptx.in_reg(Class::B32, Operand::Special(Special::Tid)).into();
        // The shuffle shows ptxas that a warp agrees on this, so that what follows from it can
        // live in uniform registers.
        let warp = ptx.shift(id, -5);
        let warp = ptx.pure(Opcode::Broadcast, Class::B32, &[warp]).into();
        let thread = if threads == 1 { 0.into() } else { ptx.shift(warp, 5 - LANE_BITS as i32) };
        let warp_in_group = ptx.alu(Alu::And, Ty::B32, &[warp, 3.into()]);
        let first_warp = ptx.compare(Comparison::Eq, Ty::U32, warp_in_group, 0.into());
        let elected = ptx.pure(Opcode::Elect, Class::Pred, &[]);
        Lanes { id, warp, thread, elected, leader: ptx.both(Some(first_warp), elected) }
    }
}

impl Selector<'_> {
    pub(super) fn prologue(&mut self) {
        for (index, param) in self.kernel.params().iter().enumerate() {
            let load = Opcode::Ld { memory: Memory::Param, ty: Ty::U64, offset: 0 };
            let generic =
                self.ptx.pure(load, Class::B64, &[Operand::Symbol(Symbol::Buffer(index))]);
            let global = self.ptx.pure(Opcode::CvtaToGlobal, Class::B64, &[generic.into()]);
            self.values[param.value] = vec![global.into()];
        }
        let is_barriers = |&inst: &Inst| matches!(self.kernel.op(inst), Op::Barriers { .. });
        let barriers: Vec<_> = self.kernel.walk().filter(is_barriers).collect();
        for &inst in &barriers {
            let phases = self.ptx.new_reg(Class::B32);
            self.ptx.assign(phases, 0.into());
            self.values[self.kernel.result(inst)] = vec![phases.into()];
        }
        if barriers.is_empty() && self.plan.copies.maps.is_empty() {
            return;
        }

        // The first warp's leader sets the block up. Its scope keeps the addresses made here out of
        // later code, where ptxas would then hold them in ordinary registers, not uniform ones.
        let is_first_warp = self.ptx.compare(Comparison::Eq, Ty::U32, self.lanes.warp, 0.into());
        let (ready, scope) = (self.ptx.new_label(), self.ptx.open_scope());
        self.ptx.branch(Some((is_first_warp, false)), ready);
        for map in 0..self.plan.copies.maps.len() {
            let address = self.tensor_map(map);
            self.by_leader(Opcode::PrefetchTensorMap, &[address]);
        }
        barriers.iter().for_each(|&inst| self.initialize_barriers(inst));
        self.ptx.locate(&self.kernel.span);
        if !barriers.is_empty() && !self.plan.copies.maps.is_empty() {
            // TMA updates barriers through the asynchronous proxy.
            self.by_leader(Opcode::Fence(Fence::SharedProxy), &[]);
        }
        self.ptx.close_scope(scope);
        self.ptx.place(ready);
        if !barriers.is_empty() {
            self.ptx.emit(Opcode::BarSync, &[], &[0.into()]);
        }
    }

    fn initialize_barriers(&mut self, inst: Inst) {
        let Op::Barriers { count, arrivals } = *self.kernel.op(inst) else { return };
        self.ptx.locate(self.kernel.span_of(inst));
        let (root, base) = (self.kernel.result(inst), self.shared_base());
        let arrivals = arrivals * self.sync.arrivals_per_thread(root);
        for index in 0..count.unwrap_or(1) {
            let offset = self.plan.allocation.offset(root) + index * BARRIER_BYTES;
            let address = self.ptx.add(base, offset.into());
            self.by_leader(Opcode::MbarrierInit, &[address, arrivals.into()]);
        }
    }

    pub(super) fn epilogue(&mut self) {
        self.ptx.locate(&self.kernel.span);
        // Shared memory must outlive the copies that read it.
        self.wait_copy_out(0, true);
        self.ptx.emit(Opcode::Return, &[], &[]);
    }

    /// The index of the thread that runs `inst`, which is a constant if only one does.
    pub(super) fn thread(&self, inst: Inst) -> Operand {
        self.plan.reach.threads(inst).only().map_or(self.lanes.thread, Operand::from)
    }

    /// Hardware barrier 0 is the block's, and each warpgroup has one after it.
    pub(super) fn sync_warpgroup(&mut self, inst: Inst) {
        let thread = self.thread(inst);
        let barrier = self.ptx.add(thread, 1.into());
        self.ptx.emit(Opcode::BarSync, &[], &[barrier, LANES.into()]);
    }

    pub(super) fn set_registers(&mut self, count: u32) {
        if count != self.registers.at_entry {
            let increase = count > self.registers.at_entry;
            self.ptx.emit(Opcode::SetMaxNReg { increase }, &[], &[count.into()]);
        }
    }

    pub(super) fn shared_base(&mut self) -> Operand {
        self.ptx.in_reg(Class::B32, Operand::Symbol(Symbol::SharedMemory)).into()
    }

    pub(super) fn tensor_map(&mut self, index: usize) -> Operand {
        let param = self.ptx.in_reg(Class::B64, Operand::Symbol(Symbol::TensorMap(index)));
        self.ptx.pure(Opcode::CvtaParam, Class::B64, &[param.into()]).into()
    }
}
