//! Broadcasts, transposes, slices, reshapes and concatenations of tiles, by their routes.

use super::Selector;
use super::address::Window;
use crate::layouts::{broadcast_axes, source_axes};
use crate::ptx::{Memory, Operand};
use crate::route::{self, Renaming, Route};
use smalti_ir::analysis::Fact;
use smalti_ir::{Inst, Op};
use smalti_layout::MemoryLayout;
use smalti_tensor::DType;

impl Selector<'_> {
    pub(super) fn rearrange(&mut self, inst: Inst) -> Vec<Operand> {
        let (kernel, plan) = (self.kernel, self.plan);
        let (op, result) = (kernel.op(inst), kernel.result(inst));
        let parts =
            if let Op::Concat { parts, .. } = op { parts.clone() } else { vec![op.operands()[0]] };
        let sources: Vec<_> = parts.iter().map(|&part| self.elements(part)).collect();
        let memory = match plan.routes.of(inst) {
            Route::Registers(renaming) => return renamed(&sources, renaming),
            Route::Scratch { memory, .. } => memory,
        };

        let (dtype, layout) = (kernel.array(result).dtype, plan.registers.of(result));
        let mut window = self.scratch(inst, dtype, MemoryLayout::clone(memory));
        let mut start = 0;
        for (&part, elements) in parts.iter().zip(&sources) {
            let mut place = Window { extent: kernel.array(part).shape.clone(), ..window.clone() };
            if let Op::Concat { axis, .. } = *op {
                place.origin[axis as usize] = (start.into(), Fact::exactly(start.into()));
                start += place.extent[axis as usize];
            }
            self.write(place, plan.registers.of(part), elements);
        }
        self.sync_warpgroup(inst);

        match op {
            Op::Broadcast { x, axes, .. } => {
                let axes = broadcast_axes(kernel, *x, axes);
                let replicated = layout.mapped(kernel.ty(*x).shape(), &axes);
                let renaming =
                    route::broadcast(&replicated, layout, &axes).expect("it is a projection");
                return renamed(&[self.read(window, &replicated)], &renaming);
            }
            Op::Reshape { shape, .. } => {
                window = self.scratch(inst, dtype, MemoryLayout::row_major(shape))
            }
            Op::TileSlice { indices, .. } => {
                window.origin =
                    indices.iter().map(|index| self.start(Some(index.start()))).collect();
                window.extent = indices.iter().map(|index| index.size()).collect();
                window.axes = source_axes(kernel, op).into();
            }
            _ => window.axes = source_axes(kernel, op).into(),
        }
        self.read(window, layout)
    }

    /// The whole of an array in this thread's scratch space.
    pub(super) fn scratch(&mut self, inst: Inst, dtype: DType, memory: MemoryLayout) -> Window {
        let (offset, bytes) = self.plan.allocation.scratch();
        let (thread, base) = (self.thread(inst), self.shared_base());
        let extent: smalti_ir::Shape = memory.layout().shape().into();
        Window {
            space: Memory::Shared,
            dtype,
            base: self.ptx.scale_add(thread, bytes, base),
            offset,
            origin: extent.iter().map(|_| self.start(None)).collect(),
            axes: (0..extent.len()).collect(),
            extent,
            memory,
        }
    }
}

pub(super) fn renamed(sources: &[Vec<Operand>], renaming: &Renaming) -> Vec<Operand> {
    renaming.iter().map(|&(source, register)| sources[source][register as usize]).collect()
}
