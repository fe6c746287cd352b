//! Indirect calls. The corpus has nvcc's virtual functions.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

const FUNCTIONS: &str = "
    .func (.reg .b32 out) twice(.reg .b32 in) { add.u32 out, in, in; }
    .func (.reg .b32 out) square(.reg .b32 in) { mul.lo.u32 out, in, in; ret; }
    .func (.reg .b32 out) wide(.reg .b64 in) { cvt.u32.u64 out, in; }
    .func apply(.reg .b64 f) { shape: .callprototype _ (.reg .b64 _); call f, (f), shape; }
    .func idle(.reg .b64 f) { }
    .global .u64 table[] = {twice, square, wide}, pair[] = {twice, square};";

fn calling(choices: &str) -> Kernel {
    let body = format!(
        "shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);
        list: .calltargets twice, square;
        rem.u32 %r1, %t, 2; mov.u64 %rd0, table; mad.wide.u32 %rd0, %r1, 8, %rd0;
        ld.global.u64 %rd0, [%rd0]; mov.u32 %r0, 99; setp.ne.u32 %p0, %t, 4;
        @%p0 call (%r0), %rd0, (%t), {choices};
        st.global.u32 [%yt], %r0;"
    );
    kernel(6, &body).after(FUNCTIONS)
}

#[test]
fn each_lane_calls_its_own_function() {
    for choices in ["shape", "list", "pair"] {
        assert_eq!(calling(choices).result()[..6], [0, 1, 4, 9, 99, 25], "{choices}");
    }
}

#[test]
fn a_function_of_another_prototype_is_a_fault() {
    let third = calling("shape").replacing("%t, 2;", "%t, 3;");
    assert_says(&third.fails(INVALID_OPERAND_VALUE), &["no function", "lane 2"]);
}

#[test]
fn recursion_through_a_pointer_is_refused_only_if_it_happens() {
    let applying = |name: &str| {
        let body = format!(
            "mov.u64 %rd1, apply; mov.u64 %rd0, {name}; call apply, (%rd0); st.global.u32 [%y], 1;"
        );
        kernel(1, &body).after(FUNCTIONS)
    };
    assert_eq!(applying("idle").result()[0], 1);
    assert_says(&applying("apply").fails(UNSUPPORTED_PTX), &["recursion"]);
}
