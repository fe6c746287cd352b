//! `print`, `assert` and `promise`.

use crate::machine::{Machine, Outcome};
use crate::scalar;
use crate::thread::{Thread, element};
use crate::view::coordinates;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::format::{Piece, pieces};
use smalti_ir::{Kernel, Value};
use smalti_tensor::DType;
use smalti_tensor::number::decode;

/// How many printed lines a fault shows.
const LAST_LINES: usize = 20;

impl Machine<'_, '_, '_> {
    pub(crate) fn print(&mut self, thread: &Thread, format: &str, values: &[Value]) -> Outcome {
        let (kernel, tiles) = (self.kernel, thread.tiles(values));
        let mut shapes = values.iter().map(|&value| kernel.ty(value).shape());
        let shape = shapes.find(|shape| !shape.is_empty()).unwrap_or(&[]);
        let pieces = pieces(format, shape.len());
        for at in 0..shape.iter().product::<u32>() as usize {
            for &piece in &pieces {
                match piece {
                    Piece::Text(text) => self.printed += text,
                    Piece::Position => self.printed += &format!("{:?}", coordinates(shape, at)),
                    Piece::Value { index, is_fixed } => {
                        let show = if is_fixed { show_fixed } else { show };
                        let dtype = kernel.array(values[index]).dtype;
                        self.printed += &show(dtype, element(&tiles[index], at).bits);
                    }
                }
            }
            self.printed.push('\n');
        }
        let limit = self.options.max_printed_bytes;
        if self.printed.len() as u64 <= limit {
            return Ok(());
        }
        Err(Diagnostic::error(
            codes::EVAL_LIMIT,
            format!("the kernel prints more than {limit} bytes"),
        )
        .with_help("print from one block, or a slice of the tile"))
    }
}

pub(crate) fn assert(
    kernel: &Kernel,
    thread: &Thread,
    condition: Value,
    message: &str,
    shown: Option<Value>,
) -> Outcome {
    let Some(at) = thread.tile(condition).iter().position(|holds| holds.bits == 0) else {
        return Ok(());
    };
    let error = Diagnostic::error(codes::EVAL_ASSERTION, format!("an assertion failed: {message}"));
    let shown =
        shown.map(|x| format!("the assertion fails for {}", thread.tile(x)[at].bits as i32));
    let error = shown.into_iter().fold(error, Diagnostic::with_note);
    Err(match kernel.ty(condition).shape() {
        [] => error,
        shape => {
            error.with_note(format!("the first false element is {:?}", coordinates(shape, at)))
        }
    })
}

/// An undefined element breaks nothing yet. It is a fault where it is used.
pub(crate) fn promise(thread: &Thread, x: Value, limit: u32, message: &str) -> Outcome {
    let tile = thread.tile(x);
    let Some(broken) = tile.iter().find(|it| it.undefined.is_none() && it.bits >= limit.into())
    else {
        return Ok(());
    };
    let text = message.replace("{}", &(broken.bits as i32).to_string());
    Err(Diagnostic::error(codes::EVAL_BROKEN_PROMISE, format!("a check failed: {text}"))
        .with_help("correct the index, or the data that it comes from"))
}

pub(crate) fn with_last_lines(fault: Diagnostic, printed: &str) -> Diagnostic {
    let mut lines: Vec<_> = printed.lines().rev().take(LAST_LINES).collect();
    if lines.is_empty() {
        return fault;
    }
    lines.reverse();
    fault.with_note(format!("the last that the kernel printed:\n{}", lines.join("\n")))
}

pub(crate) fn show(dtype: DType, raw: u64) -> String {
    match dtype.is_float() {
        true => show_float(decode(dtype, raw)),
        false => scalar::integer(dtype, raw).to_string(),
    }
}

/// A float as C's `%f` prints it.
fn show_fixed(dtype: DType, raw: u64) -> String {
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
