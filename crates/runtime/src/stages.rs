//! `smalti print --after`: a kernel's text in the middle of its back end.

use crate::compiled::{CompileOptions, compile_in_stages};
use crate::kernel::Kernel;
use crate::target::Target;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_ir::passes::Stages;

/// The kernel as the back end's `stage` leaves it, even if a later stage refuses it.
pub fn text_after(kernel: &Kernel, target: Target, stage: &str) -> Result<String> {
    let mut stages = Stages::recording();
    let outcome = compile_in_stages(kernel, &CompileOptions::new(target), &mut stages);
    if let Some((_, text)) = stages.texts().iter().find(|(name, _)| *name == stage) {
        return Ok(text.clone());
    }
    outcome?;
    let names: Vec<_> = stages.texts().iter().map(|&(name, _)| name).collect();
    Err(Diagnostic::error(codes::BAD_ARGUMENTS, format!("there is no stage `{stage}`"))
        .with_help(format!("use one of {}", names.join(", ")))
        .into())
}
