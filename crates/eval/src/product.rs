//! The arithmetic of a matrix product.

use crate::element::{Element, all_bits};
use crate::scalar;
use crate::sums::add_products;
use smalti_ir::Inst;
use smalti_tensor::DType;
use smalti_tensor::number::decode;
use std::borrow::Cow;

/// After how many bytes along `K` a sum in `f16` is rounded.
const ROUNDED_BYTES: usize = 32;

pub(crate) struct Product<'a> {
    pub inst: Inst,
    /// Of the sum, `a` and `b`.
    pub types: [DType; 3],
    /// Of the sum and `b`.
    pub columns: usize,
    /// Whether factors of `f32` keep all their bits, and not 10 of the 23 in their mantissas.
    pub full: bool,
    /// If `a` is sparse: the row of `b` that each of its elements multiplies.
    pub rows_of_b: Option<&'a [usize]>,
    pub scales: Option<Scales<'a>>,
}

/// Each has a row of `count` for each row of `a`, or column of `b`.
#[derive(Clone, Copy)]
pub(crate) struct Scales<'a> {
    pub dtype: DType,
    pub count: usize,
    pub of_a: &'a [Element],
    pub of_b: &'a [Element],
}

impl Product<'_> {
    /// `sum + a × b`, all row-major.
    pub fn added(&self, mut sum: Vec<Element>, a: &[Element], b: &[Element]) -> Vec<Element> {
        let ([dtype, left, right], columns) = (self.types, self.columns);
        // Tensor memory keeps an `f16` sum in the low half of a `u32`.
        let dtype = if dtype == DType::U32 { DType::F16 } else { dtype };
        let old = |element: &Element| decode(dtype, element.bits & all_bits(dtype));
        let mut totals: Vec<_> = sum.iter().map(old).collect();
        let (stored, depth) = (a.len() / (sum.len() / columns), b.len() / columns);
        let (xs, a) = self.factor(left, a, |scales, at| {
            scales.of_a[at / stored * scales.count + at % stored * scales.count / stored]
        });
        let (ys, b) = self.factor(right, b, |scales, at| {
            scales.of_b[at % columns * scales.count + at / columns * scales.count / depth]
        });
        match self.rows_of_b.is_none() && dtype != DType::F16 {
            true => add_products(&mut totals, &xs, &ys, columns),
            false => self.add_by_rows(&mut totals, [&xs, &ys], dtype),
        }
        self.spread_undefined(&mut sum, &a, &b);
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

    /// For a sparse `a`, and for a sum that is rounded on the way.
    fn add_by_rows(&self, totals: &mut [f64], [xs, ys]: [&[f64]; 2], dtype: DType) {
        let (columns, left) = (self.columns, self.types[1]);
        let stored = xs.len() / (totals.len() / columns);
        let rows = totals.chunks_exact_mut(columns).zip(xs.chunks_exact(stored));
        for (i, (total_row, a_row)) in rows.enumerate() {
            for (k, x) in a_row.iter().enumerate() {
                let b_row = &ys[self.row_of_b(i * stored, k) * columns..][..columns];
                total_row.iter_mut().zip(b_row).for_each(|(total, y)| *total += x * y);
                if dtype == DType::F16 && ((k + 1) * left.bytes()).is_multiple_of(ROUNDED_BYTES) {
                    total_row
                        .iter_mut()
                        .for_each(|it| *it = decode(dtype, scalar::round(dtype, *it)));
                }
            }
        }
    }

    /// For element `k` of the row of `a` that has this `start`.
    fn row_of_b(&self, start: usize, k: usize) -> usize {
        self.rows_of_b.map_or(k, |rows| rows[start + k])
    }

    /// An operand's values times their scales, and its elements, undefined where a scale is.
    fn factor<'e>(
        &self,
        dtype: DType,
        elements: &'e [Element],
        scale_at: impl Fn(Scales, usize) -> Element,
    ) -> (Vec<f64>, Cow<'e, [Element]>) {
        let kept = if dtype == DType::F32 && !self.full { u64::MAX << 13 } else { u64::MAX };
        let values = elements.iter().map(|it| decode(dtype, it.bits & kept));
        let Some(scales) = self.scales else { return (values.collect(), elements.into()) };
        let scaled = values.zip(elements).enumerate().map(|(at, (value, &element))| {
            let scale = scale_at(scales, at);
            let undefined = element.undefined.or(scale.undefined);
            (value * decode(scales.dtype, scale.bits).abs(), Element { undefined, ..element })
        });
        let (values, elements): (_, Vec<_>) = scaled.unzip();
        (values, elements.into())
    }

    /// A zero hides an undefined integer, but not a float, which may be NaN.
    fn spread_undefined(&self, sum: &mut [Element], a: &[Element], b: &[Element]) {
        let columns = self.columns;
        let (stored, depth) = (a.len() / (sum.len() / columns), b.len() / columns);
        let is_undefined = |element: &Element| element.undefined.is_some();
        if !a.iter().chain(b).any(is_undefined) {
            return;
        }
        let in_rows: Vec<Vec<_>> = (a.chunks_exact(stored))
            .map(|row| (0..stored).filter(|&k| is_undefined(&row[k])).collect())
            .collect();
        let in_columns: Vec<Vec<_>> = (0..columns)
            .map(|j| {
                let mut rows = (0..depth).filter(|&k| is_undefined(&b[k * columns + j])).peekable();
                // Each row of a sparse operand meets other rows of `b`.
                match self.rows_of_b.is_some() && rows.peek().is_some() {
                    true => (0..stored).collect(),
                    false => rows.collect(),
                }
            })
            .collect();
        for (at, element) in sum.iter_mut().enumerate().filter(|(_, it)| !is_undefined(it)) {
            let (i, j) = (at / columns, at % columns);
            let pair =
                |&k: &usize| [a[i * stored + k], b[self.row_of_b(i * stored, k) * columns + j]];
            let is_hidden = |pair: &[Element; 2]| {
                self.types[0].is_int() && pair.iter().any(|it| it.is_defined_zero())
            };
            let pairs = in_rows[i].iter().chain(&in_columns[j]).map(pair);
            let mut reaching = pairs.filter(|pair| !is_hidden(pair));
            element.undefined = reaching.find_map(|[x, y]| x.undefined.or(y.undefined));
        }
    }
}
