//! What shipped kernels do on purpose, each beside the faults that look most like it.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::Source;
use smalti_diag::codes::*;
use smalti_launch::Launch;
use smalti_sim::Undefined;
use smalti_sim::{Module, Options};
use std::sync::Arc;

fn pedantic(kernel: Kernel) -> Kernel {
    kernel.with(|options| options.pedantic = true)
}

/// Adds up `%r2` over the lanes that differ in each of `distances`.
fn butterfly(distances: &[u32]) -> String {
    let step = |by| format!("shfl.sync.bfly.b32 %r3, %r2, {by}, 31, -1; add.f32 %r2, %r2, %r3;");
    distances.iter().map(step).collect()
}

const FUSED: &str = "fma.rn.f32 %r2, %r0, %r1, %r3;";

/// A dot product whose first addition is fused. Lanes 16 apart have terms that cancel, so the two
/// halves of a warp end with sums that aren't even close.
fn dot_product(distances: &[u32], store: &str) -> Kernel {
    let body = format!(
        "and.b32 %r4, %t, 15; cvt.rn.f32.u32 %r4, %r4; fma.rn.f32 %r0, %r4, 0.37, 1.1;
        and.b32 %r5, %t, 16; shl.b32 %r5, %r5, 27; xor.b32 %r1, %r0, %r5;
        mul.f32 %r2, %r1, %r0; shfl.sync.bfly.b32 %r3, %r2, 16, 31, -1; {FUSED}
        {} {store}",
        butterfly(distances)
    );
    kernel(32, &body)
}

#[test]
fn lanes_may_store_their_own_roundings_of_one_sum() {
    let all = [8, 4, 2, 1];
    let sums = dot_product(&all, "st.global.u32 [%yt], %r2;").result();
    assert!(sums[0] != 0 && sums[0] == sums[31] ^ 1 << 31);

    let shared = "st.shared.u32 [tile], %r2; bar.sync 0; ld.shared.u32 %r2, [tile];
        st.global.u32 [%yt], %r2;";
    assert_eq!(dot_product(&all, shared).result()[0], sums[31]);
    dot_product(&all, shared).warns(DATA_RACE, "different roundings");
    let doubled = || dot_product(&all, "mul.f32 %r2, %r2, 2.0; st.global.u32 [%y], %r2;");
    assert_eq!(doubled().blocks(2).result()[0], (2.0 * f32::from_bits(sums[31])).to_bits());
    let by_parity = "and.b32 %r6, %t, 1; mad.wide.u32 %rd0, %r6, 4, %y; st.global.u32 [%rd0], %r2;";
    dot_product(&all[..3], by_parity).warns(DATA_RACE, "different roundings");
}

#[test]
fn each_lane_keeps_its_own_rounding_in_local_memory() {
    let (all, store) = ([8, 4, 2, 1], "st.global.u32 [%yt], %r2;");
    let spill = ".local .align 4 .b8 own[4]; st.local.u32 [own], %r2; ld.local.u32 %r2, [own];";
    let spilled = pedantic(dot_product(&all, &format!("{spill} {store}")));
    assert_eq!(spilled.result(), dot_product(&all, store).result());
}

#[test]
fn a_sum_may_be_narrower_or_wider_than_a_shuffle() {
    let half = "cvt.rn.f16.f32 %h0, %r0; cvt.rn.f16.f32 %h1, %r1; mul.f16 %h2, %h0, %h1;
        cvt.u32.u16 %r2, %h2; shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1; cvt.u16.u32 %h3, %r3;
        fma.rn.f16 %h2, %h0, %h1, %h3; st.shared.b16 [%r6], %h2;";
    let double = "cvt.f64.f32 %rd0, %r0; sqrt.rn.f64 %rd0, %rd0; cvt.f64.f32 %rd1, %r1;
        mul.f64 %rd2, %rd0, %rd1; cvt.u32.u64 %r2, %rd2; mov.b64 {%r4, %r3}, %rd2;
        shfl.sync.bfly.b32 %r2, %r2, 1, 31, -1; shfl.sync.bfly.b32 %r3, %r3, 1, 31, -1;
        cvt.u64.u32 %rd3, %r2; cvt.u64.u32 %rd4, %r3; shl.b64 %rd4, %rd4, 32; or.b64 %rd3, %rd3, %rd4;
        fma.rn.f64 %rd2, %rd0, %rd1, %rd3; st.shared.b64 [%r6], %rd2;";
    for sum in [half, double] {
        let body = format!(
            "shr.u32 %r5, %t, 1; cvt.rn.f32.u32 %r0, %r5; add.f32 %r0, %r0, 1.37;
            shl.b32 %r1, %t, 31; xor.b32 %r1, %r1, %r0;
            mov.u32 %r6, tile; mad.lo.u32 %r6, %r5, 8, %r6; {sum}"
        );
        kernel(32, &body).warns(DATA_RACE, "different roundings");
        kernel(32, &body).replacing("%r5, 8, %r6", "0, 8, %r6").fails(DATA_RACE);
    }
}

