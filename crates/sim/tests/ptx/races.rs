use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

fn exchange(distance: u32, barrier: &str) -> Kernel {
    let body = format!(
        "st.shared.u32 [%mine], %t; {barrier}
        xor.b32 %r0, %mine, {}; ld.shared.u32 %r1, [%r0]; st.global.u32 [%yt], %r1;",
        4 * distance
    );
    kernel(64, &body)
}

#[test]
fn a_barrier_orders_only_its_own_threads() {
    assert_eq!(exchange(0, "").result()[37], 37);
    assert_eq!(exchange(1, "bar.warp.sync -1;").result()[37], 36);
    assert_eq!(exchange(32, "bar.sync 0;").result()[37], 5);
    assert_says(&exchange(1, "").fails(DATA_RACE), &["bar.warp.sync"]);
    assert_says(&exchange(32, "bar.warp.sync -1;").fails(DATA_RACE), &["`bar.sync`"]);
    exchange(1, "shfl.sync.idx.b32 %r2, %t, 0, 31, -1;").fails(DATA_RACE);
}

#[test]
fn half_warps_synchronise_apart() {
    let halves = "and.b32 %r2, %t, 16; shl.b32 %r2, 0xFFFF, %r2; bar.warp.sync %r2;";
    assert_eq!(exchange(8, halves).result()[3], 11);
    exchange(16, halves).fails(DATA_RACE);
}

#[test]
fn neighbouring_bytes_do_not_race() {
    let bytes =
        kernel(64, "cvt.u64.u32 %rd0, %t; add.u64 %rd0, %rd0, %y; st.global.u8 [%rd0], %t;");
    assert_eq!(bytes.result()[8], 0x2322_2120);
    bytes
        .replacing("[%rd0], %t;", "[%rd0], %t; @%first ld.global.u8 %r0, [%y+32];")
        .fails(DATA_RACE);
}

#[test]
fn stores_of_one_value_do_not_race() {
    let same = || {
        kernel(64, "st.shared.u32 [tile], 7; ld.shared.u32 %r0, [tile]; st.global.u32 [%y], %r0;")
            .blocks(3)
    };
    assert_eq!(same().result()[0], 7);
    same().replacing("[tile], 7", "[tile], %b").fails(DATA_RACE);
    assert_says(&same().replacing("[tile], 7", "[tile], %t").fails(DATA_RACE), &["two lanes"]);
    same()
        .replacing("st.shared.u32 [tile], 7", "shr.u32 %r1, %t, 5; st.shared.u32 [tile], %r1")
        .fails(DATA_RACE);
}

#[test]
fn a_load_counts_only_for_the_lanes_that_use_it() {
    let body = "ld.global.u32 %r0, [%y]; add.u32 %r1, %r0, 5; setp.eq.u32 %p0, %t, 0; @%p0 st.global.u32 [%y], %r1;";
    assert_eq!(kernel(64, body).result()[0], 5);
    kernel(64, body).blocks(2).fails(DATA_RACE);
    kernel(64, &format!("{body} st.shared.u32 [%mine], %r0;")).fails(DATA_RACE);
    kernel(64, &format!("{body} setp.eq.u32 %p1, %t, 40; @%p1 st.global.u32 [%yt], %r1;"))
        .fails(DATA_RACE);
    let again = "@%p0 st.global.u32 [%y+4], %r0;";
    assert_eq!(kernel(64, &format!("{body} {again}")).result()[..2], [5, 0]);
    kernel(64, &format!("{body} setp.eq.u32 %p0, %t, 40; {again}")).fails(DATA_RACE);
    let elsewhere = "@%first st.global.u32 [%y], 1; ld.global.u32 %r0, [%y]; setp.eq.u32 %p0, %t, 40; @%p0 st.global.u32 [%yt], %r0;";
    kernel(64, elsewhere).fails(DATA_RACE);
}

#[test]
fn a_thread_reads_its_own_global_writes() {
    let body = "mov.u32 %r0, 0;
        next: ld.global.u32 %r1, [%yt]; add.u32 %r1, %r1, %t; st.global.u32 [%yt], %r1;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 5; @%p0 bra next;";
    assert_eq!(kernel(64, body).result()[9], 45);
}

#[test]
fn an_old_read_is_remembered_through_many_later_ones() {
    let body = "@%first st.shared.u32 [tile], 1; bar.sync 0;
        @!%warp0 ld.shared.u32 %r1, [tile];
        @!%warp0 bra done;
        mov.u32 %r0, 0;
        next: ld.shared.u32 %r1, [tile]; bar.warp.sync -1;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 20000; @%p0 bra next;
        done: bar.sync 1; @%first st.shared.u32 [tile], 2;";
    kernel(64, body).result();
    kernel(64, body).without("bar.sync 1;").fails(DATA_RACE);
}

#[test]
fn a_pointer_that_goes_through_memory_is_still_checked() {
    let body = "st.shared.u64 [tile], %y; ld.shared.u64 %rd0, [tile]; st.global.u32 [%rd0], %b;";
    assert_says(&kernel(1, body).blocks(2).fails(DATA_RACE), &["element [0, 0] of `y`"]);
}

#[test]
fn atomics_of_block_scope_race_between_blocks() {
    assert_eq!(kernel(32, "red.global.gpu.add.u32 [%y], 1;").blocks(2).result()[0], 64);
    assert_eq!(kernel(64, "red.global.cta.add.u32 [%y], 1;").result()[0], 64);
    assert_says(
        &kernel(32, "red.global.cta.add.u32 [%y], 1;").blocks(2).fails(DATA_RACE),
        &["`.gpu`"],
    );
}

