//! The errors that several modules raise.

use smalti_diag::{Diagnostic, Error, codes};

pub(crate) const UPDATE_DRIVER: &str = "update NVIDIA's driver, or run on the simulator";

/// Whether `error` says that this machine has no GPU to use, so that the simulator should run.
pub fn is_unavailable(error: &Error) -> bool {
    [codes::NO_DRIVER, codes::NO_GPU].contains(&error.code())
}

pub(crate) fn lacks_function(name: &str, release: &str) -> Error {
    let message = format!("the CUDA driver has no `{name}`, which needs CUDA {release} or later");
    Diagnostic::error(codes::DRIVER_TOO_OLD, message).with_help(UPDATE_DRIVER).into()
}

pub(crate) fn lacks_feature(message: String, help: impl Into<String>) -> Error {
    Diagnostic::error(codes::GPU_LACKS_FEATURE, message).with_help(help).into()
}

pub(crate) fn mismatch(message: impl Into<String>, help: impl Into<String>) -> Error {
    Diagnostic::error(codes::GPU_ARGUMENT_MISMATCH, message).with_help(help).into()
}
