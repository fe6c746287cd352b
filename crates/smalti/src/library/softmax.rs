//! Softmax along the last axis.

use super::rows::{Hardware, Rows};
use crate::{Builder, DType, Element, Kernel, Result, bf16, f16};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("softmax.rs"));

/// The softmax `y` of `x` along its last axis, computed in `f32`. `dtype` is `F32`, `F16` or `BF16`.
///
/// A row of up to 8,192 elements is read once, and a longer one twice.
pub fn softmax(dtype: DType, shape: &[usize]) -> Result<Kernel> {
    build(dtype, shape, Hardware::Gpu)
}

pub(super) fn build(dtype: DType, shape: &[usize], hardware: Hardware) -> Result<Kernel> {
    super::check_rows("softmax", shape)?;
    match dtype {
        DType::F32 => crate::library::build("softmax", |k| trace::<f32>(k, shape, hardware)),
        DType::F16 => crate::library::build("softmax", |k| trace::<f16>(k, shape, hardware)),
        DType::BF16 => crate::library::build("softmax", |k| trace::<bf16>(k, shape, hardware)),
        other => Err(super::unsupported_type("softmax", other, "f32, f16 or bf16")),
    }
}

fn trace<T: Element>(k: &Builder, shape: &[usize], hardware: Hardware) {
    let (x, y) = (k.input::<T>("x", shape), k.output::<T>("y", shape));
    let Some(rows) = Rows::new(k, shape, hardware) else { return };
    let (x, y) = (rows.open(x), rows.open(y));
    let load = |chunk| rows.inside(chunk).select(rows.load(x, chunk), f32::NEG_INFINITY);

    if rows.chunks == 1 {
        let (chunk, values) = (k.constant(0), load(k.constant(0)));
        let powers = (values - rows.spread(values.reduce_max([1]))).exp();
        return rows.store(y, chunk, powers * rows.spread(1.0 / powers.reduce_add([1])));
    }

    // The peak starts finite, so that a chunk of nothing but -inf adds zeros and not NaNs.
    let start = (k.splat([rows.tile[0]], f32::MIN), k.splat([rows.tile[0]], 0.0));
    let (peak, total) = k.fold(0..rows.chunks, start, |chunk, (old_peak, total)| {
        let values = load(chunk);
        let peak = old_peak.max(values.reduce_max([1]));
        let sum = (values - rows.spread(peak)).exp().reduce_add([1]);
        (peak, total * (old_peak - peak).exp() + sum)
    });
    let (peak, scale) = (rows.spread(peak), rows.spread(1.0 / total));
    k.for_each(0..rows.chunks, |chunk| {
        rows.store(y, chunk, (rows.load(x, chunk) - peak).exp() * scale)
    });
}
