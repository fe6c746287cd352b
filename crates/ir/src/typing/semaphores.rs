//! Semaphores, and the other blocks that DMAs and signals go to.

use super::{Checked, Rule};
use crate::{Access, Array, Definition, Destination, DmaSide, Remote, Space, Type, Value, limits};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

impl Rule<'_> {
    pub(super) fn semaphores(&self, space: Space, shape: &[u32]) -> Checked<Type> {
        self.new_tile(DType::I32, shape).map(|_| Type::Ref(space, Array::new(DType::I32, shape)))
    }

    pub(super) fn barrier_semaphore(&self) -> Checked<Type> {
        self.semaphores(Space::RegularSemaphore, &[])
    }

    pub(super) fn passed_semaphores(&self, source: Value, counts_bytes: bool) -> Checked<Type> {
        let array = self.reference(source, "the source", &[Space::Global])?;
        let is_passed = matches!(self.kernel.definition(source), Definition::Param(index)
            if self.kernel.params()[index].access != Access::Zeroed);
        if !is_passed || array.dtype != DType::I32 {
            let help = "declare it `out` where the semaphores are made, and later `inout` or `in`";
            return Err(self.wrong_operand(source, "the source", "a whole parameter of i32", help));
        }
        let space = if counts_bytes { Space::Semaphore } else { Space::RegularSemaphore };
        self.semaphores(space, &array.shape)
    }

    pub(super) fn signal(
        &self,
        semaphore: Value,
        amount: Value,
        to: Option<Destination>,
    ) -> Checked {
        if to.is_some() || self.kernel.ty(semaphore).space() == Some(Space::RegularSemaphore) {
            self.regular_semaphore(semaphore)?;
        } else if *self.reference(semaphore, "the semaphore", &[Space::Global])?
            != Array::new(DType::I32, &[])
        {
            let help = "declare a `zeroed` parameter of i32, and index it down to one element";
            return Err(self.wrong_operand(semaphore, "the semaphore", "one i32", help));
        }
        self.scalar(amount, "the amount", DType::I32)?;
        let Some(to) = to else { return Ok(()) };
        let amount = self.kernel.int_constant(amount).unwrap_or(0);
        self.in_range("the amount", amount, 0..=limits::DIMENSION)?;
        self.destination(to)
    }

    pub(super) fn regular_semaphore(&self, semaphore: Value) -> Checked {
        let help = match self.kernel.ty(semaphore) {
            Type::Ref(Space::RegularSemaphore, array) if array.shape.is_empty() => return Ok(()),
            Type::Ref(Space::RegularSemaphore, _) => "pick one by its index",
            _ => "make one with `semaphores []`",
        };
        Err(self.wrong_operand(semaphore, "the semaphore", "a single regular semaphore", help))
    }

    pub(super) fn dma_semaphore(&self, semaphore: Value) -> Checked {
        let help = match self.kernel.ty(semaphore) {
            Type::Ref(Space::Semaphore, array) if array.shape.is_empty() => return Ok(()),
            Type::Ref(Space::Semaphore, _) => "pick one by its index",
            _ => "make one with `dma_semaphores []`",
        };
        Err(self.wrong_operand(semaphore, "the semaphore", "a single DMA semaphore", help))
    }

    pub(super) fn counts_dma(&self, semaphore: Value, remote: Option<Remote>) -> Checked {
        let Some(Remote { to, sent }) = remote else { return self.dma_semaphore(semaphore) };
        for counter in [semaphore, sent] {
            match self.kernel.ty(semaphore).space() {
                Some(Space::RegularSemaphore) => self.regular_semaphore(counter)?,
                _ => self.dma_semaphore(counter)?,
            }
        }
        self.destination(to)
    }

    pub(super) fn awaits_dma(&self, semaphore: Value, side: DmaSide) -> Checked {
        self.dma_semaphore(semaphore)?;
        if let DmaSide::Receiver(to) = side { self.destination(to) } else { Ok(()) }
    }

    /// A constant that names no block is a fault only if it is reached.
    fn destination(&self, Destination { device, core }: Destination) -> Checked {
        if device.or(core).is_none() {
            let message = format!("`{}` goes to neither a device nor a core", self.name);
            return Err(Diagnostic::error(codes::WRONG_OPERAND, message)
                .with_help("write `on device %d`, `on core %c` or `on device %d core %c`"));
        }
        device.map_or(Ok(()), |device| self.scalar(device, "the device", DType::I32))?;
        core.map_or(Ok(()), |core| self.scalar(core, "the core", DType::I32))
    }
}
