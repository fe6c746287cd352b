//! Rung 4: a pipeline. Copies run several steps ahead, and each MMA overlaps the next one's wait.
//! The result leaves through shared memory, so that TMA writes whole rows.

use smalti::{Kernel, Result, Tensor, f16};

const SIZE: [usize; 3] = [200, 264, 520];
const TILE: [usize; 3] = [128, 128, 32];
const STAGES: usize = 4;

pub fn kernel() -> Result<Kernel> {
    let ([m, n, depth], [bm, bn, bk]) = (SIZE, TILE);
    Kernel::build("pipelined_matmul", |k| {
        let a = k.input::<f16>("a", [m, depth]);
        let b = k.input::<f16>("b", [depth, n]);
        let c = k.output::<f16>("c", [m, n]);
        let [i, j] = k.grid([m.div_ceil(bm), n.div_ceil(bn)]);

        let (sa, sb) = (k.smem::<f16>([STAGES, bm, bk]), k.smem::<f16>([STAGES, bk, bn]));
        let sum = k.accumulator::<f32>([bm, bn]);

        // A stage takes two copies, and is refilled one step late, when its MMA has finished.
        k.pipeline(STAGES, 2).lag(1).run(
            depth.div_ceil(bk),
            |step, slot| {
                k.copy_async(a.tile([bm, bk], [i, step]), sa.at(slot), slot.full);
                k.copy_async(b.tile([bk, bn], [step, j]), sb.at(slot), slot.full);
            },
            |_, slot| {
                sum.mma(sa.at(slot), sb.at(slot));
                k.wait_mma(1);
            },
        );

        let sc = k.smem::<f16>([bm, bn]);
        sc.store(sum.load().cast::<f16>());
        k.commit_smem();
        k.copy_out(sc, c.tile([bm, bn], [i, j]));
    })
}

pub fn data() -> Result<(Vec<Tensor>, Tensor)> {
    smalti_examples::matmul_data(SIZE)
}

pub fn main() -> Result<()> {
    smalti_examples::run_and_check(&kernel()?, data()?)
}
