//! Where blocks are in the grid and in their clusters.

use crate::tile::coordinates;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{CoreKind, Kernel, LaunchAxis};
use smalti_tensor::DType;
use smalti_tensor::number::read_element;
use std::array::from_fn;
use std::fmt;
use std::ops::Index;

/// A block's position in the grid, and its device if the kernel has several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(crate) struct BlockId {
    pub device: Option<u32>,
    pub position: [u32; 3],
}

impl BlockId {
    /// The first block of its device, which stands for the device as the home of its parameters.
    pub fn first(self) -> BlockId {
        BlockId { position: [0; 3], ..self }
    }

    pub fn device_index(self) -> usize {
        self.device.unwrap_or(0) as usize
    }

    /// How a message names it, in a kernel whose blocks are cores.
    pub fn as_core(self, kernel: &Kernel) -> String {
        match kernel.core_kind {
            CoreKind::VectorSubcore => {
                format!("subcore {} of {}", self[1], self.whole_core(kernel))
            }
            _ => self.whole_core(kernel),
        }
    }

    /// The same, whichever of the core's subcores it is.
    pub fn whole_core(self, kernel: &Kernel) -> String {
        match (self.device, kernel.grid[0]) {
            (Some(device), 1) => format!("device {device}"),
            (Some(device), _) => format!("core {} of device {device}", self[0]),
            (None, _) => format!("core {}", self[0]),
        }
    }

    /// A subcore of the same core. The first stands for the core, as the home of its memory.
    pub fn subcore(self, index: u32) -> BlockId {
        BlockId { position: [self[0], index, 0], ..self }
    }
}

impl Index<usize> for BlockId {
    type Output = u32;

    fn index(&self, axis: usize) -> &u32 {
        &self.position[axis]
    }
}

impl fmt::Debug for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.position)?;
        self.device.map_or(Ok(()), |device| write!(f, " of device {device}"))
    }
}

/// The sizes that the parameters' buffers give the grid and the steps.
pub(crate) fn run_time_sizes(
    kernel: &Kernel,
    buffers: &[&mut [u8]],
) -> Result<Vec<(LaunchAxis, u32)>, Diagnostic> {
    let mut sizes = Vec::new();
    for (param, buffer) in kernel.params().iter().zip(buffers) {
        for (&axis, _) in kernel.run_time_sizes.iter().filter(|(_, size)| **size == param.value) {
            let size = read_element(DType::I32, buffer, 0) as i32;
            let Ok(size) = u32::try_from(size) else {
                let message =
                    format!("`{}` gives an axis of the grid a size of {size}", param.name);
                return Err(Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
                    .at(param.span.clone())
                    .with_help("pass 0 or more"));
            };
            sizes.push((axis, size));
        }
    }
    Ok(sizes)
}

/// The first block of the `n`th cluster, if there are that many. Each device's come before the next's.
pub(crate) fn nth_cluster(kernel: &Kernel, n: u64) -> Option<BlockId> {
    let clusters: [u32; 3] = from_fn(|axis| kernel.grid[axis] / kernel.cluster[axis]);
    let each = clusters.iter().fold(1u64, |count, &size| count.saturating_mul(size.into()));
    let device = u32::try_from(n / each).ok().filter(|&device| device < kernel.devices)?;
    let position = nth(clusters, n % each)?;
    let position = from_fn(|axis| position[axis] * kernel.cluster[axis]);
    Some(BlockId { device: (kernel.devices > 1).then_some(device), position })
}

/// The block that a DMA or a signal from this one goes to.
pub(crate) fn destination(
    kernel: &Kernel,
    mut block: BlockId,
    [device, core]: [Option<i64>; 2],
) -> Result<BlockId, Diagnostic> {
    if let Some(device) = device {
        block.device = block.device.and(Some(among("device", device, kernel.devices)?));
    }
    if let Some(core) = core {
        block.position[0] = among("core", core, kernel.grid[0])?;
    }
    Ok(block)
}

/// The index of a device, a core or a subcore, if there is one.
pub(crate) fn among(what: &str, index: i64, count: u32) -> Result<u32, Diagnostic> {
    u32::try_from(index).ok().filter(|&index| index < count).ok_or_else(|| {
        Diagnostic::error(codes::EVAL_NO_PEER, format!("there is no {what} {index}"))
            .with_help(format!("name one from 0 to {}", count - 1))
    })
}

/// A block's position in its cluster.
pub(crate) fn within_cluster(kernel: &Kernel, block: BlockId) -> [u32; 3] {
    from_fn(|axis| block[axis] % kernel.cluster[axis])
}

/// The blocks of this one's cluster, by rank.
pub(crate) fn cluster(kernel: &Kernel, block: BlockId) -> Vec<BlockId> {
    let own = within_cluster(kernel, block);
    let positions = (0..).map_while(|rank| nth(kernel.cluster, rank));
    let position = |at: [u32; 3]| from_fn(|axis| block[axis] - own[axis] + at[axis]);
    positions.map(|at| BlockId { position: position(at), ..block }).collect()
}

/// The blocks of its cluster that differ from this one only along `axes`, by rank.
pub(crate) fn group(kernel: &Kernel, block: BlockId, axes: &[u32]) -> Vec<BlockId> {
    let mut blocks = cluster(kernel, block);
    blocks.retain(|other| {
        (0..3).all(|axis| axes.contains(&(axis as u32)) || other[axis] == block[axis])
    });
    blocks
}

/// This block and the one whose rank differs in the lowest bit, by rank.
pub(crate) fn pair(kernel: &Kernel, block: BlockId) -> Vec<BlockId> {
    let blocks = cluster(kernel, block);
    blocks.chunks(2).find(|pair| pair.contains(&block)).expect("it is in its cluster").to_vec()
}

/// The block of this one's cluster that has `rank`.
pub(crate) fn peer(kernel: &Kernel, block: BlockId, rank: i64) -> Result<BlockId, Diagnostic> {
    let blocks = cluster(kernel, block);
    usize::try_from(rank).ok().and_then(|rank| blocks.get(rank).copied()).ok_or_else(|| {
        Diagnostic::error(codes::EVAL_NO_PEER, format!("no block of the cluster has rank {rank}"))
            .with_help(format!("use a rank from 0 to {}", blocks.len() - 1))
    })
}

/// The position of a block's `n`th step.
pub(crate) fn step(kernel: &Kernel, n: u64) -> Vec<u32> {
    coordinates(&kernel.steps, n as usize)
}

/// The `n`th position in a box, counting along the first axis fastest.
fn nth(sizes: [u32; 3], n: u64) -> Option<[u32; 3]> {
    let [x, y, z] = sizes.map(u64::from);
    (n / x / y < z).then(|| [n % x, n / x % y, n / x / y].map(|index| index as u32))
}
