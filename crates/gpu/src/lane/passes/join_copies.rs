//! Gives both ends of a copy one name, wherever they never hold different values at once.
//!
//! Code that comes from SSA form has a copy for each value that a loop carries, and for each
//! accumulator of each wgmma. A copy of a register that a wgmma is still writing is wrong, or makes
//! ptxas serialise the wgmmas, so these must go:
//!
//! ```text
//! loop {                           loop {
//!   mov   %sum, %carried
//!   wgmma %sum, ...                  wgmma %carried, ...
//!   mov   %carried, %sum
//! }                                }
//! ```
//!
//! Registers that copies connect form a *web*. Two of them interfere if one is live where the other is
//! assigned, unless by a copy of it. Only registers of one web can be joined, so only they are compared.

use crate::lane::{Alu, Block, Body, Class, Instruction, Opcode, Operand, Reg, Statement};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub(super) fn join_copies(body: &mut Body) {
    // A wgmma reads its registers of `a` until some later wait, so those keep their own names.
    let products = body.code.instructions().filter(|it| matches!(it.opcode, Opcode::Wgmma(_)));
    let factors: FxHashSet<_> = (products.flat_map(|it| &it.operands))
        .filter_map(|&it| match it {
            Operand::Reg(reg) if reg.class == Class::B32 => Some(reg),
            _ => None,
        })
        .collect();
    let mut copies: Vec<_> = body.code.instructions().filter_map(copy).collect();
    copies.retain(|(target, source)| !factors.contains(target) && !factors.contains(source));
    let webs = Webs::of(&copies, body.registers);
    let mut liveness = Liveness { webs: &webs, edges: FxHashSet::default() };
    liveness.block(&body.code, &mut Set::empty(webs.members.len()), true);

    let mut neighbours = vec![Vec::new(); webs.members.len()];
    for (first, second) in liveness.edges {
        neighbours[first].push(second);
        neighbours[second].push(first);
    }
    let mut joined = Partition::new(webs.members.len());
    // Backwards, so that an accumulator's own chain is joined before the value that starts it.
    for &(target, source) in copies.iter().rev() {
        let [mut few, mut many] =
            [target, source].map(|reg| joined.root(webs.index(reg).expect("it is in a copy")));
        if neighbours[few].len() > neighbours[many].len() {
            (few, many) = (many, few);
        }
        if few != many && neighbours[few].iter().all(|&other| joined.root(other) != many) {
            joined.0[few] = many;
            let moved = std::mem::take(&mut neighbours[few]);
            neighbours[many].extend(moved);
        }
    }
    let names: Vec<_> = (0..webs.members.len()).map(|it| webs.members[joined.root(it)]).collect();
    rename(&mut body.code, &|reg| *reg = webs.index(*reg).map_or(*reg, |index| names[index]));
}

/// The target and the source.
fn copy(instruction: &Instruction) -> Option<(Reg, Reg)> {
    match (instruction.opcode, &instruction.operands[..], instruction.guard) {
        (Opcode::Alu(Alu::Mov, _), &[Operand::Reg(source)], None) => {
            Some((instruction.results[0], source))
        }
        _ => None,
    }
}

fn rename(block: &mut Block, new_name: &impl Fn(&mut Reg)) {
    block.0.retain_mut(|statement| {
        statement.blocks_mut().for_each(|inner| rename(inner, new_name));
        match statement {
            Statement::Instruction(instruction) => {
                instruction.results.iter_mut().for_each(new_name);
                instruction.guard.iter_mut().for_each(|guard| new_name(&mut guard.0));
                for operand in &mut instruction.operands {
                    if let Operand::Reg(reg) = operand {
                        new_name(reg);
                    }
                }
                return copy(instruction).is_none_or(|(target, source)| target != source);
            }
            Statement::If { condition, .. } | Statement::Loop { again: condition, .. } => {
                new_name(&mut condition.predicate)
            }
        }
        true
    });
}

/// Disjoint sets. Each item holds its parent.
struct Partition(Vec<usize>);

impl Partition {
    fn new(count: usize) -> Partition {
        Partition((0..count).collect())
    }

    fn root(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }
}

struct Webs {
    /// The registers that are in copies, with each web's together.
    members: Vec<Reg>,
    /// The web of each member, as a range of `members`.
    ranges: Vec<Range<usize>>,
    /// Each register's place in `members`, by class and number.
    indices: [Vec<Option<u32>>; Class::ALL.len()],
}

impl Webs {
    fn of(copies: &[(Reg, Reg)], counts: [u32; Class::ALL.len()]) -> Webs {
        let mut webs = counts.map(|count| Partition::new(count as usize));
        for &(target, source) in copies {
            let web = &mut webs[target.class as usize];
            let [from, to] = [target, source].map(|reg| web.root(reg.number as usize));
            web.0[from] = to;
        }
        let keyed =
            |reg: Reg| ((reg.class, webs[reg.class as usize].root(reg.number as usize)), reg);
        let mut sorted: Vec<_> = copies.iter().flat_map(|it| [it.0, it.1]).map(keyed).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let (mut ranges, mut indices) =
            (Vec::new(), counts.map(|count| vec![None; count as usize]));
        for web in sorted.chunk_by(|first, second| first.0 == second.0) {
            let range = ranges.len()..ranges.len() + web.len();
            for (_, reg) in web {
                indices[reg.class as usize][reg.number as usize] = Some(ranges.len() as u32);
                ranges.push(range.clone());
            }
        }
        Webs { members: sorted.into_iter().map(|it| it.1).collect(), ranges, indices }
    }

