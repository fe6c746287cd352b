//! Turns a copy into loads and stores, as IR.
//!
//! The thread moves the data itself, a piece at a time so that a loader with few registers can do
//! it. It then fences, since whoever waits expects what an asynchronous copy would have left. The
//! copy stays where it was, with nothing left to do but signal that it has finished.

use super::Copies;
use smalti_diag::Span;
use smalti_ir::analysis::root_of;
use smalti_ir::{Index, Kernel, Op, Region, Value};

/// Eight elements for each lane.
const PIECE_ELEMENTS: u32 = 1024;

pub(super) fn expand_copies(kernel: &mut Kernel, region: Region, copies: &Copies) {
    for inst in std::mem::take(kernel.insts_mut(region)) {
        match *kernel.op(inst) {
            Op::CopyIn { source, target, .. } | Op::CopyOut { source, target }
                if copies.by_tma(inst).is_none() =>
            {
                let (shape, span) =
                    (kernel.array(source).shape.clone(), kernel.span_of(inst).clone());
                Mover { kernel, source, target, span: &span }.pieces(region, &[], &shape);
                // What a copy out has moved matters to the asynchronous proxy only if TMA comes near it.
                let [from, to] = [source, target].map(|view| root_of(kernel, view));
                let is_near_tma =
                    [from, to].iter().any(|&root| copies.written_by_tma.contains(root))
                        || copies.read_by_tma.contains(to);
                if is_near_tma || matches!(kernel.op(inst), Op::CopyIn { .. }) {
                    kernel.push(region, Op::CommitSmem, span);
                }
            }
            ref op => {
                op.regions().into_iter().for_each(|inner| expand_copies(kernel, inner, copies))
            }
        }
        kernel.insts_mut(region).push(inst);
    }
}

struct Mover<'a> {
    kernel: &'a mut Kernel,
    source: Value,
    target: Value,
    span: &'a Span,
}

impl Mover<'_> {
    /// Moves the part that `outer` picks on the leading axes, and that has the shape `rest` on the others.
    fn pieces(&mut self, region: Region, outer: &[Index], rest: &[u32]) {
        let zero = self.kernel.constant(0);
        let elements = |shape: &[u32]| shape.iter().product::<u32>();
        if elements(rest) <= PIECE_ELEMENTS {
            let whole = rest.iter().map(|&size| Index::Range { start: zero, size });
            return self.piece(region, outer.iter().copied().chain(whole).collect());
        }
        let (size, inner) = (rest[0], &rest[1..]);
        let step = 1 << (PIECE_ELEMENTS / elements(inner)).max(1).ilog2();
        let with = |start, size| [outer, &[Index::Range { start, size }]].concat();

        let (body, end) =
            (self.kernel.add_loop_body(&[]), self.kernel.constant((size - size % step) as i32));
        self.pieces(body, &with(self.kernel.region_params(body)[0], step), inner);
        self.kernel.push(
            region,
            Op::For { start: zero, end, step, init: vec![], body },
            self.span.clone(),
        );
        if size % step != 0 {
            self.pieces(region, &with(end, size % step), inner);
        }
    }

    fn piece(&mut self, region: Region, indices: Vec<Index>) {
        let mut value = |op| self.kernel.push_value(region, op, self.span.clone());
        let source = value(Op::Slice { source: self.source, indices: indices.clone() });
        let target = value(Op::Slice { source: self.target, indices });
        let value = value(Op::Load { source });
        self.kernel.push(region, Op::Store { target, value }, self.span.clone());
    }
}
