//! `assert` and `promise`: the checks that a kernel makes of its own values.

use crate::site::Outcome;
use crate::thread::Thread;
use crate::tile::coordinates;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Kernel, Value};

pub(crate) fn assert(
    kernel: &Kernel,
    thread: &Thread,
    condition: Value,
    message: &str,
    shown: Option<Value>,
) -> Outcome {
    let Some(at) = thread.tile(condition).iter().position(|holds| holds.bits == 0) else {
        return Ok(());
    };
    let error = Diagnostic::error(codes::EVAL_ASSERTION, format!("an assertion failed: {message}"));
    let shown =
        shown.map(|x| format!("the assertion fails for {}", thread.tile(x)[at].bits as i32));
    let error = shown.into_iter().fold(error, Diagnostic::with_note);
    Err(match kernel.ty(condition).shape() {
        [] => error,
        shape => {
            error.with_note(format!("the first false element is {:?}", coordinates(shape, at)))
        }
    })
}

/// An undefined element breaks nothing yet. It is a fault where it is used.
pub(crate) fn promise(thread: &Thread, x: Value, limit: u32, message: &str) -> Outcome {
    let tile = thread.tile(x);
    let Some(broken) = tile.iter().find(|it| it.undefined.is_none() && it.bits >= limit.into())
    else {
        return Ok(());
    };
    let text = message.replace("{}", &(broken.bits as i32).to_string());
    Err(Diagnostic::error(codes::EVAL_BROKEN_PROMISE, format!("a check failed: {text}"))
        .with_help("correct the index, or the data that it comes from"))
}
