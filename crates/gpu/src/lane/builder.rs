//! Makes lane IR.

use super::Remark;
use super::{
    Alu, Block, Body, Class, Comparison, Condition, Instruction, Location, LoopKind, Memory,
    Opcode, Operand, Reg, Rounding, Statement, Symbol, Ty,
};
use indexmap::IndexMap;
use indexmap::map::Entry;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use smalti_diag::Span;
use smalti_layout::Linear;

type Expression = (Opcode, SmallVec<[Operand; 3]>);

/// Appends instructions, and computes each pure expression once.
///
/// An expression is reused by its operands' *names*, so a register that changes may be an operand
/// of [`Builder::pure`] only within a scope that ends before the change.
#[derive(Default)]
pub struct Builder {
    /// Its code is the innermost open block.
    body: Body,
    location: Location,
    /// Oldest first.
    computed: IndexMap<Expression, Reg, FxBuildHasher>,
    /// How many loops are open.
    depth: u8,
    /// As [`Builder::depth_of`], by class and number.
    depths: [Vec<u8>; Class::ALL.len()],
}

/// A point after which expressions are forgotten again.
#[must_use]
pub struct Scope(usize);

/// What a block that is being filled will be returned to.
#[must_use]
pub struct OpenBlock(Block, Scope);

/// Statements.
impl Builder {
    pub fn finish(self) -> Body {
        self.body
    }

    /// Attributes what follows to a line of the user's source.
    pub fn locate(&mut self, span: &Span) {
        let files = &mut self.body.files;
        let file = files.iter().position(|name| name == span.file()).unwrap_or_else(|| {
            files.push(span.file().to_owned());
            files.len() - 1
        });
        self.location = Location { file: file as u32, line: span.line(), column: span.column() };
    }

    pub fn new_reg(&mut self, class: Class) -> Reg {
        self.depths[class as usize].push(self.depth);
        let count = &mut self.body.registers[class as usize];
        *count += 1;
        Reg { class, number: *count - 1 }
    }

    /// Appends an instruction that runs only where `guard` holds.
    pub fn emit_if(
        &mut self,
        guard: Option<Reg>,
        opcode: Opcode,
        results: &[Reg],
        operands: &[Operand],
    ) {
        self.push(guard.map(|guard| (guard, true)), opcode, results, operands);
    }

    pub fn emit(&mut self, opcode: Opcode, results: &[Reg], operands: &[Operand]) {
        self.push(None, opcode, results, operands);
    }

    pub fn assign(&mut self, target: Reg, value: Operand) {
        self.emit(Opcode::Alu(Alu::Mov, target.class.bits()), &[target], &[value]);
    }

    /// Says that a copy is needed only if something else reads or writes what it is a copy of.
    pub fn may_share(&mut self, copy: Reg) {
        self.body.needless_copies.push(copy);
    }

    pub fn inline(
        &mut self,
        template: &str,
        version: Option<(u32, u32)>,
        results: &[Reg],
        operands: &[Operand],
    ) {
        self.body.version = self.body.version.max(version.unwrap_or_default());
        self.body.templates.push(template.to_owned());
        self.emit(Opcode::Inline(self.body.templates.len() as u32 - 1), results, operands);
    }

    /// The generic address of a constant string.
    pub fn text(&mut self, text: &str) -> Operand {
        let texts = &mut self.body.texts;
        let index = texts.iter().position(|known| known == text).unwrap_or_else(|| {
            texts.push(text.to_owned());
            texts.len() - 1
        });
        let address = self.in_reg(Class::B64, Operand::Symbol(Symbol::Text(index)));
        self.pure(Opcode::Cvta(Memory::Global), Class::B64, &[address.into()]).into()
    }

    /// As [`Builder::promise`] of a fault, unless the same one already stands here.
    pub fn promise_once(
        &mut self,
        guard: Option<Reg>,
        x: Reg,
        limit: u32,
        message: impl FnOnce() -> String,
    ) {
        let operands = [x.into(), limit.into()].into_iter().chain(guard.map(Operand::Reg));
        let key = (Opcode::Promise { message: 0, is_fault: true }, operands.collect());
        if self.computed.insert(key, x).is_none() {
            self.promise(guard, x.into(), limit, &message(), true);
        }
    }

