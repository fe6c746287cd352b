//! Moves index arithmetic out of the innermost loops, which ptxas leaves there.
//!
//! Out of an outer loop it would only hold registers across the inner one, where they are scarcest.

use super::{Alu, Body, Class, Instruction, Opcode, Operand, Reg, Ty};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// The most 32-bit registers that hoisted values may hold throughout a loop.
const BUDGET: u32 = 48;
/// Of the registers that accumulators leave, they may hold one in this many.
const SHARE: u32 = 2;

/// `registers` is how many each lane starts with.
pub(super) fn hoist(body: &mut Body, registers: u32) {
    let loops = innermost_loops(&body.instructions, registers);
    if loops.is_empty() {
        return;
    }
    let mut writes = body.registers.map(|count| vec![0u32; count as usize]);
    for reg in body.instructions.iter().flat_map(|it| &it.results) {
        writes[reg.class as usize][reg.number as usize] += 1;
    }
    let is_written_once = |reg: &Reg| writes[reg.class as usize][reg.number as usize] == 1;
    for (range, registers) in loops {
        let instructions = &mut body.instructions[range];
        let products = instructions
            .iter()
            .filter(|it| matches!(it.opcode, Opcode::Wgmma(_) | Opcode::MmaSync(..)));
        let sums: FxHashSet<_> = products.flat_map(|it| &it.results).collect();
        let budget = (registers.saturating_sub(sums.len() as u32) / SHARE).min(BUDGET);
        let hoisted = invariants(instructions, budget, is_written_once);
        if !hoisted.is_empty() {
            let stays = |it: &Instruction| !it.results.first().is_some_and(|d| hoisted.contains(d));
            instructions.sort_by_cached_key(stays);
        }
    }
}

/// Each from its label to its branch back, with the registers that were last asked for before it.
fn innermost_loops(instructions: &[Instruction], mut registers: u32) -> Vec<(Range<usize>, u32)> {
    let (mut loops, mut latest) = (Vec::new(), None);
    for (at, instruction) in instructions.iter().enumerate() {
        match (instruction.opcode, latest) {
            (Opcode::SetMaxNReg { .. }, _) => {
                if let Operand::Int(count) = instruction.operands[0] {
                    registers = count as u32;
                }
            }
            (Opcode::NoUnroll, _) => latest = Some(at - 1),
            (Opcode::Branch { to, .. }, Some(top))
                if instructions[top].opcode == Opcode::Label(to) =>
            {
                loops.push((top..at, registers));
                latest = None;
            }
            _ => {}
        }
    }
    loops
}

/// The results to compute beforehand: in order, all that fit the budget.
fn invariants(
    instructions: &[Instruction],
    budget: u32,
    is_written_once: impl Fn(&Reg) -> bool,
) -> FxHashSet<Reg> {
    // For each register that the loop writes, how many reads of it stay in the loop.
    let mut reads: FxHashMap<Reg, u32> =
        instructions.iter().flat_map(|it| &it.results).map(|&reg| (reg, 0)).collect();
    for reg in instructions.iter().flat_map(Instruction::inputs) {
        reads.entry(reg).and_modify(|count| *count += 1);
    }
    let (mut hoisted, mut constants, mut held) = (FxHashSet::default(), FxHashSet::default(), 0);
    for instruction in instructions {
        let is_known = |reg: Reg| hoisted.contains(&reg) || !reads.contains_key(&reg);
        let &[result] = &instruction.results[..] else { continue };
        if !(is_index_arithmetic(instruction)
            && is_written_once(&result)
            && instruction.inputs().all(is_known))
        {
            continue;
        }
        // ptxas makes a constant where it is needed.
        if matches!(instruction.operands[..], [Operand::Int(_)]) {
            constants.insert(result);
        }
        let size = |reg: Reg| match reg.class {
            _ if constants.contains(&reg) => 0,
            Class::B64 => 2,
            _ => 1,
        };
        let is_last_read = |reg: &Reg| reads.get(reg) == Some(&1);
        let freed: u32 = instruction.inputs().filter(is_last_read).map(size).sum();
        if held + size(result) <= budget + freed {
            held = held + size(result) - freed;
            hoisted.insert(result);
            for reg in instruction.inputs() {
                reads.entry(reg).and_modify(|count| *count -= 1);
            }
        }
    }
    hoisted
}

/// None of these can fault, so they may also leave a branch that the loop never takes.
fn is_index_arithmetic(instruction: &Instruction) -> bool {
    let is_index = |ty| matches!(ty, Ty::B32 | Ty::S32 | Ty::U32 | Ty::B64 | Ty::S64 | Ty::U64);
    instruction.guard.is_none()
        && match instruction.opcode {
            // It may read an accumulator, which only a wait in the loop makes safe.
            Opcode::Alu(Alu::Mov, _) if matches!(instruction.operands[0], Operand::Reg(_)) => false,
            Opcode::Alu(op, ty) => is_index(ty) && !matches!(op, Alu::Div | Alu::Rem),
            Opcode::Cvt { to, from, .. } => is_index(to) && is_index(from),
            Opcode::Pack(Ty::B64) | Opcode::Cvta(_) => true,
            _ => false,
        }
}
