//! Loads and stores of tiles, in global and shared memory.

use super::Selector;
use super::address::{Address, Window};
use super::pack::words_for;
use crate::ptx::{Alu, Comparison, Memory, Opcode, Operand, Reg, Ty};
use smallvec::SmallVec;
use smalti_ir::{Inst, Value};
use smalti_layout::{Placement, RegisterLayout, Transfer};

/// The instructions that move a tile.
struct Moves {
    transfer: Transfer,
    /// For each run of registers in turn, its address and where it is in bounds.
    places: Vec<(Address, Option<Reg>)>,
}

impl Selector<'_> {
    pub(super) fn load(&mut self, inst: Inst, source: Value) -> Vec<Operand> {
        let window = self.window(source);
        self.read(window, self.plan.registers.of_access(self.kernel, inst))
    }

    pub(super) fn store(&mut self, inst: Inst, target: Value, value: Value) {
        let layout = self.plan.registers.of_access(self.kernel, inst);
        let (window, elements) =
            (self.window(target), self.spread(value, layout.registers() as usize));
        self.write(window, layout, &elements);
    }

    pub(super) fn read(&mut self, window: Window, layout: &RegisterLayout) -> Vec<Operand> {
        let (dtype, memory) = (window.dtype, window.space);
        let Moves { transfer, places } = self.moves(window, layout);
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

    pub(super) fn write(&mut self, window: Window, layout: &RegisterLayout, elements: &[Operand]) {
        let (dtype, memory) = (window.dtype, window.space);
        let first_replica =
            Some(layout.replicated_lane_bits()).filter(|&bits| bits != 0).map(|bits| {
                let replica = self.ptx.alu(Alu::And, Ty::B32, &[self.lanes.id, bits.into()]);
                self.ptx.compare(Comparison::Eq, Ty::U32, replica, 0.into())
            });
        let Moves { transfer, places } = self.moves(window, layout);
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

    fn moves(&mut self, window: Window, layout: &RegisterLayout) -> Moves {
        let alignment: Vec<_> =
            window.origin.iter().map(|(_, start)| start.alignment(16)).collect();
        let element_bytes = window.dtype.bytes() as u32;
        let place = Placement {
            memory: &window.memory,
            element_bytes,
            axes: &window.axes,
            alignment: &alignment,
        };
        let transfer = match window.space {
            Memory::Shared => Transfer::vector_or_matrix(layout, &place),
            _ => Transfer::vector(layout, &place),
        };
        let cursor = match &transfer {
            Transfer::Vector { .. } => self.lane_cursor(window.clone(), &layout.lane_bases()),
            Transfer::Matrix { row_bases, .. } => self.lane_cursor(window.clone(), row_bases),
        };
        let locate = |register| {
            let step = place.embed(&layout.position(0, register));
            (self.address(&cursor, &step), self.mask(&cursor, &step))
        };
        let runs = (0..layout.registers()).step_by(transfer.registers() as usize);
        Moves { places: runs.map(locate).collect(), transfer }
    }
}
