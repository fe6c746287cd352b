//! Compares two arrays, within a tolerance or bit for bit.

use crate::{DType, Tensor, number};
use std::fmt;

/// Two values agree when `abs(got − want) ≤ atol + rtol × abs(want)`.
#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub struct Tolerance {
    /// The absolute part.
    pub atol: f64,
    /// The part relative to the wanted value.
    pub rtol: f64,
}

impl Tolerance {
    /// Values must be equal.
    pub const EXACT: Tolerance = Tolerance { atol: 0.0, rtol: 0.0 };
}

/// An element that is outside the tolerance.
#[derive(Clone, PartialEq, Debug)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its coordinates, outermost first.
    pub index: Vec<usize>,
    /// Its value.
    pub got: f64,
    /// The value that it should have.
    pub want: f64,
    /// How far apart they are. It is infinite if only one is NaN.
    pub error: f64,
}

/// How two arrays differ. `Display` says so in one line.
#[derive(Clone, PartialEq, Debug, Default)]
#[non_exhaustive]
pub struct Comparison {
    /// The two shapes, if they differ. No elements are compared then.
    pub different_shapes: Option<[Vec<usize>; 2]>,
    /// How many elements were compared.
    pub elements: usize,
    /// How many of them are outside the tolerance.
    pub mismatches: usize,
    /// The first of those in row-major order.
    pub first: Option<Mismatch>,
    /// The one with the largest error.
    pub worst: Option<Mismatch>,
    /// The largest error of any element, within the tolerance or not.
    pub max_abs_error: f64,
}

impl Comparison {
    /// Whether the arrays agree.
    pub fn matches(&self) -> bool {
        self.different_shapes.is_none() && self.mismatches == 0
    }
}

/// Compares two arrays by value, so their types may differ. NaN matches only NaN, an infinity only
/// itself, and integers are subtracted exactly.
pub fn compare(got: &Tensor, want: &Tensor, tolerance: Tolerance) -> Comparison {
    compare_by(got, want, |error, _, want| {
        error == 0.0 || error.is_finite() && error <= tolerance.atol + tolerance.rtol * want.abs()
    })
}

/// `agree` takes an element's error, its value and the wanted one.
fn compare_by(got: &Tensor, want: &Tensor, agree: impl Fn(f64, f64, f64) -> bool) -> Comparison {
    if got.shape() != want.shape() {
        let different_shapes = Some([got.shape().to_vec(), want.shape().to_vec()]);
        return Comparison {
            different_shapes,
            max_abs_error: f64::INFINITY,
            ..Comparison::default()
        };
    }
    let (shape, got_type, want_type) = (got.shape(), got.dtype(), want.dtype());
    let has_integers = !got_type.is_float() || !want_type.is_float();
    let mut result = Comparison { elements: got.len(), ..Comparison::default() };
    for (at, (got_raw, want_raw)) in got.raw_elements().zip(want.raw_elements()).enumerate() {
        let (got, want) = (number::decode(got_type, got_raw), number::decode(want_type, want_raw));
        let integers = || whole(got_type, got_raw).zip(whole(want_type, want_raw));
        let error = match has_integers.then(integers).flatten() {
            Some((got, want)) => got.abs_diff(want) as f64,
            None => distance(got, want),
        };
        result.max_abs_error = result.max_abs_error.max(error);
        if agree(error, got, want) {
            continue;
        }
        result.mismatches += 1;
        if result.worst.as_ref().is_none_or(|worst| error > worst.error) {
            let mismatch = Mismatch { index: coordinates(shape, at), got, want, error };
            result.first.get_or_insert_with(|| mismatch.clone());
            result.worst = Some(mismatch);
        }
    }
    result
}

/// Compares two arrays of one type by their bits, so zeros of opposite signs differ. Any NaN still
/// matches any other.
pub fn compare_bits(got: &Tensor, want: &Tensor) -> Comparison {
    compare_by(got, want, |error, got, want| {
        error == 0.0 && (got != 0.0 || got.to_bits() == want.to_bits())
    })
}

/// The element's exact value, if it is a whole number.
fn whole(dtype: DType, raw: u64) -> Option<i128> {
    if !dtype.is_float() {
        return Some(number::decode_integer(dtype, raw));
    }
    let value = number::decode(dtype, raw);
    (value.fract() == 0.0 && value.abs() < 1e30).then_some(value as i128)
}

fn distance(got: f64, want: f64) -> f64 {
    match (got.is_nan(), want.is_nan()) {
        (true, true) => 0.0,
        (false, false) if got == want => 0.0,
        (false, false) => (got - want).abs(),
        _ => f64::INFINITY,
    }
}

fn coordinates(shape: &[usize], mut position: usize) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (coordinate, size) in index.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % size, position / size);
    }
    index
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is {:?} instead of {:?}", self.index, self.got, self.want)?;
        if self.got == self.want {
            // Integers too large for `f64` to tell apart.
            write!(f, " (off by {})", self.error)?;
        }
        Ok(())
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { elements, mismatches, max_abs_error, .. } = self;
        match (&self.different_shapes, &self.first) {
            (Some([got, want]), _) => write!(f, "the shape is {got:?} instead of {want:?}"),
            (None, Some(first)) => write!(f, "{mismatches} of {elements} elements differ; {first}"),
            (None, None) => write!(f, "all {elements} elements agree, to {max_abs_error:.1e}"),
        }
    }
}
