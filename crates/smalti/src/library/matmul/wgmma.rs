//! Hopper: a loader thread keeps a ring of stages full while one or two others multiply.

use super::{Arrays, Matmul, Schedule};
use crate::{Builder, Element};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("wgmma.rs"));

pub(super) fn trace<'k, T: Element>(matmul: &Matmul, k: &'k Builder, [a, b, c]: Arrays<'k, T>) {
    let ([bm, bn, bk], schedule) = (matmul.tile, Schedule::new(matmul, k, 1));
    let steps = matmul.size[2].div_ceil(bk);
    let consumers = if bm.is_multiple_of(128) { 2 } else { 1 };
    let (rows, stages) = (bm / consumers, matmul.stages((bm + bn) * bk, bm * bn, 4));
    let sa = k.smem::<T>([stages, bm, bk]);
    let sb = k.smem::<T>([stages, bk, bn]);
    let sc = k.smem::<T>([consumers, rows, bn]);
    let ring = k.ring(stages, 2, consumers);

    k.warpgroup("load", || {
        k.set_registers(40);
        k.for_each(k.constant(0)..schedule.rounds, |round| {
            let (i, j) = schedule.position(round);
            k.for_each(0..steps, |step| {
                let slot = ring.acquire(round * steps + step);
                k.copy_async(a.tile([bm, bk], [i, step]), sa.at(slot), slot.full);
                k.copy_async(b.tile([bk, bn], [step, j]), sb.at(slot), slot.full);
            });
        });
        ring.drain(schedule.rounds * steps);
    });

    k.warpgroups("multiply", consumers, |consumer| {
        k.set_registers(232);
        k.for_each(k.constant(0)..schedule.rounds, |round| {
            let sum = k.accumulator::<f32>([rows, bn]);
            let first = round * steps;
            // One MMA stays in flight while the next stage is awaited, if there is another.
            let lag = usize::from(stages > 1).min(steps);
            k.for_each(0..steps, |step| {
                let slot = ring.wait(first + step);
                sum.mma(sa.at(slot).tile([rows, bk], (consumer, 0)), sb.at(slot));
                k.wait_mma(lag);
                k.when(step.ge(lag), || ring.release(first + step - lag));
            });
            let result = sum.load().cast();
            k.when(lag > 0, || ring.release(first + steps - 1));

            let (i, j) = schedule.position(round);
            k.wait_copy_out_reads(0);
            sc.at(consumer).store(result);
            k.commit_smem();
            k.copy_out(sc.at(consumer), c.tile([rows, bn], [i * consumers + consumer, j]));
        });
    });
}
