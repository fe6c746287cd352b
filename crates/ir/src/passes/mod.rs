//! Rewrites that keep a kernel's meaning on every target.

mod dead_code;
mod fold;
mod rewrite;
mod simplify;

pub use rewrite::{Emitter, rewrite};
pub use simplify::simplify;
