//! Branches that only choose how to compute a value, as those of libdevice's `log` do.
//!
//! Like `selp`, such a branch may be decided by an undefined value. What either side writes is then
//! undefined where the two meet again.

use super::state::Follower;
use crate::lanes::{self, Mask, Reg};
use crate::machine::step::At;
use crate::marks::Mark;
use crate::program::{Op, Ordering, Pc, Program, Space};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The most instructions between a branch and the meeting of its sides.
const LONGEST: usize = 512;

struct Detour {
    end: Pc,
    written: Vec<Reg>,
}

/// Some lanes that an undefined value has sent one way or the other.
struct Unsure {
    warp: usize,
    lanes: Mask,
    branch: Pc,
    mark: Mark,
}

#[derive(Default)]
pub struct Detours {
    /// By branch.
    known: FxHashMap<Pc, Option<Detour>>,
    unsure: Vec<Unsure>,
}

fn only_computes(op: &Op) -> bool {
    match op {
        Op::Compute(_) | Op::Move | Op::Nop | Op::Branch(_) => true,
        // `sin` reduces a large argument by a table, in scratch memory.
        Op::Load(it) => it.ordering == Ordering::WEAK,
        Op::Store(it) => it.space == Space::Local,
        _ => false,
    }
}

/// What can run after `branch` and before `end`, nearest first, and whether all of that only computes.
fn explore(program: &Program, branch: Pc, end: Option<Pc>) -> (Vec<Pc>, bool) {
    let (mut order, mut seen, mut is_pure) = (vec![branch], BTreeSet::from([branch]), true);
    let mut next = 0;
    while let Some(&pc) = order.get(next) {
        next += 1;
        let instr = program.code.get(pc as usize).filter(|it| only_computes(&it.op));
        let Some(instr) = instr.filter(|_| next <= LONGEST) else {
            is_pure = false;
            continue;
        };
        let falls_through = instr.guard.is_some() || instr.targets().is_empty();
        let successors = instr.targets().iter().copied().chain(falls_through.then_some(pc + 1));
        order.extend(successors.filter(|&it| Some(it) != end && seen.insert(it)));
    }
    (order, is_pure)
}

fn find(program: &Program, branch: Pc) -> Option<Detour> {
    let code = |&pc: &Pc| program.code.get(pc as usize);
    let (ahead, _) = explore(program, branch, None);
    let mut labels = ahead.iter().filter_map(code).flat_map(|instr| instr.targets());
    labels.find_map(|&end| {
        let (inside, is_pure) = explore(program, branch, Some(end));
        let written = inside.iter().filter_map(code);
        let written = written.flat_map(|it| &program.operands_of(it)[..it.results.into()]);
        let written = written.copied().filter(|reg| !reg.is_constant());
        (is_pure && end != branch).then(|| Detour { end, written: written.collect() })
    })
}

impl Follower<'_> {
    /// For a branch that `mark` decides in these lanes. Says whether it only chooses how to compute.
    pub(super) fn start_detour(&mut self, at: At, mark: Mark) -> bool {
        let (setup, Detours { known, unsure }) = (self.cx.setup, &mut self.detours);
        let is_detour = setup.undefined.is_some_and(|it| it.trusts_registers)
            && known.entry(at.pc).or_insert_with(|| find(setup.program, at.pc)).is_some();
        if is_detour {
            unsure.push(Unsure { warp: at.warp, lanes: at.lanes, branch: at.pc, mark });
        }
        is_detour
    }

    /// Before any instruction.
    pub(super) fn end_detours(&mut self, at: At) {
        let Detours { known, unsure } = &mut self.detours;
        unsure.retain_mut(|it| {
            let ends_here = |detour: &&Detour| (it.warp, detour.end) == (at.warp, at.pc);
            if let Some(detour) = known[&it.branch].as_ref().filter(ends_here) {
                for lane in lanes::each(it.lanes & at.lanes) {
                    for reg in &detour.written {
                        self.registers[at.warp][reg.index()][lane] = [it.mark.computed(); 4];
                    }
                }
                it.lanes &= !at.lanes;
            }
            it.lanes != 0
        });
    }
}
