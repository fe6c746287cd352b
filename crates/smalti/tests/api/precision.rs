//! Sums in `f16`, products of full `f32`, and casts that overflow.

use crate::ptxas::{CURRENT, assemble};
use crate::support::{agree, agree_on_tpu};
use smalti::{DType, Kernel, Target, Tensor, f8e4m3, f8e5m2, tpu};

fn tensor(dtype: DType, shape: [usize; 2], element: impl Fn(usize, usize) -> f64) -> Tensor {
    let values: Vec<_> =
        (0..shape[0] * shape[1]).map(|at| element(at / shape[1], at % shape[1])).collect();
    Tensor::from_f64(dtype, &shape, &values).unwrap()
}

/// A kernel whose `body` makes `%y`, the sum in `f16` of the products of `%sa` and `%sb`.
fn half_sum(dtype: DType, body: &str) -> Kernel {
    let text = format!(
        "kernel half(in a: {dtype}[128, 128], in b: {dtype}[16, 128], out c: f16[128, 16]) {{
           %sa = smem {dtype}[128, 128]
           %rows = smem {dtype}[16, 128]
           %landed = barrier arrivals 2
           copy_async %a, %sa, %landed
           copy_async %b, %rows, %landed
           wait %landed
           %sb = transpose %rows [1, 0]
           {body}
           store %c, %y
         }}"
    );
    Kernel::parse("half.smalti", &text).unwrap()
}

const IN_REGISTERS: &str = "%sum = accumulator f16[128, 16]
    mma %sum, %sa, %sb
    %y = load %sum";

const IN_TENSOR_MEMORY: &str = "%sum = tmem u32[128, 16]
    %done = barrier
    mma %sum, %sa, %sb accumulate false
    commit_mma %done
    wait %done
    %cells = load %sum
    %low = cast %cells to u16
    %y = bitcast %low to f16";

#[test]
fn a_sum_in_f16_that_overflows_midway_stays_infinite() {
    let in_registers = Target::ALL.iter().map(|&target| (target, IN_REGISTERS));
    for (target, body) in in_registers.chain([(Target::Sm100a, IN_TENSOR_MEMORY)]) {
        for dtype in [DType::F16, DType::F8E4M3] {
            // Row 0 adds 192² twice and takes it away twice. The other rows pick a column of `b`.
            let a = tensor(dtype, [128, 128], |row, k| match (row, k % 32) {
                (0, 0) => 192f64.copysign(63.0 - k as f64),
                _ => f64::from(row > 0 && row == k),
            });
            let b = |n: usize, k: usize| {
                if k.is_multiple_of(32) { 192.0 } else { ((n + k) % 7) as f64 }
            };
            let compiled = half_sum(dtype, body).compile(target).unwrap();
            assemble(CURRENT, &compiled).unwrap();
            let found = agree(&compiled, &[a, tensor(dtype, [16, 128], b)]).unwrap();
            let expected = |row, n| if row == 0 { f64::INFINITY } else { b(n, row) };
            let expected = tensor(DType::F16, [128, 16], expected);
            assert_eq!(found[0].to_f64(), expected.to_f64(), "{dtype} on {target}");
        }
    }
}

#[test]
fn a_product_of_full_f32_keeps_every_bit() {
    let kernel = Kernel::build("full", |k| {
        let (a, b) = (k.input::<f32>("a", [70, 130]), k.input::<f32>("b", [130, 130]));
        k.output::<f32>("c", [70, 130]).store(a.load().dot_f32(b.load()));
    })
    .unwrap();
    let fine = |row: usize, k: usize| 1.0 + (2 * (row * 130 + k) + 1) as f64 / f64::from(1 << 23);
    let inputs = [
        tensor(DType::F32, [70, 130], fine),
        tensor(DType::F32, [130, 130], |k, n| f64::from(k + n == 129)),
    ];
    let expected = tensor(DType::F32, [70, 130], |row, n| fine(row, 129 - n));
    for target in [Target::Sm80, Target::Sm90a, Target::Sm120a] {
        let compiled = kernel.compile(target).unwrap();
        assemble(CURRENT, &compiled).unwrap();
        let found = agree(&compiled, &inputs).unwrap();
        assert_eq!(found[0].to_f64(), expected.to_f64());
    }
}

#[test]
fn a_product_of_full_f32_waits_for_earlier_mmas() {
    let body = "%sum = accumulator f16[128, 16]
        mma %sum, %sa, %sb
        %ones = splat 1.0:f32 [128, 1]
        %row = splat 2.0:f32 [1, 16]
        %twos = dot %ones, %row f32
        store %rows, 0
        %product = load %sum
        %narrow = cast %twos to f16
        %y = add %product, %narrow";
    let ones = [[128, 128], [16, 128]].map(|shape| tensor(DType::F16, shape, |_, _| 1.0));
    let found = agree(&half_sum(DType::F16, body).compile(Target::Sm90a).unwrap(), &ones).unwrap();
    assert_eq!(found[0].to_f64(), [130.0; 128 * 16]);
}

#[test]
fn an_overflowing_cast_gives_infinity_or_nan() {
    let kernel = Kernel::build("narrow", |k| {
        let x = k.input::<f32>("x", [2, 6]).load();
        k.output::<f8e4m3>("e4m3", [2, 6]).store(x.cast_overflowing());
        k.output::<f8e5m2>("e5m2", [2, 6]).store(x.cast_overflowing());
    })
    .unwrap();
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let signed =
        |dtype, sizes: [f64; 6]| tensor(dtype, [2, 6], |row, at| [1.0, -1.0][row] * sizes[at]);
    let x = [signed(DType::F32, [464.0, 465.0, 61439.0, 61440.0, inf, nan])];
    let expected = [[448.0, nan, nan, nan, nan, nan], [448.0, 448.0, 57344.0, inf, inf, nan]]
        .map(|sizes| signed(DType::F32, sizes).to_f64());
    let on_gpus = [Target::Sm80, Target::Sm90a].map(|it| agree(&kernel.compile(it).unwrap(), &x));
    let on_tpu = agree_on_tpu(&kernel.compile_for_tpu(tpu::Target::V5e).unwrap(), &x);
    for found in on_gpus.into_iter().chain([on_tpu]) {
        let found: Vec<_> = found.unwrap().iter().map(Tensor::to_f64).collect();
        assert_eq!(format!("{found:?}"), format!("{expected:?}"));
    }
}