#[test]
fn lanes_may_not_store_different_sums() {
    let store = "st.shared.u32 [tile], %r2;";
    let whole = || dot_product(&[8, 4, 2, 1], store);
    let faulty = [
        dot_product(&[8, 4, 2], store),
        whole().replacing(FUSED, "fma.rn.f32 %r2, %r0, %r0, %r3;"),
        whole().replacing(FUSED, &format!("add.f32 %r0, %r0, 1.0; {FUSED}")),
        whole().replacing("st.shared", "fma.rn.f32 %r2, %r4, 1e-9, %r2; st.shared"),
        whole().replacing("mul.f32", "mul.sat.f32"),
        whole().replacing("mul.f32", "mul.f16x2"),
        whole().replacing("shfl", "cvt.u16.u32 %h0, %r2; cvt.u32.u16 %r2, %h0; shfl"),
        whole().replacing("add.f32 %r2, %r2", "@%first add.f32 %r2, %r2"),
        whole().replacing("st.shared", "@%first bra on; mov.b32 %r2, 0; on: st.shared"),
    ];
    for kernel in faulty {
        assert_says(&kernel.fails(DATA_RACE), &["two lanes"]);
    }
    let by_block = "cvt.rn.f32.u32 %r6, %b; add.f32 %r4, %r4, %r6; fma";
    dot_product(&[8, 4, 2, 1], "st.global.u32 [%y], %r2;")
        .replacing("fma", by_block)
        .blocks(2)
        .fails(DATA_RACE);
}

const TENSOR_STORE: &str =
    "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [tile];";

/// Every lane stores `tile` to the first row of `x`, which then goes to `y`.
fn stored_by_a_warp(store: &str) -> Kernel {
    let body = format!(
        "add.u32 %r0, %t, 100; st.shared.u32 [%mine], %r0; st.shared.u32 [%mine+128], 0;
        fence.proxy.async; bar.sync 0;
        and.b32 %r1, %t, 1; mov.u32 %r2, tile; mad.lo.u32 %r2, %r1, 128, %r2;
        {store} cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
        bar.sync 1; st.shared.u32 [%mine], 0; ld.global.u32 %r0, [%xt]; st.global.u32 [%yt], %r0;"
    );
    pedantic(kernel(32, &body))
}

#[test]
fn a_whole_warp_may_issue_one_bulk_store() {
    for store in [TENSOR_STORE, "cp.async.bulk.global.shared::cta.bulk_group [%x], [tile], 128;"] {
        let stored = || stored_by_a_warp(store);
        assert_eq!(stored().result()[7], 107);
        stored().replacing("[tile]", "[%r2]").fails(DATA_RACE);
        stored().replacing("cp.async.bulk.wait", "@%first cp.async.bulk.wait").fails(DATA_RACE);
        stored().without("bar.sync 0;").fails(DATA_RACE);
        stored().without("bar.sync 1;").fails(DATA_RACE);
        stored().without("fence.proxy.async;").fails(MISSING_PROXY_FENCE);
    }
}

#[test]
fn each_lane_of_a_bulk_reduction_still_counts() {
    let add = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%x], [tile], 128;";
    assert_eq!(stored_by_a_warp(add).result()[7], 7 + 32 * 107);
}

const RELEASE: &str = "@%first mbarrier.arrive.shared.b64 _, [bars+8];";
const WGMMA_WAIT: &str = "wgmma.wait_group.sync.aligned 0;";

