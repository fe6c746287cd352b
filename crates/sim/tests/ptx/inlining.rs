//! Which of an inlined instruction's lines a report shows.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

const FILES: &str = r#".file 1 "/app/main.cu" .file 2 "/lib/entry.h" .file 3 "/lib/gemm/kernel.h"
    .file 4 "/lib/gemm/loop.h" .file 5 "/lib/copy.h" .file 6 "/lib/arch/copy.h""#;
const STORE: &str = "st.shared.u32 [%mine], %t;";
const LOAD: &str = "@%first ld.shared.u32 %r0, [tile+132];";
const FENCE: &str = "fence.acq_rel.cta;";

/// Each instruction comes with its files and lines, from the kernel's inwards.
fn inlined(instructions: &[(&[(u32, u32)], &str)]) -> Kernel {
    let mut body = String::new();
    for (frames, instruction) in instructions {
        let mut caller = String::new();
        for (file, line) in *frames {
            body += &format!(".loc {file} {line} 1{caller}\n");
            caller = format!(", function_name $f, inlined_at {file} {line} 1");
        }
        body += &format!("{instruction}\n");
    }
    kernel(64, &body).after(FILES)
}

fn places(kernel: &Kernel) -> Vec<String> {
    kernel.fails(DATA_RACE).labels().iter().map(|label| label.span.to_string()).collect()
}

/// A producer and a consumer, each of which also fences, and copies through two wrappers.
fn library(entry: (u32, u32), more: &[(&[(u32, u32)], &str)]) -> Kernel {
    let inside: [(&[_], _); 4] = [
        (&[entry, (3, 50), (4, 10)], FENCE),
        (&[entry, (3, 50), (4, 11), (5, 7), (6, 1)], STORE),
        (&[entry, (3, 60), (4, 20)], FENCE),
        (&[entry, (3, 60), (4, 21), (5, 7), (6, 2)], LOAD),
    ];
    inlined(&[&inside, more].concat())
}

#[test]
fn a_librarys_kernel_is_shown_above_its_wrappers_of_one_instruction() {
    let racy = library((2, 123), &[]);
    assert_eq!(places(&racy), ["/lib/gemm/loop.h:11", "/lib/gemm/loop.h:21"]);
    let chain = "loop.h:21, by way of lib/copy.h:7, called from kernel.h:60, from entry.h:123 is";
    assert_says(&racy.fails(DATA_RACE), &[chain, "`E0701@loop.h:11`"]);
}

#[test]
fn two_calls_of_a_library_are_shown_at_the_users_lines() {
    let racy = inlined(&[
        (&[(1, 5), (4, 10)], FENCE),
        (&[(1, 5), (4, 11), (6, 1)], STORE),
        (&[(1, 6), (4, 20)], FENCE),
        (&[(1, 6), (4, 21), (6, 2)], LOAD),
    ]);
    assert_eq!(places(&racy), ["/app/main.cu:5", "/app/main.cu:6"]);
}

#[test]
fn a_race_inside_one_call_shows_the_call_and_both_sides() {
    let racy = library((1, 5), &[(&[(1, 6)], FENCE)]);
    assert_eq!(places(&racy), ["/app/main.cu:5", "/lib/gemm/loop.h:11", "/lib/gemm/loop.h:21"]);
}

#[test]
fn two_calls_of_one_helper_are_shown_at_the_calls() {
    let racy = inlined(&[(&[(1, 20), (1, 3)], STORE), (&[(1, 21), (1, 3)], LOAD)]);
    assert_eq!(places(&racy), ["/app/main.cu:20", "/app/main.cu:21"]);
}

#[test]
fn an_allowance_matches_at_every_level() {
    let run = |place: &str| {
        let allow = ["E0701", "E0722"].map(|code| format!("{code}@{place}").parse().unwrap());
        library((2, 123), &[]).with(|options| options.allow = allow.into()).run(0)
    };
    for place in ["entry.h:123", "kernel.h:60", "loop.h:21", "lib/copy.h:7", "arch/copy.h:2"] {
        run(place).unwrap();
    }
    assert_eq!(run("loop.h:20").unwrap_err().code(), DATA_RACE);
}

/// nvcc spells a chain of calls out once. Line 7 calls both functions, by different chains.
#[test]
fn a_repeated_link_finds_its_chain_by_the_functions_name() {
    let body = format!(
        ".loc 1 5 1
        .loc 5 7 1, function_name $apply, inlined_at 1 5 1
        .loc 6 1 1, function_name $store, inlined_at 5 7 1
        mov.u32 %r0, 0;
        .loc 1 6 1
        .loc 5 7 1, function_name $apply, inlined_at 1 6 1
        .loc 6 2 1, function_name $load, inlined_at 5 7 1
        {LOAD}
        .loc 6 1 1, function_name $store, inlined_at 5 7 1
        {STORE}"
    );
    assert_eq!(places(&kernel(64, &body).after(FILES)), ["/app/main.cu:5", "/app/main.cu:6"]);
}

#[test]
fn inline_assembly_has_the_line_of_its_statement() {
    let body = format!(
        ".loc 1 5 1\n{STORE}\n.loc 1 7 1\n// begin inline asm\n.loc\t1 7 1\nmov.u32 %r0, 0;
        .loc\t1 8 1\n{LOAD}\n// end inline asm\n.loc\t1 9 1"
    );
    let mut lines = places(&kernel(64, &body).after(FILES));
    lines.sort();
    assert_eq!(lines, ["/app/main.cu:5", "/app/main.cu:7"]);
}
