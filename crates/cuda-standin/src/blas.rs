//! A stand-in for cuBLAS's `cublasGemmEx` and its strided batch, from its manual. Every matrix is column-major.

use crate::context::Context;
use crate::objects::Objects;
use crate::queue::Work;
use crate::status::*;
use smalti_tensor::DType;
use smalti_tensor::number::{decode, encode, read_raw};
use std::sync::Arc;

// `cublasStatus_t`, which has numbers of its own.
const BLAS_INVALID_VALUE: Status = 7;
const BLAS_NOT_SUPPORTED: Status = 15;

const COMPUTE_32F: i32 = 68;

/// A matrix argument, and whether it is to be transposed.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub operation: i32,
    pub address: u64,
    pub data_type: i32,
    pub leading: i32,
}

/// `c = alpha × op(a) × op(b) + beta × c`, where `op(a)` is m by k and `op(b)` is k by n.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub size: [i32; 3],
    pub scales: [f32; 2],
    pub matrices: [Matrix; 3],
    pub compute_type: i32,
}

/// A matrix that has passed its checks.
struct Placed {
    allocation: u64,
    start: usize,
    /// In bytes, from one row of `op(matrix)` to the next, and from one column.
    steps: [usize; 2],
}

impl Placed {
    fn at(&self, row: usize, column: usize) -> std::ops::Range<usize> {
        let start = self.start + row * self.steps[0] + column * self.steps[1];
        start..start + 2
    }
}

impl Context {
    /// A handle works on the default stream until it is given another.
    pub fn create_blas(&mut self) -> u64 {
        let handle = self.fresh(0);
        self.blas_streams.0.insert(handle, 0);
        handle
    }

    fn place(&self, matrix: Matrix, [rows, columns]: [i32; 2]) -> Outcome<Placed> {
        let is_known = (0..=2).contains(&matrix.operation);
        require(is_known, BLAS_INVALID_VALUE, "an operation must be N, T or C")?;
        let [stored_rows, stored_columns] =
            if matrix.operation == 0 { [rows, columns] } else { [columns, rows] };
        let rule = "a leading dimension must be at least the rows that are stored, and 1";
        require(matrix.leading >= stored_rows.max(1), BLAS_INVALID_VALUE, rule)?;
        let (leading, is_empty) = (matrix.leading as usize, rows == 0 || columns == 0);
        let elements = if is_empty {
            0
        } else {
            (stored_columns as usize - 1) * leading + stored_rows as usize
        };
        let (allocation, start) = self.locate(matrix.address, 2 * elements as u64)?;
        let steps = if matrix.operation == 0 { [2, 2 * leading] } else { [2 * leading, 2] };
        Ok(Placed { allocation, start: start as usize, steps })
    }

    /// The strides are in elements, from each matrix to the next of its batch.
    pub fn gemm_batched(
        &mut self,
        handle: u64,
        mut gemm: Gemm,
        strides: [i64; 3],
        count: i32,
    ) -> Outcome {
        require(count >= 0, BLAS_INVALID_VALUE, "the batch's count must not be negative")?;
        for _ in 0..count {
            self.gemm(handle, gemm)?;
            for (matrix, stride) in gemm.matrices.iter_mut().zip(strides) {
                matrix.address = matrix.address.wrapping_add_signed(stride.wrapping_mul(2));
            }
        }
        Ok(())
    }

    pub fn gemm(&mut self, handle: u64, gemm: Gemm) -> Outcome {
        let Gemm { size: [m, n, k], scales: [alpha, beta], matrices: [a, b, c], compute_type } =
            gemm;
        let stream = *self.blas_streams.get(handle)?;
        require(m.min(n).min(k) >= 0, BLAS_INVALID_VALUE, "the sizes must not be negative")?;
        let dtype = match ([a, b, c].map(|it| it.data_type), compute_type) {
            ([2, 2, 2], COMPUTE_32F) => DType::F16,
            ([14, 14, 14], COMPUTE_32F) => DType::BF16,
            _ => {
                return Err(broken(
                    BLAS_NOT_SUPPORTED,
                    "only 16-bit floats summed in 32 bits are modelled",
                ));
            }
        };
        let (a, b, c) = (self.place(a, [m, k])?, self.place(b, [k, n])?, self.place(c, [m, n])?);
        let allocations = vec![a.allocation, b.allocation, c.allocation];
        let [m, n, k] = [m, n, k].map(|size| size as usize);
        let action = move |memory: &mut Objects<Vec<u8>>| {
            let left = memory.get(a.allocation)?.clone();
            let right = memory.get(b.allocation)?.clone();
            let out = memory.get(c.allocation)?;
            let read = |bytes: &[u8]| decode(dtype, read_raw(bytes)) as f32;
            for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
                let term = |at| read(&left[a.at(row, at)]) * read(&right[b.at(at, column)]);
                let sum = alpha * (0..k).map(term).sum::<f32>();
                let element = &mut out[c.at(row, column)];
                // With a beta of zero, `c` need not hold numbers.
                let value = if beta == 0.0 { sum } else { sum + beta * read(element) };
                element.copy_from_slice(&encode(dtype, value.into()).to_le_bytes()[..2]);
            }
            Ok(())
        };
        self.enqueue(stream, Work::Other { allocations, action: Arc::new(action) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// [[1, 3, 5], [2, 4, 6]] times [[1, 0], [10, 1], [100, 0]], as a column-major array.
    #[test]
    fn matrices_are_column_major() {
        let halves = |values: &[f64]| -> Vec<u8> {
            values.iter().flat_map(|&it| (encode(DType::F16, it) as u16).to_le_bytes()).collect()
        };
        let product = |left: &[f64], operation, leading| {
            let mut context = Context::default();
            let mut matrix = |values: &[f64], operation, leading| {
                let address = context.allocate(2 * values.len()).unwrap();
                *context.allocations.get(address).unwrap() = halves(values);
                Matrix { operation, address, data_type: 2, leading }
            };
            let right = matrix(&[1., 10., 100., 0., 1., 0.], 0, 3);
            let matrices = [matrix(left, operation, leading), right, matrix(&[f64::NAN; 4], 0, 2)];
            let gemm =
                Gemm { size: [2, 2, 3], scales: [1.0, 0.0], matrices, compute_type: COMPUTE_32F };
            let handle = context.create_blas();
            context.gemm(handle, gemm).map_err(|failure| failure.status)?;
            context.synchronize(0).unwrap();
            Ok(context.allocations.get(matrices[2].address).unwrap().clone())
        };
        let expected = Ok(halves(&[531., 642., 3., 4.]));
        assert_eq!(product(&[1., 2., 3., 4., 5., 6.], 0, 2), expected);
        assert_eq!(product(&[1., 3., 5., 2., 4., 6.], 1, 3), expected);
        assert_eq!(product(&[1., 3., 5., 2., 4., 6.], 1, 2), Err(BLAS_INVALID_VALUE));
        assert_eq!(product(&[1., 2., 3., 4., 5., 6.], 0, 3), Err(INVALID_VALUE));
    }
}