/// Thread 128 fills one stage three times from `y`, with ones, twos and threes. The warpgroup adds
/// up the stage's square each time, and its first thread releases the stage.
fn pipeline() -> Kernel {
    let fill = |offset: u32| {
        format!(
            "mbarrier.arrive.expect_tx.shared.b64 _, [bars], 512;
            cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%y+{offset}], 512, [bars];"
        )
    };
    let step = |parity: u32| {
        format!(
            "WAIT(0, {parity}) wgmma.fence.sync.aligned;
            wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r1, %r2, %r3, %r4}}, %rd0, %rd0, 1, 1, 1, 0, 0;
            wgmma.commit_group.sync.aligned; {WGMMA_WAIT} {RELEASE}"
        )
    };
    let ([one, two, three], [even, odd]) = ([1024, 2048, 3072].map(fill), [0, 1].map(step));
    let body = format!(
        "st.global.u32 [%yt+1024], 0x3C003C00; st.global.u32 [%yt+2048], 0x40004000;
        st.global.u32 [%yt+3072], 0x42004200;
        @%first mbarrier.init.shared.b64 [bars], 1; @%first mbarrier.init.shared.b64 [bars+8], 1;
        fence.proxy.async; bar.sync 0;
        setp.lt.u32 %p0, %t, 128; @%p0 bra consume; setp.ne.u32 %p0, %t, 128; @%p0 ret;
        {one} WAIT(8, 0) {two} WAIT(8, 1) {three} WAIT(8, 0) ret;
        consume: mov.u32 %r0, tile; shr.u32 %r0, %r0, 4; or.b32 %r0, %r0, 0x80000;
        mov.b64 %rd0, {{%r0, 0}}; mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, 0;
        {even} {odd} {even} st.global.u32 [%yt], %r3;"
    );
    kernel(160, &body)
}

#[test]
fn one_thread_may_release_a_stage_for_its_warpgroup() {
    let expected = [(16.0f32 * (1.0 + 4.0 + 9.0)).to_bits(); 128];
    assert_eq!(pipeline().result()[..128], expected);
    assert_eq!(pipeline().with(|options| options.checks = false).result()[..128], expected);
    let warnings = pedantic(pipeline()).run(0).unwrap().0.warnings;
    assert_eq!(warnings.len(), 1);
    assert_says(&warnings[0], &["E0780", "only another warp's `wgmma.wait_group`"]);
}

#[test]
fn threads_of_different_warps_may_release_a_multicast_stage_to_each_block() {
    let to_blocks = "shr.u32 %r6, %t, 6; and.b32 %r7, %t, 63; setp.eq.u32 %p1, %r7, 8;
        mov.u32 %r7, bars; mapa.shared::cluster.u32 %r7, %r7, %r6;
        @%p1 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r7+8];";
    let halves = "setp.eq.u32 %p2, %b, 0; mov.u32 %r8, tile; mad.lo.u32 %r8, %b, 256, %r8;
        mad.wide.u32 %rd1, %b, 256, %y;";
    let mut pair = pipeline()
        .cluster(2)
        .replacing("[bars+8], 1", "[bars+8], 2")
        .replacing("bar.sync 0;", "barrier.cluster.arrive; barrier.cluster.wait;")
        .replacing("setp.lt.u32 %p0", &format!("{halves} setp.lt.u32 %p0"))
        .replacing("st.global.u32 [%yt], %r3;", "@%p2 st.global.u32 [%yt], %r3;");
    for offset in [1024, 2048, 3072] {
        let operands = format!("complete_tx::bytes [tile], [%y+{offset}], 512, [bars]");
        let half =
            format!("complete_tx::bytes.multicast::cluster [%r8], [%rd1+{offset}], 256, [bars], 3");
        pair = pair.replacing(RELEASE, to_blocks).replacing(
            &format!("shared::cta.global.mbarrier::{operands}"),
            &format!("shared::cluster.global.mbarrier::{half}"),
        );
    }
    assert_eq!(pair.result()[..128], [224f32.to_bits(); 128]);
    pair.replacing("aligned 0;", "aligned 1;").fails(DATA_RACE);
}

