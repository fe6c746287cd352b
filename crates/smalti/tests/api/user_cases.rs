//! Kinds of kernel that people have seen other compilers get wrong, on every target.

use crate::checked::{assert_same, matrix, outputs_on, parse};
use crate::support::{agree, compile, counting};
use rayon::prelude::*;
use smalti::{DType, Kernel, Target, Tensor};

/// Checks the first output.
fn everywhere(kernel: &Kernel, inputs: &[Tensor], want: &[f64]) {
    Target::ALL
        .par_iter()
        .for_each(|&target| assert_same(&outputs_on(target, kernel, inputs)[0], want, kernel));
}

fn values(count: usize, at: impl Fn(usize) -> usize) -> Vec<f64> {
    (0..count).map(|index| at(index) as f64).collect()
}

#[test]
fn short_vectors_add() {
    for size in [8, 100] {
        let kernel = Kernel::build("add", |k| {
            let [x, y] = ["x", "y"].map(|name| k.input::<f32>(name, [size]).load());
            k.output::<f32>("z", [size]).store(x + y);
        });
        let y = Tensor::from_f64(DType::F32, &[size], &values(size, |at| 1000 * at)).unwrap();
        everywhere(
            &kernel.unwrap(),
            &[counting(DType::F32, &[size]), y],
            &values(size, |at| 1001 * at),
        );
    }
}

/// Copies a part of `x` into shared memory of this layout. The part starts at `at`, which is read at
/// run time and is known only to be a multiple of `unit` along the rows.
fn stages(shape: [usize; 2], size: [usize; 2], at: [usize; 2], unit: usize, layout: &str) {
    let kernel = parse(&format!(
        "kernel stage(in x: u16{shape:?}, in at: i32[2], out y: u16{size:?}) {{
           %row = load %at[0]
           %units = load %at[1]
           %column = mul %units, {unit}
           %buffer = smem u16{size:?} layout ({layout})
           %landed = barrier
           copy_async %x[%row +: {}, %column +: {}], %buffer, %landed
           wait %landed
           copy_out %buffer, %y
         }}",
        size[0], size[1]
    ));
    let x = Tensor::from_f64(DType::U16, &shape, &values(shape[0] * shape[1], |at| at)).unwrap();
    let start = Tensor::from_slice(&[2], &[at[0] as i32, (at[1] / unit) as i32]).unwrap();
    let want = matrix(size, |row, column| ((at[0] + row) * shape[1] + at[1] + column) as f64);
    everywhere(&kernel, &[x, start], &want);
    assert_eq!(compile(&kernel).fallbacks().is_empty(), unit.is_multiple_of(8), "{kernel}");
}

#[test]
fn a_tile_lands_in_swizzled_memory_from_any_offset() {
    for (column, unit) in [(19, 1), (38, 2), (72, 8)] {
        stages([256, 256], [128, 128], [37, column], unit, "tile [8, 64], swizzle 128");
    }
}

#[test]
fn part_of_an_array_lands_in_tiled_memory() {
    for layout in ["tile [8, 64]", "tile [64, 64], swizzle 128"] {
        stages([256, 256], [64, 256], [64, 0], 256, layout);
    }
}

#[test]
fn rows_of_48_take_a_32_byte_swizzle() {
    stages([100, 48], [64, 48], [20, 0], 48, "tile [8, 16], swizzle 32");
}

#[test]
fn the_tail_of_a_large_block_is_masked() {
    let head = "kernel tail(in x: i16[50000], out y: i16[50000]) grid [2] {
          %block = block_index 0
          %start = mul %block, 32768";
    let by_loads = "%tile = load %x[%start +: 32768]
          store %y[%start +: 32768], %tile";
    let by_copies = "%buffer = smem i16[32768]
          %landed = barrier
          copy_async %x[%start +: 32768], %buffer, %landed
          wait %landed
          copy_out %buffer, %y[%start +: 32768]";
    // The simulator refuses any access past a buffer's end.
    let x = counting(DType::I16, &[50_000]);
    for body in [by_loads, by_copies] {
        everywhere(&parse(&format!("{head}\n{body}\n}}")), std::slice::from_ref(&x), &x.to_f64());
    }
}

