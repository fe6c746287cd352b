//! The text of one function, and the names and types of its values.

use crate::build::{at_least_matrix, is_narrow};
use crate::signature::{Argument, Memory, carrier};
use rustc_hash::FxHashMap;
use smalti_diag::Span;
use smalti_ir::analysis::Facts;
use smalti_ir::{Array, EntitySet, Kernel, Literal, Op, Value};
use smalti_tensor::DType;
use std::fmt::{Display, Write};

/// A value of the text.
#[derive(Clone, PartialEq)]
pub(super) struct Named {
    pub name: String,
    pub ty: String,
}

pub(super) struct Writer<'a> {
    pub kernel: &'a Kernel,
    pub facts: &'a Facts,
    pub grid: Vec<(Op, Named)>,
    pub arguments: Vec<(&'a Argument, Named)>,
    /// Where the operation that is being printed came from.
    pub span: &'a Span,
    /// What some operation other than a product uses.
    pub used_alone: EntitySet<Value>,
    values: FxHashMap<Value, Named>,
    /// For each region that is open, the constants and conversions that it has already.
    shared: Vec<FxHashMap<String, Named>>,
    names: u32,
    text: String,
}

impl<'a> Writer<'a> {
    pub fn new(kernel: &'a Kernel, facts: &'a Facts) -> Writer<'a> {
        Writer {
            kernel,
            facts,
            grid: Vec::new(),
            arguments: Vec::new(),
            span: &kernel.span,
            used_alone: EntitySet::new(),
            values: FxHashMap::default(),
            shared: vec![FxHashMap::default()],
            names: 0,
            text: String::new(),
        }
    }

    /// Ends the function. Each of `attributes` follows a comma.
    pub fn function(
        mut self,
        name: &str,
        params: &[Named],
        results: &[Named],
        attributes: &str,
    ) -> String {
        self.span = &self.kernel.span;
        self.statement("func.return", results, "");
        let (header, body) = (block(params), self.text);
        let ty = format!("({}) -> ({})", types(params), types(results));
        format!(
            "  \"stable_mosaic.func.func\"() ({{\n  {header}\n{body}  }}) {{sym_name = \"{name}\", function_type = {ty}{attributes}}} : () -> ()\n"
        )
    }

    pub fn fresh(&mut self, ty: String) -> Named {
        self.names += 1;
        Named { name: format!("%{}", self.names - 1), ty }
    }

    pub fn bind(&mut self, value: Value, named: Named) {
        self.values.insert(value, named);
    }

    /// A new name for a result or a region's parameter.
    pub fn declare(&mut self, value: Value) -> Named {
        let named = self.fresh(self.type_of(self.kernel.array(value)));
        self.bind(value, named.clone());
        named
    }

    pub fn get(&mut self, value: Value) -> Named {
        match self.kernel.literal(value) {
            Some(literal) => self.constant(literal, &self.type_of(self.kernel.array(value))),
            None => self.values[&value].clone(),
        }
    }

    /// As [`Writer::get`], with a scalar repeated to fill `shape`.
    pub fn spread(&mut self, value: Value, shape: &[u32]) -> Named {
        let ty = self.type_of(&Array::new(self.kernel.array(value).dtype, shape));
        if let Some(literal) = self.kernel.literal(value) {
            return self.constant(literal, &ty);
        }
        let own = self.get(value);
        if own.ty == ty { own } else { self.emit_once("vector.broadcast", &[own], "", &ty) }
    }

    pub fn constant(&mut self, literal: Literal, ty: &str) -> Named {
        let (raw, bits) = (literal.raw(), literal.dtype().bits());
        let number = match literal.dtype() {
            DType::Bool => (raw == 1).to_string(),
            DType::F32 | DType::BF16 => format!("0x{raw:0width$X}", width = bits as usize / 4),
            _ => ((raw << (64 - bits)) as i64 >> (64 - bits)).to_string(),
        };
        let value = match ty {
            "i1" => number,
            _ if ty.starts_with("vector") => format!("dense<{number}> : {ty}"),
            _ => format!("{number} : {ty}"),
        };
        self.emit_once("arith.constant", &[], &format!("value = {value}"), ty)
    }

    /// A constant of `i32` or `index`.
    pub fn integer(&mut self, value: i64, ty: &str) -> Named {
        self.constant((value as i32).into(), ty)
    }

    pub fn emit(&mut self, name: &str, operands: &[Named], attributes: &str, ty: &str) -> Named {
        let result = self.fresh(ty.to_owned());
        self.open(name, operands, std::slice::from_ref(&result));
        self.close(operands, attributes, std::slice::from_ref(&result));
        result
    }

    /// As [`Writer::emit`], unless the same operation is in reach.
    pub fn emit_once(
        &mut self,
        name: &str,
        operands: &[Named],
        attributes: &str,
        ty: &str,
    ) -> Named {
        let key = format!("{name} {} {attributes} {ty}", names(operands));
        if let Some(known) = self.shared.iter().find_map(|region| region.get(&key)) {
            return known.clone();
        }
        let result = self.emit(name, operands, attributes, ty);
        self.shared.last_mut().expect("the function is open").insert(key, result.clone());
        result
    }

    pub fn statement(&mut self, name: &str, operands: &[Named], attributes: &str) {
        self.open(name, operands, &[]);
        self.close(operands, attributes, &[]);
    }

    /// The start of an operation, up to its regions.
    pub fn open(&mut self, name: &str, operands: &[Named], results: &[Named]) {
        self.indent();
        if !results.is_empty() {
            _ = write!(self.text, "{} = ", names(results));
        }
        _ = write!(self.text, "\"stable_mosaic.{name}\"({})", names(operands));
    }

    /// The `index`th of an operation's `count` regions.
    pub fn region(
        &mut self,
        (index, count): (usize, usize),
        params: &[Named],
        fill: impl FnOnce(&mut Self),
    ) {
        let span = self.span;
        self.text += if index == 0 { " ({\n" } else { ", {\n" };
        if !params.is_empty() {
            self.indent();
            _ = writeln!(self.text, "{}", block(params));
        }
        self.shared.push(FxHashMap::default());
        fill(self);
        self.shared.pop();
        self.indent();
        self.text += if index + 1 == count { "})" } else { "}" };
        self.span = span;
    }

    pub fn close(&mut self, operands: &[Named], attributes: &str, results: &[Named]) {
        if !attributes.is_empty() {
            _ = write!(self.text, " {{{attributes}}}");
        }
        let results =
            if let [only] = results { only.ty.clone() } else { format!("({})", types(results)) };
        let (file, line, column) = (quote(self.span.file()), self.span.line(), self.span.column());
        _ = writeln!(
            self.text,
            " : ({}) -> {results} loc({file}:{line}:{column})",
            types(operands)
        );
    }

    /// The scalar core has no narrow types, so such a scalar is a vector of one element.
    pub fn type_of(&self, Array { dtype, shape }: &Array) -> String {
        match shape.is_empty() && !is_narrow(*dtype) {
            true => element(*dtype).to_owned(),
            false if self.kernel.is_sparse() => vector(shape, *dtype),
            false => vector(&at_least_matrix(shape), *dtype),
        }
    }

    fn indent(&mut self) {
        self.text.extend(std::iter::repeat_n("  ", self.shared.len() + 1));
    }
}

