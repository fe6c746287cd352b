use crate::{
    Builder, DType, Diagnostic, Element, Kernel, Operand, Ref, Result, Ring, Scalar, Tile, bf16,
    f16,
};
use smalti_diag::codes;

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("attention.rs"));

/// Queries for each of a block's two working threads.
const ROWS: usize = 64;
const WORKERS: usize = 2;
const STAGES: usize = 2;

/// `o = softmax(q × kᵀ / sqrt(D)) × v`, for `q` and `o` of `[B, H, S, D]`.
///
/// A loader thread streams keys and values through two rings. Two others each take 64 queries and
/// keep a running softmax, so the scores never leave registers. They take turns at the tensor
/// cores, so that one's softmax overlaps the other's products.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attention {
    /// The type of `q`, `k`, `v` and `o`: `F16` or `BF16`.
    pub dtype: DType,
    /// `[B, H, S, D]`: batch, heads, queries, and a head size of up to 256.
    pub shape: [usize; 4],
    /// The heads of `k` and `v`. Each serves an equal run of the heads of `q`.
    pub key_heads: usize,
    /// The length of `k` and `v`.
    pub keys: usize,
    /// Whether query `i` sees only the keys up to `i`. There must be as many keys as queries. A
    /// value that isn't finite may then make its column NaN for earlier queries too.
    pub causal: bool,
}

impl Attention {
    /// Attention in which `q`, `k` and `v` all have `shape`, and every query sees every key.
    pub fn new(dtype: DType, shape: [usize; 4]) -> Attention {
        Attention { dtype, shape, key_heads: shape[1], keys: shape[2], causal: false }
    }

    /// The kernel. Its inputs are `q`, `k` and `v`, and its output is `o`.
    pub fn build(&self) -> Result<Kernel> {
        self.check()?;
        match self.dtype {
            DType::F16 => Kernel::build("attention", |k| self.trace::<f16>(k)),
            DType::BF16 => Kernel::build("attention", |k| self.trace::<bf16>(k)),
            other => Err(super::unsupported_type("attention", other, "f16 or bf16")),
        }
    }

    fn check(&self) -> Result<(), Diagnostic> {
        let (&Attention { key_heads, keys, .. }, [_, heads, queries, size]) = (self, self.shape);
        let (message, help) = if size > 256 {
            (format!("the head size is {size}"), "use at most 256")
        } else if !heads.is_multiple_of(key_heads) {
            (
                format!("{key_heads} heads of keys can't serve {heads} of queries"),
                "make the first divide the second",
            )
        } else if keys == 0 && queries > 0 || self.causal && keys != queries {
            (
                format!("there are {queries} queries and {keys} keys"),
                "give at least one key, and one for each query if it is causal",
            )
        } else {
            return Ok(());
        };
        Err(Diagnostic::error(codes::INPUT_MISMATCH, message).with_help(help))
    }