    /// How many registers have been made.
    pub fn register_count(&self) -> u32 {
        self.body.registers.iter().sum()
    }

    /// A comment: `x` is below `limit` where `guard` holds. With no message, the simulator has its own.
    pub fn promise(
        &mut self,
        guard: Option<Reg>,
        x: Operand,
        limit: u32,
        message: &str,
        is_fault: bool,
    ) {
        let x = self.in_reg(Class::B32, x).into();
        let opcode = Opcode::Promise { message: self.add_message(message), is_fault };
        self.emit_if(guard, opcode, &[], &[x, limit.into()]);
    }

    pub fn remark(&mut self, guard: Option<Reg>, remark: Remark, registers: &[Operand]) {
        self.emit_if(guard, Opcode::Remark(remark), &[], registers);
    }

    /// The number of a comment's text.
    pub fn add_message(&mut self, message: &str) -> u32 {
        let messages = &mut self.body.messages;
        if messages.last().is_none_or(|last| last != message) {
            messages.push(message.to_owned());
        }
        messages.len() as u32 - 1
    }

    /// The local address of at least `bytes` for a call's arguments.
    pub fn argument_buffer(&mut self, bytes: u32) -> Operand {
        self.body.argument_bytes = self.body.argument_bytes.max(bytes).max(8);
        self.in_reg(Class::B64, Operand::Symbol(Symbol::Arguments)).into()
    }

    fn push(
        &mut self,
        guard: Option<(Reg, bool)>,
        opcode: Opcode,
        results: &[Reg],
        operands: &[Operand],
    ) {
        let (results, operands) = (SmallVec::from_slice(results), SmallVec::from_slice(operands));
        let location = self.location;
        self.body.code.0.push(Statement::Instruction(Instruction {
            guard,
            opcode,
            results,
            operands,
            location,
        }));
    }
}

/// Control flow.
impl Builder {
    /// What follows goes into a new block, up to [`Builder::close_block`].
    pub fn open_block(&mut self) -> OpenBlock {
        OpenBlock(std::mem::take(&mut self.body.code), self.open_scope())
    }

    /// Forgets the block's expressions, since it may not run.
    pub fn close_block(&mut self, OpenBlock(outer, scope): OpenBlock) -> Block {
        self.close_scope(scope);
        std::mem::replace(&mut self.body.code, outer)
    }

    /// That a predicate holds, on which a warp's lanes agree.
    pub fn uniform(&self, predicate: Reg) -> Condition {
        Condition { predicate, holds: true, is_uniform: true, location: self.location }
    }

    pub fn divergent(&self, predicate: Reg) -> Condition {
        Condition { is_uniform: false, ..self.uniform(predicate) }
    }

    pub fn push_if(&mut self, condition: Condition, then: Block, otherwise: Block) {
        self.body.code.0.push(Statement::If { condition, then, otherwise });
    }

    pub fn push_loop(&mut self, kind: LoopKind, body: Block, again: Condition) {
        self.body.code.0.push(Statement::Loop { kind, body, again });
    }

    /// Runs what `fill` makes only in the lanes where `predicate` holds.
    pub fn when(&mut self, predicate: Reg, fill: impl FnOnce(&mut Builder)) {
        let open = self.open_block();
        fill(self);
        let then = self.close_block(open);
        self.push_if(self.divergent(predicate), then, Block::default());
    }

    /// Runs what `fill` makes, and again in the lanes where the predicate that it gives holds.
    pub fn repeat(&mut self, fill: impl FnOnce(&mut Builder) -> Reg) {
        let open = self.open_block();
        let again = fill(self);
        let body = self.close_block(open);
        self.push_loop(LoopKind::Retry, body, self.divergent(again));
    }

