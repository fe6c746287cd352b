//! Keeps a wait for MMAs after the arithmetic that is meant to overlap them.
//!
//! ptxas hoists `wgmma.wait_group` to the top of its basic block. It moves nothing past a `pmevent`,
//! which only a profiler sees, and which takes one issue slot.

use crate::lane::{Alu, Block, Body, Instruction, Opcode, Statement, Ty};

/// Less arithmetic than this is not worth the slot.
const LEAST_OVERLAPPED: usize = 16;

pub(super) fn pin_waits(body: &mut Body) {
    in_block(&mut body.code);
}

fn in_block(block: &mut Block) {
    let (mut at, mut overlapped) = (0, 0);
    while let Some(statement) = block.0.get_mut(at) {
        statement.blocks_mut().for_each(in_block);
        match statement.instruction().map(|it| (it, it.opcode)) {
            Some((wait, Opcode::WgmmaWait)) if overlapped >= LEAST_OVERLAPPED => {
                let operands = Default::default();
                let pin = Instruction { opcode: Opcode::MonitorEvent, operands, ..wait.clone() };
                block.0.insert(at, Statement::Instruction(pin));
                overlapped = 0;
            }
            None | Some((_, Opcode::WgmmaWait | Opcode::WgmmaCommit)) => overlapped = 0,
            Some((_, Opcode::Alu(op, Ty::F32))) if op != Alu::Mov => overlapped += 1,
            _ => {}
        }
        at += 1;
    }
}
