//! The arithmetic of a matrix product.

use crate::element::{Element, all_bits};
use crate::scalar;
use smalti_ir::Inst;
use smalti_tensor::DType;
use smalti_tensor::number::decode;

/// After how many bytes along `K` a sum in `f16` is rounded.
const ROUNDED_BYTES: usize = 32;

pub(crate) struct Product {
    pub inst: Inst,
    /// Of the sum, `a` and `b`.
    pub types: [DType; 3],
    /// Of the sum and `b`.
    pub columns: usize,
    /// Whether factors of `f32` keep all their bits, and not 10 of the 23 in their mantissas.
    pub full: bool,
}

impl Product {
    /// `sum + a × b`, all row-major.
    pub fn added(&self, mut sum: Vec<Element>, a: &[Element], b: &[Element]) -> Vec<Element> {
        let ([dtype, left, right], columns) = (self.types, self.columns);
        // Tensor memory keeps an `f16` sum in the low half of a `u32`.
        let dtype = if dtype == DType::U32 { DType::F16 } else { dtype };
        let old = |element: &Element| decode(dtype, element.bits & all_bits(dtype));
        let mut totals: Vec<_> = sum.iter().map(old).collect();
        let (xs, ys, depth) = (self.factor(left, a), self.factor(right, b), b.len() / columns);
        for (total_row, a_row) in totals.chunks_exact_mut(columns).zip(xs.chunks_exact(depth)) {
            for (k, (x, b_row)) in a_row.iter().zip(ys.chunks_exact(columns)).enumerate() {
                total_row.iter_mut().zip(b_row).for_each(|(total, y)| *total += x * y);
                if dtype == DType::F16 && ((k + 1) * left.bytes()).is_multiple_of(ROUNDED_BYTES) {
                    total_row
                        .iter_mut()
                        .for_each(|it| *it = decode(dtype, scalar::round(dtype, *it)));
                }
            }
        }
        self.spread_undefined(&mut sum, a, b);
        for (element, total) in sum.iter_mut().zip(totals) {
            // Sums of 8-bit products are far below 2^53, so those of integers are exact until they wrap.
            let bits = match dtype.is_float() {
                true => scalar::round(dtype, total),
                false => scalar::wrap(dtype, total as i128),
            };
            *element = Element::computed(bits, dtype, self.inst, &[*element]);
        }
        sum
    }

    fn factor(&self, dtype: DType, elements: &[Element]) -> Vec<f64> {
        let kept = if dtype == DType::F32 && !self.full { u64::MAX << 13 } else { u64::MAX };
        elements.iter().map(|it| decode(dtype, it.bits & kept)).collect()
    }

    /// A zero hides an undefined integer, but not a float, which may be NaN.
    fn spread_undefined(&self, sum: &mut [Element], a: &[Element], b: &[Element]) {
        let (columns, depth) = (self.columns, b.len() / self.columns);
        let is_undefined = |element: &Element| element.undefined.is_some();
        let in_rows: Vec<Vec<_>> = (a.chunks_exact(depth))
            .map(|row| (0..depth).filter(|&k| is_undefined(&row[k])).collect())
            .collect();
        let in_columns: Vec<Vec<_>> = (0..columns)
            .map(|j| (0..depth).filter(|&k| is_undefined(&b[k * columns + j])).collect())
            .collect();
        for (at, element) in sum.iter_mut().enumerate().filter(|(_, it)| !is_undefined(it)) {
            let (i, j) = (at / columns, at % columns);
            let pairs = in_rows[i].iter().chain(&in_columns[j]);
            let mut pairs = pairs.map(|&k| [a[i * depth + k], b[k * columns + j]]);
            let is_hidden = |pair: &[Element; 2]| {
                self.types[0].is_int() && pair.iter().any(|it| it.is_defined_zero())
            };
            let reaching = pairs.find(|pair| !is_hidden(pair));
            element.undefined = reaching.and_then(|[x, y]| x.undefined.or(y.undefined));
        }
    }
}
