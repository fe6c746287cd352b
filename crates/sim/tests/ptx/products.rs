//! The edges of `wmma` and of sparse and block-scaled products. The corpus has their layouts.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;
use smalti_sim::Numerics;

const FOUR: &str = "{%r0, %r1, %r2, %r3}";
const EIGHT: &str = "{%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}";

fn repeated(value: u32, count: usize) -> String {
    format!("{{{}}}", vec![format!("{value:#x}"); count].join(", "))
}

/// An `mma` whose registers of A and of B all hold the same. Each lane's first sum goes to `y`.
fn mma(opcode: &str, a: u32, b: u32, rest: &str) -> Kernel {
    let (a, b) = (repeated(a, 4), repeated(b, if opcode.starts_with("sp") { 4 } else { 2 }));
    let product =
        format!("mma.{opcode}.sync.aligned.row.col {FOUR}, {a}, {b}, {{0, 0, 0, 0}}{rest};");
    kernel(32, &format!("{product} st.global.b32 [%yt], %r0;")).on("sm_120a")
}

fn sparse_f16(a: u32, b: u32, metadata: u32) -> Kernel {
    mma("sp.m16n8k32.f32.f16.f16.f32", a, b, &format!(", {metadata:#x}, 0"))
}

/// Every element is 6.
fn mxfp4(a_scales: u32, b_scales: u32) -> Kernel {
    let opcode = "m16n8k64.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0";
    mma(opcode, 0x7777_7777, 0x7777_7777, &format!(", {a_scales}, {{0, 0}}, {b_scales}, {{0, 0}}"))
}

fn first_sum(kernel: Kernel) -> f32 {
    f32::from_bits(kernel.result()[0])
}

fn on_hardware(kernel: Kernel) -> Kernel {
    kernel.with(|options| options.numerics = Numerics::Hardware)
}

#[test]
fn scales_may_leave_the_range_of_f32_if_their_product_does_not() {
    assert_eq!(first_sum(mxfp4(0xFEFE, 0)), 64.0 * 36.0);
    assert_eq!(first_sum(mxfp4(0xFEFE, 0xFEFE)), f32::INFINITY);
    assert!(first_sum(mxfp4(0xFF7F, 0x7F7F)).is_nan());
}

#[test]
fn a_sparse_row_does_not_see_the_rows_of_b_that_it_skips() {
    // B is 1 at each even k, and infinite at each odd one.
    assert_eq!(first_sum(sparse_f16(0x4000_4000, 0x7C00_3C00, 0x8888_8888)), 32.0);
    assert_eq!(first_sum(sparse_f16(0x4000_4000, 0x7C00_3C00, 0x8888_8884)), f32::INFINITY);
}

#[test]
fn metadata_of_zero_is_valid_only_for_elements_of_zero() {
    assert_eq!(first_sum(sparse_f16(0, 0x3C00_3C00, 0)), 0.0);
    let fault = sparse_f16(0x3C00_0000, 0, 0x4404_4444).fails(INVALID_OPERAND_VALUE);
    assert_says(&fault, &["0b0000 for row 8 of A, at columns 4 to 7"]);
    sparse_f16(0, 0, 0x4444_4445).fails(INVALID_OPERAND_VALUE);
    let tf32 = |metadata| mma("sp.m16n8k16.f32.tf32.tf32.f32", 0, 0, metadata);
    tf32(", 0x4E4E4E4E, 0").result();
    assert_says(&tf32(", 0x4E4E4E48, 0").fails(INVALID_OPERAND_VALUE), &["takes 0b0100, 0b1110"]);
}

#[test]
fn selectors_must_be_in_range() {
    let sparse = sparse_f16(0, 0, 0).replacing("0x0, 0;", "0x0, 2;");
    assert_says(&sparse.fails(INVALID_OPERAND_VALUE), &["selector 2"]);
    for (selectors, text) in [("{1, 0}", "A by {1, 0}"), ("{0, 2}", "A by {0, 2}")] {
        let fault = mxfp4(0, 0).replacing("{0, 0}", selectors).fails(INVALID_OPERAND_VALUE);
        assert_says(&fault, &[text]);
    }
    mxfp4(0, 0).replacing("{0, 0};", "{2, 3};").result();
    mxfp4(0, 0).replacing("{0, 0};", "{2, 4};").fails(INVALID_OPERAND_VALUE);
}

