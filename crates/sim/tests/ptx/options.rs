use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;
use smalti_sim::{Executed, Mode};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

/// Each warp writes down the ticket that it drew, which shows the order that they ran in.
fn tickets() -> Kernel {
    let body = "and.b32 %r0, %t, 31; setp.ne.u32 %p0, %r0, 0; @%p0 ret;
        atom.global.add.u32 %r1, [%y], 1;
        shr.u32 %r0, %t, 5; mad.lo.u32 %r0, %b, 4, %r0; mad.wide.u32 %rd0, %r0, 4, %y; st.global.u32 [%rd0+4], %r1;";
    kernel(128, body).blocks(200)
}

pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[test]
fn a_seed_gives_one_schedule_on_any_number_of_cores() {
    let orders = [0, 1, 2].map(|seed| {
        let [one, many] =
            [1, 5].map(|threads| on_threads(threads, || tickets().run(seed).unwrap().1));
        assert_eq!(one, many);
        one
    });
    assert_eq!(BTreeSet::from(orders).len(), 3);
}

#[test]
fn the_same_fault_is_reported_on_any_number_of_cores() {
    let faulty = kernel(32, "setp.gt.u32 %p0, %b, 40; @%p0 trap; @%first st.global.u32 [%y], 1;")
        .blocks(300);
    let [one, many] =
        [1, 5].map(|threads| on_threads(threads, || faulty.fails(KERNEL_TRAPPED).to_string()));
    assert_eq!(one, many);
    assert!(one.contains("of block 41"), "{one}");
}

#[test]
fn each_schedule_starts_from_the_same_buffers() {
    let (report, y) = tickets().with(|options| options.schedules = 3).run(0).unwrap();
    assert_eq!((report.schedules, y), (3, tickets().run(2).unwrap().1));
}

#[test]
fn more_schedules_find_what_one_misses() {
    let body = "@%first atom.global.add.u32 %r0, [%y], 1; setp.ne.and.u32 %p0, %r0, %b, %first; @%p0 trap;";
    let ordered = kernel(32, body).blocks(8);
    ordered.run(0).unwrap();
    let error = ordered.with(|options| options.schedules = 4).run(0).unwrap_err();
    assert_says(&error.diagnostics()[0], &["the schedule of seed 1"]);
}

#[test]
fn without_checks_copies_are_still_asynchronous() {
    let body = "st.shared.u32 [tile], 99; cp.async.ca.shared.global [tile], [%x+20], 4;
        ld.shared.u32 %r0, [tile]; cp.async.wait_all; ld.shared.u32 %r1, [tile]; st.global.v2.u32 [%y], {%r0, %r1};";
    kernel(1, body).fails(DATA_RACE);
    let unchecked = || kernel(1, body).with(|options| options.checks = false);
    assert_eq!(unchecked().run(0).unwrap().1[..2], [99, 5]);
    unchecked().replacing("%x+20", "%x+4096").fails(ACCESS_OUT_OF_BOUNDS);
}

#[test]
fn an_endless_loop_ends_at_the_step_limit() {
    let limited = |body| kernel(64, body).blocks(500).with(|options| options.step_limit = 20_000);
    assert_says(&limited("again: bra again;").fails(STEP_LIMIT), &["20000", "still running here"]);
    limited("again: ld.volatile.global.u32 %r0, [%y]; add.u32 %r1, %r1, 1; bra again;")
        .fails(STEP_LIMIT);
}

#[test]
fn progress_counts_blocks_up_to_the_last() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let watched = tickets()
        .with(|options| options.progress = Some(Arc::new(move |it| sink.lock().unwrap().push(it))));
    watched.run(0).unwrap();
    let seen = seen.lock().unwrap();
    assert!(seen.len() > 10 && seen.iter().all(|progress| progress.blocks == 200));
    assert_eq!(seen.iter().map(|progress| progress.blocks_done).max(), Some(200));
}

#[test]
fn only_resident_blocks_can_wait_for_each_other() {
    let body = "red.release.gpu.global.add.u32 [%y], 1;
        spin: ld.acquire.gpu.global.u32 %r0, [%y]; setp.lt.u32 %p0, %r0, 300; @%p0 bra spin;";
    let meeting = |multiprocessors| {
        kernel(1, body).blocks(300).with(|options| options.multiprocessors = multiprocessors)
    };
    assert_eq!(meeting(10).run(0).unwrap().0.resident_blocks, 320);
    assert_says(&meeting(9).fails(DEADLOCK), &["12 blocks can't start"]);
}

#[test]
fn coverage_leaves_out_what_no_lane_ran() {
    let covered = kernel(32, "@!%warp0 trap;\n@%first mov.u32 %r0, 1;")
        .with(|options| options.coverage = true);
    let executed = covered.run(0).unwrap().0.executed;
    let last = executed.last().unwrap().line;
    let ran = |line| executed.contains(&Executed { line, mode: Mode::Plain });
    assert_eq!([ran(last - 2), ran(last - 1)], [false, true]);
}

#[test]
fn a_buffer_may_have_more_than_2_to_the_32_bytes() {
    let mut far = kernel(
        1,
        "add.u64 %rd0, %x, 0x100000000; ld.global.u32 %r0, [%rd0+8]; st.global.u32 [%y], %r0;",
    );
    far.launch.buffers[0].shape = vec![(1 << 30) + 4];
    // The host backs only the pages that are touched.
    let (mut x, mut y) = (vec![0; (1 << 32) + 16], vec![0; 4096]);
    x[(1 << 32) + 8] = 42;
    smalti_sim::run(&far.module().unwrap(), &far.launch, &mut [&mut x, &mut y], &far.options)
        .unwrap();
    assert_eq!(y[0], 42);
}
