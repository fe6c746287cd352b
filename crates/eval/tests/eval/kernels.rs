//! Whole kernels, against answers worked out from the definitions or by plain Rust.

use crate::{evaluate, parse_text, simplified};
use smalti_eval::{Agreement, tolerance};
use smalti_tensor::{DType, Tolerance};

/// The last parameter's values, which simplifying must not change.
pub fn output(text: &str, inputs: &[&[f64]]) -> Vec<f64> {
    let kernel = parse_text(text).unwrap();
    let values = evaluate(&kernel, inputs).unwrap().pop().unwrap();
    assert_eq!(evaluate(&simplified(&kernel), inputs).unwrap().pop().unwrap(), values);
    values
}

/// The `smalti` block of the language reference that holds this kernel.
fn example(name: &str) -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/language.md");
    let reference = std::fs::read_to_string(path).unwrap();
    let mut blocks = reference.split("```smalti").map(|block| block.split("```").next().unwrap());
    blocks.find(|block| block.contains(&format!("kernel {name}("))).unwrap().to_owned()
}

pub fn small_integers(count: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.i8(-4..=4).into()).collect()
}

#[test]
fn the_reference_axpy_masks_its_last_tile() {
    let (x, y) = (small_integers(1000, 1), small_integers(1000, 2));
    let wanted: Vec<_> = x.iter().zip(&y).map(|(x, y)| 2.0 * x + y).collect();
    assert_eq!(output(&example("axpy"), &[&x, &y]), wanted);
}

#[test]
fn the_reference_sums_its_rows() {
    let x = small_integers(10 * 128, 3);
    let column = |j: usize| (0..10).map(|i| x[i * 128 + j]).sum::<f64>();
    assert_eq!(output(&example("sum_rows"), &[&x]), (0..128).map(column).collect::<Vec<_>>());
}

#[test]
fn the_reference_matmul_runs_a_producer_beside_a_consumer() {
    let (m, k, n) = (200, 328, 136);
    let (a, b) = (small_integers(m * k, 4), small_integers(k * n, 5));
    let element = |at: usize| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum::<f64>();
    assert_eq!(output(&example("matmul"), &[&a, &b]), (0..m * n).map(element).collect::<Vec<_>>());
}

#[test]
fn mma_adds_to_what_was_stored_and_reads_through_a_transpose() {
    let text = "kernel k(in a: bf16[2, 3], out c: f32[2, 2]) {
      %s = smem bf16[2, 3]
      %x = load %a
      store %s, %x
      commit_smem
      %t = transpose %s [1, 0]
      %acc = accumulator f32[2, 2]
      store %acc, 100
      mma %acc, %s, %t
      %sum = load %acc
      store %c, %sum
    }";
    assert_eq!(output(text, &[&[1., 2., 3., 4., 5., 6.]]), [114., 132., 132., 177.]);
}

#[test]
fn thousands_of_mmas_may_go_without_a_wait() {
    let text = "kernel k(out c: f32[1, 1]) {
      %s = smem f16[1, 1]
      store %s, 2
      commit_smem
      %acc = accumulator f32[1, 1]
      for %i = 0 to 5000 { mma %acc, %s, %s }
      %sum = load %acc
      store %c, %sum
    }";
    assert_eq!(output(text, &[]), [20_000.]);
}

#[test]
fn each_thread_and_each_iteration_gets_a_fresh_accumulator() {
    let text = "kernel k(out c: f32[2, 2, 1, 1]) threads 2 {
      %t = thread_index
      %s = smem f16[2, 1, 1]
      %both = barrier arrivals 2
      for %i = 0 to 2 {
        %acc = accumulator f32[1, 1]
        %n = add %t, 2
        %x = cast %n to f16
        store %s[%t], %x
        commit_smem
        mma %acc, %s[%t], %s[%t]
        arrive %both
        wait %both
        %sum = load %acc
        store %c[%t, %i], %sum
        // The end of the region waits for this one, so the next store is safe.
        mma %acc, %s[%t], %s[%t]
      }
    }";
    assert_eq!(output(text, &[]), [4., 4., 9., 9.]);
}