    /// Registers that are made from now on change in each round of a new loop.
    pub fn enter_loop(&mut self) {
        self.depth = self.depth.saturating_add(1);
    }

    pub fn leave_loop(&mut self) {
        self.depth = self.depth.saturating_sub(1);
    }

    /// How deep the loop is in which it changes. A sum that takes its terms in this order has the
    /// most to hoist.
    pub fn depth_of(&self, operand: Operand) -> u8 {
        match operand {
            Operand::Reg(reg) => {
                self.depths[reg.class as usize][reg.number as usize].min(self.depth)
            }
            _ => 0,
        }
    }

    pub fn open_scope(&self) -> Scope {
        Scope(self.computed.len())
    }

    /// Forgets what was computed since the scope opened.
    pub fn close_scope(&mut self, scope: Scope) {
        self.computed.truncate(scope.0);
    }
}

/// Expressions.
impl Builder {
    pub fn pure(&mut self, opcode: Opcode, class: Class, operands: &[Operand]) -> Reg {
        let next = Reg { class, number: self.body.registers[class as usize] };
        match self.computed.entry((opcode, SmallVec::from_slice(operands))) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(place) => place.insert(next),
        };
        let result = self.new_reg(class);
        let depth = operands.iter().map(|&it| self.depth_of(it)).max().unwrap_or(0);
        self.depths[class as usize][result.number as usize] = depth;
        self.emit(opcode, &[result], operands);
        result
    }

    pub fn alu(&mut self, op: Alu, ty: Ty, operands: &[Operand]) -> Operand {
        let class = if op == Alu::MulWide { Class::B64 } else { ty.class() };
        self.pure(Opcode::Alu(op, ty), class, operands).into()
    }

    pub fn compare(&mut self, comparison: Comparison, ty: Ty, x: Operand, y: Operand) -> Reg {
        self.pure(Opcode::Setp(comparison, ty), Class::Pred, &[x, y])
    }

    pub fn convert(&mut self, rounding: Rounding, to: Ty, from: Ty, x: Operand) -> Operand {
        let x = self.in_reg(from.class(), x);
        self.pure(Opcode::Cvt { rounding, to, from }, to.class(), &[x.into()]).into()
    }

    /// An integer as an `f32` that is odd if it is inexact, so that rounding it again is as good as
    /// rounding the integer once.
    pub fn rounded_to_odd(&mut self, x: Operand, source: Ty) -> Operand {
        let single = self.convert(Rounding::Zero, Ty::F32, source, x);
        let back = self.convert(Rounding::IntZero, source, Ty::F32, single);
        let is_inexact = self.compare(Comparison::Ne, source, back, x);
        let odd = self.alu(Alu::Or, Ty::B32, &[single, 1.into()]);
        self.alu(Alu::Selp, Ty::B32, &[odd, single, is_inexact.into()])
    }

    /// The operand, for an instruction that takes no constants.
    pub fn in_reg(&mut self, class: Class, operand: Operand) -> Reg {
        match operand {
            Operand::Reg(reg) => reg,
            _ => self.pure(Opcode::Alu(Alu::Mov, class.bits()), class, &[operand]),
        }
    }

    /// As [`Builder::all`], with a second condition that is there.
    pub fn both(&mut self, first: Option<Reg>, second: Reg) -> Reg {
        let Some(first) = first else { return second };
        self.pure(Opcode::Alu(Alu::And, Ty::Pred), Class::Pred, &[first.into(), second.into()])
    }

    /// Both conditions, where `None` always holds.
    pub fn all(&mut self, first: Option<Reg>, second: Option<Reg>) -> Option<Reg> {
        second.map(|second| self.both(first, second)).or(first)
    }

    /// The low half of a word, in a 16-bit register.
    pub fn truncate(&mut self, word: Operand) -> Operand {
        let word = self.in_reg(Class::B32, word);
        self.pure(
            Opcode::Cvt { rounding: Rounding::Exact, to: Ty::U16, from: Ty::U32 },
            Class::B16,
            &[word.into()],
        )
        .into()
    }

    /// A 16-bit register, extended with zeros.
    pub fn widen(&mut self, half: Operand) -> Operand {
        self.pure(
            Opcode::Cvt { rounding: Rounding::Exact, to: Ty::U32, from: Ty::U16 },
            Class::B32,
            &[half],
        )
        .into()
    }

    /// Two 16-bit registers as one word.
    pub fn pack(&mut self, low: Operand, high: Operand) -> Reg {
        self.pure(Opcode::Pack(Ty::B32), Class::B32, &[low, high])
    }

    /// The halves of a word. Packing them again costs nothing.
    pub fn unpack(&mut self, word: Reg) -> [Operand; 2] {
        let halves = [self.new_reg(Class::B16), self.new_reg(Class::B16)];
        self.emit(Opcode::Unpack(Ty::B32), &halves, &[word.into()]);
        let halves = halves.map(Operand::Reg);
        self.computed.insert((Opcode::Pack(Ty::B32), SmallVec::from_slice(&halves)), word);
        halves
    }
}

