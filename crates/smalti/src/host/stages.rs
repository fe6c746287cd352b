use super::{Kernel, ir_of};
use crate::tpu::target::AnyTarget;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_ir::passes::Stages;

/// The kernel as the back end's `stage` leaves it, even if a later stage refuses it.
pub fn text_after(kernel: &Kernel, target: AnyTarget, stage: &str) -> Result<String> {
    let (kernel, mut stages, allow_fallback) = (ir_of(kernel), Stages::recording(), true);
    let outcome = match target {
        AnyTarget::Gpu(target) => {
            let options = smalti_gpu::Options { target: target.gpu(), allow_fallback };
            smalti_gpu::compile_in_stages(kernel, options, &mut stages).map(drop)
        }
        AnyTarget::Tpu(target) => {
            let options = smalti_tpu::Options { target: target.own(), allow_fallback };
            smalti_tpu::compile_in_stages(kernel, options, &mut stages).map(drop)
        }
    };
    if let Some((_, text)) = stages.texts().iter().find(|(name, _)| *name == stage) {
        return Ok(text.clone());
    }
    outcome?;
    let names: Vec<_> = stages.texts().iter().map(|&(name, _)| name).collect();
    Err(Diagnostic::error(codes::BAD_ARGUMENTS, format!("there is no stage `{stage}`"))
        .with_help(format!("use one of {}", names.join(", ")))
        .into())
}
