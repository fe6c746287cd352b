//! The faults that a run goes past, because it keeps going or because they are allowed.

use crate::Allowance;
use crate::limits::DISTINCT_FAULTS;
use crate::program::Pc;
use crate::setup::Setup;
use crate::setup::Shown;
use crate::shadow::{Conflict, Remarks};
use crate::words::{Place, plural};
use rustc_hash::FxHashSet;
use smalti_diag::{Code, Diagnostic, Kind, Source, codes};

/// What makes a fault distinct: its code, and its two lines in rising order.
type Identity = (Code, [(usize, u32); 2]);

enum Outcome {
    Reported(Diagnostic),
    /// By the allowance with this index.
    Allowed(usize, [Shown; 2]),
}

pub struct Fault {
    identity: Identity,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Passed {
    /// A kernel can fault a million times, and all but the first cost only a look in here.
    instructions: FxHashSet<(u16, [Pc; 2])>,
    known: FxHashSet<(Identity, Option<usize>)>,
    reported: usize,
    /// In the order in which they came.
    faults: Vec<Fault>,
}

/// How many distinct faults were allowed in the run that gave these warnings, or this error's diagnostics.
pub fn allowed_faults(diagnostics: &[Diagnostic]) -> usize {
    let lists = diagnostics.iter().filter(|it| it.code() == codes::FAULTS_ALLOWED);
    lists.map(|it| it.labels().len()).sum()
}

impl Passed {
    /// Goes past a fault between two instructions, which may be the same, or else gives it back.
    #[cold]
    pub fn pass(
        &mut self,
        setup: &Setup,
        code: Code,
        pcs: [Pc; 2],
        describe: impl FnOnce() -> Diagnostic,
    ) -> Result<(), Diagnostic> {
        if self.instructions.contains(&(code.number(), pcs)) {
            return Ok(());
        }
        let sides = setup.shown_together(pcs);
        let mut lines = sides.map(|side| setup.identity(side));
        lines.sort_unstable();
        let (identity, mut is_allowed) = ((code, lines), false);
        for (index, (allowance, named)) in
            setup.options.allow.iter().zip(&setup.allowed.0).enumerate()
        {
            if allowance.code() == code && pcs.iter().any(|&pc| named[pc as usize]) {
                self.add(Fault { identity, outcome: Outcome::Allowed(index, sides) })?;
                is_allowed = true;
            }
        }
        if !is_allowed && !self.known.contains(&(identity, None)) {
            let fault = with_hint(setup, describe(), sides[0]);
            if !setup.options.keep_going {
                return Err(fault);
            }
            self.add(Fault { identity, outcome: Outcome::Reported(fault) })?;
        }
        self.instructions.insert((code.number(), pcs));
        Ok(())
    }

    /// Deals with what recording an access has found, and gives the remarks that are left.
    #[inline]
    pub fn pass_conflicts(
        &mut self,
        setup: &Setup,
        recorded: Result<Remarks, Box<Conflict>>,
        place: Place,
    ) -> Result<Remarks, Diagnostic> {
        let mut pass = |conflict: &Conflict| {
            let pcs = [conflict.later.0.pc, conflict.earlier.0.pc];
            self.pass(setup, conflict.problem.code(), pcs, || super::race(setup, conflict, place))
        };
        let remarks = recorded.or_else(|conflict| pass(&conflict).map(|()| Remarks::default()))?;
        if let Some(past) = &remarks.past {
            past.conflicts.iter().try_for_each(pass)?;
        }
        Ok(remarks)
    }

    /// Keeps a fault unless it is known. The last that there is room for ends the run.
    pub fn add(&mut self, Fault { identity, outcome }: Fault) -> Result<(), Diagnostic> {
        let allowance = if let Outcome::Allowed(index, _) = outcome { Some(index) } else { None };
        match outcome {
            _ if self.known.contains(&(identity, allowance)) => {}
            Outcome::Reported(fault) if self.reported + 1 == DISTINCT_FAULTS => {
                return Err(fault.with_note(format!(
                    "the run stops at {DISTINCT_FAULTS} distinct faults, and there may be more"
                )));
            }
            outcome => {
                self.known.insert((identity, allowance));
                self.reported += usize::from(allowance.is_none());
                self.faults.push(Fault { identity, outcome });
            }
        }
        Ok(())
    }

    /// The faults since the last call. They stay known.
    pub fn take(&mut self) -> Vec<Fault> {
        std::mem::take(&mut self.faults)
    }

    /// Those that fail the run, in the order in which they came.
    pub fn reported(&self) -> impl Iterator<Item = &Diagnostic> {
        self.faults.iter().filter_map(|it| match &it.outcome {
            Outcome::Reported(fault) => Some(fault),
            Outcome::Allowed(..) => None,
        })
    }

    /// What was allowed, and the allowances that were of no use. An unfinished run can't tell
    /// that of those which name an instruction.
    pub fn warnings(&self, setup: &Setup, is_finished: bool) -> Vec<Diagnostic> {
        let allow = &setup.options.allow;
        let (mut is_used, mut listed) = (vec![false; allow.len()], FxHashSet::default());
        let mut labels = Vec::new();
        for Fault { identity, outcome } in &self.faults {
            let &Outcome::Allowed(index, [side, other]) = outcome else { continue };
            is_used[index] = true;
            if listed.insert(identity) {
                let against = (identity.1[0] != identity.1[1])
                    .then(|| format!(" against {}", setup.short_line(other)));
                let text = format!("{}{}", identity.0, against.unwrap_or_default());
                labels.push((setup.span(side), format!("{text}, by `{}`", allow[index])));
            }
        }
        let mut warnings = Vec::new();
        if !labels.is_empty() {
            let message = format!("the run went past {}", plural(labels.len(), "allowed fault"));
            let list = Diagnostic::warning(codes::FAULTS_ALLOWED, message)
                .with_help("the results are those of one schedule, and a GPU's may differ");
            warnings.push(labels.into_iter().fold(list, |list, it| list.with_label(it.0, it.1)));
        }
        for (index, allowance) in allow.iter().enumerate() {
            let names_code = setup.allowed.0[index].contains(&true);
            if !is_used[index] && (is_finished || !names_code) {
                warnings.push(unused(setup, allowance, names_code));
            }
        }
        warnings
    }
}

/// Says how to allow a fault, unless passing it would leave an access undone.
fn with_hint(setup: &Setup, fault: Diagnostic, side: Shown) -> Diagnostic {
    if matches!(fault.code().kind(), Kind::OutOfBounds | Kind::Misaligned) {
        return fault;
    }
    let allowance = format!("{}@{}", fault.code(), setup.short_line(side));
    fault.with_note(format!(
        "if this is meant, give `{allowance}` to `--allow`, or to `allow` in Python or Rust"
    ))
}

fn unused(setup: &Setup, allowance: &Allowance, names_code: bool) -> Diagnostic {
    let mut files = setup.sources.iter().map(|it| &it.1).chain([&setup.module.source]);
    let help: String = match files.find(|it| allowance.names_file(it.name())).map(Source::name) {
        Some(_) if names_code => "remove it, unless other inputs or schedules need it".into(),
        Some(file) => format!("no instruction comes from that line of `{file}`: correct the line"),
        None => "the kernel has no such file: give the end of a path that a report shows".into(),
    };
    let message =
        format!("the allowance `{allowance}` matched no fault in `{:.60}`", setup.launch.entry);
    Diagnostic::warning(codes::UNUSED_ALLOWANCE, message).with_help(help)
}
