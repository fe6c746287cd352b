//! Stores, gathers, atomics and copies.

use super::{ANY_SPACE, Checked, MEMORY, Rule};
use crate::{
    Array, AtomicOp, BinaryOp, DmaRange, Op, OutOfRange, Sharing, Space, Type, Value, limits,
    show_shape,
};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

impl Rule<'_> {
    pub(super) fn store(&self, target: Value, value: Value) -> Checked {
        self.reference(target, "the target", ANY_SPACE)?;
        self.fills(target, value).map(drop)
    }

    /// The type of a tile for all of `memory`.
    pub(super) fn masked(&self, memory: Value, role: &str, mask: Value) -> Checked<Type> {
        let array = self.reference(memory, role, &[Space::Shared])?;
        self.condition(mask)?;
        self.same_shape(memory, mask)?;
        self.new_tile(array.dtype, &array.shape)
    }

    /// `value` is a scalar or a tile for all of `target`.
    fn fills(&self, target: Value, value: Value) -> Checked<Type> {
        if !self.tile(value)?.shape.is_empty() {
            self.same_shape(target, value)?;
        }
        self.same_dtype(target, value)?;
        let array = self.kernel.array(target);
        self.new_tile(array.dtype, &array.shape)
    }

    /// The type of what `indices` pick from `source`, which is a tile or a reference.
    pub(super) fn gather(
        &self,
        source: Value,
        indices: Value,
        axis: u32,
        out_of_range: OutOfRange,
    ) -> Checked<Type> {
        let (array, picks) = (self.kernel.array(source), self.indices(indices)?);
        self.rising_axes(&[axis], array.shape.len())?;
        let agrees = |at: usize| at == axis as usize || array.shape[at] == picks.shape[at];
        if array.shape.len() != picks.shape.len() || !(0..array.shape.len()).all(agrees) {
            let message = format!(
                "indices of {} don't suit axis {axis} of {array}",
                show_shape(&picks.shape)
            );
            return Err(self
                .mismatch(codes::SHAPE_MISMATCH, message, [source, indices])
                .with_help(
                    "`broadcast` the indices, so that every other axis has the same size in both",
                ));
        }
        self.in_range(
            "the size of the axis",
            array.shape[axis as usize],
            1..=crate::limits::DIMENSION,
        )?;
        if let OutOfRange::Fill(fill) = out_of_range {
            self.scalar(fill, "the fill", array.dtype)?;
        }
        self.new_tile(array.dtype, &picks.shape)
    }

    pub(super) fn scatter(
        &self,
        target: Value,
        indices: Value,
        value: Value,
        axis: u32,
    ) -> Checked {
        self.reference(target, "the target", MEMORY)?;
        self.gather(target, indices, axis, OutOfRange::Clip)?;
        self.tile(value)?;
        self.same_dtype(target, value)?;
        self.common_shape(&[indices, value]).map(drop)
    }

    pub(super) fn indices(&self, indices: Value) -> Checked<&Array> {
        match self.tile(indices)? {
            array if array.dtype == DType::I32 => Ok(array),
            _ => Err(self.wrong_operand(
                indices,
                "the indices",
                "of type i32",
                "convert them with `cast`",
            )),
        }
    }

    pub(super) fn atomic(&self, op: AtomicOp, target: Value, value: Value) -> Checked<Type> {
        let dtype = self.reference(target, "the target", MEMORY)?.dtype;
        match op {
            AtomicOp::Combine(op) => self.combiner(op, dtype)?,
            AtomicOp::Swap => {}
            AtomicOp::CompareSwap(expected) => _ = self.fills(target, expected)?,
        }
        self.wide_enough(dtype)?;
        self.fills(target, value)
    }

    fn combiner(&self, op: BinaryOp, dtype: DType) -> Checked {
        if op.commutes() && op != BinaryOp::Mul && op.domain().contains(dtype) {
            return Ok(());
        }
        let message = format!("`{}` can't combine {dtype} by `{}`", self.name, op.name());
        Err(Diagnostic::error(codes::TYPE_MISMATCH, message)
            .with_help("use `add`, `min` or `max`, or for integers `and`, `or` or `xor`"))
    }

    fn wide_enough(&self, dtype: DType) -> Checked {
        if dtype.bits() >= 16 {
            return Ok(());
        }
        Err(Diagnostic::error(codes::TYPE_MISMATCH, format!("{dtype} can't be updated atomically"))
            .with_help("keep the array in a type of 16 bits or more"))
    }

    pub(super) fn dma(&self, source: Value, target: Value, ranges: &[DmaRange]) -> Checked {
        let spaces = [Space::Global, Space::Shared, Space::Core];
        self.reference(source, "the source", &spaces)?;
        self.reference(target, "the target", &spaces)?;
        self.same_dtype(source, target)?;
        let [from, to] = [source, target].map(|view| self.kernel.ty(view).shape());
        let is_ranged = |axis: usize| ranges.iter().any(|range| range.axis as usize == axis);
        if from.len() != to.len() || (0..to.len()).any(|at| from[at] != to[at] && !is_ranged(at)) {
            self.same_shape(source, target)?;
        }
        self.dma_ranges(ranges, to.len())
    }

    pub(super) fn dma_ranges(&self, ranges: &[DmaRange], rank: usize) -> Checked {
        let mut least = 0;
        for range in ranges {
            if !(least..rank as u32).contains(&range.axis) {
                let message = format!("`{}` has a range along axis {}", self.name, range.axis);
                return Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(format!(
                    "name each of the views' {rank} axes at most once, in rising order"
                )));
            }
            least = range.axis + 1;
            self.scalar(range.from, "a start", DType::I32)?;
            self.scalar(range.to, "a start", DType::I32)?;
            self.scalar(range.count, "a count", DType::I32)?;
            let count = self.kernel.int_constant(range.count).unwrap_or(0);
            self.in_range("a count", count, 0..=limits::DIMENSION)?;
        }
        Ok(())
    }

    pub(super) fn response(&self, response: Value) -> Checked {
        if *self.reference(response, "the response", &[Space::Shared])?
            == Array::new(DType::I32, &[4])
        {
            return Ok(());
        }
        Err(self.wrong_operand(
            response,
            "the response",
            "shared i32[4]",
            "make it with `smem i32[4]`",
        ))
    }

    pub(super) fn copy(&self, op: &Op) -> Checked {
        let (source, target, rows, predicate) = match *op {
            Op::CopyIn { source, target, rows, predicate, .. } => {
                ((source, Space::Global), (target, Space::Shared), rows, predicate)
            }
            Op::CopyOut { source, target, rows, predicate, .. } => {
                ((source, Space::Shared), (target, Space::Global), rows, predicate)
            }
            _ => unreachable!("it is a copy"),
        };
        let from = self.reference(source.0, "the source", &[source.1])?;
        let to = self.reference(target.0, "the target", &[target.1])?;
        self.same_dtype(source.0, target.0)?;
        predicate.map_or(Ok(()), |flag| self.scalar(flag, "the predicate", DType::Bool))?;
        let (global, shared) = if source.1 == Space::Global { (from, to) } else { (to, from) };

        let (mut wanted, mut how) = (shared.shape.clone(), String::new());
        if let Some(rows) = rows {
            if self.indices(rows)?.shape[..] != shared.shape[..shared.shape.len().min(1)]
                || global.shape.is_empty()
                || wanted.is_empty()
            {
                let help =
                    "give one index for each position along the first axis of the shared view";
                return Err(self.wrong_operand(
                    rows,
                    "`rows`",
                    &format!("i32[{}]", shared.shape.first().unwrap_or(&1)),
                    help,
                ));
            }
            (wanted[0], how) = (global.shape[0].max(1), "by rows ".to_owned());
        }
        match op {
            Op::CopyIn { sharing: Some(_), rows: Some(_), .. }
            | Op::CopyOut { reduce: Some(_), rows: Some(_), .. } => {
                let message = format!("`{}` by `rows` can't also be shared or reduce", self.name);
                return Err(Diagnostic::error(codes::WRONG_OPERAND, message)
                    .with_help("copy the rows one by one, in a loop"));
            }
            Op::CopyIn { sharing: Some(Sharing { axes, partition, is_cut }), .. } => {
                self.rising_axes_of("a cluster", axes, 3)?;
                if let Some(axis) = *partition {
                    let parts = self.kernel.group_size(axes);
                    if parts > 1 {
                        let all = i128::from(shared.bytes()) * i128::from(parts);
                        self.in_range("the byte count", all, 0..=limits::BARRIER_COUNT)?;
                    }
                    if !is_cut {
                        self.rising_axes(&[axis], wanted.len())?;
                        wanted[axis as usize] = wanted[axis as usize].saturating_mul(parts);
                        how = format!("in {parts} parts ");
                    }
                }
            }
            &Op::CopyOut { reduce: Some(op), .. } => {
                self.combiner(op, to.dtype)?;
                self.wide_enough(to.dtype)?;
            }
            _ => {}
        }
        if how.is_empty() {
            return self.same_shape(source.0, target.0);
        }
        if global.shape == wanted {
            return Ok(());
        }
        let message = format!("{from} can't be copied {how}to {to}");
        Err(self
            .mismatch(codes::SHAPE_MISMATCH, message, [source.0, target.0])
            .with_help(format!("make the global view {}", show_shape(&wanted))))
    }
}
