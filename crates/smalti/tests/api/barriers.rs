//! Barriers, rings, pipelines and roles.

use crate::support::{compile, counting, pedantic, run};
use smalti::{DType, Kernel, Kind, Tensor};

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
    assert_eq!(run(&kernel, &[counting(DType::I32, &[12, 128])]), expected);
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
        assert_eq!(
            run(kernel, &inputs),
            (0..columns).map(column).collect::<Vec<_>>(),
            "{steps} steps"
        );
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
fn bytes_from_a_fallback_copy_are_visible_to_another_thread() {
    let kernel = Kernel::build("bytes", |k| {
        let (x, y) = (k.input::<f32>("x", [3, 33]), k.output::<f32>("y", [3, 33]));
        let (buffer, landed) = (k.smem::<f32>([3, 33]), k.barrier(1));
        k.warpgroup("load", || {
            landed.arrive_expect_tx(buffer.bytes());
            k.copy_async_tx(x, buffer, landed);
        });
        k.warpgroup("store", || {
            landed.wait();
            y.store(buffer.load());
        });
    })
    .unwrap();
    let x = counting(DType::F32, &[3, 33]);
    assert_eq!(run(&kernel, std::slice::from_ref(&x)), x.to_f64());
}

#[test]
fn scopes_of_one_thread_share_their_space_and_roles_do_not() {
    let build = |roles: bool| {
        Kernel::build("scopes", |k| {
            let (x, y) = (k.input::<f32>("x", [2, 1024]), k.output::<f32>("y", [2, 1024]));
            for row in 0..2 {
                let work = || {
                    let (buffer, landed) = (k.smem::<f32>([1024]), k.barrier(1));
                    k.copy_async(x.at(row), buffer, landed);
                    landed.wait();
                    buffer.store(buffer.load() + 1.0);
                    y.at(row).store(buffer.load());
                };
                if roles { k.warpgroup("row", work) } else { k.scope(work) }
            }
        })
        .unwrap()
    };
    for (roles, bytes) in [(false, 4096 + 16), (true, 8192 + 16)] {
        assert_eq!(compile(&build(roles)).shared_bytes(), bytes);
        assert_eq!(
            run(&build(roles), &[counting(DType::F32, &[2, 1024])]),
            (1..=2048).map(f64::from).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_fault_names_its_kind_and_the_rust_line() {
    let fault = |wait: bool, commit: bool, arrivals: usize| {
        let kernel = Kernel::build("faulty", |k| {
            let (x, y) = (k.input::<f32>("x", [128]), k.output::<f32>("y", [128]));
            let (buffer, landed) = (k.smem::<f32>([128]), k.barrier(arrivals));
            k.copy_async(x, buffer, landed);
            k.when(wait, || landed.wait());
            buffer.store(buffer.load() * 2.0);
            k.when(commit, || k.commit_smem());
            k.copy_out(buffer, y);
        });
        pedantic(0).run(&compile(&kernel.unwrap()), &[&counting(DType::F32, &[128])]).unwrap_err()
    };
    let cases = [
        (fault(false, true, 1), Kind::Race, "buffer.load()"),
        (fault(true, false, 1), Kind::Race, "k.copy_out(buffer, y)"),
        (fault(true, false, 1), Kind::Race, "help: put a `commit_smem`"),
        (fault(true, true, 2), Kind::Deadlock, "landed.wait()"),
    ];
    for (error, kind, line) in cases {
        assert_eq!(error.code().kind(), kind, "{error}");
        assert!(error.diagnostics()[0].span().unwrap().file().ends_with("barriers.rs"), "{error}");
        assert!(error.to_string().contains(line), "{error}");
    }
}
