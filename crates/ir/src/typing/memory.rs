//! Views, accesses, copies and tensor cores.

use super::{ANY_SPACE, Checked, MEMORY, Rule};
use crate::{Array, Index, Shape, Space, Type, Value, limits};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

impl Rule<'_> {
    pub(super) fn slice(&self, source: Value, indices: &[Index]) -> Checked<Type> {
        let ty = self.kernel.ty(source);
        if !matches!(ty, Type::Barrier(_)) {
            self.reference(source, "the source", MEMORY)?;
        }
        let shape = self.sliced(source, indices)?;
        Ok(match ty {
            Type::Ref(space, array) => Type::Ref(*space, Array { dtype: array.dtype, shape }),
            _ => Type::Barrier(shape),
        })
    }

    pub(super) fn sliced(&self, source: Value, indices: &[Index]) -> Checked<Shape> {
        let ty = self.kernel.ty(source);
        let (given, rank) = (indices.len(), ty.shape().len());
        if given != rank {
            let message = format!("a slice of {ty} has {given} indices for {rank} axes");
            return Err(self
                .made_at(Diagnostic::error(codes::SHAPE_MISMATCH, message), source)
                .with_help("give one index or range for each axis"));
        }
        let mut shape = Shape::new();
        for index in indices {
            self.scalar(index.start(), "an index", DType::I32)?;
            if let Index::Range { size, .. } = *index {
                self.in_range("a size", size, 1..=limits::DIMENSION)?;
                shape.push(size);
            }
        }
        Ok(shape)
    }

    pub(super) fn transpose(&self, source: Value, permutation: &[u32]) -> Checked<Type> {
        let array = self.reference(source, "the source", MEMORY)?;
        let space = self.kernel.ty(source).space().expect("checked to be a reference");
        Ok(Type::Ref(space, self.permuted(array, permutation)?))
    }

    pub(super) fn permuted(&self, array: &Array, permutation: &[u32]) -> Checked<Array> {
        let rank = array.shape.len();
        if permutation.len() != rank || !(0..rank as u32).all(|axis| permutation.contains(&axis)) {
            let message = format!("{permutation:?} is not a permutation of the axes of {array}");
            return Err(Diagnostic::error(codes::OUT_OF_RANGE, message)
                .with_help(format!("list each of the {rank} axes once, counting from 0")));
        }
        let shape = permutation.iter().map(|&axis| array.shape[axis as usize]).collect();
        Ok(Array { dtype: array.dtype, shape })
    }

    pub(super) fn store(&self, target: Value, value: Value) -> Checked {
        let array = self.reference(target, "the target", ANY_SPACE)?;
        if !self.tile(value)?.shape.is_empty() {
            self.same_shape(target, value)?;
        }
        self.same_dtype(target, value)?;
        self.new_tile(array.dtype, &array.shape).map(drop)
    }

    pub(super) fn copy(&self, source: (Value, Space), target: (Value, Space)) -> Checked {
        self.reference(source.0, "the source", &[source.1])?;
        self.reference(target.0, "the target", &[target.1])?;
        self.same_dtype(source.0, target.0)?;
        self.same_shape(source.0, target.0)
    }

    pub(super) fn accumulator(&self, array: &Array) -> Checked<Type> {
        self.new_tile(array.dtype, &array.shape)?;
        self.in_range("the rank", array.shape.len() as u32, 2..=2)?;
        if array.dtype != DType::F32 {
            let message = format!("an accumulator holds f32, not {}", array.dtype);
            return Err(Diagnostic::error(codes::TYPE_MISMATCH, message)
                .with_help("accumulate in f32, and `cast` the result"));
        }
        Ok(Type::Ref(Space::Accumulator, array.clone()))
    }

    pub(super) fn mma(&self, accumulator: Value, a: Value, b: Value) -> Checked {
        let sum = self.reference(accumulator, "the accumulator", &[Space::Accumulator])?;
        let left = match self.kernel.ty(a) {
            Type::Tile(array) => array,
            _ => self.reference(a, "the left operand", &[Space::Shared])?,
        };
        let right = self.reference(b, "the right operand", &[Space::Shared])?;
        self.same_dtype(a, b)?;
        if !matches!(left.dtype, DType::F16 | DType::BF16) {
            let message = format!("`mma` takes f16 or bf16, not {}", left.dtype);
            return Err(self
                .made_at(Diagnostic::error(codes::TYPE_MISMATCH, message), a)
                .with_help("keep the operands in shared memory as f16 or bf16"));
        }
        let help = match (&left.shape[..], &right.shape[..]) {
            (&[m, k], &[rows, n]) if k == rows && sum.shape[..] == [m, n] => return Ok(()),
            (&[m, k], &[rows, n]) if k == rows => format!("make the accumulator [{m}, {n}]"),
            (&[_, k], &[_, columns]) if k == columns => "`transpose` the right operand".to_owned(),
            _ => "multiply [M, K] by [K, N], into an accumulator of [M, N]".to_owned(),
        };
        let message = format!("`mma` can't add {left} × {right} to {sum}");
        Err(self.mismatch(codes::SHAPE_MISMATCH, message, [a, b]).with_help(help))
    }

    pub(super) fn set_registers(&self, count: u32) -> Checked {
        self.in_range("the count", count, 24..=256)?;
        if count.is_multiple_of(8) {
            return Ok(());
        }
        Err(Diagnostic::error(
            codes::OUT_OF_RANGE,
            format!("the count of `set_registers` is {count}"),
        )
        .with_help(format!("use a multiple of 8, such as {}", count / 8 * 8)))
    }
}
