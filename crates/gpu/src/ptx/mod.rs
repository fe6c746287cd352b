//! PTX as typed instructions. Only [`print`] makes strings.

mod dead_code;
mod instruction;
mod print;
mod writer;

pub(crate) use instruction::{
    Alu, Class, Comparison, Fence, Instruction, Label, Memory, Opcode, Operand, Reg, Rounding,
    Special, Symbol, Ty, Wgmma,
};
pub(crate) use print::print;
pub(crate) use writer::Writer;

use crate::Target;

/// A kernel, ready to print.
pub(crate) struct Function {
    pub name: String,
    pub target: Target,
    /// The names of the buffers. A pointer to each comes first in the parameter list.
    pub buffers: Vec<String>,
    pub tensor_maps: usize,
    pub lanes: u32,
    /// Registers at entry, for a kernel that uses `setmaxnreg`.
    pub max_registers: Option<u32>,
    pub body: Body,
}

#[derive(Default)]
pub(crate) struct Body {
    pub instructions: Vec<Instruction>,
    /// How many registers each [`Class`] has.
    pub registers: [u32; Class::ALL.len()],
    /// The source files that locations refer to.
    pub files: Vec<String>,
}
