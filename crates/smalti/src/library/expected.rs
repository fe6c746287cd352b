//! What an output should hold, and how near it must be.

use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::number::{decode, encode, read_element, read_raw, write_element};
use smalti_tensor::{Tensor, Tolerance, compare, memory};

/// An element's exact value, and the most that it may be off by before its last rounding. `None` is
/// for an element that the kernel's documentation leaves unspecified.
pub type Bound = Option<(f64, f64)>;

/// What an output should hold.
pub enum Expected {
    /// These elements, within a tolerance.
    Near(Tensor, Tolerance),
    /// As `Near`, apart from the elements that are marked, which may hold anything.
    NearExcept(Tensor, Tolerance, Vec<bool>),
    /// Exactly these bits, those of NaNs too.
    Bits(Tensor),
    /// A `Bound` for each element, in row-major order. They come in runs, so that a large
    /// output's are never all in memory.
    Rounded {
        /// How many runs there are.
        runs: usize,
        /// About how many `f64`s a run holds at one time, its bounds included.
        scratch: usize,
        /// Computes one.
        run: Box<dyn Fn(usize) -> Vec<Bound>>,
    },
}

impl Expected {
    /// Compares the output `name`, and gives the largest error if it is right.
    pub fn check(&self, name: &str, got: &Tensor) -> Result<f64> {
        let verdict = match self {
            Expected::Near(want, tolerance) => {
                let comparison = compare(got, want, *tolerance);
                if comparison.matches() {
                    Ok(comparison.max_abs_error)
                } else {
                    Err(comparison.to_string())
                }
            }
            Expected::NearExcept(want, tolerance, is_free) => {
                let (mut want, dtype) = (want.try_clone()?, got.dtype());
                for at in (0..got.len()).filter(|&at| is_free[at]) {
                    write_element(
                        dtype,
                        want.bytes_mut(),
                        at,
                        read_element(dtype, got.bytes(), at),
                    );
                }
                return Expected::Near(want, *tolerance).check(name, got);
            }
            Expected::Bits(want) => check_bits(got, want),
            Expected::Rounded { runs, scratch, run } => {
                let what = format_args!("the reference of `{name}`");
                memory::ensure(scratch.saturating_mul(size_of::<f64>()), what)?;
                check_rounded(got, (0..*runs).flat_map(run))
            }
        };
        let help = match self {
            Expected::Near(_, tolerance) if tolerance.rtol == 0.0 && got.dtype().is_float() => {
                "if the simulator finds no race, this is a fault in smalti: please report it"
            }
            Expected::Bits(_) => "this is a fault in smalti: please report it",
            Expected::Near(..) | Expected::NearExcept(..) => {
                "approximate maths, MMAs and sums of floats may differ from the evaluator, and the \
                 tolerance is a rule of thumb; if that is the cause, pass `--no-reference`"
            }
            Expected::Rounded { .. } => {
                "library kernels compute in f32, so scale the inputs if their products or sums leave its \
                 range; otherwise this is a fault in smalti: please report it"
            }
        };
        verdict.map_err(|detail| {
            let message = format!("`{name}` differs from the reference: {detail}");
            Diagnostic::error(codes::WRONG_RESULT, message).with_help(help).into()
        })
    }
}

fn check_bits(got: &Tensor, want: &Tensor) -> Result<f64, String> {
    if (got.dtype(), got.shape()) != (want.dtype(), want.shape()) {
        return Err(format!("it should be {}{:?}", want.dtype(), want.shape()));
    }
    let pair = |index| [got, want].map(|side| read_element(side.dtype(), side.bytes(), index));
    let mut wrong = (0..got.len()).filter(|&index| pair(index)[0] != pair(index)[1]);
    let Some(first) = wrong.next() else { return Ok(0.0) };
    let ([bits, wanted], position) = (pair(first), position_of(first, got.shape()));
    Err(format!(
        "{} of {} elements differ; {position:?} has the bits {bits:#x} instead of {wanted:#x}",
        1 + wrong.count(),
        got.len()
    ))
}

fn check_rounded(got: &Tensor, expected: impl Iterator<Item = Bound>) -> Result<f64, String> {
    let (dtype, total) = (got.dtype(), got.len());
    let round = |value| decode(dtype, encode(dtype, value));
    let elements = got.bytes().chunks(dtype.bytes()).map(|bytes| decode(dtype, read_raw(bytes)));
    let (mut compared, mut wrong, mut first, mut worst) = (0, 0, None, 0.0f64);
    for (got, bound) in elements.zip(expected) {
        compared += 1;
        let Some((want, slack)) = bound else { continue };
        let is_right = match want {
            _ if want.is_nan() => got.is_nan(),
            _ if want.is_infinite() => got == want,
            // Rounding keeps order, so this allows for it exactly, overflow included.
            _ => {
                (got - want).abs() <= slack
                    || (round(want - slack)..=round(want + slack)).contains(&got)
            }
        };
        if !is_right {
            wrong += 1;
            first.get_or_insert((compared - 1, got, want));
        } else if (got - want).is_finite() {
            worst = worst.max((got - want).abs());
        }
    }
    match first {
        _ if compared < total => Err(format!("it has {total} elements instead of {compared}")),
        None => Ok(worst),
        Some((index, value, want)) => {
            let position = position_of(index, got.shape());
            Err(format!(
                "{wrong} of {total} elements differ; {position:?} is {value} instead of {want}"
            ))
        }
    }
}

pub(super) fn position_of(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (at, size) in position.iter_mut().zip(shape).rev() {
        (*at, index) = (index % size, index / size);
    }
    position
}

#[test]
fn bits_tell_zeros_and_shapes_apart() {
    let of = |shape: &[usize], values: [f32; 2]| Tensor::from_slice(shape, &values).unwrap();
    let is_right = |got| Expected::Bits(of(&[2], [f32::NAN, 0.0])).check("y", &got).is_ok();
    assert!(is_right(of(&[2], [f32::NAN, 0.0])));
    assert!(!is_right(of(&[2], [f32::NAN, -0.0])) && !is_right(of(&[1, 2], [f32::NAN, 0.0])));
}

#[test]
fn rounding_is_allowed_for_and_no_more() {
    let check = |got: f64, want: f64| {
        let got = Tensor::from_f64(crate::DType::F16, &[1], &[got]).unwrap();
        Expected::Rounded { runs: 1, scratch: 3, run: Box::new(move |_| vec![Some((want, 0.1))]) }
            .check("c", &got)
            .is_ok()
    };
    assert!(check(2048.0, 2049.05) && check(2050.0, 2049.05) && check(f64::INFINITY, 1e6));
    assert!(!check(2048.0, 2049.2) && !check(f64::NAN, 1.0) && !check(1.0, f64::NAN));
}
