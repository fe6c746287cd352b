use super::{Product, check, sum_of};
use crate::checked::{assert_refused, matrix};
use rayon::prelude::*;
use smalti::Target::Sm100a;

/// With A in `smem` or in `tmem`.
fn multiply([left, right]: [&str; 2], product: Product, a_lives_in: &str) {
    let ([m, n, _], [a, b], [a_axes, b_axes]) = (product.sizes, product.shapes(), product.axes());
    let (sum, option) = sum_of(left);
    let fetch_a = match a_lives_in {
        "smem" => format!(
            "%sa = smem {left}{a:?}
             copy_async %a, %sa, %landed
             %left = transpose %sa {a_axes}"
        ),
        _ => format!(
            "%left = tmem {left}{a:?}
             %rows = load %a
             store %left, %rows
             arrive %landed"
        ),
    };
    let text = format!(
        "kernel product(in a: {left}{a:?}, in b: {right}{b:?}, out c: {sum}[{m}, {n}]) {{
           %sum = tmem {sum}[{m}, {n}]
           %landed = barrier arrivals 2
           %finished = barrier
           %sb = smem {right}{b:?}
           copy_async %b, %sb, %landed
           {fetch_a}
           wait %landed
           %right = transpose %sb {b_axes}
           mma %sum, %left, %right {option} accumulate false
           commit_mma %finished
           wait %finished
           for %column = 0 to {n} step 8 {{
             %part = load %sum[:, %column +: 8]
             store %c[:, %column +: 8], %part
           }}
         }}"
    );
    check(&text, |inputs| product.of(&inputs[0], &inputs[1]));
}

const TYPES: [[&str; 2]; 9] = [
    ["f16", "f16"],
    ["bf16", "bf16"],
    ["f32", "f32"],
    ["f8e4m3", "f8e4m3"],
    ["f8e4m3", "f8e5m2"],
    ["f8e5m2", "f8e4m3"],
    ["i8", "i8"],
    ["u8", "i8"],
    ["i8", "u8"],
];

#[test]
fn every_type_multiplies_from_shared_and_from_tensor_memory() {
    TYPES.par_iter().for_each(|&types| {
        for place in ["smem", "tmem"] {
            multiply(types, Product { sizes: [128, 32, 64], flipped: [false, true] }, place);
        }
    });
}

#[test]
fn products_may_have_64_rows() {
    TYPES.par_iter().for_each(|&types| {
        multiply(types, Product { sizes: [64, 32, 64], flipped: [false, true] }, "smem");
    });
    [(8, false), (72, true), (320, false)].par_iter().for_each(|&(n, flipped)| {
        multiply(["f16"; 2], Product { sizes: [64, n, 32], flipped: [flipped; 2] }, "smem");
    });
}

#[test]
fn a_left_operand_of_64_rows_in_tensor_memory_is_refused() {
    let text = "kernel k() {
          %a = tmem f16[64, 16]
          %b = smem f16[16, 16]
          %sum = tmem f32[64, 16]
          mma %sum, %a, %b // here
        }";
    assert_refused(Sm100a, text, "E0411", &["of 64 rows", "shared memory"]);
}

#[test]
fn products_into_one_view_that_are_cut_differently_are_refused() {
    let text = "kernel k() {
          %a = smem f16[128, 32]
          %even = smem f16[64, 32]
          %tiled = smem f16[64, 32] layout (tile [32, 16], swizzle 32)
          %sum = tmem f32[128, 64]
          %first = transpose %even [1, 0]
          %second = transpose %tiled [1, 0]
          mma %sum, %a, %first
          mma %sum, %a, %second // here
        }";
    assert_refused(Sm100a, text, "E0411", &["takes 32 columns", "this one takes 64"]);
}

#[test]
fn operands_may_be_transposed() {
    [["f16"; 2], ["f32"; 2], ["i8"; 2]].par_iter().for_each(|&types| {
        for flipped in [[false, false], [true, false], [true, true]] {
            multiply(types, Product { sizes: [128, 64, 32], flipped }, "smem");
        }
    });
}

#[test]
fn sizes_need_not_be_powers_of_two() {
    let sizes = [[8, 16], [24, 48], [48, 96], [200, 16], [256, 128], [320, 32], [512, 16]];
    sizes.par_iter().for_each(|&[n, k]| {
        for flipped in [[false, false], [true, true]] {
            multiply(["bf16"; 2], Product { sizes: [128, n, k], flipped }, "smem");
        }
    });
    multiply(["u8"; 2], Product { sizes: [128, 272, 96], flipped: [false, true] }, "tmem");
}

#[test]
fn a_product_adds_to_what_is_there_unless_told_not_to() {
    let text = "kernel sums(in a: f16[128, 32], in b: f16[32, 16], out c: f32[128, 64]) {
          %sa = smem f16[128, 32]
          %sb = smem f16[32, 16]
          %sum = tmem f32[128, 64]
          %landed = barrier arrivals 2
          %finished = barrier
          copy_async %a, %sa, %landed
          copy_async %b, %sb, %landed
          store %sum, 100.0
          wait %landed
          for %i = 0 to 3 {
            %column = mul %i, 16
            %keeps = ne %i, 1
            mma %sum[:, %column +: 16], %sa, %sb accumulate %keeps
            mma %sum[:, %column +: 16], %sa, %sb
          }
          commit_mma %finished
          wait %finished
          %tile = load %sum
          store %c, %tile
        }";
    check(text, |inputs| {
        let once = Product { sizes: [128, 16, 32], flipped: [false; 2] }.of(&inputs[0], &inputs[1]);
        matrix([128, 64], |row, column| {
            let twice = 2.0 * once[row * 16 + column % 16];
            [100.0 + twice, twice, 100.0 + twice, 100.0][column / 16]
        })
    });
}

