//! The verifier. What it returns has these properties:
//!
//! 1. Names are identifiers, and the grid, threads, parameters and nesting are within [`limits`].
//! 2. Every operation follows its type rule, and no value is invalid.
//! 3. Every operand is defined earlier, in the same region or an enclosing one.
//! 4. `yield` comes only last in a region of an operation, and `return` only and always last in a
//!    custom primitive. Each operation is at a [level](crate::Level) that can run it.
//! 5. Nothing writes to an input.
//! 6. Every view has [strides](crate::analysis::View), no slice is known to leave its source, and no
//!    array has two declared layouts.
//! 7. Each thread sets its registers in at most one place, before it waits or accumulates, and the block's
//!    pool can meet every request.

mod bounds;
mod cores;
mod header;
mod regions;
mod registers;
mod structure;
mod uniform;
mod views;

use crate::analysis::{DeclaredLayouts, Reach};
use crate::limits;
use crate::{Kernel, LaunchAxis};
pub use regions::check_register_use;
pub use registers::RegisterPlan;
use smalti_diag::{Diagnostic, Error, Result};
pub(crate) use views::Views;

/// A kernel that the verifier accepted.
#[derive(Clone, Debug)]
pub struct Verified {
    kernel: Kernel,
    registers: RegisterPlan,
    declared: DeclaredLayouts,
    reach: Reach,
}

impl Verified {
    /// How the block's registers are shared out.
    pub fn registers(&self) -> &RegisterPlan {
        &self.registers
    }

    /// The same kernel, with each run-time size fixed at a positive `i32`.
    pub fn with_sizes(&self, sizes: impl IntoIterator<Item = (LaunchAxis, u32)>) -> Verified {
        let mut fixed = self.clone();
        for (axis, size) in sizes {
            assert!(self.is_run_time(axis) && (1..=limits::DIMENSION).contains(&size));
            fixed.kernel.set_size(axis, size);
        }
        fixed
    }

    pub fn declared_layouts(&self) -> &DeclaredLayouts {
        &self.declared
    }

    pub fn reach(&self) -> &Reach {
        &self.reach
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
    let mut errors = structure::check(&kernel, false, header::check(&kernel));
    // Library code can make one mistake in several operations on one line.
    errors.dedup_by_key(|error| {
        (error.message().to_owned(), error.span().map(|span| (span.line(), span.column())))
    });
    errors.truncate(limits::ERRORS);
    Error::if_any(errors)?;

    // What follows relies on the kernel being well formed.
    let reach = Reach::of(&kernel);
    let (views, declared) = Views::check(&kernel)?;
    Error::if_any(bounds::check(&kernel, &reach, &views))?;
    let registers = registers::plan(&kernel, &reach)?;
    Ok(Verified { kernel, registers, declared, reach })
}

/// Checks properties 2 to 5 of what a back end's `stage` has made of a verified kernel. That may be
/// past the limits on what users write.
pub fn verify_rewritten(kernel: &Kernel, stage: &str) -> std::result::Result<(), Diagnostic> {
    let Some(error) = structure::check(kernel, true, Vec::new()).into_iter().next() else {
        return Ok(());
    };
    let place = error.span().unwrap_or(&kernel.span).clone();
    Err(broken_by(stage, error.message()).at(place))
}

/// A verifier has refused the compiler's own work.
pub fn broken_by(stage: &str, why: &str) -> Diagnostic {
    Diagnostic::error(
        smalti_diag::codes::INTERNAL,
        format!("the kernel is invalid after the stage `{stage}`: {why}"),
    )
    .with_help("this is a fault in smalti: please report it, with the kernel")
}
