//! What the translation of each operation reads and changes.

use super::liveness::Liveness;
use super::value::{Elements, MemRef, Value, mistyped};
use crate::Signature;
use crate::fallback::Fallbacks;
use crate::mlir::{Module, Op, Region, Result, Type, ValueId, malformed, unsupported};
use crate::scalar::float::Contraction;
use crate::scalar::maths::Expansion;
use crate::scalar::pointer::Base;
use crate::scalar::{Int, Pointer, Scalar};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Span};
use smalti_gpu::Target;
use smalti_gpu::lane::Builder;
use smalti_launch::{Buffer, Launch, TensorMap};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

pub(super) struct State<'m> {
    pub code: Builder,
    pub target: Target,
    pub types: &'m [Type],
    pub values: Vec<Value>,
    pub liveness: Liveness,
    pub host: Host,
    pub fallbacks: Fallbacks,
    pub contraction: Contraction,
    pub expansions: FxHashMap<&'m str, Expansion>,
    /// Translates a nested region, and gives its terminator.
    pub translate_region: fn(&mut State<'m>, &'m Region) -> Result<&'m Op>,
    /// The place of the latest operation that had one.
    pub span: Span,
    pub lines: Vec<Span>,
    /// How many branches and loops the current operation is in.
    pub branches: u32,
    pub local_bytes: u32,
    pub sets_registers: bool,
}

/// What the host function has set up, and what the kernel does with its buffers.
#[derive(Default)]
pub(super) struct Host {
    pub signature: Option<Signature>,
    /// With no signature, each buffer as the first memref of it has it.
    pub described: BTreeMap<usize, Buffer>,
    pub allocations: usize,
    /// The contents of its `alloca`s, by number and byte.
    pub memory: FxHashMap<(usize, i64), Scalar>,
    pub maps: BTreeMap<usize, TensorMap>,
    /// From the start of `gpu.launch` on.
    pub launch: Option<Launch>,
    /// `None` stands for any buffer.
    written: BTreeSet<Option<usize>>,
}

impl Host {
    /// Notes that the kernel may write through this address.
    pub fn note_write(&mut self, address: &Scalar) {
        let Scalar::Pointer(pointer) = address else {
            self.written.insert(None);
            return;
        };
        self.written.insert(match pointer.base {
            Base::Buffer(buffer) => Some(buffer),
            Base::TensorMaps => {
                pointer.tensor_map().and_then(|it| Some(self.maps.get(&it)?.buffer))
            }
            _ if matches!(pointer.space, 3 | 5 | 7) => return,
            Base::Shared | Base::Local | Base::Unknown(smalti_gpu::lane::Memory::Cluster) => return,
            _ => None,
        });
    }

    pub fn writes(&self, count: usize) -> Vec<bool> {
        (0..count)
            .map(|it| self.written.contains(&Some(it)) || self.written.contains(&None))
            .collect()
    }
}

pub(super) fn unknown(op: &Op) -> Diagnostic {
    unsupported(format_args!("`{}`", op.name))
}

impl<'m> State<'m> {
    pub fn new(
        module: &'m Module,
        signature: Option<Signature>,
        target: Target,
        span: Span,
        translate_region: fn(&mut State<'m>, &'m Region) -> Result<&'m Op>,
    ) -> State<'m> {
        let mut code = Builder::default();
        code.locate(&span);
        State {
            code,
            target,
            types: &module.types,
            values: vec![Value::Undefined; module.types.len()],
            liveness: Liveness::of(module),
            host: Host { signature, ..Host::default() },
            fallbacks: Fallbacks::new(module, target),
            contraction: Contraction::default(),
            expansions: FxHashMap::default(),
            translate_region,
            lines: vec![span.clone()],
            span,
            branches: 0,
            local_bytes: 0,
            sets_registers: false,
        }
    }

    pub fn locate(&mut self, op: &Op) {
        let is_new = |it: &&Span| it.line() != self.span.line() || it.file() != self.span.file();
        if let Some(span) = op.span.as_ref().filter(is_new) {
            self.code.locate(span);
            self.lines.push(span.clone());
            self.span = span.clone();
        }
    }

    pub fn region(&mut self, region: &'m Region) -> Result<&'m Op> {
        (self.translate_region)(self, region)
    }

    pub fn operand(&self, op: &Op, index: usize) -> Result<(&Value, &'m Type)> {
        let lacking = || malformed(format!("`{}` lacks an operand", op.name));
        let &value = op.operands.get(index).ok_or_else(lacking)?;
        Ok((&self.values[value], &self.types[value]))
    }

    pub fn operand_type(&self, op: &Op, index: usize) -> Result<&'m Type> {
        Ok(self.operand(op, index)?.1)
    }

    pub fn elements(&self, op: &Op, index: usize) -> Result<Elements> {
        let (value, ty) = self.operand(op, index)?;
        value.elements(ty)
    }

    pub fn scalar(&self, op: &Op, index: usize) -> Result<Scalar> {
        self.operand(op, index)?.0.scalar().cloned()
    }

    /// With its signed meaning.
    pub fn index(&mut self, op: &Op, index: usize) -> Result<Int> {
        let bits = self.operand_type(op, index)?.scalars()?.1;
        Ok(self.scalar(op, index)?.int(&mut self.code).signed(&mut self.code, bits))
    }

    pub fn constant(&mut self, op: &Op, index: usize) -> Result<i64> {
        let varying =
            || unsupported(format_args!("`{}` whose operand {index} isn't a constant", op.name));
        self.index(op, index)?.as_constant().ok_or_else(varying)
    }

    pub fn pointer(&mut self, op: &Op, index: usize) -> Result<Rc<Pointer>> {
        let &Type::Pointer(space) = self.operand_type(op, index)? else { return Err(mistyped()) };
        let scalar = self.scalar(op, index)?;
        Ok(Pointer::of(&mut self.code, &scalar, space))
    }

    pub fn memref(&self, op: &Op, index: usize) -> Result<MemRef> {
        if let Value::MemRef(memref) = self.operand(op, index)?.0 {
            Ok(memref.clone())
        } else {
            Err(mistyped())
        }
    }

    pub fn result_type(&self, op: &Op) -> Result<&'m Type> {
        self.types[op.results.clone()].first().ok_or_else(mistyped)
    }

    pub fn forward(&mut self, from: &[ValueId], to: Range<ValueId>) {
        to.zip(from).for_each(|(to, &from)| self.values[to] = self.values[from].clone());
    }

    /// Gives the operation's one result.
    pub fn define(&mut self, op: &Op, value: impl Into<Value>) -> Result<()> {
        let [result] = &mut self.values[op.results.clone()] else { return Err(mistyped()) };
        *result = value.into();
        Ok(())
    }
}