/// Index arithmetic in 32 bits, which wraps and folds constants.
impl Builder {
    pub fn add(&mut self, x: Operand, y: Operand) -> Operand {
        match (x, y) {
            (Operand::Int(x), Operand::Int(y)) => Operand::Int(((x + y) as i32).into()),
            (Operand::Int(0), other) | (other, Operand::Int(0)) => other,
            (Operand::Int(_), _) => self.alu(Alu::Add, Ty::S32, &[y, x]),
            _ => self.alu(Alu::Add, Ty::S32, &[x, y]),
        }
    }

    /// `x * factor + sum`
    pub fn scale_add(&mut self, x: Operand, factor: u32, sum: Operand) -> Operand {
        match (x, factor) {
            (Operand::Int(x), _) => {
                self.add(Operand::Int((x as i32).wrapping_mul(factor as i32).into()), sum)
            }
            (_, 1) => self.add(x, sum),
            _ if sum == Operand::Int(0) => self.alu(Alu::Mul, Ty::S32, &[x, factor.into()]),
            _ => self.alu(Alu::Mad, Ty::S32, &[x, factor.into(), sum]),
        }
    }

    /// `start` plus each term times its factor, with those that change least often first.
    pub fn sum(&mut self, start: Operand, terms: &mut [(Operand, u32)]) -> Operand {
        terms.sort_by_key(|&(term, _)| self.depth_of(term));
        terms.iter().fold(start, |sum, &(term, factor)| self.scale_add(term, factor, sum))
    }

    pub fn xor(&mut self, x: Operand, y: Operand) -> Operand {
        match (x, y) {
            (Operand::Int(x), Operand::Int(y)) => Operand::Int(x ^ y),
            (Operand::Int(0), other) | (other, Operand::Int(0)) => other,
            _ => self.alu(Alu::Xor, Ty::B32, &[x, y]),
        }
    }

    /// A logical shift to the left, or to the right if `shift` is negative.
    pub fn shift(&mut self, x: Operand, shift: i32) -> Operand {
        let amount = shift.unsigned_abs();
        match (x, shift) {
            (_, 0) => x,
            (Operand::Int(x), 1..) => ((x as u32) << amount).into(),
            (Operand::Int(x), _) => (x as u32 >> amount).into(),
            (_, 1..) => self.alu(Alu::Shl, Ty::B32, &[x, amount.into()]),
            _ => self.alu(Alu::Shr, Ty::U32, &[x, amount.into()]),
        }
    }

    pub fn apply(&mut self, map: &Linear, x: Operand) -> Operand {
        if let Operand::Int(x) = x {
            return map.apply(x as u32).into();
        }
        map.shifts().into_iter().fold(Operand::Int(0), |output, (mask, shift)| {
            let bits = self.alu(Alu::And, Ty::B32, &[x, mask.into()]);
            let term = self.shift(bits, shift);
            self.xor(output, term)
        })
    }
}
