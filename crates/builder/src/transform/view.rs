//! The view that a transform takes and gives.

use super::{MemRefTransform, Operation};
use crate::sizes::{saturate, shape_of};
use smalti_diag::{Diagnostic, Error, Result, codes};
use smalti_ir::{Step, limits};
use std::fmt;
use std::ops::Range;

/// What a [`MemRefTransform`] works on: a shape, and the operations that led to it, which it
/// displays. Each method is an error if it doesn't suit the shape.
#[derive(Clone, Debug)]
pub struct View {
    /// The source's shape, and then what each operation gave.
    shapes: Vec<Vec<usize>>,
    operations: Vec<Operation>,
    is_of_parameter: bool,
}

impl View {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shapes[self.operations.len()]
    }

    /// Cuts the last axes into tiles, which must divide them: `[64, 128]` by `[8, 64]` is
    /// `[8, 2, 8, 64]`.
    pub fn tile(self, tile: impl AsRef<[usize]>) -> Result<View> {
        let mut tile = tile.as_ref().to_vec();
        if self.is_of_parameter {
            let sides = tile.iter_mut().rev().zip(self.shape().iter().rev());
            sides.for_each(|(side, &size)| *side = size.min(*side));
        }
        self.push(Operation::Step(Step::Tile(shape_of(&tile))))
    }

    /// Makes axis `permutation[i]` axis `i`.
    pub fn transpose(self, permutation: impl AsRef<[usize]>) -> Result<View> {
        self.push(Operation::Step(Step::Transpose(shape_of(permutation.as_ref()))))
    }

    /// Keeps the part of `shape` that starts at the element `start`.
    pub fn slice(self, shape: impl AsRef<[usize]>, start: impl AsRef<[usize]>) -> Result<View> {
        self.push(Operation::Slice { shape: shape.as_ref().into(), start: start.as_ref().into() })
    }

    /// Keeps every `steps[i]`th position of axis `i`, from the first.
    pub fn stride(self, steps: impl AsRef<[usize]>) -> Result<View> {
        self.push(Operation::Stride(steps.as_ref().into()))
    }

    /// The same elements, in row-major order, in another shape.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<View> {
        check_size(shape.as_ref())?;
        self.push(Operation::Step(Step::Reshape(shape_of(shape.as_ref()))))
    }

    /// Joins neighbouring axes into one.
    pub fn collapse(self, axes: Range<usize>) -> Result<View> {
        let mut shape = self.shape().to_vec();
        let Some(size) = shape.get(axes.clone()).map(|sizes| sizes.iter().product()) else {
            return Err(self.refuse(&format!("it has no axes {axes:?} to collapse")));
        };
        shape.splice(axes, [size]);
        self.reshape(shape)
    }

    /// Permutes the 16-byte chunks of each row, as TMA and the tensor cores do. The last two axes
    /// are a multiple of 8 rows, each of exactly 32, 64 or 128 `bytes`. With `c` chunks in a row,
    /// chunk `j` of row `i` becomes chunk `j ^ (i * bytes / 128 % c)`.
    pub fn swizzle(self, bytes: usize) -> Result<View> {
        self.push(Operation::Step(Step::Swizzle(saturate(bytes))))
    }

    /// The error for a transform that doesn't suit this view, and says why.
    pub fn refuse(&self, reason: &str) -> Error {
        unsupported(format!("a transform doesn't apply to {:?}: {reason}", self.shape()))
    }

    pub(crate) fn made_by(
        transform: &dyn MemRefTransform,
        shape: &[usize],
        is_of_parameter: bool,
    ) -> Result<View> {
        check_size(shape)?;
        let whole = View { shapes: vec![shape.into()], operations: Vec::new(), is_of_parameter };
        let view = transform.apply(whole)?;
        if view.shapes[0] == shape {
            return Ok(view);
        }
        let message = format!("a transform of {shape:?} gave a view of {:?}", view.shapes[0]);
        let help = "in `apply`, start from the view that it is given";
        Err(Diagnostic::error(codes::UNSUPPORTED_VIEW, message).with_help(help).into())
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter()
    }

    /// Applies `transform` behind the first `leading_rank` axes.
    pub(super) fn behind(
        self,
        leading_rank: usize,
        transform: &dyn MemRefTransform,
    ) -> Result<View> {
        let shape = self.shape().to_vec();
        let Some((leading, rest)) = shape.split_at_checked(leading_rank) else {
            return Err(self.refuse(&format!("it is batched over {leading_rank} axes")));
        };
        let inner = View::made_by(transform, rest, self.is_of_parameter)?;
        inner.operations().try_fold(self, |view, operation| view.push(operation.batched(leading)))
    }

    pub(super) fn index(&self, index: &[usize]) -> Result<Option<Vec<usize>>> {
        let shape = &self.shapes[0];
        if index.len() != shape.len() || index.iter().zip(shape).any(|(at, size)| at >= size) {
            let message = format!("{index:?} is not an index of {shape:?}");
            let help = "give a position within each axis";
            return Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(help).into());
        }
        let mut steps = self.operations().zip(&self.shapes);
        Ok(steps
            .try_fold(index.to_vec(), |index, (operation, shape)| operation.index(shape, &index)))
    }

    pub(super) fn strides(&self, strides: &[usize]) -> Result<Vec<usize>> {
        let shape = &self.shapes[0];
        let reach = |(&size, &stride): (&usize, &usize)| size.checked_mul(stride);
        if strides.len() != shape.len()
            || shape.iter().zip(strides).any(|axis| reach(axis).is_none())
        {
            let message = format!("{strides:?} are not strides of {shape:?}");
            let help = "give one for each axis, such that the array fits in memory";
            return Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(help).into());
        }
        self.operations().zip(&self.shapes).try_fold(strides.to_vec(), |strides, (operation, shape)| {
            operation.strides(shape, &strides).ok_or_else(|| {
                unsupported(format!(
                    "`{operation}` would have to move the elements of {shape:?}, with strides {strides:?}"
                ))
            })
        })
    }

    fn push(mut self, operation: Operation) -> Result<View> {
        let refuse = |cause| unsupported(format!("the view can't be made: {cause}"));
        self.shapes.push(operation.shape(self.shape()).map_err(refuse)?);
        self.operations.push(operation);
        Ok(self)
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.operations().map(Operation::to_string).collect::<Vec<_>>().join(", "))
    }
}

fn unsupported(message: String) -> Error {
    Diagnostic::error(codes::UNSUPPORTED_VIEW, message)
        .with_help("change the transform, or the shape of what it is applied to")
        .into()
}

/// After this, no arithmetic on positions overflows or divides by zero.
fn check_size(shape: &[usize]) -> Result<()> {
    let is_size = |size: &usize| (1..=limits::DIMENSION as usize).contains(size);
    let count = shape.iter().try_fold(2usize, |count, &size| count.checked_mul(size));
    if shape.iter().all(is_size) && count.is_some() {
        return Ok(());
    }
    let message = format!("a transform has a view of {shape:?}, which is empty or too large");
    let help = format!("use sizes from 1 to {}", limits::DIMENSION);
    Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(help).into())
}
