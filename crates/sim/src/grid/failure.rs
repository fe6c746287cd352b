//! Puts the faults of all schedules into one error.

use super::printed::Printed;
use crate::setup::Setup;
use smalti_diag::{Diagnostic, Error, Kind, Result};

#[derive(Default)]
pub struct Failure {
    passed: Vec<Diagnostic>,
    /// What ended the run.
    fatal: Option<Diagnostic>,
}

impl Failure {
    /// Takes a schedule's new faults.
    pub fn add(
        &mut self,
        setup: &Setup,
        seed: u64,
        mut faults: Vec<Diagnostic>,
        fatal: Option<Diagnostic>,
        printed: &Printed,
    ) {
        let is_over = fatal.is_some();
        // A race may be the cause of other faults.
        faults.sort_by_key(|fault| fault.code().kind() != Kind::Race);
        faults.extend(fatal.map(|fault| despite_allowance(setup, fault)));
        if setup.options.schedules > 1 {
            let note = format!("this is the schedule of seed {seed}");
            faults = faults.into_iter().map(|fault| fault.with_note(&note)).collect();
        }
        let last = faults.pop().map(|fault| printed.annotate(fault));
        self.passed.extend(faults);
        match is_over {
            true => self.fatal = last,
            false => self.passed.extend(last),
        }
    }

    /// Fails if there was any fault.
    pub fn check(&self, warnings: &[Diagnostic]) -> Result<()> {
        match &self.fatal {
            // An interrupt or a lack of memory is known by the error's first code.
            Some(it) if matches!(it.code().kind(), Kind::Usage | Kind::File) => {
                Error::if_any([it].into_iter().chain(&self.passed).cloned().collect())
            }
            None if self.passed.is_empty() => Ok(()),
            fatal => {
                Error::if_any(self.passed.iter().chain(fatal).chain(warnings).cloned().collect())
            }
        }
    }
}

/// Some codes can be allowed for one instruction, and not for another.
fn despite_allowance(setup: &Setup, fault: Diagnostic) -> Diagnostic {
    let mut allowances = setup.options.allow.iter().filter(|it| it.code() == fault.code());
    match allowances.find(|it| fault.labels().iter().any(|label| it.names(&label.span))) {
        Some(it) => {
            fault.with_note(format!("`{it}` can't apply: the run can't go past this fault"))
        }
        None => fault,
    }
}
