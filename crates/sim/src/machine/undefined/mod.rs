//! Follows undefined values through a cluster, with a [mark](crate::marks::Mark) for each byte of its registers and memories.
//!
//! An asynchronous operation moves its marks when it is issued. That is one of the times at which it
//! could take effect, and without a race all give the same. So marks need no queues, and no log.

mod arithmetic;
mod collectives;
mod detours;
mod memory;
mod products;
mod reuse;
mod state;
mod step;

pub use reuse::Alias;
pub use state::Following;
