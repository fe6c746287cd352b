//! Rung 3: the tensor cores. Each step copies two tiles, waits, multiplies them, and waits again.

use smalti::{Kernel, Result, Tensor, f16};

const SIZE: [usize; 3] = [200, 136, 264];
const TILE: [usize; 3] = [64, 64, 64];

pub fn kernel() -> Result<Kernel> {
    let ([m, n, depth], [bm, bn, bk]) = (SIZE, TILE);
    Kernel::build("plain_matmul", |k| {
        let a = k.input::<f16>("a", [m, depth]);
        let b = k.input::<f16>("b", [depth, n]);
        let c = k.output::<f16>("c", [m, n]);
        let [i, j] = k.grid([m.div_ceil(bm), n.div_ceil(bn)]);

        // The MMA needs these tiled and swizzled. The compiler sees that, and has the copies do it.
        let (sa, sb) = (k.smem::<f16>([bm, bk]), k.smem::<f16>([bk, bn]));
        let landed = k.barrier(2);
        let sum = k.accumulator::<f32>([bm, bn]);

        k.for_each(0..depth.div_ceil(bk), |step| {
            k.copy_async(a.tile([bm, bk], [i, step]), sa, landed);
            k.copy_async(b.tile([bk, bn], [step, j]), sb, landed);
            landed.wait();
            sum.mma(sa, sb);
            // The next copies overwrite what the MMA is reading.
            k.wait_mma(0);
        });
        c.tile([bm, bn], [i, j]).store(sum.load().cast::<f16>());
    })
}

pub fn data() -> Result<(Vec<Tensor>, Tensor)> {
    smalti_examples::matmul_data(SIZE)
}

pub fn main() -> Result<()> {
    smalti_examples::run_and_check(&kernel()?, data()?)
}
