//! Removes or weakens each barrier, wait and fence of the library's kernels, one at a time.
//!
//! `--nocapture` lists every mutant with the code that reported it.

mod changes;
mod sites;
mod survivors;

use crate::ptx::{Instruction, Program};
use crate::support::LibraryKernel;
use changes::{Change, changes};
use rayon::prelude::*;
use sites::{Site, sites};
use smalti::internal::{CATALOG, Entry};
use smalti::{Code, Kind, Target};
use smalti_sim::Options;
use std::collections::BTreeMap;
use std::fmt;
use survivors::EXPLANATIONS;

type Trial = (&'static [&'static str], &'static [(&'static str, &'static str)]);

const SEEDS: u64 = 3;
const ONE_BLOCK: &[(&str, &str)] =
    &[("tile_n", "32"), ("tile_k", "32"), ("stages", "2"), ("blocks", "1")];

/// These come before a kernel's own trials. They are small, and yet each ring wraps and each
/// persistent block takes several tiles, by TMA and without.
const DEMANDING: &[(&str, Trial)] = &[
    ("matmul", (&["f16:256x96", "f16:96x64"], ONE_BLOCK)),
    ("matmul", (&["f16:250x91", "f16:91x61"], ONE_BLOCK)),
    ("matmul", (&["f16:250x91", "f16:91x64"], ONE_BLOCK)),
    ("attention", (&["f16:1x1x128x16", "f16:1x1x600x16", "f16:1x1x600x16"], &[])),
    ("attention", (&["f16:1x1x128x13", "f16:1x1x600x13", "f16:1x1x600x13"], &[])),
];

fn configurations(entry: &Entry) -> Vec<LibraryKernel> {
    let demanding = DEMANDING.iter().filter(|(name, _)| *name == entry.name);
    let build =
        |&(specs, settings): &Trial| LibraryKernel::new(entry.name, specs, settings, Target::Sm90a);
    demanding.map(|(_, trial)| trial).chain(entry.trials).map(build).collect()
}

/// How a configuration copies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Path {
    /// No copy falls back.
    Tma,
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

fn verdicts(entry: &Entry) -> Vec<(Mutant, Option<Code>)> {
    let compiled: Vec<_> = configurations(entry).iter().map(LibraryKernel::compile).collect();
    let programs: Vec<_> = compiled.iter().map(Program::of).collect();
    let mut mutants: BTreeMap<Mutant, Vec<Instance>> = BTreeMap::new();
    for (compiled, program) in compiled.iter().zip(&programs) {
        let path = if compiled.fallbacks().is_empty() { Path::Tma } else { Path::Fallback };
        let lines: Vec<_> = program.ptx.lines().collect();
        for (site, indices) in sites(&program.ptx) {
            let mut edits: BTreeMap<Change, Vec<_>> = BTreeMap::new();
            for index in indices {
                for (change, line) in changes(&Instruction::on(lines[index]).next().unwrap()) {
                    edits.entry(change).or_default().push((index, line));
                }
            }
            for (change, edits) in edits {
                let mutant = Mutant { kernel: entry.name, path, site: site.clone(), change };
                mutants.entry(mutant).or_default().push(Instance { program, edits });
            }
        }
    }
    let judge = |(mutant, instances): (Mutant, Vec<Instance>)| {
        (mutant, instances.iter().find_map(Instance::report))
    };
    mutants.into_par_iter().map(judge).collect()
}

/// Without this, any mutant would count as reported.
#[test]
fn library_kernels_are_right_and_clean_under_pedantic() {
    for entry in CATALOG {
        configurations(entry).par_iter().for_each(|kernel| kernel.check(0..2 * SEEDS));
    }
}

#[test]
fn nine_in_ten_mutants_are_reported_and_the_manual_explains_the_rest() {
    let verdicts: Vec<_> = CATALOG.iter().flat_map(verdicts).collect();
    for (mutant, code) in &verdicts {
        println!("{:8} {mutant}", code.map_or("survives".into(), |code| code.to_string()));
    }
    let survivors: Vec<_> =
        verdicts.iter().filter(|(_, code)| code.is_none()).map(|(it, _)| it).collect();
    let (all, reported) = (verdicts.len(), verdicts.len() - survivors.len());
    println!("{reported} of {all} mutants are reported");

    let mut problems = Vec::new();
    for survivor in &survivors {
        match EXPLANATIONS.iter().find(|it| it.covers(survivor)) {
            Some(explanation) => println!("{survivor}\n    {explanation}"),
            None => problems.push(format!("unexplained: {survivor}")),
        }
    }
    for explanation in EXPLANATIONS {
        let covered = survivors.iter().filter(|it| explanation.covers(it)).count();
        let claimed = explanation.survivors();
        if covered != claimed {
            problems
                .push(format!("stale, with {covered} survivors and not {claimed}: {explanation}"));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert!(all > 0 && reported * 10 >= all * 9, "only {reported} of {all} mutants are reported");
}
