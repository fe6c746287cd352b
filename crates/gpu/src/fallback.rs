//! What a target can't do directly: it is done another way, or refused.

use crate::{Feature, Target};
use smalti_diag::{Diagnostic, Result, Span, codes};
use smalti_ir::{Fallback, Inst, Kernel, Op, Space};
use smalti_tensor::DType;

/// Why an operation can't be done directly, and how to change that.
pub(crate) struct Obstacle {
    pub cause: String,
    pub fix: String,
}

impl Obstacle {
    pub fn lacking(feature: Feature, target: Target) -> Obstacle {
        Obstacle {
            cause: format!("{target} has no {}", feature.name()),
            fix: format!("compile for {}, the first target that has that", feature.first_target()),
        }
    }

    pub fn into_fallback(self, kernel: &Kernel, inst: Inst, instead: &'static str) -> Fallback {
        let (span, operation) = (kernel.span_of(inst).clone(), kernel.op(inst).name());
        Fallback { span, operation, instead, cause: self.cause, fix: self.fix }
    }
}

/// The fallbacks for everything but copies, or the error for what has none.
pub(crate) fn survey(kernel: &Kernel, target: Target) -> Result<Vec<Fallback>, Diagnostic> {
    let refuse = |feature, what: String, span: &Span, instead: &str| {
        let Obstacle { cause, fix } = Obstacle::lacking(feature, target);
        Diagnostic::error(codes::MISSING_FEATURE, format!("{what}, but {cause}"))
            .at(span.clone())
            .with_help(format!("{instead}, or {fix}"))
    };
    if kernel.cluster_size() > 1 && !target.has(Feature::Clusters) {
        let what = format!("the kernel has clusters of {} blocks", kernel.cluster_size());
        let instead = "use clusters of 1, in which a multicast is a plain copy, and share data through a parameter and a semaphore";
        return Err(refuse(Feature::Clusters, what, &kernel.span, instead));
    }
    if kernel.cluster_size() > Target::PORTABLE_CLUSTER && !target.has(Feature::LargeClusters) {
        let what = format!("the kernel has clusters of {} blocks", kernel.cluster_size());
        return Err(refuse(Feature::LargeClusters, what, &kernel.span, "use smaller clusters"));
    }
    if kernel.step_count() > 1 {
        return Err(for_tpus("the kernel has `steps`", &kernel.span, "loop with `for`"));
    }
    if let Some(word) = kernel.core_kind.word() {
        let what = format!("the kernel is for `{word}`");
        return Err(for_tpus(&what, &kernel.span, "use `gather` and `scatter`"));
    }
    if kernel.devices > 1 {
        let what = format!("the kernel is for {} devices", kernel.devices);
        return Err(for_tpus(&what, &kernel.span, "exchange data between kernels"));
    }
    let is_fp8 = |&value: &_| {
        kernel
            .ty(value)
            .array()
            .is_some_and(|array| matches!(array.dtype, DType::F8E4M3 | DType::F8E5M2))
    };
    let mut fallbacks = Vec::new();
    for inst in kernel.walk() {
        let op = kernel.op(inst);
        let mut note = |feature, instead| {
            let lacking = (!target.has(feature)).then(|| Obstacle::lacking(feature, target));
            fallbacks.extend(lacking.map(|obstacle| obstacle.into_fallback(kernel, inst, instead)));
        };
        match *op {
            Op::Tmem { ref array, .. } if !target.has(Feature::TensorMemory) => {
                let instead = format!(
                    "use an `accumulator`, which takes {} registers a lane for all of it",
                    array.bytes() / 512
                );
                return Err(refuse(
                    Feature::TensorMemory,
                    format!("the kernel has `tmem {array}`"),
                    kernel.span_of(inst),
                    &instead,
                ));
            }
            Op::DmaSemaphores { .. } => {
                let instead = "use `copy_async` with a `barrier`, and `copy_out`";
                return Err(for_tpus(
                    "the kernel has `dma_semaphores`",
                    kernel.span_of(inst),
                    instead,
                ));
            }
            Op::Semaphores { .. } | Op::BarrierSemaphore | Op::PassedSemaphores { .. } => {
                let instead = "`signal` an element of a `zeroed` parameter";
                let what = format!("the kernel has `{}`", op.name());
                return Err(for_tpus(&what, kernel.span_of(inst), instead));
            }
            Op::LoadMasked { .. } | Op::StoreMasked { .. } => {
                let instead = "use `gather` or `scatter`, with an index out of range for each element that the mask leaves out";
                let what = format!("the kernel has `{}`", op.name());
                return Err(for_tpus(&what, kernel.span_of(inst), instead));
            }
            Op::Dot { full: true, .. } => {}
            Op::CommitMma { .. } if !target.has(Feature::TensorMemory) => {
                return Err(refuse(
                    Feature::TensorMemory,
                    "the kernel has `commit_mma`".to_owned(),
                    kernel.span_of(inst),
                    "use `wait_mma` and `arrive`",
                ));
            }
            Op::Mma { accumulator, .. }
                if kernel.ty(accumulator).space() == Some(Space::Tensor) => {}
            Op::Mma { .. } | Op::Dot { .. } => note(Feature::Wgmma, "ldmatrix and mma.sync"),
            Op::ArriveExpectTx { .. } | Op::CompleteTx { .. } => {
                note(Feature::ByteCounts, "a counter in shared memory")
            }
            Op::SetRegisters { .. } => note(Feature::SetRegisters, "no instruction"),
            Op::TryCancel { .. } => note(Feature::LaunchControl, "an answer that always fails"),
            _ => {}
        }
        let computes = op.is_elementwise() && !matches!(op, Op::Select { .. })
            || matches!(op, Op::Mma { .. } | Op::Dot { .. } | Op::Reduce { .. });
        if computes && op.operands().iter().chain(kernel.results(inst)).any(is_fp8) {
            note(Feature::Fp8, "integer arithmetic to convert");
        }
    }
    Ok(fallbacks)
}

fn for_tpus(what: &str, span: &Span, instead: &str) -> Diagnostic {
    Diagnostic::error(codes::MISSING_FEATURE, format!("{what}, but only TPUs have that"))
        .at(span.clone())
        .with_help(format!("{instead}, or compile for a TPU, such as tpu_v6e"))
}
