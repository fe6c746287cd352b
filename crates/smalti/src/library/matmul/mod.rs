//! The matrix product: its settings, and the parts that its kernels share.
//!
//! | Module | Holds |
//! |---|---|
//! | `choice` | The tile and the splits that suit a size |
//! | `product` | The arrays, the order of tiles, and the sums that blocks share |
//! | `wgmma`, `tcgen05`, `mma_sync` | A kernel for each kind of tensor core |

mod choice;
mod mma_sync;
mod product;
mod tcgen05;
mod wgmma;

use super::split::MOST_SPLITS;
use super::tiling::product;
use crate::{
    Builder, DType, Device, Element, Feature, Kernel, Result, Target, bf16, f8e4m3, f8e5m2, f16,
};
use product::Product;

pub(super) const SOURCES: &[(&str, &str)] = &[
    (file!(), include_str!("mod.rs")),
    mma_sync::SOURCE,
    product::SOURCE,
    tcgen05::SOURCE,
    wgmma::SOURCE,
];

/// `c = a × b`, for row-major `a` of `[m, k]` and `b` of `[k, n]`, summed in `f32`.
///
/// Blocks are persistent: each takes one tile of `c` after another through a ring of stages, and is
/// already fetching the next while the last is written out. Where there are too few tiles to fill the
/// GPU, blocks share each sum, and the result still has the same bits in every run. The kernel is made
/// for the tensor cores of the device's target, so compile it for that.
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
    ///
    /// Or `F8E4M3` or `F8E5M2`, for `a` and `b` alone. Then `c` is `BF16`, and two more inputs of `F32`
    /// multiply its rows and its columns: `a_scales` of `[m]`, and `b_scales` of `[n]`.
    pub dtype: DType,
    /// `[m, n, k]`, which may be any sizes.
    pub size: [usize; 3],
    /// Leading axes that every array has. [`with_batch`](Matmul::with_batch) sets them.
    pub batch: Vec<usize>,
    /// Whether `a` is `[k, m]`, and whether `b` is `[n, k]`. [`with_transposed`](Matmul::with_transposed)
    /// sets them. For 8-bit floats `b` is `[n, k]` at first, and any other way round takes slow copies.
    pub transposed: [bool; 2],
    /// The `[m, n, k]` of one step: multiples of 64, 8 and 16. Or `m` is 8, 16 or 32, and `n` a multiple
    /// of 64: the tensor cores then work on the transpose. With 8-bit floats, `k` is a multiple of 32 up to 128.
    ///
    /// Tensor memory takes up to 256 columns, of 128 rows in one block or, if they are a multiple
    /// of 16, of 256 rows in a pair of blocks. Other tiles fall back to `mma.sync` there.
    pub tile: [usize; 3],
    /// The most blocks that share each tile's sum, up to 64. `None` is as many as suit the tile.
    pub splits: Option<usize>,
    /// Steps in flight. `None` is as many as fit in shared memory, up to 8, or 4 with `mma.sync`.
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

/// The kinds of tensor core, each with its kernel.
#[derive(Clone, Copy, PartialEq)]
enum Core {
    MmaSync,
    Wgmma,
    Tcgen05,
}

/// The fewest rows of an MMA.
const ROWS: usize = 64;

impl Matmul {
    /// Settings that suit `size`, which is `[m, n, k]`, on `device`.
    pub fn new(dtype: DType, size: [usize; 3], device: &Device) -> Matmul {
        Matmul::untiled(dtype, size, device).with_best_tile([None; 3])
    }

    pub(crate) fn untiled(dtype: DType, size: [usize; 3], device: &Device) -> Matmul {
        Matmul {
            dtype,
            size,
            batch: Vec::new(),
            transposed: [false, dtype.bits() == 8],
            tile: [0; 3],
            splits: None,
            stages: None,
            group: 8,
            blocks: device.multiprocessors(),
            threads: 2,
            cluster: 1,
            target: device.target(),
        }
    }

    /// A product for each position in `batch`, with a tile that suits them all together.
    #[must_use]
    pub fn with_batch(self, batch: &[usize]) -> Matmul {
        Matmul { batch: batch.to_vec(), ..self }.with_best_tile([None; 3])
    }

    /// Takes `a` as `[k, m]` or not, and `b` as `[n, k]` or not, with a tile that suits that.
    #[must_use]
    pub fn with_transposed(self, a: bool, b: bool) -> Matmul {
        Matmul { transposed: [a, b], ..self }.with_best_tile([None; 3])
    }

