//! Video instructions, against values worked out from the manual.

use crate::instructions::value;
use crate::kernel::kernel;
use smalti_diag::codes::*;

const SOURCES: &str = "mov.b32 %r1, 0xFF7F0280; mov.b32 %r2, 0x80010503; mov.b32 %r3, 0x11223344;";

#[test]
fn they_select_saturate_and_merge() {
    let cases: &[(&str, u32)] = &[
        ("vadd.s32.s32.u32 %r0, %r1.b0, %r2.b3", 0),
        ("vadd.u32.u32.u32.sat %r0, %r1, %r2", !0),
        ("vsub.u32.u32.u32.sat %r0.b1, %r1.b1, %r2.b1, %r3", 0x1122_0044),
        ("vabsdiff.s32.s32.s32.sat %r0.h1, %r1.b2, %r2.h1, %r3", 0x7FFF_3344),
        ("vabsdiff.u32.u32.u32.add %r0, %r1.b1, %r2.b1, %r3", 0x1122_3347),
        ("vmin.s32.s32.s32.max %r0, %r1, %r2, %r3", 0x1122_3344),
        ("vmax.u32.u32.u32.min %r0, %r1.b1, %r2.b1, %r3", 5),
        ("vshl.u32.u32.u32.wrap.add %r0, %r1.b1, 33, %r3", 0x1122_3348),
        ("vshl.u32.u32.u32.clamp %r0, %r1, 33", 0),
        ("vshr.s32.s32.u32.clamp %r0, %r1, %r2", !0),
        ("vshr.u32.u32.u32.wrap %r0, %r1, %r2", 0x1FEF_E050),
        ("vset.s32.u32.lt %r0, %r1, %r3", 1),
        ("vset.u32.u32.lt.add %r0, %r1, %r3, %r3", 0x1122_3344),
        ("vmad.u32.u32.u32.po %r0, %r1.b1, %r2.b1, %r3", 0x1122_334F),
        ("vmad.s32.s32.s32.shr7 %r0, -%r1.b0, %r2.b1, 0", 5),
        ("vmad.s32.s32.s32 %r0, %r1.b1, %r2.b1, -%r3", 0xEEDD_CCC6),
        ("vmad.s32.s32.s32.sat %r0, %r2, %r3, %r1", 0x8000_0000),
        ("vadd4.u32.u32.u32 %r0.b20, %r1.b0123, %r2.b4444, %r3", 0x1105_3302),
        ("vavrg4.s32.s32.s32 %r0, %r1, %r2, %r3", 0xBF40_04C1),
        ("vsub2.s32.s32.s32.sat %r0.h1, %r1.h20, %r2.h32, %r3", 0x7FFF_3344),
        ("vmax2.u32.u32.u32.add %r0.h0, %r1, %r2, %r3", 0x1122_3847),
        ("vset4.s32.s32.gt.add %r0, %r1, %r2, %r3", 0x1122_3346),
    ];
    for &(code, want) in cases {
        assert_eq!(value(&format!("{SOURCES} {code}")), want, "{code}");
    }
}

#[test]
fn what_the_manual_leaves_open_or_forbids_is_refused() {
    for (body, code) in [
        ("vadd.u32.u32.u32.min %r0, %r1, %r2, %r3;", UNSUPPORTED_PTX),
        ("vshl.s32.s32.u32.sat.clamp %r0, %r1, %r2;", UNSUPPORTED_PTX),
        ("vmad.s32.u32.u32.sat %r0, %r1, %r2, -%r3;", UNSUPPORTED_PTX),
        ("vadd.u32.u32.u32 %r0, %r1.h2, %r2;", INVALID_PTX),
        ("vadd.u32.u32.u32 %r0, -%r1, %r2;", INVALID_PTX),
        ("vadd.u32.u32.u32.add %r0, %r1, %r2;", INVALID_PTX),
        ("vadd4.u32.u32.u32 %r0, %r1.b0, %r2, %r3;", INVALID_PTX),
        ("vadd2.u32.u32.u32 %r0.b0, %r1, %r2, %r3;", INVALID_PTX),
    ] {
        kernel(1, body).fails(code);
    }
}
