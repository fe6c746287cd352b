//! Finds whether a register may be read before anything has written it, as LLVM's `undef` is.

use crate::lanes::Reg;
use crate::program::{Op, Pc, Program};
use std::collections::{BTreeMap, BTreeSet};

/// Registers must share rows already: only the lasting ones can be read so.
pub fn may_read_unassigned(program: &Program) -> bool {
    let place = |reg: &Reg| {
        let is_lasting = !reg.is_constant() && reg.index() < program.lasting_rows;
        is_lasting.then(|| (reg.index() / 64, 1u64 << (reg.index() % 64)))
    };
    let mut at_entry = vec![0; program.lasting_rows.div_ceil(64)];
    for (word, bit) in program.specials.iter().filter_map(|it| place(&it.0)) {
        at_entry[word] |= bit;
    }
    let labels: BTreeSet<Pc> = program.code.iter().flat_map(|it| it.targets()).copied().collect();
    // For each label that has been reached, the rows that every path to it has written.
    let mut known = BTreeMap::from([(0, at_entry)]);
    let mut pending = BTreeSet::from([0]);
    while let Some(start) = pending.pop_first() {
        let mut written = known[&start].clone();
        let mut reach = |label: Pc, written: &[u64]| {
            let is_new = !known.contains_key(&label);
            let before = known.entry(label).or_insert_with(|| written.to_vec());
            if is_new || before.iter().zip(written).any(|(old, new)| old & !new != 0) {
                before.iter_mut().zip(written).for_each(|(old, new)| *old &= new);
                pending.insert(label);
            }
        };
        for (pc, instr) in (start..).zip(&program.code[start as usize..]) {
            if pc != start && labels.contains(&pc) {
                reach(pc, &written);
                break;
            }
            let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
            let mut reads = sources.iter().chain(instr.guard.as_ref().map(|guard| &guard.0));
            if reads.any(|reg| place(reg).is_some_and(|(word, bit)| written[word] & bit == 0)) {
                return true;
            }
            instr.targets().iter().for_each(|&label| reach(label, &written));
            if instr.guard.is_none() {
                results.iter().filter_map(place).for_each(|(word, bit)| written[word] |= bit);
                if matches!(instr.op, Op::Branch(_) | Op::BranchTable(_) | Op::Exit | Op::Trap) {
                    break;
                }
            }
        }
    }
    false
}
