//! The host's side: kernels, compiling them, and running them on tensors.

mod compiled;
mod device;
mod kernel;
mod target;

pub use compiled::{CompileOptions, Compiled, Fallback, launch_of};
pub use device::{Device, LoadedKernel, Run, SimulatorOptions};
pub(crate) use kernel::conversion_help;
pub use kernel::{Access, Kernel, Param, ir_of};
pub use target::Target;
