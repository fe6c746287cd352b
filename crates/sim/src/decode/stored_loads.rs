//! Finds the `tcgen05.ld`s whose results are all stored before the warp next synchronises.
//!
//! By the manual, only `tcgen05.wait::ld` ends such a load. CuTe DSL's Blackwell GEMM has none: it
//! stores the accumulator to shared memory, and then hands the columns back. A store can't be made
//! before its value has arrived, so that load is over by the next barrier. Arithmetic alone shows
//! nothing, since ptxas may move it past a barrier.

use crate::lanes::Reg;
use crate::program::{Op, Ordering, Pc, Program, Space, TensorOp};
use rustc_hash::{FxHashMap, FxHashSet};

/// How far after its load the last store may be.
const WINDOW: usize = 2048;

/// Registers must not share rows yet.
pub fn find(program: &Program) -> FxHashSet<Pc> {
    let is_load = |pc: &Pc| matches!(program.code[*pc as usize].op, Op::Tensor(TensorOp::Load(_)));
    (0..program.code.len() as Pc).filter(is_load).filter(|&pc| is_stored(program, pc)).collect()
}

fn is_stored(program: &Program, pc: Pc) -> bool {
    let load = &program.code[pc as usize];
    let loaded = &program.operands_of(load)[..load.results.into()];
    // A bit for each of the load's results that a register is computed from.
    let bits = (0..u128::BITS).map(|index| 1u128 << index);
    let mut origins: FxHashMap<usize, u128> =
        loaded.iter().map(|it| it.index()).zip(bits).collect();
    let mut unstored = origins.values().fold(0, |all, bit| all | bit);
    for instr in program.code[pc as usize + 1..].iter().filter(|it| !it.is_promise()).take(WINDOW) {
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
            _ => return false,
        }
        if unstored == 0 {
            return true;
        }
        for (index, result) in results.iter().enumerate() {
            let bits = if matches!(instr.op, Op::Move) { each[index] } else { all };
            origins.insert(result.index(), bits);
        }
    }
    false
}
