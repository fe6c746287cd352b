//! `Numerics::Hardware`, on dot products whose results are worked out from the rule.

use crate::kernel::kernel;
use Instruction::*;
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Single};
use rustc_apfloat::{Float, FloatConvert};
use smalti_sim::Numerics;

#[derive(Clone, Copy, Debug)]
enum Instruction {
    MmaSync,
    Wgmma,
    Tcgen05,
}

type Unit = (&'static str, Instruction);

const BEFORE_HOPPER: [Unit; 3] = [("sm_80", MmaSync), ("sm_86", MmaSync), ("sm_89", MmaSync)];
const SINCE_HOPPER: [Unit; 5] = [
    ("sm_90a", MmaSync),
    ("sm_90a", Wgmma),
    ("sm_100a", MmaSync),
    ("sm_100a", Tcgen05),
    ("sm_120a", MmaSync),
];

fn all_units() -> Vec<Unit> {
    [&BEFORE_HOPPER[..], &SINCE_HOPPER].concat()
}

/// Puts A and B in `tile` with descriptors in `%rd0` and `%rd1`, whose stride repeats eight rows.
const STAGE: &str = "
    mov.u32 %r8, tile; shr.u32 %r8, %r8, 4; cvt.u64.u32 %rd0, %r8;
    or.b64 %rd0, %rd0, 0x80000; add.u64 %rd1, %rd0, 16; setp.eq.u32 %p1, %t, %t;
    @%warp0 st.shared.b32 [%mine], %r0; @%warp0 st.shared.b32 [%mine+128], %r1;
    @%warp0 st.shared.b32 [%mine+256], %r2; @%warp0 st.shared.b32 [%mine+384], %r3;
    fence.proxy.async; bar.sync 0;";

const TCGEN05: &str = "
    or.b64 %rd0, %rd0, 0x400000000000; or.b64 %rd1, %rd1, 0x400000000000;
    @%first mbarrier.init.shared.b64 [bars], 1;
    @%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [bars+8], 32; bar.sync 0;
    ld.shared.b32 %r8, [bars+8]; and.b32 %r9, %t, 96; mad.lo.u32 %r9, %r9, 65536, %r8;
    tcgen05.st.sync.aligned.32x32b.x8.b32 [%r9], {%r4, %r4, %r4, %r4, %r4, %r4, %r4, %r4};
    tcgen05.wait::st.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;
    tcgen05.fence::after_thread_sync;
    @%first tcgen05.mma.cta_group::1.kind::KIND [%r8], %rd0, %rd1, DESCRIPTOR, %p1;
    @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bars];
    WAIT(0, 0) tcgen05.fence::after_thread_sync;
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r4}, [%r9];
    tcgen05.wait::ld.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;
    @%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r8, 32;";

fn two(exponent: i32) -> f64 {
    2f64.powi(exponent)
}

/// The bytes of a value that the type holds exactly.
fn encode(ty: &str, value: f64) -> Vec<u8> {
    fn bytes<T: Float>(value: f64) -> Vec<u8>
    where
        Double: FloatConvert<T>,
    {
        let mut is_inexact = false;
        let narrow: T = Double::from_bits(value.to_bits().into()).convert(&mut is_inexact).value;
        assert!(!is_inexact || value.is_nan(), "{value:e} doesn't fit");
        narrow.to_bits().to_le_bytes()[..T::BITS / 8].to_vec()
    }
    match ty {
        "f16" => bytes::<Half>(value),
        "bf16" => bytes::<BFloat>(value),
        "e4m3" => bytes::<Float8E4M3FN>(value),
        "e5m2" => bytes::<Float8E5M2>(value),
        _ => bytes::<Single>(value),
    }
}

/// `c` plus `a * b` for each `(k, a, b)`, with the factors' type and then the accumulator's.
struct Dot<'a>([&'a str; 2], f64, &'a [(usize, f64, f64)]);

