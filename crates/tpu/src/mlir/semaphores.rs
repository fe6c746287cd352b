//! Semaphores, and the operands that name another core.

use super::writer::{Named, Writer, memref};
use crate::signature::Memory;
use smalti_ir::analysis::root_of;
use smalti_ir::{Destination, Op, Value};

impl Writer<'_> {
    /// One of either kind.
    pub(super) fn semaphore(&mut self, view: Value) -> Named {
        let kernel = self.kernel;
        if !matches!(kernel.defining_op(root_of(kernel, view)), Some(Op::BarrierSemaphore)) {
            return self.reference(view, &[], |range| range.to);
        }
        let ty = memref(kernel.array(view), Memory::RegularSemaphore);
        self.emit_once("tpu.sem_barrier", &[], "", &ty)
    }

    /// The device and the core, and the sizes of their two segments.
    pub(super) fn destination(&mut self, to: Option<Destination>) -> (Vec<Named>, String) {
        let parts = to.map_or([None; 2], |to| [to.device, to.core]);
        let [devices, cores] = parts.map(|part| usize::from(part.is_some()));
        let operands = parts.into_iter().flatten().map(|part| self.get(part)).collect();
        (operands, format!("{devices}, {cores}"))
    }

    pub(super) fn signal(&mut self, semaphore: Value, amount: Value, to: Option<Destination>) {
        let own = [self.semaphore(semaphore), self.get(amount)];
        let (to, sizes) = self.destination(to);
        let attributes = format!("operandSegmentSizes = array<i32: 1, 1, {sizes}, 0>");
        self.statement("tpu.sem_signal", &[&own[..], &to].concat(), &attributes);
    }

    /// Mosaic's wait always takes its amount. No other core waits here, so that can be put back.
    pub(super) fn wait_signal(&mut self, semaphore: Value, amount: Value, keep: bool) {
        let operands = [self.semaphore(semaphore), self.get(amount)];
        self.statement("tpu.sem_wait", &operands, "");
        if keep {
            self.signal(semaphore, amount, None);
        }
    }

    pub(super) fn read_semaphore(&mut self, semaphore: Value) -> Named {
        let semaphore = self.semaphore(semaphore);
        self.emit("tpu.sem_read", &[semaphore], "", "i32")
    }
}
