//! Elements as text, the way C's `printf` writes them.

use crate::scalar;
use smalti_tensor::DType;
use smalti_tensor::number::decode;

pub(crate) fn show(dtype: DType, raw: u64) -> String {
    match dtype.is_float() {
        true => show_float(decode(dtype, raw)),
        false => scalar::integer(dtype, raw).to_string(),
    }
}

/// A float as C's `%f` prints it.
pub(crate) fn show_fixed(dtype: DType, raw: u64) -> String {
    match dtype.is_float() {
        true => format!("{:.6}", decode(dtype, raw)).to_lowercase(),
        false => show(dtype, raw),
    }
}

/// C's `%g`: six significant digits, without trailing zeros.
fn show_float(value: f64) -> String {
    if !value.is_finite() {
        return value.to_string().to_lowercase();
    }
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{value:.5e}");
    let (digits, exponent) = scientific.split_once('e').expect("it has an exponent");
    match exponent.parse::<i32>().expect("an exponent is a number") {
        exponent @ -4..6 => trimmed(&format!("{value:.*}", (5 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}
