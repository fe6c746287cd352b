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

pub(crate) mod target;

/// The [library's kernels](crate::library), with schedules for TPUs.
pub mod library {
    pub use crate::library::tpu::{
        attention, gather, gather_with, matmul, rmsnorm, softmax, transpose,
    };
}

pub use target::Target;

use crate::host::ir_of;
use crate::{DType, Fallback, Kernel, Result, Run, Tensor};
use smalti_eval::IsCancelled;
use smalti_ir::Verified;
use smalti_tensor::memory;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

/// How to compile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The hardware.
    pub target: Target,
    /// Whether what the hardware can't do directly may be done another way. If not, it is an error.
    pub allow_fallback: bool,
}

impl CompileOptions {
    /// The defaults, which allow fallbacks.
    pub fn new(target: Target) -> CompileOptions {
        CompileOptions { target, allow_fallback: true }
    }
}

/// An operand or a result of a `tpu_custom_call`: the bytes of a parameter, perhaps in another
/// shape, or as integers of the same width.
#[derive(Clone, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// Its position among the kernel's [parameters](Kernel::params).
    pub param: usize,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
}

/// A kernel as Mosaic text, with what its call takes and gives.
#[derive(Clone)]
pub struct Compiled {
    kernel: Kernel,
    target: Target,
    output: smalti_tpu::Output,
    operands: Vec<Buffer>,
    results: Vec<Buffer>,
    fallbacks: Vec<Fallback>,
}

impl Kernel {
    /// Compiles for a TPU, with fallbacks allowed.
    pub fn compile_for_tpu(&self, target: Target) -> Result<Compiled> {
        self.compile_for_tpu_with(&CompileOptions::new(target))
    }

    /// Compiles for a TPU, with the given options.
    pub fn compile_for_tpu_with(&self, options: &CompileOptions) -> Result<Compiled> {
        let CompileOptions { target, allow_fallback } = *options;
        let output = smalti_tpu::compile(
            ir_of(self),
            smalti_tpu::Options { target: target.own(), allow_fallback },
        )?;
        let [operands, results] = [&output.operands, &output.results].map(|buffers| {
            buffers
                .iter()
                .map(|it| Buffer { param: it.param, dtype: it.dtype, shape: it.shape.clone() })
                .collect()
        });
        let fallbacks = output.fallbacks.iter().cloned().map(Fallback).collect();
        Ok(Compiled { kernel: self.clone(), target, output, operands, results, fallbacks })
    }
}

impl Compiled {
    /// The kernel that was compiled.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The hardware that it is for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The Mosaic module.
    pub fn mlir(&self) -> &str {
        &self.output.mlir
    }

    /// The text form of what the module says, which is the kernel in operations that a TPU has.
    pub fn legalized(&self) -> String {
        smalti_ir::text::print(&self.output.legal)
    }

    /// The call's operands. An input is one for each way in which it is read, and none if it isn't.
    /// Pass zeros for a `zeroed` parameter.
    pub fn operands(&self) -> &[Buffer] {
        &self.operands
    }

    /// The call's results, one for each [output](Kernel::outputs). One whose parameter is an operand
    /// too must be aliased to that operand.
    pub fn results(&self) -> &[Buffer] {
        &self.results
    }

    /// The vector memory that windows and allocations take, in bytes. Tiles that spill need more.
    pub fn vmem_bytes(&self) -> usize {
        self.output.vmem_bytes as usize
    }

    /// The operations that were compiled a slower way.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// Runs the [legalised](Compiled::legalized) kernel on the evaluator, with a TPU's rules for
    /// windows, DMAs and blocks. It doesn't model a TPU's rounding, or say anything about its speed.
    pub fn evaluate(&self, inputs: &[&Tensor]) -> Result<Run> {
        self.evaluate_until(inputs, true, Arc::new(|| false))
    }

    /// As [`Compiled::evaluate`], but it can be interrupted, and without `checks` it lets
    /// undefined values pass. It isn't stable.
    #[doc(hidden)]
    pub fn evaluate_until(
        &self,
        inputs: &[&Tensor],
        checks: bool,
        is_cancelled: IsCancelled,
    ) -> Result<Run> {
        let (start, output) = (Instant::now(), &self.output);
        let mut options = smalti_eval::Options::default();
        (options.tpu_rules, options.is_cancelled) = (true, Some(is_cancelled));
        options.checks_undefined = checks;
        options.max_shared_bytes =
            options.max_shared_bytes.max(self.target.own().features().vmem_bytes);
        // Legalising keeps values, but not every fault: it fills memory, joins slices, and turns
        // casts into arithmetic. It also widens loads, and discards what they weren't asked for.
        let (_, as_written) = self.run(ir_of(&self.kernel), &[], inputs, &options)?;
        (options.checks_undefined, options.allows_loads_during_copies) = (false, true);
        let (outputs, report) = self.run(&output.legal, &output.originals, inputs, &options)?;
        let warnings = as_written.warnings;
        Ok(Run { outputs, time: start.elapsed(), warnings, printed: report.printed })
    }

    /// `ir` has the kernel's parameters, and then a copy of each of `originals`.
    fn run(
        &self,
        ir: &Verified,
        originals: &[usize],
        inputs: &[&Tensor],
        options: &smalti_eval::Options,
    ) -> Result<(Vec<Tensor>, smalti_eval::Report)> {
        self.kernel.with_buffers(inputs, |buffers| {
            let copy = |&param: &usize| memory::copy(buffers[param], "a copy of an input");
            let mut copies = originals.iter().map(copy).collect::<Result<Vec<_>, _>>()?;
            let mut all: Vec<_> = buffers
                .iter_mut()
                .map(|buffer| &mut **buffer)
                .chain(copies.iter_mut().map(Vec::as_mut_slice))
                .collect();
            smalti_eval::run(ir, &mut all, options)
        })
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields.field("kernel", &self.kernel).field("target", &self.target).finish_non_exhaustive()
    }
}
