//! Where MMAs are synchronous: a block is one thread, with one buffer of keys and one of values.
//!
//! Each is refilled while the other is multiplied. Two such blocks share a multiprocessor, so that one's
//! softmax overlaps the other's products.

use super::Tiling;
use super::partials::Partials;
use super::problem::Problem;
use super::softmax::{Softmax, scaled, totals};
use crate::{Element, Scalar, Target};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("mma_sync.rs"));

const RESIDENT: usize = 2;

/// Each warp reads all of the keys and values, so it has 32 rows if they fit, and else 16.
pub(super) fn tiling(queries: usize, width: usize, target: Target) -> Tiling {
    // A kibibyte of each block's share is the driver's.
    let fits = |&[rows, span]: &[usize; 2]| {
        let has_registers = rows * (width + span) <= 128 * 176 && span * width <= 64 * 192
            // This one takes all 255, and ptxas spills for some targets.
            && [rows, span, width] != [128, 64, 96];
        has_registers && RESIDENT * (2 * (rows + 2 * span) * width + 1024) <= target.shared_bytes()
    };
    let mut tiles = [[128, 64], [128, 48], [64, 64]].into_iter().filter(|it| it[0] < queries + 64);
    let [rows, span] = tiles.find(fits).unwrap_or([64, 32]);
    Tiling { workers: 1, rows, span, width, resident: RESIDENT }
}

pub(super) fn trace<'k, T: Element>(problem: Problem<'k, T>) {
    let Problem { k, tiling: Tiling { rows, span, width, .. }, head_size, .. } = problem;
    let (zero, softmax) = (k.constant(0), Softmax { head_size, slack: 0.0 });
    let (work, partials) = (problem.work(zero), Partials::new(problem));
    let (queries, has_queries) = (k.smem::<T>([rows, width]), k.barrier(1));
    let [keys, values] = [(); 2].map(|()| k.smem::<T>([span, width]));
    let landed = [(); 2].map(|()| k.barrier(1));
    let fetch = |source: usize, step: Scalar<'k>| {
        k.copy_async(problem.source(source, work, step), [keys, values][source], landed[source]);
    };
    let refill = |source, step: Scalar<'k>| {
        k.wait_mma(0);
        k.when((step + 1).lt(work.steps), || fetch(source, step + 1));
    };

    k.copy_async(problem.queries(work), queries, has_queries);
    fetch(0, zero);
    fetch(1, zero);
    has_queries.wait();
    // Larger tiles leave no registers to keep them in.
    let held = (rows * width <= 64 * 128).then(|| queries.load());
    let sum = k.accumulator::<f32>([rows, width]);
    let running = k.fold(zero..work.steps, Softmax::start(k, rows), |step, running| {
        let products = k.accumulator::<f32>([rows, span]);
        landed[0].wait();
        match held {
            Some(held) => products.mma(held, keys.transpose([1, 0])),
            None => products.mma(queries, keys.transpose([1, 0])),
        }
        refill(0, step);
        let (weights, decay, running) =
            softmax.weigh(problem.masked(products.load(), work, zero, step), running);
        sum.store(scaled(sum.load(), decay));
        landed[1].wait();
        sum.mma(weights.cast::<T>(), values);
        refill(1, step);
        running
    });

    if let Some(partials) = partials {
        partials.sums(work, zero).store(sum.load());
        return partials.finish(work, zero, running);
    }
    // The queries are no longer needed, so the result leaves through their memory.
    queries.store(scaled(sum.load(), 1.0 / totals(running)).cast::<T>());
    problem.result(work, zero).array.store(queries.load());
}