#[test]
fn stores_to_shared_memory_and_an_earlier_product_can_be_operands() {
    let text = "kernel chain(in a: f16[128, 16], in b: f16[16, 16], out c: f32[128, 16]) {
          %sa = smem f16[128, 16]
          %sb = smem f16[16, 16]
          %sum = tmem f32[128, 16]
          %middle = tmem f16[128, 48]
          %finished = barrier
          %left = load %a
          %right = load %b
          store %sa, %left
          store %sb, %right
          commit_smem
          mma %sum, %sa, %sb accumulate false
          commit_mma %finished
          wait %finished
          %wide = load %sum
          %narrow = cast %wide to f16
          store %middle[:, 32:48], %narrow
          mma %sum, %middle[:, 32:48], %sb accumulate false
          commit_mma %finished
          wait %finished
          %tile = load %sum
          store %c, %tile
        }";
    check(text, |inputs| {
        let product = Product { sizes: [128, 16, 16], flipped: [false; 2] };
        product.of(&product.of(&inputs[0], &inputs[1]), &inputs[1])
    });
}

/// Three tiles of the output, each of three steps, through two slots and two accumulators. Each role
/// is run by whoever satisfies its condition, and `around` encloses the first two.
fn pipeline(threads: usize, around: &str, [loads, multiplies, stores]: [&str; 3]) {
    let text = format!(
        "kernel pipeline(in a: f16[128, 96], in b: f16[96, 96], out c: f32[128, 96]) threads {threads} {{
           %sa = smem f16[2, 128, 32]
           %sb = smem f16[2, 32, 32]
           %sums = tmem f32[128, 64]
           %full = barriers 2 arrivals 2
           %free = barriers 2
           %finished = barriers 2
           %drained = barriers 2
           %thread = thread_index
           %stores = {stores}
           if %stores {{
             for %tile = 0 to 3 {{
               %half = rem %tile, 2
               %start = mul %half, 32
               %column = mul %tile, 32
               wait %finished[%half]
               %sum = load %sums[:, %start +: 32]
               %is_needed = eq %tile, 0
               if %is_needed {{ arrive %drained[%half] }}
               store %c[:, %column +: 32], %sum
             }}
           }} else {{
             {around} {{
               %loads = {loads}
               %multiplies = {multiplies}
               for %step = 0 to 9 {{
                 %slot = rem %step, 2
                 %tile = div %step, 3
                 %part = rem %step, 3
                 if %loads {{
                   %is_reused = ge %step, 2
                   if %is_reused {{ wait %free[%slot] }}
                   %k = mul %part, 32
                   %column = mul %tile, 32
                   copy_async %a[:, %k +: 32], %sa[%slot], %full[%slot]
                   copy_async %b[%k +: 32, %column +: 32], %sb[%slot], %full[%slot]
                 }}
                 if %multiplies {{
                   %half = rem %tile, 2
                   %start = mul %half, 32
                   %is_reused = eq %step, 6
                   if %is_reused {{ wait %drained[%half] }}
                   wait %full[%slot]
                   %adds = gt %part, 0
                   mma %sums[:, %start +: 32], %sa[%slot], %sb[%slot] accumulate %adds
                   %is_needed = lt %step, 7
                   if %is_needed {{ commit_mma %free[%slot] }}
                   %is_last = eq %part, 2
                   if %is_last {{ commit_mma %finished[%half] }}
                 }}
               }}
             }}
           }}
         }}"
    );
    check(&text, |inputs| {
        Product { sizes: [128, 96, 96], flipped: [false; 2] }.of(&inputs[0], &inputs[1])
    });
}

#[test]
fn threads_can_be_a_pipelines_roles() {
    pipeline(3, "scope", ["eq %thread, 0", "eq %thread, 1", "eq %thread, 2"]);
}

#[test]
fn warps_can_be_a_pipelines_roles() {
    pipeline(2, "warp_map %warp", ["eq %warp, 0", "eq %warp, 3", "eq %thread, 0"]);
}

#[test]
fn each_warp_can_multiply_into_its_own_columns() {
    let text = "kernel quarters(in a: f16[128, 32], in b: f16[32, 64], out c: f32[128, 64]) {
          %sa = smem f16[128, 32]
          %sb = smem f16[32, 64]
          %sum = tmem f32[128, 64]
          %landed = barrier arrivals 2
          %finished = barrier arrivals 4
          copy_async %a, %sa, %landed
          copy_async %b, %sb, %landed
          store %sum, 1.0
          wait %landed
          warp_map %warp {
            %column = mul %warp, 16
            mma %sum[:, %column +: 16], %sa, %sb[:, %column +: 16]
            commit_mma %finished
          }
          wait %finished
          %tile = load %sum
          store %c, %tile
        }";
    check(text, |inputs| {
        let product = Product { sizes: [128, 64, 32], flipped: [false; 2] };
        product.of(&inputs[0], &inputs[1]).iter().map(|sum| sum + 1.0).collect()
    });
}

#[test]
fn a_width_that_the_tensor_cores_lack_is_refused() {
    for (dtype, n, unit) in [("f16", 12, 8), ("i8", 40, 16)] {
        let text = format!(
            "kernel k() {{
               %a = smem {dtype}[128, 32]
               %b = smem {dtype}[48, 32]
               %right = transpose %b[0:{n}] [1, 0]
               %sum = tmem {}[128, {n}]
               mma %sum, %a, %right // here
             }}",
            sum_of(dtype).0
        );
        let phrases = [format!("into {n} columns"), format!("a multiple of {unit}")];
        assert_refused(Sm100a, &text, "E0404", &[&phrases[0], &phrases[1]]);
    }
}
