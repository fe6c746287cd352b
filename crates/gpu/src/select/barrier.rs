//! mbarriers.

use super::Selector;
use crate::allocate::BARRIER_BYTES;
use crate::ptx::{Alu, Class, Opcode, Operand, Ty};
use smalti_ir::analysis::{View, root_of};
use smalti_ir::{Inst, Value};

impl Selector<'_> {
    pub(super) fn arrive(&mut self, inst: Inst, barrier: Value) {
        let address = self.barrier_address(barrier);
        if self.sync.arrivals_per_thread(root_of(self.kernel, barrier)) == 1 {
            return self.by_leader(Opcode::MbarrierArrive, &[address]);
        }
        // The elected lane speaks for its whole warp.
        if self.sync.has_warp_sync_before(inst) {
            self.ptx.emit(Opcode::WarpSync, &[], &[]);
        }
        self.ptx.emit_if(Some(self.lanes.elected), Opcode::MbarrierArrive, &[], &[address]);
    }

    pub(super) fn arrive_expect_tx(&mut self, barrier: Value, bytes: Value) {
        let operands = [self.barrier_address(barrier), self.scalar(bytes)];
        self.by_leader(Opcode::MbarrierArriveExpectTx, &operands);
    }

    pub(super) fn complete_tx(&mut self, barrier: Value, bytes: Value) {
        let operands = [self.barrier_address(barrier), self.scalar(bytes)];
        self.by_leader(Opcode::MbarrierCompleteTx, &operands);
    }

    /// Each lane keeps a word for the row, whose bit `i` is the parity that barrier `i` is in.
    pub(super) fn wait(&mut self, barrier: Value) {
        let (address, (root, index)) = (self.barrier_address(barrier), self.barrier_index(barrier));
        let phases = self.ptx.in_reg(Class::B32, self.values[root][0]);
        let (parity, complete) = (self.ptx.new_reg(Class::B32), self.ptx.new_reg(Class::Pred));
        self.ptx.emit(Opcode::Alu(Alu::Shr, Ty::U32), &[parity], &[phases.into(), index]);
        self.ptx.emit(Opcode::Alu(Alu::And, Ty::B32), &[parity], &[parity.into(), 1.into()]);
        let retry = self.ptx.new_label();
        self.ptx.place(retry);
        self.ptx.emit(Opcode::MbarrierTryWait, &[complete], &[address, parity.into()]);
        self.ptx.branch_unless(complete, retry);
        let bit = self.ptx.alu(Alu::Shl, Ty::B32, &[1.into(), index]);
        self.ptx.emit(Opcode::Alu(Alu::Xor, Ty::B32), &[phases], &[phases.into(), bit]);
    }

    pub(super) fn barrier_address(&mut self, barrier: Value) -> Operand {
        let ((root, index), base) = (self.barrier_index(barrier), self.shared_base());
        let row = self.ptx.add(base, self.plan.allocation.offset(root).into());
        self.ptx.scale_add(index, BARRIER_BYTES, row)
    }

    fn barrier_index(&mut self, barrier: Value) -> (Value, Operand) {
        let view = View::of(self.kernel, barrier);
        (view.root, self.start(view.origin.first().copied().flatten()).0)
    }

    pub(super) fn by_leader(&mut self, opcode: Opcode, operands: &[Operand]) {
        self.ptx.emit_if(Some(self.lanes.leader), opcode, &[], operands);
    }
}
