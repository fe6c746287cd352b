//! Keeps an undefined operand from failing a promise, since its result may yet be discarded.
//!
//! Compiled code can't tell such a value from a wrong one. So where an operand may be undefined, a
//! promise only asks for the evaluator's verdict, and a `promised` gather from a tile clips its
//! indices, which keeps it inside the tile.

use super::rewrite;
use crate::analysis::maybe_undefined;
use crate::verify::Views;
use crate::{BinaryOp, EntitySet, Kernel, Op, OutOfRange, Value};

/// The kernel must be verified.
pub fn allow_undefined_operands(kernel: &mut Kernel) {
    if kernel.walk().all(|inst| promised(kernel.op(inst)).is_none()) {
        return;
    }
    // With inline PTX the simulator follows such values itself, and so can tell.
    let is_judged = kernel.has_inline_ptx();
    let views = Views::of_verified(kernel);
    let (undefined, addresses) =
        (maybe_undefined(kernel, |view| views.of(view)), addresses(kernel));
    rewrite(kernel, |e, inst| {
        let x = promised(e.kernel.op(inst))?;
        if !undefined.contains(x) || addresses.contains(x) {
            return None;
        }
        match e.kernel.op_mut(inst) {
            Op::Promise { is_fault, .. } => *is_fault &= is_judged,
            &mut Op::TileGather { x: source, axis, ref mut out_of_range, .. } => {
                *out_of_range = OutOfRange::Clip;
                let size = e.kernel.ty(source).shape()[axis as usize];
                let least = e.index(size);
                let x = e.binary(BinaryOp::Add, x, least);
                let message = "a `promised` index is out of range".to_owned();
                e.push(Op::Promise { x, limit: 2 * size, message, is_fault: is_judged });
            }
            _ => unreachable!("it promises nothing"),
        }
        None
    });
}

/// The operand that is promised to be in range, unless the operation takes it as an address.
fn promised(op: &Op) -> Option<Value> {
    match *op {
        Op::Promise { x, .. }
        | Op::TileGather { indices: x, out_of_range: OutOfRange::Promised, .. } => Some(x),
        _ => None,
    }
}

/// The scalars that slices start from, and their terms. An undefined one is a fault in any case.
fn addresses(kernel: &Kernel) -> EntitySet<Value> {
    let (mut found, mut left) = (EntitySet::new(), Vec::new());
    for inst in kernel.walk() {
        if let Op::Slice { indices, .. } | Op::TileSlice { indices, .. } = kernel.op(inst) {
            left.extend(indices.iter().map(|index| index.start()));
        }
    }
    while let Some(value) = left.pop() {
        if found.insert(value)
            && let Some(&Op::Binary { op: BinaryOp::Add | BinaryOp::Mul, x, y }) =
                kernel.defining_op(value)
        {
            left.extend([x, y]);
        }
    }
    found
}
