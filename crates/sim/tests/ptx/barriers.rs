use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

/// Warp 0 fills a slot twice, and warp 1 empties it.
pub fn handoff() -> Kernel {
    let body = "@%first mbarrier.init.shared.b64 [bars], 32; @%first mbarrier.init.shared.b64 [bars+8], 32;
        bar.sync 0; @!%warp0 bra consume;
        st.shared.u32 [%mine], 1; mbarrier.arrive.shared.b64 _, [bars];
        WAIT(8, 0)
        st.shared.u32 [%mine], 2; mbarrier.arrive.shared.b64 _, [bars]; ret;
        consume: WAIT(0, 0)
        ld.shared.u32 %r0, [%mine+-128]; mbarrier.arrive.release.cta.shared.b64 _, [bars+8];
        WAIT(0, 1)
        ld.shared.u32 %r1, [%mine+-128]; mad.lo.u32 %r0, %r0, 10, %r1; st.global.u32 [%yt], %r0;";
    kernel(64, body)
}

#[test]
fn only_a_releasing_arrival_orders_memory() {
    assert_eq!(handoff().result()[40], 12);
    handoff().replacing("arrive.release", "arrive.relaxed").fails(DATA_RACE);
    let fenced = "fence.acq_rel.cta; mbarrier.arrive.relaxed";
    assert_eq!(handoff().replacing("mbarrier.arrive.release", fenced).result()[40], 12);
}

#[test]
fn a_relaxed_wait_needs_a_fence() {
    let relaxed = || handoff().replacing("try_wait.parity", "try_wait.parity.relaxed.cta");
    relaxed().fails(DATA_RACE);
    relaxed()
        .replacing("st.shared.u32 [%mine], 2;", "fence.acq_rel.cta; st.shared.u32 [%mine], 2;")
        .result();
}

#[test]
fn a_wait_that_the_next_phase_can_overtake_is_reported() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%first mbarrier.arrive.shared.b64 _, [bars];
        WAIT(0, 0)
        bar.sync 1;
        @!%first ret;
        mov.u32 %r0, 0; dawdle: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 30000; @%p0 bra dawdle;
        mbarrier.arrive.shared.b64 _, [bars];";
    kernel(64, body).result();
    assert_says(
        &kernel(64, body).without("bar.sync 1;").fails(BARRIER_PHASE_OVERRUN),
        &["could come after phase 1"],
    );
}

#[test]
fn a_wait_that_comes_two_phases_late_is_not_called_a_deadlock() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0; @!%warp0 bra late;
        @!%first bra done;
        mbarrier.arrive.shared.b64 _, [bars];
        WAIT(0, 0)
        mbarrier.arrive.shared.b64 _, [bars];
        done: bar.arrive 1, 64; ret;
        late: mov.u32 %r0, 0; dawdle: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 30000; @%p0 bra dawdle;
        bar.sync 1, 64;
        WAIT(0, 0)";
    let unordered = kernel(64, body).without("bar.sync 1, 64;").without("bar.arrive 1, 64;");
    assert_says(&unordered.fails(BARRIER_PHASE_OVERRUN), &["2 phases behind", "ends phase 1 here"]);
    // A warp that knows of both phases may mean the third.
    kernel(64, &body.replace("done: bar", "WAIT(0, 1)\ndone: bar")).fails(DEADLOCK);
}

#[test]
fn bytes_may_complete_before_they_are_expected() {
    let body = "mbarrier.init.shared.b64 [bars], 1;
        mbarrier.complete_tx.shared.b64 [bars], 48; mbarrier.arrive.expect_tx.shared.b64 _, [bars], 64;
        mbarrier.complete_tx.shared.b64 [bars], 16; WAIT(0, 0)";
    kernel(1, body).result();
    let late = kernel(1, body).without("mbarrier.complete_tx.shared.b64 [bars], 16;");
    assert_says(
        &late.fails(DEADLOCK),
        &[
            "phase 0: all arrivals in, 16 of 64 expected bytes never completed; expected at test.ptx:",
        ],
    );
    assert_says(
        &kernel(1, body).replacing("48", "80").fails(DEADLOCK),
        &["32 more bytes completed"],
    );
    kernel(1, body).replacing("48", "0x100000").fails(BARRIER_COUNT);
}

#[test]
fn a_wait_with_a_timeout_gives_up() {
    let body = "mbarrier.init.shared.b64 [bars], 1; mov.u32 %r0, 0;
        again: mbarrier.try_wait.parity.shared.b64 %p0, [bars], 0; add.u32 %r0, %r0, 1;
        setp.lt.and.u32 %p0, %r0, 50, !%p0; @%p0 bra again; st.global.u32 [%y], %r0;";
    assert_eq!(kernel(1, body).result()[0], 50);
}

#[test]
fn a_store_destroys_an_mbarrier() {
    let body = "mbarrier.init.shared.b64 [bars], 2; st.shared.u8 [bars+7], 0; mbarrier.arrive.shared.b64 _, [bars];";
    assert_says(&kernel(1, body).fails(BARRIER_NOT_INITIALIZED), &["destroyed here"]);
    kernel(1, body).replacing("bars+7", "bars+8").result();
}

#[test]
fn named_barriers_check_their_operands() {
    kernel(64, "bar.sync 16;").fails(BARRIER_COUNT);
    kernel(64, "bar.sync 1, 48;").fails(BARRIER_COUNT);
    kernel(96, "@%warp0 bar.sync 1, 64; @!%warp0 bar.sync 1, 96;").fails(BARRIER_COUNT);
    kernel(64, "@%warp0 bar.arrive 1, 64; @%warp0 bar.arrive 1, 64;").fails(BARRIER_PHASE_OVERRUN);
    assert_says(&kernel(64, "bar.sync 1, 96;").fails(DEADLOCK), &["64 of its 96 lanes"]);
}

