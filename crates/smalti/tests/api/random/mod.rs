//! Random well-typed kernels, whose PTX must give the evaluator's bits with no race, and assemble.
//!
//! `SMALTI_RANDOM_KERNELS=N` sets how many of each family run. A failure prints its kernel.

mod elementwise;
mod memory;
mod mma;
mod program;
mod rearrange;

use crate::{ptxas, support};
use program::Program;
use rayon::prelude::*;
use smalti::{Kernel, Target};

/// ptxas is by far the slowest step, so it sees only a share.
const ASSEMBLE_EVERY: u64 = 8;

fn check_family(generate: fn(&mut Program)) {
    let count = std::env::var("SMALTI_RANDOM_KERNELS").map_or(200, |count| count.parse().unwrap());
    let check = |seed: u64| {
        let mut program = Program::new(seed);
        generate(&mut program);
        let (text, inputs) = program.finish();
        let outcome =
            Kernel::parse("random.smalti", &text).and_then(|kernel| kernel.compile(Target::Sm90a));
        let outcome = outcome.map_err(|error| error.to_string()).and_then(|compiled| {
            support::agree(&compiled, &inputs)?;
            if seed.is_multiple_of(ASSEMBLE_EVERY) {
                ptxas::assemble(ptxas::CURRENT, &compiled).map(drop)
            } else {
                Ok(())
            }
        });
        outcome.err().map(|failure| format!("seed {seed}: {failure}\n{text}"))
    };
    let mut failures: Vec<_> = (0..count).into_par_iter().filter_map(check).collect();
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} of {count} failed. The shortest:\n{}",
        failures.len(),
        failures[0]
    );
}

#[test]
fn elementwise_kernels() {
    check_family(elementwise::generate);
}

#[test]
fn memory_kernels() {
    check_family(memory::generate);
}

#[test]
fn mma_kernels() {
    check_family(mma::generate);
}

#[test]
fn rearranging_kernels() {
    check_family(rearrange::generate);
}
