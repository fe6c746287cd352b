//! Loads, stores and DMAs.

use super::writer::{Named, Writer, memref, memref_of, vector};
use crate::origin::array_of;
use crate::signature::{Argument, Memory};
use crate::target::{Direction, LANES};
use smalti_ir::analysis::root_of;
use smalti_ir::{Array, DmaRange, DmaSide, Index, Op, Space, Value};
use smalti_tensor::DType;

impl<'a> Writer<'a> {
    pub(super) fn load(&mut self, source: Value) -> Named {
        let (array, operands) = (self.kernel.array(source), self.address(source));
        if array.shape.is_empty() {
            return self.emit("memref.load", &operands, "", &self.type_of(array));
        }
        if self.kernel.is_sparse() {
            let rank = operands.len() - 1;
            let attributes =
                format!("operandSegmentSizes = array<i32: 1, {rank}, 0>, strides = array<i32>");
            return self.emit("tpu.vector_load", &operands, &attributes, &self.type_of(array));
        }
        if array.dtype != DType::Bool {
            return self.emit("vector.load", &operands, "", &self.type_of(array));
        }
        let words = vector(&array.shape, DType::I32);
        let bytes = self.emit("vector.load", &operands, "", &vector(&array.shape, DType::I8));
        let operands =
            [self.emit("arith.extui", &[bytes], "", &words), self.constant(0.into(), &words)];
        self.emit("arith.cmpi", &operands, "predicate = 1 : i64", &self.type_of(array))
    }

    pub(super) fn store(&mut self, target: Value, value: Value, mask: Option<Value>) {
        let (Array { dtype, shape }, mut operands) =
            (self.kernel.array(target), self.address(target));
        let mut value = self.spread(value, shape);
        if *dtype == DType::Bool {
            value = self.emit("arith.extui", &[value], "", &vector(shape, DType::I32));
            value = self.emit("arith.trunci", &[value], "", &vector(shape, DType::I8));
        }
        operands.insert(0, value);
        operands.extend(mask.map(|mask| self.spread(mask, shape)));
        let masks = usize::from(mask.is_some());
        let rank = operands.len() - masks - 2;
        match shape.len() {
            0 => self.statement("memref.store", &operands, ""),
            _ => self.statement(
                "tpu.vector_store",
                &operands,
                &format!(
                    "operandSegmentSizes = array<i32: 1, 1, {rank}, {masks}>, strides = array<i32>"
                ),
            ),
        }
    }

    pub(super) fn dma(&mut self, op: &Op) {
        let (&Op::Dma { source, target, semaphore, ref ranges, .. }
        | &Op::WaitDma { source, target, semaphore, ref ranges, .. }) = op
        else {
            unreachable!("it is a DMA or a wait")
        };
        if ranges.iter().any(|range| self.kernel.int_constant(range.count) == Some(0)) {
            return;
        }
        let mut views = [
            self.reference(source, ranges, |range| range.from),
            self.reference(target, ranges, |range| range.to),
            self.semaphore(semaphore),
        ];
        // Two whole arrays are padded alike.
        let is_whole = [source, target].map(|view| view == array_of(self.kernel, view));
        if ranges.is_empty() && is_whole[0] != is_whole[1] && !self.kernel.is_sparse() {
            let at = usize::from(is_whole[1]);
            views[at] = self.without_padding(views[at].clone(), self.kernel.array(target));
        }
        let [source, target, semaphore] = views;
        let (name, operands, attributes) = match *op {
            Op::Dma { remote, .. } => {
                let sent = remote.map(|remote| self.semaphore(remote.sent));
                let (to, sizes) = self.destination(remote.map(|remote| remote.to));
                let sizes = format!("1, {}, 1, 1, {sizes}, 0", usize::from(sent.is_some()));
                let views = [source].into_iter().chain(sent).chain([target, semaphore]);
                let attributes = format!("array<i32: {sizes}>, priority = 0 : i32");
                ("tpu.enqueue_dma", views.chain(to).collect(), attributes)
            }
            // Stock Pallas swaps the two ends, and marks the wait as remote with any device and core.
            Op::WaitDma { side: DmaSide::Sender, .. } => {
                let zero = self.integer(0, "i32");
                let operands = vec![semaphore, target, source, zero.clone(), zero];
                ("tpu.wait_dma2", operands, "array<i32: 1, 1, 1, 1, 1>".to_owned())
            }
            Op::WaitDma { side, .. } => {
                let to = if let DmaSide::Receiver(to) = side { Some(to) } else { None };
                let (to, sizes) = self.destination(to);
                let operands = [vec![semaphore, source, target], to].concat();
                ("tpu.wait_dma2", operands, format!("array<i32: 1, 1, 1, {sizes}>"))
            }
            _ => unreachable!("it is a DMA or a wait"),
        };
        let attributes = format!("operandSegmentSizes = {attributes}, strict_ordering = false");
        self.statement(name, &operands, &attributes);
    }

    /// The array that a legal view is a slice of, and its start and size along each axis.
    pub(super) fn indices(&self, view: Value) -> (Value, Vec<(Option<Value>, u32)>) {
        match self.kernel.defining_op(view) {
            Some(Op::Slice { source, indices }) => {
                (*source, indices.iter().map(|index| (Some(index.start()), index.size())).collect())
            }
            _ => (view, self.kernel.ty(view).shape().iter().map(|&size| (None, size)).collect()),
        }
    }

