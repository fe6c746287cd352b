//! The TPU back end: verified IR in, Mosaic TPU text out.
//!
//! [`compile`] lists the stages in order. All but the last rewrite the IR into a smaller part of
//! itself, so the evaluator can run what is printed.

mod arithmetic;
mod build;
mod gather;
mod memory;
mod mlir;
mod shapes;
mod signature;
mod support;
mod target;

pub use signature::Buffer;
pub use target::{Features, LANES, SUBLANES, Target};

use signature::Signature;
use smalti_diag::Result;
use smalti_ir::passes::{allow_undefined_operands, remove_checks, remove_unreached, simplify};
use smalti_ir::{Fallback, Kernel, Verified, verify};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target: Target,
    /// Whether an operation that the hardware can't do directly may be done another way.
    pub allow_fallback: bool,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub mlir: String,
    /// What `mlir` says, operation for operation.
    pub legal: Verified,
    /// `legal` has an input after the kernel's own parameters for each of these, which holds what
    /// that one does at the start.
    pub originals: Vec<usize>,
    pub operands: Vec<Buffer>,
    pub results: Vec<Buffer>,
    /// What windows and scratch take. Tiles that spill need more.
    pub vmem_bytes: u64,
    pub fallbacks: Vec<Fallback>,
}

pub fn compile(verified: &Verified, options: Options) -> Result<Output> {
    let (target, mut fallbacks) = (options.target, Vec::new());
    let mut kernel = Kernel::clone(verified);
    support::check_header(&kernel)?;
    allow_undefined_operands(&mut kernel);
    remove_unreached(&mut kernel);
    remove_checks(&mut kernel);
    simplify(&mut kernel);
    support::check_operations(&kernel)?;

    gather::legalize(&mut kernel, target, &mut fallbacks);
    simplify(&mut kernel);
    let originals = memory::legalize(&mut kernel, target, &mut fallbacks)?;
    shapes::expand_into_gathers(&mut kernel, target, &mut fallbacks);
    arithmetic::legalize(&mut kernel, target, &mut fallbacks);
    shapes::legalize(&mut kernel);
    simplify(&mut kernel);
    if !options.allow_fallback {
        Fallback::forbid(&fallbacks, target.features().name)?;
    }

    let legal = verify(kernel)?;
    let signature = Signature::of(&legal, &originals)?;
    let vmem_bytes = signature.check_memory(&legal, target)?;
    let (operands, results) = signature.buffers();
    Ok(Output {
        mlir: mlir::print(&legal, &signature),
        legal,
        originals,
        operands,
        results,
        vmem_bytes,
        fallbacks,
    })
}