impl Dot<'_> {
    /// Gives every row of A and column of B the same values, and leaves a result in `%r4`.
    fn body(&self, instruction: Instruction) -> String {
        let &Dot([ty, result], c, terms) = self;
        let (size, mut bytes) = (encode(ty, 0.0).len(), [0; 64]);
        for &(k, a, b) in terms {
            bytes[k * size..][..size].copy_from_slice(&encode(ty, a));
            bytes[32 + k * size..][..size].copy_from_slice(&encode(ty, b));
        }
        let mut body = String::from("and.b32 %r8, %t, 3;");
        for (index, &word) in bytes.as_chunks().0.iter().enumerate() {
            let (register, lane, word) = (index / 4, index % 4, u32::from_le_bytes(word));
            body += &format!("setp.eq.u32 %p0, %r8, {lane}; @%p0 mov.b32 %r{register}, {word};");
        }
        let c = u32::from_le_bytes(encode(result, c).repeat(2).as_chunks().0[0]);
        body.extend((4..8).map(|register| format!("mov.b32 %r{register}, {c};")));
        let (k, types) = (32 / size, format!("{result}.{ty}.{ty}"));
        let d = if result == "f16" { "{%r4, %r5}" } else { "{%r4, %r5, %r6, %r7}" };
        body + &match instruction {
            MmaSync => format!(
                "mma.sync.aligned.m16n8k{k}.row.col.{types}.{result}
                {d}, {{%r0, %r0, %r1, %r1}}, {{%r2, %r3}}, {d};"
            ),
            Wgmma => format!(
                "{STAGE} wgmma.fence.sync.aligned;
                wgmma.mma_async.sync.aligned.m64n8k{k}.{types} {d}, %rd0, %rd1, %p1, 1, 1{};
                wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
                if size == 2 { ", 0, 0" } else { "" }
            ),
            Tcgen05 => {
                let (kind, code) = match ty {
                    "f16" | "bf16" => ("f16", u32::from(ty == "bf16")),
                    "tf32" => ("tf32", 2),
                    _ => ("f8f6f4", u32::from(ty == "e5m2")),
                };
                let m128n8 = 8 << 24 | 1 << 17;
                let descriptor = m128n8 | code << 10 | code << 7 | u32::from(result == "f32") << 4;
                STAGE.to_owned()
                    + &TCGEN05.replace("KIND", kind).replace("DESCRIPTOR", &descriptor.to_string())
            }
        }
    }

    fn run(&self, (target, instruction): Unit, numerics: Numerics) -> f32 {
        let widen = "cvt.u16.u32 %h0, %r4; cvt.f32.f16 %r4, %h0;";
        let widen = if self.0[1] == "f16" { widen } else { "" };
        let body = format!("{} {widen} st.global.b32 [%yt], %r4;", self.body(instruction));
        let kernel = kernel(128, &body).on(target).with(|options| options.numerics = numerics);
        let y = kernel.run(0).unwrap().1;
        assert_eq!(y[..128], [y[0]; 128]);
        f32::from_bits(y[0])
    }

    #[track_caller]
    fn gives(&self, units: &[Unit], numerics: Numerics, want: f64) {
        for &unit in units {
            let got = f64::from(self.run(unit, numerics));
            let agree = got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan();
            assert!(agree, "{got:e}, not {want:e}, from {:?} on {unit:?} by {numerics:?}", self.0);
        }
    }

    #[track_caller]
    fn by_hardware(&self, units: &[Unit], want: f64) -> &Self {
        self.gives(units, Numerics::Hardware, want);
        self
    }

    #[track_caller]
    fn by_default(&self, units: &[Unit], want: f64) {
        self.gives(units, Numerics::default(), want);
    }
}

#[test]
fn terms_are_truncated_to_24_or_25_bits_below_the_largest() {
    let small = two(-12);
    for (ty, sign) in [("f16", 1.0), ("bf16", -1.0), ("tf32", 1.0)] {
        let term = sign * 1.75 * small;
        Dot([ty, "f32"], 1.0, &[(0, term, small), (1, -1.0, 1.0)])
            .by_hardware(&BEFORE_HOPPER, sign * two(-24))
            .by_hardware(&SINCE_HOPPER, sign * 1.5 * two(-24))
            .by_default(&all_units(), sign * two(-23));
    }
}

#[test]
fn products_are_not_normalised() {
    // 1.5 × 1.5 has the exponent 0, and 2.25 × 1 has 1.
    for (a, b, want) in [(1.5, 1.5, two(-24)), (2.25, 1.0, 0.0)] {
        Dot(["f16", "f32"], two(-24), &[(0, a, b), (1, -a, b)])
            .by_hardware(&BEFORE_HOPPER, want)
            .by_default(&BEFORE_HOPPER, 0.0);
    }
}

#[test]
fn a_subnormal_factor_counts_as_having_its_formats_lowest_exponent() {
    // The product is 2⁻²⁴, but aligns to 2⁻¹⁴.
    Dot(["f16", "f32"], 1.75 * two(-38), &[(0, two(-24), 1.0)])
        .by_hardware(&BEFORE_HOPPER, two(-24) + two(-38))
        .by_hardware(&SINCE_HOPPER, two(-24) + 1.5 * two(-38))
        .by_default(&all_units(), two(-24) + 1.75 * two(-38));
}

#[test]
fn a_zero_product_does_not_decide_the_alignment() {
    Dot(["bf16", "f32"], two(-100), &[(0, two(127), 0.0)]).by_hardware(&all_units(), two(-100));
}

