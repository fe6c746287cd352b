//! Removes or weakens each barrier, wait and fence of smalti's kernels, one at a time.
//!
//! `--nocapture` lists every mutant with the code that reported it.

mod changes;
mod explanation;
mod sites;
mod subjects;
mod survivors;

use crate::ptx::{Instruction, Program};
use changes::{Change, changes};
use rayon::prelude::*;
use sites::{Site, sites};
use smalti::internal::CATALOG;
use smalti::{Code, Kind, Target};
use smalti_sim::Options;
use std::collections::BTreeMap;
use std::fmt;
use subjects::{Subject, subjects};
use survivors::{CORRECT, UNCHECKED};

const SEEDS: u64 = 3;

/// How a configuration copies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Path {
    /// No copy falls back.
    Direct,
    /// At least one copy is loads and stores.
    Fallback,
}

/// It counts once, however many configurations have it, and is reported if it is in any of them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mutant {
    kernel: &'static str,
    path: Path,
    site: Site,
    change: Change,
}

impl fmt::Display for Mutant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {:?}: {:?} {}", self.kernel, self.path, self.change, self.site)
    }
}

/// A mutant in one configuration.
struct Instance<'a> {
    program: &'a Program,
    /// A line's index and its replacement, for each of the site's instructions.
    edits: Vec<(usize, String)>,
}

impl Instance<'_> {
    /// A code, if each edit alone is reported under every seed. A wrong result is no report.
    fn report(&self) -> Option<Code> {
        let mut code = None;
        for (index, replacement) in &self.edits {
            let mut lines: Vec<_> = self.program.ptx.lines().collect();
            lines[*index] = replacement;
            // Relaxed arrivals and waits came with this version.
            let ptx = lines.join("\n").replacen(".version 8.0", ".version 8.6", 1);
            for seed in 0..SEEDS {
                let found = match self.program.run(&ptx, &pedantic(seed)) {
                    Ok((report, _)) => report.warnings.first()?.code(),
                    Err(error) => error.code(),
                };
                assert!(found.kind() != Kind::Refused, "`{replacement}` is refused with {found}");
                code = Some(found);
            }
        }
        code
    }
}

fn pedantic(seed: u64) -> Options {
    let mut options = Options::default();
    (options.pedantic, options.seed) = (true, seed);
    options
}

fn verdicts(subject: &Subject, target: Target) -> Vec<(Mutant, Option<Code>)> {
    let mut mutants: BTreeMap<Mutant, Vec<Instance>> = BTreeMap::new();
    for (compiled, program) in &subject.programs {
        let path = if compiled.fallbacks().is_empty() { Path::Direct } else { Path::Fallback };
        let lines: Vec<_> = program.ptx.lines().collect();
        for (site, indices) in sites(&program.ptx) {
            let mut edits: BTreeMap<Change, Vec<_>> = BTreeMap::new();
            for index in indices {
                for (change, line) in
                    changes(&Instruction::on(lines[index]).next().unwrap(), target)
                {
                    edits.entry(change).or_default().push((index, line));
                }
            }
            for (change, edits) in edits {
                let mutant = Mutant { kernel: subject.name, path, site: site.clone(), change };
                mutants.entry(mutant).or_default().push(Instance { program, edits });
            }
        }
    }
    let judge = |(mutant, instances): (Mutant, Vec<Instance>)| {
        (mutant, instances.iter().find_map(Instance::report))
    };
    mutants.into_par_iter().map(judge).collect()
}

#[test]
fn sm_80() {
    mutants_are_reported_or_explained(Target::Sm80);
}

#[test]
fn sm_90a() {
    let verdicts = mutants_are_reported_or_explained(Target::Sm90a);
    // The library is tuned for this target, so little of its synchronisation is spare.
    let library =
        verdicts.iter().filter(|it| CATALOG.iter().any(|entry| entry.name == it.0.kernel));
    let (all, reported) = (library.clone().count(), library.filter(|it| it.1.is_some()).count());
    assert!(
        reported * 10 >= all * 9,
        "only {reported} of the library's {all} mutants are reported"
    );
}

#[test]
fn sm_100a() {
    mutants_are_reported_or_explained(Target::Sm100a);
}

fn mutants_are_reported_or_explained(target: Target) -> Vec<(Mutant, Option<Code>)> {
    let subjects = subjects(target, 2 * SEEDS);
    let verdicts: Vec<_> = subjects.iter().flat_map(|subject| verdicts(subject, target)).collect();
    let explanations = || CORRECT.iter().chain(UNCHECKED).filter(|it| it.targets.contains(&target));
    for (mutant, code) in &verdicts {
        println!("{target} {:8} {mutant}", code.map_or("survives".into(), |code| code.to_string()));
    }
    let survivors: Vec<_> =
        verdicts.iter().filter(|(_, code)| code.is_none()).map(|(it, _)| it).collect();
    let (all, reported) = (verdicts.len(), verdicts.len() - survivors.len());
    let is_unchecked =
        |survivor| UNCHECKED.iter().any(|it| it.targets.contains(&target) && it.covers(survivor));
    let unchecked = survivors.iter().filter(|it| is_unchecked(it)).count();
    println!(
        "{target}: {reported} of {all} mutants are reported, and {unchecked} rely on what isn't checked"
    );

    let mut problems = Vec::new();
    for survivor in &survivors {
        match explanations().find(|it| it.covers(survivor)) {
            Some(explanation) => println!("{survivor}\n    {explanation}"),
            None => problems.push(format!("unexplained: {survivor}")),
        }
    }
    for explanation in explanations() {
        let covered = survivors.iter().filter(|it| explanation.covers(it)).count();
        let claimed = explanation.survivors();
        if covered != claimed {
            problems
                .push(format!("stale, with {covered} survivors and not {claimed}: {explanation}"));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    verdicts
}
