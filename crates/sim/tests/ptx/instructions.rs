//! Instructions and faults that the corpus of compiled kernels doesn't reach.

use crate::kernel::{assert_says, kernel};
use crate::pedantic::through_tensor_memory;
use smalti_diag::codes::*;
use smalti_launch::Param;
use smalti_tensor::DType;

/// The value that `code` leaves in `%r0`.
#[track_caller]
pub fn value(code: &str) -> u32 {
    kernel(1, &format!("{code}; st.global.u32 [%y], %r0;")).on("sm_100a").run(0).unwrap().1[0]
}

#[test]
fn the_fast_f64_approximations_use_only_high_words() {
    for (instruction, source, high) in [
        ("rcp", "0d40080000FFFFFFFF", 0x3FD5_5555),
        ("rsqrt", "0d40100000FFFFFFFF", 0x3FE0_0000),
        ("rcp", "0d800FFFFFFFFFFFFF", 0xFFF0_0000),
        ("rsqrt", "-1.0", 0x7FFF_FFFF),
    ] {
        let code = format!("{instruction}.approx.ftz.f64 %rd0, {source}; mov.b64");
        assert_eq!(value(&format!("{code} {{%r1, %r0}}, %rd0")), high, "{code}");
        assert_eq!(value(&format!("{code} {{%r0, %r1}}, %rd0")), 0, "{code}");
    }
}

#[test]
fn scales_are_powers_of_two() {
    for (code, want) in [
        ("cvt.rz.ue8m0x2.f32 %h0, 3.0, -0.5", 0x807E),
        ("cvt.rp.ue8m0x2.f32 %h0, 3.0, -0.5", 0x817E),
        ("cvt.rp.ue8m0x2.f32 %h0, 0f00400000, 0f00400001", 0x0001),
        ("cvt.rp.ue8m0x2.f32 %h0, 0f7F000001, 0.0", 0xFF00),
        ("cvt.rp.satfinite.ue8m0x2.f32 %h0, 0f7F000001, 0f7FFFFFFF", 0xFEFF),
        ("cvt.rz.satfinite.ue8m0x2.f32 %h0, 0fFF800000, 1.0", 0xFE7F),
        ("cvt.rp.ue8m0x2.bf16x2 %h0, 0x3F814000", 0x8080),
    ] {
        assert_eq!(value(&format!("{code}; cvt.u32.u16 %r0, %h0")), want, "{code}");
    }
    assert_eq!(value("cvt.rn.bf16x2.ue8m0x2 %r0, 0x8000"), 0x4000_0040);
    assert_eq!(value("cvt.rn.bf16x2.ue8m0x2 %r0, 0xFF7F"), 0x7FFF_3F80);
}

#[test]
fn stochastic_rounding_goes_away_from_zero_on_a_carry() {
    for (code, want) in [
        ("bf16x2.f32 %r0, 0f3F804000, 0f3F804000, 0xC000BFFF", 0x3F81_3F80),
        ("bf16x2.f32 %r0, 0fBF804000, 1.0, 0xC000FFFF", 0xBF81_3F80),
        ("f16x2.f32 %r0, 0f3F800001, 0f3F800001, 0x1FFE1FFF", 0x3C00_3C01),
        ("f16x2.f32 %r0, 1e6, -1e6, 0", 0x7C00_FC00),
        ("relu.satfinite.f16x2.f32 %r0, 1e6, -1.0, 0", 0x7BFF_0000),
    ] {
        assert_eq!(value(&format!("cvt.rs.{code}")), want, "{code}");
    }
}

