//! Coded diagnostics that point at the user's own line.
//!
//! Every refusal and fault in smalti is a [`Diagnostic`] with a [`Code`] from [`codes`]. Fallible
//! functions return an [`Error`], which holds one or more of them.

mod cause;
mod code;
pub mod codes;
mod diagnostic;
mod render;
mod span;
mod suggest;

#[doc(hidden)]
pub use cause::Cause;
pub use code::{Code, Kind};
pub use diagnostic::{Diagnostic, Error, Label, Result, Severity};
pub use span::{Source, Span};
pub use suggest::closest;
