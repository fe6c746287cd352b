//! Blackwell: one warp loads, one issues MMAs into tensor memory, and a thread writes the results out.
//!
//! Tensor memory holds two tiles, so that one is written out while the next is summed. A tile of 256
//! rows is for a pair of blocks. Each loads half of both operands, and the first issues the MMAs.
//! Operands that TMA can't copy get a whole thread as their loader.

use super::Footprint;
use super::product::{Product, Work};
use crate::library::matrix::Matrix;
use crate::library::queue::Queue;
use crate::library::staging::{self, Staging};
use crate::{Barrier, CopyInOptions, Element, MmaOptions, Scalar, Tile, Tmem};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("tcgen05.rs"));

/// Of tensor memory.
const ROWS: usize = 128;
/// Tiles in tensor memory.
const BUFFERS: usize = 2;

/// Whether tensor memory can hold two such tiles.
pub(super) fn takes([rows, columns, _]: [usize; 3]) -> bool {
    columns <= 256 && (rows == ROWS || rows == 2 * ROWS && columns.is_multiple_of(16))
}

pub(super) fn footprint([rows, columns, _]: [usize; 3]) -> Footprint {
    let (blocks, sum) = (rows / ROWS, [ROWS, columns]);
    let (stage, staging) = ([ROWS, columns / blocks], staging::elements(1, sum));
    Footprint { blocks, stage, threads: 1, sum, staging, most_stages: 8 }
}

pub(super) fn trace<T: Element, U: Element>(product: Product<'_, T, U>) {
    let Product { k, footprint, stages, depth, result, .. } = product;
    let Footprint { blocks, stage, sum, .. } = footprint;
    let roles = Roles {
        product,
        lefts: product.left.in_smem(k, &[stages], [ROWS, depth]),
        rights: product.right.in_smem(k, &[stages], [depth, stage[1]]),
        sums: k.tmem([ROWS, BUFFERS * sum[1].next_multiple_of(32)]),
        operands: Queue::new(k, stages, 2, 1),
        results: Queue::new(k, BUFFERS, 1, blocks),
    };
    if !product.is_by_tma {
        k.warpgroup("load", || roles.load());
    }
    k.warpgroup("issue", || {
        k.warp_map(|warp| {
            if product.is_by_tma {
                k.when(warp.eq(0), || roles.load());
            }
            k.when(warp.eq(1) & product.rank.eq(0), || roles.multiply());
        });
    });

    // Each piece of a split sum has its own last block, so those pieces are wider.
    let width = 1 << sum[1].trailing_zeros().min(7);
    if let Some(partials) = product.partials([ROWS, width]) {
        return k.warpgroup("write", || {
            roles.write(width, |sums, work, _, position| partials.add(sums, work, position));
        });
    }
    let staging = Staging::new(k, result, 1, sum).of(k.constant(0));
    k.warpgroup("write", || {
        roles.write(staging.piece[1], |sums, work, turn, _| {
            staging.send(
                sums.cast(),
                turn,
                result.at(work.item).tile(sum, [work.row, work.column]),
            );
        });
    });
}

/// What the three roles share.
#[derive(Clone, Copy)]
struct Roles<'k, T, U> {
    product: Product<'k, T, U>,
    lefts: Matrix<'k, T>,
    rights: Matrix<'k, T>,
    sums: Tmem<'k, f32>,
    /// From the loader to the MMAs.
    operands: Queue<'k>,
    /// From the MMAs to the writers.
    results: Queue<'k>,
}

impl<'k, T: Element, U: Element> Roles<'k, T, U> {
    fn load(self) {
        let Roles { product, lefts, rights, operands, .. } = self;
        let Product { k, footprint, depth, steps, rounds, .. } = product;
        let Footprint { blocks, sum: [_, columns], .. } = footprint;
        let [across_rows, across_columns] =
            [product.left.stored([0, 1])[0], product.right.stored([0, 1])[1]]
                .map(|axis| CopyInOptions::new().partition(axis, [0]));
        product.each_round(|round| {
            let work = product.work(round);
            let row = work.row / blocks;
            k.for_each(0..steps, |step| {
                let (slot, step) = (operands.acquire(round * steps + step), work.first_step + step);
                let left = product.left.at(work.item).tile([blocks * ROWS, depth], [row, step]);
                let right = product.right.at(work.item).tile([depth, columns], [step, work.column]);
                let full = operands.full.at(slot);
                k.copy_async_with(left.array, lefts.at(slot).array, full, across_rows);
                k.copy_async_with(right.array, rights.at(slot).array, full, across_columns);
            });
        });
        operands.drain(rounds * steps);
    }

    fn multiply(self) {
        let Roles { product, lefts, rights, operands, results, .. } = self;
        let Product { k, footprint, steps, rounds, .. } = product;
        let (options, commit): (_, fn(Barrier<'k>)) = match footprint.blocks {
            1 => (MmaOptions::new(), |barrier| barrier.commit_mma()),
            _ => (MmaOptions::new().paired(), |barrier| barrier.commit_mma_paired()),
        };
        product.each_round(|round| {
            let buffer = results.acquire(round);
            let sum = self.sums.columns(footprint.sum[1], self.first_column(buffer));
            k.for_each(0..steps, |step| {
                let turn = round * steps + step;
                let (slot, options) = (operands.wait(turn), options.accumulate(step.gt(0)));
                sum.mma_with(lefts.at(slot).view(), rights.at(slot).view(), options);
                commit(operands.empty(turn));
            });
            commit(results.full.at(buffer));
        });
        results.drain(rounds);
    }

    /// Calls `send` with each `width` columns of sums, their round and piece, and their position.
    fn write(
        self,
        width: usize,
        send: impl FnOnce(Tile<'k, f32>, Work<'k>, [Scalar<'k>; 2], [Scalar<'k>; 2]),
    ) {
        let Roles { product, results, .. } = self;
        let (k, pieces) = (product.k, product.footprint.sum[1] / width);
        product.each_round(|round| {
            let (work, buffer) = (product.work(round), results.wait(round));
            k.for_each(0..pieces, |piece| {
                let sum = self.sums.columns(width, self.first_column(buffer) + piece * width);
                let position = [work.row, work.column * pieces + piece];
                send(product.scaled(sum.load(), work, position), work, [round, piece], position);
            });
            results.empty(round).arrive_on(0);
        });
    }

    fn first_column(self, buffer: Scalar<'k>) -> Scalar<'k> {
        buffer * (self.sums.shape()[1] / BUFFERS)
    }
}
