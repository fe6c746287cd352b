//! Hopper: each worker does the softmax of one step while the tensor cores multiply the step before by
//! its values. Two also take turns, so that one's softmax overlaps the other's products.

use super::Tiling;
use super::feed::Feed;
use super::partials::Partials;
use super::problem::{Problem, Work};
use super::softmax::{Running, Softmax, scaled, totals};
use crate::library::staging::Staging;
use crate::{Accumulator, Barriers, Builder, Element, Scalar, Tile};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("wgmma.rs"));

const ROWS: usize = 64;

/// Wider heads leave fewer registers for the scores, and less shared memory for the stages.
pub(super) fn tiling(queries: usize, width: usize) -> Tiling {
    let span = match width {
        ..=128 => 128,
        129..=192 => 96,
        _ => 64,
    };
    Tiling { workers: if queries > ROWS { 2 } else { 1 }, rows: ROWS, span, width, resident: 1 }
}

pub(super) fn trace<T: Element>(problem: Problem<'_, T>) {
    let (k, Tiling { workers, width, .. }) = (problem.k, problem.tiling);
    let (feed, partials) = (Feed::start(problem), Partials::new(problem));
    let staging =
        partials.is_none().then(|| Staging::new(k, problem.results, workers, [ROWS, width]));
    let barriers = (workers == 2).then(|| k.barriers(2, 1));

    Feed::each_round(problem, |worker, round, first| {
        let work = problem.work(round);
        let turns = Turns { k, barriers, worker, steps: work.steps };
        let (sums, running) = attend(problem, feed, work, turns, [round, first]);
        if let Some(partials) = partials {
            partials.sums(work, worker).store(sums);
            partials.finish(work, worker, running);
        }
        if let Some(staging) = staging {
            let result = scaled(sums, 1.0 / totals(running)).cast();
            staging.of(worker).send_all(result, round, problem.result(work, worker));
        }
        work.steps
    });
}

fn attend<'k, T: Element>(
    problem: Problem<'k, T>,
    Feed { queries, keys, values }: Feed<'k, T>,
    work: Work<'k>,
    turns: Turns<'k>,
    [round, first]: [Scalar<'k>; 2],
) -> (Tile<'k, f32>, Running<'k>) {
    let Problem { k, tiling: Tiling { span, width, .. }, head_size, .. } = problem;
    let (Turns { worker, steps, .. }, softmax) = (turns, Softmax { head_size, slack: 0.0 });
    let own_queries = queries.wait(round).tile([ROWS, width], (worker, 0));
    let start_scores = |step: Scalar<'k>| {
        let products = k.accumulator::<f32>([ROWS, span]);
        products.mma(own_queries, keys.stage(first + step).transpose([1, 0]));
        products
    };
    let scores_of = |products: Accumulator<'k, f32>, step: Scalar<'k>| {
        let scores = products.load_overlapped();
        keys.empty(first + step).arrive();
        problem.masked(scores, work, worker, step)
    };

    let zero = k.constant(0);
    keys.wait(first);
    let scores = k.scope(|| scores_of(start_scores(zero), zero));
    let (weights, _, running) = softmax.weigh(scores, Softmax::start(k, ROWS));
    let (sum, start) = (k.accumulator::<f32>([ROWS, width]), (weights.cast::<T>(), running));
    let (last, running) = k.fold(zero + 1..steps, start, |step, (earlier, running)| {
        // The turn is for starting both products, and nothing else.
        keys.wait(first + step);
        let earlier_values = values.wait(first + step - 1);
        turns.take(step);
        let products = start_scores(step);
        sum.mma(earlier, earlier_values);
        turns.pass(step);
        let (weights, decay, running) = softmax.weigh(scores_of(products, step), running);
        let so_far = sum.load();
        values.empty(first + step - 1).arrive();
        sum.store(scaled(so_far, decay));
        (weights.cast(), running)
    });
    k.when((round + 1).lt(problem.schedule.rounds), || queries.empty(round).arrive());
    sum.mma(last, values.wait(first + steps - 1));
    let sums = sum.load();
    values.empty(first + steps - 1).arrive();
    (sums, running)
}

/// From step 1, lets a worker start its products only once the other has started both of its own.
/// Neither gets a round ahead, since the next queries come only when both have finished with these.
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
