//! Rung 1: a grid of blocks, each of which adds one tile of two vectors.
//!
//! Run it with `cargo run --release --example vector_add`.

use smalti::{Kernel, Result, Tensor};

const N: usize = 50_000;
const TILE: usize = 1024;

pub fn kernel() -> Result<Kernel> {
    Kernel::build("vector_add", |k| {
        let x = k.input::<f32>("x", [N]);
        let y = k.input::<f32>("y", [N]);
        let sum = k.output::<f32>("sum", [N]);

        // The last tile runs past the end. It reads zeros there, and its writes are dropped.
        let [i] = k.grid([N.div_ceil(TILE)]);
        let total = x.tile([TILE], [i]).load() + y.tile([TILE], [i]).load();
        sum.tile([TILE], [i]).store(total);
    })
}

pub fn data() -> Result<(Vec<Tensor>, Tensor)> {
    let vector = |f: fn(f32) -> f32| {
        Tensor::from_slice(&[N], &(0..N).map(|i| f(i as f32)).collect::<Vec<_>>())
    };
    Ok((vec![vector(|i| i)?, vector(|i| 1.0 / (i + 1.0))?], vector(|i| i + 1.0 / (i + 1.0))?))
}

pub fn main() -> Result<()> {
    let (inputs, expected) = data()?;
    let outputs = kernel()?.run(&[&inputs[0], &inputs[1]])?;
    assert!(outputs[0] == expected);
    println!("the sums start with {:?}", &outputs[0].to_vec::<f32>()?[..4]);
    Ok(())
}