#[test]
fn arithmetic_at_the_edges() {
    let cases: &[(&str, u32)] = &[
        ("div.s32 %r0, -2147483648, -1", 0x8000_0000),
        ("add.sat.s32 %r0, 2147483647, 1", 0x7FFF_FFFF),
        ("shr.s32 %r0, -8, 40", !0),
        ("shl.b32 %r0, 1, 32", 0),
        ("bfe.s32 %r0, 0x80000000, 40, 3", !0),
        ("bfe.s32 %r0, 0xF0, 4, 0", 0),
        ("mul24.hi.s32 %r0, 0xFFFFFF, 0x10000", !0),
        ("mov.b64 %rd0, -1; mul.hi.u64 %rd0, %rd0, %rd0; cvt.u32.u64 %r0, %rd0", 0xFFFF_FFFE),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0", 4),
        ("cvt.rzi.s8.f32 %r0, -300.0", -128i32 as u32),
        ("cvt.rni.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.sat.u8.s32 %r0, -5", 0),
        ("cvt.rn.bf16.s64 %h0, 0x101000000000001; cvt.u32.u16 %r0, %h0", 0x5B81),
        ("cvt.rz.f16.f32 %h0, 1e9; cvt.u32.u16 %r0, %h0", 0x7BFF),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F80_2000),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -1.0; cvt.u32.u16 %r0, %h0", 0x7EB8),
        ("cvt.rn.satfinite.e2m3x2.f32 %h0, 100.0, -0.125; cvt.u32.u16 %r0, %h0", 0x1F21),
        ("cvt.rn.satfinite.e3m2x2.f32 %h0, 28.0, 1.0; cvt.rn.f16x2.e3m2x2 %r0, %h0", 0x4F00_3C00),
        (
            ".reg .b8 %q; cvt.rn.satfinite.e2m1x2.f32 %q, 5.0, -9.0; cvt.rn.f16x2.e2m1x2 %r0, %q",
            0x4400_C600,
        ),
        ("add.rm.f32 %r0, 1.0, -1.0", 0x8000_0000),
        ("add.rp.f32 %r0, 1.0, 0f00000001", 0x3F80_0001),
        ("mul.ftz.f32 %r0, 0f80800000, 0.5", 0x8000_0000),
        ("min.f32 %r0, 0.0, -0.0", 0x8000_0000),
        ("max.f32 %r0, 0fFFC00000, -2.0", (-2f32).to_bits()),
        ("max.NaN.f32 %r0, 1.0, 0fFFC00000", 0x7FFF_FFFF),
        ("min.f32 %r0, 3.0, 2.0, 1.0", 1f32.to_bits()),
        ("mov.b16 %h0, 0x3C00; add.f32.f16 %r0, %h0, 2.0", 3f32.to_bits()),
        ("st.global.u8 [%y+4], 0x80; ld.global.s8 %rd0, [%y+4]; mov.b64 {_, %r0}, %rd0", !0),
    ];
    for &(code, want) in cases {
        assert_eq!(value(code), want, "{code}");
    }
}

#[test]
fn registers_start_poisoned_and_shared_memory_is_not_at_zero() {
    assert!(f32::from_bits(value("mov.b32 %r0, %r9")).is_nan());
    assert_ne!(value("mov.u32 %r0, tile"), 0);
    assert_says(
        &kernel(1, "ld.global.u32 %r0, [%rd5];").fails(ACCESS_OUT_OF_BOUNDS),
        &["nothing wrote"],
    );
}

#[test]
fn a_value_survives_the_loop_that_reuses_other_registers() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0; add.u32 %r2, %t, 7;
        next: add.u32 %r1, %r1, %r2; mul.lo.u32 %r3, %r0, 1000; add.u32 %r4, %r3, 1; sub.u32 %r5, %r4, %r3;
        add.u32 %r0, %r0, %r5; setp.le.u32 %p0, %r0, %t; @%p0 bra next; st.global.u32 [%yt], %r1;";
    assert_eq!(kernel(32, body).result()[3], 4 * 10);
}

#[test]
fn traps_and_assertions_stop_the_kernel() {
    kernel(32, "@%first trap;").fails(KERNEL_TRAPPED);
    let module = ".global .b8 text[4] = {110, 62, 48, 0};
        .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);";
    let body = "{ .param .b64 a; .param .b32 line; mov.u64 %rd0, text; st.param.b64 [a], %rd0; st.param.b32 [line], 12;
        call.uni __assertfail, (a, a, line, a, a); }";
    assert_says(&kernel(1, body).after(module).fails(KERNEL_TRAPPED), &[":12 failed: n>0"]);
    kernel(32, "targets: .branchtargets one; brx.idx %t, targets; one:")
        .fails(INVALID_OPERAND_VALUE);
}

