//! Finds the global loads whose values matter only to the lanes that pass one guard to store.
//!
//! Where a tensor has fewer elements than threads, Triton has every thread load and compute, and
//! only one of each element's owners store. In `x[i] += 1` the others then race with that store,
//! but discard what they read. So such a load is checked at its first store, for the lanes that store
//! and those whose values shuffles may have brought them.

use crate::lanes::Reg;
use crate::program::{Collective, FirstStore, Op, Ordering, Pc, Program, Space};
use rustc_hash::FxHashMap;

/// How far after its load the store may be.
const WINDOW: usize = 128;

/// Each such load, and its first store. Registers must not share rows yet.
pub fn find(program: &Program, rows: usize) -> FxHashMap<Pc, FirstStore> {
    let mut reads = vec![0u32; rows];
    for instr in program.code.iter().filter(|instr| !instr.is_promise()) {
        let sources = &program.operands_of(instr)[instr.results.into()..];
        for reg in sources.iter().chain(instr.guard.as_ref().map(|guard| &guard.0)) {
            if !reg.is_constant() {
                reads[reg.index()] += 1;
            }
        }
    }
    let loads = (0..)
        .zip(&program.code)
        .filter(|(_, instr)| matches!(instr.op, Op::Load(it) if it.space == Space::Global));
    loads.filter_map(|(pc, _)| Some((pc, first_store(program, &reads, pc)?))).collect()
}

fn first_store(program: &Program, reads: &[u32], pc: Pc) -> Option<FirstStore> {
    let load = &program.code[pc as usize];
    // What depends on the load, and how many reads of each haven't been seen yet.
    let unseen = |&reg: &Reg| (reg, reads[reg.index()]);
    let mut tainted: Vec<(Reg, u32)> =
        program.operands_of(load)[..load.results.into()].iter().map(unseen).collect();
    let (mut first, mut shuffled_across) = (None, 0);
    let later = (pc + 1..).zip(&program.code[pc as usize + 1..]);
    for (at, instr) in later.filter(|(_, instr)| !instr.is_promise()).take(WINDOW) {
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        if first.is_some_and(|(_, (predicate, _))| results.contains(&predicate)) {
            return None;
        }
        let mut depends = false;
        for (reg, left) in &mut tainted {
            let count = sources.iter().filter(|source| *source == reg).count() as u32;
            (*left, depends) = (*left - count, depends || count > 0);
        }
        // These move values between lanes, and order nothing.
        let exchanges = instr.guard.is_none()
            && matches!(
                instr.op,
                Op::Warp(
                    Collective::Shuffle(_) | Collective::Reduce(..) | Collective::ReduceF32 { .. }
                )
            );
        if exchanges && depends {
            shuffled_across |= program.butterfly_distance(instr).unwrap_or(31);
        }
        match instr.op {
            Op::Warp(_) if !exchanges => return None,
            Op::Compute(_) | Op::Move | Op::Warp(_) if depends => {
                let new: Vec<_> = results
                    .iter()
                    .filter(|reg| tainted.iter().all(|it| it.0 != **reg))
                    .map(unseen)
                    .collect();
                tainted.extend(new);
            }
            Op::Store(it) if depends => {
                let guard = instr.guard.filter(|_| instr.guard != load.guard)?;
                let (store, first_guard) = *first.get_or_insert((at, guard));
                if guard != first_guard {
                    return None;
                }
                if tainted.iter().all(|it| it.1 == 0) {
                    return Some(FirstStore { pc: store, shuffled_across });
                }
                if it.ordering != Ordering::WEAK {
                    return None;
                }
            }
            Op::Compute(_) | Op::Move | Op::Warp(_) | Op::Nop => {}
            // Anything that could synchronise ends the search.
            Op::Load(it) | Op::Store(it) if !depends && it.ordering == Ordering::WEAK => {}
            _ => return None,
        }
    }
    None
}
