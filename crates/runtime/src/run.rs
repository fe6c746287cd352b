//! What running a kernel gives back, on any device.

use smalti_diag::Diagnostic;
use smalti_tensor::Tensor;
use std::time::Duration;

/// The result of running a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// One for each of the kernel's [outputs](crate::Kernel::outputs).
    pub outputs: Vec<Tensor>,
    /// On a GPU, the kernel's own time between two events. On the simulator or the evaluator, how
    /// long that took, which says nothing about the kernel's speed.
    pub time: Duration,
    /// What the checks warned of.
    pub warnings: Vec<Diagnostic>,
    /// What the kernel printed. A GPU's driver writes it to standard output instead.
    pub printed: String,
}

impl Run {
    /// With no outputs yet: they are still in the buffers that the kernel ran on.
    pub(crate) fn in_place(time: Duration, warnings: Vec<Diagnostic>, printed: String) -> Run {
        Run { outputs: Vec::new(), time, warnings, printed }
    }

    /// How many distinct faults it went past because they were
    /// [allowed](crate::SimulatorOptions::allow). One of the warnings lists them.
    pub fn allowed_faults(&self) -> usize {
        smalti_sim::allowed_faults(&self.warnings)
    }
}
