//! Memory that holds 4-bit integers becomes bytes, with a `bitcast` at each load and store.
//!
//! No lane can store half a byte, so each view must keep neighbours in pairs.

use smalti_diag::{Diagnostic, Span, codes};
use smalti_ir::analysis::Facts;
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{Array, BinaryOp, Index, Inst, Kernel, Op, Step, Type, Value};
use smalti_tensor::DType;

pub(super) fn pair_up(kernel: &mut Kernel) -> Result<(), Diagnostic> {
    let references: Vec<_> =
        super::values(kernel).filter(|&value| holds_nibbles(kernel, value)).collect();
    if references.is_empty() {
        return Ok(());
    }
    let facts = Facts::of(kernel);
    for param in kernel.params().iter().filter(|param| holds_nibbles(kernel, param.value)) {
        require(has_pairs(&param.array.shape), &param.span)?;
    }
    kernel
        .walk()
        .try_for_each(|inst| require(keeps_pairs(kernel, &facts, inst), kernel.span_of(inst)))?;

    let old: Vec<_> =
        references.iter().map(|&value| (value, kernel.array(value).clone())).collect();
    for (value, array) in &old {
        let space = kernel.ty(*value).space().expect("it is a reference");
        kernel.set_type(*value, Type::Ref(space, as_bytes(array)));
    }
    let old: rustc_hash::FxHashMap<_, _> = old.into_iter().collect();
    rewrite(kernel, |e, inst| {
        let reference = e.kernel.op(inst).accessed().map(|(it, _)| it).or(e
            .kernel
            .results(inst)
            .first()
            .copied());
        convert(e, inst, old.get(&reference?)?)
    });
    Ok(())
}

fn holds_nibbles(kernel: &Kernel, value: Value) -> bool {
    matches!(kernel.ty(value), Type::Ref(_, array) if array.dtype.bits() == 4)
}

fn has_pairs(shape: &[u32]) -> bool {
    shape.last().is_some_and(|size| size.is_multiple_of(2))
}

fn keeps_last(order: &[u32]) -> bool {
    order.last().is_some_and(|&axis| axis as usize + 1 == order.len())
}

fn require(holds: bool, span: &Span) -> Result<(), Diagnostic> {
    if holds {
        return Ok(());
    }
    Err(Diagnostic::error(codes::SPLIT_BYTE, "this may separate two 4-bit elements that share a byte")
        .at(span.clone())
        .with_help("keep the last axis last, with an even size and an even start; `load` that, and rearrange the tile"))
}

fn keeps_pairs(kernel: &Kernel, facts: &Facts, inst: Inst) -> bool {
    let op = kernel.op(inst);
    if let Op::Gather { source: memory, .. }
    | Op::Scatter { target: memory, .. }
    | Op::CopyIn { source: memory, rows: Some(_), .. }
    | Op::CopyOut { target: memory, rows: Some(_), .. } = *op
    {
        let is_of_whole_rows = op.accessed().is_none() && kernel.ty(memory).shape().len() > 1;
        return is_of_whole_rows || !holds_nibbles(kernel, memory);
    }
    let Some(&view) = kernel.results(inst).first().filter(|&&it| holds_nibbles(kernel, it)) else {
        return true;
    };
    let step_keeps_pairs = |step: &Step| match step {
        Step::Tile(shape) | Step::Reshape(shape) => has_pairs(shape),
        Step::Transpose(order) => keeps_last(order),
        Step::Swizzle(_) => true,
    };
    has_pairs(kernel.ty(view).shape())
        && match op {
            Op::Slice { indices, .. } => {
                matches!(indices.last(), Some(&Index::Range { start, .. }) if facts.get(kernel, start).is_multiple_of(2))
            }
            Op::Transpose { permutation, .. } => keeps_last(permutation),
            Op::Stride { steps, .. } => steps.last() == Some(&1),
            Op::Smem { layout, .. } | Op::Alias { layout, .. } => {
                layout.iter().flatten().all(step_keeps_pairs)
            }
            _ => true,
        }
}

fn halve_last(shape: &mut [u32]) {
    shape.last_mut().into_iter().for_each(|size| *size /= 2);
}

fn as_bytes(array: &Array) -> Array {
    let mut bytes = Array::new(DType::U8, &array.shape);
    halve_last(&mut bytes.shape);
    bytes
}

/// `nibbles` is what the reference that `inst` makes or uses was.
fn convert(e: &mut Emitter, inst: Inst, nibbles: &Array) -> Option<Vec<Value>> {
    let mut op = e.kernel.op(inst).clone();
    match &mut op {
        Op::Load { .. } => {
            let x = e.value(op);
            return Some(vec![e.value(Op::Bitcast { x, dtype: nibbles.dtype })]);
        }
        Op::Store { value, .. } => {
            if e.kernel.ty(*value).is_scalar() {
                *value = e.value(Op::Splat { x: *value, shape: nibbles.shape.clone() });
            }
            *value = e.value(Op::Bitcast { x: *value, dtype: DType::U8 });
        }
        Op::Slice { indices, .. } => {
            if let Some(Index::Range { start, size }) = indices.last_mut() {
                let one = e.index(1);
                (*start, *size) = (e.binary(BinaryOp::Shr, *start, one), *size / 2);
            }
        }
        Op::ReshapeView { shape, .. } => halve_last(shape),
        Op::Smem { array, layout } | Op::Alias { array, layout, .. } => {
            *array = as_bytes(array);
            for step in layout.iter_mut().flatten() {
                if let Step::Tile(shape) | Step::Reshape(shape) = step {
                    halve_last(shape);
                }
            }
        }
        _ => {}
    }
    *e.kernel.op_mut(inst) = op;
    None
}
