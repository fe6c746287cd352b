//! One kernel on every target: what runs, what falls back, and what is refused.

mod byte_counts;
mod ptx;
mod refusals;

use crate::checked::parse;
use crate::ptxas::{CURRENT, assemble};
use crate::support::{random_inputs, simulate};
use rayon::prelude::*;
use smalti::{Kernel, Target, Tensor};
use smalti_examples::{EXAMPLES, TEXT_EXAMPLES};
use smalti_tensor::compare;

/// The outputs of a run with a clean report, from PTX that ptxas accepts.
fn outputs(name: &str, kernel: &Kernel, target: Target, inputs: &[Tensor]) -> Vec<Tensor> {
    let run = kernel.compile(target).map_err(|error| error.to_string()).and_then(|compiled| {
        assemble(CURRENT, &compiled)?;
        simulate(&compiled, inputs, 1)
    });
    run.unwrap_or_else(|failure| panic!("{name} on {target}:\n{failure}"))
}

#[test]
fn every_example_is_right_on_every_target() {
    EXAMPLES.par_iter().for_each(|example| {
        let (name, kernel) = (example.name, (example.kernel)().unwrap());
        let (inputs, want) = (example.data)().unwrap();
        Target::ALL.par_iter().for_each(|&target| {
            assert!(outputs(name, &kernel, target, &inputs)[0] == want, "{name} on {target}");
        });
    });
}

#[test]
fn every_text_example_matches_the_evaluator_on_every_target() {
    TEXT_EXAMPLES.par_iter().for_each(|(name, text)| {
        let kernel = parse(text);
        let inputs = random_inputs(&kernel);
        let wanted = kernel.evaluate(&inputs.iter().collect::<Vec<_>>()).unwrap();
        let agreement = smalti_eval::tolerance(smalti::internal::ir_of(&kernel).unwrap());
        for &target in Target::ALL {
            for (got, want) in outputs(name, &kernel, target, &inputs).iter().zip(&wanted) {
                let tolerance = agreement.for_output(want.dtype(), want.bytes());
                assert!(compare(got, want, tolerance).matches(), "{name} on {target}");
            }
        }
    });
}
