//! Compiling for TPUs, to the Mosaic text that libtpu takes.
//!
//! ```
//! use smalti::{DType, Tensor, tpu};
//!
//! let kernel = tpu::library::gather(DType::F32, &[4, 8, 128], &[2, 8, 128], 0)?;
//! let compiled = kernel.compile_for_tpu(tpu::Target::V6e)?;
//! assert!(compiled.mlir().contains("arith.select"));
//!
//! let x = Tensor::random(DType::F32, &[4, 8, 128], 1)?;
//! let run = compiled.evaluate(&[&x, &Tensor::zeros(DType::I32, &[2, 8, 128])?])?;
//! assert_eq!(run.outputs[0].to_f64()[..1024], x.to_f64()[..1024]);
//! # Ok::<(), smalti::Error>(())
//! ```

/// The [library's kernels](crate::library), with schedules for TPUs.
pub mod library {
    pub use crate::library::tpu::{
        attention, gather, gather_with, matmul, rmsnorm, softmax, transpose,
    };
}

pub use smalti_runtime::{Buffer, Communication, CompileOptions, Compiled, Pinned, Target};
