//! The runtime: it compiles a kernel for a target, checks the arguments, and runs it on a GPU, the
//! simulator or the evaluator. The command, Rust, Python and XLA are all thin over it, so they give
//! the same diagnostics for the same kernel.
//!
//! Each module uses only those above it.
//!
//! | Module | Holds |
//! |---|---|
//! | `target` | [`Target`], a generation of GPU or TPU. New hardware starts here |
//! | `kernel` | [`Kernel`], and a constructor for each front end |
//! | `arguments` | The checks of what a run is given, and the buffers that it starts with |
//! | `compiled` | [`Compiled`], and the choice of back end |
//! | `mosaic` | Compiling a module of Mosaic GPU's for a caller that knows its buffers |
//! | `stages` | A kernel's text after one stage of its back end |
//! | `run` | [`Run`], what every device gives back |
//! | `undefined` | The verdict on the undefined values that a simulation met |
//! | `fixed_grid` | The check for races that a run-time grid hides |
//! | `simulator`, `evaluator`, `gpu` | One way each to run a kernel. A new way goes beside these |
//! | `timing` | A floor on a kernel's time, and an estimate of it |
//! | `device` | [`Device`], which chooses between them |
//! | [`tuning`] | Timing kernels on a GPU, and finding the fastest of some settings |
//!
//! The `smalti` crate exports the types, so their methods are stable. The free functions are not.

#![warn(missing_docs)]

mod arguments;
mod compiled;
mod device;
mod evaluator;
mod fixed_grid;
mod gpu;
mod kernel;
mod mosaic;
mod run;
mod simulator;
mod stages;
mod target;
mod timing;
pub mod tuning;
mod undefined;

pub use arguments::{astype_help, check_inputs, conversion_help};
pub use compiled::{
    Buffer, CompileOptions, Compiled, Fallback, Listing, PTX_NAME, compiled_from_ptx,
    device_index_of, launch_of, listing_of, program_of, workspace_of,
};
pub use device::{
    Device, Model, capability_of, model_of, retargeted, run_in_place, run_mesh_in_place,
    runs_target, simulator_like_gpu, simulator_of, simulator_with_raw,
};
pub use evaluator::{check_tpu_options, evaluate_with_report};
pub use gpu::LoadedKernel;
pub use kernel::{Access, Kernel, Param, ir_of, kernel_of, kernel_without_ir, spans_of};
pub use mosaic::compile_mosaic;
pub use run::Run;
pub use simulator::{SimulatorOptions, parse_ptx};
pub use smalti_tpu::{Communication, Pinned};
pub use stages::text_after;
pub use target::{Feature, Target, features_of, gpu_of, usual_half_of};
pub use timing::{Supply, Timer, TimingOptions};
pub use undefined::is_passable_fault;
