//! Finds the instructions that read memory only to multiply it.
//!
//! A NaN or a large value in a factor shows in its product, where a comparison or an index may hide it.
//! So only these may read what a `cp.async` skipped, and be judged by a second run.

use crate::lanes::Reg;
use crate::program::{Op, Pc, Program};
use rustc_hash::{FxHashMap, FxHashSet};

/// Registers must not share rows yet.
pub fn find(program: &Program) -> FxHashSet<Pc> {
    if !program.has_guarded_copy() {
        return FxHashSet::default();
    }
    // The registers with a use other than a product, and what each register is computed from.
    let (mut pending, mut inputs) = (Vec::new(), FxHashMap::<Reg, Vec<Reg>>::default());
    for (instr, site) in program.code.iter().zip(&program.sites) {
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        let guard = instr.guard.map(|guard| guard.0);
        match instr.op {
            Op::Mma(_) | Op::BitMma { .. } | Op::Wgmma(_) => pending.extend(guard),
            Op::Compute(_) if site.opcode.starts_with("fma.") => pending.extend(guard),
            Op::Compute(_) | Op::Move | Op::TransposeMatrix => {
                for &result in results {
                    inputs.entry(result).or_default().extend(sources.iter().copied().chain(guard));
                }
            }
            _ => pending.extend(sources.iter().copied().chain(guard)),
        }
    }
    let mut used_otherwise = FxHashSet::default();
    while let Some(reg) = pending.pop() {
        if used_otherwise.insert(reg) {
            pending.extend(inputs.get(&reg).into_iter().flatten());
        }
    }
    let reads_factors = (0..).zip(&program.code).filter(|(_, instr)| match instr.op {
        Op::Wgmma(_) => true,
        Op::Load(_) | Op::LoadMatrix { .. } => {
            let results = &program.operands_of(instr)[..instr.results.into()];
            results.iter().all(|result| !used_otherwise.contains(result))
        }
        _ => false,
    });
    reads_factors.map(|(pc, _)| pc).collect()
}
