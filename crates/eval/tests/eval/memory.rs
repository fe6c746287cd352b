//! Views, aliases, windows, gathers, atomics and the options of copies.

use crate::kernels::output;
use crate::{options, parse_text};

fn counting(count: usize) -> Vec<f64> {
    (0..count).map(|n| n as f64).collect()
}

#[test]
fn a_swizzled_view_permutes_the_chunks_of_each_row() {
    // For each span, what the PTX manual's figures XOR into the chunks of eight rows.
    let patterns = [
        (32, [0, 0, 0, 0, 1, 1, 1, 1]),
        (64, [0, 0, 1, 1, 2, 2, 3, 3]),
        (128, [0, 1, 2, 3, 4, 5, 6, 7]),
    ];
    for (bytes, pattern) in patterns {
        let width = bytes / 4;
        let text = format!(
            "kernel k(in a: i32[16, {width}], out c: i32[16, {width}]) {{
               %s = smem i32[16, {width}]
               %x = load %a
               store %s, %x
               %v = swizzle %s {bytes}
               %y = load %v
               store %c, %y
             }}"
        );
        let wanted: Vec<_> =
            (0..16 * width).map(|at| (at ^ (4 * pattern[at / width % 8])) as f64).collect();
        assert_eq!(output(&text, &[&counting(16 * width)]), wanted);
    }
}

#[test]
fn an_alias_sees_the_bytes_of_a_tiled_and_swizzled_array() {
    let text = "kernel k(in a: i32[16, 64], out c: i32[1024]) {
      %arena = smem u8[8192]
      %tiles = alias %arena at 1024 as i32[16, 64] layout (tile [8, 32], swizzle 128)
      %flat = alias %arena at 1024 as i32[1024] layout ()
      %x = load %a
      store %tiles, %x
      %y = load %flat
      store %c, %y
    }";
    let mut wanted = vec![0.0; 1024];
    for (i, j) in (0..16).flat_map(|i| (0..64).map(move |j| (i, j))) {
        wanted[(i / 8 * 2 + j / 32) * 256 + i % 8 * 32 + ((j % 32) ^ (i % 8 * 4))] =
            (i * 64 + j) as f64;
    }
    assert_eq!(output(text, &[&counting(1024)]), wanted);
}

#[test]
fn a_copy_of_a_swizzled_parameter_is_undone_by_the_same_layout() {
    let text = "kernel k(in a: i32[8, 64], out c: i32[8, 64]) {
      %plain = smem i32[2, 8, 32]
      %tiles = alias %plain at 0 as i32[8, 64] layout (tile [8, 32], swizzle 128)
      %bar = barrier
      %split = reshape %a to [8, 2, 32]
      %tiled = transpose %split [1, 0, 2]
      %swizzled = swizzle %tiled 128
      copy_async %swizzled, %plain, %bar
      wait %bar
      copy_out %tiles, %c
    }";
    assert_eq!(output(text, &[&counting(512)]), counting(512));
}

#[test]
fn aliases_of_other_widths_and_offsets_are_little_endian() {
    let text = "kernel k(out c: u8[4]) {
      %words = smem u32[64] layout ()
      %bytes = alias %words at 128 as u8[128] layout ()
      store %words[33], 0x04030201:u32
      %x = load %bytes[4:8]
      store %c, %x
    }";
    assert_eq!(output(text, &[]), [1., 2., 3., 4.]);
}

#[test]
fn four_bit_elements_are_packed_with_the_first_in_the_low_bits() {
    let text = "kernel k(in a: i4[4], inout b: i4[4], out wide: i8[4], out joined: u16[1], out split: u4[4]) {
      %x = load %a
      store %b[1], -2
      %y = cast %x to i8
      store %wide, %y
      %z = bitcast %x to u16
      store %joined, %z
      %w = bitcast %z to u4
      store %split, %w
    }";
    let (mut a, mut b, mut wide, mut joined, mut split) =
        ([0xf1, 0x78], [0x21, 0x43], [0; 4], [0; 2], [0; 2]);
    let buffers: &mut [&mut [u8]] = &mut [&mut a, &mut b, &mut wide, &mut joined, &mut split];
    let report = smalti_eval::run(&parse_text(text).unwrap(), buffers, &options()).unwrap();
    assert!(report.warnings.is_empty());
    assert_eq!((b, wide, joined, split), ([0xe1, 0x43], [1, 0xff, 0xf8, 7], a, a));
}

