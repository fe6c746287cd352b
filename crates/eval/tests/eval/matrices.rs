//! `dot`, the types of MMAs, and tensor memory.

use crate::kernels::{output, small_integers};

fn product(a: &[f64], b: &[f64], [m, k, n]: [usize; 3]) -> Vec<f64> {
    (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum()).collect()
}

fn dot(types: [&str; 3], flags: &str, a: &[f64], b: &[f64], [m, k, n]: [usize; 3]) -> Vec<f64> {
    let [left, right, sum] = types;
    let text = format!(
        "kernel k(in a: {left}[{m}, {k}], in b: {right}[{k}, {n}], out c: {sum}[{m}, {n}]) {{
           %x = load %a
           %y = load %b
           %z = dot %x, %y {flags}
           store %c, %z
         }}"
    );
    output(&text, &[a, b])
}

#[test]
fn dot_reads_each_operand_as_its_own_type() {
    let (a, b, sizes) = (small_integers(15, 1), small_integers(35, 2), [3, 5, 7]);
    assert_eq!(dot(["f8e4m3", "f8e5m2", "f32"], "", &a, &b, sizes), product(&a, &b, sizes));
    let b: Vec<_> = b.iter().map(|x| x + 200.0).collect();
    assert_eq!(dot(["i8", "u8", "i32"], "", &a, &b, sizes), product(&a, &b, sizes));
}

#[test]
fn tf32_truncates_to_ten_bits() {
    let a = [1.0 + 1.0 / 1024.0 + 3.0 / 4096.0];
    assert_eq!(dot(["f32"; 3], "tf32", &a, &[-1.0], [1; 3]), [-1.0 - 1.0 / 1024.0]);
}

#[test]
fn an_integer_mma_wraps() {
    let text = "kernel k(out c: i32[1, 1]) {
      %b = smem u8[2, 1]
      store %b, 255
      %a = splat -1:i8 [1, 2]
      %acc = accumulator i32[1, 1]
      store %acc, -2147483648
      mma %acc, %a, %b
      %x = load %acc
      store %c, %x
    }";
    assert_eq!(output(text, &[]), [2147483648.0 - 510.0]);
}

#[test]
fn mmas_into_tensor_memory_land_at_whichever_commit_is_waited_for() {
    let text = "kernel k(in a: f16[128, 32], in b: f16[32, 8], out c: f32[128, 8]) {
      %left = tmem f16[128, 32]
      %right = smem f16[32, 8]
      %sum = tmem f32[128, 16]
      %early = barriers 2
      %done = barrier
      %x = load %a
      store %left, %x
      %y = load %b
      store %right, %y
      for %i = 0 to 2 {
        %k = mul %i, 16
        %later = gt %i, 0
        mma %sum[:, 8:16], %left[:, %k +: 16], %right[%k +: 16] accumulate %later
        commit_mma %early[%i]
      }
      commit_mma %done
      wait %early[0]
      store %right[0:16], 0
      wait %done
      %z = load %sum[:, 8:16]
      store %c, %z
    }";
    let (a, b) = (small_integers(128 * 32, 1), small_integers(32 * 8, 2));
    assert_eq!(output(text, &[&a, &b]), product(&a, &b, [128, 32, 8]));
}

#[test]
fn a_pair_multiplies_partitioned_copies() {
    let text = "kernel k(in a: f16[256, 32], in b: f16[32, 16], out c: f32[256, 16]) cluster [2] grid [2] {
      %left = smem f16[128, 16]
      %right = smem f16[16, 8]
      %sum = tmem f32[128, 16]
      %full = barrier arrivals 2
      %done = barrier
      %block = block_index 0
      %first = eq %block, 0
      for %k = 0 to 32 step 16 {
        copy_async %a[:, %k +: 16], %left, %full partition 0 across [0]
        copy_async_tx %b[%k +: 16], %right, %full partition 1 across [0]
        if %first {
          arrive_expect_tx %full, 512
          wait %full
          %later = gt %k, 0
          mma %sum, %left, %right paired accumulate %later
          commit_mma %done paired
        }
        wait %done
      }
      %row = mul %block, 128
      %z = load %sum
      store %c[%row +: 128], %z
    }";
    let (a, b) = (small_integers(256 * 32, 1), small_integers(32 * 16, 2));
    assert_eq!(output(text, &[&a, &b]), product(&a, &b, [256, 32, 16]));
}
