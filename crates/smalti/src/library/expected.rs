use smalti_diag::{Diagnostic, Result, codes};
use smalti_tensor::number::{decode, encode};
use smalti_tensor::{Tensor, Tolerance, compare};

/// What an output should hold.
pub enum Expected {
    /// These elements, within a tolerance.
    Near(Tensor, Tolerance),
    /// The rounding of something within `slack` of each of `values`.
    Rounded {
        /// The exact results, in row-major order.
        values: Vec<f64>,
        /// A bound on each one's error before its last rounding.
        slack: Vec<f64>,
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
            Expected::Rounded { values, slack } => check_rounded(got, values, slack),
        };
        verdict.map_err(|detail| {
            Diagnostic::error(
                codes::WRONG_RESULT,
                format!("`{name}` differs from the reference: {detail}"),
            )
            .with_help(
                "run it with `--device sim` to look for a race; if that finds none, this is a \
                     fault in smalti: please report it, with the kernel",
            )
            .into()
        })
    }
}

fn check_rounded(tensor: &Tensor, values: &[f64], slack: &[f64]) -> Result<f64, String> {
    let round = |value| decode(tensor.dtype(), encode(tensor.dtype(), value));
    let got = tensor.to_f64();
    if got.len() != values.len() {
        return Err(format!("it has {} elements instead of {}", got.len(), values.len()));
    }
    let is_right = |index: usize| match (got[index], values[index]) {
        (got, want) if want.is_nan() => got.is_nan(),
        (got, want) if want.is_infinite() => got == want,
        // Rounding keeps order, so this allows for it exactly, overflow included.
        (got, want) => (round(want - slack[index])..=round(want + slack[index])).contains(&got),
    };
    let mut wrong = (0..got.len()).filter(|&index| !is_right(index));
    if let Some(first) = wrong.next() {
        let (count, position) = (1 + wrong.count(), position_of(first, tensor.shape()));
        let (total, got, want) = (got.len(), got[first], values[first]);
        return Err(format!(
            "{count} of {total} elements differ; {position:?} is {got} instead of {want}"
        ));
    }
    let errors = got.iter().zip(values).map(|(got, want)| (got - want).abs());
    Ok(errors.filter(|error| error.is_finite()).fold(0.0, f64::max))
}

fn position_of(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (at, size) in position.iter_mut().zip(shape).rev() {
        (*at, index) = (index % size, index / size);
    }
    position
}

#[test]
fn rounding_is_allowed_for_and_no_more() {
    let check = |got: f64, want: f64| {
        let got = Tensor::from_f64(crate::DType::F16, &[1], &[got]).unwrap();
        Expected::Rounded { values: vec![want], slack: vec![0.1] }.check("c", &got).is_ok()
    };
    assert!(check(2048.0, 2049.05) && check(2050.0, 2049.05) && check(f64::INFINITY, 1e6));
    assert!(!check(2048.0, 2049.2) && !check(f64::NAN, 1.0) && !check(1.0, f64::NAN));
}
