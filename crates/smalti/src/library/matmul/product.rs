//! What every kernel of the product works with: its arrays, its order of tiles, and its split sums.

use super::{Core, Footprint, Matmul};
use crate::library::matrix::Matrix;
use crate::library::split::{Finishers, runs};
use crate::library::tiling::{own_tile, product, repeat};
use crate::{Accumulator, Builder, Element, Operand, Ref, Scalar, Tile};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("product.rs"));

/// `result = left × right`, for each item of the batch. With few rows, that is the transpose of the user's.
#[derive(Clone, Copy)]
pub(super) struct Product<'k, T, U> {
    pub k: &'k Builder,
    pub footprint: Footprint,
    pub stages: usize,
    /// Of one step.
    pub depth: usize,
    /// Of each round.
    pub steps: usize,
    /// How many tiles this block takes, which is at least one.
    pub rounds: Scalar<'k>,
    pub has_one_round: bool,
    /// Whether the operands' rows are aligned enough for TMA. If not, the loader's lanes move them.
    pub is_by_tma: bool,
    /// Among the blocks that work together.
    pub rank: Scalar<'k>,
    pub left: Matrix<'k, T>,
    pub right: Matrix<'k, T>,
    pub result: Matrix<'k, U>,
    /// For the result's rows and columns.
    scales: Option<[Ref<'k, f32>; 2]>,
    order: Order<'k>,
}

/// Blocks walk down the columns of a band of `group` rows of tiles, and then move to the next band.
/// Those that run at the same time then read the same few rows of `left` and columns of `right`.
#[derive(Clone, Copy)]
struct Order<'k> {
    items: usize,
    splits: usize,
    /// Of tiles, each for the blocks that work together.
    rows: usize,
    columns: usize,
    group: usize,
    first: Scalar<'k>,
    stride: usize,
}

/// What a block does in one round.
#[derive(Clone, Copy)]
pub(super) struct Work<'k> {
    pub item: Scalar<'k>,
    /// Of the block's own tile.
    pub row: Scalar<'k>,
    pub column: Scalar<'k>,
    split: Scalar<'k>,
    /// Along the whole of K.
    pub first_step: Scalar<'k>,
}

impl<'k, T: Element, U: Element> Product<'k, T, U> {
    /// Declares the parameters and sets the grid. `None` if there is nothing to multiply.
    pub fn new(k: &'k Builder, matmul: &Matmul) -> Option<Self> {
        let ([m, n, depth], batch) = (matmul.size, &matmul.batch[..]);
        let items = product(batch);
        let factor = |name, [rows, columns]: [usize; 2], is_transposed| {
            let shape = if is_transposed { [columns, rows] } else { [rows, columns] };
            let array = k.input::<T>(name, [batch, &shape].concat());
            move || Matrix { array: array.reshape([items, shape[0], shape[1]]), is_transposed }
        };
        let a = factor("a", [m, depth], matmul.transposed[0]);
        let b = factor("b", [depth, n], matmul.transposed[1]);
        let scales = matmul.is_scaled().then(|| {
            [("a_scales", m), ("b_scales", n)]
                .map(|(name, size)| (k.input(name, [batch, &[size]].concat()), size))
        });
        let c = k.output("c", [batch, &[m, n]].concat());
        if m == 0 || n == 0 || items == 0 {
            return None;
        }
        let c = c.reshape([items, m, n]);
        if depth == 0 {
            let tile = [1, 8, 256];
            c.tile(tile, &own_tile(k, &c.shape(), &tile)[..])
                .store(k.constant(0.0_f32).cast::<U>());
            return None;
        }
        let (a, b, c) = (a(), b(), Matrix::new(c));
        let scales = scales.map(|all| all.map(|(array, size)| array.reshape([items, size])));
        let (left, right, result) = match matmul.is_swapped() {
            true => (b.transposed(), a.transposed(), c.transposed()),
            false => (a, b, c),
        };

        let footprint @ Footprint { blocks, stage, .. } = matmul.footprint();
        let ([m, n, _], [_, width, span]) =
            (matmul.oriented(matmul.size), matmul.oriented(matmul.tile));
        // The last of uneven splits ends in steps of zeros.
        let [splits, steps] = runs(depth.div_ceil(span), matmul.split_count());
        let (rows, columns) = (m.div_ceil(blocks * stage[0]), n.div_ceil(width));
        let tiles = product(&[items, splits, rows, columns]);
        let stride = (matmul.blocks / blocks).clamp(1, tiles);
        let [block] = k.grid([stride * blocks]);
        let (first, group) = (block / blocks, matmul.group.min(rows));
        Some(Product {
            k,
            footprint,
            stages: matmul.stage_count(),
            depth: span,
            steps,
            rounds: ((tiles - 1).to_tile(k) - first) / stride + 1,
            has_one_round: tiles == stride,
            is_by_tma: matmul.is_by_tma(),
            rank: match matmul.core() {
                Core::MmaSync => k.constant(0),
                _ => k.cluster([blocks]).rank(),
            },
            left,
            right,
            result,
            scales: scales.map(|scales| result.stored(scales)),
            order: Order { items, splits, rows, columns, group, first, stride },
        })
    }

