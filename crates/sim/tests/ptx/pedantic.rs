//! Each kernel is clean under `pedantic`, and gives a warning and no error with one step missing.

use crate::kernel::{Kernel, assert_says, kernel};
use crate::{barriers, races};
use smalti_diag::codes::*;

fn reload() -> Kernel {
    let body = "mbarrier.init.shared.b64 [bars], 1; fence.mbarrier_init.release.cluster;
        mbarrier.arrive.expect_tx.shared.b64 _, [bars], 16;
        cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%x], 16, [bars];
        WAIT(0, 0)
        ld.shared.u32 %r0, [tile]; fence.proxy.async.shared::cta;
        mbarrier.arrive.expect_tx.shared.b64 _, [bars], 16;
        cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [tile], [%x+16], 16, [bars];
        WAIT(0, 1)
        cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
        mbarrier.inval.shared.b64 [bars]; st.shared.u32 [bars], 0;";
    kernel(1, body).with(|options| options.pedantic = true)
}

#[test]
fn copies() {
    assert_eq!(reload().result()[..4], [4, 5, 6, 7]);
    reload()
        .without("fence.mbarrier_init.release.cluster;")
        .warns(PEDANTIC_MISSING_FENCE, "`mbarrier.init`");
    reload()
        .without("fence.proxy.async.shared::cta;")
        .warns(PEDANTIC_MISSING_FENCE, "a read and an asynchronous write");
    reload()
        .without("cp.async.bulk.wait_group.read 0;")
        .warns(PEDANTIC_UNFINISHED_AT_EXIT, "bulk store");
    reload()
        .without("mbarrier.inval.shared.b64 [bars];")
        .warns(PEDANTIC_BARRIER_NOT_INVALIDATED, "still valid");
}

#[test]
fn a_last_phase() {
    barriers::handoff().with(|options| options.pedantic = true).result();
    let extra = "mbarrier.arrive.shared.b64 _, [bars+8]; st.global";
    barriers::handoff()
        .replacing("st.global", extra)
        .warns(PEDANTIC_UNFINISHED_AT_EXIT, "nothing waits for phase 1");
}

#[test]
fn registers_touched_after_the_fence() {
    races::product().with(|options| options.pedantic = true).result();
    races::product()
        .replacing("wgmma.mma", "mov.b32 %r1, 0; wgmma.mma")
        .warns(PEDANTIC_MISSING_FENCE, "`wgmma.fence`");
}

/// Warp 0 stores to tensor memory, and warp 4, which has the same lanes, loads from it.
pub fn through_tensor_memory() -> Kernel {
    let body = "@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile], 32;
        bar.sync 0; ld.shared.u32 %r0, [tile]; setp.ge.u32 %p0, %t, 128;
        @%warp0 tcgen05.st.sync.aligned.32x32b.x1.b32 [%r0+31], {%t};
        tcgen05.wait::st.sync.aligned; tcgen05.fence::before_thread_sync;
        bar.sync 1;
        tcgen05.fence::after_thread_sync;
        @%p0 tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r0+31];
        tcgen05.wait::ld.sync.aligned; @%p0 st.global.u32 [%yt], %r1;
        tcgen05.wait::ld.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;
        @%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r0, 32;";
    kernel(160, body).on("sm_100a").with(|options| options.pedantic = true)
}

#[test]
fn tensor_memory() {
    let kernel = through_tensor_memory;
    assert_eq!(kernel().result()[128 + 9], 9);
    kernel()
        .without("tcgen05.fence::before_thread_sync;")
        .warns(PEDANTIC_MISSING_FENCE, "before_thread_sync");
    kernel()
        .without("tcgen05.fence::after_thread_sync;")
        .warns(PEDANTIC_MISSING_FENCE, "after_thread_sync");
    kernel().without("tcgen05.wait::ld.sync.aligned;").warns(PEDANTIC_MISSING_FENCE, "wait::ld");
}

#[test]
fn a_pair_meets_before_it_allocates() {
    let meet = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
    let body = format!(
        "{meet} tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [tile], 32;
        barrier.cluster.arrive; barrier.cluster.wait; ld.shared.u32 %r0, [tile];
        tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r0, 32;"
    );
    let pair = || kernel(32, &body).on("sm_100a").blocks(2).cluster(2);
    pair().with(|options| options.pedantic = true).result();
    pair().without(meet).warns(PEER_BLOCK_NOT_RUNNING, "known to have started");
}

/// Each warp writes its own 16 rows of A, multiplies, and overwrites them.
fn own_rows() -> Kernel {
    let body = "st.shared.u32 [%mine+2048], 0x3C003C00; fence.proxy.async; bar.sync 0;
        mov.u32 %r0, tile; mad.lo.u32 %r5, %t, 16, %r0;
        shr.u32 %r0, %r0, 4; or.b32 %r0, %r0, 0x80000;
        mov.b64 %rd0, {%r0, 16}; add.u64 %rd1, %rd0, 128;
        mov.b32 %r1, 0x40004000; st.shared.v4.u32 [%r5], {%r1, %r1, %r1, %r1};
        fence.proxy.async; bar.warp.sync -1; bar.sync 1;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r1, %r2, %r3, %r4}, %rd0, %rd1, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        bar.sync 2; st.shared.u32 [%r5], 0; st.global.u32 [%yt], %r3;";
    kernel(128, body).with(|options| options.pedantic = true)
}

#[test]
fn any_warp_of_a_product_may_read_any_row_of_a() {
    assert_eq!(own_rows().result()[100], 32f32.to_bits());
    for barrier in ["bar.sync 1;", "bar.sync 2;"] {
        // The write and the read meet in both orders, and each order has its own warning.
        let loose = own_rows().without(barrier);
        let warnings = loose.run(0).unwrap().0.warnings;
        assert_eq!(warnings.len(), 2);
        warnings.iter().for_each(|warning| assert_says(warning, &["E0780", "all 64 rows"]));
        loose.with(|options| options.pedantic = false).result();
    }
    own_rows()
        .replacing("bar.sync 2; st.shared.u32 [%r5]", "st.shared.u32 [%mine]")
        .fails(DATA_RACE);
}
