//! Loads and stores of tiles, in global and shared memory.

use super::Selector;
use super::address::Address;
use super::pack::words_for;
use crate::ptx::{Alu, Comparison, Memory, Opcode, Operand, Reg, Ty};
use smallvec::SmallVec;
use smalti_ir::analysis::View;
use smalti_ir::{Inst, Space, Value};
use smalti_layout::{MemoryLayout, Placement, Transfer};

/// The instructions that move a tile.
struct Moves {
    memory: Memory,
    transfer: Transfer,
    /// For each run of registers in turn, its address and where it is in bounds.
    places: Vec<(Address, Option<Reg>)>,
}

impl Selector<'_> {
    pub(super) fn load(&mut self, inst: Inst, source: Value) -> Vec<Operand> {
        let dtype = self.kernel.array(source).dtype;
        let Moves { memory, transfer, places } = self.moves(inst, source);
        let (ty, count) = words_for(dtype, transfer.registers());
        let mut elements = Vec::new();
        for (Address { base, offset }, mask) in places {
            let words: SmallVec<[Reg; 4]> =
                (0..count).map(|_| self.ptx.new_reg(ty.class())).collect();
            if mask.is_some() {
                words.iter().for_each(|&word| self.ptx.assign(word, 0.into()));
            }
            let opcode = match transfer {
                Transfer::Vector { .. } => Opcode::Ld { memory, ty, offset },
                Transfer::Matrix { transposed, .. } => Opcode::LdMatrix { transposed, offset },
            };
            self.ptx.emit_if(mask, opcode, &words, &[base]);
            elements.extend(self.unpack_words(dtype, &words, transfer.registers()));
        }
        elements
    }

    pub(super) fn store(&mut self, inst: Inst, target: Value, value: Value) {
        let dtype = self.kernel.array(target).dtype;
        let layout = self.plan.registers.of_access(self.kernel, inst);
        let elements = self.spread(value, layout.registers() as usize);
        let first_replica =
            Some(layout.replicated_lane_bits()).filter(|&bits| bits != 0).map(|bits| {
                let replica = self.ptx.alu(Alu::And, Ty::B32, &[self.lanes.id, bits.into()]);
                self.ptx.compare(Comparison::Eq, Ty::U32, replica, 0.into())
            });
        let Moves { memory, transfer, places } = self.moves(inst, target);
        let (ty, _) = words_for(dtype, transfer.registers());
        for (run, (Address { base, offset }, mask)) in
            elements.chunks(transfer.registers() as usize).zip(places)
        {
            let mut operands = self.pack_words(dtype, run);
            operands.insert(0, base);
            let mask = first_replica.map(|first| self.ptx.both(mask, first)).or(mask);
            let opcode = match transfer {
                Transfer::Vector { .. } => Opcode::St { memory, ty, offset },
                Transfer::Matrix { transposed, .. } => Opcode::StMatrix { transposed, offset },
            };
            self.ptx.emit_if(mask, opcode, &[], &operands);
        }
    }

    fn moves(&mut self, inst: Inst, reference: Value) -> Moves {
        let (kernel, plan) = (self.kernel, self.plan);
        let view = View::of(kernel, reference);
        let (root, axes) = (kernel.array(view.root), view.axes.clone());
        let is_global = kernel.ty(reference).space() == Some(Space::Global);
        let memory = if is_global {
            &MemoryLayout::row_major(&root.shape)
        } else {
            plan.shared.of(view.root)
        };
        let alignment: Vec<_> = (0..root.shape.len())
            .map(|axis| view.start(kernel, &plan.facts, axis).alignment(16))
            .collect();
        let place = Placement {
            memory,
            element_bytes: root.dtype.bytes() as u32,
            axes: &axes,
            alignment: &alignment,
        };

        let layout = plan.registers.of_access(kernel, inst);
        let transfer = if is_global {
            Transfer::vector(layout, &place)
        } else {
            Transfer::vector_or_matrix(layout, &place)
        };
        let cursor = match &transfer {
            Transfer::Vector { .. } => self.lane_cursor(view, &layout.lane_bases()),
            Transfer::Matrix { row_bases, .. } => self.lane_cursor(view, row_bases),
        };
        let locate = |register| {
            let step = place.embed(&layout.position(0, register));
            let address = if is_global {
                self.global_address(&cursor, memory, &step)
            } else {
                self.shared_address(&cursor, &step)
            };
            (address, self.mask(&cursor, &step, is_global))
        };
        let places =
            (0..layout.registers()).step_by(transfer.registers() as usize).map(locate).collect();
        Moves { memory: if is_global { Memory::Global } else { Memory::Shared }, transfer, places }
    }
}