pub(super) fn vector(shape: &[u32], dtype: DType) -> String {
    format!("vector<{}{}>", sizes(shape), element(dtype))
}

pub(super) fn memref(Array { dtype, shape }: &Array, memory: Memory) -> String {
    memref_of(shape, dtype, memory)
}

/// A size may be `?`.
pub(super) fn memref_of(shape: &[impl Display], dtype: &DType, memory: Memory) -> String {
    let (element, space) = match memory {
        Memory::Any => (element(carrier(*dtype)), "any"),
        Memory::Hbm => (element(carrier(*dtype)), "hbm"),
        Memory::Core => (element(carrier(*dtype)), "vmem_shared"),
        Memory::Vector => (element(carrier(*dtype)), "vmem"),
        Memory::Scalar => (element(carrier(*dtype)), "smem"),
        Memory::Semaphore => ("!tpu.dma_semaphore", "semaphore_mem"),
        Memory::RegularSemaphore => ("!tpu.semaphore", "semaphore_mem"),
    };
    format!("memref<{}{element}, #tpu.memory_space<{space}>>", sizes(shape))
}

fn element(dtype: DType) -> &'static str {
    match (dtype, dtype.bits()) {
        (DType::Bool, _) => "i1",
        (DType::F32, _) => "f32",
        (DType::BF16, _) => "bf16",
        (_, 4) => "i4",
        (_, 8) => "i8",
        (_, 16) => "i16",
        _ => "i32",
    }
}

fn sizes(shape: &[impl Display]) -> String {
    shape.iter().map(|size| format!("{size}x")).collect()
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn names(values: &[Named]) -> String {
    list(values.iter().map(|value| &value.name))
}

fn types(values: &[Named]) -> String {
    list(values.iter().map(|value| &value.ty))
}

fn block(params: &[Named]) -> String {
    format!("^bb0({}):", list(params.iter().map(|Named { name, ty }| format!("{name}: {ty}"))))
}

pub(super) fn quote(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}
