//! What each generation of TPU has. Stages ask this table, and never compare targets.
//!
//! A new generation also needs a variant in `runtime/src/target.rs`, and JAX's name for it in
//! `python/smalti/jax/_device.py`.

use smalti_ir::{Array, Shape};
use smalti_tensor::DType;
use std::fmt;

/// The columns of a vector register, which the last axis of a tile fills.
pub const LANES: u32 = 128;
/// Its rows of 32 bits, which the second-last axis fills.
pub const SUBLANES: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Target {
    V5e,
    V5p,
    V6e,
    V7x,
}

pub struct Features {
    pub name: &'static str,
    /// Of one TensorCore.
    pub vmem_bytes: u64,
    pub smem_bytes: u64,
    /// Whether `tpu.dynamic_gather` takes bf16, with 16-bit indices.
    pub gathers_bf16: bool,
    /// Whether the matrix unit multiplies `i8`.
    pub multiplies_i8: bool,
    /// TensorCores in one device.
    pub cores: u32,
    /// Whether a DMA can count on regular semaphores.
    pub signals_by_dma: bool,
    pub sparse_core: Option<SparseCore>,
}

#[derive(Clone, Copy)]
pub struct SparseCore {
    /// In one device.
    pub cores: u32,
    /// Vector subcores in one core.
    pub subcores: u32,
    /// The words of a subcore's vector register.
    pub lanes: u32,
    /// Of one vector subcore.
    pub vmem_bytes: u64,
}

impl Target {
    pub fn features(self) -> &'static Features {
        const V5: Features = Features {
            name: "tpu_v5e",
            vmem_bytes: 128 << 20,
            smem_bytes: 1 << 20,
            gathers_bf16: false,
            multiplies_i8: true,
            cores: 1,
            signals_by_dma: false,
            sparse_core: None,
        };
        const SPARSE: SparseCore =
            SparseCore { cores: 2, subcores: 16, lanes: 8, vmem_bytes: 512 << 10 };
        match self {
            Target::V5e => &V5,
            Target::V5p => &Features {
                name: "tpu_v5p",
                vmem_bytes: 64 << 20,
                cores: 2,
                sparse_core: Some(SparseCore { cores: 4, ..SPARSE }),
                ..V5
            },
            Target::V6e => &Features {
                name: "tpu_v6e",
                gathers_bf16: true,
                signals_by_dma: true,
                sparse_core: Some(SparseCore { vmem_bytes: 256 << 10, ..SPARSE }),
                ..V5
            },
            Target::V7x => &Features {
                name: "tpu_7x",
                vmem_bytes: 64 << 20,
                gathers_bf16: true,
                multiplies_i8: false,
                signals_by_dma: true,
                sparse_core: Some(SparseCore { lanes: 16, ..SPARSE }),
                ..V5
            },
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.features().name)
    }
}

/// Where in a vector register an axis lies.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Direction {
    /// Across registers.
    Leading,
    Sublanes,
    Lanes,
}

impl Direction {
    pub fn of(axis: usize, rank: usize) -> Direction {
        match rank - axis {
            1 => Direction::Lanes,
            2 => Direction::Sublanes,
            _ => Direction::Leading,
        }
    }

    /// How many positions of 32 bits one register has along it.
    pub fn extent(self) -> u32 {
        self.extent_for(DType::I32)
    }

    /// Narrow elements share a word with those in the rows below.
    pub fn extent_for(self, dtype: DType) -> u32 {
        match self {
            Direction::Leading => 1,
            Direction::Sublanes => SUBLANES * 32 / dtype.bits(),
            Direction::Lanes => LANES,
        }
    }
}

/// How many vector registers a tile of 32-bit elements fills.
pub(crate) fn registers(shape: &[u32]) -> u64 {
    let along =
        |(axis, size): (usize, &u32)| size.div_ceil(Direction::of(axis, shape.len()).extent());
    shape.iter().enumerate().map(along).map(u64::from).product()
}

/// How many elements a tile of a SparseCore's memory has. It lies along the last axis.
pub(crate) fn sparse_tile(dtype: DType) -> u32 {
    8 * 32 / dtype.bits()
}

/// With the last two axes rounded up to whole tiles.
pub(crate) fn padded_bytes(Array { dtype, shape }: &Array) -> u64 {
    let pad = |(axis, &size): (usize, &u32)| {
        let unit = match Direction::of(axis, shape.len()) {
            // A few rows get shorter tiles.
            Direction::Sublanes => {
                let tallest = Direction::Sublanes.extent_for(*dtype);
                size.min(tallest).next_power_of_two().max(tallest / SUBLANES)
            }
            direction => direction.extent(),
        };
        size.checked_next_multiple_of(unit).unwrap_or(size)
    };
    let padded =
        Array { dtype: *dtype, shape: shape.iter().enumerate().map(pad).collect::<Shape>() };
    padded.bytes()
}
