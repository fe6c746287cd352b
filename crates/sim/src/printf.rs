//! C's format strings, as `vprintf` reads them on a 64-bit Linux host.

/// The widest field and the most digits that a conversion may ask for.
const MOST_DIGITS: usize = 4096;

/// One `%` conversion.
#[derive(Default)]
pub struct Conversion {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What comes before a number that isn't negative.
    plus: &'static str,
    width: usize,
    pub precision: Option<usize>,
    /// Of an integer.
    bits: u32,
    pub letter: u8,
}

/// Why a conversion can't be read: words that continue "the format has", or the failure of `star`.
pub enum BadFormat<E> {
    Has(String),
    Argument(E),
}

impl Conversion {
    /// Reads what follows a `%` from the start of `format`. `star` gives the argument for a `*`.
    pub fn parse<E>(
        format: &mut &[u8],
        mut star: impl FnMut() -> Result<i32, E>,
    ) -> Result<Conversion, BadFormat<E>> {
        let (whole, mut it) = (*format, Conversion::default());
        while let Some(flag) = take(format, b"-0#+ ") {
            match flag {
                b'-' => it.left = true,
                b'0' => it.zeros = true,
                b'#' => it.alternate = true,
                b'+' => it.plus = "+",
                _ if it.plus.is_empty() => it.plus = " ",
                _ => {}
            }
        }
        let mut count = |format: &mut &[u8]| match take(format, b"*") {
            Some(_) => star().map_err(BadFormat::Argument),
            None => Ok(std::iter::from_fn(|| take(format, b"0123456789"))
                .fold(0i32, |sum, digit| {
                    sum.saturating_mul(10).saturating_add((digit - b'0').into())
                })),
        };
        let width = count(format)?;
        (it.width, it.left) = (width.unsigned_abs() as usize, it.left || width < 0);
        if take(format, b".").is_some() {
            it.precision = count(format)?.try_into().ok();
        }
        const LENGTHS: [(&[u8], u32); 7] =
            [(b"hh", 8), (b"h", 16), (b"ll", 64), (b"l", 64), (b"z", 64), (b"j", 64), (b"t", 64)];
        let length = LENGTHS.into_iter().find(|length| format.starts_with(length.0));
        let (length, bits) = length.unwrap_or((b"", 32));
        *format = &format[length.len()..];
        (it.bits, it.letter) = (bits, format.split_off_first().copied().unwrap_or(0));

        let is_known = match it.letter {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => true,
            b'c' | b's' | b'p' | b'%' => length.is_empty(),
            _ => it.is_float() && matches!(length, b"" | b"l"),
        };
        let text = || whole[..(whole.len() - format.len()).min(40)].escape_ascii();
        if !is_known {
            return Err(BadFormat::Has(format!("`%{}`, which isn't a conversion", text())));
        }
        if it.width.max(it.precision.unwrap_or(0)) > MOST_DIGITS {
            let problem = format!("`%{}`, whose width or precision is over {MOST_DIGITS}", text());
            return Err(BadFormat::Has(problem));
        }
        Ok(it)
    }

    fn is_float(&self) -> bool {
        b"aefg".contains(&self.letter.to_ascii_lowercase())
    }

    /// The size and alignment of its argument, after C's promotions.
    pub fn argument_bytes(&self) -> u32 {
        if self.bits == 64 || self.is_float() || matches!(self.letter, b's' | b'p') { 8 } else { 4 }
    }

    /// Appends the argument with the bit pattern `raw`. It isn't for `%s` or `%%`.
    pub fn write(&self, raw: u64, out: &mut Vec<u8>) {
        let start = out.len();
        match self.letter {
            b'c' => return self.write_text(&[raw as u8], out),
            b'p' if raw == 0 => self.write_text(b"(nil)", out),
            b'p' => self.pad("0x", format!("{raw:x}").as_bytes(), self.zeros, out),
            _ if self.is_float() => self.write_float(f64::from_bits(raw), out),
            _ => self.write_integer(raw, out),
        }
        if self.letter.is_ascii_uppercase() {
            out[start..].make_ascii_uppercase();
        }
    }

    pub fn write_text(&self, text: &[u8], out: &mut Vec<u8>) {
        self.pad("", text, false, out);
    }

