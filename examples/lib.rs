//! The examples as a list, so that `smalti selftest` can run them. Start with `vector_add.rs`.

// Each file is also a program of its own, in which this crate has its outside name.
extern crate self as smalti_examples;

pub mod own_transform;
pub mod pipelined_matmul;
pub mod plain_matmul;
pub mod specialized_matmul;
pub mod tma_copy;
pub mod vector_add;

use smalti::{Kernel, Result, Tensor};

/// A kernel, and a check that runs it.
pub struct Example {
    pub name: &'static str,
    pub kernel: fn() -> Result<Kernel>,
    /// Inputs, and the one output that they must give exactly.
    pub data: fn() -> Result<(Vec<Tensor>, Tensor)>,
}

macro_rules! examples {
    ($($name:ident),*) => {
        &[$(Example { name: stringify!($name), kernel: $name::kernel, data: $name::data }),*]
    };
}

/// The ladder, from its lowest rung.
pub const EXAMPLES: &[Example] = examples!(
    vector_add,
    tma_copy,
    plain_matmul,
    pipelined_matmul,
    specialized_matmul,
    own_transform
);

/// Runs a kernel on the GPU if there is one, or else on the simulator, and checks its output.
pub fn run_and_check(kernel: &Kernel, (inputs, expected): (Vec<Tensor>, Tensor)) -> Result<()> {
    let device = smalti::Device::auto()?;
    let run = device.run(&kernel.compile(device.target())?, &inputs.iter().collect::<Vec<_>>())?;
    assert!(run.outputs[0] == expected, "{} gave a wrong result on {device}", kernel.name());
    println!("{} gave the right result on {device}", kernel.name());
    Ok(())
}

/// Matrices of small integers, and their product, which is exact in any order of summing.
pub fn matmul_data([m, n, k]: [usize; 3]) -> Result<(Vec<Tensor>, Tensor)> {
    let integers = |shape: [usize; 2], seed| -> Result<Vec<f64>> {
        Ok(Tensor::random(smalti::DType::F32, &shape, seed)?
            .to_f64()
            .iter()
            .map(|x| x.round())
            .collect())
    };
    let (a, b) = (integers([m, k], 1)?, integers([k, n], 2)?);
    let dot = |at: usize| (0..k).fold(0.0, |sum, i| sum + a[at / n * k + i] * b[i * n + at % n]);
    let c: Vec<f64> = (0..m * n).map(dot).collect();
    let half = |shape: [usize; 2], values| Tensor::from_f64(smalti::DType::F16, &shape, values);
    Ok((vec![half([m, k], &a)?, half([k, n], &b)?], half([m, n], &c)?))
}

macro_rules! text_examples {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("text/", $name)))),*] };
}

/// The kernels in `text/`, by file name. The evaluator is their reference.
pub const TEXT_EXAMPLES: &[(&str, &str)] = text_examples!(
    "vector_add.smalti",
    "gelu.smalti",
    "byte_counts.smalti",
    "transposed_matmul.smalti"
);
