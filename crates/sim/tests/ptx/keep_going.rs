//! `keep_going` and `allow`.

use crate::kernel::{Kernel, assert_says, kernel};
use crate::options::on_threads;
use smalti_diag::{Code, Diagnostic, Severity, codes::*};
use smalti_sim::{Allowance, allowed_faults, limits};

/// Each line of `body` is that line of `src/k.cu`.
fn numbered(threads: u32, body: &str) -> Kernel {
    let lines = body.lines().zip(1..).map(|(text, line)| format!(".loc 1 {line} 1\n{text}\n"));
    kernel(threads, &lines.collect::<String>()).after(r#".file 1 "src/k.cu""#)
}

fn going(threads: u32, body: &str) -> Kernel {
    numbered(threads, body).with(|options| options.keep_going = true)
}

fn allowing(kernel: Kernel, texts: &[&str]) -> Kernel {
    kernel.with(|options| options.allow = texts.iter().map(|it| it.parse().unwrap()).collect())
}

fn diagnostics(kernel: &Kernel, seed: u64) -> Vec<Diagnostic> {
    kernel.run(seed).map_or_else(|error| error.diagnostics().to_vec(), |run| run.0.warnings)
}

/// Each error's code and lines.
fn faults_under(kernel: &Kernel, seed: u64) -> Vec<(Code, Vec<u32>)> {
    let errors =
        diagnostics(kernel, seed).into_iter().filter(|it| it.severity() == Severity::Error);
    let fault = |error: Diagnostic| {
        let mut lines: Vec<_> = error.labels().iter().map(|label| label.span.line()).collect();
        lines.sort_unstable();
        lines.dedup();
        (error.code(), lines)
    };
    errors.map(fault).collect()
}

/// These faults and no others, in any order, under several seeds.
#[track_caller]
fn assert_faults(kernel: &Kernel, expected: &[(Code, &[u32])]) {
    for seed in 0..4 {
        let mut faults = faults_under(kernel, seed);
        faults.sort_by_key(|it| (it.0.number(), it.1.clone()));
        let faults: Vec<_> = faults.iter().map(|it| (it.0, &it.1[..])).collect();
        assert_eq!(faults, expected, "seed {seed}");
    }
}

const TWO_RACES: &str = "st.shared.u32 [%mine], 0; bar.sync 0;
    st.shared.u32 [%mine], %t;
    ld.shared.u32 %r0, [tile+132];
    st.global.u32 [%yt], %b;";

#[test]
fn each_distinct_fault_is_reported_once_on_any_number_of_cores() {
    let racy = going(64, TWO_RACES).blocks(300).with(|options| options.schedules = 2);
    assert_faults(&racy, &[(DATA_RACE, &[2, 3]), (DATA_RACE, &[4])]);
    let [one, many] = [1, 5].map(|it| on_threads(it, || racy.run(1).unwrap_err().to_string()));
    assert_eq!(one, many);
}

#[test]
fn a_fault_that_can_not_be_passed_comes_last() {
    let trapping =
        going(64, &format!("{TWO_RACES}\nsetp.eq.u32 %p0, %b, 40; @%p0 trap;")).blocks(99);
    let codes = |kernel| faults_under(kernel, 0).iter().map(|it| it.0).collect::<Vec<_>>();
    assert_eq!(codes(&trapping), [DATA_RACE, DATA_RACE, KERNEL_TRAPPED]);
    let hanging = going(64, &format!("{TWO_RACES}\n@%warp0 bar.sync 1, 96;"));
    assert_eq!(codes(&hanging), [DATA_RACE, DEADLOCK]);
}

#[test]
fn the_run_stops_at_the_cap() {
    let stores = (0..150).map(|word| format!("st.shared.u32 [tile+{}], %t;\n", 4 * word));
    let stores: String = stores.collect();
    for body in [stores.clone(), stores.replace("shared.u32 [tile", "global.u32 [%y")] {
        let reports = diagnostics(&going(32, &body).blocks(3), 0);
        assert_eq!(reports.len(), limits::DISTINCT_FAULTS);
        assert_says(&reports[99], &["k.cu:100", "stops at 100 distinct faults"]);
    }
}

#[test]
fn a_read_of_a_copy_in_flight_is_one_fault() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [bars], 256;
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%x], 256, [bars]; bar.sync 0;
        ld.shared.u32 %r0, [%mine];
        WAIT(0, 0) ld.shared.u32 %r0, [%mine]; st.global.u32 [%yt], %r0;";
    assert_faults(&going(64, body), &[(DATA_RACE, &[3, 4])]);
    let (report, y) = allowing(numbered(64, body), &["E0701@k.cu:4"]).run(0).unwrap();
    assert_eq!((allowed_faults(&report.warnings), y[63]), (1, 63));
}