#[test]
fn a_prefetch_is_checked_like_a_load() {
    let prefetch = |rank, at| {
        kernel(1, &format!("cp.async.bulk.prefetch.tensor.{rank}d.L2.global [%map, {{{at}}}];"))
    };
    prefetch(2, "-4, 40").result();
    prefetch(2, "1, 0").fails(MISALIGNED_ACCESS);
    prefetch(1, "0").fails(INVALID_OPERAND_VALUE);
}

#[test]
fn tensors_are_reduced_only_in_the_types_that_the_manual_lists() {
    let body = "st.shared.u32 [%mine], 0; fence.proxy.async; bar.sync 0;
        @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map, {0, 0}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    let adding = |dtype| {
        let mut kernel = kernel(32, body);
        let Param::TensorMap(map) = &mut kernel.launch.params[2] else { panic!("it is the map") };
        (map.dtype, map.shape[1], map.strides[0], map.box_shape[1]) = (dtype, 16, 16, 16);
        kernel
    };
    adding(DType::U64).result();
    assert_says(&adding(DType::I64).fails(INVALID_OPERAND_VALUE), &["elements of type s64"]);
}

#[test]
fn rows_are_gathered_by_index() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [bars], 512;
        @%first cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes
            [tile], [%map, {4, 9, 2, 40, 31}], [bars];
        WAIT(0, 0) ld.shared.u32 %r0, [%mine]; st.global.u32 [%yt], %r0;";
    let y = kernel(128, body).on("sm_100a").result();
    assert_eq!(
        [y[0], y[27], y[28], y[32], y[64], y[96]],
        [9 * 32 + 4, 9 * 32 + 31, 0, 2 * 32 + 4, 0, 31 * 32 + 4]
    );
}

#[test]
fn rows_are_scattered_by_index() {
    let body = "st.shared.u32 [%mine], %t; fence.proxy.async; bar.sync 0; @!%first ret;
        cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [%map, {0, 7, 99, 1, 3}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
        ld.global.u32 %r0, [%x+900]; ld.global.u32 %r1, [%x+132]; st.global.v2.u32 [%y], {%r0, %r1};";
    assert_eq!(kernel(128, body).on("sm_100a").result()[..2], [1, 65]);
}

#[test]
fn a_tensor_store_cannot_start_before_its_tensor() {
    let store = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, -1}], [tile];";
    assert_says(&kernel(1, store).fails(INVALID_OPERAND_VALUE), &["negative"]);
    assert_says(
        &kernel(1, store)
            .replacing("2d", "1d")
            .replacing("0, -1", "0")
            .fails(INVALID_OPERAND_VALUE),
        &["rank 2"],
    );
}

#[test]
fn a_kernel_can_change_a_tensor_map() {
    let body = "mad.wide.u32 %rd0, %t, 4, %map; ld.u32 %r0, [%rd0]; st.shared.u32 [%mine], %r0; bar.warp.sync -1;
        add.u64 %rd1, %x, 256; @%first tensormap.replace.tile.global_address.shared::cta.b1024.b64 [tile], %rd1;
        add.u64 %rd2, %y, 2048;
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%rd2], [tile], 128;
        fence.proxy.tensormap::generic.acquire.gpu [%rd2], 128;
        @%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [bars], 128;
        @%first cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [tile+128], [%rd2, {0, 1}], [bars];
        WAIT(0, 0) ld.shared.u32 %r0, [%mine+128]; st.global.u32 [%yt], %r0;";
    assert_eq!(kernel(32, body).result()[5], 3 * 32 + 5);
}

#[test]
fn blocks_take_over_the_work_of_those_that_have_not_started() {
    let body = ".reg .b128 %response; mbarrier.init.shared.b64 [bars], 1; mov.u32 %r2, 0;
        work: mad.wide.u32 %rd0, %b, 4, %y; red.global.add.u32 [%rd0], 1;
        fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [bars], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [tile], [bars];
        wait: mbarrier.try_wait.parity.shared.b64 %p0, [bars], %r2; @!%p0 bra wait; xor.b32 %r2, %r2, 1;
        ld.shared.b128 %response, [tile];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, %response; @!%p1 ret;
        clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %b, %response;
        red.global.add.u32 [%y+4000], 1; bra work;";
    let y = kernel(1, body)
        .on("sm_100a")
        .blocks(100)
        .with(|options| options.multiprocessors = 1)
        .result();
    assert_eq!(y[..101], [[1; 100].as_slice(), &[0]].concat());
    assert_eq!(y[1000], 100 - 32, "one multiprocessor holds 32 of these blocks");
}

