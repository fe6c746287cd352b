//! Attention for a TPU.

use super::{LANES, SUBLANES};
use crate::library::{Attention, check_setting, unsupported_type};
use crate::{Builder, DType, Kernel, Multiplies, Operand, Result, Tile, bf16, f16};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("attention.rs"));

/// The attention that `problem` describes, whose `target` is ignored.
///
/// `tile` is the queries of a block and the keys of a step: multiples of 8 and 128, such as 512 each.
/// The type is `BF16`, or `F16`, which takes a fallback.
pub fn attention(problem: &Attention, tile: [usize; 2]) -> Result<Kernel> {
    problem.check()?;
    check_setting("tile_q", tile[0], SUBLANES, 2048)?;
    check_setting("tile_k", tile[1], LANES, 2048)?;
    match problem.dtype {
        DType::BF16 => crate::library::build("attention", |k| trace::<bf16>(k, problem, tile)),
        DType::F16 => crate::library::build("attention", |k| trace::<f16>(k, problem, tile)),
        other => Err(unsupported_type("attention", other, "bf16 or f16")),
    }
}

fn trace<'k, T: Multiplies<Sum = f32>>(k: &'k Builder, problem: &Attention, tile: [usize; 2]) {
    let &Attention { shape: [batch, heads, queries, size], key_heads, keys, causal, .. } = problem;
    let q = k.input::<T>("q", problem.shape);
    let sources = ["k", "v"].map(|name| k.input::<T>(name, [batch, key_heads, keys, size]));
    let o = k.output::<T>("o", problem.shape);
    if problem.shape.contains(&0) {
        return;
    }
    let (rows, span) = (tile[0].min(queries), tile[1].min(keys));
    let steps = keys.div_ceil(span);
    let ([item, head, band], [step]) =
        (k.grid([batch, heads, queries.div_ceil(rows)]), k.steps([steps]));

    // A step that the mask hides leaves its windows where they are, and so fetches nothing.
    let last_step = if causal { ((band + 1) * rows - 1) / span } else { (steps - 1).to_tile(k) };
    let [q, o] = [q, o].map(|all| all.at(item).at(head).tile([rows, size], (band, 0)).window());
    let [key_rows, values] = sources.map(|all| {
        all.at(item)
            .at(head / (heads / key_heads))
            .tile([span, size], (step.min(last_step), 0))
            .window()
    });

    // Each row's peak and total fill a register's lanes, so using them moves nothing.
    let [peak, total] = [(); 2].map(|()| k.smem::<f32>([rows, LANES]));
    let sum = k.smem::<f32>([rows, size]);
    let in_lanes = |column: Tile<'k, f32>| column.broadcast([rows, LANES], [0]);
    let across = |lanes: Tile<'k, f32>, width: usize| {
        k.concat(&vec![lanes; width.div_ceil(LANES)], 1).slice([rows, width], [0, 0])
    };
    k.when(step.eq(0), || {
        peak.store(f32::MIN);
        total.store(0.0);
        sum.store(0.0);
    });

    k.when(step.le(last_step), || {
        let mut scores = q.load().dot(key_rows.load().transpose([1, 0]));
        let key = k.iota([rows, span], 1) + step * span;
        if causal {
            scores =
                key.le(k.iota([rows, span], 0) + band * rows).select(scores, f32::NEG_INFINITY);
        } else if !keys.is_multiple_of(span) {
            scores = key.lt(keys).select(scores, f32::NEG_INFINITY);
        }
        // In base 2, which is what the hardware's exponential takes.
        let scale = (std::f64::consts::LOG2_E / (size as f64).sqrt()) as f32;
        let old_peak = peak.load();
        let new_peak = old_peak.max(in_lanes(scores.reduce_max([1])));
        let weights = ((scores - across(new_peak, span)) * scale).exp2();
        let decay = ((old_peak - new_peak) * scale).exp2();
        peak.store(new_peak);
        total.store(total.load() * decay + in_lanes(weights.reduce_add([1])));
        sum.store(sum.load() * across(decay, size) + weights.cast::<T>().dot(values.load()));
    });
    k.when(step.eq(steps - 1), || {
        o.store((sum.load() * across(1.0 / total.load(), size)).cast::<T>())
    });
}
