//! The compiler and the simulator could share one misreading of the manual. So each copy, barrier
//! and matrix form that smalti emits must also run in a corpus case with a known answer. Where that
//! case is our own inline PTX it is only a second reading by us, so those forms are listed apart.
//!
//! `--nocapture` lists the forms, each with a case that exercises it.

mod copies;
mod names;
mod products;
mod signals;
mod witnesses;

use crate::ptx::{Program, in_repository};
use crate::support::{LibraryKernel, examples, library_kernels};
use names::{Exercised, FAMILIES, exercise};
use rayon::prelude::*;
use smalti::{Feature, Kernel, Target};
use smalti_launch::LaunchFile;
use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;
use witnesses::{ONLY_OURS, is_outside, is_triton};

/// A kernel that makes the compiler use some of its forms on these targets.
struct Probe {
    name: String,
    kernel: Kernel,
    targets: Vec<Target>,
}

impl Probe {
    /// For each target that has `feature`, or for all.
    fn new(name: String, feature: Option<Feature>, text: &str) -> Probe {
        let kernel =
            Kernel::parse("probe.smalti", text).unwrap_or_else(|it| panic!("{name}: {it}"));
        let targets = Target::ALL.iter().filter(|target| feature.is_none_or(|it| target.has(it)));
        Probe { name, kernel, targets: targets.copied().collect() }
    }
}

static OURS: LazyLock<Vec<(String, Exercised)>> = LazyLock::new(|| {
    let examples =
        examples().map(|(name, kernel)| Probe { name, kernel, targets: Target::ALL.into() });
    let library = Target::ALL.iter().flat_map(|&target| {
        let probe = move |it: LibraryKernel| Probe {
            name: it.name,
            kernel: it.kernel,
            targets: vec![target],
        };
        library_kernels(target).into_iter().map(probe)
    });
    let small = [copies::all(), products::all(), signals::all()].into_iter().flatten();
    let probes: Vec<_> = small.chain(examples).chain(library).collect();
    let run = |probe: &Probe, target| {
        let name = format!("{} on {target}", probe.name);
        match probe.kernel.compile(target).and_then(|it| exercise(&Program::of(&it))) {
            Ok((exercised, _)) => (name, exercised),
            Err(error) => panic!("{name}:\n{error}"),
        }
    };
    probes
        .par_iter()
        .flat_map_iter(|probe| probe.targets.iter().map(|&it| run(probe, it)))
        .collect()
});

struct Witness {
    name: String,
    is_outside: bool,
    exercised: Exercised,
}

/// The cases that gave their expected answers.
fn corpus() -> Vec<Witness> {
    let folders = fs::read_dir(in_repository("corpus/cases")).unwrap();
    let mut folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    folders.retain(|folder| !folder.join("fault.txt").exists());
    folders.sort();
    let cases = folders.par_iter().filter_map(|folder| {
        let file = LaunchFile::load(folder.join("launch.json")).unwrap();
        let ptx = fs::read_to_string(folder.join("kernel.ptx")).unwrap();
        let program = Program { ptx, launch: file.launch.clone(), buffers: file.buffers.clone() };
        let (exercised, results) = exercise(&program).ok()?;
        let is_right = !file.expect.is_empty() && file.check(&results).is_ok();
        let name = folder.file_name().unwrap().display().to_string();
        let is_outside = is_outside(&name, &file.launch.entry);
        is_right.then_some(Witness { name, is_outside, exercised })
    });
    cases.collect()
}

#[test]
fn the_corpus_exercises_every_form_that_smalti_emits() {
    let corpus = corpus();
    let (mut instructions, mut modes) = (BTreeMap::new(), BTreeMap::new());
    for (kernel, ours) in OURS.iter() {
        for form in &ours.instructions {
            let cases = corpus.iter().filter(|it| it.exercised.instructions.contains(form));
            instructions
                .entry(form)
                .or_insert_with(|| (kernel, cases.min_by_key(|it| !it.is_outside)));
        }
        // In CUDA, a descriptor is our own reading of the manual again, and proves nothing.
        for form in &ours.modes {
            let mut derived = corpus.iter().filter(|it| it.is_outside && is_triton(&it.name));
            modes
                .entry(form)
                .or_insert_with(|| (kernel, derived.find(|it| it.exercised.modes.contains(form))));
        }
    }
    let (mut missing, mut only_ours) = (Vec::new(), Vec::new());
    for (form, (kernel, witness)) in instructions.iter().chain(&modes) {
        match witness {
            Some(case) if case.is_outside => println!("{form:90} {}", case.name),
            Some(case) => {
                println!("{form:90} {} (our inline PTX)", case.name);
                only_ours.push(form.as_str());
            }
            None => missing.push(format!("{form}, from {kernel}")),
        }
    }
    println!(
        "{} instruction forms: {} with an outside witness, {} only in our inline PTX. {} descriptor modes",
        instructions.len(),
        instructions.len() - only_ours.len(),
        only_ours.len(),
        modes.len()
    );
    assert!(missing.is_empty(), "add corpus cases for these:\n{}", missing.join("\n"));
    assert_eq!(
        only_ours, ONLY_OURS,
        "find an outside witness, or update this list and corpus/README.md"
    );
}

/// So that the test above can't overlook a new instruction.
#[test]
fn the_kernels_reach_every_such_opcode_of_the_printer() {
    let printer = fs::read_to_string(in_repository("crates/gpu/src/lane/spelling.rs")).unwrap();
    // Where the printer goes on after a literal, the opcode may go on too.
    let printer =
        printer.split_whitespace().collect::<Vec<_>>().join(" ").replace("\" )?;", "{}\"");
    let is_tracked =
        |text: &&str| text.split_once('.').is_some_and(|(family, _)| FAMILIES.contains(&family));
    let patterns: Vec<_> =
        printer.split('"').filter(is_tracked).map(|text| text.split(' ').next().unwrap()).collect();
    assert!(patterns.contains(&"bar.sync"), "the printer's opcodes are no longer string literals");
    let opcodes = || OURS.iter().flat_map(|(_, exercised)| &exercised.opcodes);
    let missed: Vec<_> =
        patterns.iter().filter(|pattern| !opcodes().any(|opcode| fits(opcode, pattern))).collect();
    assert!(missed.is_empty(), "no probe runs these: {missed:#?}");
}

/// Whether a format string could have written `opcode`, or the start of it if it has blanks.
fn fits(opcode: &str, pattern: &str) -> bool {
    let Some((literal, rest)) = pattern.split_once('{') else { return opcode == pattern };
    let Some(mut left) = opcode.strip_prefix(literal) else { return false };
    rest.split('{')
        .filter_map(|piece| piece.split_once('}'))
        .all(|(_, literal)| left.split_once(literal).map(|(_, after)| left = after).is_some())
}