#[test]
fn each_block_is_rounded_towards_zero() {
    for (ty, block) in [("f16", 8), ("tf32", 4)] {
        let half_ulps = |k: usize| [(0, two(-12), two(-12)), (k, two(-12), two(-12))];
        Dot([ty, "f32"], 1.0, &half_ulps(block - 1)).by_hardware(&all_units(), 1.0 + two(-23));
        Dot([ty, "f32"], 1.0, &half_ulps(block))
            .by_hardware(&BEFORE_HOPPER, 1.0)
            .by_hardware(&SINCE_HOPPER, 1.0 + two(-23))
            .by_default(&all_units(), 1.0);
    }
}

#[test]
fn an_f16_result_is_rounded_once_to_nearest() {
    // Rounded to f32 first, this would be a tie.
    Dot(["f16", "f16"], 1.0, &[(0, two(-11), 1.0), (1, two(-12), two(-12))])
        .by_hardware(&all_units(), 1.0 + two(-10))
        .by_default(&all_units(), 1.0);
}

#[test]
fn fp8_keeps_13_bits_on_ada_and_in_wgmma() {
    let (ada, hopper) = ([("sm_89", MmaSync)], [("sm_90a", Wgmma)]);
    for ty in ["e4m3", "e5m2"] {
        let exact = 256.0 + 1.5 * two(-5);
        Dot([ty, "f32"], 256.0, &[(0, 0.25, 0.125), (1, 0.125, 0.125)])
            .by_hardware(&[ada[0], hopper[0]], 256.0 + two(-5))
            .by_hardware(&[("sm_90a", MmaSync), ("sm_100a", Tcgen05), ("sm_120a", MmaSync)], exact)
            .by_default(&[ada[0], hopper[0]], exact);
        // The sum has 13 bits too, so Ada's first block of 16 loses what Hopper's one of 32 keeps.
        Dot([ty, "f32"], 256.0, &[(0, 16.0, 16.0), (1, 0.25, 0.125), (16, -16.0, 16.0)])
            .by_hardware(&ada, 256.0)
            .by_hardware(&hopper, 256.0 + two(-5));
    }
}

#[test]
fn fp8_in_mma_sync_is_two_f16_mmas_and_an_add_on_hopper_and_blackwell() {
    let units = [("sm_90a", MmaSync), ("sm_100a", MmaSync)];
    // The small term survives only in the second MMA, after the first has cancelled.
    for (k, want) in [(4, 0.0), (2, two(-28))] {
        let terms = [(0, 1.0, 1.0), (17, -1.0, 1.0), (k, two(-14), two(-14))];
        Dot(["e5m2", "f32"], 0.0, &terms).by_hardware(&units, want).by_default(&units, 0.0);
    }
    Dot(["e5m2", "f32"], 1.0, &[(0, 1.5 * two(-12), two(-12))])
        .by_hardware(&units, 1.0 + two(-23))
        .by_hardware(&[("sm_100a", Tcgen05)], 1.0);
}

#[test]
fn the_ends_of_the_range() {
    let (units, infinity, huge) = (all_units(), f64::INFINITY, two(100));
    let bf16 = |c, terms: &[_], want| _ = Dot(["bf16", "f32"], c, terms).by_hardware(&units, want);
    bf16(1.0, &[(0, -infinity, 2.0)], -infinity);
    bf16(1.0, &[(0, infinity, 0.0)], f64::NAN);
    bf16(infinity, &[(0, -infinity, 1.0)], f64::NAN);
    bf16(f64::NAN, &[(0, 1.0, 1.0)], f64::NAN);
    bf16(two(127), &[(0, two(127), 1.0)], infinity);
    bf16(0.0, &[(0, huge, huge), (1, -huge, huge)], 0.0);
    bf16(0.0, &[(0, 1.75 * two(-75), two(-74))], two(-149));
    Dot(["f16", "f16"], 65504.0, &[(0, 4.0, 4.0)]).by_hardware(&units, infinity);
}

#[test]
fn a_tcgen05_descriptor_may_lack_its_fixed_bit() {
    let body = Dot(["f16", "f32"], 1.0, &[(0, 2.0, 3.0)]).body(Tcgen05);
    let with = |bits: &str| {
        let body = body.replace("0x400000000000", bits) + "st.global.b32 [%yt], %r4;";
        kernel(128, &body).on("sm_100a")
    };
    assert_eq!(f32::from_bits(with("0").result()[0]), 7.0);
    with("0").warns(smalti_diag::codes::INVALID_OPERAND_VALUE, "bits 46 to 48");
    with("0x800000000000").fails(smalti_diag::codes::INVALID_OPERAND_VALUE);
}
