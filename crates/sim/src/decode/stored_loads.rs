//! Finds the `tcgen05.ld`s that are over with no wait, because all their results have been stored.
//!
//! By the manual, only `tcgen05.wait::ld` ends such a load. CuTe DSL's Blackwell GEMM has none: it
//! stores the accumulator to shared memory, and then hands the columns back. A store can't be made
//! before its value has arrived, so that load is over by the next barrier. Arithmetic alone shows
//! nothing, since ptxas may move it past a barrier.
//!
//! Mosaic GPU also puts a barrier between the load and the stores. That one orders nothing, and the one
//! after the stores counts as the wait.

use crate::lanes::Reg;
use crate::program::{Op, Ordering, Pc, Program, Space, StoredLoads, TensorOp};
use rustc_hash::FxHashMap;

/// How far after its load the last store may be.
const WINDOW: usize = 2048;

/// What ends a load, with no branch on the way.
#[derive(Clone, Copy)]
enum End {
    Stores,
    /// A wait, or a barrier that follows the stores.
    At(Pc),
}

/// Registers must not share rows yet.
pub fn find(program: &Program) -> StoredLoads {
    let op = |pc: Pc| &program.code[pc as usize].op;
    let loads =
        (0..program.code.len() as Pc).filter(|&pc| matches!(op(pc), Op::Tensor(TensorOp::Load(_))));
    let (mut found, mut spans, mut all_end) = (StoredLoads::default(), Vec::new(), true);
    for pc in loads {
        match end_of(program, pc) {
            Some(End::Stores) => _ = found.loads.insert(pc),
            Some(End::At(end)) => spans.push(pc..end),
            None => all_end = false,
        }
    }
    // A wait is for all of a warp's loads, so no other may still be in flight.
    let is_clear = |end: &Pc| all_end && !spans.iter().any(|it| it.contains(end));
    let ends = spans.iter().map(|it| it.end).filter(is_clear);
    found.barriers = ends.filter(|&end| matches!(op(end), Op::Barrier { .. })).collect();
    found
}

fn end_of(program: &Program, pc: Pc) -> Option<End> {
    let load = &program.code[pc as usize];
    let loaded = &program.operands_of(load)[..load.results.into()];
    // A bit for each of the load's results that a register is computed from.
    let bits = (0..u128::BITS).map(|index| 1u128 << index);
    let mut origins: FxHashMap<usize, u128> =
        loaded.iter().map(|it| it.index()).zip(bits).collect();
    let mut unstored = origins.values().fold(0, |all, bit| all | bit);
    let mut has_synchronised = false;
    let rest = (pc + 1..).zip(&program.code[pc as usize + 1..]);
    for (place, instr) in rest.filter(|it| !it.1.is_promise()).take(WINDOW) {
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        let origin = |reg: &Reg| match reg.is_constant() || instr.guard.is_some() {
            true => 0,
            false => origins.get(&reg.index()).copied().unwrap_or(0),
        };
        let each: Vec<u128> = sources.iter().map(origin).collect();
        let all = each.iter().fold(0, |all, bits| all | bits);
        match instr.op {
            Op::Store(it) if matches!(it.space, Space::Local | Space::Param) => {}
            Op::Store(it) if it.ordering == Ordering::WEAK => unstored &= !all,
            Op::StoreMatrix { .. } => unstored &= !all,
            Op::Load(it) if it.ordering == Ordering::WEAK => {}
            Op::Compute(_) | Op::Move | Op::Nop | Op::Tensor(TensorOp::Load(_)) => {}
            Op::Tensor(TensorOp::WaitLoads) if instr.guard.is_none() => {
                return Some(End::At(place));
            }
            Op::Barrier { .. } if instr.guard.is_none() && unstored == 0 => {
                return Some(End::At(place));
            }
            Op::Barrier { .. } => has_synchronised = true,
            _ => return None,
        }
        if unstored == 0 && !has_synchronised {
            return Some(End::Stores);
        }
        for (index, result) in results.iter().enumerate() {
            let bits = if matches!(instr.op, Op::Move) { each[index] } else { all };
            origins.insert(result.index(), bits);
        }
    }
    None
}
