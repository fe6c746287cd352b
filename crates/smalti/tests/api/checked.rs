//! Kernels in the text form, run every way on one target.

use crate::ptxas::{CURRENT, assemble};
use crate::support::agree;
use smalti::{DType, Diagnostic, Error, Kernel, Target, Tensor};

#[track_caller]
pub fn parse(text: &str) -> Kernel {
    Kernel::parse("test.smalti", text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// Outputs on which the evaluator and a pedantic simulator agree, from PTX that ptxas accepts.
#[track_caller]
pub fn outputs_on(target: Target, kernel: &Kernel, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    let checked = kernel.compile(target).map_err(|error| error.to_string()).and_then(|compiled| {
        assemble(CURRENT, &compiled)?;
        agree(&compiled, inputs)
    });
    match checked {
        Ok(outputs) => outputs.iter().map(Tensor::to_f64).collect(),
        Err(failure) => panic!("on {target}: {failure}\n{kernel}"),
    }
}

#[track_caller]
pub fn assert_same(got: &[f64], want: &[f64], kernel: &Kernel) {
    assert_eq!(got.len(), want.len(), "{kernel}");
    if let Some(at) = (0..got.len()).find(|&at| got[at] != want[at]) {
        panic!("{} at {at}, instead of {}\n{kernel}", got[at], want[at]);
    }
}

/// Whole numbers that every type holds, and whose products add up exactly.
pub fn small_numbers(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let (mut random, least) = (fastrand::Rng::with_seed(seed), -3 * i32::from(is_signed(dtype)));
    let values: Vec<_> =
        (0..shape.iter().product()).map(|_| f64::from(random.i32(least..=4))).collect();
    Tensor::from_f64(dtype, shape, &values).unwrap()
}

fn is_signed(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_signed_int()
}

pub fn small_inputs(kernel: &Kernel) -> Vec<Tensor> {
    kernel
        .inputs()
        .zip(1..)
        .map(|(param, seed)| small_numbers(param.dtype, &param.shape, seed))
        .collect()
}

/// A row-major matrix.
pub fn matrix([rows, columns]: [usize; 2], element: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    (0..rows * columns).map(|at| element(at / columns, at % columns)).collect()
}

/// The error has `code`, points at the line of `text` that is marked `// here`, and has each phrase.
#[track_caller]
pub fn assert_refusal(error: &Error, text: &str, code: &str, phrases: &[&str]) {
    let shown = error.to_string();
    let line = 1 + text.lines().position(|line| line.ends_with("// here")).expect("a marked line");
    let is_right = |diagnostic: &Diagnostic| {
        let shown = diagnostic.to_string();
        diagnostic.code().to_string() == code
            && shown.contains(&format!("--> test.smalti:{line}:"))
            && phrases.iter().all(|phrase| shown.contains(phrase))
    };
    let found = error.diagnostics().iter().any(is_right);
    assert!(found, "wanted {code} on line {line} with {phrases:?}, but got\n{shown}");
}

#[track_caller]
pub fn assert_refused(target: Target, text: &str, code: &str, phrases: &[&str]) {
    match parse(text).compile(target) {
        Ok(_) => panic!("it compiles for {target}:\n{text}"),
        Err(error) => assert_refusal(&error, text, code, phrases),
    }
}
