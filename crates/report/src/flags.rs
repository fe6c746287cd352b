//! What the page marks as bad, in its banner and beside a line.

use smalti_diag::{Diagnostic, Severity, codes};
use smalti_sim::profile::Sectors;

/// Whether it blames the kernel. The step limit stops a correct one too.
pub fn is_fault(diagnostic: &Diagnostic) -> bool {
    diagnostic.severity() == Severity::Error && diagnostic.code() != codes::STEP_LIMIT
}

/// Whether over a tenth of what is fetched is not asked for.
pub fn is_wasteful(global: Sectors) -> bool {
    global.used() < 0.9 * global.touched as f64
}