    fn index(&self, reg: Reg) -> Option<usize> {
        self.indices[reg.class as usize][reg.number as usize].map(|index| index as usize)
    }
}

/// Of members of webs.
#[derive(Clone)]
struct Set(Vec<u64>);

impl Set {
    fn empty(size: usize) -> Set {
        Set(vec![0; size.div_ceil(64)])
    }

    fn put(&mut self, index: usize, is_in: bool) {
        let word = &mut self.0[index / 64];
        *word = *word & !(1 << (index % 64)) | u64::from(is_in) << (index % 64);
    }

    fn add_all(&mut self, other: &Set) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }

    fn within(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let of_word = |at: usize| {
            let rests = std::iter::successors(Some(self.0[at]), |it| Some(it & it.wrapping_sub(1)));
            rests.take_while(|&it| it != 0).map(move |it| 64 * at + it.trailing_zeros() as usize)
        };
        (range.start / 64..range.end.div_ceil(64))
            .flat_map(of_word)
            .filter(move |it| range.contains(it))
    }
}

struct Liveness<'a> {
    webs: &'a Webs,
    edges: FxHashSet<(usize, usize)>,
}

impl Liveness<'_> {
    /// Turns what is live after the block into what is live before it. Edges are noted only if `live`
    /// `is_complete`.
    fn block(&mut self, block: &Block, live: &mut Set, is_complete: bool) {
        for statement in block.0.iter().rev() {
            match statement {
                Statement::Instruction(it) => self.instruction(it, live, is_complete),
                Statement::If { condition, then, otherwise } => {
                    let mut other = live.clone();
                    self.block(then, live, is_complete);
                    self.block(otherwise, &mut other, is_complete);
                    live.add_all(&other);
                    self.read(condition.predicate, live);
                }
                Statement::Loop { body, again, .. } => {
                    self.read(again.predicate, live);
                    if is_complete {
                        let mut next_round = live.clone();
                        self.block(body, &mut next_round, false);
                        live.add_all(&next_round);
                    }
                    self.block(body, live, is_complete);
                }
            }
        }
    }

    fn read(&self, reg: Reg, live: &mut Set) {
        self.webs.index(reg).into_iter().for_each(|index| live.put(index, true));
    }

    fn instruction(&mut self, instruction: &Instruction, live: &mut Set, is_complete: bool) {
        let webs = self.webs;
        let results = instruction.results.iter().filter_map(|&reg| webs.index(reg));
        if is_complete {
            let mut others = Vec::new();
            // Inline PTX may write a result before it has read every operand, and a wgmma reads late.
            if matches!(instruction.opcode, Opcode::Inline(_) | Opcode::Wgmma(_)) {
                others.extend(instruction.inputs().filter_map(|reg| webs.index(reg)));
            }
            let kept: Vec<_> = others.into_iter().chain(results.clone()).collect();
            let mut during = std::borrow::Cow::Borrowed(&*live);
            if kept.len() > 1 {
                kept.into_iter().for_each(|index| during.to_mut().put(index, true));
            }
            let source = copy(instruction).and_then(|(_, source)| webs.index(source));
            for result in results.clone() {
                let rivals = during.within(webs.ranges[result].clone());
                let rivals = rivals.filter(|&it| it != result && Some(it) != source);
                self.edges.extend(rivals.map(|it| (it.min(result), it.max(result))));
            }
        }
        if instruction.guard.is_none() {
            results.for_each(|index| live.put(index, false));
        }
        instruction.inputs().for_each(|reg| self.read(reg, live));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lane::{Builder, Comparison, Ty};

    /// A loop carries two words, and `step` gives their next values. All is kept alive.
    fn copies_left(step: fn(&mut Builder, [Reg; 2]) -> [Operand; 2]) -> usize {
        let mut code = Builder::default();
        let carried = [1, 2].map(|start: u32| {
            let reg = code.new_reg(Class::B32);
            code.assign(reg, start.into());
            reg
        });
        code.repeat(|code| {
            let next = step(code, carried).map(|value| {
                let reg = code.new_reg(Class::B32);
                code.assign(reg, value);
                reg
            });
            let again = code.compare(Comparison::Ne, Ty::U32, next[0].into(), 9.into());
            carried.into_iter().zip(next).for_each(|(reg, value)| code.assign(reg, value.into()));
            again
        });
        code.emit(Opcode::BarSync, &[], &carried.map(Operand::Reg));
        let mut body = code.finish();
        join_copies(&mut body);
        body.code.instructions().filter_map(copy).count()
    }

    #[test]
    fn an_update_in_place_needs_no_copy() {
        assert_eq!(copies_left(|code, words| words.map(|it| code.add(it.into(), 3.into()))), 0);
    }

    #[test]
    fn a_value_that_is_still_needed_keeps_its_own_register() {
        let left = copies_left(|code, [x, y]| {
            [code.add(x.into(), 3.into()), code.add(x.into(), y.into())]
        });
        assert_eq!(left, 1);
        assert_eq!(copies_left(|_, [x, y]| [y.into(), x.into()]), 3);
    }
}
