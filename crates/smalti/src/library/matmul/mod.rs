//! The settings and the order of tiles. Each kind of tensor core has a kernel of its own.

mod mma_sync;
mod queue;
mod tcgen05;
mod wgmma;

use crate::{
    Builder, DType, Device, Element, Feature, Kernel, Operand, Ref, Result, Scalar, Target, bf16,
    f16,
};

pub(super) const SOURCES: &[(&str, &str)] = &[
    (file!(), include_str!("mod.rs")),
    mma_sync::SOURCE,
    queue::SOURCE,
    tcgen05::SOURCE,
    wgmma::SOURCE,
];

/// `c = a × b`, for row-major `a` of `[m, k]` and `b` of `[k, n]`, summed in `f32`.
///
/// Blocks are persistent: each takes one tile of `c` after another through a ring of stages, and is
/// already fetching the next while the last is written out. The kernel is made for the tensor cores
/// of the device's target, so compile it for that.
///
/// ```
/// use smalti::{DType, Device, Tensor, library::Matmul};
///
/// let (a, b) = (Tensor::random(DType::F16, &[100, 48], 1)?, Tensor::random(DType::F16, &[48, 72], 2)?);
/// let device = Device::auto()?;
/// let kernel = Matmul::new(DType::F16, [100, 72, 48], &device).build()?;
/// let run = device.run(&kernel.compile(device.target())?, &[&a, &b])?;
/// assert_eq!(run.outputs[0].shape(), [100, 72]);
/// # Ok::<(), smalti::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matmul {
    /// The type of `a`, `b` and `c`: `F16` or `BF16`.
    pub dtype: DType,
    /// `[m, n, k]`, which may be any sizes.
    pub size: [usize; 3],
    /// The `[m, n, k]` of one step: multiples of 64, 8 and 16.
    ///
    /// Tensor memory takes up to 256 columns, of 128 rows in one block or, if they are a multiple
    /// of 16, of 256 rows in a pair of blocks. Other tiles fall back to `mma.sync` there.
    pub tile: [usize; 3],
    /// Steps in flight. `None` is as many as fit in shared memory, up to 4, or 6 with tensor memory.
    pub stages: Option<usize>,
    /// Rows of tiles that are worked on together, to share what is in the L2 cache.
    pub group: usize,
    /// The most blocks to launch. A pair of blocks is never split.
    pub blocks: usize,
    /// The threads that multiply, of 4 warps each: 1, or 2 if the tile splits in two. It has no
    /// effect with tensor memory.
    pub threads: usize,
    /// 1, or 2 for pairs of blocks with tiles one above the other, which read `b` once for both. It
    /// has an effect only on Hopper.
    pub cluster: usize,
    target: Target,
}

impl Matmul {
    /// Settings that suit `size`, which is `[m, n, k]`, on `device`.
    pub fn new(dtype: DType, size: [usize; 3], device: &Device) -> Matmul {
        let ([m, n, k], blocks, target) = (size, device.multiprocessors(), device.target());
        let fills = |rows, columns| m.div_ceil(rows).saturating_mul(n.div_ceil(columns)) >= blocks;
        let [rows, columns] = match (target.has(Feature::TensorMemory), target.has(Feature::Wgmma))
        {
            // Pairs are worth it only where TMA does the copies.
            (true, _) if fills(128, 256) && m > 128 && (n | k).is_multiple_of(8) => [256, 256],
            (true, _) | (_, true) if fills(128, 256) => [128, 256],
            (false, false) if fills(256, 128) && m > 128 => [256, 128],
            _ => [128, 128],
        };
        // Three stages of the largest tiles take 144 KiB at a depth of 64.
        let tile = [rows, columns, if target.shared_bytes() > 160 << 10 { 64 } else { 32 }];
        Matmul { dtype, size, tile, stages: None, group: 8, blocks, threads: 2, cluster: 1, target }
    }