#[test]
fn fences_registers_and_unwritten_memory_are_passed() {
    let product = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}, %rd0, %rd0, 0, 1, 1, 0, 0;";
    let body = format!(
        "st.shared.u32 [%mine], 0; bar.sync 0;
        mov.u32 %r4, tile; shr.u32 %r4, %r4, 4; cvt.u64.u32 %rd0, %r4;
        {product} wgmma.commit_group.sync.aligned;
        add.u32 %r5, %r0, 1;
        wgmma.wait_group.sync.aligned 0;
        ld.shared.u32 %r6, [tile+2048];"
    );
    let expected = [
        (MISSING_PROXY_FENCE, &[1, 3][..]),
        (REGISTER_IN_FLIGHT, &[3]),
        (REGISTER_IN_FLIGHT, &[3, 4]),
        (UNINITIALIZED_READ, &[6]),
    ];
    assert_faults(&going(128, &body), &expected);
}

#[test]
fn barrier_hazards_and_absent_peers_are_passed() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [bars], 0;
        @%first mbarrier.arrive.shared.b64 _, [bars];
        xor.b32 %r0, %b, 1; mapa.shared::cluster.u32 %r1, %mine, %r0; st.shared::cluster.u32 [%r1], 1;
        st.global.u32 [%y], %t;";
    let expected =
        [(DATA_RACE, &[5][..]), (PEER_BLOCK_NOT_RUNNING, &[4]), (BARRIER_PHASE_OVERRUN, &[3])];
    assert_faults(&going(32, body).cluster(2), &expected);
}

#[test]
fn lanes_with_bad_addresses_do_nothing_and_the_others_go_on() {
    let body = "ld.global.u32 %r0, [%xt+4032];
        st.global.u32 [%yt], %r0;
        st.global.u32 [%yt+4092], 7;
        mad.wide.u32 %rd0, %t, 2, %y; red.global.add.u32 [%rd0+256], 1;
        cp.async.ca.shared.global [%mine], [%xt+4088], 4; cp.async.wait_all;
        ld.shared.u32 %r0, [%mine]; st.global.u32 [%yt+512], %r0;";
    let outside = [1, 3, 5].map(|line| [line]);
    let mut expected: Vec<_> = outside.iter().map(|it| (ACCESS_OUT_OF_BOUNDS, &it[..])).collect();
    expected.push((MISALIGNED_ACCESS, &[4]));
    assert_faults(&going(32, body), &expected);

    let all = ["E0720@k.cu:1", "E0720@k.cu:3", "E0721@k.cu:4", "E0720@k.cu:5"];
    let (_, y) = allowing(numbered(32, body), &all).run(0).unwrap();
    assert_eq!((y[15], f32::from_bits(y[16]).is_nan(), y[1023]), (1023, true, 7));
    assert_eq!((&y[64..80], y[80]), (&[1; 16][..], 0));
    assert_eq!(y[128..131], [1022, 1023, 0]);
}

#[test]
fn an_allowance_that_can_not_apply_says_so() {
    let body = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile+4096];";
    let fault = allowing(numbered(32, body), &["E0720@k.cu:1"]).fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(&fault, &["can't go past this fault"]);
}

#[test]
fn an_allowance_matches_either_side_and_the_ptx() {
    let racy = || numbered(64, TWO_RACES);
    for text in ["E0701@k.cu:2", "E0701@src/k.cu:3", "E0701@./k.cu:3", "E0701@test.ptx:18"] {
        let warnings = allowing(racy(), &[text]).run(0).unwrap().0.warnings;
        assert_eq!((warnings.len(), allowed_faults(&warnings)), (1, 1), "{text}");
        assert_says(&warnings[0], &["1 allowed fault", text]);
    }
    for text in ["E0701@k.cu:4", "E0702@k.cu:2", "E0701@c/k.cu:2", "E0701@.cu:2"] {
        assert_eq!(allowing(racy(), &[text]).run(0).unwrap_err().code(), DATA_RACE, "{text}");
    }
}

