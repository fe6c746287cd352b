//! The verifier. What it returns has these properties:
//!
//! 1. Names are identifiers, and the grid, threads, parameters and nesting are within [`limits`].
//! 2. Every operation follows its type rule, and no value is invalid.
//! 3. Every operand is defined earlier, in the same region or an enclosing one.
//! 4. `yield` comes only last in a region of an operation.
//! 5. Nothing writes to an input.
//! 6. No slice is known to leave its source.
//! 7. Each thread sets its registers at most once, before it waits or accumulates, and the block's
//!    pool can meet every request.

mod bounds;
mod header;
pub mod limits;
mod registers;
mod structure;

use crate::Kernel;
use crate::analysis::Reach;
pub use registers::RegisterPlan;
use smalti_diag::{Error, Result};

/// A kernel that the verifier accepted.
#[derive(Clone, Debug)]
pub struct Verified {
    kernel: Kernel,
    registers: RegisterPlan,
}

impl Verified {
    /// How the block's registers are shared out.
    pub fn registers(&self) -> &RegisterPlan {
        &self.registers
    }
}

impl std::ops::Deref for Verified {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

/// Checks a kernel, and reports every independent error in it.
pub fn verify(kernel: Kernel) -> Result<Verified> {
    let mut errors = structure::check(&kernel, header::check(&kernel));
    // Library code can make one mistake in several operations on one line.
    errors.dedup_by_key(|error| {
        (error.message().to_owned(), error.span().map(|span| (span.line(), span.column())))
    });
    errors.truncate(limits::ERRORS);
    Error::if_any(errors)?;

    // What follows relies on the kernel being well formed.
    let reach = Reach::of(&kernel);
    Error::if_any(bounds::check(&kernel, &reach))?;
    let registers = registers::plan(&kernel, &reach)?;
    Ok(Verified { kernel, registers })
}