    /// An output that is updated in place is an input too, and is reached as the output.
    pub(super) fn argument(&self, array: Value, is_copied: bool) -> (&'a Argument, Named) {
        let (root, is_global) =
            (root_of(self.kernel, array), self.kernel.ty(array).space() == Some(Space::Global));
        let is_it = |(argument, _): &&(&Argument, Named)| {
            argument.root == root
                && argument.array == *self.kernel.array(array)
                && matches!(argument.memory, Memory::Any | Memory::Hbm) == (is_global && is_copied)
        };
        self.arguments.iter().rfind(is_it).expect("the signature has it").clone()
    }

    /// The memory, and then an `index` for each of its axes.
    fn address(&mut self, view: Value) -> Vec<Named> {
        let (array, indices) = self.indices(view);
        let mut operands = vec![self.argument(array, false).1];
        for (start, _) in indices {
            operands.push(match start.map_or(Some(0), |start| self.kernel.int_constant(start)) {
                Some(constant) => self.integer(constant as i64, "index"),
                None => {
                    let start = self.start(start);
                    self.emit_once("arith.index_cast", &[start], "", "index")
                }
            });
        }
        operands
    }

    /// Mosaic must be able to prove a start or a count aligned, and sees through little arithmetic.
    pub(super) fn start(&mut self, start: Option<Value>) -> Named {
        let Some(start) = start else { return self.integer(0, "i32") };
        let (named, multiple) =
            (self.get(start), self.facts.get(self.kernel, start).alignment(LANES));
        match multiple > 1 && self.kernel.literal(start).is_none() {
            true => self.emit_once(
                "tpu.assume_multiple",
                &[named],
                &format!("multiple = {multiple} : i32"),
                "i32",
            ),
            false => named,
        }
    }

    /// Mosaic pads an argument's type to whole tiles, after which it fits neither a reshape nor a
    /// slice at a DMA's other end. A slice of it all keeps the shape.
    fn without_padding(&mut self, whole: Named, Array { dtype, shape }: &Array) -> Named {
        let tile = |axis| Direction::of(axis, shape.len()).extent_for(*dtype);
        if shape.iter().enumerate().all(|(axis, size)| size.is_multiple_of(tile(axis))) {
            return whole;
        }
        let (ty, mut operands) = (whole.ty.clone(), vec![self.start(None); shape.len()]);
        operands.insert(0, whole);
        let attributes = format!("operandSegmentSizes = array<i32: 1, {}, 0>", shape.len());
        self.emit("tpu.memref_slice", &operands, &attributes, &ty)
    }

    /// A view that a DMA takes. It has all of each axis that a range is along.
    pub(super) fn reference(
        &mut self,
        view: Value,
        ranges: &[DmaRange],
        start_of: fn(&DmaRange) -> Value,
    ) -> Named {
        let (kernel, (source, mut indices)) = (self.kernel, self.indices(view));
        let (argument, mut whole) = self.argument(array_of(kernel, view), true);
        if let Some(&Op::ReshapeView { source: inner, .. }) = kernel.defining_op(source)
            && source != array_of(kernel, view)
        {
            let mut flat = self.reference(inner, &[], start_of);
            if inner == array_of(kernel, view) {
                flat = self.without_padding(flat, kernel.array(inner));
            }
            let ty = memref(kernel.array(source), argument.memory);
            whole = self.emit("tpu.memref_reshape", &[flat], "", &ty);
        }
        if source == view && ranges.is_empty() {
            return whole;
        }
        let kept: Vec<_> = match kernel.defining_op(view) {
            Some(Op::Slice { indices, .. }) => (0..indices.len())
                .filter(|&axis| matches!(indices[axis], Index::Range { .. }))
                .collect(),
            _ => (0..indices.len()).collect(),
        };
        let mut sizes: Vec<_> = indices.iter().map(|(_, size)| size.to_string()).collect();
        let mut counts = Vec::new();
        for range in ranges {
            let (axis, known) = (kept[range.axis as usize], kernel.int_constant(range.count));
            indices[axis].0 = Some(start_of(range));
            sizes[axis] = known.map_or("?".to_owned(), |count| count.to_string());
            counts.extend(known.is_none().then_some(Some(range.count)));
        }
        let attributes =
            format!("operandSegmentSizes = array<i32: 1, {}, {}>", indices.len(), counts.len());
        let scalars = indices.iter().map(|&(start, _)| start).chain(counts);
        let operands: Vec<_> =
            [whole].into_iter().chain(scalars.map(|scalar| self.start(scalar))).collect();
        let typed = |sizes: &[&String]| memref_of(sizes, &argument.array.dtype, argument.memory);
        let part = self.emit(
            "tpu.memref_slice",
            &operands,
            &attributes,
            &typed(&sizes.iter().collect::<Vec<_>>()),
        );
        let ty = typed(&kept.iter().map(|&axis| &sizes[axis]).collect::<Vec<_>>());
        if part.ty == ty { part } else { self.emit("tpu.memref_squeeze", &[part], "", &ty) }
    }
}
