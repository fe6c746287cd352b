//! Rewrites that keep a kernel's meaning on every target.

mod dead_code;
mod fold;
mod simplify;

pub use simplify::simplify;