    /// The kernel. Its inputs are `a`, `b` and any scales, and its output is `c`.
    pub fn build(&self) -> Result<Kernel> {
        self.check()?;
        let [m, n, k] = self.size;
        super::check_count("rows, columns or products", m.max(n).max(k).max(product(&self.batch)))?;
        match self.dtype {
            DType::F16 => super::build("matmul", |k| self.trace::<f16, f16>(k)),
            DType::BF16 => super::build("matmul", |k| self.trace::<bf16, bf16>(k)),
            DType::F8E4M3 => super::build("scaled_matmul", |k| self.trace::<f8e4m3, bf16>(k)),
            DType::F8E5M2 => super::build("scaled_matmul", |k| self.trace::<f8e5m2, bf16>(k)),
            other => Err(super::unsupported_type("matmul", other, "f16, bf16, f8e4m3 or f8e5m2")),
        }
    }

    fn check(&self) -> Result<()> {
        let ([m, n, k], is_swapped) = (self.tile, self.is_swapped());
        let (least_depth, most_depth) = if self.is_scaled() { (32, 128) } else { (16, 1024) };
        let settings = [
            ("tile_m", m, if is_swapped { m } else { ROWS }, 512),
            ("tile_n", n, if is_swapped { ROWS } else { 8 }, 512),
            ("tile_k", k, least_depth, most_depth),
            ("splits", self.splits.unwrap_or(1), 1, MOST_SPLITS),
            ("group", self.group, 1, 1 << 16),
            ("blocks", self.blocks, 1, 1 << 16),
            ("threads", self.threads, 1, 2),
            ("cluster", self.cluster, 1, 2),
            ("stages", self.stages.unwrap_or(1), 1, 32 / self.cluster.max(1)),
        ];
        for (name, value, unit, most) in settings {
            super::check_setting(name, value, unit, most)?;
        }
        Ok(())
    }

    fn trace<T: Element, U: Element>(&self, k: &Builder) {
        let Some(product) = Product::<T, U>::new(k, self) else { return };
        match self.core() {
            Core::Tcgen05 => tcgen05::trace(product),
            Core::Wgmma => wgmma::trace(product),
            Core::MmaSync => mma_sync::trace(product),
        }
    }

    fn is_scaled(&self) -> bool {
        self.dtype.bits() == 8
    }

    /// Whether the kernel computes `cᵀ = bᵀ × aᵀ`, because an MMA may have few columns but not few rows.
    fn is_swapped(&self) -> bool {
        matches!(self.tile[0], 8 | 16 | 32)
    }

    /// An `[m, n, k]` as the tensor cores see it.
    fn oriented(&self, [m, n, k]: [usize; 3]) -> [usize; 3] {
        if self.is_swapped() { [n, m, k] } else { [m, n, k] }
    }

    /// The power of two, up to 16, that the bytes of a row are a multiple of: in `a`, and in `b`.
    fn alignments(&self) -> [usize; 2] {
        let [m, n, k] = self.size;
        let rows = [if self.transposed[0] { m } else { k }, if self.transposed[1] { k } else { n }];
        rows.map(|row| 1 << (row.trailing_zeros() + self.dtype.bytes().max(1).ilog2()).min(4))
    }

    fn is_by_tma(&self) -> bool {
        self.alignments() == [16; 2]
    }

    fn core(&self) -> Core {
        if self.target.has(Feature::TensorMemory) && tcgen05::takes(self.oriented(self.tile)) {
            Core::Tcgen05
        } else if self.target.has(Feature::Wgmma) {
            Core::Wgmma
        } else {
            Core::MmaSync
        }
    }

    fn footprint(&self) -> Footprint {
        let tile = self.oriented(self.tile);
        match self.core() {
            Core::Tcgen05 => tcgen05::footprint(tile),
            Core::Wgmma => wgmma::footprint(self, tile),
            Core::MmaSync => mma_sync::footprint(self, tile),
        }
    }

    /// The setting, or else as many as fit.
    fn stage_count(&self) -> usize {
        self.stages.unwrap_or(self.stages_that_fit().clamp(1, self.footprint().most_stages))
    }

    fn stages_that_fit(&self) -> usize {
        let Footprint { stage, staging, .. } = self.footprint();
        // Every result has 16 bits. Some room is left for the barriers, for alignment and for scratch space.
        let free = self.target.shared_bytes().saturating_sub(2 * staging + 1024);
        free / ((stage[0] + stage[1]) * self.tile[2] * self.dtype.bytes())
    }
}

/// How a kernel shares out a tile, and what that takes of each block.
#[derive(Clone, Copy)]
struct Footprint {
    /// The blocks that work together, one above the other.
    blocks: usize,
    /// The rows of the left operand, and the columns of the right one, in one of a block's stages.
    stage: [usize; 2],
    /// The threads that hold a block's sums, and the shape of each one's.
    threads: usize,
    sum: [usize; 2],
    /// Elements of shared memory that results leave through.
    staging: usize,
    most_stages: usize,
}
