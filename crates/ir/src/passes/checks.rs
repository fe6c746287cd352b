//! Adds bounds checks for the simulator, as promises: run-time claims that hardware doesn't test.
//!
//! PTX has addresses and no arrays, so an index that leaves one array and lands in the next looks
//! legal there. Each such bound becomes a [promise](Op::Promise) before `simplify` joins slices, and
//! `simplify` drops those that it can prove.

use super::{Emitter, rewrite};
use crate::analysis::{Origin, describe};
use crate::verify::Views;
use crate::{BinaryOp, CompareOp, Index, Inst, Kernel, Literal, Op, Space, Value};
use rustc_hash::FxHashMap;
use smalti_tensor::DType;

enum Check {
    /// A slice stays inside its source.
    Slice { start: Value, limit: u32, message: String },
    /// A read stays inside a parameter whose edges are undefined.
    Edge { start: Origin, limit: u32, message: String },
    /// An integer quotient exists.
    Division { x: Value, y: Value },
}

/// The kernel must be verified, and not yet simplified.
pub fn add_checks(kernel: &mut Kernel) {
    let views = Views::of_verified(kernel);
    let found = kernel.walk().map(|inst| (inst, checks_of(kernel, &views, inst)));
    let mut checks: FxHashMap<_, _> = found.filter(|(_, checks)| !checks.is_empty()).collect();
    rewrite(kernel, |e, inst| {
        // Only the evaluator judges what outputs hold.
        if matches!(e.kernel.op(inst), Op::Discard { .. }) {
            return Some(Vec::new());
        }
        checks.remove(&inst)?.into_iter().for_each(|check| emit(e, check));
        None
    });
}

/// For a target that has no simulator, and on which a load may read what it then discards.
pub fn remove_checks(kernel: &mut Kernel) {
    rewrite(kernel, |e, inst| match *e.kernel.op(inst) {
        Op::LoadMasked { source, .. } => Some(vec![e.value(Op::Load { source })]),
        ref op => op.is_check().then(Vec::new),
    });
}

fn checks_of(kernel: &Kernel, views: &Views, inst: Inst) -> Vec<Check> {
    match *kernel.op(inst) {
        Op::Slice { source, ref indices } | Op::TileSlice { x: source, ref indices } => {
            // The verifier has checked the constants.
            let moving = (indices.iter().enumerate())
                .filter(|(_, index)| kernel.literal(index.start()).is_none())
                .filter(|&(axis, _)| !views.of(source).is_masked(axis));
            moving.map(|(axis, index)| slice(kernel, source, axis, index)).collect()
        }
        Op::Load { source } | Op::Gather { source, .. } | Op::Window { source }
            if kernel.undefined_edges && kernel.ty(source).space() == Some(Space::Global) =>
        {
            let view = views.of(source);
            let edge = |axis: usize| Check::Edge {
                start: view.origin[axis].clone(),
                limit: starts(view.shape[axis], view.extent(axis)),
                message: format!("a read passes an edge of {:.200}", describe(kernel, view.root)),
            };
            (0..view.shape.len()).filter(|&axis| !view.spans(axis)).map(edge).collect()
        }
        Op::Binary { op: BinaryOp::Div | BinaryOp::Rem, x, y }
            if kernel.array(y).dtype.is_int() && kernel.int_constant(y).is_none_or(|y| y <= 0) =>
        {
            vec![Check::Division { x, y }]
        }
        _ => Vec::new(),
    }
}

/// From how many starts `size` positions fit in `extent`.
fn starts(extent: u32, size: u32) -> u32 {
    (extent + 1).saturating_sub(size)
}

fn slice(kernel: &Kernel, source: Value, axis: usize, index: &Index) -> Check {
    let extent = kernel.ty(source).shape()[axis];
    let part = match index {
        Index::At(_) => "index {}".to_owned(),
        Index::Range { size, .. } => format!("a range of {size} from {{}}"),
    };
    let name = describe(kernel, source);
    let message = format!("{part} leaves axis {axis} of {name:.200}, which has size {extent}");
    Check::Slice { start: index.start(), limit: starts(extent, index.size()), message }
}

fn emit(e: &mut Emitter, check: Check) {
    let is_fault = matches!(check, Check::Slice { .. });
    let (x, limit, message) = match check {
        Check::Slice { start, limit, message } => (start, limit, message),
        Check::Edge { start, limit, message } => {
            let constant = e.kernel.constant(start.constant);
            let sum = start.terms.iter().fold(constant, |sum, &(value, scale)| {
                let scale = e.index(scale);
                let term = e.binary(BinaryOp::Mul, value, scale);
                e.binary(BinaryOp::Add, term, sum)
            });
            (sum, limit, message)
        }
        Check::Division { x, y } => {
            let fails = division_fails(e, x, y);
            let message = "an integer is divided by 0, or the least by -1".to_owned();
            (e.value(Op::Cast { x: fails, dtype: DType::I32 }), 1, message)
        }
    };
    e.push(Op::Promise { x, limit, message, is_fault });
}

fn division_fails(e: &mut Emitter, x: Value, y: Value) -> Value {
    let dtype = e.kernel.array(y).dtype;
    let equals = |e: &mut Emitter, value, bits| {
        let constant = e.kernel.constant(Literal::new(dtype, bits));
        e.compare(CompareOp::Eq, value, constant)
    };
    let by_zero = equals(e, y, 0);
    if !dtype.is_signed_int() {
        return by_zero;
    }
    let (of_least, by_minus_one) = (equals(e, x, 1 << (dtype.bits() - 1)), equals(e, y, u64::MAX));
    let overflows = e.binary(BinaryOp::And, of_least, by_minus_one);
    e.binary(BinaryOp::Or, by_zero, overflows)
}
