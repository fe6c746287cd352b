//! Moves index arithmetic out of the innermost loops, which ptxas leaves there.
//!
//! Out of an outer loop it would only hold registers across the inner one, where they are scarcest.

use crate::lane::{
    Alu, Block, Body, Class, Instruction, LoopKind, Opcode, Operand, Reg, Statement, Ty,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most 32-bit registers that hoisted values may hold throughout a loop.
const BUDGET: u32 = 48;
/// Of the registers that accumulators leave, they may hold one in this many.
const SHARE: u32 = 2;

/// `registers` is how many each lane starts with.
pub(super) fn hoist(body: &mut Body, registers: u32) {
    if !has_kernel_loop(&body.code) {
        return;
    }
    let mut writes = body.registers.map(|count| vec![0; count as usize]);
    for reg in body.code.instructions().flat_map(|it| &it.results) {
        writes[reg.class as usize][reg.number as usize] += 1;
    }
    Hoister { writes, registers }.block(&mut body.code);
}

fn has_kernel_loop(block: &Block) -> bool {
    block.walk().any(|it| matches!(it, Statement::Loop { kind: LoopKind::Kernel, .. }))
}

struct Hoister {
    /// How often each register is assigned, by class and number.
    writes: [Vec<u32>; Class::ALL.len()],
    /// How many registers were last asked for.
    registers: u32,
}

impl Hoister {
    fn block(&mut self, block: &mut Block) {
        let mut at = 0;
        while let Some(statement) = block.0.get_mut(at) {
            statement.blocks_mut().for_each(|inner| self.block(inner));
            match statement {
                Statement::Instruction(Instruction {
                    opcode: Opcode::SetMaxNReg { .. },
                    operands,
                    ..
                }) => {
                    if let Operand::Int(count) = operands[0] {
                        self.registers = count as u32;
                    }
                }
                Statement::Loop { kind: LoopKind::Kernel, body, .. } if !has_kernel_loop(body) => {
                    let hoisted = self.take_invariants(body);
                    let count = hoisted.len();
                    block.0.splice(at..at, hoisted);
                    at += count;
                }
                _ => {}
            }
            at += 1;
        }
    }

    fn take_invariants(&self, body: &mut Block) -> Vec<Statement> {
        let instructions: Vec<_> = body.instructions().collect();
        let products = instructions
            .iter()
            .filter(|it| matches!(it.opcode, Opcode::Wgmma(_) | Opcode::MmaSync(..)));
        let sums: FxHashSet<_> = products.flat_map(|it| &it.results).collect();
        let budget = (self.registers.saturating_sub(sums.len() as u32) / SHARE).min(BUDGET);
        let is_written_once = |reg: &Reg| self.writes[reg.class as usize][reg.number as usize] == 1;
        let (results, mut taken) = (invariants(&instructions, budget, is_written_once), Vec::new());
        body.remove_where(&mut |instruction| {
            let is_invariant = instruction.results.first().is_some_and(|it| results.contains(it));
            taken.extend(is_invariant.then(|| Statement::Instruction(instruction.clone())));
            is_invariant
        });
        taken
    }
}

/// The results to compute beforehand: in order, all that fit the budget.
fn invariants(
    instructions: &[&Instruction],
    budget: u32,
    is_written_once: impl Fn(&Reg) -> bool,
) -> FxHashSet<Reg> {
    // For each register that the loop writes, how many reads of it stay in the loop.
    let mut reads: FxHashMap<Reg, u32> =
        instructions.iter().flat_map(|it| &it.results).map(|&reg| (reg, 0)).collect();
    for reg in instructions.iter().flat_map(|it| it.inputs()) {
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
