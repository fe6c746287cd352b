//! Hopper: a loader thread streams keys and values through two rings.
//!
//! Each worker does the softmax of one step while the tensor cores multiply the step before by its
//! values. The two also take turns, so that one's softmax overlaps the other's products.

use super::{STAGES, Work, softmax};
use crate::{Accumulator, Barriers, Builder, Element, Ref, Ring, Scalar, Tile};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("wgmma.rs"));

pub(super) fn trace<'k, T: Element>(work: Work<'k, '_, T>) {
    let Work { k, workers, steps, sources, .. } = work;
    // Rows that TMA can't take go through the loader's registers.
    let is_by_tma = work.attention.shape[3].is_multiple_of(8);
    let [for_loader, for_worker] = if is_by_tma { [24, 240] } else { [40, 232] };
    let streams =
        work.stages.map(|stages| Stream { k, stages, ring: k.ring(STAGES, 1, workers), steps });
    let turns = (workers == 2).then(|| k.barriers(2, 1));

    k.warpgroup("load", || {
        if workers > 1 {
            k.set_registers(for_loader);
        }
        // Keys are needed a step before their values.
        k.for_each(k.constant(0)..steps + 1, |round| {
            for (lag, (rows, stream)) in sources.into_iter().zip(streams).enumerate() {
                let step = round - lag;
                k.when(step.ge(0) & step.lt(steps), || stream.fetch(rows, step));
            }
        });
    });

    k.warpgroups("attend", workers, |worker| {
        if workers > 1 {
            k.set_registers(for_worker);
        }
        let turns = Turns { k, barriers: turns, worker, steps };
        work.write(worker, attend(work, streams, turns));
    });
}

fn attend<'k, T: Element>(
    work: Work<'k, '_, T>,
    [keys, values]: [Stream<'k, T>; 2],
    turns: Turns<'k>,
) -> Tile<'k, f32> {
    let (Work { k, steps, .. }, sum_shape) = (work, work.sum_shape());
    let queries = work.fetch_queries(turns.worker);
    let start_scores = |slot: Scalar<'k>| {
        let products = k.accumulator::<f32>(work.scores_shape());
        products.mma(queries, keys.stages.at(slot).transpose([1, 0]));
        products
    };
    let scores_of = |products: Accumulator<'k, f32>, step: Scalar<'k>| {
        let scores = products.load_overlapped();
        keys.release(step);
        work.masked(scores, turns.worker, step)
    };
    let weigh = |scores, running| softmax::weigh(scores, running, work.attention.shape[3]);
    let next_keys = |step: Scalar<'k>| {
        k.when((step + 1).lt(steps), || _ = keys.ring.wait(step + 1));
    };
    let values_of = |step: Scalar<'k>| values.stages.at(values.ring.wait(step));

    let zero = k.constant(0);
    let scores = k.scope(|| scores_of(start_scores(keys.ring.wait(zero).index), zero));
    let (weights, _, running) = weigh(scores, softmax::start(k));
    let (sum, start) = (k.accumulator::<f32>(sum_shape), (weights.cast::<T>(), running));
    next_keys(zero);
    let (last, running) = k.fold(k.constant(1)..steps, start, |step, (earlier, running)| {
        // The turn is for starting both products, and nothing else.
        let earlier_values = values_of(step - 1);
        turns.take(step);
        let products = start_scores(step % STAGES);
        sum.mma(earlier, earlier_values);
        turns.pass(step);
        let (weights, decay, running) = weigh(scores_of(products, step), running);
        // Without this branch between them, ptxas would wait for the MMA before the softmax.
        next_keys(step);
        let so_far = sum.load();
        values.release(step - 1);
        sum.store(so_far * decay.broadcast(sum_shape, [0]));
        (weights.cast(), running)
    });
    sum.mma(last, values_of(steps - 1));
    softmax::finish(sum.load(), running)
}

/// The keys or the values, on their way through shared memory.
#[derive(Clone, Copy)]
struct Stream<'k, T> {
    k: &'k Builder,
    stages: Ref<'k, T>,
    ring: Ring<'k>,
    steps: Scalar<'k>,
}

impl<'k, T: Element> Stream<'k, T> {
    fn fetch(self, rows: Ref<'k, T>, step: Scalar<'k>) {
        let slot = self.ring.acquire(step);
        let stage = self.stages.at(slot);
        self.k.copy_async(rows.tile(stage.shape(), (step, 0)), stage, slot.full);
    }

    /// Hands a stage back if a later step needs it, so the loader has nothing to drain.
    fn release(self, step: Scalar<'k>) {
        self.k.when((step + STAGES).lt(self.steps), || self.ring.release(step));
    }
}

/// From step 1, lets a worker start its products only once the other has started both of its own.
#[derive(Clone, Copy)]
struct Turns<'k> {
    k: &'k Builder,
    /// One for each of two workers, or `None` for one alone.
    barriers: Option<Barriers<'k>>,
    worker: Scalar<'k>,
    steps: Scalar<'k>,
}

impl<'k> Turns<'k> {
    fn take(self, step: Scalar<'k>) {
        let Turns { k, barriers: Some(turn), worker, .. } = self else { return };
        k.when(worker.eq(1) | step.gt(1), || turn.at(worker).wait());
    }

    fn pass(self, step: Scalar<'k>) {
        let Turns { k, barriers: Some(turn), worker, steps } = self else { return };
        k.when(worker.eq(0) | (step + 1).lt(steps), || turn.at(1 - worker).arrive());
    }
}