#[test]
fn a_release_speaks_only_for_the_wgmmas_that_its_warp_waited_for() {
    let in_order = format!("{WGMMA_WAIT} {RELEASE}");
    let after_wait = |text: &str| pipeline().replacing(WGMMA_WAIT, &format!("{WGMMA_WAIT} {text}"));
    let faulty = [
        pipeline().replacing(&in_order, &format!("{RELEASE} {WGMMA_WAIT}")),
        pipeline().replacing("aligned 0;", "aligned 1;"),
        pipeline().replacing("@%first mbarrier.arrive", "@%first mbarrier.arrive.relaxed.cta"),
        after_wait("setp.eq.u32 %p1, %t, 40; @%p1 ld.shared.u32 %r5, [tile];"),
        // The stage is overwritten, but not by a copy.
        pipeline().replacing("mbarrier.arrive.expect_tx.shared.b64 _, [bars], 512;
            cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%y+2048], 512, [bars];",
            "st.shared.u32 [tile], 0; fence.proxy.async; mbarrier.arrive.shared.b64 _, [bars];"),
    ];
    for kernel in faulty {
        kernel.fails(DATA_RACE);
    }
}

#[test]
fn a_release_does_not_speak_for_another_warpgroup() {
    let roles = "%t, 128; @%p0 bra consume; setp.ne.u32 %p0, %t, 128;";
    let mut two = pipeline().replacing(roles, &roles.replace("128", "256"));
    two.launch.block[0] = 288;
    // The last warp's words of `y` belong to the next stage.
    let setup = "setp.ge.u32 %p2, %t, 128; @%p2 bra ready; st.global.u32 [%yt+1024]";
    let two = two.replacing("st.global.u32 [%yt+1024]", setup);
    let two = two.replacing("@%first mbarrier.init", "ready: @%first mbarrier.init");
    for seed in 0..6 {
        let code = two.run(seed).unwrap_err().code();
        assert!([DATA_RACE, BARRIER_PHASE_OVERRUN].contains(&code), "{code}");
    }
    let each = "consume: and.b32 %r6, %t, 127; setp.eq.u32 %first, %r6, 0;";
    let both = two.replacing("consume:", each).replacing("[bars+8], 1", "[bars+8], 2");
    assert_eq!(both.result()[200], 224f32.to_bits());
}

/// A warpgroup runs one `wgmma` between two pieces of code. `bars` awaits one arrival.
fn around_a_wgmma(before: &str, after: &str) -> Kernel {
    let body = format!(
        "st.shared.u32 [%mine], 0; @%first mbarrier.init.shared.b64 [bars], 1;
        fence.proxy.async; bar.sync 0; {before}
        mov.u32 %r0, tile; shr.u32 %r0, %r0, 4; or.b32 %r0, %r0, 0x80000; mov.b64 %rd0, {{%r0, 0}};
        mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, 0; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r1, %r2, %r3, %r4}}, %rd0, %rd0, 1, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; {WGMMA_WAIT} @!%first ret; {after}"
    );
    kernel(128, &body)
}

#[test]
fn a_kernel_cannot_tell_that_a_phase_is_held_for_a_slower_warp() {
    let test = "mbarrier.test_wait.parity.shared.b64 %p1, [bars], 0;
        selp.u32 %r5, 1, 0, %p1; st.global.u32 [%y], %r5;";
    for before in ["", "@%warp0 bra go; WAIT(0, 0) go:"] {
        let tested = around_a_wgmma(before, &format!("{ARRIVE} {test}"));
        assert_eq!(tested.result()[0], 1);
    }
    around_a_wgmma("", "mbarrier.arrive.noComplete.shared.b64 %rd1, [bars], 1;")
        .fails(BARRIER_COUNT);
    around_a_wgmma("", &ARRIVE.repeat(2)).fails(BARRIER_PHASE_OVERRUN);
}

/// Every warp loads the first 16 words of `x` twice over, and the first 16 threads add their sum.
fn updated_in_place() -> Kernel {
    let body = format!(
        "and.b32 %r0, %t, 15; mad.wide.u32 %rd0, %r0, 4, %x; setp.lt.u32 %p0, %t, 16;
        ld.global.u32 %r1, [%rd0]; cvt.rn.f32.u32 %r2, %r1; {}
        cvt.rni.u32.f32 %r2, %r2; add.u32 %r1, %r1, %r2; @%p0 st.global.u32 [%rd0], %r1;
        bar.sync 0; ld.global.u32 %r5, [%xt]; st.global.u32 [%yt], %r5;",
        butterfly(&[8, 4, 2, 1])
    );
    pedantic(kernel(128, &body))
}