#[test]
fn windows_are_filled_once_and_written_back_inside_the_edges() {
    let text = "kernel k(in a: f32[10], inout b: f32[10], out c: f32[10]) grid [3] threads 2 {
      %block = block_index 0
      %at = mul %block, 4
      %wa = window %a[%at +: 4]
      %wb = window %b[%at +: 4]
      %wc = window %c[%at +: 4]
      %turn = barrier
      %t = thread_index
      %first = eq %t, 0
      if %first {
        %x = load %wa
        atomic add %wb, %x
        arrive %turn
      } else {
        wait %turn
        %rest = sub 10, %at
        %count = min %rest, 4
        for %i = 0 to %count {
          %y = load %wb[%i]
          store %wc[%i], %y
        }
      }
    }";
    let values =
        crate::evaluate(&parse_text(text).unwrap(), &[&counting(10), &[100.; 10]]).unwrap();
    let wanted: Vec<_> = (100..110).map(f64::from).collect();
    assert_eq!(values[1..], [wanted.clone(), wanted]);
}

#[test]
fn gathers_count_from_the_end_and_then_fill_or_clip() {
    for (source, mode, wanted) in [
        ("%a", "fill 99", [2., 99., 99., 3., 5., 4.]),
        ("%x", "fill 99", [2., 99., 99., 3., 5., 4.]),
        ("%a", "clip", [2., 2., 0., 3., 5., 4.]),
        ("%x", "clip", [2., 2., 0., 3., 5., 4.]),
        ("%a[:, 1 +: 3]", "fill 99", [0., 99., 99., 4., 0., 5.]),
    ] {
        let text = format!(
            "kernel k(in a: i32[2, 3], in at: i32[2, 3], out c: i32[2, 3]) {{
               %x = load %a
               %i = load %at
               %y = gather {source}, %i axis 1 {mode}
               store %c, %y
             }}"
        );
        assert_eq!(
            output(&text, &[&counting(6), &[-1., 3., -4., 0., 2., 1.]]),
            wanted,
            "{source} {mode}"
        );
    }
}

#[test]
fn a_scatter_drops_what_is_out_of_range() {
    let text = "kernel k(in at: i32[2, 2], in a: i32[2, 2], zeroed c: i32[3, 2]) {
      %i = load %at
      %x = load %a
      scatter %c, %i, %x axis 0
    }";
    assert_eq!(output(text, &[&[-1., 1., 0., 3.], &[5., 6., 7., 8.]]), [7., 0., 0., 6., 5., 0.]);
}

#[test]
fn atomics_give_the_old_values() {
    let text = "kernel k(inout a: i32[3], out c: i32[4, 4]) {
      %i = iota [4] axis 0
      %0 = fetch max %a[0 +: 4], %i
      %1 = fetch swap %a[0 +: 4], 9 expecting %i
      %2 = fetch swap %a[0 +: 4], %i
      %3 = fetch xor %a[0 +: 4], 1
      store %c[0], %0
      store %c[1], %1
      store %c[2], %2
      store %c[3], %3
    }";
    let wanted = [[5., -1., 2., 0.], [5., 1., 2., 0.], [5., 9., 9., 0.], [0., 1., 2., 0.]];
    assert_eq!(output(text, &[&[5., -1., 2.]]), wanted.concat());
}

#[test]
fn copies_by_rows_skip_rows_outside_the_view() {
    let text = "kernel k(in a: i32[4, 2], in at: i32[2, 4], inout c: i32[5, 2]) {
      %s = smem i32[4, 2]
      %bar = barrier
      %from = load %at[0]
      %to = load %at[1]
      arrive_expect_tx %bar, 32
      copy_async_tx %a[0:3], %s, %bar rows %from
      wait %bar
      copy_out %s, %c rows %to
    }";
    let got = output(text, &[&counting(8), &[2., 3., -1., 1., 4., 0., 1., -1.], &[9.; 10]]);
    assert_eq!(got, [0., 0., 0., 0., 9., 9., 9., 9., 4., 5.]);
}

#[test]
fn reducing_copies_add_up_and_a_skipped_copy_counts_in_waits() {
    let text = "kernel k(in a: f32[2], zeroed c: f32[2]) grid [3] {
      %s = smem f32[2]
      %bar = barrier
      copy_async %a, %s, %bar if false
      copy_async %a, %s, %bar if true
      wait %bar
      copy_out %s, %c reduce add
      copy_out %s, %c reduce add
      copy_out %s, %c if false
      wait_copy_out_reads 1
      store %s, 100
    }";
    assert_eq!(output(text, &[&[1., 2.]]), [6., 12.]);
}
