//! The TPU back end: verified IR in, Mosaic TPU text out.
//!
//! [`compile_in_stages`] lists the stages in order. All but the last rewrite the IR into a smaller part of
//! itself, so the evaluator can run what is printed.

mod arithmetic;
mod build;
mod communication;
mod gather;
mod memory;
mod mlir;
mod origin;
mod shapes;
mod signature;
mod sparse;
mod support;
mod target;

pub use communication::Communication;
pub use signature::{Buffer, Pinned};
pub use target::{Features, LANES, SUBLANES, SparseCore, Target};

use signature::Signature;
use smalti_diag::Result;
use smalti_ir::passes::{
    Stages, allow_undefined_operands, remove_checks, remove_unreached, simplify,
};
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
    pub communication: Communication,
    pub fallbacks: Vec<Fallback>,
}

pub fn compile(verified: &Verified, options: Options) -> Result<Output> {
    compile_in_stages(verified, options, &mut Stages::default())
}

/// As [`compile`], and shows `stages` the kernel after each.
pub fn compile_in_stages(
    verified: &Verified,
    options: Options,
    stages: &mut Stages,
) -> Result<Output> {
    let (target, mut fallbacks) = (options.target, Vec::new());
    let mut rewritten = Kernel::clone(verified);
    let kernel = &mut rewritten;
    support::check_header(kernel)?;
    stages.rewrite("simplify", kernel, |kernel| {
        allow_undefined_operands(kernel);
        remove_unreached(kernel, verified.reach());
        remove_checks(kernel);
        simplify(kernel);
    });
    support::check_operations(kernel)?;
    communication::check(kernel, target)?;

    let originals = match kernel.is_sparse() {
        true => sparse::legalize(kernel, target, &mut fallbacks, stages).map(|()| Vec::new())?,
        false => legalize(kernel, target, &mut fallbacks, stages)?,
    };
    if !options.allow_fallback {
        Fallback::forbid(&fallbacks, target.features().name)?;
    }

    let legal = verify(rewritten)?;
    let signature = Signature::of(&legal, &originals)?;
    let vmem_bytes = signature.check_memory(&legal, target)?;
    let (operands, results) = signature.buffers();
    let mlir = mlir::print(&legal, &signature);
    stages.record("mosaic", || mlir.clone());
    let communication = Communication::of(&legal);
    Ok(Output { mlir, legal, originals, operands, results, vmem_bytes, communication, fallbacks })
}

/// For a TensorCore. Gives the parameter that each new input is the first state of.
fn legalize(
    kernel: &mut Kernel,
    target: Target,
    fallbacks: &mut Vec<Fallback>,
    stages: &mut Stages,
) -> Result<Vec<usize>> {
    stages.rewrite("gathers", kernel, |kernel| {
        gather::legalize(kernel, target, fallbacks);
        simplify(kernel);
    });
    let originals =
        stages.rewrite("memory", kernel, |kernel| memory::legalize(kernel, target, fallbacks))?;
    stages.rewrite("shapes-to-gathers", kernel, |kernel| {
        shapes::expand_into_gathers(kernel, target, fallbacks)
    });
    stages.rewrite("arithmetic", kernel, |kernel| arithmetic::legalize(kernel, target, fallbacks));
    stages.rewrite("shapes", kernel, |kernel| {
        shapes::legalize(kernel);
        simplify(kernel);
    });
    Ok(originals)
}
