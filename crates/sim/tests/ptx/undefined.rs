//! Undefined values that the simulator follows itself, from PTX and a launch alone.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;
use smalti_sim::Undefined;
use std::sync::Arc;

/// `%r15` is never assigned, and `%r14` is read from unwritten shared memory.
fn following(body: &str) -> Kernel {
    let undefined = Arc::new(Undefined { is_followed: true, ..Undefined::default() });
    kernel(32, &body.replace("LOAD", "ld.shared.u32 %r14, [%mine];"))
        .with(|it| it.undefined = Some(undefined))
}

/// How many words of `y` are undefined once `%r0` is stored there, and mere copies.
#[track_caller]
fn copies(body: &str) -> u64 {
    let (report, _) = following(&format!("{body}\nst.global.u32 [%yt], %r0;")).run(0).unwrap();
    report.unwritten.iter().map(|it| it.bytes / 4).sum()
}

#[test]
fn a_discarded_value_is_fine() {
    for body in [
        "LOAD selp.b32 %r0, %t, %r14, %warp0;",
        "add.u32 %r1, %r15, 1; selp.b32 %r0, %t, %r1, %warp0;",
        "LOAD and.b32 %r1, %r14, 0xf0; and.b32 %r0, %r1, 0x0f;",
        "LOAD shl.b32 %r1, %r14, 20; shr.u32 %r2, %r1, 8; shl.b32 %r0, %r2, 20;",
        "LOAD mul.lo.u32 %r0, %r14, %b;",
        "LOAD prmt.b32 %r0, %r14, %t, 0x7654;",
        "LOAD lop3.b32 %r0, 0, %r14, %t, 0xca;",
        "LOAD setp.lt.u32 %p0, %r14, 5; or.pred %p1, %p0, %warp0; mov.u32 %r0, 0; @%p1 bra on; trap; on:",
        "cvt.u16.u32 %h0, %t; mov.b32 %r1, {%h0, %h7}; add.f16x2 %r2, %r1, %r1; mov.b32 {%h1, %h2}, %r2; cvt.u32.u16 %r0, %h1;",
        "cvt.rn.f16x2.f32 %r1, %r15, %t; and.b32 %r0, %r1, 0xffff;",
        "selp.b32 %r1, 7, %r15, %first; shfl.sync.idx.b32 %r0, %r1, 0, 31, -1;",
        "div.u32 %r1, 7, %t; selp.b32 %r0, 0, %r1, %first;",
        "LOAD\n// promise %r14 < 4\nmov.u32 %r0, 0;",
    ] {
        assert_eq!(copies(body), 0, "{body}");
    }
}

#[test]
fn a_pair_of_scales_is_converted_apart() {
    let body = "cvt.rz.ue8m0x2.f32 %h0, %r15, 0f40000000; cvt.rn.bf16x2.ue8m0x2 %r1, %h0;
        cvt.rz.ue8m0x2.bf16x2 %h1, %r1; cvt.u32.u16 %r2, %h1; and.b32 %r0, %r2, 0xff;
        st.global.u32 [%yt], %r0;";
    let (report, y) = following(body).on("sm_100a").run(0).unwrap();
    assert!(report.unwritten.is_empty());
    assert_eq!(y[0], 128);
}

#[test]
fn a_pair_is_rounded_at_random_apart() {
    let unwritten = |operands: &str| {
        let body = format!(
            "cvt.rs.f16x2.f32 %r1, {operands}; and.b32 %r0, %r1, 0xffff; st.global.u32 [%yt], %r0;"
        );
        following(&body).on("sm_100a").run(0).unwrap().0.unwritten.len()
    };
    assert_eq!(["%r15, %t, %t", "%t, %r15, %t", "%t, %t, %r15"].map(unwritten), [0, 1, 1]);
}

