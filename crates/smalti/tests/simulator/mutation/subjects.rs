//! The kernels whose synchronisation is mutated.

use crate::ptx::{Program, in_repository};
use crate::support::{LibraryKernel, agree, random_inputs};
use rayon::prelude::*;
use smalti::internal::{CATALOG, Entry};
use smalti::{Compiled, Kernel, Target};

type Trial = (&'static [&'static str], &'static [(&'static str, &'static str)]);

const ONE_BLOCK: &[(&str, &str)] =
    &[("tile_n", "32"), ("tile_k", "32"), ("stages", "2"), ("blocks", "1")];

/// Too few rows for `tcgen05`.
const ONE_NARROW_BLOCK: &[(&str, &str)] =
    &[("tile_m", "64"), ("tile_n", "32"), ("tile_k", "32"), ("stages", "3"), ("blocks", "1")];

/// These come before a kernel's own trials. They are small, and yet each ring wraps and each
/// persistent block takes several tiles, by TMA and without.
const DEMANDING: &[(&str, Trial)] = &[
    ("matmul", (&["f16:256x96", "f16:96x64"], ONE_BLOCK)),
    ("matmul", (&["f16:250x91", "f16:91x61"], ONE_BLOCK)),
    ("matmul", (&["f16:250x91", "f16:91x64"], ONE_BLOCK)),
    ("matmul", (&["f16:100x256", "f16:256x32"], ONE_NARROW_BLOCK)),
    ("matmul", (&["f16:100x251", "f16:251x32"], ONE_NARROW_BLOCK)),
    ("attention", (&["f16:1x1x128x16", "f16:1x1x600x16", "f16:1x1x600x16"], &[])),
    ("attention", (&["f16:1x1x128x13", "f16:1x1x600x13", "f16:1x1x600x13"], &[])),
];

/// The library's kernels pass no data between blocks, so these do. They are in `kernels/`.
const BETWEEN_BLOCKS: [&str; 1] = ["semaphore"];
const WITHIN_CLUSTERS: [&str; 3] = ["peer_store", "through_global", "uneven_parts"];

/// A kernel for one target, in each of its configurations.
pub struct Subject {
    pub name: &'static str,
    pub programs: Vec<(Compiled, Program)>,
}

fn has_clusters(target: Target) -> bool {
    target != Target::Sm80
}

fn configurations(entry: &Entry, target: Target) -> Vec<LibraryKernel> {
    let demanding = DEMANDING.iter().filter(|(name, _)| *name == entry.name);
    let trials = demanding.map(|(_, trial)| trial).chain(entry.trials);
    trials
        .filter(|(_, settings)| has_clusters(target) || settings.iter().all(|it| it.0 != "cluster"))
        .map(|&(specs, settings)| LibraryKernel::new(entry.name, specs, settings, target))
        .collect()
}

fn from_library(entry: &'static Entry, target: Target, seeds: u64) -> Subject {
    let program = |kernel: &LibraryKernel| {
        kernel.check(0..seeds);
        let compiled = kernel.compile();
        let program = Program::of(&compiled);
        (compiled, program)
    };
    Subject {
        name: entry.name,
        programs: configurations(entry, target).par_iter().map(program).collect(),
    }
}

fn from_text(name: &'static str, target: Target) -> Subject {
    let path = format!("crates/smalti/tests/simulator/mutation/kernels/{name}.smalti");
    let kernel = Kernel::load(in_repository(&path)).unwrap();
    let compiled = kernel.compile(target).unwrap();
    agree(&compiled, &random_inputs(&kernel)).unwrap_or_else(|failure| panic!("{name}: {failure}"));
    let mut program = Program::of(&compiled);
    program.buffers[kernel.inputs().count()..].iter_mut().for_each(|it| it.bytes_mut().fill(0));
    Subject { name, programs: vec![(compiled, program)] }
}

/// Each is checked to be right and clean under `--pedantic`, or any mutant would count as reported.
pub fn subjects(target: Target, seeds: u64) -> Vec<Subject> {
    let library = CATALOG.iter().map(|entry| from_library(entry, target, seeds));
    let clusters = WITHIN_CLUSTERS.into_iter().filter(|_| has_clusters(target));
    library.chain(clusters.chain(BETWEEN_BLOCKS).map(|name| from_text(name, target))).collect()
}
