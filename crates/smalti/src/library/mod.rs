//! Kernels that are ready to use. Each is ordinary code over the [`Builder`](crate::Builder).

pub(crate) mod catalog;
pub(crate) mod expected;
mod matmul;

pub use matmul::Matmul;

use smalti_diag::Source;

/// The text of a library kernel, so that an installed binary can show its lines.
pub(crate) fn embedded_source(file: &str) -> Option<Source> {
    let (name, text) = [matmul::SOURCE].into_iter().find(|(name, _)| *name == file)?;
    Some(Source::new(name, text))
}