    fn trace<T: Element>(&self, k: &Builder) {
        let [batch, heads, queries, size] = self.shape;
        let key_shape = [batch, self.key_heads, self.keys, size];
        let q = k.input::<T>("q", self.shape);
        let sources = ["k", "v"].map(|name| k.input::<T>(name, key_shape));
        let o = k.output::<T>("o", self.shape);
        if self.shape.contains(&0) {
            return;
        }

        // Later queries come first, since under a causal mask they take longest.
        let bands = queries.div_ceil(WORKERS * ROWS);
        let [block] = k.grid([bands.saturating_mul(heads).saturating_mul(batch)]);
        let (band, head, item) =
            (bands - 1 - block % bands, block / bands % heads, block / bands / heads);

        // Columns past the head size read as zero, and change neither product.
        let width = size.next_power_of_two().max(16);
        let span = if width > 128 { 64 } else { 128 };
        let seen = if self.causal {
            ((band + 1) * (WORKERS * ROWS)).min(self.keys)
        } else {
            self.keys.to_tile(k)
        };
        let steps = (seen - 1) / span + 1;
        let streams =
            sources.map(|_| (k.smem::<T>([STAGES, span, width]), k.ring(STAGES, 1, WORKERS)));
        let (own, landed, turn) =
            (k.smem::<T>([WORKERS, ROWS, width]), k.barriers(WORKERS, 1), k.barriers(WORKERS, 1));

        k.warpgroup("load", || {
            k.set_registers(40);
            k.for_each(k.constant(0)..steps, |step| {
                for (source, (buffer, ring)) in sources.into_iter().zip(streams) {
                    let (slot, rows) =
                        (ring.acquire(step), source.at(item).at(head / (heads / self.key_heads)));
                    k.copy_async(rows.tile([span, width], (step, 0)), buffer.at(slot), slot.full);
                }
            });
            streams.iter().for_each(|(_, ring)| ring.drain(steps));
        });

        k.warpgroups("attend", WORKERS, |worker| {
            k.set_registers(232);
            let (position, own) = ((band * WORKERS + worker, 0), own.at(worker));
            k.copy_async(q.at(item).at(head).tile([ROWS, width], position), own, landed.at(worker));
            landed.at(worker).wait();

            // The second worker starts a step's first product only once the first has finished it.
            let in_turn = |step: Scalar, product: &dyn Fn()| {
                k.when(worker.eq(1) | step.gt(0), || turn.at(worker).wait());
                product();
                k.wait_mma(0);
                k.when(worker.eq(0) | (step + 1).lt(steps), || turn.at(1 - worker).arrive());
            };
            let result = self.attend(k, own, position.0 * ROWS, steps, streams, in_turn);

            // The queries are no longer needed, so the result leaves through their memory.
            own.store(result.cast::<T>());
            k.commit_smem();
            k.copy_out(own, o.at(item).at(head).tile([ROWS, width], position));
        });
    }

    fn attend<'k, T: Element>(
        &self,
        k: &'k Builder,
        queries: Ref<'k, T>,
        first_query: Scalar<'k>,
        steps: Scalar<'k>,
        [(keys, key_ring), (values, value_ring)]: [(Ref<'k, T>, Ring<'k>); 2],
        in_turn: impl Fn(Scalar<'k>, &dyn Fn()),
    ) -> Tile<'k, f32> {
        let (scores_shape, sum_shape) = ([ROWS, keys.shape()[1]], [ROWS, keys.shape()[2]]);
        // In base 2, which is what the hardware's exponential takes.
        let scale = (std::f64::consts::LOG2_E / (self.shape[3] as f64).sqrt()) as f32;
        let sum = k.accumulator::<f32>(sum_shape);

        let start = (k.splat([ROWS], f32::MIN), k.splat([ROWS], 0.0));
        let (_, total) = k.fold(k.constant(0)..steps, start, |step, (old_peak, total)| {
            let (products, slot) = (k.accumulator::<f32>(scores_shape), key_ring.wait(step));
            in_turn(step, &|| products.mma(queries, keys.at(slot).transpose([1, 0])));
            key_ring.release(step);
            let scores =
                self.masked(k, products.load() * scale, first_query, step * scores_shape[1]);

            let peak = old_peak.max(scores.reduce_max([1]));
            let (weights, decay) =
                ((scores - peak.broadcast(scores_shape, [0])).exp2(), (old_peak - peak).exp2());
            sum.store(sum.load() * decay.broadcast(sum_shape, [0]));
            sum.mma(weights.cast::<T>(), values.at(value_ring.wait(step)));
            let total = total * decay + weights.reduce_add([1]);
            k.wait_mma(0);
            value_ring.release(step);
            (peak, total)
        });
        sum.load() * (1.0 / total).broadcast(sum_shape, [0])
    }

    /// Hides the keys that are past the end, or after their query. Most tiles have none.
    fn masked<'k>(
        &self,
        k: &'k Builder,
        scores: Tile<'k, f32>,
        first_query: Scalar<'k>,
        first_key: Scalar<'k>,
    ) -> Tile<'k, f32> {
        let shape = scores.shape();
        let last_seen =
            |query: Tile<'k, i32>| if self.causal { query } else { (self.keys - 1).to_tile(k) };
        let hide = || {
            let is_seen =
                (k.iota(&shape, 1) + first_key).le(last_seen(k.iota(&shape, 0) + first_query));
            is_seen.select(scores, f32::NEG_INFINITY)
        };
        k.if_else((first_key + (shape[1] - 1)).gt(last_seen(first_query)), hide, || scores)
    }
}
