//! A warp's unfinished release and acquire patterns.

use crate::lanes::Mask;
use crate::order::{Clock, Release, View};
use crate::program::Ordering;
use std::sync::Arc;

/// The halves of release and acquire patterns that wait for their other half.
#[derive(Default)]
pub struct Fences {
    /// The lanes' last fence of each strength. A later strong write releases what they knew then.
    pub released: Vec<(Mask, Start)>,
    pub observed: Vec<Observed>,
    pub at_tensor_fence: Option<Arc<View>>,
}

/// The first instruction of a release pattern.
#[derive(Clone)]
pub struct Start {
    pub ordering: Ordering,
    pub release: Arc<Release>,
}

/// What some lanes' strong reads have found released, for a later fence to acquire.
pub struct Observed {
    pub lanes: Mask,
    /// By the scope that the fence needs: `.cta`, `.cluster` or `.gpu`.
    pub clocks: [Option<Clock>; 3],
}
