//! `vprintf`, `__assertfail` and promises.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;
use smalti_sim::limits::PRINTED_BYTES;

fn text(space: &str, name: &str, text: &str) -> String {
    let bytes: Vec<_> = text.bytes().chain([0]).map(|byte| byte.to_string()).collect();
    format!(".{space} .b8 {name}[{}] = {{{}}};", bytes.len(), bytes.join(", "))
}

/// `PRINT` in the body prints `args` by `format`, and leaves the result in `%r15`. `%rd7` points at
/// the text `word`.
fn printing(threads: u32, format: &str, body: &str) -> Kernel {
    let module = format!(
        "{} {} .extern .func (.param .b32 count) vprintf(.param .b64 a, .param .b64 b);",
        text("global", "format", format),
        text("const", "word", "word")
    );
    let print = "{ .reg .b64 %at; .param .b64 a; .param .b64 b; .param .b32 count;
        cvta.global.u64 %at, format; st.param.b64 [a], %at; cvta.local.u64 %at, args; st.param.b64 [b], %at;
        call (count), vprintf, (a, b); ld.param.b32 %r15, [count]; }";
    let body = body.replace("PRINT", print);
    kernel(threads, &format!(".local .align 8 .b8 args[64]; cvta.const.u64 %rd7, word; {body}"))
        .after(module.leak())
}

fn printed(kernel: &Kernel, seed: u64) -> String {
    kernel.run(seed).unwrap().0.printed
}

const WHO: &str = "st.local.u32 [args], %b; st.local.u32 [args+4], %t;";

/// The answers are glibc's.
#[test]
fn conversions_are_those_of_c() {
    let int = |value: i64| value as u64;
    let cases = [
        ("%d", int(-7), "-7"),
        ("%+05i|", 42, "+0042|"),
        ("%-5u|", 42, "42   |"),
        ("%08.3d", int(-5), "    -005"),
        ("% .0d|", 0, " |"),
        ("%u", int(-1), "4294967295"),
        ("%hhd", 0x1ff, "-1"),
        ("%#010X", 0xbeef, "0X0000BEEF"),
        ("%#o", 8, "010"),
        ("%lld", 1 << 63, "-9223372036854775808"),
        ("%llu", u64::MAX, "18446744073709551615"),
        ("%3c%%", 65, "  A%"),
        ("%p", 0x1f00, "0x1f00"),
        ("%f", 0.1f64.to_bits(), "0.100000"),
        ("%#.0f", 2.5f64.to_bits(), "2."),
        ("%09.2f", (-3.125f64).to_bits(), "-00003.12"),
        ("%05F", f64::INFINITY.to_bits(), "  INF"),
        ("%e", 12345.678f64.to_bits(), "1.234568e+04"),
        ("%g", 100000f64.to_bits(), "100000"),
        ("%g", 999999.5f64.to_bits(), "1e+06"),
        ("%g", 0.0001f64.to_bits(), "0.0001"),
        ("%.9g", 0.00001234f64.to_bits(), "1.234e-05"),
        ("%#g", (-0f64).to_bits(), "-0.00000"),
        ("%a", 0.75f64.to_bits(), "0x1.8p-1"),
        ("%.1a", 0.1f64.to_bits(), "0x1.ap-4"),
    ];
    for (format, raw, want) in cases {
        let kernel = printing(1, format, &format!("st.local.u64 [args], {raw}; PRINT"));
        assert_eq!(printed(&kernel, 0), want, "{format}");
    }
}

#[test]
fn arguments_are_aligned_to_their_size_and_counted() {
    let body = "st.local.u32 [args], 1; st.local.f64 [args+8], 2.5; st.local.u32 [args+16], -4;
        st.local.u64 [args+24], %rd7; st.local.u64 [args+32], %rd7; PRINT st.global.u32 [%y], %r15;";
    let (report, y) = printing(1, "%d %g %*.2s|%s\n", body).run(0).unwrap();
    assert_eq!((report.printed.as_str(), y[0]), ("1 2.5 wo  |word\n", 5));
}

#[test]
fn text_is_in_the_order_of_blocks_and_lanes() {
    let body = format!("{WHO} PRINT barrier.cluster.arrive; barrier.cluster.wait; PRINT");
    let kernel = printing(3, "%d.%d ", &body).cluster(2).blocks(40);
    let want: String = (0..40).map(|b| format!("{b}.0 {b}.1 {b}.2 ").repeat(2)).collect();
    (0..4).for_each(|seed| assert_eq!(printed(&kernel, seed), want));
    assert_eq!(printed(&kernel.with(|options| options.schedules = 2), 0), want);
}

#[test]
fn long_output_keeps_its_start_and_says_that_it_is_cut() {
    let kernel = printing(32, "%500d %499d\n", &format!("{WHO} PRINT")).blocks(50);
    let lines = (0..PRINTED_BYTES / 1001).map(|at| format!("{:500} {:499}\n", at / 32, at % 32));
    let want = lines.collect::<String>() + "[the output is cut here, at 1 MiB]\n";
    assert!(printed(&kernel, 0) == want && printed(&kernel, 5) == want);
}

