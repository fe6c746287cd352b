//! RMS normalisation along the last axis.

use super::rows::{Hardware, Rows};
use crate::{Builder, DType, Diagnostic, Element, Kernel, Result, Tile, bf16, f16};
use smalti_diag::codes;

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("rmsnorm.rs"));

/// `y = x / sqrt(mean(x²) + eps) × w` along the last axis of `x`, computed in `f32`. `w` is as long
/// as that axis. `dtype` is that of all three: `F32`, `F16` or `BF16`. `eps` is finite, and 0 or more.
///
/// A row of up to 8,192 elements is read once, and a longer one twice.
pub fn rmsnorm(dtype: DType, shape: &[usize], eps: f32) -> Result<Kernel> {
    build(dtype, shape, eps, Hardware::Gpu)
}

pub(super) fn build(dtype: DType, shape: &[usize], eps: f32, hardware: Hardware) -> Result<Kernel> {
    super::check_rows("rmsnorm", shape)?;
    if !(0.0..f32::INFINITY).contains(&eps) {
        let error = Diagnostic::error(codes::BAD_SETTING, format!("the setting `eps` is {eps:?}"));
        return Err(error.with_help("use a finite f32 that is 0 or more, such as 1e-6").into());
    }
    match dtype {
        DType::F32 => crate::library::build("rmsnorm", |k| trace::<f32>(k, shape, eps, hardware)),
        DType::F16 => crate::library::build("rmsnorm", |k| trace::<f16>(k, shape, eps, hardware)),
        DType::BF16 => crate::library::build("rmsnorm", |k| trace::<bf16>(k, shape, eps, hardware)),
        other => Err(super::unsupported_type("rmsnorm", other, "f32, f16 or bf16")),
    }
}

fn trace<'k, T: Element>(k: &'k Builder, shape: &[usize], eps: f32, hardware: Hardware) {
    let columns = shape[shape.len() - 1];
    let (x, w, y) =
        (k.input::<T>("x", shape), k.input::<T>("w", [columns]), k.output::<T>("y", shape));
    let Some(rows) = Rows::new(k, shape, hardware) else { return };
    let (x, y) = (rows.open(x), rows.open(y));
    // Elements past the end of a row read as zero, which adds nothing.
    let scale = |squares: Tile<'k, f32>| {
        rows.spread((squares.reduce_add([1]) / columns as f32 + eps).rsqrt())
    };
    let finish = |chunk, values: Tile<'k, f32>, scale| {
        let weights = w.tile([rows.tile[1]], [chunk]).load().cast::<f32>();
        rows.store(y, chunk, values * scale * weights.broadcast(rows.tile, [1]));
    };

    if rows.chunks == 1 {
        let values = rows.load(x, k.constant(0));
        return finish(k.constant(0), values, scale(values * values));
    }
    let scale = scale(k.fold(0..rows.chunks, k.splat(rows.tile, 0.0), |chunk, squares| {
        let values = rows.load(x, chunk);
        squares + values * values
    }));
    k.for_each(0..rows.chunks, |chunk| finish(chunk, rows.load(x, chunk), scale));
}