#[test]
fn a_shuffled_load_counts_only_for_the_lanes_that_reach_a_store() {
    assert_eq!(updated_in_place().result()[14..17], [134, 135, 16]);
    let store = "@%p0 st.global.u32 [%rd0], %r1;";
    let faulty = [
        // The other half of the warp now feeds the store.
        updated_in_place().replacing("8, 31, -1", "16, 31, -1"),
        updated_in_place().replacing("bfly.b32 %r3, %r2, 8", "idx.b32 %r3, %r2, 20"),
        updated_in_place().replacing(store, &format!("{store} st.shared.u32 [%mine], %r2;")),
        updated_in_place().replacing("setp.lt.u32 %p0, %t, 16", "setp.lt.u32 %p0, %t, 48"),
        updated_in_place().blocks(2),
    ];
    for kernel in faulty {
        kernel.fails(DATA_RACE);
    }
    // Only thread 32 stores, but its sum has the word that lane 33 read and thread 0 writes.
    let body = format!(
        "@%first st.global.u32 [%x+132], 0; setp.eq.u32 %p0, %t, 32;
        ld.global.u32 %r2, [%xt]; {} @%p0 st.global.u32 [%y], %r2;",
        butterfly(&[2, 1])
    );
    kernel(64, &body).fails(DATA_RACE);
    kernel(64, &body).replacing("x+132", "x+144").result();
}

#[test]
fn a_kernel_starts_with_no_more_registers_than_its_largest_increase() {
    let body = "setp.lt.u32 %p0, %t, 128;
        @%p0 setmaxnreg.dec.sync.aligned.u32 24; @!%p0 setmaxnreg.inc.sync.aligned.u32 240;";
    for bounds in [".maxntid 256 .minnctapersm 1", ".maxnreg 248"] {
        let roles = || kernel(256, body).with_bounds(bounds);
        roles().result();
        let lower = roles().replacing("dec.sync.aligned.u32 24", "inc.sync.aligned.u32 200");
        assert_says(&lower.fails(REGISTER_POOL_MISUSE), &["200 registers in a warp that has 240"]);
        roles().replacing("u32 24;", "u32 248;").fails(REGISTER_POOL_MISUSE);
    }
    let crowded = kernel(256, body).with_bounds(".maxntid 256 .minnctapersm 2");
    assert_says(&crowded.fails(DEADLOCK), &["from 128 to 240"]);
}

const ARRIVE: &str = "mbarrier.arrive.shared.b64 _, [bars];";

/// Two warps arrive in each of two phases, and only the second waits for the first phase.
fn runs_ahead() -> Kernel {
    let body = format!(
        "@%first mbarrier.init.shared.b64 [bars], 64; bar.sync 0;
        {ARRIVE} bar.sync 1;
        @%warp0 bra ahead;
        WAIT(0, 0) bar.warp.sync -1; {ARRIVE} WAIT(0, 1) st.global.u32 [%yt], 1; ret;
        ahead: {ARRIVE}"
    );
    kernel(64, &body)
}

#[test]
fn an_arrival_may_follow_the_last_phase_s_arrivals_and_no_wait() {
    assert_eq!(runs_ahead().result()[40], 1);
    runs_ahead().warns(PEDANTIC_MISSING_FENCE, "an arrival in phase 1");
}

#[test]
fn an_early_arrival_must_have_a_certain_phase_that_cannot_end_before_a_wait() {
    // Alone, the first warp's two arrivals could both fall in phase 0.
    let dawdle = "ahead: mov.u32 %r0, 0;
        dawdle: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 30000; @%p0 bra dawdle;";
    let unordered = runs_ahead().without("bar.sync 1;").replacing("ahead:", dawdle);
    let bytes = "@%first mbarrier.expect_tx.shared.b64 [bars], 16;
        @%first mbarrier.complete_tx.shared.b64 [bars], 16; bar.sync 0;";
    let unwaited = format!("mbarrier.init.shared.b64 [bars], 1; {ARRIVE} {ARRIVE}");
    for faulty in [unordered, runs_ahead().replacing("bar.sync 0;", bytes), kernel(1, &unwaited)] {
        assert_says(&faulty.fails(BARRIER_PHASE_OVERRUN), &["falls in phase 1"]);
    }
}

