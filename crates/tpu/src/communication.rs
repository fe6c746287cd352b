//! What a kernel across devices or cores asks of the hardware, and of its call.

use crate::Target;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Kernel, Op, Space};

/// The settings of a `tpu_custom_call` by which XLA lets devices reach one another.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
#[non_exhaustive]
pub struct Communication {
    /// Whether a DMA or a signal names a device.
    pub has_communication: bool,
    /// Which barrier semaphore it has.
    pub collective_id: Option<u32>,
    /// Whether XLA leaves out its own barrier before the kernel.
    pub skip_device_barrier: bool,
    /// How many SparseCores it runs on. That is 0 if it is for TensorCores.
    pub sparse_cores: u32,
}

impl Communication {
    pub(crate) fn of(kernel: &Kernel) -> Communication {
        let mut destinations = kernel.walk().filter_map(|inst| kernel.op(inst).destination());
        Communication {
            has_communication: destinations.any(|to| to.device.is_some()),
            collective_id: kernel.collective_id,
            skip_device_barrier: kernel.no_entry_barrier,
            sparse_cores: if kernel.is_sparse() { kernel.grid[0] } else { 0 },
        }
    }
}

pub(crate) fn check(kernel: &Kernel, target: Target) -> Result<(), Diagnostic> {
    let Some(first) = kernel.first_remote() else { return Ok(()) };
    let (features, cores) = (target.features(), kernel.grid[0]);
    if cores > features.cores && !kernel.is_sparse() {
        let message = format!(
            "the kernel needs {cores} cores that run at once, but a device of {target} has {}",
            features.cores
        );
        return Err(Diagnostic::error(codes::TPU_UNSUPPORTED_OPERATION, message)
            .at(kernel.span_of(first).clone())
            .with_note("each block of a kernel with remote DMAs or signals is a core")
            .with_help(
                "use `steps` in place of the `grid`, or for two cores compile for tpu_v5p",
            ));
    }
    let signals_by_dma = |&inst: &_| {
        matches!(*kernel.op(inst), Op::Dma { semaphore, .. }
            if kernel.ty(semaphore).space() == Some(Space::RegularSemaphore))
    };
    match kernel.walk().find(signals_by_dma).filter(|_| !features.signals_by_dma) {
        Some(inst) => {
            let message = format!("a remote DMA on {target} can't count on a regular semaphore");
            Err(Diagnostic::error(codes::TPU_UNSUPPORTED_OPERATION, message)
                .at(kernel.span_of(inst).clone())
                .with_help("use DMA semaphores, or compile for tpu_v6e or later"))
        }
        None => Ok(()),
    }
}
