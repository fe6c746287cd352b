//! A random kernel: the GPU against the evaluator, bit for bit.

use crate::answer::{Answer, Outcome, Status};
use crate::case::{Case, Expected};
use crate::machine::Machine;
use crate::shrink::{Program, shrink};
use serde::Deserialize;
use smalti::{Access, Kernel, Result, Target, Tensor};
use smalti_random::{Family, is_too_large};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// One fault in the compiler may fail hundreds of kernels. The first few tell as much as them all.
const MOST_SHRUNK: usize = 12;
const MOST_SAVED: usize = 100;
const TIME_TO_SHRINK: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
pub struct Request {
    family: String,
    seed: u64,
    target: String,
    save: PathBuf,
}

/// A compiled kernel, and the evaluator's result.
struct Trial {
    case: Case,
    expected: Vec<Expected>,
}

impl Trial {
    fn new(Program { text, inputs }: &Program, target: Target) -> Result<Trial> {
        let kernel = Kernel::parse("kernel.smalti", text)?;
        let case = Case::of(&kernel.compile(target)?, inputs)?;
        let outputs = kernel.evaluate(&Vec::from_iter(inputs))?;
        let written =
            (0..kernel.params().len()).filter(|&at| kernel.params()[at].access != Access::In);
        let expected = written.zip(outputs).map(|(at, values)| Expected::exactly(at, values));
        Ok(Trial { case, expected: expected.collect() })
    }

    fn is_wrong(&self, found: &Result<Vec<Tensor>>) -> bool {
        found.as_ref().is_ok_and(|found| self.case.difference(found, &self.expected).is_some())
    }

    fn save(&self, folder: &Path, program: &Program, found: &Result<Vec<Tensor>>) -> Outcome<()> {
        self.case.save_failure(folder, &self.expected, found.as_deref().ok())?;
        Ok(fs::write(folder.join("kernel.smalti"), &program.text)?)
    }
}

pub fn check(machine: &Machine, request: &Request) -> Outcome {
    let family = Family::named(&request.family).ok_or("there is no such family")?;
    let (text, inputs) = family.kernel(request.seed);
    let (program, target) = (Program { text, inputs }, request.target.parse()?);
    let trial = match Trial::new(&program, target) {
        Err(error) if is_too_large(&error) => {
            return Ok(Answer::new(Status::Skipped, "it needs too much shared memory"));
        }
        trial => trial?,
    };
    let found = trial.case.on_gpu(&machine.gpu);
    let answer = match found.as_ref().map(|found| trial.case.difference(found, &trial.expected)) {
        Ok(None) => return Ok(Answer::new(Status::Ok, "")),
        Ok(Some(difference)) => Answer::new(Status::Mismatch, difference),
        Err(error) => Answer::of_error(error),
    };
    // If the simulator is right, then it and the compiler share a misreading, or ptxas is wrong.
    let simulated = trial.case.on_simulator(&machine.gpu);
    let answer =
        answer.with("simulator_is_right", simulated.is_ok() && !trial.is_wrong(&simulated));

    let earlier = saved_beside(&request.save);
    if earlier < MOST_SAVED {
        trial.save(&request.save, &program, &found)?;
    }
    if earlier < MOST_SHRUNK && found.is_ok() {
        let mut smallest = None;
        let shrunk = shrink(program, TIME_TO_SHRINK, |candidate| {
            // With a line gone it may race, and then a difference would mean nothing.
            let Some(trial) = Trial::new(candidate, target)
                .ok()
                .filter(|it| it.case.on_simulator(&machine.gpu).is_ok())
            else {
                return false;
            };
            let found = trial.case.on_gpu(&machine.gpu);
            trial.is_wrong(&found).then(|| smallest = Some((trial, found))).is_some()
        });
        if let Some((trial, found)) = smallest {
            trial.save(&request.save.join("shrunk"), &shrunk, &found)?;
        }
    }
    Ok(answer)
}

/// How many random kernels any worker has saved.
fn saved_beside(folder: &Path) -> usize {
    let cases = folder.parent().and_then(|it| it.read_dir().ok()).into_iter().flatten().flatten();
    cases.filter(|case| case.path().join("kernel.smalti").exists()).count()
}