#[test]
fn an_allowance_leaves_the_same_code_at_other_lines() {
    let racy = allowing(numbered(64, TWO_RACES).blocks(2), &["E0701@k.cu:3"]);
    assert_faults(&racy, &[(DATA_RACE, &[4])]);
    assert_eq!(allowed_faults(&diagnostics(&racy, 0)), 1);
}

/// The write at line 3 is the last, but it mustn't stand for the access at line 2.
#[test]
fn an_allowed_write_hides_no_race_on_its_bytes() {
    for first in ["st.global.u32 [%y], 1;", "ld.global.u32 %r0, [%y];"] {
        for (writer, reader) in [(0, 1), (1, 1)] {
            let body = format!(
                "setp.eq.u32 %p0, %b, 0; setp.eq.u32 %p1, %b, {writer}; setp.eq.u32 %p2, %b, {reader};
                @%p0 {first}
                @%p1 st.global.u32 [%y], 2;
                @%p2 st.global.u32 [%y], 3;"
            );
            let racy = || numbered(1, &body).blocks(2);
            assert_faults(&allowing(racy(), &["E0701@k.cu:3"]), &[(DATA_RACE, &[2, 4])]);
            let all = faults_under(&racy().with(|options| options.keep_going = true), 0);
            assert_eq!(all.contains(&(DATA_RACE, vec![2, 4])), writer == 1);
        }
    }
}

#[test]
fn an_allowed_race_hides_no_missing_fence() {
    let body = "st.shared.u32 [%mine], %t;
        @%warp0 bar.warp.sync -1;
        @%first cp.async.bulk.global.shared::cta.bulk_group [%y], [tile], 256; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    let racy = allowing(going(64, body), &["E0701@k.cu:1", "E0722@k.cu:3"]);
    assert_faults(&racy, &[(MISSING_PROXY_FENCE, &[1, 3])]);
}

#[test]
fn an_allowance_raises_no_alarm_in_a_correct_kernel() {
    let body = "again: st.shared.u32 [%mine], %r1;
        bar.sync 0; ld.shared.u32 %r0, [tile+132]; bar.sync 0;
        add.u32 %r2, %r2, 1; mov.u32 %r1, %t; setp.lt.u32 %p0, %r2, 200; @%p0 bra again;";
    let correct = going(64, body).replacing("again:", "mov.u32 %r2, 0; again:");
    let warnings = allowing(correct, &["E0701@k.cu:1", "E0701@k.cu:9", "E0701@j.cu:1"]).run(0);
    let warnings = warnings.unwrap().0.warnings;
    assert_eq!(warnings.iter().map(Diagnostic::code).collect::<Vec<_>>(), [UNUSED_ALLOWANCE; 3]);
    for (warning, text) in warnings.iter().zip(["remove it", "correct the line", "no such file"]) {
        assert_says(warning, &[text]);
    }
}

#[test]
fn a_fault_still_shows_after_thousands_on_its_bytes() {
    let body = "ld.global.u32 %r0, [%y];
        red.global.add.u32 [%y], 1;
        setp.eq.u32 %p0, %b, 2999; @%p0 st.global.u32 [%y], 0;";
    let expected = [(DATA_RACE, &[1, 2][..]), (DATA_RACE, &[1, 3]), (DATA_RACE, &[2, 3])];
    assert_faults(&going(1, body).blocks(3000), &expected);
}

#[test]
fn bad_allowances_are_refused() {
    for (text, problem) in [
        ("E0701", "CODE@FILE:LINE"),
        ("E0701@k.cu", "CODE@FILE:LINE"),
        ("E0701@:3", "CODE@FILE:LINE"),
        ("E0701@k.cu:0", "CODE@FILE:LINE"),
        ("race@k.cu:3", "no code"),
        ("E0710@k.cu:3", "can go past"),
        ("E0503@k.cu:3", "the evaluator"),
    ] {
        let error = text.parse::<Allowance>().unwrap_err();
        assert_eq!(error.code(), BAD_ARGUMENTS);
        assert_says(&error.diagnostics()[0], &[problem]);
    }
}

#[test]
fn stores_of_one_value_are_still_no_race() {
    let body = "@%first st.global.u32 [%y], 1;
        ld.global.u32 %r0, [%y];
        bar.sync 0; ld.global.u32 %r0, [%y];";
    assert_faults(&going(32, body).blocks(200), &[(DATA_RACE, &[1, 2])]);
    going(32, body).without("ld.global.u32 %r0, [%y];").blocks(200).result();
}
