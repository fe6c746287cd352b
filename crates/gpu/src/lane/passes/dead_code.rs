//! Removes computations that nothing reads, so that selection may compute what it might need.

use crate::lane::{Block, Body, Class, Instruction, Reg, Statement};

/// How often each register is read, by class and number.
type Reads = [Vec<u32>; Class::ALL.len()];

pub(super) fn remove_dead_code(body: &mut Body) {
    let mut reads = body.registers.map(|count| vec![0; count as usize]);
    let mut count = |reg: Reg| reads[reg.class as usize][reg.number as usize] += 1;
    for statement in body.code.walk() {
        statement.instruction().into_iter().flat_map(Instruction::inputs).for_each(&mut count);
        statement.condition().into_iter().for_each(|condition| count(condition.predicate));
    }
    sweep(&mut body.code, &mut reads);
}

/// It goes backwards, so that a whole chain goes in one pass.
fn sweep(block: &mut Block, reads: &mut Reads) {
    block.0.reverse();
    block.0.retain_mut(|statement| {
        let Statement::Instruction(instruction) = statement else {
            statement.blocks_mut().rev().for_each(|block| sweep(block, reads));
            return true;
        };
        let is_read = |reg: &Reg| reads[reg.class as usize][reg.number as usize] > 0;
        let keep = !instruction.opcode.is_removable() || instruction.results.iter().any(is_read);
        if !keep {
            instruction
                .inputs()
                .for_each(|reg| reads[reg.class as usize][reg.number as usize] -= 1);
        }
        keep
    });
    block.0.reverse();
}
