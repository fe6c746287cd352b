//! Layouts in memory that a kernel declares, as the steps that lead to a row-major array.

use crate::{Coords, Layout, MemoryLayout, along};
use std::fmt;

/// A swizzle permutes chunks of this many bytes.
const CHUNK_BYTES: u32 = 16;
/// A swizzle XORs the number of a line of this many bytes into the numbers of its chunks.
const LINE_BYTES: u32 = 128;

/// A way to look at the same elements in another arrangement.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Step {
    /// Cuts the last axes into tiles of this shape: `[64, 128]` by `[8, 64]` is `[8, 2, 8, 64]`.
    Tile(Coords),
    /// Axis `i` of the result is axis `permutation[i]`.
    Transpose(Coords),
    /// The same elements, in row-major order, in another shape.
    Reshape(Coords),
    /// Permutes the 16-byte chunks of each row of this many bytes, as TMA and the tensor cores do.
    Swizzle(u32),
}

impl Step {
    /// The shape that it makes of `shape`, or why it doesn't apply. A swizzle is checked only if
    /// the size of an element is given.
    pub fn shape(&self, shape: &[u32], element_bits: Option<u32>) -> Result<Coords, String> {
        let count = |shape: &[u32]| shape.iter().fold(1u64, |n, &s| n.saturating_mul(s.into()));
        let problem = match self {
            Step::Tile(tile) => match Step::tiling(shape, tile) {
                Some([split, order]) => return Step::Transpose(order).shape(&split, None),
                None => "the tile must divide the last axes".to_owned(),
            },
            Step::Transpose(order) => {
                let rank = shape.len() as u32;
                if order.len() == shape.len() && (0..rank).all(|axis| order.contains(&axis)) {
                    return Ok(order.iter().map(|&axis| shape[axis as usize]).collect());
                }
                format!("it must list each of the {rank} axes once")
            }
            Step::Reshape(new) if count(new) == count(shape) => return Ok(new.clone()),
            Step::Reshape(_) => format!("the sizes must multiply to {}", count(shape)),
            Step::Swizzle(32 | 64 | 128) => {
                let fits = |columns: u32| {
                    let row = |bits| Step::Swizzle(columns.saturating_mul(bits) / 8);
                    element_bits.is_none_or(|bits| row(bits) == *self)
                };
                match *shape {
                    [.., rows, columns] if rows.is_multiple_of(8) && fits(columns) => {
                        return Ok(shape.into());
                    }
                    _ => {
                        "it needs a multiple of 8 rows, each of exactly that many bytes".to_owned()
                    }
                }
            }
            Step::Swizzle(_) => "a swizzle spans 32, 64 or 128 bytes".to_owned(),
        };
        Err(format!("`{self}` doesn't apply to {shape:?}: {problem}"))
    }

    /// [`Step::Tile`] as a shape to reshape to, and then a permutation.
    pub fn tiling(shape: &[u32], tile: &[u32]) -> Option<[Coords; 2]> {
        let leading = shape.len().checked_sub(tile.len())?;
        let mut split: Coords = shape[..leading].into();
        for (&size, &side) in shape[leading..].iter().zip(tile) {
            if size.checked_rem(side)? != 0 {
                return None;
            }
            split.extend([size / side, side]);
        }
        let (leading, rank) = (leading as u32, split.len() as u32);
        let (outer, inner) = ((leading..rank).step_by(2), (leading + 1..rank).step_by(2));
        Some([split, (0..leading).chain(outer).chain(inner).collect()])
    }

    /// The step for an array that has these axes in front, and leaves them alone.
    pub fn batched(&self, leading: &[u32]) -> Step {
        let extra = leading.len() as u32;
        match self {
            Step::Transpose(order) => {
                Step::Transpose((0..extra).chain(order.iter().map(|axis| axis + extra)).collect())
            }
            Step::Reshape(shape) => Step::Reshape(leading.iter().chain(shape).copied().collect()),
            Step::Tile(_) | Step::Swizzle(_) => self.clone(),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Tile(tile) => write!(f, "tile {tile:?}"),
            Step::Transpose(order) => write!(f, "transpose {order:?}"),
            Step::Reshape(shape) => write!(f, "reshape {shape:?}"),
            Step::Swizzle(bytes) => write!(f, "swizzle {bytes}"),
        }
    }
}

/// `size` positions along `axis`, which are `scale` apart.
#[derive(Clone, Copy)]
struct Digit {
    axis: usize,
    scale: u32,
    size: u32,
}

impl Digit {
    /// Splits off the fastest `size` positions.
    fn take(&mut self, size: u32) -> Digit {
        let taken = Digit { size, ..*self };
        (self.scale, self.size) = (self.scale * size, self.size / size);
        taken
    }
}