#[test]
fn only_an_arrival_holds_up_the_phase_of_an_early_one() {
    let body = format!(
        "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        and.b32 %r1, %t, 31; setp.ne.u32 %p0, %r1, 0; @%p0 ret; @%warp0 bra arrive;
        WAIT(0, 0) mbarrier.expect_tx.shared.b64 [bars], 16;
        mbarrier.complete_tx.shared.b64 [bars], 16; ret;
        arrive: {ARRIVE} mov.u32 %r0, 0;
        dawdle: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 30000; @%p0 bra dawdle; {ARRIVE}"
    );
    kernel(64, &body).fails(BARRIER_PHASE_OVERRUN);
}

/// Threads below 20 copy their word of `x`, and all read `tile`, multiply it by 1 and go on to `then`.
fn partly_copied(then: &str) -> Kernel {
    let body = format!(
        "setp.lt.u32 %p0, %t, 20; @%p0 cp.async.ca.shared.global [%mine], [%xt], 4;
        cp.async.wait_all; bar.sync 0; ld.shared.u32 %r2, [%mine]; {PRODUCT} {then}"
    );
    kernel(64, &body).on("sm_80")
}

const PRODUCT: &str = "fma.rn.f32 %r0, %r2, 1.0, 0.0;";
const STORE_IF_COPIED: &str = "@%p0 st.global.u32 [%yt], %r0;";

#[test]
fn bytes_that_a_copy_skipped_may_be_read_and_discarded() {
    let y = partly_copied(STORE_IF_COPIED).result();
    assert_eq!((y[19], y[20]), (19, 0));
    partly_copied(STORE_IF_COPIED).warns(UNINITIALIZED_READ, "that a `cp.async` skipped");
    // The run that tests those bytes starts from the same buffers, and leaves the same results.
    let added = partly_copied("@%p0 red.global.add.u32 [%y], %r0;");
    assert_eq!(added.with(|options| options.schedules = 2).result()[0], 190);
    let times_zero = "selp.u32 %r1, 1, 0, %p0; mul.lo.u32 %r0, %r0, %r1; st.global.u32 [%yt], %r0;";
    assert_eq!(partly_copied(times_zero).result(), y);
}

#[test]
fn bytes_that_a_copy_skipped_must_not_change_the_results() {
    let stored = "st.global.u32 [%yt], %r0;";
    for then in [
        stored.to_string(),
        format!("selp.f32 %r1, 1.0, 0.0, %p0; mul.f32 %r0, %r0, %r1; {stored}"),
        format!("max.f32 %r0, %r0, 0.0; {stored}"),
        "setp.gt.f32 %p1, %r0, 20.0; @%p1 trap;".into(),
        "setp.nan.f32 %p1, %r0, %r0; @%p1 trap;".into(),
    ] {
        assert_says(&partly_copied(&then).fails(UNINITIALIZED_READ), &["results change"]);
    }
    let in_variable = partly_copied(
        "mov.u64 %rd0, kept; mad.wide.u32 %rd0, %t, 4, %rd0; st.global.u32 [%rd0], %r0;",
    );
    in_variable.after(".global .u32 kept[64];").fails(UNINITIALIZED_READ);
}

#[test]
fn bytes_that_a_copy_skipped_may_only_be_multiplied() {
    // Neither of the two fills would change these results.
    for other_use in ["min.f32 %r0, %r2, 0.0;", "setp.eq.u32 %p1, %r2, 0; selp.u32 %r0, 1, 0, %p1;"]
    {
        let kernel = partly_copied("st.global.u32 [%yt], %r0;");
        kernel.replacing(PRODUCT, other_use).fails(UNINITIALIZED_READ);
    }
}

#[test]
fn other_unwritten_bytes_may_not_be_read_beside_skipped_ones() {
    let kernel = || partly_copied(STORE_IF_COPIED);
    // The last thread's word is one past those that the copy names.
    let next = kernel().replacing("%r2, [%mine]", "%r2, [%mine+4]");
    assert_says(&next.fails(UNINITIALIZED_READ), &["byte 256 "]);
    kernel()
        .replacing("ld.shared.u32 %r2, [%mine]", "atom.shared.add.u32 %r2, [%mine], 1")
        .fails(UNINITIALIZED_READ);
    kernel().without("cp.async.wait_all;").fails(DATA_RACE);
}

