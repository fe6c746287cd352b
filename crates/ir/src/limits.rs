//! What the language allows on any target.

/// Axes of an array.
pub const RANK: u32 = 8;
/// The size of one axis, so that an `i32` reaches every index. An array may have more elements.
pub const DIMENSION: u32 = i32::MAX as u32;
/// Bytes of a parameter.
pub const PARAM_BYTES: u64 = 1 << 40;
/// Elements of any tile.
pub const ANY_TILE_ELEMENTS: u32 = 1 << 22;
/// Elements of a tile that a GPU holds whole, which is 512 for each lane.
pub const TILE_ELEMENTS: u32 = 1 << 16;
/// Threads in a block.
pub const THREADS: u32 = 8;
/// Barriers in one array, so that a thread keeps their phases in one register.
pub const BARRIERS_IN_AN_ARRAY: u32 = 32;
/// Arrivals or bytes in one phase of a barrier.
pub const BARRIER_COUNT: u32 = (1 << 20) - 1;
/// Groups of copies, or MMAs, that a wait may leave unfinished.
pub const PENDING: u32 = 63;
/// Regions inside one another.
pub const NESTING: usize = 64;
/// Errors reported for one kernel.
pub const ERRORS: usize = 20;
/// Blocks in a cluster.
pub const CLUSTER: u32 = 16;
/// Devices that run one kernel.
pub const DEVICES: u32 = 1 << 20;
/// Reshapes, strides, swizzles and run-time offsets that one view may be made of.
pub const VIEW_STEPS: u32 = 64;
/// Values in one `print`, as CUDA allows with a position of every rank in front.
pub const PRINTED: u32 = 24;
