//! Hopper: a loader thread keeps a ring of stages full while one or two others multiply.
//!
//! Each keeps a finished tile in registers, and writes a piece of it during each of its next tile's
//! first steps. In a pair of blocks, each loader fetches half of every stage of `right` for both.

use super::product::Product;
use super::{Footprint, Matmul};
use crate::library::matrix::Matrix;
use crate::library::queue::Queue;
use crate::library::staging::{self, Staging};
use crate::{Accumulator, CopyInOptions, Element, Operand, Scalar, Tile};
use std::ops::Range;

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("wgmma.rs"));

/// The most elements of a thread's tile that leave it the registers to keep the one before.
const MOST_OVERLAPPED: usize = 128 * 128;

pub(super) fn footprint(matmul: &Matmul, [rows, columns, _]: [usize; 3]) -> Footprint {
    let threads = if rows.is_multiple_of(128) { matmul.threads } else { 1 };
    let sum = [rows / threads, columns];
    let (stage, staging) = ([rows, columns], staging::elements(threads, sum));
    Footprint { blocks: matmul.cluster, stage, threads, sum, staging, most_stages: 8 }
}

pub(super) fn trace<T: Element, U: Element>(product: Product<'_, T, U>) {
    let Product { k, footprint, stages, depth, .. } = product;
    let Footprint { blocks, stage: [rows, columns], threads, sum, .. } = footprint;
    let roles = Roles {
        product,
        lefts: product.left.in_smem(k, &[stages], [rows, depth]),
        rights: product.right.in_smem(k, &[stages], [depth, columns]),
        ring: Queue::shared(k, stages, 2, threads, blocks),
    };
    let sums = sum[0] * sum[1] * if product.waits_for_each_step() { 2 } else { 1 };
    let [of_loader, of_others] = match product.is_by_tma || sums > MOST_OVERLAPPED {
        true => [40, 232],
        false => [104, 200],
    };
    k.warpgroup("load", || {
        k.set_registers(of_loader);
        roles.load();
    });
    let Some(partials) = product.partials(sum) else {
        let staging = Staging::new(k, product.result, threads, sum);
        return k.warpgroups("multiply", threads, |thread| {
            k.set_registers(of_others);
            roles.multiply(thread, staging.of(thread));
        });
    };
    k.warpgroups("multiply", threads, |thread| {
        k.set_registers(of_others);
        product.each_round(|round| {
            let sums = roles.whole_sum(thread, round);
            partials.add(sums, product.work(round), roles.position(thread, round));
        });
    });
}

/// What the two roles share.
#[derive(Clone, Copy)]
struct Roles<'k, T, U> {
    product: Product<'k, T, U>,
    lefts: Matrix<'k, T>,
    rights: Matrix<'k, T>,
    ring: Queue<'k>,
}

impl<'k, T: Element, U: Element> Roles<'k, T, U> {
    fn load(self) {
        let Roles { product, lefts, rights, ring } = self;
        let Product { k, footprint, depth, steps, rounds, .. } = product;
        let [rows, columns] = footprint.stage;
        product.each_round(|round| {
            let work = product.work(round);
            k.for_each(0..steps, |step| {
                let (slot, step) = (ring.acquire(round * steps + step), work.first_step + step);
                let left = product.left.at(work.item).tile([rows, depth], [work.row, step]);
                let right = product.right.at(work.item).tile([depth, columns], [step, work.column]);
                let (full, shared) = (ring.full.at(slot), CopyInOptions::new().multicast([0]));
                k.copy_async(left.array, lefts.at(slot).array, full);
                k.copy_async_with(right.array, rights.at(slot).array, full, shared);
            });
        });
        ring.drain(rounds * steps);
    }

    fn multiply(self, thread: Scalar<'k>, staging: Staging<'k, U>) {
        let product @ Product { k, steps, rounds, result, .. } = self.product;
        let (shape, pieces) = (product.footprint.sum, staging.pieces);
        let target =
            |round| result.at(product.work(round).item).tile(shape, self.position(thread, round));
        // Copies that TMA can't do need the registers.
        let is_by_tma = product.is_by_tma && result.array.shape()[2].is_multiple_of(8);
        if product.has_one_round || shape[0] * shape[1] > MOST_OVERLAPPED || !is_by_tma {
            return product.each_round(|round| {
                staging.send_all(self.whole_sum(thread, round).cast(), round, target(round));
            });
        }
        let nothing = k.splat::<f32>(shape, 0.0).cast();
        let last = k.fold(k.constant(0)..rounds, nothing, |round, earlier| {
            let sum = k.accumulator::<f32>(shape);
            // One step comes before each piece, and the others after the last.
            k.for_each(0..pieces + 1, |piece| {
                let end = piece.lt(pieces).select(piece + 1, steps).min(steps);
                self.add(sum, thread, round, piece..end);
                k.when(piece.lt(pieces) & round.gt(0), || {
                    staging.send_from(earlier, [round - 1, piece], target(round - 1));
                });
            });
            self.finish(sum, thread, round).cast()
        });
        staging.send_all(last, rounds - 1, target(rounds - 1));
    }

    /// Where a thread's sums lie, in tiles of their own shape.
    fn position(self, thread: Scalar<'k>, round: Scalar<'k>) -> [Scalar<'k>; 2] {
        let work = self.product.work(round);
        [work.row * self.product.footprint.threads + thread, work.column]
    }

    fn whole_sum(self, thread: Scalar<'k>, round: Scalar<'k>) -> Tile<'k, f32> {
        let Product { k, footprint, steps, .. } = self.product;
        let sum = k.accumulator::<f32>(footprint.sum);
        self.add(sum, thread, round, k.constant(0)..steps.to_tile(k));
        self.finish(sum, thread, round)
    }

    /// Starts a thread's MMAs for some of a round's steps, and leaves the last in flight.
    fn add(
        self,
        sum: Accumulator<'k, f32>,
        thread: Scalar<'k>,
        round: Scalar<'k>,
        steps: Range<Scalar<'k>>,
    ) {
        let Roles { product, lefts, rights, ring } = self;
        let (k, own_rows) = (product.k, [product.footprint.sum[0], product.depth]);
        k.for_each(steps, |step| {
            let turn = round * product.steps + step;
            let release = |pending| {
                if !product.waits_for_each_step() {
                    k.wait_mma(pending);
                    k.when(step.gt(0), || self.release(turn - 1));
                }
            };
            // One MMA stays in flight while the next stage is awaited, if there is another.
            let has_another = ring.slots > 1;
            if !has_another {
                release(0);
            }
            let slot = ring.wait(turn);
            let left = lefts.at(slot).tile(own_rows, [thread, k.constant(0)]);
            product.multiply(sum, left, rights.at(slot));
            if has_another {
                release(1);
            }
            if product.waits_for_each_step() {
                self.release(turn);
            }
        });
    }

    fn finish(
        self,
        sum: Accumulator<'k, f32>,
        thread: Scalar<'k>,
        round: Scalar<'k>,
    ) -> Tile<'k, f32> {
        let sums = sum.load();
        if !self.product.waits_for_each_step() {
            self.release((round + 1) * self.product.steps - 1);
        }
        self.product.scaled(sums, self.product.work(round), self.position(thread, round))
    }

    /// Both loaders of a pair write to the stage, so both hear of it.
    fn release(self, turn: Scalar<'k>) {
        self.ring.empty(turn).arrive();
        if self.product.footprint.blocks > 1 {
            self.ring.empty(turn).arrive_on(1 - self.product.rank);
        }
    }
}