const STORE_BOTH: &str = "st.shared.v2.u32 [%r5], {%r3, %r4};";

/// A warp loads two columns of tensor memory, runs `then` with no `wait::ld`, and frees them.
fn unawaited_tensor_load(then: &str) -> Kernel {
    let body = format!(
        "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [bars], 32;
        bar.sync 0; ld.shared.u32 %r0, [bars]; mov.u32 %r5, tile; mad.lo.u32 %r5, %t, 8, %r5;
        tcgen05.st.sync.aligned.32x32b.x2.b32 [%r0], {{%t, %t}}; tcgen05.wait::st.sync.aligned;
        tcgen05.ld.sync.aligned.32x32b.x2.b32 {{%r1, %r2}}, [%r0];
        add.u32 %r3, %r1, 1; add.u32 %r4, %r2, 2; {then} bar.sync 0;
        tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r0, 32; st.global.u32 [%yt], %r4;"
    );
    kernel(32, &body).on("sm_100a")
}

#[test]
fn a_tensor_load_is_over_once_all_its_results_are_stored() {
    assert_eq!(unawaited_tensor_load(STORE_BOTH).result()[5], 7);
    unawaited_tensor_load(STORE_BOTH).warns(PEDANTIC_MISSING_FENCE, "wait::ld");
    let later = || unawaited_tensor_load(&format!("bar.sync 1; {STORE_BOTH}"));
    assert_eq!(later().result()[5], 7);
    let freed_first = "bar.sync 1; tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r0, 32;";
    later().replacing("bar.sync 1;", freed_first).fails(DATA_RACE);
    for then in [
        "",
        "st.shared.u32 [%r5], %r3;",
        &format!("@%first {STORE_BOTH}"),
        &format!("mov.u32 %r3, 0; {STORE_BOTH}"),
        "bar.sync 0; st.shared.u32 [%r5], %r3;",
        &format!("bar.sync 0; {STORE_BOTH} tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r6}}, [%r0];"),
        ".local .align 8 .b8 own[8]; st.local.v2.u32 [own], {%r3, %r4};",
    ] {
        assert_says(&unawaited_tensor_load(then).fails(DATA_RACE), &["`tcgen05.ld`"]);
    }
}

#[test]
fn a_lone_shared_byte_starts_the_dynamic_array() {
    let run = |declaration: &str, offset: u32, dynamic_bytes: u32| {
        let text = format!(
            ".version 8.8 .target sm_90a .address_size 64 .entry test() {{ {declaration}
            st.shared.u8 [first+{offset}], 1; ret; }}"
        );
        let mut launch = Launch::new("test", [1; 3], [1; 3]);
        launch.dynamic_shared_bytes = dynamic_bytes;
        let module = Module::parse(&Source::new("test.ptx", text)).unwrap();
        smalti_sim::run(&module, &launch, &mut [], &Options::default()).err().map(|it| it.code())
    };
    let (lone, past) = (".shared .align 16 .b8 first;", Some(ACCESS_OUT_OF_BOUNDS));
    assert_eq!([run(lone, 255, 256), run(lone, 256, 256)], [None, past]);
    assert_eq!([run(lone, 0, 0), run(lone, 1, 0)], [None, past]);
    assert_eq!(run(".shared .align 16 .b8 first[2];", 16, 256), past);
    assert_eq!(run(&format!("{lone} .shared .b8 second;"), 1, 256), past);
}

#[test]
fn a_bulk_copy_of_no_bytes_may_be_anywhere() {
    let copy = |bytes: u32| {
        let body = format!(
            "cp.async.bulk.global.shared::cta.bulk_group [%y+8192], [tile], {bytes};
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; st.global.u32 [%y], 7;"
        );
        kernel(1, &body)
    };
    assert_eq!(copy(0).result()[0], 7);
    copy(16).fails(ACCESS_OUT_OF_BOUNDS);
}

/// Both warps load each of 32 words and add to it, and after a branch the first stores it in place.
fn spare_warp(ending: &str) -> Kernel {
    let body = format!(
        "and.b32 %r1, %t, 31; mad.wide.u32 %rd0, %r1, 4, %y; mov.u32 %r2, 0;
        again: ld.global.u32 %r0, [%rd0]; add.u32 %r0, %r0, 5; bra on; on:
        @%warp0 st.global.u32 [%rd0], %r0; {ending}
        add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 2; @%p0 bra again;"
    );
    excusing_loads(kernel(64, &body))
}

