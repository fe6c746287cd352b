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
//!   For a TPU it gives Mosaic text: see [`tpu`].
//! - [`Compiled::floor`] bounds its time with no GPU, and [`Compiled::estimate`] predicts it.
//!   [`Device::tune`] finds the fastest of some settings.
//! - An [`Error`] holds coded [`Diagnostic`]s that point at the line in your source.

#![warn(missing_docs)]

pub mod library;
pub mod tpu;

#[doc(inline)]
pub use smalti_builder::transform;
pub use smalti_builder::{
    Accumulator, Arguments, Barrier, Barriers, Builder, Carry, Cluster, ClusterBarrier,
    ClusterBarriers, Combine, CopyInOptions, CopyOutOptions, Declared, Destination, Dma,
    DmaSemaphores, Extent, Factor, Indices, Lane, Layout, MmaOptions, Multiplies, Operand,
    OutOfRange, Part, Pipeline, Ref, RemoteDma, Returns, Ring, Scalar, Semaphores, Slot, Tile,
    Tmem, WarpMapOptions,
};
pub use smalti_diag::{Code, Diagnostic, Error, Kind, Label, Result, Severity, Span};
pub use smalti_runtime::tuning::{Basis, Ranking, Trial, TuneOptions, Tuned};
pub use smalti_runtime::{
    Access, CompileOptions, Compiled, Device, Fallback, Feature, Kernel, LoadedKernel, Param, Run,
    SimulatorOptions, Target, TimingOptions,
};
pub use smalti_sim::timing::{Estimate, Floor, Load, Resource};
pub use smalti_sim::{Allowance, Numerics};
pub use smalti_tensor::{
    DType, Element, Tensor, bf16, f4e2m1, f8e4m3, f8e5m2, f8e8m0, f16, i4, u2, u4,
};
pub use transform::MemRefTransform;

/// For smalti's own command and tests. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::library::catalog::{CATALOG, Entry, Input, Settings, Timing, Work};
    pub use crate::library::expected::Expected;
    pub use smalti_ir as ir;
    pub use smalti_runtime::{evaluate_with_report, ir_of, launch_of, runs_target, simulator_of};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/devices.md")]
#[doc = include_str!("../../../docs/rust.md")]
#[doc = include_str!("../../../docs/targets.md")]
#[doc = include_str!("../../../docs/timing.md")]
#[doc = include_str!("../../../docs/tpu.md")]
#[doc = include_str!("../../../README.md")]
struct Manual;
