//! Where undefined values come from, and the reports for those that come to matter.
//!
//! Real kernels read padding and then mask it, so a read alone is no fault. The value is one when it
//! decides an address or a branch, or when something computed from it is in an output at exit.

use crate::element::{Element, Undefined};
use crate::scalar;
use crate::site::{Outcome, Site};
use crate::tile::{Tile, coordinates};
use smallvec::{SmallVec, smallvec};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Definition, Inst, Kernel, Op, OutOfRange, Param, Value};
use smalti_tensor::DType;
use std::num::NonZeroU32;

pub(crate) const ADDRESS: &str = "an address";
pub(crate) const BRANCH: &str = "a branch";
const COUNT: &str = "a count that a wait depends on";

pub(crate) enum Cause {
    /// With the first such position that was read, and any other array that wrote its bytes last.
    Unwritten {
        root: Value,
        position: usize,
        rival: Option<Value>,
    },
    PastAnEdge {
        root: Value,
    },
    Masked {
        root: Value,
    },
    Division {
        dtype: DType,
        x: u64,
        y: u64,
    },
}

/// Each run of an operation that has made undefined elements.
pub(crate) struct Origins {
    all: Vec<(Site, Cause)>,
    /// Whether a value that decides something is a fault.
    is_checked: bool,
}

impl Origins {
    pub fn new(is_checked: bool) -> Origins {
        Origins { all: Vec::new(), is_checked }
    }

    pub fn add(&mut self, site: Site, cause: Cause) -> NonZeroU32 {
        self.all.push((site, cause));
        NonZeroU32::new(self.all.len() as u32).expect("the limit on steps is lower")
    }

    pub fn check_deciding_operands(
        &self,
        kernel: &Kernel,
        inst: Inst,
        tile: impl Fn(Value) -> Tile,
    ) -> Outcome {
        if self.all.is_empty() {
            return Ok(());
        }
        let mut operands = deciding_operands(kernel.op(inst)).into_iter();
        operands.try_for_each(|(value, what)| self.check_defined(kernel, &tile(value), inst, what))
    }

    /// That elements are defined, by which `inst` decides `what`.
    pub fn check_defined(
        &self,
        kernel: &Kernel,
        elements: &[Element],
        inst: Inst,
        what: &str,
    ) -> Outcome {
        let found = elements.iter().find_map(|element| element.undefined);
        let Some(value) = found.filter(|_| self.is_checked) else { return Ok(()) };
        let (fault, span) = (self.fault(kernel, value), kernel.span_of(inst).clone());
        Err(match is_on_one_line(kernel, inst, self.of(value).0.inst) {
            true => fault.with_note(format!("it decides {what}")),
            false => fault.with_label(span, format!("it decides {what} here")),
        })
    }

    fn of(&self, value: Undefined) -> &(Site, Cause) {
        &self.all[value.origin.get() as usize - 1]
    }

    /// A fault at the value's origin.
    fn fault(&self, kernel: &Kernel, value: Undefined) -> Diagnostic {
        let (site, cause) = self.of(value);
        let fault = match *cause {
            Cause::Unwritten { root, position, rival } => unwritten(kernel, root, position, rival),
            Cause::PastAnEdge { root } => {
                let message = format!("a read passes an edge of {}", describe(kernel, root));
                Diagnostic::error(codes::EVAL_UNINITIALIZED, message).with_help(
                    "anything may lie there, even NaN: replace it with `select`, or in Pallas \
                     `jnp.where`, before computing with it",
                )
            }
            Cause::Masked { root } => {
                let message = format!("a mask leaves out an element of {}", describe(kernel, root));
                Diagnostic::error(codes::EVAL_UNINITIALIZED, message)
                    .with_help("replace those elements with `select`, before computing with them")
            }
            Cause::Division { dtype, x, y } => {
                let (x, y) = (scalar::integer(dtype, x), scalar::integer(dtype, y));
                let overflow =
                    if y == 0 { String::new() } else { format!(", which overflows {dtype}") };
                let message = format!("an integer division divides {x} by {y}{overflow}");
                Diagnostic::error(codes::EVAL_DIVISION, message).with_help(
                    "replace the divisor or the result with `select`, or in Pallas `jnp.where`",
                )
            }
        };
        let fault = site.locate(kernel, fault);
        match value.computed_by().filter(|&inst| !is_on_one_line(kernel, inst, site.inst)) {
            Some(inst) => fault.with_label(kernel.span_of(inst).clone(), "this computes with it"),
            None => fault,
        }
    }

    /// What an output holds at exit: a fault if an element is computed from an undefined value, or a
    /// warning if some are unwritten or mere copies of one. `unwritten` has their positions.
    pub fn judge_output(
        &self,
        kernel: &Kernel,
        param: &Param,
        held: &[Option<Undefined>],
        unwritten: impl Iterator<Item = usize>,
    ) -> Outcome<Option<Diagnostic>> {
        let mut held = held.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?)));
        if let Some((at, value)) = held.clone().find(|(_, it)| it.computed_by().is_some()) {
            let (at, name) = (coordinates(&param.array.shape, at), &param.name);
            let note = format!("element {at:?} of the output `{name}` depends on it");
            return Err(self.fault(kernel, value).with_note(note));
        }
        let positions = unwritten.chain(held.clone().map(|(at, _)| at));
        let all = positions.map(|at| (at, 1)).reduce(|all, it| (all.0.min(it.0), all.1 + 1));
        Ok(all.map(|(first, count)| {
            let reader = held.next().map(|(_, value)| self.of(value).0.inst);
            // A window is only where an output's unwritten part is written back from.
            match reader.filter(|&inst| !matches!(kernel.op(inst), Op::Window { .. })) {
                Some(inst) => output_warning(param, first, count, "hold values that nothing wrote")
                    .with_label(kernel.span_of(inst).clone(), "this reads such a value"),
                None => output_warning(param, first, count, "are never written"),
            }
        }))
    }
}

