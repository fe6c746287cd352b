//! Views of memory.

use super::{Checked, MEMORY, Rule};
use crate::{Array, Index, Op, Shape, Space, Step, Type, Value, limits};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

impl Rule<'_> {
    pub(super) fn slice(&self, source: Value, indices: &[Index]) -> Checked<Type> {
        let ty = self.kernel.ty(source);
        if ty.space() == Some(Space::Tensor) {
            self.whole_columns(ty.shape()[0], indices)?;
        } else if !matches!(
            ty,
            Type::Barrier(_)
                | Type::Ref(Space::Core | Space::Semaphore | Space::RegularSemaphore, _)
        ) {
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
        Ok(self.view_of(source, self.permuted(array, permutation)?.shape))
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

    pub(super) fn reshape_view(&self, source: Value, shape: &[u32]) -> Checked<Type> {
        let dtype = self.reference(source, "the source", MEMORY)?.dtype;
        self.sized(&Array::new(dtype, shape))?;
        self.same_count(source, shape)?;
        Ok(self.view_of(source, shape.into()))
    }

    pub(super) fn stride(&self, source: Value, steps: &[u32]) -> Checked<Type> {
        let shape = &self.reference(source, "the source", MEMORY)?.shape;
        let rank = shape.len() as u32;
        self.in_range("the number of steps", steps.len() as i128, rank..=rank)?;
        steps.iter().try_for_each(|&step| self.in_range("a step", step, 1..=limits::DIMENSION))?;
        Ok(self.view_of(
            source,
            shape.iter().zip(steps).map(|(size, &step)| size.div_ceil(step)).collect(),
        ))
    }

    pub(super) fn swizzle(&self, source: Value, bytes: u32) -> Checked<Type> {
        let array = self.reference(source, "the source", MEMORY)?;
        let shape = Step::Swizzle(bytes).shape(&array.shape, Some(array.dtype.bits())).map_err(
            |cause| {
                let message = format!("the view can't be made: {cause}");
                self.made_at(Diagnostic::error(codes::UNSUPPORTED_VIEW, message), source)
                    .with_help("cut the view into tiles of 8 rows of that many bytes first")
            },
        )?;
        Ok(self.view_of(source, shape))
    }

    pub(super) fn peer(&self, source: Value, block: Value) -> Checked<Type> {
        self.rank_in_cluster(block)?;
        Ok(Type::Ref(Space::Peer, self.reference(source, "the source", &[Space::Shared])?.clone()))
    }

    pub(super) fn rank_in_cluster(&self, block: Value) -> Checked {
        self.scalar(block, "the block", DType::I32)?;
        let rank = self.kernel.int_constant(block).unwrap_or(0);
        self.in_range("the block's rank", rank, 0..=self.kernel.cluster_size().saturating_sub(1))
    }

    pub(super) fn alias(&self, source: Value, offset: u32, array: &Array) -> Checked<Type> {
        self.sized(array)?;
        let Some(Op::Smem { array: whole, .. }) = self.kernel.defining_op(source) else {
            let help = "pass what `smem` gave, and add to the offset";
            return Err(self.wrong_operand(source, "the source", "a whole allocation", help));
        };
        let (end, bytes) = (array.bytes().saturating_add(offset.into()), whole.bytes());
        let (message, help) = match offset % 128 {
            0 if end <= bytes => return Ok(Type::Ref(Space::Shared, array.clone())),
            0 => (
                format!("an alias ends at byte {end} of an allocation of {bytes}"),
                "make the allocation larger",
            ),
            _ => (
                format!("an alias starts at byte {offset}"),
                "start it at a multiple of 128, or of 1024 for the widest swizzle",
            ),
        };
        Err(self.made_at(Diagnostic::error(codes::OUT_OF_RANGE, message), source).with_help(help))
    }

    fn view_of(&self, source: Value, shape: Shape) -> Type {
        let space = self.kernel.ty(source).space().expect("checked to be a reference");
        Type::Ref(space, Array { dtype: self.kernel.array(source).dtype, shape })
    }
}
