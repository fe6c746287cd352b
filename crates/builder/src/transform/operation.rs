//! The closed set of operations on a view, and what each does to shapes, indices and strides.

use crate::sizes::shape_of;
use smalti_ir::Step;
use std::fmt;
use std::iter::zip;

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    /// One that keeps every element, and so can be part of a layout.
    Step(Step),
    Slice {
        shape: Vec<usize>,
        start: Vec<usize>,
    },
    Stride(Vec<usize>),
}

/// Every method but `shape` takes a source that `shape` has accepted.
impl Operation {
    /// The shape that it makes of `source`, or why it doesn't apply.
    pub(super) fn shape(&self, source: &[usize]) -> Result<Vec<usize>, String> {
        let problem = match self {
            Operation::Step(step) => {
                // The type isn't known here, so any width that gives rows of the right size will do.
                let bits = match (step, source.last()) {
                    (&Step::Swizzle(bytes), Some(&columns)) => {
                        let fits = |&bits: &u32| bits as usize * columns == bytes as usize * 8;
                        [4, 8, 16, 32].into_iter().find(fits).or(Some(64))
                    }
                    _ => None,
                };
                return step.shape(&shape_of(source), bits).map(|shape| widened(&shape));
            }
            Operation::Slice { shape, start } => {
                let is_inside = |axis: usize| {
                    shape[axis] > 0 && start[axis].saturating_add(shape[axis]) <= source[axis]
                };
                let rank = source.len();
                if shape.len() == rank && start.len() == rank && (0..rank).all(is_inside) {
                    return Ok(shape.clone());
                }
                "it needs a size and a start for each axis, and must lie inside"
            }
            Operation::Stride(steps) => {
                if steps.len() == source.len() && !steps.contains(&0) {
                    return Ok(zip(source, steps)
                        .map(|(size, &step)| size.div_ceil(step))
                        .collect());
                }
                "it needs a step of at least 1 for each axis"
            }
        };
        Err(format!("`{self}` doesn't apply to {source:?}: {problem}"))
    }

    /// Where the source's element at `index` goes, unless it is left out.
    pub(super) fn index(&self, source: &[usize], index: &[usize]) -> Option<Vec<usize>> {
        match self {
            Operation::Step(Step::Tile(tile)) => {
                let [split, order] = Step::tiling(&shape_of(source), tile)?;
                Some(permuted(&reshaped_index(source, index, &widened(&split)), &order))
            }
            Operation::Step(Step::Transpose(order)) => Some(permuted(index, order)),
            Operation::Step(Step::Reshape(shape)) => {
                Some(reshaped_index(source, index, &widened(shape)))
            }
            &Operation::Step(Step::Swizzle(bytes)) => {
                let (bytes, last, mut index) = (bytes as usize, source.len() - 1, index.to_vec());
                let chunks = bytes / 16;
                index[last] ^= index[last - 1] * bytes / 128 % chunks * (source[last] / chunks);
                Some(index)
            }
            Operation::Slice { shape, start } => zip(index, zip(start, shape))
                .map(|(at, (&start, size))| at.checked_sub(start).filter(|at| at < size))
                .collect(),
            Operation::Stride(steps) => zip(index, steps)
                .map(|(at, &step)| at.is_multiple_of(step).then(|| at / step))
                .collect(),
        }
    }

    /// The strides of the result, if it has any.
    pub(super) fn strides(&self, source: &[usize], strides: &[usize]) -> Option<Vec<usize>> {
        match self {
            Operation::Step(Step::Tile(tile)) => {
                let [split, order] = Step::tiling(&shape_of(source), tile)?;
                Some(permuted(&reshaped_strides(source, strides, &widened(&split))?, &order))
            }
            Operation::Step(Step::Transpose(order)) => Some(permuted(strides, order)),
            Operation::Step(Step::Reshape(shape)) => {
                reshaped_strides(source, strides, &widened(shape))
            }
            Operation::Step(Step::Swizzle(_)) | Operation::Slice { .. } => Some(strides.to_vec()),
            Operation::Stride(steps) => zip(strides, zip(steps, source))
                .map(|(stride, (step, size))| stride.checked_mul(*step.min(size)))
                .collect(),
        }
    }

    /// The operation for a view that has these axes in front, and leaves them alone.
    pub(super) fn batched(&self, leading: &[usize]) -> Operation {
        let padded = |value: usize, own: &[usize]| [&vec![value; leading.len()], own].concat();
        match self {
            Operation::Step(step) => Operation::Step(step.batched(&shape_of(leading))),
            Operation::Slice { shape, start } => {
                Operation::Slice { shape: [leading, shape].concat(), start: padded(0, start) }
            }
            Operation::Stride(steps) => Operation::Stride(padded(1, steps)),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Operation::Step(step) => step.fmt(f),
            Operation::Slice { shape, start } => write!(f, "slice {shape:?} from {start:?}"),
            Operation::Stride(steps) => write!(f, "stride {steps:?}"),
        }
    }
}

fn widened(sizes: &[u32]) -> Vec<usize> {
    sizes.iter().map(|&size| size as usize).collect()
}

fn permuted(values: &[usize], order: &[u32]) -> Vec<usize> {
    order.iter().map(|&axis| values[axis as usize]).collect()
}

fn reshaped_index(source: &[usize], index: &[usize], shape: &[usize]) -> Vec<usize> {
    let mut rest = zip(source, index).fold(0, |flat, (size, at)| flat * size + at);
    let mut index = vec![0; shape.len()];
    for (at, size) in zip(&mut index, shape).rev() {
        (*at, rest) = (rest % size, rest / size);
    }
    index
}

/// From the last axis, each new one takes its size from a run of evenly spaced elements.
fn reshaped_strides(source: &[usize], strides: &[usize], shape: &[usize]) -> Option<Vec<usize>> {
    let mut axes = zip(source, strides).rev().filter(|&(&size, _)| size > 1);
    let (mut run, mut spacing, mut result) = (1usize, 1usize, vec![0; shape.len()]);
    for (result, &size) in zip(&mut result, shape).rev() {
        while !run.is_multiple_of(size) {
            let (&outer, &stride) = axes.next()?;
            if run == 1 {
                spacing = stride;
            } else if run.checked_mul(spacing)? != stride {
                return None;
            }
            run *= outer;
        }
        (*result, run, spacing) = (spacing, run / size, spacing.checked_mul(size)?);
    }
    Some(result)
}
