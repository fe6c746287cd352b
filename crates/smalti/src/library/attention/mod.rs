//! Attention: the problem, its checks, and the choice of a schedule for the target.

mod mma_sync;
mod softmax;
mod wgmma;

use crate::{
    Builder, DType, Diagnostic, Element, Feature, Kernel, Operand, Ref, Result, Scalar, Target,
    Tile, bf16, f16,
};
use smalti_diag::codes;

pub(super) const SOURCES: &[(&str, &str)] =
    &[(file!(), include_str!("mod.rs")), mma_sync::SOURCE, softmax::SOURCE, wgmma::SOURCE];

/// Queries for each of a block's working threads.
const ROWS: usize = 64;
const STAGES: usize = 2;

/// `o = softmax(q × kᵀ / sqrt(D)) × v`, for `q` and `o` of `[B, H, S, D]`.
///
/// Two threads each take 64 queries and keep a running softmax, so the scores never leave
/// registers. On Hopper a third streams the keys and values, and the softmax overlaps the products.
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
    /// The hardware whose shared memory and registers the tiles are sized for.
    pub target: Target,
}

impl Attention {
    /// Attention in which `q`, `k` and `v` all have `shape`, and every query sees every key. It
    /// is sized for the default target.
    pub fn new(dtype: DType, shape: [usize; 4]) -> Attention {
        Attention {
            dtype,
            shape,
            key_heads: shape[1],
            keys: shape[2],
            causal: false,
            target: Target::default(),
        }
    }

    /// The kernel. Its inputs are `q`, `k` and `v`, and its output is `o`.
    pub fn build(&self) -> Result<Kernel> {
        self.check()?;
        match self.dtype {
            DType::F16 => crate::library::build("attention", |k| self.trace::<f16>(k)),
            DType::BF16 => crate::library::build("attention", |k| self.trace::<bf16>(k)),
            other => Err(super::unsupported_type("attention", other, "f16 or bf16")),
        }
    }

    pub(super) fn check(&self) -> Result<(), Diagnostic> {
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

        // Columns past the head size read as zero, and change neither product.
        let width = size.next_power_of_two().max(16);
        let (workers, span) = self.workers_and_span(width);

        // Later queries come first, since under a causal mask they take longest.
        let bands = queries.div_ceil(workers * ROWS);
        let [block] = k.grid([bands.saturating_mul(heads).saturating_mul(batch)]);
        let (band, head, item) =
            (bands - 1 - block % bands, block / bands % heads, block / bands / heads);
        let seen = if self.causal {
            ((band + 1) * (workers * ROWS)).min(self.keys)
        } else {
            self.keys.to_tile(k)
        };
        let work = Work {
            k,
            attention: self,
            workers,
            band,
            steps: (seen - 1) / span + 1,
            queries: q.at(item).at(head),
            sources: sources.map(|source| source.at(item).at(head / (heads / self.key_heads))),
            results: o.at(item).at(head),
            stages: sources.map(|_| k.smem::<T>([STAGES, span, width])),
            own: k.smem::<T>([workers, ROWS, width]),
        };
        if self.target.has(Feature::Wgmma) { wgmma::trace(work) } else { mma_sync::trace(work) }
    }

    /// How many threads attend, and how many keys a step has, for heads padded to `width`.
    fn workers_and_span(&self, width: usize) -> (usize, usize) {
        // Beside the sum, `mma.sync` needs registers for its operands.
        let longest = if self.target.has(Feature::Wgmma) { 128 } else { 64 };
        let span = if width > 128 { longest / 2 } else { longest };
        let bytes = (2 * ROWS + 2 * STAGES * span) * width * self.dtype.bytes();
        (if bytes < self.target.shared_bytes() { 2 } else { 1 }, span)
    }
}

/// One block's queries, with the keys and values that they see.
#[derive(Clone, Copy)]
struct Work<'k, 'a, T> {
    k: &'k Builder,
    attention: &'a Attention,
    workers: usize,
    /// Which run of queries it has, of those of its head.
    band: Scalar<'k>,
    steps: Scalar<'k>,
    queries: Ref<'k, T>,
    /// The keys and the values.
    sources: [Ref<'k, T>; 2],
    results: Ref<'k, T>,
    /// For each of the sources.
    stages: [Ref<'k, T>; 2],
    /// For each worker's queries, and then its results.
    own: Ref<'k, T>,
}

impl<'k, T: Element> Work<'k, '_, T> {
    fn scores_shape(self) -> [usize; 2] {
        [ROWS, self.stages[0].shape()[1]]
    }

    fn sum_shape(self) -> [usize; 2] {
        [ROWS, self.own.shape()[2]]
    }

    /// A worker's rows of the queries or the results.
    fn rows_of(self, array: Ref<'k, T>, worker: Scalar<'k>) -> Ref<'k, T> {
        array.tile(self.sum_shape(), (self.band * self.workers + worker, 0))
    }

    fn fetch_queries(self, worker: Scalar<'k>) -> Ref<'k, T> {
        let (own, landed) = (self.own.at(worker), self.k.barriers(self.workers, 1).at(worker));
        self.k.copy_async(self.rows_of(self.queries, worker), own, landed);
        landed.wait();
        own
    }

    /// The queries are no longer needed, so the result leaves through their memory.
    fn write(self, worker: Scalar<'k>, result: Tile<'k, f32>) {
        let own = self.own.at(worker);
        own.store(result.cast::<T>());
        self.k.commit_smem();
        self.k.copy_out(own, self.rows_of(self.results, worker));
    }

    /// Hides the keys that are past the end, or after their query. Most tiles have none.
    fn masked(self, scores: Tile<'k, f32>, worker: Scalar<'k>, step: Scalar<'k>) -> Tile<'k, f32> {
        let (Work { k, attention, .. }, shape) = (self, self.scores_shape());
        let (first_query, first_key) =
            ((self.band * self.workers + worker) * ROWS, step * shape[1]);
        let last_seen = |query: Tile<'k, i32>| {
            if attention.causal { query } else { (attention.keys - 1).to_tile(k) }
        };
        let hide = || {
            let is_seen =
                (k.iota(shape, 1) + first_key).le(last_seen(k.iota(shape, 0) + first_query));
            is_seen.select(scores, f32::NEG_INFINITY)
        };
        k.if_else((first_key + (shape[1] - 1)).gt(last_seen(first_query)), hide, || scores)
    }
}
