//! What happens before what: vector clocks that are exact to the lane and cost a word for each warp.
//!
//! Each warp has a time, which rises whenever it publishes something or issues an asynchronous
//! operation. An access belongs to an [`Actor`](epoch::Actor): the warp's threads, one of its asynchronous
//! queues, or the mbarrier that it completes on. It is ordered before whoever knows its [`Epoch`].
//! Proxy fences are actors too: knowing a warp's *fenced* time means that a fence lies between.

mod clock;
mod epoch;
mod release;
mod times;
mod view;

pub use clock::{Clock, Layer};
pub use epoch::{Epoch, Stream};
pub use release::{Acquired, Locations, Published, Release, Search};
pub use view::View;