#[test]
fn a_moved_value_is_listed() {
    assert_eq!(copies("LOAD selp.b32 %r0, %r14, %t, %first;"), 1);
    assert_eq!(copies("@%first mov.u32 %r0, 1;"), 31);
    assert_eq!(copies("LOAD cvt.rn.f16.f32 %h0, %r14; cvt.f32.f16 %r0, %h0;"), 32);
    assert_eq!(copies("selp.b32 %r1, %r15, 7, %first; shfl.sync.up.b32 %r0, %r1, 3, 0, -1;"), 2);
    assert_eq!(
        copies("selp.b32 %r1, %r15, 7, %first; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;"),
        2
    );
    assert_eq!(copies("mov.u32 %r0, 0;\n// undefined @%first %r0: it is padding\n"), 1);
    assert_eq!(
        copies(
            "LOAD and.b32 %r1, %r14, 4; mov.u32 %r2, tile; add.u32 %r2, %r2, %r1; st.shared.u32 [%mine], 0; bar.sync 0;\n// picks\nld.shared.u32 %r1, [%r2]; mov.u32 %r0, 0;"
        ),
        0
    );
}

#[test]
fn local_memory_is_followed_in_each_lane() {
    let body =
        ".local .align 4 .b8 own[8]; @!%first st.local.u32 [own], %t; st.local.u32 [own+4], %t;";
    assert_eq!(copies(&format!("{body} ld.local.u32 %r0, [own];")), 1);
    assert_eq!(copies(&format!("{body} ld.local.u32 %r0, [own+4];")), 0);
    let computed = following(&format!(
        "{body} ld.local.u32 %r0, [own]; add.u32 %r0, %r0, 1; st.global.u32 [%yt], %r0;"
    ));
    assert_says(
        &computed.fails(EVAL_UNINITIALIZED),
        &["byte 0 of local memory", "element [0, 0] of the output `y`"],
    );
}

#[test]
fn a_value_that_matters_is_a_fault() {
    for (body, text) in [
        ("LOAD add.f32 %r0, %r14, 1.0; st.global.u32 [%yt], %r0;", "of shared `tile` is read"),
        ("LOAD mul.f32 %r0, %r14, 0.0; st.global.u32 [%yt], %r0;", "depends on it"),
        ("LOAD ld.shared.u32 %r0, [%r14];", "it decides an address"),
        ("LOAD setp.eq.u32 %p0, %r14, 0; @%p0 st.global.u32 [%yt], 1;", "it decides a branch"),
        (
            "@%first bra on; mov.u32 %r1, 0; on: setp.lt.u32 %p0, %r1, 9; @%p0 bra end; end:",
            "reads a register that nothing has written",
        ),
        ("LOAD red.global.add.u32 [%y], %r14;", "depends on it"),
        ("LOAD not.b32 %r0, %r14;\n// computed %r0\nst.global.u32 [%yt], %r0;", "depends on it"),
    ] {
        assert_says(&following(body).fails(EVAL_UNINITIALIZED), &[text]);
    }
    following("rem.u32 %r0, 7, %t; st.global.u32 [%yt], %r0;").fails(EVAL_DIVISION);
    following("\n// promise %t < 4\nLOAD").fails(BROKEN_PROMISE);
}

#[test]
fn a_products_undefined_row_stays_in_its_row() {
    let product = |row: &str| {
        following(&format!(
            "mov.u32 %r1, 0; selp.b32 %r2, %r15, 0, %first;
             mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{%r4, %r5, %r6, %r7}}, {{%r1, %r2}}, {{%r1}}, {{%r1, %r1, %r1, %r1}};
             st.global.u32 [%yt], {row};"
        ))
    };
    assert!(product("%r5").run(0).unwrap().0.unwritten.is_empty());
    product("%r6").fails(EVAL_UNINITIALIZED);
}

#[test]
fn the_second_run_starts_from_the_same_buffers() {
    assert_eq!(following("LOAD red.global.add.u32 [%y], 1;").result()[0], 32);
}

#[test]
fn other_compilers_ptx_is_reported_at_the_read() {
    kernel(32, "ld.shared.u32 %r0, [%mine];").fails(UNINITIALIZED_READ);
}
