use crate::kernel::{assert_says, kernel};
use smalti_diag::{Source, codes::*};

#[test]
fn a_race_shows_both_source_lines_and_their_ptx() {
    let body = ".loc 1 1 1
        st.shared.u32 [%mine], %t;
        .loc 1 2 6
        .loc 2 30 1, function_name $peek, inlined_at 1 2 6
        @%first ld.shared.u32 %r0, [tile+132];";
    let source = Source::new("swap.cu", "tile[t] = t;\nuse (peek(33));\n");
    let racy = kernel(64, body).after(r#".file 1 "swap.cu" .file 2 "util.h""#);
    let report = racy.with(|options| options.sources = vec![source]).fails(DATA_RACE);
    let expected = "\
error[E0701]: race on byte 132 of shared `tile`: nothing orders a read and a write
 --> swap.cu:1:1
  |
1 | tile[t] = t;
  | ^^^^ written by `st.shared` in lane 1 of warp 1 of block 0
2 | use (peek(33));
  |      ---- read by `ld.shared` in lane 0 of warp 0 of block 0
  |
  = note: swap.cu:1 is `st.shared.u32` at test.ptx:16
  = note: swap.cu:2, by way of util.h:30 is `ld.shared.u32` at test.ptx:19
  = note: if this is meant, give `E0701@swap.cu:1` to `--allow`, or to `allow` in Python or Rust
  = help: order the two with `bar.sync`, or an mbarrier that every lane involved arrives on or is synchronised with
  = more: `smalti explain E0701`";
    assert_eq!(report.to_string(), expected);
}

#[test]
fn bounds_are_exact_and_name_the_thread() {
    kernel(1024, "ld.global.u8 %r0, [%xt+3];").result();
    let past = kernel(1024, "ld.global.u8 %r0, [%xt+4];").fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(&past, &["byte 4096 of `x`, which has 4096 bytes", "lane 31 of warp 31"]);
    assert_says(
        &kernel(32, "st.global.u32 [%yt+-4], 0;").fails(ACCESS_OUT_OF_BOUNDS),
        &["bytes -4 to -1 of `y`"],
    );
    assert_says(
        &kernel(1, "st.shared.u8 [tile+4096], 0;").fails(ACCESS_OUT_OF_BOUNDS),
        &["of shared `tile`"],
    );
    assert_says(
        &kernel(2, "ld.global.u64 %rd0, [%xt];").fails(MISALIGNED_ACCESS),
        &["element [0, 1] of `x`", "lane 1 "],
    );
}

#[test]
fn a_deadlock_shows_each_stuck_warpgroup() {
    let body = "@%first mbarrier.init.shared.b64 [bars], 3; bar.sync 0;
        @%first mbarrier.arrive.shared.b64 _, [bars]; setp.lt.u32 %p0, %t, 128; @%p0 bra wait;
        bar.sync 2;
        wait: WAIT(0, 0)";
    let texts = [
        "warpgroup 0 of block 0: waiting for the mbarrier",
        "2 arrivals of 3 missing",
        "warpgroups 1 to 2 of block 0: waiting for barrier 2",
    ];
    assert_says(&kernel(384, body).fails(DEADLOCK), &texts);
}

#[test]
fn inlined_code_is_shown_at_the_users_innermost_line() {
    let body = ".loc 1 23 1
        .loc 1 18 1, function_name $reduce, inlined_at 1 23 1
        st.shared.u32 [%mine], %t;
        .loc 2 5 1, function_name $peek, inlined_at 1 23 1
        .loc 3 70 1, function_name $load, inlined_at 2 5 1
        .loc 3 90 1, function_name $detail, inlined_at 3 70 1
        @%first ld.shared.u32 %r0, [tile+132];";
    let files = r#".file 1 "app/a.cu" .file 2 "app/a.cuh" .file 3 "app/vendor/lib.h""#;
    let report = kernel(64, body).after(files).fails(DATA_RACE);
    let labels = report.labels().iter().map(|label| &label.span);
    let mut places: Vec<_> =
        report.span().into_iter().chain(labels).map(|it| (it.file(), it.line())).collect();
    places.dedup();
    assert_eq!(places, [("app/a.cu", 18), ("app/a.cuh", 5)]);
    assert_says(&report, &["a.cuh:5, by way of lib.h:70, called from a.cu:23 is"]);
}

#[test]
fn a_races_help_names_the_likely_fix() {
    let help = |threads, blocks, body: &str, text| {
        assert_says(&kernel(threads, body).blocks(blocks).fails(DATA_RACE), &[text]);
    };
    let swap = "st.shared.u32 [%mine], %t; ld.shared.u32 %r0, [tile];";
    help(64, 1, swap, "`bar.sync`");
    help(32, 1, swap, "`bar.warp.sync` if only this warp");
    let count = "ld.global.u32 %r0, [%y]; add.u32 %r0, %r0, 1; st.global.u32 [%y], %r0;";
    help(32, 1, count, "use an atomic");
    help(1, 2, count, "`__threadfence()` after");
    let swap_if_same = "ld.global.u32 %r0, [%y]; atom.global.cas.b32 %r0, [%y], %r0, %t;";
    help(32, 1, swap_if_same, "volatile");
    kernel(32, swap_if_same).replacing("ld.", "ld.volatile.").run(0).unwrap();
}
