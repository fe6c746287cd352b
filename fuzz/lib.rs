//! What every fuzz target asks of a parser.

use smalti_diag::{Result, codes};

/// What was accepted. A refusal must render, and must blame the input rather than smalti.
pub fn accepted<T>(result: Result<T>) -> Option<T> {
    let error = match result {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    for diagnostic in error.diagnostics() {
        let text = diagnostic.render(false);
        assert!(diagnostic.code() != codes::INTERNAL, "{text}");
    }
    None
}
