//! Reference transforms: other ways to look at the same memory.
//!
//! [`Ref::transform`](crate::Ref::transform) applies one to a view, on either side of a copy. One
//! also declares a layout, as what makes a row-major array of an
//! [allocation](crate::Builder::smem_with_layout), an [alias](crate::Ref::alias_with_layout) or a
//! [custom primitive's argument](crate::Ref::in_layout).
//!
//! ```
//! use smalti::transform::{MemRefTransformExt, Swizzle, Tile};
//!
//! let tiled = Tile::new([8, 64]).then(Swizzle::new(128));
//! assert_eq!(tiled.transform_shape(&[64, 128])?, [8, 2, 8, 64]);
//! assert_eq!(tiled.transform_index(&[64, 128], &[9, 64])?, Some(vec![1, 1, 1, 8]));
//! assert_eq!(tiled.view_of(&[64, 128])?.to_string(), "tile [8, 64], swizzle 128");
//! # Ok::<(), smalti::Error>(())
//! ```

mod builtin;
mod operation;
mod view;

pub use builtin::{Batched, CollapseLeading, Identity, Slice, Swizzle, Then, Tile, Transpose};
pub(crate) use operation::Operation;
pub use view::View;

use smalti_diag::{Diagnostic, Result, codes};
use smalti_ir::Step;

/// A rearrangement of a view. Write [`apply`](MemRefTransform::apply), and
/// [everything else](MemRefTransformExt) follows from it.
///
/// ```
/// use smalti::transform::{MemRefTransform, View};
///
/// struct EvenRows;
///
/// impl MemRefTransform for EvenRows {
///     fn apply(&self, view: View) -> smalti::Result<View> {
///         view.stride([2, 1])
///     }
/// }
/// ```
///
/// Without `apply`, it doesn't compile:
///
/// ```compile_fail,E0046
/// use smalti::transform::{MemRefTransform, View};
///
/// struct EvenRows;
///
/// impl MemRefTransform for EvenRows {}
/// ```
pub trait MemRefTransform {
    /// What it makes of `view`, by that view's own methods.
    fn apply(&self, view: View) -> Result<View>;
}

/// What follows from [`MemRefTransform::apply`]. Every transform has these methods, and none can
/// have its own, so they always agree with one another and with the kernel:
///
/// ```compile_fail,E0119
/// use smalti::transform::{MemRefTransform, MemRefTransformExt, View};
///
/// struct EvenRows;
///
/// impl MemRefTransform for EvenRows {
///     fn apply(&self, view: View) -> smalti::Result<View> {
///         view.stride([2, 1])
///     }
/// }
///
/// impl MemRefTransformExt for EvenRows {}
/// ```
pub trait MemRefTransformExt: MemRefTransform {
    /// The view that it makes of an array of `shape`.
    fn view_of(&self, shape: &[usize]) -> Result<View> {
        View::made_by(&self, shape, false)
    }

    /// The shape that it makes of `shape`.
    fn transform_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        Ok(self.view_of(shape)?.shape().to_vec())
    }

    /// The shape that it makes of a whole parameter. There a [tile](View::tile) may be larger than an
    /// axis, and shrinks to it: a slice of the result can run past that edge instead.
    fn transform_gmem_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        Ok(View::made_by(&self, shape, true)?.shape().to_vec())
    }

    /// Where it puts the element at `index` of an array of `shape`, or `None` if it leaves that out.
    fn transform_index(&self, shape: &[usize], index: &[usize]) -> Result<Option<Vec<usize>>> {
        self.view_of(shape)?.index(index)
    }

    /// The strides of its view of an array of `shape` and `strides`, or an error if it joins axes
    /// that don't follow one another. A swizzle leaves them alone, and moves chunks within rows.
    fn transform_strides(&self, shape: &[usize], strides: &[usize]) -> Result<Vec<usize>> {
        self.view_of(shape)?.strides(strides)
    }

    /// The transform for arrays with `leading_rank` more axes in front, which it leaves alone.
    fn batch(self, leading_rank: usize) -> Batched<Self>
    where
        Self: Sized,
    {
        Batched { inner: self, leading_rank }
    }

    /// This transform, and then `next`.
    fn then<T: MemRefTransform>(self, next: T) -> Then<Self, T>
    where
        Self: Sized,
    {
        Then(self, next)
    }
}

impl<T: MemRefTransform + ?Sized> MemRefTransformExt for T {}

impl<T: MemRefTransform + ?Sized> MemRefTransform for &T {
    fn apply(&self, view: View) -> Result<View> {
        T::apply(self, view)
    }
}

impl<T: MemRefTransform + ?Sized> MemRefTransform for Box<T> {
    fn apply(&self, view: View) -> Result<View> {
        T::apply(self, view)
    }
}

/// Each in turn, for compositions that are chosen at run time.
impl<T: MemRefTransform> MemRefTransform for Vec<T> {
    fn apply(&self, view: View) -> Result<View> {
        self.iter().try_fold(view, |view, transform| transform.apply(view))
    }
}

/// `transform` as the layout of an array of `shape`.
pub(crate) fn layout_steps(transform: &dyn MemRefTransform, shape: &[usize]) -> Result<Vec<Step>> {
    let step = |operation: &Operation| match operation {
        Operation::Step(step) => Ok(step.clone()),
        Operation::Slice { .. } | Operation::Stride(_) => {
            let message = format!("a layout must place every element, but it has `{operation}`");
            let help = "keep to tiles, transposes, reshapes and a swizzle, and slice the reference";
            Err(Diagnostic::error(codes::BAD_LAYOUT, message).with_help(help).into())
        }
    };
    transform.view_of(shape)?.operations().map(step).collect()
}