#[test]
fn two_groups_of_warps_cannot_share_a_barrier() {
    kernel(128, "shr.u32 %r0, %t, 6; bar.sync %r0, 64;").result();
    kernel(128, "bar.sync 1, 64;").fails(BARRIER_PHASE_OVERRUN);
}

#[test]
fn threads_may_return_before_a_barrier_but_not_skip_it() {
    kernel(64, "setp.ge.u32 %p0, %t, 20; @%p0 bra end; bar.sync 0; end:").result();
    kernel(64, "setp.ge.u32 %p0, %t, 20; @%p0 bra on; bar.sync 0; on: bar.sync 0;")
        .fails(DIVERGENT_COLLECTIVE);
    kernel(64, "setp.ge.u32 %p0, %t, 20; @%p0 bra on; bar.sync 0; on: st.global.u32 [%yt], 1;")
        .fails(DIVERGENT_COLLECTIVE);
    kernel(64, "@%first bar.sync 0;").fails(DIVERGENT_COLLECTIVE);
}

#[test]
fn lanes_meet_at_different_unaligned_instructions() {
    let body = "and.b32 %r0, %t, 1; setp.eq.u32 %p0, %r0, 0; @%p0 bra even;
        shfl.sync.bfly.b32 %r1, 100, 1, 31, -1; barrier.sync 0; bra end;
        even: shfl.sync.bfly.b32 %r1, %t, 1, 31, -1; barrier.sync 0;
        end: st.global.u32 [%yt], %r1;";
    assert_eq!(kernel(64, body).result()[34..36], [100, 34]);
}

#[test]
fn the_register_pool_is_finite() {
    let body = "setp.lt.u32 %p0, %t, 128;
        @%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.inc.sync.aligned.u32 232;";
    let pool = || kernel(384, body).with_bounds(".maxnreg 168");
    pool().result();
    assert_says(&pool().replacing("232", "240").fails(DEADLOCK), &["from 168 to 240"]);
    pool().replacing("dec", "inc").fails(REGISTER_POOL_MISUSE);
    pool().with_bounds("").fails(REGISTER_POOL_MISUSE);
    assert_says(
        &pool().with_bounds(".maxnreg 176").fails(BLOCK_DOES_NOT_FIT),
        &["lower `.maxnreg` to 168"],
    );
}

#[test]
fn a_spin_on_shared_memory_ends_or_is_a_deadlock() {
    let body = "@%first st.shared.u32 [tile], 0; bar.sync 0; @%first bra raise;
        spin: ld.volatile.shared.u32 %r0, [tile]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin; ret;
        raise: st.volatile.shared.u32 [tile], 1;";
    kernel(64, body).result();
    kernel(64, body).replacing("[tile], 1", "[tile], 0").fails(DEADLOCK);
}

#[test]
fn threads_may_store_before_they_return() {
    // `if (t >= 20) { y[t] = -1; return; } ...; __syncthreads(); y[t] = ...;`
    let body = "setp.ge.u32 %p0, %t, 20; @%p0 bra early;
        st.shared.u32 [%mine], %t; bar.sync 0; ld.shared.u32 %r0, [tile+12];
        st.global.u32 [%yt], %r0; ret;
        early: st.global.u32 [%yt], -1;";
    assert_eq!(kernel(64, body).result()[19..21], [3, !0]);
    kernel(64, body).warns(DIVERGENT_COLLECTIVE, "lanes 20 to 31 store and exit");
    // Those that return gain no order from the barrier.
    kernel(64, body).replacing("early:", "early: ld.shared.u32 %r0, [tile];").fails(DATA_RACE);
}

#[test]
fn a_shuffle_from_an_absent_lane_gives_nan() {
    let shuffle = "shfl.sync.down.b32 %r0, %t, 8, 31, %r1; st.global.u32 [%yt], %r0;";
    let absences = [
        "setp.ge.u32 %p0, %t, 16; @%p0 ret; mov.u32 %r1, -1;",
        "setp.ge.u32 %p0, %t, 16; selp.b32 %r1, 0xFFFF0000, 0xFFFF, %p0;",
    ];
    for absence in absences {
        let stray = kernel(32, &format!("{absence} {shuffle}"));
        let y = stray.result();
        assert!(y[7] == 15 && f32::from_bits(y[8]).is_nan(), "{:?}", &y[..16]);
        stray.warns(DIVERGENT_COLLECTIVE, "lanes 8 to 15");
    }
    kernel(32, &format!("mov.u32 %r1, -1; {shuffle}")).with(|it| it.pedantic = true).result();
}

#[test]
fn a_phase_must_be_open_when_copies_raise_its_count() {
    let copies = || {
        kernel(
            64,
            "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
            cp.async.ca.shared.global [%mine], [%xt], 4; cp.async.mbarrier.arrive.shared.b64 [bars];
            bar.sync 1; @%first mbarrier.arrive.shared.b64 _, [bars];
            WAIT(0, 0) ld.shared.u32 %r0, [tile+252]; st.global.u32 [%y], %r0;",
        )
    };
    assert_eq!(copies().result()[0], 63);
    // Under this seed the first warp's copies are slow enough to keep the phase open.
    let error = copies().without("bar.sync 1;").run(0).unwrap_err();
    assert_eq!(error.code(), BARRIER_PHASE_OVERRUN);
    assert_says(&error.diagnostics()[0], &["without its copies"]);
}
