//! What can be known about a well-formed kernel without running it.

mod fact;
mod facts;
mod reach;
mod view;

pub use fact::Fact;
pub use facts::Facts;
pub use reach::{Reach, ThreadSet};
pub use view::{View, root_of};