fn excusing_loads(kernel: Kernel) -> Kernel {
    let (is_followed, trusts_registers, excuses_loads) = (true, true, true);
    let undefined =
        Undefined { is_followed, trusts_registers, excuses_loads, ..Undefined::default() };
    kernel.with(|options| options.undefined = Some(Arc::new(undefined)))
}

#[test]
fn a_shuffle_between_a_load_and_another_lanes_store() {
    let shuffle = "shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;";
    let body = format!(
        "ld.global.u32 %r0, [%x+28]; {shuffle} st.global.u32 [%xt], 0; st.global.u32 [%yt], %r0;"
    );
    assert_eq!(excusing_loads(kernel(32, &body)).result()[..32], [7; 32]);
    kernel(32, &body).fails(DATA_RACE);
    excusing_loads(kernel(32, &body)).without(shuffle).fails(DATA_RACE);
    excusing_loads(kernel(64, &body)).fails(DATA_RACE);
}

#[test]
fn a_racing_load_whose_value_is_dropped() {
    assert_eq!(spare_warp("").result()[..32], [10; 32]);
    assert_eq!(spare_warp("").with(|options| options.keep_going = true).result()[31], 10);
    spare_warp("").with(|options| options.undefined = None).fails(DATA_RACE);
    let uses = [
        "st.global.u32 [%xt], %r0;",
        "st.shared.u32 [%mine], %r0; ld.shared.u32 %r3, [%mine]; st.global.u32 [%xt], %r3;",
        "setp.eq.u32 %p1, %r0, 99; @%p1 st.global.u32 [%xt], 0;",
    ];
    for ending in uses {
        assert_says(&spare_warp(ending).fails(DATA_RACE), &["of `y`: nothing orders"]);
    }
    spare_warp("").blocks(2).fails(DATA_RACE);
}

#[test]
fn a_spare_warp_beside_one_that_shifts_in_place() {
    let shuffle = "shfl.sync.bfly.b32 %r2, %t, 1, 31, -1;";
    let body = format!(
        "and.b32 %r1, %t, 31; mad.wide.u32 %rd0, %r1, 4, %x; ld.global.u32 %r0, [%rd0+4];
        bra on; on: {shuffle} @%warp0 st.global.u32 [%rd0], %r0; @%warp0 st.global.u32 [%yt], %r0;"
    );
    assert_eq!(excusing_loads(kernel(64, &body)).result()[..3], [1, 2, 3]);
    excusing_loads(kernel(64, &body)).without(shuffle).fails(DATA_RACE);
}

#[test]
fn a_dropped_load_may_choose_how_a_value_is_computed() {
    let test = "setp.eq.u32 %p1, %r0, 99; mov.u32 %r3, 1;";
    for detour in [
        "@%p1 bra met; mov.u32 %r3, 2; met:",
        "@!%p1 bra met; mov.u32 %r3, 2; met:",
        "bra ask; met: bra past; ask: @%p1 bra met; mov.u32 %r3, 2; bra met; past:",
    ] {
        spare_warp(&format!("{test} {detour} @%warp0 st.global.u32 [%xt], %r3;")).result();
        spare_warp(&format!("{test} {detour} st.global.u32 [%xt], %r3;")).fails(DATA_RACE);
    }
    spare_warp(&format!("{test} @!%p1 bra met; st.global.u32 [%xt], 0; met:")).fails(DATA_RACE);
}

#[test]
fn a_dropped_load_hides_no_other_fault() {
    spare_warp("st.global.u32 [%x+4096], 0;").fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(&spare_warp("st.global.u32 [%x], %t;").fails(DATA_RACE), &["of `x`"]);
}

#[test]
fn a_commit_with_a_shared_address_and_no_state_space() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0; mov.u64 %rd0, bars;
        @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%rd0]; WAIT(0, 0)";
    kernel(32, body).on("sm_100a").warns(ACCESS_OUT_OF_BOUNDS, "is given a shared one");
    kernel(32, body).on("sm_100a").replacing("[%rd0]", "[%x]").fails(ACCESS_OUT_OF_BOUNDS);
}