#[test]
fn barriers_waited_on_at_different_rates_keep_their_own_phases() {
    let kernel = Kernel::build("rates", |k| {
        let (x, y) = (k.input::<i32>("x", [12, 128]), k.output::<i32>("y", [128]));
        let (buffers, landed) = (k.smem::<i32>([3, 128]), k.barriers(3, 1));
        let sum = k.fold(0..12, k.splat([128], 0), |step, mut sum| {
            for rate in 1..=3 {
                let fetch = || {
                    k.copy_async(x.at(step), buffers.at(rate - 1), landed.at(rate - 1));
                    landed.at(rate - 1).wait();
                    let row = buffers.at(rate - 1).load();
                    k.commit_smem();
                    sum + row
                };
                sum = k.if_else((step % rate).eq(0), fetch, || sum);
            }
            sum
        });
        y.store(sum);
    })
    .unwrap();
    let rows = || (1..=3).flat_map(|rate| (0..12).step_by(rate));
    let expected: Vec<_> =
        (0..128).map(|column| rows().map(|row| (row * 128 + column) as f64).sum::<f64>()).collect();
    everywhere(&kernel, &[counting(DType::I32, &[12, 128])], &expected);
}

/// The sum of the first `steps` rows, where `steps` is known only at run time.
fn sums_rows(kernel: &Kernel, columns: usize) {
    for steps in [0, 1, 2, 3, 7] {
        let inputs = [
            counting(DType::I32, &[8, columns]),
            Tensor::from_slice(&[], &[steps as i32]).unwrap(),
        ];
        let column =
            |column| (0..steps).fold(0.0, |sum, row| sum + (row * columns + column) as f64);
        for &target in Target::ALL {
            let outputs = agree(&kernel.compile(target).unwrap(), &inputs)
                .unwrap_or_else(|failure| panic!("{steps} steps on {target}: {failure}"));
            assert_same(
                &outputs[0].to_f64(),
                &(0..columns).map(column).collect::<Vec<_>>(),
                kernel,
            );
        }
    }
}

#[test]
fn a_ring_finishes_after_any_number_of_steps() {
    // Rows of 101 need the fallback.
    for columns in [100, 101] {
        let kernel = Kernel::build("ring", |k| {
            let (x, steps) =
                (k.input::<i32>("x", [8, columns]), k.input::<i32>("steps", []).load());
            let (y, buffer, ring) =
                (k.output::<i32>("y", [columns]), k.smem::<i32>([2, columns]), k.ring(2, 1, 1));
            k.warpgroup("load", || {
                k.for_each(k.constant(0)..steps, |step| {
                    let slot = ring.acquire(step);
                    k.copy_async(x.at(step), buffer.at(slot), slot.full);
                });
                ring.drain(steps);
            });
            k.warpgroup("add", || {
                y.store(k.fold(k.constant(0)..steps, k.splat([columns], 0), |step, sum| {
                    let row = buffer.at(ring.wait(step)).load();
                    k.commit_smem();
                    ring.release(step);
                    sum + row
                }));
            });
        })
        .unwrap();
        assert_eq!(compile(&kernel).fallbacks().len(), columns - 100);
        sums_rows(&kernel, columns);
    }
}

#[test]
fn a_pipeline_finishes_after_any_number_of_steps() {
    for (stages, lag) in [(1, 0), (3, 0), (3, 2)] {
        let kernel = Kernel::build("pipeline", |k| {
            let (x, steps) = (k.input::<i32>("x", [8, 64]), k.input::<i32>("steps", []).load());
            let (y, buffer) = (k.output::<i32>("y", [64]), k.smem::<i32>([stages, 64]));
            y.store(0);
            k.pipeline(stages, 1).lag(lag).run(
                steps,
                |step, slot| k.copy_async(x.at(step), buffer.at(slot), slot.full),
                |_, slot| y.store(y.load() + buffer.at(slot).load()),
            );
        })
        .unwrap();
        sums_rows(&kernel, 64);
    }
}