#[test]
fn a_bulk_store_of_zeros_counts_as_a_write() {
    let body =
        "st.bulk.weak.shared::cta [tile], 64, 0; ld.shared.u32 %r0, [tile+60]; add.u32 %r0, %r0, 1";
    assert_eq!(value(body), 1);
    kernel(1, &format!("{body};")).on("sm_100a").replacing("+60", "+64").fails(UNINITIALIZED_READ);
}

#[test]
fn tensor_memory_is_checked_like_any_other() {
    let kernel = through_tensor_memory;
    kernel().without("tcgen05.wait::st.sync.aligned;").fails(DATA_RACE);
    kernel().replacing("[%r0+31];", "[%r0+30];").fails(UNINITIALIZED_READ);
    kernel().replacing("[%r0+31];", "[%r0+32];").fails(ACCESS_OUT_OF_BOUNDS);
    kernel().replacing("[%r0+31];", "[%r0+0x20001F];").fails(ACCESS_OUT_OF_BOUNDS);
    kernel().replacing("[tile], 32", "[tile], 48").fails(TENSOR_MEMORY_MISUSE);
    kernel()
        .replacing("@%warp0 tcgen05.dealloc", "ret; tcgen05.dealloc")
        .fails(TENSOR_MEMORY_MISUSE);
}

#[test]
fn a_subtraction_sets_the_carry_flag_unless_it_borrows() {
    let cases: &[(&str, u32)] = &[
        ("sub.cc.u32 %r1, 1, 0; addc.u32 %r0, 0, 0", 1),
        ("sub.cc.u32 %r1, 1, 1; addc.u32 %r0, 0, 0", 1),
        ("sub.cc.u32 %r1, 1, 2; addc.u32 %r0, 0, 0", 0),
        ("sub.cc.s64 %rd0, 1, 2; subc.cc.s64 %rd0, 3, 2; addc.u32 %r0, 0, 0", 1),
        ("sub.cc.s64 %rd0, 1, 2; subc.cc.s64 %rd0, 2, 2; addc.u32 %r0, 0, 0", 0),
        ("sub.cc.u32 %r1, 2, 1; madc.lo.u32 %r0, 2, 3, 4", 11),
        ("add.cc.u32 %r1, -1, 1; subc.u32 %r0, 5, 2", 3),
        ("add.cc.u32 %r1, 1, 1; subc.u32 %r0, 5, 2", 2),
    ];
    for &(code, want) in cases {
        assert_eq!(value(code), want, "{code}");
    }
}

#[test]
fn carry_chains_add_and_subtract_128_bits() {
    let numbers = [0, 1, 1 << 32, u64::MAX.into(), 1 << 96, u128::MAX, u128::MAX / 7];
    for (a, b) in numbers.iter().flat_map(|&a| numbers.map(|b| (a, b))) {
        for (name, want) in [("add", a.wrapping_add(b)), ("sub", a.wrapping_sub(b))] {
            let word = |value: u128, index: usize| (value >> (32 * index)) as u32;
            let steps = [".cc", "c.cc", "c.cc", "c"].iter().enumerate().map(|(index, form)| {
                let (a, b, offset) = (word(a, index), word(b, index), 4 * index);
                format!("{name}{form}.u32 %r0, {a}, {b}; st.global.u32 [%y+{offset}], %r0;")
            });
            let (_, y) = kernel(1, &steps.collect::<String>()).run(0).unwrap();
            assert_eq!(y[..4], [0, 1, 2, 3].map(|index| word(want, index)), "{name} {a}, {b}");
        }
    }
}

#[test]
fn blanks_may_come_before_a_modifier() {
    let body = "mov.u32 %r0, 0x10000; mul .hi\n\t.u32 %r0, %r0, 0x30000; st.global .u32 [%y], %r0;";
    assert_eq!(kernel(1, body).result()[0], 3);
}