#[test]
fn hardware_numerics_refuse_what_they_do_not_cover() {
    assert_says(&on_hardware(mxfp4(0, 0)).fails(UNSUPPORTED_PTX), &["block-scaled products"]);
    assert_says(&on_hardware(sparse_f16(0, 0, 0)).fails(UNSUPPORTED_PTX), &["sparse products"]);
    let integers = mma("sp.m16n8k64.s32.s8.s8.s32", 0x0202_0202, u32::MAX, ", 0x44444444, 0");
    assert_eq!(on_hardware(integers).result()[0] as i32, -64);
    assert_says(&on_hardware(wmma_f16(0, 0, 0).on("sm_70")).fails(UNSUPPORTED_PTX), &["sm_70"]);
}

fn wmma_f16(a: u32, b: u32, c: u32) -> Kernel {
    let [a, b, c] = [a, b, c].map(|value| repeated(value, 8));
    let product =
        format!("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {EIGHT}, {a}, {b}, {c};");
    kernel(32, &format!("{product} st.global.b32 [%yt], %r7;"))
}

#[test]
fn hardware_numerics_cover_wmma_and_narrow_floats() {
    // Each product is half of the accumulator's last place: a tie for an fma, and kept by a tensor core.
    let (sum, exact) = (2f32.powi(24), 2f32.powi(24) + 16.0);
    let ones = || wmma_f16(0x3C00_3C00, 0x3C00_3C00, sum.to_bits());
    assert_eq!([ones(), on_hardware(ones())].map(first_sum), [sum, exact]);
    let narrow = || {
        mma("m16n8k32.kind::f8f6f4.f32.e2m1.e3m2.f32", 0x0808_0808, 0x0C0C_0C0C, "")
            .replacing("{0, 0, 0, 0}", &repeated(sum.to_bits(), 4))
    };
    assert_eq!([narrow(), on_hardware(narrow())].map(first_sum), [sum, exact + 16.0]);
}

#[test]
fn wmma_rounds_and_saturates_as_it_is_told() {
    let tiny = |rounding: &str| {
        let body = format!(
            "wmma.mma.sync.aligned.row.col.m8n8k4{rounding}.f64.f64.f64.f64 {{%rd0, %rd1}},
                 {{0d3FF0000000000000}}, {{0dB9B0000000000000}}, {{0d3FF0000000000000, 0d0000000000000000}};
             @%first st.global.b64 [%y], %rd0;"
        );
        kernel(32, &body).result()[0]
    };
    assert_eq!(["", ".rp", ".rz", ".rm"].map(tiny), [0, 0, u32::MAX - 3, u32::MAX - 3]);
    let full = |modifier: &str| {
        let body = format!(
            "wmma.mma.sync.aligned.row.col.m8n8k32.s32.u4.u4.s32{modifier} {{%r0, %r1}}, {{1}}, {{1}},
                 {{0x7FFFFFFF, 0}};
             st.global.b32 [%yt], %r0;"
        );
        kernel(32, &body).result()[0]
    };
    assert_eq!(["", ".satfinite"].map(full), [0x8000_0003, 0x7FFF_FFFF]);
}

/// Copies 16 by 16 words from `x` to `y`. The stride's register is also a result.
fn wmma_copy() -> Kernel {
    let body = format!(
        "mov.u32 %r0, 32; mov.u64 %rd0, %x;
         wmma.load.c.sync.aligned.row.m16n16k16.s32 {EIGHT}, [%rd0], %r0;
         wmma.store.d.sync.aligned.col.m16n16k16.s32 [%y], {EIGHT};"
    );
    kernel(32, &body)
}