#[test]
fn offsets_past_four_gibibytes_do_not_wrap() {
    let shape = [3, 1 << 15, (1 << 16) + 16];
    let kernel = Kernel::build("far", |k| {
        let (x, y) = (k.input::<u8>("x", shape), k.output::<u8>("y", [2, 16]));
        let [i] = k.grid([1]);
        let row =
            x.at(k.input::<i32>("plane", []).load()).at(i + shape[1] - 1).slice([16], [1 << 16]);
        y.at(0).store(row.load());
        let (buffer, landed) = (k.smem::<u8>([16]), k.barrier(1));
        k.copy_async(row, buffer, landed);
        landed.wait();
        y.at(1).store(buffer.load());
    })
    .unwrap();
    // Untouched pages of a zeroed allocation cost nothing, so this goes round `Tensor`, which copies.
    let mut x = vec![0; shape.iter().product()];
    let end = x.len();
    x[end - 16..].fill(7);
    for &target in Target::ALL {
        let (mut y, compiled) = ([0; 32], kernel.compile(target).unwrap());
        let module = smalti_sim::Module::parse(&smalti_diag::Source::new(
            "far.ptx",
            compiled.ptx().to_owned(),
        ))
        .unwrap();
        let buffers: &mut [&mut [u8]] = &mut [&mut x, &mut y, &mut 2i32.to_le_bytes()];
        smalti_sim::run(
            &module,
            smalti::internal::launch_of(&compiled).unwrap(),
            buffers,
            &Default::default(),
        )
        .unwrap();
        assert_eq!(y, [7; 32], "on {target}");
    }
}

#[test]
fn a_middle_axis_is_summed() {
    let kernel = Kernel::build("middle", |k| {
        let sums = k.input::<f32>("x", [4, 128, 32]).load().reduce_add([1]);
        k.output::<f32>("y", [4, 32]).store(sums);
    });
    let want = values(128, |at| (0..128).map(|row| at / 32 * 4096 + row * 32 + at % 32).sum());
    everywhere(&kernel.unwrap(), &[counting(DType::F32, &[4, 128, 32])], &want);
}

#[test]
fn slices_may_be_unaligned_or_indexed_at_run_time() {
    let kernel = Kernel::build("slices", |k| {
        let (x, y) = (k.input::<f32>("x", [8]), k.output::<f32>("y", [8]));
        let tile = x.load();
        y.slice([3], [0]).store(tile.slice([3], [2]));
        y.slice([3], [3]).store(x.slice([3], [2]).load());
        y.at(6).store(k.fold(0..8, k.constant(0.0), |t, sum| sum + tile.at(t) * t.cast::<f32>()));
        y.at(7)
            .store(k.fold(0..8, k.constant(0.0), |t, sum| sum + x.at(t).load() * t.cast::<f32>()));
    });
    let want = [2.0, 3.0, 4.0, 2.0, 3.0, 4.0, 140.0, 140.0];
    everywhere(&kernel.unwrap(), &[counting(DType::F32, &[8])], &want);
}

#[test]
fn a_long_loop_stays_a_loop() {
    let sum_of = |steps: i32| {
        let kernel = Kernel::build("long", |k| {
            let sum = k.fold(0..steps, k.constant(0), |step, sum| sum + step);
            k.output::<i32>("y", []).store(sum);
        });
        kernel.unwrap()
    };
    everywhere(&sum_of(65_536), &[], &[65_535.0 * 32_768.0]);
    for &target in Target::ALL {
        let lines = |steps| sum_of(steps).compile(target).unwrap().ptx().lines().count();
        assert_eq!(lines(65_536), lines(16));
    }
}
