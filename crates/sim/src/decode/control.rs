//! Branches.

use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::program::Op;

impl<'a> Decoder<'a> {
    pub(super) fn control(&mut self, name: &str) -> Decoded {
        self.cursor.modifiers.take("uni");
        let op = match (name, self.scopes.return_label()) {
            ("bra", _) => {
                let name = self.cursor.name()?;
                Op::Branch(self.label(name)?)
            }
            ("brx", _) => return self.branch_table(),
            ("ret", Some(after)) => Op::Branch(after),
            ("ret" | "exit", _) => Op::Exit,
            _ => Op::Trap,
        };
        self.emit(op, &[], &[]);
        Ok(())
    }

    fn branch_table(&mut self) -> Decoded {
        self.cursor.expect(&["idx"])?;
        let (index, name) = (self.word()?, self.cursor.name()?);
        let Symbol::BranchTargets(names) = self.symbol(name)? else {
            return Err(self.cursor.invalid("needs a `.branchtargets` list"));
        };
        self.spend(names.len())?;
        let targets = names.iter().map(|name| self.label(name)).collect::<Decoded<_>>()?;
        self.emit(Op::BranchTable(targets), &[], &[index]);
        Ok(())
    }

    /// Time doesn't pass in the simulator, and no other grid runs beside this one.
    pub(super) fn timing_hint(&mut self, name: &str) -> Decoded {
        if name == "griddepcontrol" {
            self.cursor.since(90)?;
        }
        self.cursor.modifiers.clear();
        self.cursor.operands = &[];
        self.emit(Op::Nop, &[], &[]);
        Ok(())
    }
}