    /// The kernel. Its inputs are `a` and `b`, and its output is `c`.
    pub fn build(&self) -> Result<Kernel> {
        let ([m, n, k], stages) = (self.tile, self.stages.unwrap_or(1));
        let settings = [
            ("tile_m", m, 64, 512),
            ("tile_n", n, 8, 512),
            ("tile_k", k, 16, 1024),
            ("stages", stages, 1, 32),
            ("group", self.group, 1, 1 << 16),
            ("blocks", self.blocks, 1, 1 << 16),
            ("threads", self.threads, 1, 2),
            ("cluster", self.cluster, 1, 2),
        ];
        for (name, value, unit, most) in settings {
            super::check_setting(name, value, unit, most)?;
        }
        match self.dtype {
            DType::F16 => crate::library::build("matmul", |k| self.trace::<f16>(k)),
            DType::BF16 => crate::library::build("matmul", |k| self.trace::<bf16>(k)),
            other => Err(super::unsupported_type("matmul", other, "f16 or bf16")),
        }
    }

    fn trace<T: Element>(&self, k: &Builder) {
        let [m, n, depth] = self.size;
        let arrays =
            [k.input::<T>("a", [m, depth]), k.input::<T>("b", [depth, n]), k.output("c", [m, n])];
        if m == 0 || n == 0 {
            return;
        }
        if self.target.has(Feature::TensorMemory) && tcgen05::takes(self.tile) {
            tcgen05::trace(self, k, arrays);
        } else if self.target.has(Feature::Wgmma) {
            wgmma::trace(self, k, arrays);
        } else {
            mma_sync::trace(self, k, arrays);
        }
    }

    /// How many stages of `stage` elements fit beside `other` elements, up to `most`.
    fn stages(&self, stage: usize, other: usize, most: usize) -> usize {
        let bytes = self.dtype.bytes();
        // A kibibyte is left for the barriers and for alignment.
        let free = self.target.shared_bytes().saturating_sub(other * bytes + 1024);
        self.stages.unwrap_or((free / (stage * bytes)).clamp(1, most))
    }
}

/// `a`, `b` and `c`.
type Arrays<'k, T> = [Ref<'k, T>; 3];

/// The tiles that a block, or a pair of blocks, takes in turn.
///
/// Together they walk down the columns of a band of `group` rows, and then move to the next band.
/// Blocks that run at the same time then read the same few rows of `a` and columns of `b`.
#[derive(Clone, Copy)]
struct Schedule<'k> {
    rows: usize,
    columns: usize,
    group: usize,
    first: Scalar<'k>,
    stride: usize,
    /// How many tiles it takes, which is at least one.
    rounds: Scalar<'k>,
}

impl<'k> Schedule<'k> {
    /// Sets the grid, with `sharers` neighbouring blocks to a `tile`.
    fn new(matmul: &Matmul, k: &'k Builder, tile: [usize; 2], sharers: usize) -> Schedule<'k> {
        let [rows, columns] = [0, 1].map(|axis| matmul.size[axis].div_ceil(tile[axis]));
        let tiles = rows.saturating_mul(columns);
        let stride = (matmul.blocks / sharers).clamp(1, tiles);
        let [block] = k.grid([stride * sharers]);
        let first = block / sharers;
        let rounds = ((tiles - 1).to_tile(k) - first) / stride + 1;
        Schedule { rows, columns, group: matmul.group.min(rows), first, stride, rounds }
    }

    /// The row and the column of the tile of a round.
    fn position(self, round: Scalar<'k>) -> (Scalar<'k>, Scalar<'k>) {
        // The `min` changes nothing, but proves that no position is negative, as TMA needs.
        let last = self.rows.saturating_mul(self.columns) - 1;
        let tile = (round * self.stride + self.first).min(last);
        let band = self.group.saturating_mul(self.columns);
        let (first_row, within) = (tile / band * self.group, tile % band);
        let height = (self.rows - first_row).min(self.group);
        (first_row + within % height, within / height)
    }
}
