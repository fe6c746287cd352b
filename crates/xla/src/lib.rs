//! Runs a compiled kernel as an XLA custom call: on the simulator for the CPU platform (a TPU's kernel
//! on the evaluator), and on XLA's own stream and buffers for the CUDA platform.
//!
//! A call's [`ATTRIBUTE`] holds a [`Description`]. That is the whole kernel, so an executable from
//! JAX's compilation cache runs in any process.
//!
//! | Parameter | Operand | Result |
//! |---|---|---|
//! | `in` | Yes | |
//! | `out` | | Yes |
//! | `inout`, and `zeroed` with zeros for its operand | Yes | Yes, aliased to the operand |
//!
//! On the CPU platform, a kernel for several devices has one more operand: the device's index, as an `i32`.

// The crate is the edge to XLA's C interface.
#![allow(unsafe_code)]

mod cache;
mod cpu;
mod cuda;
mod description;
mod floats;
mod frame;
mod interrupt;
mod meeting;
mod recording;
pub mod sys;
mod warnings;

pub use description::{Call, Description, Simulation, Sources, quoting};
pub use interrupt::Interrupts;
pub use recording::{Recording, take_recordings};
pub use warnings::on_warning;

use frame::Frame;
use smalti_diag::{Diagnostic, Error, Kind, Result, codes};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

/// The name of the attribute that holds the description.
pub const ATTRIBUTE: &str = "kernel";
/// The name of the attribute that holds a digest of the description, by which later calls find the
/// kernel. Without it they compare the whole description.
pub const DIGEST_ATTRIBUTE: &str = "kernel_digest";

const PANICKED: &str = "smalti panicked, which is a bug: see standard error";

/// The handler for the CPU platform.
///
/// # Safety
/// `frame` must be a call frame as XLA makes them, with buffers in the host's memory.
pub unsafe extern "C" fn handle_on_cpu(frame: *mut sys::CallFrame) -> *mut sys::Error {
    // SAFETY: the caller vouches for the frame.
    unsafe { handle(frame, 0, cpu::execute) }
}

/// The handler for the CUDA platform's prepare stage.
///
/// # Safety
/// `frame` must be a call frame as XLA makes them.
pub unsafe extern "C" fn prepare_on_cuda(frame: *mut sys::CallFrame) -> *mut sys::Error {
    // SAFETY: the caller vouches for the frame.
    unsafe { handle(frame, 0, cuda::prepare) }
}

/// The handler for the CUDA platform's execute stage.
///
/// # Safety
/// `frame` must be a call frame as XLA makes them, with a stream and buffers on its GPU.
pub unsafe extern "C" fn handle_on_cuda(frame: *mut sys::CallFrame) -> *mut sys::Error {
    // SAFETY: the caller vouches for the frame.
    unsafe { handle(frame, sys::COMMAND_BUFFER_COMPATIBLE, cuda::execute) }
}

unsafe fn handle(
    frame: *mut sys::CallFrame,
    traits: u32,
    stage: unsafe fn(&Frame) -> Result<()>,
) -> *mut sys::Error {
    // SAFETY: the caller vouches for the frame.
    let frame = unsafe { Frame::new(&*frame) };
    if frame.answer_metadata_query(traits) {
        return null_mut();
    }
    // SAFETY: the caller pairs the frame with its platform.
    let failure = failure_of(|| unsafe { stage(&frame) });
    failure.map_or(null_mut(), |(status, message)| frame.fail(status, &message))
}

/// XLA's status and a message, if it fails.
fn failure_of(work: impl FnOnce() -> Result<()>) -> Option<(i32, String)> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.err().map(|error| (status(&error), message(&error))),
        Err(_) => Some((sys::INTERNAL, PANICKED.to_owned())),
    }
}

/// The text of an exception. `smalti.Error.find` reads its first two lines.
fn message(error: &Error) -> String {
    format!("smalti: {}\n{error}", error.code().kind().name())
}

fn status(error: &Error) -> i32 {
    match error.code().kind() {
        _ if error.code() == codes::INTERRUPTED => sys::CANCELLED,
        Kind::Usage | Kind::File | Kind::Refused => sys::INVALID_ARGUMENT,
        _ => sys::ABORTED,
    }
}

fn bad_call(message: impl Into<String>) -> Error {
    Diagnostic::error(codes::INPUT_MISMATCH, message)
        .with_help("make the call with `smalti.jax`, from the version of smalti that runs it")
        .into()
}
