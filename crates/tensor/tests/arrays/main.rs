mod files;
mod narrow;
mod numbers;
mod tensors;
mod text;
mod writing;

use smalti_diag::{Code, Result};
use std::fmt::Debug;

/// Checks that `result` fails with `code`, offers help, and says `words`.
#[track_caller]
fn refused<T: Debug>(result: Result<T>, code: Code, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    assert!(error.diagnostics()[0].help().is_some(), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
