//! Operations that move or combine the elements of tiles.

use super::{Checked, Rule};
use crate::{Array, BinaryOp, Shape, Type, Value, limits, show_shape};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

impl Rule<'_> {
    pub(super) fn broadcast(&self, x: Value, shape: &[u32], axes: &[u32]) -> Checked<Type> {
        let array = self.tile(x)?;
        let result = self.new_tile(array.dtype, shape)?;
        self.rising_axes(axes, shape.len())?;
        let fits = |(&size, &axis): (&u32, &u32)| size == 1 || size == shape[axis as usize];
        if axes.len() == array.shape.len() && array.shape.iter().zip(axes).all(fits) {
            return Ok(result);
        }
        let message =
            format!("{array} can't be broadcast to {} as its axes {axes:?}", show_shape(shape));
        let help = "for each axis of the tile, name the axis of the result that has its size";
        Err(self.made_at(Diagnostic::error(codes::SHAPE_MISMATCH, message), x).with_help(help))
    }

    /// How to give `small` the shape of `large`, if it is a tile that `broadcast` can do that for.
    pub(super) fn broadcast_help(&self, small: Value, large: Value) -> Option<String> {
        let Type::Tile(array) = self.kernel.ty(small) else { return None };
        let shape = self.kernel.ty(large).shape();
        let (rank, spare) = (array.shape.len(), shape.len().checked_sub(array.shape.len())?);
        let fits = |&first: &usize| {
            array.shape.iter().zip(&shape[first..]).all(|(&size, &to)| size == 1 || size == to)
        };
        // A vector fits a square either way, and only the author knows which is meant.
        let choices: Vec<_> = (0..=spare)
            .filter(fits)
            .map(|first| format!("{:?}", Vec::from_iter(first..first + rank)))
            .collect();
        (!choices.is_empty()).then(|| {
            let (shape, axes) = (show_shape(shape), choices.join(" or "));
            format!("only scalars spread by themselves: `broadcast` the {array} to {shape}, with axes {axes}")
        })
    }

    pub(super) fn reshape(&self, x: Value, shape: &[u32]) -> Checked<Type> {
        let result = self.new_tile(self.tile(x)?.dtype, shape)?;
        self.same_count(x, shape).map(|()| result)
    }

    pub(super) fn cast_overflowing(&self, x: Value, dtype: DType) -> Checked<Type> {
        let array = self.tile(x)?;
        if array.dtype == DType::F32 && matches!(dtype, DType::F8E4M3 | DType::F8E5M2) {
            return self.new_tile(dtype, &array.shape);
        }
        let message = format!(
            "`overflowing` is for a cast from f32 to an 8-bit float, not from {} to {dtype}",
            array.dtype
        );
        Err(Diagnostic::error(codes::TYPE_MISMATCH, message)
            .with_help("leave it out, or `cast` to f32 first"))
    }

    pub(super) fn bitcast(&self, x: Value, dtype: DType) -> Checked<Type> {
        let array = self.tile(x)?;
        let (from, to, mut shape) = (array.dtype.bits(), dtype.bits(), array.shape.clone());
        let help = match shape.last_mut() {
            _ if dtype == DType::Bool || array.dtype == DType::Bool => {
                "a `bool` has no bits of its own, so use `cast`".to_owned()
            }
            Some(last) if (*last * from).is_multiple_of(to) => {
                *last = *last * from / to;
                return self.new_tile(dtype, &shape);
            }
            None if from == to => return self.new_tile(dtype, &shape),
            _ => format!("give it a last axis whose elements have a multiple of {to} bits in all"),
        };
        let message = format!("the bits of {array} can't be read as {dtype}");
        Err(self.made_at(Diagnostic::error(codes::TYPE_MISMATCH, message), x).with_help(help))
    }

    pub(super) fn same_count(&self, x: Value, shape: &[u32]) -> Checked {
        let array = self.kernel.array(x);
        if Array::new(array.dtype, shape).elements() == array.elements()
            && array.elements() < u64::MAX
        {
            return Ok(());
        }
        let message = format!("{array} can't be reshaped to {}", show_shape(shape));
        let help = format!("give sizes whose product is {}", array.elements());
        Err(self.made_at(Diagnostic::error(codes::SHAPE_MISMATCH, message), x).with_help(help))
    }

    pub(super) fn concat(&self, parts: &[Value], axis: u32) -> Checked<Type> {
        self.in_range("the number of tiles", parts.len() as i128, 1..=limits::TILE_ELEMENTS)?;
        let first = self.tile(parts[0])?;
        self.rising_axes(&[axis], first.shape.len())?;
        let (axis, mut shape) = (axis as usize, first.shape.clone());
        for &part in &parts[1..] {
            let other = self.tile(part)?;
            self.same_dtype(parts[0], part)?;
            let agrees = |at: usize| at == axis || other.shape[at] == shape[at];
            if other.shape.len() != shape.len() || !(0..shape.len()).all(agrees) {
                let message = format!("{first} and {other} can't be joined along axis {axis}");
                let error = self.mismatch(codes::SHAPE_MISMATCH, message, [parts[0], part]);
                return Err(error.with_help("give them the same sizes on every other axis"));
            }
            shape[axis] = shape[axis].saturating_add(other.shape[axis]);
        }
        self.new_tile(first.dtype, &shape)
    }

    pub(super) fn reduce(&self, op: BinaryOp, x: Value, axes: &[u32]) -> Checked<Type> {
        if !op.commutes() {
            let message = format!("`{}` can't reduce a tile, because its order matters", op.name());
            return Err(Diagnostic::error(codes::WRONG_OPERAND, message)
                .with_help("use `add`, `mul`, `min`, `max`, `and`, `or` or `xor`"));
        }
        let array = Rule { name: op.name(), ..*self }.elementwise(op.domain(), &[x])?;
        self.rising_axes(axes, array.shape.len())?;
        let kept = array.shape.iter().zip(0..).filter(|(_, axis)| !axes.contains(axis));
        self.new_tile(array.dtype, &kept.map(|(&size, _)| size).collect::<Shape>())
    }

    pub(super) fn rising_axes(&self, axes: &[u32], rank: usize) -> Checked {
        self.rising_axes_of("an array", axes, rank)
    }

    pub(super) fn rising_axes_of(&self, what: &str, axes: &[u32], rank: usize) -> Checked {
        if axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| (axis as usize) < rank) {
            return Ok(());
        }
        let message = format!("`{}` names the axes {axes:?} of {what} that has {rank}", self.name);
        Err(Diagnostic::error(codes::OUT_OF_RANGE, message)
            .with_help("count axes from 0, and list each once, in rising order"))
    }
}
