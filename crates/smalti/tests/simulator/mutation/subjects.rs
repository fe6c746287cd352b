//! The kernels whose synchronisation is mutated.

use crate::ptx::{Program, in_repository};
use crate::support::{LibraryKernel, agree, random_inputs};
use rayon::prelude::*;
use smalti::internal::{CATALOG, Entry};
use smalti::{Compiled, Kernel, Target, Tensor};

type Trial = (&'static [&'static str], &'static [(&'static str, &'static str)]);

const ONE_BLOCK: &[(&str, &str)] =
    &[("tile_m", "128"), ("tile_n", "32"), ("tile_k", "32"), ("stages", "2"), ("blocks", "1")];

/// Too few rows for `tcgen05`.
const ONE_NARROW_BLOCK: &[(&str, &str)] =
    &[("tile_m", "64"), ("tile_n", "32"), ("tile_k", "32"), ("stages", "3"), ("blocks", "1")];

/// With tensor memory, these rows are for a pair of blocks.
const ONE_PAIR: &[(&str, &str)] =
    &[("tile_m", "256"), ("tile_n", "32"), ("tile_k", "32"), ("stages", "2"), ("blocks", "1")];

const ONE_CAUSAL_BLOCK: &[(&str, &str)] = &[("causal", "true"), ("multiprocessors", "1")];

/// These come before a kernel's own trials. They are small, and yet each ring wraps and each
/// persistent block takes several tiles, by TMA and without.
const DEMANDING: &[(&str, Trial)] = &[
    ("matmul", (&["f16:256x96", "f16:96x64"], ONE_BLOCK)),
    ("matmul", (&["f16:250x91", "f16:91x61"], ONE_BLOCK)),
    ("matmul", (&["f16:250x91", "f16:91x64"], ONE_BLOCK)),
    ("matmul", (&["f16:100x256", "f16:256x32"], ONE_NARROW_BLOCK)),
    ("matmul", (&["f16:100x251", "f16:251x32"], ONE_NARROW_BLOCK)),
    (
        "matmul",
        (&["f16:256x32", "f16:32x96"], &[("tile_m", "256"), ("tile_n", "48"), ("blocks", "1")]),
    ),
    ("matmul", (&["f16:768x59", "f16:59x32"], ONE_PAIR)),
    ("matmul", (&["f16:128x90", "f16:90x64"], ONE_BLOCK)),
    ("attention", (&["f16:1x1x128x16", "f16:1x1x256x16", "f16:1x1x256x16"], &[("splits", "2")])),
    (
        "matmul",
        (&["f16:128x91", "f16:91x32"], &[("tile_m", "128"), ("tile_n", "32"), ("splits", "2")]),
    ),
    ("attention", (&["f16:1x1x128x13", "f16:1x1x256x13", "f16:1x1x256x13"], &[("splits", "2")])),
    ("attention", (&["f16:1x1x760x16"; 3], ONE_CAUSAL_BLOCK)),
    ("attention", (&["f16:1x1x760x13"; 3], ONE_CAUSAL_BLOCK)),
];

/// These come after them, since they are slow. Every warp has some of a row's ends or parts, or a row has two chunks.
const LARGE: &[(&str, Trial)] = &[
    ("softmax", (&["f16:128x131"], &[])),
    ("softmax", (&["f16:2x16384"], &[])),
    ("rmsnorm", (&["f16:2x16384", "f16:16384"], &[])),
    ("softmax", (&["f16:270336"], &[])),
    ("rmsnorm", (&["f16:270336", "f16:270336"], &[])),
];

/// These pass data between blocks in ways that the library's kernels don't. They are in `kernels/`.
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
    let own =
        |all: &'static [(&str, Trial)]| all.iter().filter(|it| it.0 == entry.name).map(|it| &it.1);
    let trials = own(DEMANDING).chain(entry.trials).chain(own(LARGE));
    trials
        .filter(|(_, settings)| has_clusters(target) || settings.iter().all(|it| it.0 != "cluster"))
        .map(|&(specs, settings)| LibraryKernel::new(entry.name, specs, settings, target))
        .collect()
}

fn from_library(entry: &'static Entry, target: Target, seeds: u64) -> Subject {
    let program = |kernel: &LibraryKernel| {
        kernel.check(0..seeds);
        let compiled = kernel.compile();
        let mut program = Program::of(&compiled);
        if entry.name == "attention" {
            // Scores must differ widely for Blackwell's kernel to rescale its sums.
            let q = &mut program.buffers[0];
            let larger = Vec::from_iter(q.to_f64().iter().map(|it| it * 64.0));
            *q = Tensor::from_f64(q.dtype(), q.shape(), &larger).unwrap();
        }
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
    // Elsewhere, `scaled_matmul` has the same barriers as `matmul`, on the same lines.
    let is_distinct = |it: &&Entry| it.name != "scaled_matmul" || target == Target::Sm90a;
    let library = CATALOG.iter().filter(is_distinct).map(|it| from_library(it, target, seeds));
    let clusters = WITHIN_CLUSTERS.into_iter().filter(|_| has_clusters(target));
    library.chain(clusters.chain(BETWEEN_BLOCKS).map(|name| from_text(name, target))).collect()
}
