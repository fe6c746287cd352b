//! Vector registers, and variables with initialisers.

use crate::kernel::{assert_says, kernel};
use smalti_diag::codes::*;

#[test]
fn a_vector_register_stands_for_its_elements() {
    let swap = ".func (.reg .v2 .b32 out) swap(.reg .v2 .b32 in) {
        mov.b32 out.x, in.y; mov.b32 out.g, in.r; }";
    let body = ".reg .v4 .b32 %v; .reg .v2 .b32 %w<2>; .reg .v2 .b16 %halves;
        ld.global.v4.b32 %v, [%x+16];
        mov.v4.b32 %v, {%v.y, %v.z, %v.w, %v.x};
        st.global.v4.b32 [%y], %v;
        mov.v2.b32 %w1, {%v.x, 9}; call (%w1), swap, (%w1);
        mov.b64 %rd0, %w1; st.global.b64 [%y+16], %rd0;
        mov.b32 %halves, 0x70008; st.global.b16 [%y+24], %halves.y;";
    assert_eq!(kernel(1, body).after(swap).result()[..7], [5, 6, 7, 4, 9, 5, 7]);

    for wrong in ["ld.global.v4.b32 %w, [%x];", "mov.b32 %r0, %w.z;", "add.u32 %r0, %w, 1;"] {
        kernel(1, &format!(".reg .v2 .b32 %w; {wrong}")).fails(INVALID_PTX);
    }
}

#[test]
fn constant_expressions_bind_as_in_c() {
    let body = "mov.b32 %r0, (0xf0 & 0xcc) ^ 0xaa; mov.b32 %r1, 1 | 6 ^ 3 & 5;
        mov.b32 %r2, 12 & 2 + 2 * 3; st.global.v4.u32 [%y], {%r0, %r1, %r2, %r2};";
    assert_eq!(kernel(1, body).result()[..3], [0x6a, 7, 8]);
}

const POINTERS: &str =
    ".const .u32 nine = 9; .global .attribute(.managed) .u32 words[] = {1, 2, 3};
    .global .u64 table[] = {generic(words) + 8, generic(nine), nine};
    .const .align 8 .u8 bytes[8] = {0xFF(words + 4), 0xFF00(words + 4), 0xFF0000(words + 4),
        0xFF000000(words + 4), 0xFF00000000(words + 4), 0xFF0000000000(words + 4),
        0xFF000000000000(words + 4), 0xFF00000000000000(words + 4)};";

#[test]
fn initialisers_hold_addresses() {
    let body = "ld.global.u64 %rd0, [table]; ld.u32 %r0, [%rd0];
        ld.global.u64 %rd0, [table+8]; ld.u32 %r1, [%rd0];
        ld.global.u64 %rd0, [table+16]; ld.const.u32 %r2, [%rd0];
        ld.const.u64 %rd0, [bytes]; ld.global.u32 %r3, [%rd0];
        st.global.v4.u32 [%y], {%r0, %r1, %r2, %r3};";
    assert_eq!(kernel(1, body).after(POINTERS).result()[..4], [3, 9, 9, 2]);
}

#[test]
fn a_race_through_such_an_address_is_found() {
    let body = "ld.global.u64 %rd0, [table]; st.u32 [%rd0], %b;";
    assert_says(&kernel(1, body).after(POINTERS).blocks(2).fails(DATA_RACE), &["`words`"]);
}

#[test]
fn short_inner_lists_are_laid_out_as_ptxas_does() {
    let body = "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [rows];
        st.global.v4.u32 [%y], {%r0, %r1, %r2, %r3};";
    let rows = ".global .align 16 .u32 rows[][2] = {{7}, {8}};";
    assert_eq!(kernel(1, body).after(rows).result()[..4], [7, 8, 0, 0]);
}

#[test]
fn a_functions_global_variable_exists_once() {
    let next = ".func (.reg .b32 out) next() { .global .u32 count = 5; .const .u32 step = 2;
        ld.const.u32 out, [step]; atom.global.add.u32 out, [count], out; }";
    let body = ".global .u32 count = 1; call (%r0), next; call (%r1), next;
        ld.global.u32 %r2, [count]; st.global.v4.u32 [%y], {%r0, %r1, %r2, 0};";
    assert_eq!(kernel(1, body).after(next).result()[..3], [5, 7, 1]);
}
