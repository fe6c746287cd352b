//! Single operations, against answers worked out from the definitions or by plain Rust.

use crate::{evaluate, options, parse_text};
use smalti_tensor::DType;

/// Each line is `operation = answer`.
const CASES: &str = "
trunc -2.75 = -2.0
sign -0.0 = -0.0
sign -3.5 = -1.0
sign nan = 0x7fffffff:f32
sign -128:i8 = -1:i8
sign 200:u8 = 1:u8
popcount -1:i16 = 16:i16
clz 0:i4 = 4:i4
clz 1:u64 = 63:u64
clz -1 = 0
add 7:i4, 1 = -8:i4
shr -8:i4, 2 = -2:i4
cast 100.0 to u4 = 15:u4
cast -3:i4 to i32 = -3
rem -5.5, 2 = -1.5
rem 1.0, 0 = 0x7fffffff:f32
rem 1.0, inf = 1.0
copysign 2.0, -0.0 = -2.0
copysign 2.0:f16, 0xfe00:f16 = -2.0:f16
pow -2.0, 3 = -8.0
pow nan, 0 = 1.0
pow -1.0, 0.5 = 0x7fffffff:f32
atan2 0.0, -0.0 = 3.14159274
sin 1.57079637 = 1.0
cos 3.14159274 = -1.0
erf 1.0 = 0.842700793
log1p 1e-20 = 1e-20
expm1 1e-20 = 1e-20
fma 4097.0, 4097, -16785408 = 1.0
bitcast 1.0 to i32 = 1065353216
cast inf to f8e4m3 = 0x7e:f8e4m3
cast -inf to f8e5m2 = 0xfb:f8e5m2
cast nan to f8e5m2 = 0x7f:f8e5m2
mul 256:f8e4m3, 2 = 0x7e:f8e4m3
div 0:f8e4m3, 0 = 0x7f:f8e4m3
add 2147483647, 1 = -2147483648
sub 0:u8, 1 = 255:u8
mul 18446744073709551615:u64, 18446744073709551615 = 1:u64
neg -128:i8 = -128:i8
neg 1:u16 = 65535:u16
abs -2147483648 = -2147483648
abs 200:u8 = 200:u8
not 5 = -6
not true = false
xor true, true = false
div -7, 2 = -3
rem -7, 2 = -1
rem 7, -2 = 1
div 4294967295:u32, 2 = 2147483647:u32
min -1, 1 = -1
min 255:u8, 1 = 1:u8
shl 1, 31 = -2147483648
shl 1, 32 = 0
shl 1, -1 = 0
shl 18446744073709551615:u64, 64 = 0:u64
shr -8, 1 = -4
shr -8, 100 = -1
shr 128:u8, 7 = 1:u8
shr 128:u8, 8 = 0:u8
lt -1:i64, 0 = true
gt 9007199254740993:i64, 9007199254740992 = true
add 2048:f16, 1 = 2048:f16
add 2048:f16, 3 = 2052:f16
add 256:bf16, 3 = 260:bf16
add 65504:f16, 16 = inf:f16
mul 0x0003:f16, 0.5 = 0x0002:f16
mul 0x00000001:f32, 3 = 0x00000003:f32
add -0.0, 0.0 = 0.0
div -1.0, 0.0 = -inf
div 1:f16, 3 = 0x3555:f16
neg 0.0 = -0.0
min 0.0, -0.0 = -0.0
max -0.0, 0.0 = 0.0
max nan, 1.0 = 0x7fffffff:f32
min 1:f16, nan = 0x7fff:f16
sub inf, inf = 0x7fffffff:f32
round 2.5 = 2.0
round 3.5 = 4.0
round -0.4 = -0.0
floor -1.5 = -2.0
ceil -0.5 = -0.0
sqrt 2.0 = 0x3fb504f3:f32
sqrt -0.0 = -0.0
rsqrt 4.0 = 0.5
exp 1.0 = 0x402df854:f32
exp -inf = 0.0
exp2 -1.0 = 0.5
exp2_ftz -1.0 = 0.5
exp2_ftz -127.0 = 0.0
log 2.0 = 0x3f317218:f32
log2 8.0 = 3.0
log 0.0 = -inf
tanh -inf = -1.0
tanh 0.5:f16 = 0.4622:f16
eq nan, nan = false
ne nan, nan = true
ge nan, 1.0 = false
eq -0.0, 0.0 = true
le 1.0, 1.0 = true
select false, 1, 2 = 2
cast -1.9 to i32 = -1
cast 1e20 to i32 = 2147483647
cast 1e20 to u64 = 18446744073709551615:u64
cast -5.0 to u8 = 0:u8
cast nan to i64 = 0:i64
cast nan to bool = true
cast -0.0 to bool = false
cast 256 to bool = true
cast true to f16 = 1:f16
cast -1:i8 to u32 = 4294967295:u32
cast 255:u8 to i32 = 255
cast 300 to i8 = 44:i8
cast 16777217 to f32 = 16777216.0
cast 65520 to f16 = inf:f16
cast 1e10:bf16 to f16 = inf:f16
cast 0x4040000000000000:i64 to bf16 = 0x5e80:bf16
cast 0x4040000000000001:i64 to bf16 = 0x5e81:bf16
cast 0x40bfffffffffffff:i64 to bf16 = 0x5e81:bf16
cast 0x4000004000000001:i64 to f32 = 0x5e800001:f32
cast -9223372036854775808:i64 to f32 = 0xdf000000:f32
";

