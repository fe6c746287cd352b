use crate::{Builder, DType, Device, Element, Kernel, Operand, Result, Scalar, bf16, f16};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("matmul.rs"));

/// `c = a × b`, for row-major `a` of `[m, k]` and `b` of `[k, n]`, summed in `f32`.
///
/// A loader thread keeps a ring of stages full while one or two others multiply. Blocks are
/// persistent: each takes one tile of `c` after another, and the loader is already fetching the
/// next while the last is written out.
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
    pub tile: [usize; 3],
    /// Steps in flight. `None` is as many as fit in shared memory, up to 4.
    pub stages: Option<usize>,
    /// Rows of tiles that are worked on together, to share what is in the L2 cache.
    pub group: usize,
    /// The most blocks to launch.
    pub blocks: usize,
    shared_bytes: usize,
}

impl Matmul {
    /// Settings that suit `size`, which is `[m, n, k]`, on `device`.
    pub fn new(dtype: DType, size: [usize; 3], device: &Device) -> Matmul {
        let (blocks, shared_bytes) = (device.multiprocessors(), device.target().shared_bytes());
        let wide_tiles = size[0].div_ceil(128).saturating_mul(size[1].div_ceil(256));
        let tile = [128, if wide_tiles >= blocks { 256 } else { 128 }, 64];
        Matmul { dtype, size, tile, stages: None, group: 8, blocks, shared_bytes }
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
        ];
        for (name, value, unit, most) in settings {
            super::check_setting(name, value, unit, most)?;
        }
        match self.dtype {
            DType::F16 => Kernel::build("matmul", |k| self.trace::<f16>(k)),
            DType::BF16 => Kernel::build("matmul", |k| self.trace::<bf16>(k)),
            other => Err(super::unsupported_type("matmul", other, "f16 or bf16")),
        }
    }

    fn trace<T: Element>(&self, k: &Builder) {
        let ([m, n, depth], [bm, bn, bk]) = (self.size, self.tile);
        let a = k.input::<T>("a", [m, depth]);
        let b = k.input::<T>("b", [depth, n]);
        let c = k.output::<T>("c", [m, n]);

        let order = TileOrder { rows: m.div_ceil(bm), columns: n.div_ceil(bn), group: self.group };
        let (tiles, steps) = (order.rows.saturating_mul(order.columns), depth.div_ceil(bk));
        let blocks = self.blocks.min(tiles).max(1);
        let [block] = k.grid([blocks]);
        if tiles == 0 {
            return;
        }
        let own_tiles = block..tiles.to_tile(k);

        let consumers = if bm.is_multiple_of(128) { 2 } else { 1 };
        let (rows, stages) = (bm / consumers, self.stages());
        let sa = k.smem::<T>([stages, bm, bk]);
        let sb = k.smem::<T>([stages, bk, bn]);
        let sc = k.smem::<T>([consumers, rows, bn]);
        let ring = k.ring(stages, 2, consumers);

        k.warpgroup("load", || {
            k.set_registers(40);
            k.for_each_step(own_tiles.clone(), blocks, |tile| {
                let (i, j) = order.position(tile);
                k.for_each(0..steps, |step| {
                    let slot = ring.acquire(tile / blocks * steps + step);
                    k.copy_async(a.tile([bm, bk], [i, step]), sa.at(slot), slot.full);
                    k.copy_async(b.tile([bk, bn], [step, j]), sb.at(slot), slot.full);
                });
            });
            ring.drain(((tiles - 1 - block) / blocks + 1) * steps);
        });

        k.warpgroups("multiply", consumers, |consumer| {
            k.set_registers(232);
            k.for_each_step(own_tiles, blocks, |tile| {
                let sum = k.accumulator::<f32>([rows, bn]);
                let first = tile / blocks * steps;
                // One MMA stays in flight while the next stage is awaited, if there is another.
                let lag = usize::from(stages > 1).min(steps);
                k.for_each(0..steps, |step| {
                    let slot = ring.wait(first + step);
                    sum.mma(sa.at(slot).tile([rows, bk], (consumer, 0)), sb.at(slot));
                    k.wait_mma(lag);
                    k.when(step.ge(lag), || ring.release(first + step - lag));
                });
                let result = sum.load().cast();
                k.when(lag > 0, || ring.release(first + steps - 1));

                let (i, j) = order.position(tile);
                k.wait_copy_out_reads(0);
                sc.at(consumer).store(result);
                k.commit_smem();
                k.copy_out(sc.at(consumer), c.tile([rows, bn], [i * consumers + consumer, j]));
            });
        });
    }

    fn stages(&self) -> usize {
        let ([bm, bn, bk], bytes) = (self.tile, self.dtype.bytes());
        // A kibibyte is left for the barriers and for alignment.
        let free = self.shared_bytes.saturating_sub(bm * bn * bytes + 1024);
        self.stages.unwrap_or((free / ((bm + bn) * bk * bytes)).clamp(1, 4))
    }
}

/// Walks down the columns of a band of `group` rows, then moves to the next band. Blocks that run
/// at the same time then read the same few rows of `a` and columns of `b`.
struct TileOrder {
    rows: usize,
    columns: usize,
    group: usize,
}

impl TileOrder {
    fn position<'k>(&self, tile: Scalar<'k>) -> (Scalar<'k>, Scalar<'k>) {
        let group = self.group.min(self.rows);
        let band = group.saturating_mul(self.columns);
        let (first_row, within) = (tile / band * group, tile % band);
        let height = (self.rows - first_row).min(group);
        (first_row + within % height, within / height)
    }
}
