//! Write tile kernels in Rust, compile them to PTX in milliseconds, and run them on a GPU or on
//! the built-in simulator.
//!
//! ```
//! use smalti::{Kernel, Tensor};
//!
//! let kernel = Kernel::build("double", |k| {
//!     let (x, y) = (k.input::<f32>("x", [1000]), k.output::<f32>("y", [1000]));
//!     let [i] = k.grid([1000_usize.div_ceil(256)]);
//!     y.tile([256], [i]).store(x.tile([256], [i]).load() * 2.0);
//! })?;
//!
//! let x = Tensor::from_slice(&[1000], &[1.5_f32; 1000])?;
//! let outputs = kernel.run(&[&x])?;
//! assert_eq!(outputs[0].to_vec::<f32>()?, [3.0; 1000]);
//! # Ok::<(), smalti::Error>(())
//! ```
//!
//! - [`Kernel::build`] traces a closure with a [`Builder`], and [`Kernel::parse`] reads the text
//!   form. [`library`] has kernels ready made.
//! - A [`transform`] rearranges a view of memory, or declares how an allocation is laid out.
//! - [`Kernel::compile`] gives PTX, and a [`Device`] runs it on [`Tensor`]s.
//!   [`Kernel::compile_for_tpu`] gives Mosaic text: see [`tpu`].
//! - An [`Error`] holds coded [`Diagnostic`]s that point at the line in your source.

#![warn(missing_docs)]

mod builder;
mod host;
pub mod library;
mod patterns;
pub mod tpu;
pub mod transform;

pub use builder::{
    Accumulator, Arguments, Barrier, Barriers, Builder, Carry, Cluster, Combine, CopyInOptions,
    CopyOutOptions, Declared, Dma, DmaSemaphores, Factor, Indices, Lane, Layout, MmaOptions,
    Multiplies, Operand, OutOfRange, Part, Ref, Returns, Scalar, Tile, Tmem, WarpMapOptions,
};
pub use host::{
    Access, CompileOptions, Compiled, Device, Fallback, Feature, Kernel, LoadedKernel, Param, Run,
    SimulatorOptions, Target,
};
pub use patterns::{ClusterBarrier, ClusterBarriers, Pipeline, Ring, Slot};
pub use smalti_diag::{Code, Diagnostic, Error, Kind, Label, Result, Severity, Span};
pub use smalti_sim::{Allowance, Numerics};
pub use smalti_tensor::{DType, Element, Tensor, bf16, f8e4m3, f8e5m2, f16, i4, u4};
pub use transform::MemRefTransform;

/// For smalti's own command and tests. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::host::{
        PTX_NAME, capability_of, evaluate_with_report, features_of, ir_of, is_passable_fault,
        launch_of, parse_ptx, program_of, retargeted, runs_target, simulate_module,
        simulator_like_gpu, simulator_of, simulator_with_raw, text_after,
    };
    pub use crate::library::catalog::{CATALOG, Entry, Input, Settings, Timing, Work};
    pub use crate::library::expected::Expected;
    pub use crate::tpu::target::AnyTarget;
    pub use smalti_ir as ir;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
#[doc = include_str!("../../../docs/targets.md")]
#[doc = include_str!("../../../docs/tpu.md")]
#[doc = include_str!("../../../README.md")]
struct Manual;
