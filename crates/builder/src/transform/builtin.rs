//! The transforms that come with smalti.

use super::{MemRefTransform, View};
use smalti_diag::Result;

/// Changes nothing. As a layout, it is row-major.
#[derive(Clone, Copy, Default, Debug)]
pub struct Identity;

impl MemRefTransform for Identity {
    fn apply(&self, view: View) -> Result<View> {
        Ok(view)
    }
}

/// Cuts the last axes into tiles, as [`View::tile`] does.
#[derive(Clone, Debug)]
pub struct Tile(Vec<usize>);

impl Tile {
    /// Into tiles of this shape.
    pub fn new(tile: impl AsRef<[usize]>) -> Tile {
        Tile(tile.as_ref().into())
    }
}

impl MemRefTransform for Tile {
    fn apply(&self, view: View) -> Result<View> {
        view.tile(&self.0)
    }
}

/// Reorders the axes.
#[derive(Clone, Debug)]
pub struct Transpose(Vec<usize>);

impl Transpose {
    /// Axis `permutation[i]` becomes axis `i`.
    pub fn new(permutation: impl AsRef<[usize]>) -> Transpose {
        Transpose(permutation.as_ref().into())
    }
}

impl MemRefTransform for Transpose {
    fn apply(&self, view: View) -> Result<View> {
        view.transpose(&self.0)
    }
}

/// Keeps a fixed part. [`Ref::slice`](crate::Ref::slice) takes starts that are known at run time.
#[derive(Clone, Debug)]
pub struct Slice {
    shape: Vec<usize>,
    start: Vec<usize>,
}

impl Slice {
    /// The part of `shape` that starts at the element `start`.
    pub fn new(shape: impl AsRef<[usize]>, start: impl AsRef<[usize]>) -> Slice {
        Slice { shape: shape.as_ref().into(), start: start.as_ref().into() }
    }
}

impl MemRefTransform for Slice {
    fn apply(&self, view: View) -> Result<View> {
        view.slice(&self.shape, &self.start)
    }
}

/// Permutes the chunks of each row, as [`View::swizzle`] does.
#[derive(Clone, Copy, Debug)]
pub struct Swizzle(usize);

impl Swizzle {
    /// For rows of 32, 64 or 128 bytes.
    pub fn new(bytes: usize) -> Swizzle {
        Swizzle(bytes)
    }
}

impl MemRefTransform for Swizzle {
    fn apply(&self, view: View) -> Result<View> {
        view.swizzle(self.0)
    }
}

/// Joins the first axes into one. They must follow one another in memory.
#[derive(Clone, Copy, Debug)]
pub struct CollapseLeading(usize);

impl CollapseLeading {
    /// Joins `count` axes.
    pub fn new(count: usize) -> CollapseLeading {
        CollapseLeading(count)
    }
}

impl MemRefTransform for CollapseLeading {
    fn apply(&self, view: View) -> Result<View> {
        view.collapse(0..self.0)
    }
}

/// What [`then`](super::MemRefTransformExt::then) gives.
#[derive(Clone, Copy, Debug)]
pub struct Then<A, B>(pub(super) A, pub(super) B);

impl<A: MemRefTransform, B: MemRefTransform> MemRefTransform for Then<A, B> {
    fn apply(&self, view: View) -> Result<View> {
        self.1.apply(self.0.apply(view)?)
    }
}

/// What [`batch`](super::MemRefTransformExt::batch) gives.
#[derive(Clone, Copy, Debug)]
pub struct Batched<T> {
    pub(super) inner: T,
    pub(super) leading_rank: usize,
}

impl<T: MemRefTransform> MemRefTransform for Batched<T> {
    fn apply(&self, view: View) -> Result<View> {
        view.behind(self.leading_rank, &self.inner)
    }
}
