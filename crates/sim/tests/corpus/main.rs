//! Runs the PTX of other compilers in `corpus/`, whose README describes the cases.
//!
//! `SMALTI_CORPUS=text` keeps only the cases with that text in their name.

mod case;

use case::Case;
use std::panic::{AssertUnwindSafe, catch_unwind};

const SEEDS: u64 = 16;

/// The first way in which the simulator gets `case` wrong, if it does.
fn failure(case: &Case) -> Option<String> {
    (0..SEEDS).find_map(|seed| {
        let verdict = catch_unwind(AssertUnwindSafe(|| case.judge(seed)));
        let problem = verdict.unwrap_or_else(|_| Err("the simulator panicked".into())).err()?;
        Some(format!("--- {}, seed {seed}: {problem}", case.name))
    })
}

fn check(wanted: impl Fn(&Case) -> bool) {
    let filter = std::env::var("SMALTI_CORPUS").unwrap_or_default();
    let mut cases = Case::all();
    assert!(cases.iter().any(&wanted), "the corpus has no such cases");
    cases.retain(|case| case.name.contains(&filter));
    assert!(!cases.is_empty(), "no case has `{filter}` in its name");
    cases.retain(wanted);

    let failures: Vec<String> = cases.iter().filter_map(failure).collect();
    let (failed, all) = (failures.len(), cases.len());
    assert!(failures.is_empty(), "{failed} of {all} cases failed\n\n{}", failures.join("\n"));
}

#[test]
fn correct_kernels_give_their_answers_under_every_seed() {
    check(|case| case.fault.is_none());
}

#[test]
fn faulty_kernels_are_reported_under_every_seed() {
    check(|case| case.fault.is_some());
}
