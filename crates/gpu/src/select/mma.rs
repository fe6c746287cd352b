//! Accumulators and wgmma.

use super::address::{Address, Cursor};
use super::{Selector, class_of, storage_type};
use crate::layouts::{CHUNK_BYTES, MmaOperand, Side};
use crate::limits::WORKING_REGISTERS;
use crate::ptx::{Alu, Class, Opcode, Operand, Reg, Ty, Wgmma};
use smalti_ir::{Inst, Value};
use smalti_layout::{Coords, coords};

/// Rows of one instruction.
const ROWS: u32 = 64;
/// The most columns of one instruction.
const COLUMNS: u32 = 256;

/// An operand, ready for descriptors to be made of its parts.
struct Matrix {
    operand: MmaOperand,
    cursor: Cursor,
    /// The descriptor without its address.
    fields: u64,
}

impl Selector<'_> {
    pub(super) fn new_accumulator(&mut self, inst: Inst) -> Vec<Operand> {
        let zeros = vec![0f32.into(); self.register_count(self.kernel.result(inst))];
        self.copied(&zeros)
    }

    pub(super) fn read_accumulator(&mut self, accumulator: Value) -> Vec<Operand> {
        self.copied(&self.values[accumulator].clone())
    }

    pub(super) fn write_accumulator(&mut self, accumulator: Value, value: Value) {
        let elements = self.spread(value, self.register_count(accumulator));
        for (target, element) in self.values[accumulator].clone().into_iter().zip(elements) {
            let target = self.ptx.in_reg(Class::B32, target);
            self.ptx.assign(target, element);
        }
    }

    pub(super) fn wait_mma(&mut self, pending: u32) {
        self.ptx.emit(Opcode::WgmmaWait, &[], &[pending.into()]);
    }

    pub(super) fn mma(&mut self, accumulator: Value, a: Value, b: Value) {
        let left = self.kernel.ty(a).space().map(|_| self.matrix(a, Side::Left));
        let right = self.matrix(b, Side::Right);
        let (sum, input) = (self.kernel.array(accumulator), self.kernel.array(a));
        let (rows, columns, depth) = (sum.shape[0], sum.shape[1], input.shape[1]);

        // ptxas fits each instruction into the registers at entry, whatever the thread has by now.
        // A multiple of 64 columns starts the next instruction on a panel.
        let widest = ((self.registers.at_entry - WORKING_REGISTERS) / 32 * 64).min(COLUMNS);

        // Everything is computed first: ptxas serialises wgmmas that have other work between them.
        let mut instructions = Vec::new();
        for k in (0..depth).step_by(MmaOperand::DEPTH as usize) {
            for row in (0..rows).step_by(ROWS as usize) {
                let first = match &left {
                    Some(left) => vec![self.descriptor(left, row, k)],
                    None => self.packed_fragment(a, row, k),
                };
                for column in (0..columns).step_by(widest as usize) {
                    let shape = Wgmma {
                        columns: widest.min(columns - column),
                        input: storage_type(input.dtype),
                        a_is_m_major: left.as_ref().map(|left| !left.operand.is_k_major()),
                        b_is_n_major: !right.operand.is_k_major(),
                    };
                    let operands = [&first[..], &[self.descriptor(&right, column, k)]].concat();
                    instructions.push((
                        shape,
                        self.fragment(accumulator, row, column, shape.columns),
                        operands,
                    ));
                }
            }
        }
        self.ptx.emit(Opcode::WgmmaFence, &[], &[]);
        for (shape, fragment, operands) in instructions {
            self.ptx.emit(Opcode::Wgmma(shape), &fragment, &operands);
        }
        self.ptx.emit(Opcode::WgmmaCommit, &[], &[]);
    }

    /// The registers of the 64 rows and `columns` columns at a position, in the instruction's order.
    fn fragment(&mut self, tile: Value, row: u32, column: u32, columns: u32) -> Vec<Reg> {
        let (layout, class) =
            (self.plan.registers.of(tile), class_of(self.kernel.array(tile).dtype));
        let register = |d: u32| {
            let (_, register) = layout.holder(&[row + d / 2 % 2 * 8, column + d / 4 * 8 + d % 2]);
            self.ptx.in_reg(class, self.values[tile][register as usize])
        };
        (0..columns / 2).map(register).collect()
    }

    /// One instruction's left operand. Its registers are its own, since nothing may even read them
    /// while it runs.
    fn packed_fragment(&mut self, tile: Value, row: u32, depth: u32) -> Vec<Operand> {
        let halves = self.fragment(tile, row, depth, MmaOperand::DEPTH);
        let words: Vec<_> = halves
            .chunks(2)
            .map(|pair| self.ptx.pack(pair[0].into(), pair[1].into()).into())
            .collect();
        self.copied(&words)
    }

    /// The fields follow the PTX manual's "Canonical Layouts" and "Matrix Descriptor Format".
    fn matrix(&mut self, value: Value, side: Side) -> Matrix {
        let operand = MmaOperand::of(self.kernel, value, side);
        let (memory, root) =
            (self.plan.shared.of(operand.view.root), self.kernel.array(operand.view.root));
        let span = memory.swizzle_bytes().expect("inference swizzles every MMA operand");
        let stride_in_chunks =
            |axis| memory.stride(axis) * root.dtype.bytes() as u64 / u64::from(CHUNK_BYTES);
        let (next_rows, next_panel) =
            (stride_in_chunks(root.shape.len() - 2), stride_in_chunks(root.shape.len() - 1));
        let (leading, stride) = match (operand.is_k_major(), span) {
            (false, CHUNK_BYTES) => (next_rows, next_panel),
            (true, CHUNK_BYTES) | (false, _) => (next_panel, next_rows),
            // Not used: one instruction stays within a panel.
            (true, _) => (1, next_rows),
        };
        let mode: u64 = match span {
            128 => 1,
            64 => 2,
            32 => 3,
            _ => 0,
        };
        let cursor = self.window(value).into();
        Matrix { operand, cursor, fields: mode << 62 | stride << 32 | leading << 16 }
    }

    fn descriptor(&mut self, matrix: &Matrix, outer: u32, depth: u32) -> Operand {
        let mut step: Coords = coords![0; matrix.cursor.window.extent.len()];
        (step[matrix.operand.outer_axis], step[matrix.operand.depth_axis]) = (outer, depth);
        let Address { base, offset } = self.address(&matrix.cursor, &step);
        let start = self.ptx.alu(Alu::Bfe, Ty::U32, &[base, 4.into(), 14.into()]);
        let low = self
            .ptx
            .add(start, Operand::Int(i64::from(offset >> 4) + i64::from(matrix.fields as u32)));
        let high = self.ptx.in_reg(Class::B32, ((matrix.fields >> 32) as u32).into());
        self.ptx.pure(Opcode::Pack(Ty::B64), Class::B64, &[low, high.into()]).into()
    }

    /// Fresh registers that hold `elements`. ptxas drops the moves that turn out to be needless.
    fn copied(&mut self, elements: &[Operand]) -> Vec<Operand> {
        let copy = |&element: &Operand| {
            let reg = self.ptx.new_reg(Class::B32);
            self.ptx.assign(reg, element);
            reg.into()
        };
        elements.iter().map(copy).collect()
    }
}
