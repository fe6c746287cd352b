//! CUDA doesn't survive `fork`: a child inherits the handles, but not the driver's threads or its
//! connection to the GPU. So a child of a process that has started the driver never calls it, not
//! even from a destructor, and takes none of this crate's locks, which a lost thread may hold.

use smalti_diag::{Diagnostic, Result, codes};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The id of the process that started the driver, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub(crate) fn note_start() {
    OWNER.store(std::process::id(), Relaxed);
}

pub(crate) fn is_child() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Relaxed))
}

pub(crate) fn check() -> Result<()> {
    if is_child() {
        let message = "this process was forked after CUDA had started, so it can't use a GPU";
        let help = "start a new process instead, as `multiprocessing.get_context(\"spawn\")` does";
        return Err(Diagnostic::error(codes::NO_GPU, message).with_help(help).into());
    }
    Ok(())
}