#[test]
fn wmma_checks_its_address_and_stride() {
    let transposed: Vec<u32> = (0..256).map(|index| index % 16 * 32 + index / 16).collect();
    assert_eq!(wmma_copy().result()[..256], transposed);
    wmma_copy().replacing("%r0, 32", "%r0, 0").warns(INVALID_OPERAND_VALUE, "stride of 0");
    wmma_copy().replacing("%r7};", "%r7}, 12;").fails(INVALID_OPERAND_VALUE);
    assert_says(&wmma_copy().replacing("%r0, 32", "%r0, 34").fails(MISALIGNED_ACCESS), &["of 4"]);
    wmma_copy().replacing("%r0, 32", "%r0, %t").fails(DIVERGENT_COLLECTIVE);
    wmma_copy().replacing("%rd0, %x", "%rd0, %xt").fails(DIVERGENT_COLLECTIVE);
    let from_parameter = wmma_copy().replacing("%rd0, %x", "%rd0, %map");
    assert_says(
        &from_parameter.fails(ACCESS_OUT_OF_BOUNDS),
        &["`wmma.load`", "memory that it can use"],
    );
    // Half the alignment will do for bytes in global memory, and not for `ldmatrix`.
    let bytes = "wmma.load.a.sync.aligned.row.m16n16k16.s8 {%r0, %r1}, [%x+8], 24;";
    kernel(32, bytes).result();
    kernel(32, bytes).replacing("%x", "tile").fails(MISALIGNED_ACCESS);
}

#[test]
fn a_guard_keeps_wmma_from_running() {
    let skipped = wmma_copy().replacing("wmma.load", "@!%warp0 wmma.load");
    assert_eq!(skipped.result()[0], 32);
}

#[test]
fn matrix_loads_of_narrow_elements_are_checked_to_the_lane() {
    // Each lane stores the 4-bit elements that it will load, and nothing writes the padding.
    let packed = "
        mov.u32 %r4, tile; shr.u32 %r5, %t, 2; and.b32 %r6, %t, 3;
        mad.lo.u32 %r5, %r5, 16, %r4; mad.lo.u32 %r5, %r6, 2, %r5; st.shared.u16 [%r5], 0x4321;
        mad.lo.u32 %r4, %t, 16, %r4;
        ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {%r0}, [%r4]; st.global.b32 [%yt], %r0;";
    let load = || kernel(32, packed).on("sm_120a");
    assert_eq!(load().result()[..32], [0x0403_0201; 32]);
    load().replacing("%r6, %t, 3;", "%r6, %t, 3; xor.b32 %r6, %r6, 1;").fails(DATA_RACE);
    let wider = load().replacing("ldmatrix", "bar.warp.sync -1; ldmatrix");
    wider.replacing("b4x16_p64", "b6x16_p32").fails(UNINITIALIZED_READ);

    // Lane `4 * column + pair` stores that column of rows `2 * pair` and `2 * pair + 1`.
    let bytes = "
        mov.u32 %r4, tile; shr.u32 %r5, %t, 2; and.b32 %r6, %t, 3; add.u32 %r5, %r5, %r4;
        mad.lo.u32 %r5, %r6, 32, %r5; mad.lo.u32 %r4, %t, 16, %r4;
        stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r4], {0x04030201};
        ld.shared.u8 %r0, [%r5+24]; st.global.b32 [%yt], %r0;";
    assert_eq!(kernel(32, bytes).on("sm_100a").result()[..32], [4; 32]);
    kernel(32, bytes).on("sm_100a").replacing("+24", "+25").fails(DATA_RACE);
}

