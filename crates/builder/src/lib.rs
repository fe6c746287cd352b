//! The Rust front end: it runs a closure once, and records what that does as tile IR.
//! Users reach it through the `smalti` crate.
//!
//! | Module | Holds |
//! |---|---|
//! | `builder` | [`Builder`], and a method for each operation, in a file for each family |
//! | [`transform`] | Rearrangements of a view of memory |
//! | `patterns` | Rings, pipelines and cluster barriers, written with the builder |

#![warn(missing_docs)]

mod builder;
mod patterns;
mod sizes;
pub mod transform;

pub use builder::{
    Accumulator, Arguments, Barrier, Barriers, Builder, Carry, Cluster, Combine, CopyInOptions,
    CopyOutOptions, Declared, Destination, Dma, DmaSemaphores, Extent, Factor, FindSource, Indices,
    Lane, Layout, MmaOptions, Multiplies, Operand, OutOfRange, Part, Ref, RemoteDma, Returns,
    Scalar, Semaphores, Tile, Tmem, WarpMapOptions, trace,
};
pub use patterns::{ClusterBarrier, ClusterBarriers, Pipeline, Ring, Slot};
