//! The syntax tree of a PTX module.

use super::{Promise, Ty};
use smalti_diag::{Diagnostic, Source, Span};

/// A place in the PTX text.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct Position {
    pub line: u32,
    pub column: u32,
    pub length: u32,
}

impl Position {
    pub fn span(self, source: &Source) -> Span {
        source.span(self.line, self.column, self.length)
    }
}

#[derive(Default)]
pub struct File<'a> {
    pub version: (u32, u32),
    pub target: Option<(&'a str, Position)>,
    pub files: Vec<(u32, String)>,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    pub refused: Vec<Refused<'a>>,
}

/// A function or variable that holds something which the simulator doesn't model.
pub struct Refused<'a> {
    pub name: &'a str,
    pub is_entry: bool,
    pub cause: Diagnostic,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub position: Position,
    pub is_entry: bool,
    pub results: Vec<Variable<'a>>,
    pub params: Vec<Variable<'a>>,
    pub bounds: Bounds,
    /// A declaration has none.
    pub body: Option<Vec<Statement<'a>>>,
}

/// The directives that constrain a kernel's launch.
#[derive(Clone, Default, Debug)]
pub struct Bounds {
    pub reqntid: Option<[u32; 3]>,
    pub maxntid: Option<[u32; 3]>,
    pub maxnreg: Option<u32>,
    pub minnctapersm: Option<u32>,
    pub reqnctapercluster: Option<[u32; 3]>,
    pub maxclusterrank: Option<u32>,
    pub explicitcluster: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Storage {
    Register,
    Param,
    Shared,
    Local,
    Global,
    Const,
}

#[derive(Clone)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub position: Position,
    pub storage: Storage,
    pub ty: Ty,
    /// The `N` of `.vN`, or 1.
    pub elements: u8,
    pub align: u64,
    /// Zero for an array of unstated size.
    pub size: u64,
    /// The `N` of `name<N>`.
    pub family: Option<u32>,
    pub initial: Vec<Operand<'a>>,
}

/// The sizes of a function's results and parameters.
#[derive(PartialEq)]
pub struct Signature([Vec<u64>; 2]);

impl Signature {
    pub fn new(results: &[Variable], params: &[Variable]) -> Signature {
        Signature([results, params].map(|list| list.iter().map(|it| it.size).collect()))
    }
}

/// A place in a `.file`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Loc {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// The label and the offset of an inlined function's name.
pub type FunctionName<'a> = (&'a str, u32);

pub enum Statement<'a> {
    Instruction(Instruction<'a>),
    Label(&'a str, Position),
    /// A `.branchtargets` or `.calltargets` list.
    BranchTargets(&'a str, Vec<&'a str>),
    Prototype(&'a str, Signature),
    Declare(Box<Variable<'a>>),
    Scope(Vec<Statement<'a>>),
    Promise(Promise<'a>),
    Loc {
        at: Loc,
        inlined_at: Option<Loc>,
        function: FunctionName<'a>,
    },
}

pub struct Instruction<'a> {
    /// With all its modifiers, as in `ld.shared.b32`.
    pub opcode: std::borrow::Cow<'a, str>,
    pub position: Position,
    pub guard: Option<Operand<'a>>,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    /// A register, variable or label, plus a constant.
    Name(&'a str, i64),
    Not(&'a str),
    /// `-a`, which only `vmad` takes.
    Minus(&'a str),
    /// `generic(a)` plus a constant, in an initialiser.
    Generic(&'a str, i64),
    /// The byte of a value that starts at this bit, as in the initialiser `0xFF00(a)`.
    Byte(u32, Box<Operand<'a>>),
    Sink,
    Int(u64),
    F32(u32),
    F64(f64),
    /// `a|b`
    Pair(Box<[Operand<'a>; 2]>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `[a]`, or `[map, {x, y}]`
    Address(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
}
