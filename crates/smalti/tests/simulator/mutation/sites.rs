//! Finds the synchronisation in smalti's PTX, and names it by the source that it came from.

use super::changes::synchronizes;
use crate::ptx::{Instruction, in_repository};
use std::fmt;

/// It is the same in every configuration of a kernel.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    /// The line and column in the source.
    position: (usize, usize),
    /// That line.
    pub source: String,
    pub opcode: String,
    /// Which of that source's instructions with that opcode, from 1.
    pub ordinal: usize,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Site { position: (line, _), source, opcode, ordinal } = self;
        write!(f, "{opcode} #{ordinal} of line {line}, `{source}`")
    }
}

/// Each site, with the indices of its lines in the PTX. The inits of an array of barriers are one
/// site, so that a longer row doesn't raise the score.
pub fn sites(ptx: &str) -> Vec<(Site, Vec<usize>)> {
    let (mut files, mut position, mut source) = (Vec::new(), (0, 0), String::new());
    let mut sites: Vec<(Site, Vec<usize>)> = Vec::new();
    let mut row = None;
    for (index, line) in ptx.lines().enumerate() {
        let Some(instruction) = Instruction::on(line).next() else { continue };
        let Instruction { opcode, operands, .. } = instruction;
        if opcode == ".file" {
            let name = operands.split('"').nth(1).unwrap();
            files.push(std::fs::read_to_string(in_repository(name)).unwrap());
        } else if opcode == ".loc" {
            let numbers: Vec<usize> = operands.split(' ').map(|it| it.parse().unwrap()).collect();
            position = (numbers[1], numbers[2]);
            let line = files[numbers[0] - 1].lines().nth(position.0 - 1).unwrap();
            source = line.trim().into();
        } else if synchronizes(&instruction) {
            let init = opcode.starts_with("mbarrier.init").then(|| (position, instruction.count()));
            if init.is_some() && init == row {
                sites.last_mut().unwrap().1.push(index);
                continue;
            }
            row = init;
            let is_alike = |site: &Site| site.position == position && site.opcode == opcode;
            let ordinal = 1 + sites.iter().filter(|(site, _)| is_alike(site)).count();
            let site = Site { position, source: source.clone(), opcode: opcode.into(), ordinal };
            sites.push((site, vec![index]));
        }
    }
    sites
}
