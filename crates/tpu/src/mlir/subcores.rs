//! What only a SparseCore's vector subcores do.

use super::writer::{Named, Writer};
use smalti_ir::{IndexedDma, Value};

impl Writer<'_> {
    pub(super) fn load_indexed(
        &mut self,
        source: Value,
        indices: &[Value],
        mask: Option<Value>,
        result: Value,
    ) -> Named {
        let (operands, sizes) = self.indexed(source, indices, mask);
        let attributes = format!("operandSegmentSizes = array<i32: {sizes}>");
        let ty = self.type_of(self.kernel.array(result));
        self.emit("tpu.vector_load_idx", &operands, &attributes, &ty)
    }

    pub(super) fn store_indexed(
        &mut self,
        [target, value]: [Value; 2],
        indices: &[Value],
        mask: Option<Value>,
        adds: bool,
    ) {
        let (mut operands, sizes) = self.indexed(target, indices, mask);
        operands.insert(0, self.get(value));
        let attributes = format!("add = {adds}, operandSegmentSizes = array<i32: 1, {sizes}>");
        self.statement("tpu.vector_store_idx", &operands, &attributes);
    }

    /// The operands, and the sizes of their segments.
    fn indexed(
        &mut self,
        root: Value,
        indices: &[Value],
        mask: Option<Value>,
    ) -> (Vec<Named>, String) {
        let mut operands = vec![self.argument(root, false).1];
        operands.extend(indices.iter().chain(&mask).map(|&tile| self.get(tile)));
        (operands, format!("1, {}, {}", indices.len(), usize::from(mask.is_some())))
    }

    pub(super) fn fetch_add(&mut self, target: Value, value: Value, subcore: Value) -> Named {
        let (root, indices) = self.indices(target);
        let mut operands = vec![self.argument(root, false).1];
        operands.extend(indices.into_iter().map(|(start, _)| self.start(start)));
        operands.extend([value, subcore].map(|scalar| self.get(scalar)));
        self.emit("tpu.fetch_and_add_sync", &operands, "", "i32")
    }

    pub(super) fn indexed_dma(&mut self, dma: &IndexedDma, starts: bool) {
        let ranges = dma.range.as_slice();
        if ranges.iter().any(|range| self.kernel.int_constant(range.count) == Some(0)) {
            return;
        }
        let near = self.reference(dma.near(), ranges, |range| range.to);
        let far = self.reference(dma.far(), &[], |range| range.to);
        let (source, target) = if dma.scatters { (near, far) } else { (far, near) };
        let semaphore = self.semaphore(dma.semaphore);
        if !starts {
            return self.statement("tpu.wait_indirect_dma", &[semaphore, source, target], "");
        }
        let indices = match self.kernel.ty(dma.indices).space() {
            Some(_) => self.reference(dma.indices, ranges, |range| range.from),
            None => self.get(dma.indices),
        };
        let mut operands = vec![source, target, indices, semaphore];
        operands.extend(dma.ignored.map(|index| self.get(index)));
        self.statement("tpu.enqueue_indirect_dma", &operands, &format!("add = {}", dma.adds));
    }

    pub(super) fn subcore_barrier(&mut self) {
        let id = self.integer(0, "index");
        self.statement("tpu.barrier", &[id], "");
    }
}
