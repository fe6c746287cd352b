//! Asynchronous copies by TMA, and the signals of copies that were turned into loads and stores.

use super::Selector;
use super::address::Address;
use crate::copies::TmaCopy;
use crate::ptx::{Class, Fence, Opcode, Operand};

use smalti_ir::{Completion, Inst, Value};

impl Selector<'_> {
    pub(super) fn copy_in(
        &mut self,
        inst: Inst,
        source: Value,
        target: Value,
        barrier: Value,
        completion: Completion,
    ) {
        let barrier = self.barrier_address(barrier);
        let with_bytes = [barrier, (self.kernel.array(target).bytes() as u32).into()];
        match (self.plan.copies.by_tma(inst), completion) {
            (Some(copy), _) => {
                if completion == Completion::Arrival {
                    self.by_leader(Opcode::MbarrierArriveExpectTx, &with_bytes);
                }
                self.boxes(Opcode::TensorLoad, copy, source, target, Some(barrier));
            }
            (None, Completion::Arrival) => self.by_leader(Opcode::MbarrierArrive, &[barrier]),
            (None, Completion::Bytes) => {
                // `complete_tx` is relaxed. A fence before it makes a release pattern (PTX manual,
                // "Release and Acquire Patterns"), so whoever waits sees the data.
                self.by_leader(Opcode::Fence(Fence::Release), &[]);
                self.by_leader(Opcode::MbarrierCompleteTx, &with_bytes);
            }
        }
    }

    pub(super) fn copy_out(&mut self, inst: Inst, source: Value, target: Value) {
        if let Some(copy) = self.plan.copies.by_tma(inst) {
            self.boxes(Opcode::TensorStore, copy, target, source, None);
        }
        // An empty group keeps the count that waits rely on.
        self.by_leader(Opcode::BulkCommit, &[]);
    }

    pub(super) fn wait_copy_out(&mut self, pending: u32, reads_only: bool) {
        self.by_leader(Opcode::BulkWait { reads_only }, &[pending.into()]);
    }

    pub(super) fn proxy_fence(&mut self) {
        let fence = if self.sync.global_proxy_fence { Fence::AnyProxy } else { Fence::SharedProxy };
        self.ptx.emit(Opcode::Fence(fence), &[], &[]);
    }

    fn boxes(
        &mut self,
        opcode: Opcode,
        (map, copy): &(usize, TmaCopy),
        global: Value,
        shared: Value,
        barrier: Option<Operand>,
    ) {
        let (map, global) = (self.tensor_map(*map), self.window(global));
        let shared = self.window(shared).into();
        for (global_step, shared_step) in &copy.boxes {
            let Address { base, offset } = self.address(&shared, shared_step);
            let mut operands = vec![map, self.ptx.add(base, Operand::Int(offset.into()))];
            operands.extend(barrier);
            // The instruction lists the innermost coordinate first.
            for (axis, &step) in global_step.iter().enumerate().rev() {
                let coordinate = self.ptx.add(global.origin[axis].0, step.into());
                operands.push(self.ptx.in_reg(Class::B32, coordinate).into());
            }
            self.by_leader(opcode, &operands);
        }
    }
}
