//! What memory holds when it is new.
//!
//! A TPU never fetches an output's window. So one that must start with the parameter's elements is
//! filled from a second window, of an input that shares the parameter's memory.

use super::buffer::Buffer;
use super::{Checked, unsupported};
use crate::build::Build;
use crate::origin::{ingredients, parameter_of};
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{Access, Array, BinaryOp, CompareOp, Index, Kernel, Literal, Op, Value, limits};
use smalti_tensor::number::read_element;
use smalti_tensor::{DType, poisoned};

/// Gives the parameter that each new input is the first state of.
pub(super) fn initialize(kernel: &mut Kernel, buffers: &[Buffer]) -> Checked<Vec<usize>> {
    let (mut originals, mut outcome) = (Vec::new(), Ok(()));
    // Poison could land on what another core has already sent.
    let remote_targets = super::dma::remote_targets(kernel);
    rewrite(kernel, |e, inst| {
        let buffer = buffers.iter().find(|buffer| e.kernel.results(inst) == [buffer.memory])?;
        let (memory, array) = (buffer.memory, e.kernel.array(buffer.memory).clone());
        let source = match *e.kernel.op(inst) {
            Op::Window { source } => Some(source),
            _ => None,
        };
        let access = source.map_or(Access::Out, |source| super::access_of(e.kernel, source));
        let needs_filling = buffer.needs_filling && !remote_targets.contains(&memory);
        if access == Access::In || access == Access::Out && !needs_filling {
            return None;
        }
        if array.elements() > limits::ANY_TILE_ELEMENTS.into() {
            let message = format!("a TPU would have to fill all of {array} at once");
            outcome = Err(unsupported(message, "work through smaller windows, aligned to tiles")
                .at(e.span.clone()));
            return None;
        }
        e.keep(inst);
        let before = source.filter(|_| access != Access::Out).map(|source| {
            originals.push(parameter_of(e.kernel, source));
            let source = first_state(e, source);
            e.value(Op::Window { source })
        });
        let fill = |e: &mut Emitter| {
            let value = match before {
                Some(source) => {
                    let (tile, starts) =
                        (e.value(Op::Load { source }), vec![e.index(0); array.shape.len()]);
                    buffer.without_padding(e, tile, &starts)
                }
                None => {
                    // So that an element which the kernel misses can't pass for a zero.
                    let poison = poisoned(array.dtype, &[2]).expect("it is small");
                    let raw = read_element(array.dtype, poison.bytes(), 0);
                    let x = e.kernel.constant(Literal::new(array.dtype, raw));
                    e.broadcast(x, &array.shape)
                }
            };
            e.push(Op::Store { target: memory, value });
        };
        match is_new(e, source) {
            Some(is_new) => e.when(is_new, fill),
            None => fill(e),
        }
        Some(vec![memory])
    });
    outcome.map(|()| originals)
}

/// The same view, of a new input.
fn first_state(e: &mut Emitter, view: Value) -> Value {
    let Some(mut op) = e.kernel.defining_op(view).cloned() else {
        let param = e.kernel.params()[parameter_of(e.kernel, view)].clone();
        let mut name = format!("{}_before", param.name);
        while e.kernel.params().iter().any(|other| other.name == name) {
            name.push('_');
        }
        return e.kernel.add_param(&name, Access::In, param.array, param.span);
    };
    let inner = op.viewed().expect("a view of a parameter");
    let replaced = first_state(e, inner);
    op.map_operands(|operand| if operand == inner { replaced } else { operand });
    e.value(op)
}

/// Whether an allocation, or a window of `source`, is new in this step. `None` if it always is.
fn is_new(e: &mut Emitter, source: Option<Value>) -> Option<Value> {
    if e.kernel.step_count() == 1 || e.region != e.kernel.body() {
        return None;
    }
    let is_first = (0..e.kernel.steps.len() as u32).fold(None, |so_far, axis| {
        let step = e.value(Op::StepIndex { axis });
        let is_zero = e.test(CompareOp::Eq, step, 0);
        e.also(so_far, is_zero)
    })?;
    let starts = match source.and_then(|source| e.kernel.defining_op(source)) {
        Some(Op::Slice { indices, .. }) => indices.iter().map(|index| index.start()).collect(),
        _ => Vec::new(),
    };
    let moving: Vec<_> =
        starts.into_iter().filter(|&start| depends_on_steps(e.kernel, start)).collect();
    Some(moving.into_iter().fold(is_first, |so_far, start| {
        let (source, zero) =
            (e.value(Op::Smem { array: Array::new(DType::I32, &[1]), layout: None }), e.index(0));
        let last = e.value(Op::Slice { source, indices: vec![Index::At(zero)] });
        e.when(is_first, |e| _ = e.push(Op::Store { target: last, value: start }));
        let old = e.value(Op::Load { source: last });
        e.push(Op::Store { target: last, value: start });
        let has_moved = e.compare(CompareOp::Ne, old, start);
        e.binary(BinaryOp::Or, so_far, has_moved)
    }))
}

pub(super) fn depends_on_steps(kernel: &Kernel, value: Value) -> bool {
    ingredients(kernel, vec![value]).into_iter().any(|inst| {
        let op = kernel.op(inst);
        matches!(op, Op::StepIndex { .. }) || !op.regions().is_empty()
    })
}