#[test]
fn a_fault_shows_what_was_printed_just_before() {
    let kernel = printing(64, "thread %d.%d\n", &format!("{WHO} PRINT @%first trap;"));
    let fault = kernel.fails(KERNEL_TRAPPED);
    let lines: Vec<_> = (12..32).map(|thread| format!("thread 0.{thread}")).collect();
    assert_eq!(
        fault.notes(),
        [format!("the last that the kernel had printed:\n{}", lines.join("\n"))]
    );

    let endless = printing(1, "%1000d\n", &format!("{WHO} again: PRINT bra again;"));
    let fault = endless.with(|options| options.step_limit = 2 << 20).fails(STEP_LIMIT);
    assert_says(&fault, &["had printed"]);
}

#[test]
fn strings_are_read_like_any_other_memory() {
    let body = "@%first st.global.u32 [%y], 0x6968; bar.sync 0;
        setp.eq.u32 %p0, %t, 32; @!%p0 ret; st.local.u64 [args], %y; PRINT";
    assert_eq!(printed(&printing(64, "%s", body), 0), "hi");
    printing(64, "%s", body).without("bar.sync 0;").fails(DATA_RACE);
    let body = "cvta.shared.u64 %rd0, tile; st.local.u64 [args], %rd0; PRINT";
    printing(1, "%.4s", body).fails(UNINITIALIZED_READ);
}

#[test]
fn bad_formats_and_pointers_are_faults() {
    for format in ["%q", "%n", "50%", "%Lf", "%ls", "%99999999999d", "%.5000f", "%\u{e9}"] {
        printing(1, format, "PRINT").fails(BAD_PRINT_FORMAT);
    }
    let null = printing(1, "%s", "st.local.u64 [args], 0; PRINT").fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(&null, &["`vprintf` is given address 0x0"]);
    printing(1, &"%f".repeat(30), "PRINT").fails(ACCESS_OUT_OF_BOUNDS);
    printing(
        1,
        "%d",
        "call (%r0), vprintf, (%rd7, -1); mov.u64 %rd0, format; call vprintf, (%rd0, -1);",
    )
    .fails(ACCESS_OUT_OF_BOUNDS);
    let endless =
        "st.global.u32 [%y+4092], -1; add.u64 %rd0, %y, 4092; st.local.u64 [args], %rd0; PRINT";
    assert_says(&printing(1, "%s", endless).fails(ACCESS_OUT_OF_BOUNDS), &["4092 to 4096 of `y`"]);
}

#[test]
fn an_assertion_needs_no_file_and_takes_any_address() {
    let module = text("const", "words", "n > 0") + ".extern .func __assertfail(.param .b64 a);";
    let body = "cvta.const.u64 %rd0, words; @%first call __assertfail, (%rd0, 0, 0, 0, 1);";
    let fault = kernel(32, body).after(module.leak()).fails(KERNEL_TRAPPED);
    assert_says(&fault, &["an assertion failed: n > 0", "lane 0 "]);
}

fn promising(promise: &str) -> Kernel {
    let body = format!(
        "add.u32 %r0, %t, 90; sub.u32 %r1, %t, 1; setp.lt.u32 %p0, %t, 10;
        .loc 1 7 1\n\t{promise}\r\n.loc 1 8 1\nst.global.u32 [%yt], %r0;"
    );
    kernel(32, &body).after(".file 1 \"gather.py\"\n")
}

#[test]
fn a_broken_promise_is_reported_at_its_line() {
    let fault = promising("// promise %r0 < 100").fails(BROKEN_PROMISE);
    let message = "an index is 100, but was promised to be from 0 to 99";
    assert_says(&fault, &[message, "gather.py:7", "lane 10 "]);
    assert_says(&promising("// promise @%p0 %r1 < 100").fails(BROKEN_PROMISE), &["is -1,"]);
    assert_says(&promising("// promise @!%p0 %r0 < 95").fails(BROKEN_PROMISE), &["is 100,"]);
    promising("// promise %t < 0").fails(BROKEN_PROMISE);
    kernel(32, "{\n// promise %t < 31\n}").with(|it| it.checks = false).fails(BROKEN_PROMISE);
    kernel(32, "@%first bra over;\n// promise %t < 1\nover:").fails(BROKEN_PROMISE);
    kernel(32, "@!%first bra over;\n// promise %t < 1\nover:").result();
}

#[test]
fn kept_promises_and_other_comments_change_nothing() {
    let outcome = |comment| {
        let (report, y) = promising(comment).with(|it| it.coverage = true).run(3).unwrap();
        (report.instructions, report.executed, y)
    };
    for comment in [
        "// promise %r0 < 122",
        "// promise @%p0 %r0 < 100",
        "// promise %r1 < 4294967296",
        "// promise %r0 < 5 or so",
        "// promise %r0 < 0x5",
        "// promise %r0 <= 5",
        "//promise %r0 < 5",
        "// promise %yt < 5",
        "// promise %nothing < 5",
        "// promise @%t %r0 < 5",
        "; // promise %r0 < 5",
        "/* // promise %r0 < 5 */",
    ] {
        assert_eq!(outcome(comment), outcome(""), "{comment}");
    }
    // Every thread loads the word that one of them then stores.
    let body = "ld.global.u32 %r0, [%y];\n// promise %r0 < 2\nadd.u32 %r1, %r0, 1; @%first st.global.u32 [%y], %r1;";
    assert_eq!(kernel(64, body).result()[0], 1);
}
