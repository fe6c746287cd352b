//! An MLIR module in memory, and its two readers. They know no dialect, only the builtin types and
//! attributes and LLVM's types.
//!
//! MLIR's own libraries would read more, but they are part of LLVM.

mod bytecode;
mod syntax;
mod text;
mod types;

pub(crate) use types::{Float, MemRefType, Type};

use smalti_diag::{Diagnostic, Source, Span, codes};
use std::ops::Range;
use std::rc::Rc;

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

/// The longest module.
pub const MAX_BYTES: usize = 256 << 20;
/// The deepest nesting of regions, and of types and attributes.
pub const MAX_DEPTH: usize = 64;
/// The most values that a module defines.
pub const MAX_VALUES: usize = 1 << 22;

/// What stands for a size, a stride or an offset that is known only at run time.
pub(crate) const DYNAMIC: i64 = i64::MIN;

/// A position in [`Module::types`].
pub(crate) type ValueId = usize;

/// A module as Mosaic GPU hands it to LLVM.
pub struct Module {
    pub(crate) root: Op,
    /// The type of each value.
    pub(crate) types: Vec<Type>,
}

impl Module {
    /// Reads MLIR's generic form, or version 0 of its bytecode. Reports call it `name`.
    pub fn read(name: &str, bytes: &[u8]) -> smalti_diag::Result<Module> {
        if bytes.len() > MAX_BYTES {
            return Err(too_large(&format!("is over {} MiB", MAX_BYTES >> 20)).into());
        }
        Ok(match bytes.strip_prefix(bytecode::MAGIC) {
            Some(rest) => bytecode::read(name, rest)?,
            None => text::read(name, bytes)?,
        })
    }
}

pub(crate) struct Op {
    pub name: Rc<str>,
    pub operands: Vec<ValueId>,
    pub results: Range<ValueId>,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    /// The innermost frame of its location.
    pub span: Option<Span>,
}

/// At most one block, since Mosaic's control flow is structured.
#[derive(Default)]
pub(crate) struct Region {
    pub arguments: Range<ValueId>,
    pub ops: Vec<Op>,
}

pub(crate) type Attributes = Rc<[(Rc<str>, Attribute)]>;

#[derive(Clone)]
pub(crate) enum Attribute {
    /// An integer, or a float's bits.
    Number(i64),
    /// A dense array or dense elements. One number stands for all of a splat's.
    Numbers(Rc<[i64]>),
    /// A string or a symbol.
    String(Rc<str>),
    /// A dialect's own, as it is written.
    Dialect(Rc<str>),
    Type(Type),
    List(Rc<[Attribute]>),
    Dictionary(Attributes),
    /// A layout's strides. A memref's value has its offset.
    Strided(Rc<[i64]>),
    IdentityMap,
    Location(Option<Span>),
    /// A unit, or something that no translation looks into.
    Other,
}

impl Op {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|it| &*it.0 == name).map(|it| &it.1)
    }

    /// Whether it has a unit attribute, or a boolean one that is true.
    pub fn flag(&self, name: &str) -> bool {
        self.attribute(name).is_some_and(|it| !matches!(it, Attribute::Number(0)))
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        match self.attribute(name) {
            Some(&Attribute::Number(number)) => Ok(number),
            _ => Err(self.lacks(name)),
        }
    }

    /// From a dense array, or a list of integers.
    pub fn numbers(&self, name: &str) -> Result<Rc<[i64]>> {
        let number = |item: &Attribute| match *item {
            Attribute::Number(number) => Ok(number),
            _ => Err(self.lacks(name)),
        };
        match self.attribute(name) {
            Some(Attribute::Numbers(numbers)) => Ok(numbers.clone()),
            Some(Attribute::List(items)) => items.iter().map(number).collect(),
            _ => Err(self.lacks(name)),
        }
    }

    pub fn string(&self, name: &str) -> Result<&str> {
        match self.attribute(name) {
            Some(Attribute::String(text)) => Ok(text),
            _ => Err(self.lacks(name)),
        }
    }

    pub fn type_attribute(&self, name: &str) -> Result<&Type> {
        match self.attribute(name) {
            Some(Attribute::Type(ty)) => Ok(ty),
            _ => Err(self.lacks(name)),
        }
    }

    /// The case of an enumeration: `x` in `#gpu.dim<x>`, and in the older `#gpu<dim x>`.
    pub fn case(&self, name: &str) -> Result<&str> {
        let Some(Attribute::Dialect(text)) = self.attribute(name) else {
            return Err(self.lacks(name));
        };
        let (head, body) = text.trim_end_matches('>').split_once('<').unwrap_or_default();
        Ok(if head.contains('.') { body } else { body.split_once(' ').unwrap_or_default().1 })
    }

    pub fn region(&self, index: usize) -> Result<&Region> {
        self.regions.get(index).ok_or_else(|| malformed(format!("`{}` lacks a region", self.name)))
    }

    /// Shows `visit` this operation, and then all within it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        visit(self);
        self.regions.iter().flat_map(|region| &region.ops).for_each(|op| op.walk(visit));
    }

    fn lacks(&self, name: &str) -> Diagnostic {
        malformed(format!("`{}` needs a well-formed attribute `{name}`", self.name))
    }
}

/// The files that locations name, each made once.
#[derive(Default)]
struct Files(rustc_hash::FxHashMap<Rc<str>, Source>);

impl Files {
    fn span(&mut self, file: &Rc<str>, line: u64) -> Option<Span> {
        let line = u32::try_from(line).ok().filter(|&line| line > 0)?;
        let source = self.0.entry(file.clone()).or_insert_with(|| Source::on_disk(&**file));
        Some(source.span(line, 0, 0))
    }
}

fn define(types: &mut Vec<Type>, new: impl IntoIterator<Item = Type>) -> Result<Range<ValueId>> {
    let start = types.len();
    types.extend(new);
    if types.len() > MAX_VALUES {
        return Err(too_large(&format!("has over {MAX_VALUES} values")));
    }
    Ok(start..types.len())
}

fn deeper(depth: usize) -> Result<usize> {
    if depth >= MAX_DEPTH {
        return Err(too_large(&format!("is nested over {MAX_DEPTH} deep")));
    }
    Ok(depth + 1)
}

pub(crate) fn sign_extended(value: i64, bits: u32) -> i64 {
    let spare = 64 - bits.clamp(1, 64);
    value << spare >> spare
}

pub(crate) fn malformed(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(codes::BAD_MLIR, message).with_help(
        "save the module that Mosaic GPU's Python makes, unedited, with \
         `module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)`",
    )
}

pub(crate) fn too_large(what: &str) -> Diagnostic {
    Diagnostic::error(codes::MLIR_LIMIT, format!("the module {what}"))
        .with_help("use loops in place of unrolled code, and smaller tiles")
}

/// `what` is a noun, such as "`llvm.fence`" or "a memref with dynamic strides".
pub(crate) fn unsupported(what: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(codes::UNSUPPORTED_MLIR, format!("smalti has no translation of {what}"))
        .with_help("write it with other operations, or as `llvm.inline_asm`, which takes any PTX")
}

fn several_blocks() -> Diagnostic {
    unsupported("a region of several blocks")
}