#[test]
fn edge_cases() {
    for case in CASES.trim().lines() {
        let (operation, answer) = case.split_once(" = ").unwrap();
        let text = format!("kernel k() {{\n%x = {operation}\n%y = select true, {answer}, %x\n}}");
        let mut seen = Vec::new();
        let kernel = parse_text(&text).unwrap();
        smalti_eval::trace(&kernel, &mut [], &options(), &mut |at| seen.push(at.first.unwrap()))
            .unwrap();
        assert_eq!(seen[0], seen[1], "{case}");
    }
}

/// Applies `operation` to tiles `%x` and `%y` of random bits.
fn compare_with_rust(operation: &str, from: DType, to: DType, rust: fn(u64, u64) -> u64) {
    const COUNT: usize = 20_000;
    let text = format!(
        "kernel k(in a: {from}[2, {COUNT}], out c: {to}[{COUNT}]) {{
           %x = load %a[0]
           %y = load %a[1]
           %z = {operation}
           store %c, %z
         }}"
    );
    let mut random = fastrand::Rng::with_seed(2);
    let mut a: Vec<_> = (0..2 * COUNT * from.bytes()).map(|_| random.u8(..)).collect();
    let mut c = vec![0; COUNT * to.bytes()];
    smalti_eval::run(&parse_text(&text).unwrap(), &mut [&mut a, &mut c], &options()).unwrap();
    let raws = |bytes: &[u8], dtype: DType| -> Vec<u64> {
        bytes.chunks(dtype.bytes()).map(smalti_tensor::number::read_raw).collect()
    };
    let a = raws(&a, from);
    for (at, got) in raws(&c, to).into_iter().enumerate() {
        assert_eq!(
            got,
            rust(a[at], a[COUNT + at]),
            "{operation}: {:#x}, {:#x}",
            a[at],
            a[COUNT + at]
        );
    }
}

#[test]
fn random_bits() {
    use DType::{F32, I16, I32, I64, U64};
    fn float(raw: u64) -> f32 {
        f32::from_bits(raw as u32)
    }
    fn bits(x: f32) -> u64 {
        if x.is_nan() { 0x7fff_ffff } else { x.to_bits().into() }
    }
    compare_with_rust("add %x, %y", F32, F32, |x, y| bits(float(x) + float(y)));
    compare_with_rust("mul %x, %y", F32, F32, |x, y| bits(float(x) * float(y)));
    compare_with_rust("div %x, %y", F32, F32, |x, y| bits(float(x) / float(y)));
    compare_with_rust("sqrt %x", F32, F32, |x, _| bits(float(x).sqrt()));
    compare_with_rust("cast %x to f32", I64, F32, |x, _| bits(x as i64 as f32));
    compare_with_rust("cast %x to f32", U64, F32, |x, _| bits(x as f32));
    compare_with_rust("cast %x to i64", F32, I64, |x, _| float(x) as i64 as u64);
    compare_with_rust("cast %x to i16", F32, I16, |x, _| (float(x) as i16 as u16).into());
    compare_with_rust("mul %x, %y", I64, I64, u64::wrapping_mul);
    compare_with_rust("rem %x, %y", I32, I32, |x, y| ((x as i32 % y as i32) as u32).into());
}

#[test]
fn a_bool_in_memory_is_true_unless_it_is_zero() {
    let text =
        "kernel k(in p: bool, out c: i32) {\n%x = load %p\n%y = cast %x to i32\nstore %c, %y\n}";
    assert_eq!(evaluate(&parse_text(text).unwrap(), &[]).unwrap()[1], [1.0]);
}
