//! Lets registers share rows, so that a warp's state stays in the host's cache.
//!
//! A register may share only if every path writes it before reading it. The others last for the
//! whole kernel and start poisoned.

use crate::lanes::Reg;
use crate::program::{Op, Program, TensorOp};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A register whose life crosses more labels than this isn't worth the search.
const LABELS_TO_SEARCH: usize = 256;

#[derive(Clone, Copy, Default)]
struct Life {
    /// Its first and last instructions.
    span: Option<(u32, u32)>,
    lasting: bool,
    /// An asynchronous instruction uses it after the instruction itself has passed.
    watched: bool,
}

fn lives(program: &Program, count: usize) -> Vec<Life> {
    let mut lives = vec![Life::default(); count];
    for (reg, _) in &program.specials {
        lives[reg.index()] = Life { span: Some((0, 0)), lasting: true, watched: false };
    }
    for (pc, instr) in (0..).zip(&program.code) {
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        let guard = instr.guard.map(|guard| guard.0);
        let reads = sources.iter().chain(&guard).map(|reg| (reg, false));
        for (reg, defines) in reads.chain(results.iter().map(|reg| (reg, guard.is_none()))) {
            if !reg.is_constant() {
                let life = &mut lives[reg.index()];
                life.lasting |= life.span.is_none() && !defines;
                life.span = Some((life.span.map_or(pc, |span| span.0), pc));
            }
        }
        let in_flight = match instr.op {
            Op::Wgmma(product) => {
                &sources[..results.len() + if product.a_in_registers { 4 } else { 0 }]
            }
            Op::Tensor(TensorOp::Load(_)) => results,
            _ => &[],
        };
        for reg in in_flight.iter().filter(|reg| !reg.is_constant()) {
            (lives[reg.index()].watched, lives[reg.index()].lasting) = (true, true);
        }
    }
    watch_copies(program, &mut lives);
    lives
}

/// A copy of an accumulator can be in flight too.
fn watch_copies(program: &Program, lives: &mut [Life]) {
    let mut copies: FxHashMap<Reg, Vec<Reg>> = FxHashMap::default();
    let mut pending = Vec::new();
    for instr in &program.code {
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        match instr.op {
            Op::Move => sources
                .iter()
                .zip(results)
                .for_each(|(from, to)| copies.entry(*from).or_default().push(*to)),
            Op::Wgmma(_) => pending.extend_from_slice(results),
            _ => {}
        }
    }
    while let Some(reg) = pending.pop() {
        (lives[reg.index()].watched, lives[reg.index()].lasting) = (true, true);
        pending.extend(copies.remove(&reg).unwrap_or_default());
    }
}

/// For each label: the first and last instructions that jump to it.
fn jumps(program: &Program) -> BTreeMap<u32, (u32, u32)> {
    let mut jumps = BTreeMap::new();
    for (pc, instr) in (0..).zip(&program.code) {
        let targets = match &instr.op {
            Op::Branch(target) => std::slice::from_ref(target),
            Op::BranchTable(targets) => targets,
            _ => continue,
        };
        for &target in targets {
            jumps.entry(target).or_insert((pc, pc)).1 = pc;
        }
    }
    jumps
}

/// Stretches a span over the loops that re-enter it. None if a jump can skip its first instruction.
fn close(jumps: &BTreeMap<u32, (u32, u32)>, (start, mut end): (u32, u32)) -> Option<u32> {
    for (searched, (&label, &(first, last))) in jumps.range(start + 1..).enumerate() {
        if label > end {
            break;
        }
        if first < start || searched == LABELS_TO_SEARCH {
            return None;
        }
        end = end.max(last);
    }
    Some(end)
}

pub fn allocate(program: &mut Program, is_predicate: &[bool]) {
    let (lives, jumps) = (lives(program, is_predicate.len()), jumps(program));
    let mut rows = vec![0; lives.len()];
    let mut count = 0;
    // Sorts a life's start before the ends at the same instruction, so results get fresh rows.
    let mut changes = Vec::new();
    for (index, life) in lives.iter().enumerate() {
        let Some(span) = life.span else { continue };
        match close(&jumps, span).filter(|_| !life.lasting) {
            Some(end) => changes.extend([(span.0, false, index), (end, true, index)]),
            None => (rows[index], count) = (count, count + 1),
        }
    }
    program.lasting_rows = count;

    // A predicate keeps all its lanes in one word, so it can't share with a value.
    let mut free = [Vec::new(), Vec::new()];
    changes.sort_unstable();
    for (_, ends, index) in changes {
        let free = &mut free[usize::from(is_predicate[index])];
        if ends {
            free.push(rows[index]);
        } else {
            rows[index] = free.pop().unwrap_or(count);
            count = count.max(rows[index] + 1);
        }
    }
    program.rows = count;

    for instr in &mut program.code {
        let operands = &program.operands[instr.start as usize..][..instr.operands.into()];
        instr.watched = !matches!(instr.op, Op::Wgmma(_))
            && operands.iter().any(|reg| !reg.is_constant() && lives[reg.index()].watched);
    }
    let guards = program.code.iter_mut().filter_map(|instr| Some(&mut instr.guard.as_mut()?.0));
    let specials = program.specials.iter_mut().map(|special| &mut special.0);
    for reg in program.operands.iter_mut().chain(guards).chain(specials) {
        if !reg.is_constant() {
            *reg = Reg::variable(rows[reg.index()]);
        }
    }
}
