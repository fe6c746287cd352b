//! A case of the corpus, or a saved one: the GPU against the simulator and the case's own answer.

use crate::answer::{Answer, Outcome, Status, skip_if_unsupported};
use crate::case::{Case, Expected};
use crate::machine::Machine;
use smalti_launch::{Expectation, LaunchFile};
use smalti_tensor::Tolerance;
use std::fs;
use std::path::Path;

pub fn check(machine: &Machine, folder: &Path, save: &Path) -> Outcome {
    let file = LaunchFile::load(folder.join("launch.json"))?;
    let ptx = no_newer_than(&fs::read_to_string(folder.join("kernel.ptx"))?, machine.newest_ptx());
    let case = Case { ptx, launch: file.launch.clone(), buffers: file.buffers.clone() };
    let found = case.on_gpu(&machine.gpu);
    if let Some(skipped) = found.as_ref().err().and_then(skip_if_unsupported) {
        return Ok(skipped);
    }
    // Other buffers may depend on the schedule, as a lock's do.
    let simulated = case.on_simulator(&machine.gpu)?;
    let inexact = case.inexact_opcodes()?;
    let expect = |&Expectation { buffer, tolerance, .. }: &Expectation| Expected {
        buffer,
        values: simulated[buffer].clone(),
        tolerance: if inexact.is_empty() { Tolerance::EXACT } else { tolerance },
    };
    let expected: Vec<_> = file.expect.iter().map(expect).collect();
    let answer = match &found {
        Err(error) => Answer::of_error(error),
        Ok(found) => match (case.difference(found, &expected), file.check(found)) {
            (Some(difference), _) => Answer::new(Status::Mismatch, difference),
            (None, Err(error)) => Answer::of_error(&error),
            (None, Ok(())) => return Ok(Answer::new(Status::Ok, "").with("inexact", inexact)),
        },
    };
    case.save_failure(save, &expected, found.as_deref().ok())?;
    Ok(answer.with("inexact", inexact))
}

/// Compilers declare the newest PTX that they know, whatever they use of it, and a driver refuses
/// any that is newer than itself.
fn no_newer_than(ptx: &str, newest: (u32, u32)) -> String {
    let version = |line: &str| {
        let (major, minor) = line.strip_prefix(".version")?.trim().split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    match ptx.lines().find(|line| version(line).is_some_and(|it| it > newest)) {
        Some(line) => ptx.replacen(line, &format!(".version {}.{}", newest.0, newest.1), 1),
        None => ptx.to_owned(),
    }
}
