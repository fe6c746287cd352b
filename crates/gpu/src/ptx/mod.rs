//! PTX as typed instructions. Only printing makes strings.

mod coalesce;
mod dead_code;
mod hoist;
mod instruction;
mod module;
mod print;
mod writer;

pub(crate) use instruction::{
    Alu, Atomic, Callee, Class, Comparison, Fence, Instruction, Label, Memory, MmaKind, Opcode,
    Operand, Ordering, Reg, Rounding, Special, Symbol, Ty, Update, Wgmma,
};
pub(crate) use module::print;
pub use module::unescaped;
pub(crate) use writer::{Scope, Writer};

use crate::Target;

/// A kernel, ready to print.
pub(crate) struct Function {
    pub name: String,
    pub target: Target,
    /// The names of the buffers. A pointer to each comes first in the parameter list.
    pub buffers: Vec<String>,
    pub tensor_maps: usize,
    pub lanes: u32,
    pub cluster: Option<[u32; 3]>,
    /// Registers at entry, for a kernel that uses `setmaxnreg`.
    pub max_registers: Option<u32>,
    /// Whether shared memory leaves no room for a second block on a multiprocessor.
    pub runs_alone: bool,
    pub allocations: Vec<Allocated>,
    pub body: Body,
}

/// An array or a row of barriers in shared memory. A comment tells the simulator of it.
pub(crate) struct Allocated {
    pub name: Option<String>,
    pub is_barriers: bool,
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Default)]
pub(crate) struct Body {
    pub instructions: Vec<Instruction>,
    /// How many registers each [`Class`] has.
    pub registers: [u32; Class::ALL.len()],
    /// The source files that locations refer to.
    pub files: Vec<String>,
    /// Constant strings.
    pub texts: Vec<String>,
    /// What promises say when they are broken.
    pub messages: Vec<String>,
    /// Inline PTX, and the latest version that any of it asks for.
    pub templates: Vec<String>,
    pub version: (u32, u32),
    /// The size of [`Symbol::Arguments`].
    pub argument_bytes: u32,
}