#[test]
fn copies_fill_and_drop_at_the_edges() {
    let text = "kernel k(in a: i32[3], out c: i32[2, 5]) {
      %s = smem i32[5]
      %full = barrier
      copy_async_tx %a[-1 +: 5], %s, %full
      complete_tx %full, 12
      arrive_expect_tx %full, 32
      wait %full
      copy_out %s, %c[0]
      wait_copy_out_reads 0
      store %s[1], 50
      commit_smem
      copy_out %s, %c[1, 2 +: 5]
      copy_out %s, %c[2]
    }";
    assert_eq!(output(text, &[&[1., 2., 3.]]), [0., 1., 2., 3., 0., -1., -1., 0., 50., 2.]);
}

#[test]
fn an_empty_parameter_is_all_edge() {
    let text = "kernel k(inout a: i32[0, 2], out c: i32[2]) {
      store %a[0], 5
      %x = load %a[0]
      store %c, %x
    }";
    assert_eq!(output(text, &[&[]]), [0., 0.]);
}

#[test]
fn shared_memory_and_phases_outlive_one_threads_scope() {
    let text = "kernel k(out c: i32[3]) threads 2 {
      %t = thread_index
      %is_writer = eq %t, 0
      for %i = 0 to 3 {
        %s = smem i32
        %full = barrier
        %free = barrier
        if %is_writer {
          %again = gt %i, 0
          if %again { wait %free }
          store %s, %i
          arrive %full
        } else {
          wait %full
          %x = load %s
          store %c[%i], %x
          arrive %free
        }
      }
    }";
    assert_eq!(output(text, &[]), [0., 1., 2.]);
}

#[test]
fn loops_swap_what_they_carry_and_stop_short_of_overflow() {
    let text = "kernel k(out c: i32[4]) {
      %x, %y = for %i = 0 to 3 carry(%a = 1, %b = 2) { yield %b, %a }
      %last = for %i = 2147483640 to 2147483647 step 5 carry(%l = 0) { yield %i }
      %none = for %i = 3 to -3 carry(%l = 9) { yield %i }
      store %c[0], %x
      store %c[1], %y
      store %c[2], %last
      store %c[3], %none
    }";
    assert_eq!(output(text, &[]), [2., 1., 2147483645., 9.]);
}

#[test]
fn indices_iota_and_select() {
    let text = "kernel k(out c: i32[2, 2, 3]) grid [1, 1, 2] {
      %z = block_index 2
      %row = iota [2, 3] axis 0
      %column = iota [2, 3] axis 1
      %above = gt %column, %row
      %fill = splat %z [2, 3]
      %tens = mul %column, 10
      %x = select %above, %tens, %fill
      store %c[%z], %x
    }";
    assert_eq!(output(text, &[]), [0., 10., 20., 0., 0., 20., 1., 10., 20., 1., 1., 20.]);
}

#[test]
fn only_mma_and_approximate_operations_loosen_the_tolerance() {
    let of = |body: &str| tolerance(&parse_text(&format!("kernel k() {{\n{body}\n}}")).unwrap());
    assert_eq!(of("%x = sqrt 2.0\n%y = div %x, 3"), Agreement::Exact);
    assert_eq!(of("scope { %x = tanh 2.0 }"), Agreement::Approximate { relative: 1. / 1024. });
    let brain = of("%x = exp 2.0\n%y = cast %x to bf16");
    assert_eq!(brain, Agreement::Approximate { relative: 1. / 64. });
    let fp8 = of("%x = pow 2.0, 3\n%y = cast %x to f8e4m3");
    assert_eq!(fp8, Agreement::Approximate { relative: 1. / 4. });
    assert_eq!(of("%x = splat 1:i8 [8, 8]\n%y = dot %x, %x"), Agreement::Exact);
    assert_ne!(of("%x = splat 1:f16 [8, 8]\n%y = dot %x, %x"), Agreement::Exact);
    assert_eq!(of("%s = smem i32[8]\natomic add %s, 1"), Agreement::Exact);
    assert_eq!(of("%s = smem bf16[8]\natomic add %s, 1"), brain);
    assert_ne!(tolerance(&parse_text(&example("matmul")).unwrap()), Agreement::Exact);

    let bytes = [1.0f32, -64.0, 1e30, f32::NAN, 0.0].map(f32::to_le_bytes).concat();
    assert_eq!(brain.for_output(DType::F32, &bytes), Tolerance { atol: 1.0, rtol: 1. / 64. });
    assert_eq!(brain.for_output(DType::I32, &bytes), Tolerance::EXACT);
    assert_eq!(Agreement::Exact.for_output(DType::F32, &bytes), Tolerance::EXACT);
}
