//! Where each kind of tensor map puts its values. `x` holds its own indices.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::Source;
use smalti_diag::codes::*;
use smalti_launch::{Launch, Param};

/// What the tile holds before a load.
const UNTOUCHED: u32 = 7777;

fn with_map(mut kernel: Kernel, keys: &str) -> Kernel {
    let buffer = r#"{"dtype": "u32", "shape": [32, 32]}"#;
    let text = format!(
        r#"{{"entry": "k", "grid": [1], "block": [1], "buffers": {{"x": {buffer}, "y": {buffer}}},
            "params": [{{"tensor_map": {{{keys}}}}}]}}"#
    );
    let params: Vec<Param> = Launch::parse(&Source::new("launch.json", text)).unwrap().params;
    kernel.launch.params.splice(2.., params);
    kernel.on("sm_100a")
}

/// Loads through a map of `x`, expects `bytes`, and gives the tile's first 256 words.
fn load(keys: &str, form: &str, operands: &str, bytes: u32) -> Kernel {
    let body = format!(
        "st.shared.u32 [%mine], {UNTOUCHED}; @%first mbarrier.init.shared.b64 [bars], 1;
        fence.proxy.async; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [bars], {bytes};
        @%first cp.async.bulk.tensor.{form}.shared::cta.global.mbarrier::complete_tx::bytes
            [tile], {operands};
        WAIT(0, 0) ld.shared.u32 %r0, [%mine]; st.global.u32 [%yt], %r0;"
    );
    with_map(kernel(256, &body), &format!(r#""buffer": "x", {keys}"#))
}

fn load_2d(keys: &str, at: &str, bytes: u32) -> Kernel {
    load(keys, "2d", &format!("[%map, {{{at}}}], [bars]"), bytes)
}

/// Stores a tile whose bytes hold their own offsets, through a map of `y`.
fn store(keys: &str, form: &str, at: &str) -> Kernel {
    let body = format!(
        "mad.lo.u32 %r0, %t, 0x04040404, 0x03020100; st.shared.u32 [%mine], %r0;
        fence.proxy.async; bar.sync 0; @!%first ret;
        cp.async.bulk.tensor.{form}.global.shared::cta.bulk_group [%map, {{{at}}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    );
    with_map(kernel(64, &body), &format!(r#""buffer": "y", {keys}"#))
}

/// The first word of each 16 bytes.
fn chunks(words: &[u32]) -> Vec<u32> {
    words.iter().step_by(4).copied().collect()
}

#[test]
fn larger_atoms_follow_the_manuals_tables() {
    let order = |atomicity| {
        let keys = format!(r#""box": [8, 32], "swizzle": 128, "atomicity": {atomicity}"#);
        let y = load_2d(&keys, "0, 0", 1024).result();
        let digit = |word: &u32| char::from(b'0' + (word % 32 / 4) as u8);
        let lines = chunks(&y[..256]);
        lines.chunks(8).map(|line| line.iter().map(digit).collect()).collect::<Vec<String>>()
    };
    assert_eq!(order(32), ["01234567", "23016745", "45670123", "67452301"].repeat(2));
    assert_eq!(order(64), ["01234567", "45670123"].repeat(4));
    let on_hopper = load_2d(r#""box": [8, 32], "swizzle": 128, "atomicity": 32"#, "0, 0", 1024);
    assert_says(&on_hopper.on("sm_90a").fails(INVALID_OPERAND_VALUE), &["sm_100a"]);
}

#[test]
fn a_narrow_row_takes_its_swizzles_span_and_leaves_the_rest() {
    let narrow = || load_2d(r#""box": [4, 8], "swizzle": 64"#, "4, 29", 128);
    let (row, o) = (|row: u32| 32 * row + 4, UNTOUCHED);
    let want = [
        [row(29), row(29) + 4, o, o],
        [row(30), row(30) + 4, o, o],
        [row(31) + 4, row(31), o, o],
        [0, 0, o, o],
    ];
    assert_eq!(chunks(&narrow().result()[..64]), want.concat());
    let early = |offset| format!("ld.shared.u32 %r1, [tile+{offset}]; {{ .reg .pred");
    narrow().replacing("{ .reg .pred", &early(32)).result();
    narrow().replacing("{ .reg .pred", &early(64)).fails(DATA_RACE);
    narrow().replacing("[tile],", "[tile+3968],").fails(ACCESS_OUT_OF_BOUNDS);

    let y = store(r#""box": [4, 4], "swizzle": 64"#, "2d", "0, 0").result();
    assert_eq!([0, 4, 32, 64, 96].map(|word| y[word] & 0xFF), [0, 0, 64, 128 + 16, 192 + 16]);
}

#[test]
fn element_strides_skip_rows() {
    let keys = r#""shape": [4, 8, 32], "box": [3, 7, 4], "element_strides": [2, 3, 1]"#;
    let y = load(keys, "3d", "[%map, {8, 2, 1}], [bars]", 96).result();
    let at = |plane: u32, row: u32| 256 * plane + 32 * row + 8;
    assert_eq!(chunks(&y[..28]), [at(1, 2), at(1, 5), 0, at(3, 2), at(3, 5), 0, UNTOUCHED]);
}

#[test]
fn the_nan_fill_ends_where_the_tensor_begins() {
    let keys =
        r#""dtype": "f32", "shape": [2, 6], "strides": [32, 1], "box": [1, 12], "fill": "nan""#;
    let y = load_2d(keys, "-4, 1", 48).result();
    let nan = 0x7FF7_7FF7;
    assert_eq!(y[..13], [nan, nan, nan, nan, 32, 33, 34, 35, 36, 37, nan, nan, UNTOUCHED]);
}

#[test]
fn tf32_loads_round_at_the_ends_of_the_range() {
    let inputs = "st.global.v4.u32 [%x], {0x7F7FFFFF, 0xFF800000, 0x7F800001, 0x807FFFFF};";
    let kernel = load_2d(r#""dtype": "f32", "box": [1, 4], "format": "tf32""#, "0, 0", 16);
    let y = kernel.replacing("fence", &format!("@%first {inputs} fence")).result();
    assert_eq!([y[0], y[1], y[3]], [0x7F80_0000, 0xFF80_0000, 0x8080_0000]);
    assert!(f32::from_bits(y[2] & !0x1FFF).is_nan());
}

#[test]
fn packed_values_are_counted_singly_and_padded_by_format() {
    let keys = |format: &str, row: u32| {
        format!(
            r#""dtype": "u8", "shape": [8, 192], "strides": [256, 1], "box": [2, {row}],
            "format": "{format}""#
        )
    };
    let (gap, tight) = (u32::MAX, keys("b4x16", 16));
    let y = load_2d(&tight, "64, 1", 32).result();
    assert_eq!(chunks(&y[..12]), [64 + 8, 128 + 8, UNTOUCHED]);
    let y = load_2d(&keys("b4x16_p64", 64), "128, 7", 128).result();
    assert_eq!(y[24..36], [476, 477, gap, gap, 478, 479, gap, gap, 0, 0, gap, gap]);
    let y = load_2d(&keys("b6x16_p32", 96), "128, 0", 192).result();
    assert_eq!(y[28..36], [45, 46, 47, gap, 88, 89, 90, gap]);

    load_2d(&tight, "16, 0", 32).fails(MISALIGNED_ACCESS);
    load_2d(&keys("b4x16_p64", 64), "64, 0", 128).fails(MISALIGNED_ACCESS);
    let padded_store = store(&keys("b4x16_p64", 64), "2d", "0, 0");
    assert_says(&padded_store.fails(INVALID_OPERAND_VALUE), &["only load"]);

    // A store takes the low six bits of each byte.
    let y = store(&keys("b6x16_p32", 96), "2d", "0, 0").result();
    let bit = |index: usize| y[64 + index / 32] >> (index % 32) & 1;
    let value = |index: usize| (0..6).map(|it| bit(6 * index + it) << it).sum::<u32>();
    assert!((0..128).all(|index| value(index) == index as u32 % 64) && y[64 + 24] == 0);
}

/// Two images of 4 by 4 pixels, which are numbered from 1 in `x`'s words 4, 8 and so on.
fn images(corner: i32) -> String {
    let corner = [corner; 2];
    format!(
        r#""offset": 16, "shape": [2, 4, 4, 4], "box": [16, 4],
        "im2col": {{"lower": {corner:?}, "upper": {corner:?}}}"#
    )
}

fn load_pixels(corner: i32, at: &str, offsets: &str) -> Kernel {
    load(&images(corner), "4d.im2col", &format!("[%map, {{0, {at}}}], [bars], {{{offsets}}}"), 256)
}

/// The pixels are those that Triton's tutorial on im2col expects of a GPU.
#[test]
fn im2col_walks_its_bounding_box() {
    let pixels = |corner, at, offsets| -> Vec<u32> {
        let y = load_pixels(corner, at, offsets).result();
        chunks(&y[..64]).iter().map(|word| word / 4).collect()
    };
    assert_eq!(pixels(0, "0, 0, 0", "0, 0"), Vec::from_iter(1..=16));
    assert_eq!(pixels(-1, "-1, -1, 0", "0, 0"), [0, 0, 0, 0, 0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11]);
    assert_eq!(pixels(-1, "-1, -1, 0", "1, 1"), Vec::from_iter(1..=16));
    assert_eq!(pixels(0, "3, 1, 0", "0, 0"), Vec::from_iter(8..=23));
    let across = [7, 0, 9, 10, 11, 0, 0, 0, 0, 0, 17, 18, 19, 0, 21, 22];
    assert_eq!(pixels(-1, "2, 1, 0", "0, 0"), across);
}

#[test]
fn im2col_copies_are_held_to_the_manual() {
    let prefetch =
        "cp.async.bulk.prefetch.tensor.4d.L2.global.im2col [%map, {0, 0, -1, 0}], {0, 0};";
    let cases = [
        (load_pixels(-1, "3, 0, 0", "0, 0"), "W = 3, outside its bounding box of -1 to 2"),
        (load_pixels(-1, "0, 0, 0", "0, -1"), "offset is 65535"),
        (load(&images(0), "4d", "[%map, {0, 0, 0, 0}], [bars]", 256), "an im2col tensor map"),
        (load(&images(0), "3d.im2col", "[%map, {0, 0, 0}], [bars], {0}", 256), "of rank 4"),
        (store(&images(-1), "4d.im2col_no_offs", "0, 0, 0, 0"), "leaves the tensor"),
        (with_map(kernel(1, prefetch), &format!(r#""buffer": "x", {}"#, images(0))), "H = -1"),
        (kernel(1, prefetch), "a tiled tensor map"),
    ];
    for (kernel, words) in cases {
        assert_says(&kernel.fails(INVALID_OPERAND_VALUE), &[words]);
    }
    load(&images(0), "2d.im2col", "[%map, {0, 0}], [bars], {0}", 256).fails(INVALID_PTX);
    let wide = load(&images(0), "4d.im2col::w", "[%map, {0, 0, 0, 0}], [bars], {0, 0}", 256);
    assert_says(&wide.fails(UNSUPPORTED_PTX), &["`.im2col::w`"]);
}

#[test]
fn a_map_that_a_kernel_edits_is_checked_when_it_is_used() {
    let editing = |field: &str, value: &str| {
        let copy = (0..16)
            .map(|word| 8 * word)
            .map(|at| format!("ld.param.u64 %rd0, [map+{at}]; st.global.u64 [%y+{at}], %rd0;"));
        let body = format!(
            "{} tensormap.replace.tile.{field}.global.b1024.b32 [%y], {value};
            fence.proxy.tensormap::generic.release.gpu;
            fence.proxy.tensormap::generic.acquire.gpu [%y], 128;
            cp.async.bulk.prefetch.tensor.2d.L2.global [%y, {{0, 0}}];",
            copy.collect::<String>()
        );
        kernel(1, &body).on("sm_100a")
    };
    editing("element_stride", "1, 8").result();
    let cases = [
        ("interleave_layout", "1", UNSUPPORTED_PTX, "interleaving"),
        ("swizzle_mode", "4", UNSUPPORTED_PTX, "96 bytes"),
        ("swizzle_atomicity", "2", UNSUPPORTED_PTX, "flips 8 bytes"),
        ("elemtype", "12", UNSUPPORTED_PTX, "`.tf32.ftz`"),
        ("element_stride", "0, 2", UNSUPPORTED_PTX, "innermost"),
        ("element_stride", "1, 0", INVALID_OPERAND_VALUE, "1 to 8"),
        ("fill_mode", "1", INVALID_OPERAND_VALUE, "aren't floats"),
        ("elemtype", "14", INVALID_OPERAND_VALUE, "128 values"),
    ];
    for (field, value, code, words) in cases {
        assert_says(&editing(field, value).fails(code), &[words]);
    }
}

#[test]
fn a_pair_s_load_into_its_own_block_may_signal_the_peer() {
    let meet = "barrier.cluster.arrive; barrier.cluster.wait;";
    let body = format!(
        "mbarrier.init.shared.b64 [bars], 1; fence.mbarrier_init.release.cluster; {meet}
        mov.u32 %r0, bars; mapa.shared::cluster.u32 %r0, %r0, 0;
        cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes.cta_group::2
            [tile], [%map, {{0, 1}}], [%r0];
        mov.u32 %r1, %cluster_ctarank; setp.ne.u32 %p0, %r1, 0; @%p0 bra done;
        mbarrier.arrive.expect_tx.shared.b64 _, [bars], 256;
        WAIT(0, 0) ld.shared.u32 %r1, [tile]; st.global.u32 [%y], %r1;
        done: {meet}"
    );
    let pair = || kernel(1, &body).on("sm_100a").blocks(2).cluster(2);
    assert_eq!(pair().result()[0], 32);
    pair().without(".cta_group::2").fails(ACCESS_OUT_OF_BOUNDS);
}
