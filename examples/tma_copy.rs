//! Rung 2: asynchronous copies. TMA brings a tile into shared memory, the thread negates it, and
//! TMA takes it out again.

use smalti::{DType, Kernel, Result, Tensor};

const SHAPE: [usize; 2] = [200, 136];
const TILE: [usize; 2] = [64, 64];

pub fn kernel() -> Result<Kernel> {
    Kernel::build("tma_copy", |k| {
        let x = k.input::<f32>("x", SHAPE);
        let y = k.output::<f32>("y", SHAPE);
        let position = k.grid([SHAPE[0].div_ceil(TILE[0]), SHAPE[1].div_ceil(TILE[1])]);

        let buffer = k.smem::<f32>(TILE);
        let landed = k.barrier(1);
        k.copy_async(x.tile(TILE, position), buffer, landed);
        landed.wait();

        buffer.store(-buffer.load());

        // Without this, the copy might not see the store. Remove it, and the simulator says so.
        k.commit_smem();
        k.copy_out(buffer, y.tile(TILE, position));
    })
}

pub fn data() -> Result<(Vec<Tensor>, Tensor)> {
    let x = Tensor::random(DType::F32, &SHAPE, 1)?;
    let negated: Vec<f32> = x.to_vec::<f32>()?.into_iter().map(|x| -x).collect();
    Ok((vec![x], Tensor::from_slice(&SHAPE, &negated)?))
}

pub fn main() -> Result<()> {
    smalti_examples::run_and_check(&kernel()?, data()?)
}
