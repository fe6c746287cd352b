//! Rung 5: roles. One thread only copies and another only multiplies, with a ring between them.
//! The library's `matmul` is the next rung: it adds a second multiplier and persistent blocks.

use smalti::{Kernel, Result, Tensor, f16};

const SIZE: [usize; 3] = [200, 264, 520];
const TILE: [usize; 3] = [64, 192, 64];
const STAGES: usize = 3;

pub fn kernel() -> Result<Kernel> {
    let ([m, n, depth], [bm, bn, bk]) = (SIZE, TILE);
    Kernel::build("specialized_matmul", |k| {
        let a = k.input::<f16>("a", [m, depth]);
        let b = k.input::<f16>("b", [depth, n]);
        let c = k.output::<f16>("c", [m, n]);
        let [i, j] = k.grid([m.div_ceil(bm), n.div_ceil(bn)]);

        let (sa, sb) = (k.smem::<f16>([STAGES, bm, bk]), k.smem::<f16>([STAGES, bk, bn]));
        let (ring, steps) = (k.ring(STAGES, 2, 1), depth.div_ceil(bk));

        k.warpgroup("load", || {
            k.for_each(0..steps, |step| {
                let slot = ring.acquire(step);
                k.copy_async(a.tile([bm, bk], [i, step]), sa.at(slot), slot.full);
                k.copy_async(b.tile([bk, bn], [step, j]), sb.at(slot), slot.full);
            });
            ring.drain(steps);
        });

        k.warpgroup("multiply", || {
            let sum = k.accumulator::<f32>([bm, bn]);
            k.for_each(0..steps, |step| {
                let slot = ring.wait(step);
                sum.mma(sa.at(slot), sb.at(slot));
                // The previous step's MMA is now done, so its stage is free.
                k.wait_mma(1);
                k.when(step.gt(0), || ring.release(step - 1));
            });
            let result = sum.load().cast::<f16>();
            ring.release(steps - 1);
            c.tile([bm, bn], [i, j]).store(result);
        });
    })
}

pub fn data() -> Result<(Vec<Tensor>, Tensor)> {
    smalti_examples::matmul_data(SIZE)
}

pub fn main() -> Result<()> {
    smalti_examples::run_and_check(&kernel()?, data()?)
}
