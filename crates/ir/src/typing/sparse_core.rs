//! What only a SparseCore's vector subcores do: loads, stores and DMAs by index.

use super::{Checked, Rule};
use crate::{Array, IndexedDma, Space, Type, Value, limits};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

impl Rule<'_> {
    /// The type of what the indices pick.
    pub(super) fn indexed(
        &self,
        memory: Value,
        indices: &[Value],
        mask: Option<Value>,
    ) -> Checked<Type> {
        let array = self.reference(memory, "the memory", &[Space::Shared])?;
        let rank = array.shape.len() as u32;
        self.in_range("the memory's rank", rank, 1..=limits::RANK)?;
        self.in_range("the number of indices", indices.len() as u32, rank..=rank)?;
        for &tile in indices {
            self.indices(tile)?;
            self.same_shape(indices[0], tile)?;
        }
        if let Some(mask) = mask {
            self.condition(mask)?;
            self.same_shape(indices[0], mask)?;
        }
        self.new_tile(array.dtype, self.kernel.ty(indices[0]).shape())
    }

    pub(super) fn stores_indexed(
        &self,
        target: Value,
        indices: Value,
        value: Value,
        adds: bool,
    ) -> Checked {
        self.tile(value)?;
        self.same_dtype(target, value)?;
        self.same_shape(indices, value)?;
        self.may_add(target, adds)
    }

    pub(super) fn fetch_add(&self, target: Value, value: Value, subcore: Value) -> Checked<Type> {
        if *self.reference(target, "the target", &[Space::Shared])? != Array::new(DType::I32, &[]) {
            let help = "index an `smem` of i32 down to one element";
            return Err(self.wrong_operand(target, "the target", "one i32", help));
        }
        self.scalar(value, "the amount", DType::I32)?;
        self.scalar(subcore, "the subcore", DType::I32).map(|()| Type::scalar(DType::I32))
    }

    pub(super) fn indexed_dma(&self, dma: &IndexedDma) -> Checked {
        let &IndexedDma { source, target, semaphore, indices, scatters, range, ignored, adds } =
            dma;
        let spaces = match scatters && adds {
            true => &[Space::Core][..],
            false => &[Space::Global, Space::Core],
        };
        let far = self.reference(dma.far(), "the indexed side", spaces)?;
        let near = self.reference(dma.near(), "the other side", &[Space::Shared])?;
        self.same_dtype(source, target)?;
        self.dma_semaphore(semaphore)?;
        if near.shape.is_empty() || near.shape.get(1..) != far.shape.get(1..) {
            let message = format!("the rows of {far} and of {near} differ in `{}`", self.name);
            return Err(self
                .mismatch(codes::SHAPE_MISMATCH, message, [source, target])
                .with_help("give both a first axis, and the same sizes along the others"));
        }
        let given = match self.kernel.ty(indices) {
            Type::Tile(array) if range.is_none() => array,
            _ => self.reference(indices, "the indices", &[Space::Shared])?,
        };
        let is_enough = range.is_some() || given.shape.first() == near.shape.first();
        if given.dtype != DType::I32 || given.shape.len() != 1 || !is_enough {
            let wanted = format!("i32[{}]", near.shape[0]);
            let help = "give one index for each row in shared memory";
            return Err(self.wrong_operand(indices, "the indices", &wanted, help));
        }
        self.dma_ranges(range.as_slice(), 1)?;
        ignored.map_or(Ok(()), |index| self.scalar(index, "the ignored index", DType::I32))?;
        self.may_add(target, adds)
    }

    fn may_add(&self, target: Value, adds: bool) -> Checked {
        let dtype = self.kernel.array(target).dtype;
        if !adds || dtype.bits() == 32 {
            return Ok(());
        }
        let message = format!("`{}` can't add to memory of {dtype}", self.name);
        Err(Diagnostic::error(codes::TYPE_MISMATCH, message).with_help("keep the sums in 32 bits"))
    }
}