/// The digits of every axis, fastest first.
fn flattened(axes: &[Vec<Digit>]) -> Vec<Digit> {
    let mut digits: Vec<Digit> = Vec::new();
    for &digit in axes.iter().rev().flatten().filter(|digit| digit.size > 1) {
        match digits.last_mut() {
            Some(last) if (last.axis, last.scale * last.size) == (digit.axis, digit.scale) => {
                last.size *= digit.size;
            }
            _ => digits.push(digit),
        }
    }
    digits
}

fn reshaped(axes: &[Vec<Digit>], shape: &[u32]) -> Option<Vec<Vec<Digit>>> {
    let mut digits = flattened(axes);
    digits.reverse();
    let mut axes = vec![Vec::new(); shape.len()];
    for (axis, mut left) in axes.iter_mut().zip(shape.iter().copied()).rev() {
        while left > 1 {
            let digit = digits.last_mut()?;
            let size = left.min(digit.size);
            if !left.max(digit.size).is_multiple_of(size) {
                return None;
            }
            axis.push(digit.take(size));
            left /= size;
            digits.pop_if(|digit| digit.size == 1);
        }
    }
    Some(axes)
}

impl MemoryLayout {
    /// The layout in which `steps` make `shape` row-major, or why there is none.
    pub fn declared(shape: &[u32], bits: u32, steps: &[Step]) -> Result<MemoryLayout, String> {
        let whole = |(axis, &size): (usize, &u32)| vec![Digit { axis, scale: 1, size }];
        let mut axes: Vec<_> = shape.iter().enumerate().map(whole).collect();
        let (mut current, mut swizzle) = (Coords::from(shape), None);
        let uneven = || "its steps cut an axis in ways that don't nest".to_owned();
        for step in steps {
            if swizzle.is_some() {
                return Err("`swizzle` must be its last step".to_owned());
            }
            let next = step.shape(&current, Some(bits))?;
            let permuted = |axes: &[Vec<Digit>], order: &Coords| {
                order.iter().map(|&axis| axes[axis as usize].clone()).collect()
            };
            match step {
                Step::Tile(tile) => {
                    let [split, order] = Step::tiling(&current, tile).ok_or_else(uneven)?;
                    axes = permuted(&reshaped(&axes, &split).ok_or_else(uneven)?, &order);
                }
                Step::Transpose(order) => axes = permuted(&axes, order),
                Step::Reshape(shape) => axes = reshaped(&axes, shape).ok_or_else(uneven)?,
                Step::Swizzle(span) => swizzle = Some(*span),
            }
            current = next;
        }
        of_digits(shape, flattened(&axes), swizzle, bits)
            .ok_or_else(|| "the sides of its tiles must be powers of two".to_owned())
    }
}

/// Moves the fastest bits into the atom, until each axis has at most one digit left to repeat it.
fn of_digits(
    shape: &[u32],
    mut digits: Vec<Digit>,
    swizzle: Option<u32>,
    bits: u32,
) -> Option<MemoryLayout> {
    let run = digits.first().filter(|first| first.scale == 1).map_or(1, |first| first.size);
    let least = swizzle.map_or(run.trailing_zeros(), |span| (8 * span * 8 / bits).ilog2());
    let (mut bases, mut reach) = (Vec::<Coords>::new(), vec![0; shape.len()]);
    let repeats_atom = |digits: &[Digit], reach: &[u32]| {
        reach.iter().all(|bits| (bits + 1).is_power_of_two())
            && digits.iter().all(|digit| digit.scale == reach[digit.axis] + 1)
    };
    while bases.len() < least as usize || !repeats_atom(&digits, &reach) {
        let first = digits.first_mut().filter(|first| first.size.is_multiple_of(2))?;
        let Digit { axis, scale, .. } = first.take(2);
        if !scale.is_power_of_two() || bases.len() == 31 {
            return None;
        }
        reach[axis] |= scale;
        bases.push(along(shape.len(), axis, scale));
        digits.retain(|digit| digit.size > 1);
    }
    if let Some(span) = swizzle {
        let bit = |bytes: u32| (bytes * 8 / bits).ilog2() as usize;
        for offset in 0..(span / CHUNK_BYTES).ilog2() as usize {
            let chunk = bases[bit(CHUNK_BYTES) + offset].clone();
            bases[bit(LINE_BYTES) + offset].iter_mut().zip(chunk).for_each(|(at, by)| *at ^= by);
        }
    }
    let repeated: Vec<_> = digits.iter().map(|digit| digit.axis).collect();
    let rest = (0..shape.len()).rev().filter(|axis| !repeated.contains(axis));
    let (layout, order) = (Layout::new(shape, &bases), repeated.iter().copied().chain(rest));
    Some(MemoryLayout::stacked(layout, order, &vec![1; shape.len()], swizzle.map(|s| (s, bits))))
}
