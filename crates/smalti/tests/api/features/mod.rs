//! A small kernel for each feature of the builder, against values that the test computes.

mod blocks;
mod computing;
mod lanes;
mod memory;

use crate::support::{agree, compile, counting};
use smalti::{Builder, Kernel, Tensor};

/// Inputs whose elements are their own positions.
fn counting_inputs(kernel: &Kernel) -> Vec<Tensor> {
    kernel.inputs().map(|param| counting(param.dtype, &param.shape)).collect()
}

/// The outputs for such inputs, on which the evaluator and the simulator agree. The kernel's text
/// must read back the same.
#[track_caller]
fn outputs(body: impl FnOnce(&Builder)) -> Vec<Vec<f64>> {
    let kernel = Kernel::build("feature", body).unwrap();
    let text = kernel.to_string();
    assert_eq!(Kernel::parse("feature.smalti", &text).unwrap().to_string(), text);
    match agree(&compile(&kernel), &counting_inputs(&kernel)) {
        Ok(outputs) => outputs.iter().map(Tensor::to_f64).collect(),
        Err(failure) => panic!("{failure}\n{text}"),
    }
}

/// A row-major matrix.
fn matrix([rows, columns]: [usize; 2], element: impl Fn(i64, i64) -> i64) -> Vec<f64> {
    (0..rows * columns)
        .map(|at| element((at / columns) as i64, (at % columns) as i64) as f64)
        .collect()
}
