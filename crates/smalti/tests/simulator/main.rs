//! The simulator against smalti's own compiler: what it catches, and what it was proved on.

mod forms;
mod limits;
mod mutation;
mod ptx;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../api/support.rs"]
mod support;