    fn pad(&self, prefix: &str, body: &[u8], with_zeros: bool, out: &mut Vec<u8>) {
        let fill = self.width.saturating_sub(prefix.len() + body.len());
        let (before, zeros, after) = match (self.left, with_zeros) {
            (true, _) => (0, 0, fill),
            (false, true) => (0, fill, 0),
            (false, false) => (fill, 0, 0),
        };
        out.resize(out.len() + before, b' ');
        out.extend(prefix.as_bytes());
        out.resize(out.len() + zeros, b'0');
        out.extend(body);
        out.resize(out.len() + after, b' ');
    }

    fn write_integer(&self, raw: u64, out: &mut Vec<u8>) {
        let unused = 64 - self.bits;
        let (signed, value) = ((raw << unused) as i64 >> unused, raw << unused >> unused);
        let (prefix, digits) = match self.letter {
            b'd' | b'i' if signed < 0 => ("-", signed.unsigned_abs().to_string()),
            b'd' | b'i' => (self.plus, value.to_string()),
            b'u' => ("", value.to_string()),
            b'o' => ("", format!("{value:o}")),
            _ => (if self.alternate && value != 0 { "0x" } else { "" }, format!("{value:x}")),
        };
        let digits = digits.trim_start_matches('0');
        let octal_mark = usize::from(self.alternate && self.letter == b'o');
        let least = self.precision.unwrap_or(1).max(digits.len() + octal_mark);
        let digits = format!("{digits:0>least$}");
        self.pad(prefix, digits.as_bytes(), self.zeros && self.precision.is_none(), out);
    }

    fn write_float(&self, value: f64, out: &mut Vec<u8>) {
        let (sign, size) = (if value.is_sign_negative() { "-" } else { self.plus }, value.abs());
        if !size.is_finite() {
            return self.pad(sign, if size.is_nan() { b"nan" } else { b"inf" }, false, out);
        }
        let (letter, precision) = (self.letter.to_ascii_lowercase(), self.precision.unwrap_or(6));
        let exponent_text = |exponent: i32| format!("e{exponent:+03}");
        let (mut digits, suffix) = match letter {
            b'a' => hexadecimal(size, self.precision),
            b'f' => (format!("{size:.precision$}"), String::new()),
            b'e' => {
                let (digits, exponent) = scientific(size, precision);
                (digits, exponent_text(exponent))
            }
            _ => {
                let after_first = precision.saturating_sub(1);
                let (digits, exponent) = scientific(size, after_first);
                match usize::try_from(after_first as i32 - exponent) {
                    Ok(places) if exponent >= -4 => (format!("{size:.places$}"), String::new()),
                    _ => (digits, exponent_text(exponent)),
                }
            }
        };
        if !digits.contains('.') {
            digits.extend(self.alternate.then_some('.'));
        } else if letter == b'g' && !self.alternate {
            digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
        }
        let prefix = format!("{sign}{}", if letter == b'a' { "0x" } else { "" });
        self.pad(&prefix, (digits + &suffix).as_bytes(), self.zeros, out);
    }
}

fn take(format: &mut &[u8], among: &[u8]) -> Option<u8> {
    format.first().filter(|first| among.contains(first))?;
    format.split_off_first().copied()
}

/// The digits and the power of ten.
fn scientific(size: f64, places: usize) -> (String, i32) {
    let text = format!("{size:.places$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    (digits.into(), exponent.parse().unwrap_or(0))
}

/// The digits and the `p` exponent. With no precision, they are exact.
fn hexadecimal(size: f64, precision: Option<usize>) -> (String, String) {
    let (biased, fraction) = ((size.to_bits() >> 52) as i32, size.to_bits() & ((1 << 52) - 1));
    let exponent = if size == 0.0 { 0 } else { biased.max(1) - 1023 };
    let places =
        precision.unwrap_or(13usize.saturating_sub(fraction.trailing_zeros() as usize / 4));
    let kept = places.min(13);
    let mantissa = (fraction | u64::from(biased != 0) << 52) as f64;
    let rounded = (mantissa / (1u64 << (52 - 4 * kept)) as f64).round_ties_even() as u64;
    let mut digits = format!("{rounded:0width$x}{}", "0".repeat(places - kept), width = kept + 1);
    if places > 0 {
        digits.insert(1, '.');
    }
    (digits, format!("p{exponent:+}"))
}
