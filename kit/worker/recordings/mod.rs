//! Records what the GPU gives for instructions whose results the manual doesn't fix.
//! A recording is a case in the corpus's format, which expects the GPU's output.

mod approximations;
mod products;

use crate::answer::{Answer, Outcome, skip_if_unsupported};
use crate::case::{Case, Expected};
use crate::machine::Machine;
use serde_json::json;
use smalti_tensor::compare_bits;
use std::fs;
use std::path::Path;

pub fn names(machine: &Machine) -> Vec<String> {
    let approximations = approximations::INSTRUCTIONS.iter().map(|&it| it.to_owned());
    approximations.chain(products::forms(machine).iter().map(products::Form::name)).collect()
}

/// A kernel whose last buffer is its output.
fn case_of(machine: &Machine, name: &str) -> Outcome<Case> {
    if approximations::INSTRUCTIONS.contains(&name) {
        return Ok(approximations::case(name)?);
    }
    let forms = products::forms(machine);
    forms.iter().find(|form| form.name() == name).ok_or("there is no such recording")?.case()
}

pub fn record(machine: &Machine, name: &str, save: &Path) -> Outcome {
    let case = case_of(machine, name)?;
    let output = case.buffers.len() - 1;
    let found = match case.on_gpu(&machine.gpu) {
        Ok(mut buffers) => buffers.remove(output),
        Err(error) => return skip_if_unsupported(&error).ok_or(error.into()),
    };
    case.save(save, &[Expected::exactly(output, found.clone())])?;
    let (major, minor) = machine.gpu.driver().version();
    let origin = json!({
        "device": machine.gpu.name(),
        "cuda": format!("{major}.{minor}"),
        "measured": machine.is_real(),
    });
    fs::write(save.join("origin.json"), format!("{origin}\n"))?;

    let (simulated, inexact) = (case.on_simulator(&machine.gpu)?, case.inexact_opcodes()?);
    let all = found.len();
    let equal = all - compare_bits(&found, &simulated[output]).mismatches;
    let is_right = equal == all || !inexact.is_empty();
    Ok(Answer::ok_if(is_right, format!("{equal} of {all} equal the simulator's"))
        .with("equal", equal)
        .with("elements", all)
        .with("inexact", inexact))
}

fn random_bits(dtype: smalti::DType, count: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; count * dtype.bytes()];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