#[test]
fn a_lock_orders_a_long_chain_of_blocks() {
    let body = "spin: atom.acquire.gpu.global.cas.b32 %r0, [%y], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.global.u32 %r1, [%y+4]; add.u32 %r1, %r1, 1; st.global.u32 [%y+4], %r1;
        st.release.gpu.global.u32 [%y], 0;";
    assert_eq!(kernel(1, body).blocks(200).result()[1], 200);
    kernel(1, body).blocks(200).replacing("st.release", "st.relaxed").fails(DATA_RACE);
}

#[test]
fn a_race_is_reported_rather_than_the_fault_that_it_causes() {
    let body = "@%warp0 bra read; st.shared.u32 [tile], 0; ret;
        read: ld.shared.u32 %r0, [tile]; mad.wide.u32 %rd0, %r0, 4, %x; ld.global.u32 %r1, [%rd0];";
    kernel(64, body).fails(DATA_RACE);
}

#[test]
fn a_proxy_fence_may_be_on_either_side_of_the_barrier() {
    let store = |before: &str, after: &str| {
        let body = format!(
            "st.shared.u32 [%mine], %t; {before} bar.sync 0; @!%first ret; {after}
            cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 256;
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        );
        kernel(64, &body)
    };
    assert_eq!(store("fence.proxy.async;", "").result()[63], 63);
    assert_eq!(store("", "fence.proxy.async;").result()[63], 63);
    store("", "").fails(MISSING_PROXY_FENCE);
    store("@%first fence.proxy.async;", "").fails(MISSING_PROXY_FENCE);
}

#[test]
fn a_full_wait_can_follow_a_wait_for_reads() {
    let body = "st.shared.v4.u32 [tile], {1, 2, 3, 4}; fence.proxy.async;
        cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 16; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group.read 0; cp.async.bulk.wait_group 0;
        ld.global.u32 %r0, [%y+8]; st.global.u32 [%y+16], %r0;";
    assert_eq!(kernel(1, body).result()[4], 3);
    kernel(1, body).without("cp.async.bulk.wait_group 0;").fails(DATA_RACE);
}

#[test]
fn a_peer_must_be_known_to_be_running() {
    let body = "st.shared.u32 [%mine], %b;
        barrier.cluster.arrive; barrier.cluster.wait;
        xor.b32 %r0, %b, 1; mapa.shared::cluster.u32 %r0, %mine, %r0; ld.shared::cluster.u32 %r1, [%r0];
        setp.eq.u32 %p0, %b, 0; @%p0 st.global.u32 [%yt], %r1;
        barrier.cluster.arrive.release; barrier.cluster.wait;";
    let pair = || kernel(32, body).cluster(2);
    assert_eq!(pair().result()[5], 1);
    pair().without("barrier.cluster.arrive; barrier.cluster.wait;").fails(PEER_BLOCK_NOT_RUNNING);
    pair()
        .without("barrier.cluster.arrive.release; barrier.cluster.wait;")
        .fails(PEER_BLOCK_NOT_RUNNING);
}

/// Each of 128 threads writes two words of ones, which are A and B of a product of 16 terms.
pub fn product() -> Kernel {
    let body = "st.shared.u32 [%mine], 0x3C003C00; fence.proxy.async; bar.sync 0;
        mov.u32 %r0, tile; shr.u32 %r0, %r0, 4; or.b32 %r0, %r0, 0x80000; mov.b64 %rd0, {%r0, 0};
        mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, 0;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r1, %r2, %r3, %r4}, %rd0, %rd0, 1, 1, -1, 0, 0;
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
        st.global.u32 [%yt], %r3;";
    kernel(128, body)
}

#[test]
fn a_product_owns_its_registers_and_operands_until_each_warp_waits() {
    assert_eq!(product().result()[100], (-16f32).to_bits());
    product().replacing("aligned 0;", "aligned 1;").fails(REGISTER_IN_FLIGHT);
    product().without("wgmma.commit_group.sync.aligned;").fails(REGISTER_IN_FLIGHT);
    product().without("wgmma.fence.sync.aligned;").fails(REGISTER_IN_FLIGHT);
    let overwrite = |barrier: &str| {
        product().replacing("st.global", &format!("{barrier} st.shared.u32 [%mine], 0; st.global"))
    };
    overwrite("bar.sync 0;").result();
    overwrite("").fails(DATA_RACE);
}

#[test]
fn a_copy_of_an_accumulator_in_flight_is_in_flight_too() {
    let copied = || {
        product()
            .replacing("wgmma.wait", "mov.b32 %r5, %r3; wgmma.wait")
            .replacing("[%yt], %r3", "[%yt], %r5")
    };
    assert_eq!(copied().result()[100], (-16f32).to_bits());
    copied().warns(PEDANTIC_MISSING_FENCE, "accumulator is copied");
    copied().without("wgmma.wait_group.sync.aligned 0;").fails(REGISTER_IN_FLIGHT);
}

#[test]
fn a_product_needs_the_whole_warpgroup_and_one_descriptor() {
    product().replacing("wgmma.fence", "@%warp0 ret; wgmma.fence").fails(DIVERGENT_COLLECTIVE);
    product()
        .replacing("wgmma.fence", "@%warp0 add.u64 %rd0, %rd0, 1; wgmma.fence")
        .fails(DIVERGENT_COLLECTIVE);
}
