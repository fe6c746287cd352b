//! The matrix product for a TPU.

use super::{LANES, SUBLANES};
use crate::library::{check_setting, unsupported_type};
use crate::{Builder, DType, Kernel, Multiplies, Result, bf16, f16};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("matmul.rs"));

/// `c = a × b`, for row-major `a` of `[m, k]` and `b` of `[k, n]`, summed in `f32`.
///
/// `size` is `[m, n, k]`, and `tile` is that of one step: multiples of 8, 128 and 128, such as 512
/// each. `dtype` is `BF16`, or `F16`, which takes a fallback.
pub fn matmul(dtype: DType, size: [usize; 3], tile: [usize; 3]) -> Result<Kernel> {
    for ((name, unit), side) in
        [("tile_m", SUBLANES), ("tile_n", LANES), ("tile_k", LANES)].into_iter().zip(tile)
    {
        check_setting(name, side, unit, 2048)?;
    }
    match dtype {
        DType::BF16 => crate::library::build("matmul", |k| trace::<bf16>(k, size, tile)),
        DType::F16 => crate::library::build("matmul", |k| trace::<f16>(k, size, tile)),
        other => Err(unsupported_type("matmul", other, "bf16 or f16")),
    }
}

fn trace<T: Multiplies<Sum = f32>>(k: &Builder, size: [usize; 3], tile: [usize; 3]) {
    let [m, n, depth] = size;
    let (a, b) = (k.input::<T>("a", [m, depth]), k.input::<T>("b", [depth, n]));
    let c = k.output::<T>("c", [m, n]);
    if size.contains(&0) {
        return;
    }
    let [rows, columns, span] = [0, 1, 2].map(|axis| tile[axis].min(size[axis]));
    let steps = depth.div_ceil(span);
    let ([i, j], [step]) = (k.grid([m.div_ceil(rows), n.div_ceil(columns)]), k.steps([steps]));
    let (a, b) =
        (a.tile([rows, span], [i, step]).window(), b.tile([span, columns], [step, j]).window());
    let c = c.tile([rows, columns], [i, j]).window();
    if steps == 1 {
        return c.store(a.load().dot(b.load()).cast::<T>());
    }

    let sum = k.smem::<f32>([rows, columns]);
    k.when(step.eq(0), || sum.store(0.0));
    sum.store(sum.load() + a.load().dot(b.load()));
    k.when(step.eq(steps - 1), || c.store(sum.load().cast::<T>()));
}