#[test]
fn a_descriptor_of_tcgen05_must_suit_its_instruction() {
    const SHAPE: u32 = 1 << 17 | 8 << 24;
    const MXFP4: u32 = SHAPE | 1 << 7 | 1 << 10 | 1 << 23;
    const SPARSE: u32 = SHAPE | 4;
    let (scaled, sparse) = ("kind::mxf4.block_scale", "sp.kind::f8f6f4");
    let cases = [
        (scaled, MXFP4 & !(1 << 23), INVALID_OPERAND_VALUE, "ue4m3 scales"),
        (scaled, MXFP4 | 1 << 29, INVALID_OPERAND_VALUE, "scale ID"),
        (scaled, MXFP4 | 1 << 4, INVALID_OPERAND_VALUE, "scale ID"),
        (scaled, MXFP4 | 1 << 16, INVALID_OPERAND_VALUE, "transposes"),
        (scaled, MXFP4 | 4 << 7, INVALID_OPERAND_VALUE, "types"),
        (scaled, MXFP4 ^ 12 << 24, INVALID_OPERAND_VALUE, "an M or N"),
        (scaled, MXFP4 | 4, INVALID_OPERAND_VALUE, "sparsity bit"),
        (scaled, MXFP4 | 1 << 31, UNSUPPORTED_PTX, "K of 96"),
        (sparse, SHAPE, INVALID_OPERAND_VALUE, "sparsity bit"),
        (sparse, SPARSE | 1, INVALID_OPERAND_VALUE, "selector"),
        ("sp.kind::f16", SPARSE | 2, UNSUPPORTED_PTX, "selector above 1"),
    ];
    for (form, bits, code, text) in cases {
        let operands =
            if form == scaled { format!("{bits}, [%r0], [%r0]") } else { format!("[%r0], {bits}") };
        let body = format!("tcgen05.mma.{form}.cta_group::1 [%r0], %rd0, %rd0, {operands}, 0;");
        assert_says(&kernel(1, &body).on("sm_100a").fails(code), &[text]);
    }
}

#[test]
fn a_form_needs_its_target() {
    let mma = |opcode: &str, rest: &str| {
        format!("mma.{opcode}.sync.aligned.row.col {FOUR}, {FOUR}, {rest};")
    };
    let (dense, sparse) = (format!("{{%r0, %r1}}, {FOUR}"), format!("{FOUR}, {FOUR}, %r0, 0"));
    let mxf4 = "kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0";
    let scales = ", %r0, {0, 0}, %r0, {0, 0}";
    let tcgen05 = |form: &str, metadata: &str| {
        format!(
            "tcgen05.mma.cta_group::1.{form} [%r0], %rd0, %rd0, {metadata}%r0, [%r0], [%r0], 0;"
        )
    };
    let cases = [
        (mma("sp.m16n8k32.f32.f16.f16.f32", &sparse), "sm_80", "sm_75"),
        (mma("sp.m16n8k64.f32.e4m3.e4m3.f32", &sparse), "sm_89", "sm_86"),
        (mma("m16n8k32.kind::f8f6f4.f32.e4m3.e5m2.f32", &dense), "sm_100a", "sm_90a"),
        (
            "tcgen05.mma.cta_group::1.kind::i8 [%r0], %rd0, %rd0, %r0, 0;".into(),
            "sm_100a",
            "sm_103a",
        ),
        (mma("m16n8k32.kind::f8f6f4.f32.e2m1.e3m2.f32", &dense), "sm_120a", "sm_100a"),
        (mma(&format!("m16n8k64.{mxf4}"), &(dense + scales)), "sm_120a", "sm_120"),
        (
            mma(&format!("sp::ordered_metadata.m16n8k128.{mxf4}"), &(sparse + scales)),
            "sm_120a",
            "sm_120f",
        ),
        (tcgen05("kind::mxf8f6f4.block_scale.block32", ""), "sm_100a", "sm_120a"),
        (tcgen05("sp.kind::mxf4.block_scale.block32", "[%r0], "), "sm_100a", "sm_100f"),
        (format!("wmma.load.a.sync.aligned.row.m16n16k16.bf16 {FOUR}, [%x];"), "sm_80", "sm_75"),
        ("wmma.load.a.sync.aligned.row.m8n8k32.s4 {%r0}, [%x];".into(), "sm_75", "sm_72"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.b8 {%r0, %r1}, [%x];".into(), "sm_100a", "sm_90a"),
        ("cvt.rz.ue8m0x2.f32 %h0, %r0, %r1;".into(), "sm_100a", "sm_90a"),
    ];
    for (body, has, lacks) in cases {
        kernel(32, &body).on(has).module().unwrap();
        assert_says(
            &kernel(32, &body).on(lacks).fails(PTX_TARGET_LACKS_INSTRUCTION),
            &[lacks, has],
        );
    }
}