fn output_warning(param: &Param, first: usize, count: usize, state: &str) -> Diagnostic {
    let (total, name) = (param.array.elements(), &param.name);
    let message = format!("{count} of the {total} elements of `{name}` {state}");
    Diagnostic::warning(codes::EVAL_UNWRITTEN_OUTPUT, message)
        .at(param.span.clone())
        .with_note(format!("the first is {:?}", coordinates(&param.array.shape, first)))
        .with_help("check that a store reaches each, in every block and step, or else mask them in the caller")
}

fn is_on_one_line(kernel: &Kernel, a: Inst, b: Inst) -> bool {
    let [a, b] = [a, b].map(|inst| kernel.span_of(inst));
    (a.file(), a.line()) == (b.file(), b.line())
}

fn unwritten(kernel: &Kernel, root: Value, position: usize, rival: Option<Value>) -> Diagnostic {
    let element = coordinates(kernel.ty(root).shape(), position);
    let read = format!("element {element:?} of {} is read", describe(kernel, root));
    let is_output = matches!(kernel.definition(root), Definition::Param(_))
        || matches!(kernel.defining_op(root), Some(Op::Window { .. }));
    let (message, label, help) = match rival {
        Some(rival) => (
            format!("{read}, but its bytes were last written through {}", describe(kernel, rival)),
            "this array has some of the same bytes",
            match kernel.ty(root).space() {
                Some(smalti_ir::Space::Tensor) => {
                    "write it first: only matrices of 128 rows see each other's bits"
                }
                _ => {
                    "write it first, or give both arrays a `layout`, so that each sees the other's bytes"
                }
            },
        ),
        None => (
            format!("{read}, but nothing has written it"),
            "it holds nothing here",
            if is_output {
                "an output doesn't start as zeros: write it first, or declare it `zeroed` or \
                 `inout`, or in Pallas start it from an input with `input_output_aliases`"
            } else {
                "it doesn't start as zeros: write it first, and if another thread does so, `wait` \
                 for that thread to `arrive`"
            },
        ),
    };
    let error = Diagnostic::error(codes::EVAL_UNINITIALIZED, message).with_help(help);
    let made = kernel.defining_span(rival.unwrap_or(root)).cloned();
    made.into_iter().fold(error, |error, span| error.with_label(span, label))
}

/// The operands that must be defined, each with what it decides.
fn deciding_operands(op: &Op) -> SmallVec<[(Value, &'static str); 4]> {
    let some = |value: Option<Value>, what| value.map(|value| (value, what));
    let mut operands = match *op {
        Op::Slice { ref indices, .. } | Op::TileSlice { ref indices, .. } => {
            indices.iter().map(|index| (index.start(), ADDRESS)).collect()
        }
        // Any other gather stays inside its source, and only its result is undefined.
        Op::Gather { indices: x, out_of_range: OutOfRange::Promised, .. }
        | Op::Scatter { indices: x, .. }
        | Op::FetchAdd { subcore: x, .. }
        | Op::Peer { block: x, .. }
        | Op::Arrive { block: Some(x), .. } => smallvec![(x, ADDRESS)],
        Op::CopyIn { rows, predicate, .. } | Op::CopyOut { rows, predicate, .. } => {
            some(predicate, BRANCH).into_iter().chain(some(rows, ADDRESS)).collect()
        }
        Op::Dma { ref ranges, .. } | Op::WaitDma { ref ranges, .. } => (ranges.iter())
            .flat_map(|range| [(range.from, ADDRESS), (range.to, ADDRESS), (range.count, COUNT)])
            .collect(),
        Op::IndexedDma(ref dma) | Op::WaitIndexedDma(ref dma) => (dma.range.iter())
            .flat_map(|range| [(range.from, ADDRESS), (range.to, ADDRESS), (range.count, COUNT)])
            .chain(some(dma.ignored, ADDRESS))
            .collect(),
        Op::LoadIndexed { mask: Some(x), .. } | Op::StoreIndexed { mask: Some(x), .. } => {
            smallvec![(x, ADDRESS)]
        }
        Op::ArriveExpectTx { bytes: x, .. }
        | Op::CompleteTx { bytes: x, .. }
        | Op::Signal { amount: x, .. }
        | Op::WaitSignal { amount: x, .. } => smallvec![(x, COUNT)],
        Op::If { condition, .. }
        | Op::While { condition, .. }
        | Op::Assert { condition, .. }
        | Op::Mma { accumulate: Some(condition), .. } => smallvec![(condition, BRANCH)],
        Op::For { start, end, .. } => smallvec![(start, BRANCH), (end, BRANCH)],
        _ => SmallVec::new(),
    };
    let to = op.destination().into_iter().flat_map(|to| [to.device, to.core]);
    operands.extend(to.filter_map(|part| some(part, ADDRESS)));
    operands
}
