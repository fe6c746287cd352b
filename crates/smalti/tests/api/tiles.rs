//! Reductions and other rearrangements, against answers worked out in plain Rust.

use crate::support::{compile, counting, run};
use smalti::{Builder, DType, Kernel, Tensor, Tile, f16};

/// Applies `body` to `counting(F32, shape)`. Gives the result, and whether it took shared memory.
fn apply(
    shape: &[usize],
    body: impl for<'k> FnOnce(&'k Builder, Tile<'k, f32>) -> Tile<'k, f32>,
) -> (Vec<f64>, bool) {
    let kernel = Kernel::build("tiles", |k| {
        let result = body(k, k.input("x", shape).load());
        k.output::<f32>("y", result.shape()).store(result);
    })
    .unwrap();
    (run(&kernel, &[counting(DType::F32, shape)]), compile(&kernel).shared_bytes() > 0)
}

fn values(count: usize, at: impl Fn(usize) -> usize) -> Vec<f64> {
    (0..count).map(|index| at(index) as f64).collect()
}

#[test]
fn sums_over_any_axes() {
    assert_eq!(apply(&[7, 100], |_, x| x.reduce_add([0, 1])).0, [699.0 * 350.0]);
    // Padding holds zeros, which would win.
    assert_eq!(apply(&[5], |_, x| (-x - 1.0).reduce_max([0])).0, [-1.0]);
    assert_eq!(apply(&[5], |_, x| (x + 1.0).reduce_mul([0])).0, [120.0]);
}

#[test]
fn half_floats_are_summed_in_f32() {
    let kernel = Kernel::build("sum", |k| {
        k.output::<f16>("y", []).store(k.splat::<f16>([60_000], 1.0).reduce_add([0]))
    });
    assert_eq!(run(&kernel.unwrap(), &[]), [60_000.0]);
}

#[test]
fn only_elements_that_change_lanes_go_through_shared_memory() {
    assert_eq!(
        apply(&[64, 64], |_, x| x.slice([32, 64], [32, 0])),
        (values(2048, |at| at + 2048), false)
    );
    assert_eq!(
        apply(&[32, 64], |k, x| k.concat(&[x, x], 0)),
        (values(4096, |at| at % 2048), false)
    );
    assert_eq!(apply(&[32, 64], |_, x| x.reshape([2048])), (values(2048, |at| at), false));
    assert_eq!(
        apply(&[64], |_, x| x.broadcast([32, 64], [1])),
        (values(2048, |at| at % 64), false)
    );
    assert_eq!(
        apply(&[32, 64], |_, x| x.transpose([1, 0])),
        (values(2048, |at| at % 32 * 64 + at / 32), true)
    );
}

#[test]
fn a_softmax_of_fragments_stays_in_registers() {
    let (result, converts) = apply(&[64, 32], |k, x| {
        let sum = k.accumulator::<f32>([64, 32]);
        sum.store(x);
        sum.load().reduce_max([1]).broadcast([64, 32], [0]) - sum.load()
    });
    assert_eq!((result, converts), (values(2048, |at| 31 - at % 32), false));
}

#[test]
fn threads_have_scratch_space_of_their_own() {
    let kernel = Kernel::build("threads", |k| {
        let (x, y, thread) =
            (k.input::<i32>("x", [3, 1024]), k.output::<i32>("y", [3]), k.threads(3));
        y.at(thread).store(x.at(thread).load().reduce_min([0]));
    });
    assert_eq!(run(&kernel.unwrap(), &[counting(DType::I32, &[3, 1024])]), [0.0, 1024.0, 2048.0]);
}

#[test]
fn a_tile_operand_is_not_overwritten_while_its_mma_runs() {
    let kernel = Kernel::build("registers", |k| {
        let (a, b, sum) = (
            k.input::<f16>("a", [3, 64, 16]),
            k.smem::<f16>([16, 8]),
            k.accumulator::<f32>([64, 8]),
        );
        b.store(1.0);
        k.commit_smem();
        k.for_each(0..3, |step| sum.mma(a.at(step).load(), b));
        k.output::<f32>("c", [64, 8]).store(sum.load());
    });
    let a = Tensor::from_f64(DType::F16, &[3, 64, 16], &values(3072, |at| at / 16)).unwrap();
    assert_eq!(run(&kernel.unwrap(), &[a]), values(512, |at| 16 * (3 * (at / 8) + 192)));
}
