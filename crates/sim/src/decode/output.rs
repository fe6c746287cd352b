//! The program being made: its instructions, rows, constants and labels.

use super::globals::Globals;
use super::{allocate, discards, factors, pointers, stored_loads, sums};
use crate::lanes::{Reg, Row};
use crate::program::Pc;
use crate::program::{Instr, Op, Program, Roots, Site, Special, root};
use crate::ptx::Note;
use crate::ptx::Ty;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub type Rows = SmallVec<[Reg; 4]>;

#[derive(Default)]
pub struct Output {
    pub program: Program,
    /// Where each label is.
    labels: Vec<u32>,
    /// For each row before allocation: its width, which is 1 for a predicate, and the roots that it names.
    rows: Vec<(u8, Roots)>,
    constants: FxHashMap<u32, Reg>,
    specials: FxHashMap<Special, Reg>,
}

impl Output {
    pub fn push(
        &mut self,
        op: Op,
        guard: Option<(Reg, u32)>,
        [results, sources]: [&[Reg]; 2],
        site: Site,
    ) {
        let program = &mut self.program;
        program.code.push(Instr {
            op,
            guard,
            start: program.operands.len() as u32,
            results: results.len() as u16,
            operands: (results.len() + sources.len()) as u16,
            watched: false,
        });
        program.operands.extend(results.iter().chain(sources));
        let bits = |reg: &Reg| if reg.is_constant() { 32 } else { self.rows[reg.index()].0 };
        program.operand_bits.extend(results.iter().chain(sources).map(bits));
        program.sites.push(site);
    }

    pub fn next_pc(&self) -> Pc {
        self.program.code.len() as Pc
    }

    /// Applies a comment to the instructions from `first` on.
    pub fn note_from(&mut self, first: Pc, note: Note) {
        let pcs = first..self.next_pc();
        match note {
            Note::Retries => self.program.retrying.extend(pcs),
            Note::Picks => self.program.picking.extend(pcs),
            Note::Reason(text) => self.program.reasons.extend(pcs.map(|pc| (pc, text.into()))),
        }
    }

    /// Tells the pointer analysis that a row comes from a root.
    pub fn set_root(&mut self, reg: Reg, index: usize) {
        self.rows[reg.index()].1 = root(index);
    }

    pub fn constant(&mut self, value: u32) -> Reg {
        let constants = &mut self.program.constants;
        *self.constants.entry(value).or_insert_with(|| {
            constants.push(Row::splat(value));
            Reg::constant(constants.len() - 1)
        })
    }

    pub fn constant64(&mut self, value: u64) -> [Reg; 2] {
        [self.constant(value as u32), self.constant((value >> 32) as u32)]
    }

    pub fn temporary(&mut self, ty: Ty) -> Rows {
        let first = self.rows.len();
        self.rows.resize(first + ty.rows(), (ty.bits().min(32) as u8, 0));
        (first..self.rows.len()).map(Reg::variable).collect()
    }

    pub fn special(&mut self, special: Special) -> Reg {
        if let Some(&reg) = self.specials.get(&special) {
            return reg;
        }
        let reg =
            self.temporary(if special == Special::IsExplicitCluster { Ty::Pred } else { Ty::B32 })
                [0];
        self.specials.insert(special, reg);
        reg
    }

    pub fn new_label(&mut self) -> u32 {
        self.labels.push(0);
        self.labels.len() as u32 - 1
    }

    pub fn place(&mut self, label: u32) {
        self.labels[label as usize] = self.program.code.len() as u32;
    }

    fn resolve_labels(&mut self) {
        for instr in &mut self.program.code {
            let targets = match &mut instr.op {
                Op::Branch(target) => std::slice::from_mut(target),
                Op::BranchTable(targets) => targets,
                _ => continue,
            };
            targets.iter_mut().for_each(|target| *target = self.labels[*target as usize]);
        }
    }

    /// Runs the analyses, and lets registers share rows.
    pub fn finish(mut self, globals: &Globals) -> Program {
        self.resolve_labels();

        let mut program = self.program;
        program.specials = self.specials.iter().map(|(&special, &reg)| (reg, special)).collect();
        let in_memory = globals.pointed_at(program.params.len());
        let roots = self.rows.iter().map(|row| row.1).collect();
        (program.uses, program.address_roots) = pointers::analyse(&program, roots, in_memory);
        program.checked_at_store = discards::find(&program, self.rows.len());
        program.stored_tensor_loads = stored_loads::find(&program);
        program.factor_reads = factors::find(&program);
        program.rounded_sums = sums::find(&program);
        allocate::allocate(
            &mut program,
            &self.rows.iter().map(|row| row.0 == 1).collect::<Vec<_>>(),
        );
        program
    }
}
