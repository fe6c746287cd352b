//! Branches and calls.

use super::names::{Scope, Symbol};
use super::{Decoded, Decoder};
use crate::lanes::{copy_rows, map_masks};
use crate::program::Op;
use crate::ptx::{Operand, Storage, Ty, Variable};

impl<'a> Decoder<'a> {
    fn name(&mut self) -> Decoded<&'a str> {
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

    fn list(&mut self) -> &'a [Operand<'a>] {
        let [Operand::List(items), rest @ ..] = self.operands else { return &[] };
        self.operands = rest;
        items
    }

    /// Inlines the function. Its parameters are the caller's own `.param` variables.
    pub(super) fn call(&mut self) -> Decoded {
        self.modifiers.take("uni");
        let (results, name, arguments) = (self.list(), self.name()?, self.list());
        self.context.globals.check_usable(name)?;
        let Some(&function) = self.context.functions.get(name) else {
            return match name {
                "__assertfail" => self.assertion_failed(arguments),
                "vprintf" => self.print(results, arguments),
                _ => {
                    Err(self
                        .unsupported_because(&format!("`{name:.80}`, which has no body here, in ")))
                }
            };
        };
        if self.calls.iter().any(|call| call.0 == name) {
            return Err(self.unsupported_because("recursion in "));
        }
        if let Some(modifier) = self.modifiers.leftover() {
            return Err(self.unsupported_because(&format!("`.{modifier:.40}` in ")));
        }
        let arity = (function.results.len(), function.params.len());
        if (results.len(), arguments.len()) != arity || !self.operands.is_empty() {
            return Err(self.invalid(format!("doesn't match the declaration of `{name:.80}`")));
        }

        let after = self.new_label();
        if let Some((predicate, flip)) = self.guard {
            self.guard = Some((predicate, !flip));
            self.emit(Op::Branch(after), &[], &[]);
            self.guard = None;
        }
        let mut scope = Scope::default();
        for (formal, actual) in function.results.iter().zip(results) {
            scope.symbols.insert(formal.name, self.pass(formal, actual, true)?);
        }
        for (formal, actual) in function.params.iter().zip(arguments) {
            scope.symbols.insert(formal.name, self.pass(formal, actual, false)?);
        }
        let origin = self.origin;
        self.calls.push((name, self.scopes.len(), after));
        self.scopes.push(scope);
        self.body(function.body.as_deref().unwrap_or_default())?;
        self.scopes.pop();
        self.calls.pop();
        self.origin = origin;
        self.place(after);
        Ok(())
    }

    fn pass(
        &mut self,
        formal: &Variable,
        actual: &'a Operand<'a>,
        is_result: bool,
    ) -> Decoded<Symbol<'a>> {
        let ty = formal.ty;
        if formal.storage != Storage::Register {
            return self.passed_variable(actual).map(Symbol::Local);
        }
        if is_result {
            return Ok(Symbol::Register(ty, self.place_of(actual, ty, false)?));
        }
        let value = self.value(actual, ty, false)?;
        let copy = if ty == Ty::Pred { map_masks(|a, _| a) } else { copy_rows() };
        Ok(Symbol::Register(ty, self.compute(copy, ty, &value)))
    }

    pub(super) fn passed_variable(&mut self, actual: &'a Operand<'a>) -> Decoded<u32> {
        if let Operand::Name(name, 0) = *actual
            && let Symbol::Local(address) = self.symbol(name)?
        {
            return Ok(address);
        }
        Err(self.unsupported_because("arguments that aren't `.param` variables in "))
    }
}
