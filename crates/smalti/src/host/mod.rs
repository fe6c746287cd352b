//! The host's side: kernels, compiling them, and running them on tensors.

mod compiled;
mod device;
mod kernel;
mod simulator;
mod stages;
mod target;
mod undefined;

pub use compiled::{CompileOptions, Compiled, Fallback, launch_of, program_of};
pub use device::{
    Device, LoadedKernel, Run, capability_of, retargeted, runs_target, simulator_like_gpu,
    simulator_of, simulator_with_raw,
};
pub(crate) use kernel::conversion_help;
pub use kernel::{Access, Kernel, Param, evaluate_with_report, ir_of};
pub use simulator::{PTX_NAME, SimulatorOptions, parse_ptx, simulate_module};
pub use stages::text_after;
pub use target::{Feature, Target, features_of};
pub use undefined::is_passable_fault;
