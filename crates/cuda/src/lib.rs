//! Runs PTX and a [`Launch`](smalti_launch::Launch) on an NVIDIA GPU.
//!
//! The driver is loaded at run time, so nothing of CUDA is needed to build, and a machine with no
//! GPU gets a diagnostic. [`Gpu::run`] does a whole run in one call. For more control, load a
//! [`Kernel`], allocate [`DeviceBuffer`]s and queue work on a [`Stream`].
//!
//! ```no_run
//! # fn demo(ptx: &str, launch: &smalti_launch::Launch, x: &mut [u8]) -> smalti_diag::Result<()> {
//! let gpu = smalti_cuda::Gpu::open(0)?;
//! let timing = gpu.run(ptx, launch, &mut [x])?;
//! println!("{:?} on {}", timing.kernel, gpu.name());
//! # Ok(())
//! # }
//! ```
//!
//! [`Gpu::open`] and [`Gpu::launcher`] hold the caches that every front shares: one context for each
//! GPU, and its recent kernels, each with its launch checked and its tensor maps encoded.
//!
//! Every handle owns what it needs, and is `Send` and `Sync`. Work happens in the device's primary
//! context, which the CUDA runtime, JAX and PyTorch use too, and the calling thread's current
//! context is left as it was.
//!
//! Each module uses only those before it: `sys`, `lock`, `fork`, `failure`, `signature`, `status`,
//! `driver`, `properties`, `context`, `event`, `memory`, `tensor_map`, `kernel`, `launch`, `program`,
//! `stream`, `gpu`, `blas`.

// The whole crate is the edge to the driver's C interface.
#![allow(unsafe_code)]

mod blas;
mod context;
mod driver;
mod event;
mod failure;
mod fork;
mod gpu;
mod kernel;
mod launch;
mod lock;
mod memory;
mod program;
mod properties;
mod signature;
mod status;
mod stream;
mod sys;
mod tensor_map;

pub use blas::{Blas, Product};
pub use driver::Driver;
pub use event::Event;
pub use failure::is_unavailable;
pub use gpu::{Gpu, Timing};
pub use kernel::Kernel;
pub use launch::Launcher;
pub use memory::DeviceBuffer;
pub use program::Program;
pub use properties::Properties;
pub use stream::Stream;
