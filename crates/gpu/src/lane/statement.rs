//! Structured control flow.

use super::{Instruction, Location, Reg};

pub enum Statement {
    Instruction(Instruction),
    If {
        condition: Condition,
        then: Block,
        otherwise: Block,
    },
    /// Runs `body`, and then again for as long as the condition holds at its end.
    Loop {
        kind: LoopKind,
        body: Block,
        again: Condition,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoopKind {
    /// A loop of the kernel's own, which ptxas must not unroll.
    Kernel,
    /// A poll or a compare-and-swap, which usually runs once.
    Retry,
}

/// That a predicate has a value.
#[derive(Clone, Copy)]
pub struct Condition {
    pub predicate: Reg,
    pub holds: bool,
    /// Whether all the lanes of a warp agree on it.
    pub is_uniform: bool,
    pub location: Location,
}

impl std::ops::Not for Condition {
    type Output = Condition;

    fn not(self) -> Condition {
        Condition { holds: !self.holds, ..self }
    }
}

#[derive(Default)]
pub struct Block(pub Vec<Statement>);

impl Statement {
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = &Block> {
        let blocks = match self {
            Statement::Instruction(_) => [None, None],
            Statement::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Statement::Loop { body, .. } => [Some(body), None],
        };
        blocks.into_iter().flatten()
    }

    pub fn blocks_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Block> {
        let blocks = match self {
            Statement::Instruction(_) => [None, None],
            Statement::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Statement::Loop { body, .. } => [Some(body), None],
        };
        blocks.into_iter().flatten()
    }

    pub fn instruction(&self) -> Option<&Instruction> {
        if let Statement::Instruction(instruction) = self { Some(instruction) } else { None }
    }

    pub fn condition(&self) -> Option<Condition> {
        match *self {
            Statement::Instruction(_) => None,
            Statement::If { condition, .. } | Statement::Loop { again: condition, .. } => {
                Some(condition)
            }
        }
    }
}

impl Block {
    /// Each statement at any depth, before those inside it.
    pub fn walk(&self) -> impl Iterator<Item = &Statement> {
        let mut open = vec![self.0.iter()];
        std::iter::from_fn(move || {
            loop {
                let Some(statement) = open.last_mut()?.next() else {
                    open.pop();
                    continue;
                };
                if statement.instruction().is_none() {
                    open.extend(statement.blocks().rev().map(|block| block.0.iter()));
                }
                return Some(statement);
            }
        })
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.walk().filter_map(Statement::instruction)
    }

    /// Shows `take` each instruction in order, which it may change. It drops those that `take` says to.
    pub fn remove_where(&mut self, take: &mut impl FnMut(&mut Instruction) -> bool) {
        self.0.retain_mut(|statement| match statement {
            Statement::Instruction(instruction) => !take(instruction),
            _ => {
                statement.blocks_mut().for_each(|block| block.remove_where(take));
                true
            }
        });
    }
}