    #[track_caller]
    pub fn each_round(self, body: impl FnOnce(Scalar<'k>)) {
        let rounds = self.k.constant(0)..self.rounds;
        repeat(self.k, rounds, self.has_one_round, (), |round, ()| body(round));
    }

    pub fn work(self, round: Scalar<'k>) -> Work<'k> {
        let Order { items, splits, rows, columns, group, first, stride } = self.order;
        let tiles = rows.saturating_mul(columns);
        // The `min` changes nothing, but proves that no position is negative, as TMA needs.
        let index = (round * stride + first).min(product(&[items, splits, tiles]) - 1);
        let (tile, outer) = if items == 1 && splits == 1 {
            (index, self.k.constant(0))
        } else {
            (index % tiles, index / tiles)
        };
        let band = group.saturating_mul(columns);
        let (first_row, within) = (tile / band * group, tile % band);
        let height = (rows - first_row).min(group);
        Work {
            item: outer / splits,
            row: (first_row + within % height) * self.footprint.blocks + self.rank,
            column: within / height,
            split: outer % splits,
            first_step: outer % splits * self.steps,
        }
    }

    /// Tensor cores keep few bits of a sum of 8-bit floats, so they get only one step's.
    pub fn waits_for_each_step(self) -> bool {
        self.scales.is_some()
    }

    /// Starts `sum += left × right`, for operands in shared memory.
    pub fn multiply(self, sum: Accumulator<'k, f32>, left: Matrix<'k, T>, right: Matrix<'k, T>) {
        if !self.waits_for_each_step() {
            return sum.mma(left.view(), right.view());
        }
        self.k.scope(|| {
            let part = self.k.accumulator::<f32>(self.footprint.sum);
            part.mma(left.view(), right.view());
            sum.store(part.load() + sum.load());
        });
    }

    /// The `sums` at a `position` that counts tiles of their shape, times any scales.
    pub fn scaled(
        self,
        sums: Tile<'k, f32>,
        work: Work<'k>,
        position: [Scalar<'k>; 2],
    ) -> Tile<'k, f32> {
        let (Some(scales), shape) = (self.scales, sums.shape()) else { return sums };
        let along = |axis: usize| {
            let own = scales[axis].at(work.item).tile([shape[axis]], [position[axis]]);
            own.load().broadcast(&shape, [axis])
        };
        sums * along(0) * along(1)
    }

    /// Workspace for sums that threads finish in parts of `shape`. `None` unless K is split.
    pub fn partials(self, shape: [usize; 2]) -> Option<Partials<'k, U>> {
        let (Product { k, result, footprint, .. }, order) = (self, self.order);
        (order.splits > 1).then(|| {
            let tile = [footprint.blocks * footprint.stage[0], self.width()];
            let counts =
                [0, 1].map(|axis| [order.rows, order.columns][axis] * (tile[axis] / shape[axis]));
            let whole = result.array.shape();
            // Whole sectors in each row keep the loads wide.
            let padded = [order.splits, order.items, whole[1], whole[2].next_multiple_of(8)];
            let sums = k.workspace("partial_sums", padded);
            Partials {
                k,
                sums: Matrix { array: sums, is_transposed: result.is_transposed },
                finishers: Finishers::new(
                    k,
                    product(&[order.items, counts[0], counts[1]]),
                    order.splits,
                ),
                result,
                shape,
                counts,
            }
        })
    }

    /// The columns of a tile.
    fn width(self) -> usize {
        let Footprint { stage, threads, sum, .. } = self.footprint;
        threads * sum[0] * sum[1] / stage[0]
    }
}

/// The sums of each split of K, which lie as the result does.
#[derive(Clone, Copy)]
pub(super) struct Partials<'k, U> {
    k: &'k Builder,
    sums: Matrix<'k, f32>,
    finishers: Finishers<'k>,
    result: Matrix<'k, U>,
    shape: [usize; 2],
    /// How many parts of that shape there are down and across.
    counts: [usize; 2],
}

impl<'k, U: Element> Partials<'k, U> {
    /// The loads that the last thread has in flight, in elements.
    const IN_FLIGHT: usize = 8192;

    /// Hands in one split's sums for the part at `position`. The last to do so writes the result.
    pub fn add(self, sums: Tile<'k, f32>, work: Work<'k>, position: [Scalar<'k>; 2]) {
        let Partials { k, shape, counts, .. } = self;
        let part = |split: Scalar<'k>| self.sums.at(split).at(work.item).tile(shape, position);
        part(work.split).view().store(sums);

        let (splits, [rows, columns]) = (self.sums.array.shape()[0], self.sums.stored(shape));
        let height = (Self::IN_FLIGHT / splits / columns).max(8).ilog2().min(rows.trailing_zeros());
        let band = [1 << height, columns];
        let write_band = |index: Scalar<'k>| {
            let load =
                |split: usize| part(split.to_tile(k)).stored_tile(band, (index, 0)).array.load();
            let total = (1..splits).fold(load(0), |total, split| total + load(split));
            let target = self.result.at(work.item).tile(shape, position);
            target.stored_tile(band, (index, 0)).array.store(total.cast::<U>());
        };
        let index = (work.item * counts[0] + position[0]) * counts[1] + position[1];
        self.finishers.when_last(index, || k.for_each(0..rows / band[0], write_band));
    }
}
