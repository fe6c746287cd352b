//! Products of operands that lie either way round, anywhere in their allocations.

use super::program::Program;
use smalti::{DType, Tensor};

pub fn generate(p: &mut Program) {
    let dtype = p.pick(&[DType::F16, DType::BF16]);
    let m = p.pick(&[64, 64, 128]);
    let n = p.pick(if m == 64 {
        &[8, 16, 24, 32, 48, 64, 72, 96, 128, 192, 256, 320]
    } else {
        &[8, 32, 64, 96][..]
    });
    let depth = p.pick(&[16, 32, 48, 64, 96]);
    let (mut a, b) = (operand(p, dtype, [m, depth]), operand(p, dtype, [depth, n]));
    let sum = p.value(format!("accumulator f32[{m}, {n}]"));
    if p.one_in(3) {
        let data = integers(p, dtype, &[m, n]);
        let view = stage(p, data);
        let half = p.value(format!("load {view}"));
        let start = p.value(format!("cast {half} to f32"));
        p.line(format!("store {sum}, {start}"));
    }
    let rounds = p.rng.u32(1..3);
    p.line(format!("for %round = 0 to {rounds} {{"));
    if p.one_in(3) {
        a = p.value(format!("load {a}"));
    }
    p.line(format!("mma {sum}, {a}, {b}"));
    p.line("}");

    let (exact, to) =
        (p.value(format!("load {sum}")), p.pick(&[dtype, dtype, DType::F32, DType::I8]));
    let result = p.value(format!("cast {exact} to {to}"));
    let output = p.global("inout", to, &[m, n]);
    if to == DType::F32 && m * n > 8192 || p.one_in(3) {
        return p.line(format!("store {output}, {result}"));
    }
    let flipped = p.one_in(3);
    let shape = if flipped { [n, m] } else { [m, n] };
    let whole = shape.map(|size| size + p.pick(&[0, 0, 8]));
    let buffer = p.value(format!("smem {to}{whole:?}"));
    let mut view = p.view(&buffer, &whole, &shape, false);
    if flipped {
        view = p.value(format!("transpose {view} [1, 0]"));
    }
    p.line(format!("store {view}, {result}"));
    p.line("commit_smem");
    p.line(format!("copy_out {view}, {output}"));
}

/// Small integers, so that sums are exact in any order.
fn integers(p: &mut Program, dtype: DType, shape: &[usize]) -> Tensor {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|_: usize| f64::from(p.rng.i32(-3..=3))).collect();
    Tensor::from_f64(dtype, shape, &values).unwrap()
}

/// Brings `data` into shared memory, by a copy or by a store.
fn stage(p: &mut Program, data: Tensor) -> String {
    let buffer = p.value(format!("smem {}{:?}", data.dtype(), data.shape()));
    let source = p.param("in", data);
    if p.one_in(4) {
        let tile = p.value(format!("load {source}"));
        p.line(format!("store {buffer}, {tile}"));
        p.line("commit_smem");
    } else {
        let barrier = p.value("barrier");
        p.line(format!("copy_async {source}, {buffer}, {barrier}"));
        p.line(format!("wait {barrier}"));
    }
    buffer
}

fn operand(p: &mut Program, dtype: DType, mut shape: [usize; 2]) -> String {
    let flipped = p.rng.bool();
    if flipped {
        shape.reverse();
    }
    let margins = [(); 2].map(|()| p.pick(&[0, 0, 0, 8, 16, 32]));
    let stages = if shape[0] * shape[1] <= 4096 { p.rng.usize(1..3) } else { 1 };
    let data = integers(p, dtype, &[stages, shape[0] + margins[0], shape[1] + margins[1]]);
    let (buffer, stage) = (stage(p, data), p.rng.usize(..stages));
    let [row, column] = margins.map(|margin| {
        let start = 8 * p.rng.usize(..=margin / 8);
        p.offset(start as i32, 8)
    });
    let stage = p.offset(stage as i32, 1);
    let view = p
        .value(format!("slice {buffer}[{stage}, {row} +: {}, {column} +: {}]", shape[0], shape[1]));
    if flipped { p.value(format!("transpose {view} [1, 0]")) } else { view }
}
