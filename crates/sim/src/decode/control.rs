//! Branches.

use super::names::Symbol;
use super::{Decoded, Decoder};
use crate::program::Op;
use crate::ptx::Operand;

impl<'a> Decoder<'a> {
    pub(super) fn name(&mut self) -> Decoded<&'a str> {
        match *self.next()? {
            Operand::Name(name, 0) => Ok(name),
            _ => Err(self.invalid("needs a name")),
        }
    }

    pub(super) fn control(&mut self, name: &str) -> Decoded {
        self.modifiers.take("uni");
        let op = match (name, self.calls.last()) {
            ("bra", _) => {
                let name = self.name()?;
                Op::Branch(self.label(name)?)
            }
            ("brx", _) => return self.branch_table(),
            ("ret", Some(&(_, _, after))) => Op::Branch(after),
            ("ret" | "exit", _) => Op::Exit,
            _ => Op::Trap,
        };
        self.emit(op, &[], &[]);
        Ok(())
    }

    fn branch_table(&mut self) -> Decoded {
        self.expect(&["idx"])?;
        let (index, name) = (self.word()?, self.name()?);
        let Symbol::BranchTargets(names) = self.symbol(name)? else {
            return Err(self.invalid("needs a `.branchtargets` list"));
        };
        self.spend(names.len())?;
        let targets = names.iter().map(|name| self.label(name)).collect::<Decoded<_>>()?;
        self.emit(Op::BranchTable(targets), &[], &[index]);
        Ok(())
    }

    /// Time doesn't pass in the simulator, and no other grid runs beside this one.
    pub(super) fn timing_hint(&mut self, name: &str) -> Decoded {
        if name == "griddepcontrol" {
            self.since(90)?;
        }
        self.modifiers.clear();
        self.operands = &[];
        self.emit(Op::Nop, &[], &[]);
        Ok(())
    }
}
