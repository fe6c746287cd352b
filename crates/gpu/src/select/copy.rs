//! Asynchronous copies by TMA, and the signals of copies that were turned into loads and stores.

use super::Selector;
use super::address::Address;
use crate::copies::TmaCopy;
use crate::layouts::CHUNK_BYTES;
use crate::ptx::{Alu, Class, Fence, Opcode, Operand, Ty};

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
        // Among TMA stores, an empty group keeps the count that waits rely on.
        if self.plan.copies.has_tma_store {
            self.by_leader(Opcode::BulkCommit, &[]);
        }
    }

    pub(super) fn wait_copy_out(&mut self, pending: u32, reads_only: bool) {
        if self.plan.copies.has_tma_store {
            self.by_leader(Opcode::BulkWait { reads_only }, &[pending.into()]);
        }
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
                let (origin, start) = global.origin[axis];
                let mut coordinate = self.ptx.add(origin, step.into());
                if opcode == Opcode::TensorStore && start.max + i64::from(step) > i32::MAX.into() {
                    // It is past the edge either way, but a store may not be negative.
                    let is_row = axis + 1 == global_step.len();
                    let unit = if is_row { CHUNK_BYTES / global.dtype.bytes() as u32 } else { 1 };
                    let furthest = i32::MAX as u32 / unit * unit;
                    coordinate = self.ptx.alu(Alu::Min, Ty::U32, &[coordinate, furthest.into()]);
                }
                operands.push(self.ptx.in_reg(Class::B32, coordinate).into());
            }
            self.by_leader(opcode, &operands);
        }
    }
}
