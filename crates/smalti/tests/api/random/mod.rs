//! Random well-typed kernels, whose PTX must give the evaluator's bits with no race, and assemble.
//!
//! Each runs on sm_90a and on one other target, in turn. `SMALTI_RANDOM_KERNELS=N` sets how many of
//! each family run, and `--nocapture` shows how many were refused. A failure prints its kernel.

mod clusters;
mod disguise;
mod elementwise;
mod layouts;
mod memory;
mod mma;
mod program;
mod rearrange;
mod views;

use crate::{ptxas, support};
use program::Program;
use rayon::prelude::*;
use smalti::{Error, Feature, Kernel, Target, Tensor};

/// ptxas is by far the slowest step, so it sees only a share. No number of targets divides this.
const ASSEMBLE_EVERY: u64 = 7;

enum Outcome {
    Agreed,
    /// The generators don't know how much shared memory a kernel will take.
    TooLarge,
    Failed(String),
}

fn check(text: &str, inputs: &[Tensor], target: Target, assembles: bool) -> Outcome {
    let compiled = match Kernel::parse("random.smalti", text).and_then(|it| it.compile(target)) {
        Ok(compiled) => compiled,
        Err(error) if is_too_large(&error) => return Outcome::TooLarge,
        Err(error) => return Outcome::Failed(error.to_string()),
    };
    let assemble = || ptxas::assemble(ptxas::CURRENT, &compiled).map(drop);
    let outcome =
        support::agree(&compiled, inputs).and_then(|_| if assembles { assemble() } else { Ok(()) });
    outcome.map_or_else(Outcome::Failed, |()| Outcome::Agreed)
}

fn is_too_large(error: &Error) -> bool {
    error.code().to_string() == "E0401"
}

fn check_family(name: &str, needs: &[Feature], generate: fn(&mut Program)) {
    let count = std::env::var("SMALTI_RANDOM_KERNELS").map_or(100, |count| count.parse().unwrap());
    let able = Target::ALL.iter().copied().filter(|target| needs.iter().all(|&it| target.has(it)));
    let (hopper, others): (Vec<_>, Vec<_>) = able.partition(|&target| target == Target::Sm90a);
    let run = |seed: u64| {
        let mut program = Program::new(seed);
        generate(&mut program);
        let (text, inputs) = program.finish();
        let targets = hopper.iter().chain([&others[seed as usize % others.len()]]);
        let outcome =
            |&target| match check(&text, &inputs, target, seed.is_multiple_of(ASSEMBLE_EVERY)) {
                Outcome::Failed(why) => {
                    Outcome::Failed(format!("seed {seed} on {target}: {why}\n{text}"))
                }
                outcome => outcome,
            };
        targets.map(outcome).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = (0..count).into_par_iter().flat_map(run).collect();
    let refused = outcomes.iter().filter(|outcome| matches!(outcome, Outcome::TooLarge)).count();
    println!(
        "{name}: {count} kernels, {} compilations, {refused} refused as too large",
        outcomes.len()
    );

    let failed = |outcome| if let &Outcome::Failed(ref why) = outcome { Some(why) } else { None };
    let mut failures: Vec<&String> = outcomes.iter().filter_map(failed).collect();
    failures.sort_by_key(|why| why.len());
    let headlines: Vec<_> = failures.iter().take(20).filter_map(|why| why.lines().next()).collect();
    assert!(
        failures.is_empty(),
        "{} failed:\n{}\nThe shortest:\n{}",
        failures.len(),
        headlines.join("\n"),
        failures[0]
    );
    assert!(refused * 10 <= outcomes.len(), "too many are refused for the rest to prove much");
}

macro_rules! families {
    ($($test:ident: $generate:path $(, $needs:ident)*;)*) => {$(
        #[test]
        fn $test() {
            check_family(stringify!($test), &[$(Feature::$needs),*], $generate);
        }
    )*};
}

families! {
    elementwise_kernels: elementwise::generate;
    memory_kernels: memory::generate;
    view_kernels: views::generate;
    rearranging_kernels: rearrange::generate;
    layout_kernels: layouts::generate;
    mma_kernels: mma::generate;
    tensor_memory_kernels: mma::generate_in_tensor_memory, TensorMemory;
    cluster_kernels: clusters::generate, Clusters;
}
