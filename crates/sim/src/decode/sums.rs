//! Finds the stores of a sum that several lanes hold, each with its own rounding.
//!
//! After `s = x + shfl.bfly(x, 16)`, lanes 0 and 16 hold the same bits, and Triton has both store
//! them to one address. But if `x = a * b`, LLVM makes that `s = fma(a, b, shfl.bfly(x, 16))`. Each
//! lane then rounds the other's product and not its own. Either sum is right, so either store may win.
//!
//! The two can be far apart if the terms cancel, so this goes by the code and not by the values.

use crate::lanes::Reg;
use crate::program::{Instr, Op, Pc, Program, Space};
use rustc_hash::{FxHashMap, FxHashSet};

/// All the bits of a lane's index.
const EVERY_BIT: u8 = 31;
const FLOATS: [&str; 6] = ["f16", "f16x2", "bf16", "bf16x2", "f32", "f64"];

#[derive(Clone, Copy)]
struct Value {
    id: usize,
    made_by: Maker,
    /// Lanes whose indices differ only in these bits hold it alike, but for rounding.
    shared_across: u8,
    /// Whether there is such rounding.
    is_fused: bool,
    /// Whether it was widened from 16 bits, so that narrowing it loses nothing.
    is_widened: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Maker {
    /// Of two values, with the lower id first, and in which of `FLOATS`.
    Product([usize; 2], Option<usize>),
    /// A copy of the value `of`, from the lane that is `distance` away.
    Butterfly {
        of: usize,
        distance: u8,
    },
    Constant(u32),
    Other,
}

/// The values of one basic block.
#[derive(Default)]
struct Values {
    all: Vec<Value>,
    held: FxHashMap<Reg, Value>,
}

/// Each such store, and the bits in which the indices of lanes with one sum may differ.
/// Registers must not share rows yet.
pub fn find(program: &Program) -> FxHashMap<Pc, u8> {
    let mut stores = FxHashMap::default();
    if program.code.iter().all(|instr| program.butterfly_distance(instr).is_none()) {
        return stores;
    }
    let targets: FxHashSet<Pc> =
        program.code.iter().flat_map(|instr| instr.targets()).copied().collect();
    let mut values = Values::default();
    for (pc, instr) in (0..).zip(&program.code) {
        if targets.contains(&pc) || !instr.targets().is_empty() {
            values = Values::default();
        }
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        let sources: Vec<Value> = sources.iter().map(|&reg| values.read(program, reg)).collect();
        if let Op::Store(_) = instr.op
            && let (bits @ 1.., true) = sharing(&sources[2..])
        {
            stores.insert(pc, bits);
        }
        let opcode = &program.sites[pc as usize].opcode;
        for (row, &reg) in results.iter().enumerate() {
            let value = values.result(program, instr, opcode, &sources, row);
            values.held.insert(reg, value);
        }
    }
    stores
}

/// `shared_across` and `is_fused` of whatever each lane computes from `sources`.
fn sharing(sources: &[Value]) -> (u8, bool) {
    let bits = sources.iter().fold(EVERY_BIT, |bits, it| bits & it.shared_across);
    (bits, sources.iter().any(|it| it.is_fused))
}

impl Values {
    fn add(&mut self, made_by: Maker, (shared_across, is_fused): (u8, bool)) -> Value {
        let value =
            Value { id: self.all.len(), made_by, shared_across, is_fused, is_widened: false };
        self.all.push(value);
        value
    }

    fn read(&mut self, program: &Program, reg: Reg) -> Value {
        if !self.held.contains_key(&reg) {
            let value = match reg.is_constant() {
                true => self.constant(program.constants[reg.index()][0]),
                false => self.add(Maker::Other, (0, false)),
            };
            self.held.insert(reg, value);
        }
        self.held[&reg]
    }

    fn constant(&mut self, value: u32) -> Value {
        self.add(Maker::Constant(value), (EVERY_BIT, false))
    }

