//! Warnings, for which XLA's interface has no place. The host language gives them one.

use smalti_diag::{Diagnostic, Result};
use std::sync::OnceLock;

/// Shows a warning, and says whether the run may go on. It is called on XLA's threads.
pub type Hook = fn(&Diagnostic) -> bool;

static HOOK: OnceLock<Hook> = OnceLock::new();

/// Until this is called, warnings go to standard error. Only the first call counts.
pub fn on_warning(hook: Hook) {
    _ = HOOK.set(hook);
}

pub(crate) fn deliver(warnings: impl Iterator<Item = Diagnostic>) -> Result<()> {
    for warning in warnings {
        match HOOK.get() {
            Some(hook) if !hook(&warning) => return Err(warning.into_error().into()),
            Some(_) => {}
            None => eprintln!("{warning}"),
        }
    }
    Ok(())
}
