//! Operations on whole tiles.

use super::writer::{Named, Writer, list, vector};
use crate::shapes::spreads_both_ways;
use smalti_ir::{BinaryOp, Inst, Literal, Op, Value};
use smalti_tensor::DType;
use std::slice;

impl Writer<'_> {
    /// `None` for a transpose that only products use, since they take it in their stride.
    pub(super) fn tile(&mut self, inst: Inst) -> Option<Named> {
        let (kernel, result) = (self.kernel, self.kernel.result(inst));
        let (array, ty) = (kernel.array(result), self.type_of(kernel.array(result)));
        let (name, operands, attributes) = match *kernel.op(inst) {
            Op::Broadcast { x, ref shape, .. } if spreads_both_ways(kernel, x, shape) => {
                // Mosaic would join two broadcasts again, but not across a bitcast.
                let mut row = kernel.array(x).shape.clone();
                row[shape.len() - 1] = shape[shape.len() - 1];
                let row = self.spread(x, &row);
                let kept_apart = self.emit("tpu.bitcast", slice::from_ref(&row), "", &row.ty);
                ("vector.broadcast", vec![kept_apart], String::new())
            }
            Op::Splat { x, ref shape } | Op::Broadcast { x, ref shape, .. } => {
                return Some(self.spread(x, shape));
            }
            Op::Reshape { x, .. } => {
                let x = self.get(x);
                return Some(self.recast(x, &ty));
            }
            Op::Reduce { op, x, ref axes } => {
                return Some(self.reduce(op, x, axes, &vector(&array.shape, array.dtype)));
            }
            Op::Dot { a, b, full, .. } => return Some(self.matmul(a, b, full, result)),
            Op::Iota { axis, .. } => {
                ("tpu.iota", vec![], format!("dimensions = array<i32: {axis}>"))
            }
            Op::TileTranspose { .. } if !self.used_alone.contains(result) => return None,
            Op::TileTranspose { x, ref permutation } => (
                "tpu.transpose",
                vec![self.get(x)],
                format!("permutation = array<i64: {}>", list(permutation)),
            ),
            // From a SparseCore's register.
            Op::TileSlice { x, ref indices } if array.shape.is_empty() => {
                let lane = kernel.int_constant(indices[0].start()).expect("it is legal");
                let (x, attributes) =
                    (self.get(x), format!("offsets = [{lane}], sizes = [1], strides = [1]"));
                let one = vector(&[1], array.dtype);
                let one = self.emit("vector.extract_strided_slice", &[x], &attributes, &one);
                return Some(self.recast(one, &ty));
            }
            Op::TileSlice { x, ref indices } => {
                let offsets = indices
                    .iter()
                    .map(|index| kernel.int_constant(index.start()).expect("it is legal"));
                let (offsets, sizes, strides) =
                    (list(offsets), list(&array.shape), list(indices.iter().map(|_| 1)));
                (
                    "vector.extract_strided_slice",
                    vec![self.get(x)],
                    format!("offsets = [{offsets}], sizes = [{sizes}], strides = [{strides}]"),
                )
            }
            Op::Concat { ref parts, axis } => (
                "tpu.concatenate",
                parts.iter().map(|&part| self.get(part)).collect(),
                format!("dimension = {axis} : i32"),
            ),
            Op::TileGather { x, indices, axis, .. } => {
                let (x, mut indices) = (self.get(x), self.get(indices));
                if array.dtype.bits() == 16 {
                    indices = self.emit(
                        "arith.trunci",
                        &[indices],
                        "",
                        &vector(&array.shape, DType::I16),
                    );
                }
                ("tpu.dynamic_gather", vec![x, indices], format!("dimensions = array<i32: {axis}>"))
            }
            ref op => unreachable!("`{}` is not legal", op.name()),
        };
        Some(self.emit(name, &operands, &attributes, &ty))
    }

    /// The same elements as another type of vector, or the only one as a scalar.
    pub(super) fn recast(&mut self, x: Named, ty: &str) -> Named {
        match x.ty.matches('x').count() {
            _ if x.ty == ty => x,
            0 => self.emit("vector.broadcast", &[x], "", ty),
            _ if ty.starts_with("vector") => self.emit("vector.shape_cast", &[x], "", ty),
            rank => self.emit(
                "vector.extract",
                &[x],
                &format!("static_position = array<i64: {}>", list(vec![0; rank])),
                ty,
            ),
        }
    }

    fn reduce(&mut self, op: BinaryOp, x: Value, axes: &[u32], ty: &str) -> Named {
        let dtype = self.kernel.array(x).dtype;
        let (kind, identity) = match (op, dtype.is_float()) {
            (BinaryOp::Add, _) => ("add", 0),
            (BinaryOp::Min, true) => ("minimumf", f32::INFINITY.to_bits()),
            (BinaryOp::Max, true) => ("maximumf", f32::NEG_INFINITY.to_bits()),
            (BinaryOp::Min, false) => ("minsi", i32::MAX as u32),
            (BinaryOp::Max, false) => ("maxsi", i32::MIN as u32),
            _ => unreachable!("`reduce {}` is not legal", op.name()),
        };
        let operands = [self.get(x), self.constant(Literal::new(dtype, identity.into()), ty)];
        let attributes =
            format!("kind = #vector.kind<{kind}>, reduction_dims = array<i64: {}>", list(axes));
        self.emit("vector.multi_reduction", &operands, &attributes, ty)
    }

    fn matmul(&mut self, a: Value, b: Value, full: bool, result: Value) -> Named {
        let [(a, depth_of_a), (b, depth_of_b)] =
            [(a, 1), (b, 0)].map(|(x, depth)| match self.kernel.defining_op(x) {
                Some(&Op::TileTranspose { x, .. }) => (self.get(x), 1 - depth),
                _ => (self.get(x), depth),
            });
        let (rows, columns, array) = (1 - depth_of_a, 1 - depth_of_b, self.kernel.array(result));
        let numbers = format!(
            "[{depth_of_a}], [{depth_of_b}], [{rows}], [{columns}], [0, {rows}, 1, {columns}], [], []"
        );
        let precision = if full { "precision = #tpu.contract_precision<fp32>, " } else { "" };
        let attributes = format!(
            "dimension_numbers = #tpu.dot_dimension_numbers<{numbers}>, {precision}transpose_lhs_hint = false"
        );
        let zeros = self.constant(Literal::new(array.dtype, 0), &self.type_of(array));
        self.emit("tpu.matmul", &[a, b, zeros], &attributes, &self.type_of(array))
    }
}