    /// A shuffle moves 32 bits, so LLVM widens or splits other values with these, and back again.
    fn repacked(&mut self, opcode: &str, sources: &[Value], row: usize) -> Option<Value> {
        let is = |index: usize, value| sources[index].made_by == Maker::Constant(value);
        Some(match (opcode, sources.len(), row) {
            ("cvt.u32.u16", _, 0) => Value { is_widened: true, ..sources[0] },
            ("cvt.u16.u32", _, 0) if sources[0].is_widened => sources[0],
            ("cvt.u32.u64" | "cvt.u64.u32", _, 0) => sources[0],
            ("cvt.u64.u32", _, 1) => self.constant(0),
            ("shl.b64", 3, 0) if is(2, 32) => self.constant(0),
            ("shl.b64", 3, 1) if is(2, 32) => sources[0],
            ("or.b64", 4, _) if is(row, 0) => sources[row + 2],
            ("or.b64", 4, _) if is(row + 2, 0) => sources[row],
            _ => return None,
        })
    }

    /// What `instr` leaves in its result `row`.
    fn result(
        &mut self,
        program: &Program,
        instr: &Instr,
        opcode: &str,
        sources: &[Value],
        row: usize,
    ) -> Value {
        let (made_by, shared) = match (&instr.op, program.butterfly_distance(instr)) {
            _ if instr.guard.is_some() => (Maker::Other, (0, false)),
            (Op::Move, _) => return sources[row],
            (Op::Compute(_), _) if let Some(value) = self.repacked(opcode, sources, row) => {
                return value;
            }
            (Op::Load(it), _) if it.space == Space::Param => (Maker::Other, sharing(sources)),
            (Op::Compute(_), _) => self.arithmetic(opcode, sources, row, instr.results.into()),
            (_, Some(distance)) if row == 0 => {
                let Value { id: of, is_widened, .. } = sources[0];
                let copy = self.add(Maker::Butterfly { of, distance }, sharing(&sources[..1]));
                return Value { is_widened, ..copy };
            }
            _ => (Maker::Other, (0, false)),
        };
        self.add(made_by, shared)
    }

    /// Each operand has `rows` rows, which is two for 64 bits.
    fn arithmetic(
        &self,
        opcode: &str,
        sources: &[Value],
        row: usize,
        rows: usize,
    ) -> (Maker, (u8, bool)) {
        let operands = |row| sources.iter().skip(row).step_by(rows).copied().collect::<Vec<_>>();
        let ty = FLOATS.iter().position(|&ty| opcode.rsplit('.').next() == Some(ty));
        let is_clamped = opcode.split('.').any(|part| matches!(part, "sat" | "relu" | "oob"));
        let name = opcode.split('.').next().filter(|_| ty.is_some() && !is_clamped);
        let product = |a: Value, b: Value| Maker::Product([a.id.min(b.id), a.id.max(b.id)], ty);
        if let (Some("mul"), &[a, b]) = (name, &operands(row)[..]) {
            return (product(a, b), sharing(sources));
        }
        let partner = |value: Value| match value.made_by {
            Maker::Butterfly { of, distance } if distance.is_power_of_two() => {
                Some((self.all[of], distance))
            }
            _ => None,
        };
        let step_in = |row| match (name, &operands(row)[..]) {
            (Some("add"), &[a, b]) => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(own, other)| partner(other).filter(|(term, _)| term.id == own.id)),
            (Some("fma"), &[a, b, other]) => {
                partner(other).filter(|(term, _)| term.made_by == product(a, b))
            }
            _ => None,
        };
        let step = step_in(row).filter(|&(_, distance)| {
            (0..rows).all(|row| step_in(row).is_some_and(|other| other.1 == distance))
        });
        let shared = step.map_or(sharing(sources), |(term, distance)| {
            (term.shared_across | distance, term.is_fused || name == Some("fma"))
        });
        (Maker::Other, shared)
    }
}
