//! How much of the host's memory an operation may take, so that a lack of it is found beforehand.

use smalti_ir::{Inst, Kernel, Op, SecondaryMap, Value};

/// For an element that is computed or moved: its position, its value, and copies of both.
const BYTES_IN_USE: u64 = 96;
/// For an element of an allocation: its bytes and its marks.
const BYTES_AT_REST: u64 = 32;

/// An upper estimate for each operation, in bytes.
pub(crate) fn of_operations(kernel: &Kernel) -> SecondaryMap<Inst, usize> {
    let mut footprints = SecondaryMap::default();
    for inst in kernel.walk() {
        let op = kernel.op(inst);
        let picks = matches!(
            op,
            Op::Gather { .. }
                | Op::Scatter { .. }
                | Op::LoadIndexed { .. }
                | Op::StoreIndexed { .. }
                | Op::IndexedDma(_)
                | Op::WaitIndexedDma(_)
        );
        let visits_references = op.viewed().is_none() && !picks;
        let bytes = |value: Value, is_result: bool| {
            let ty = kernel.ty(value);
            let each = match ty.space() {
                None => BYTES_IN_USE,
                Some(_) if !visits_references => 0,
                Some(_) if is_result => BYTES_AT_REST,
                Some(_) => BYTES_IN_USE,
            };
            ty.shape().iter().fold(each, |bytes, &size| bytes.saturating_mul(size.into()))
        };
        let operands = op.operands().into_iter().map(|value| bytes(value, false));
        let results = kernel.results(inst).iter().map(|&value| bytes(value, true));
        footprints[inst] = operands.chain(results).max().unwrap_or(0) as usize;
    }
    footprints
}
