//! Explains races, and keeps the warnings and the faults that a run goes past.

mod passed;
mod race;
mod undefined;

pub use passed::{Fault, Passed, allowed_faults};
pub use race::{lanes_collide, race, unwritten_read, warn_of};
pub use undefined::{decides, judge_outputs};

use crate::program::Pc;
use smalti_diag::{Code, Diagnostic, Span};

pub const RELEASE_FROM_EACH_WARP: &str =
    "have each warp arrive after its own wait, or put a `bar.sync` before the one arrival";

/// Warnings, one for each cause.
#[derive(Default)]
pub struct Warnings(Vec<((Code, Pc), Diagnostic)>);

impl Warnings {
    pub fn add(&mut self, code: Code, pc: Pc, describe: impl FnOnce() -> Diagnostic) {
        if self.0.iter().all(|known| known.0 != (code, pc)) {
            self.0.push(((code, pc), describe()));
        }
    }

    pub fn merge(&mut self, other: Warnings) {
        for ((code, pc), warning) in other.0 {
            self.add(code, pc, || warning);
        }
    }

    /// Warnings that have the same fix become one, which lists the places of the others.
    pub fn into_diagnostics(self) -> Vec<Diagnostic> {
        let mut groups: Vec<(Diagnostic, Vec<String>)> = Vec::new();
        for (_, warning) in self.0 {
            let place = warning.span().map(Span::to_string).unwrap_or_default();
            match groups
                .iter_mut()
                .find(|it| (it.0.code(), it.0.help()) == (warning.code(), warning.help()))
            {
                Some((_, places)) if places.contains(&place) => {}
                Some((_, places)) => places.push(place),
                None => groups.push((warning, vec![place])),
            }
        }
        let merged = |(first, places): (Diagnostic, Vec<String>)| match &places[1..] {
            [] => first,
            others if others.len() <= 6 => {
                first.with_note(format!("likewise at {}", others.join(", ")))
            }
            others => first.with_note(format!(
                "likewise at {} and {} more",
                others[..5].join(", "),
                others.len() - 5
            )),
        };
        groups.into_iter().map(merged).collect()
    }
}
