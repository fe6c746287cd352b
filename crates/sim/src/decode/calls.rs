//! Calls, which are inlined. An indirect one becomes a guarded call of each function that it may reach.

use super::globals::Global;
use super::output::Rows;
use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::lanes::{Reg, copy_rows, map_masks, map1};
use crate::program::Op;
use crate::ptx::{Function, Operand, Signature, Storage, Ty, Variable};
use rustc_hash::FxHashMap;

/// A call's results and arguments.
type Lists<'a> = [&'a [Operand<'a>]; 2];

fn takes(function: &Function, [results, arguments]: Lists) -> bool {
    (function.results.len(), function.params.len()) == (results.len(), arguments.len())
}

impl<'a> Decoder<'a> {
    pub(super) fn call(&mut self) -> Decoded {
        self.cursor.modifiers.take("uni");
        if let Some(modifier) = self.cursor.modifiers.leftover() {
            return Err(self.cursor.unsupported_because(&format!("`.{modifier:.40}` in ")));
        }
        let (results, name, arguments) =
            (self.cursor.list(), self.cursor.name()?, self.cursor.list());
        if let Some(Symbol::Register(ty, mut pointer)) = self.lookup(name)? {
            if !matches!(ty.bits(), 32 | 64) {
                return Err(self.cursor.invalid("needs a function's address"));
            }
            pointer.push(self.out.constant(0));
            return self.call_indirectly([pointer[0], pointer[1]], [results, arguments]);
        }
        let Some(&function) = self.context.functions.get(name) else {
            return match name {
                "__assertfail" => self.assertion_failed(arguments),
                "vprintf" => self.print(results, arguments),
                _ => Err(self
                    .cursor
                    .unsupported_because(&format!("`{name:.80}`, which has no body here, in "))),
            };
        };
        if self.scopes.is_running(function.name) {
            return Err(self.cursor.unsupported_because("recursion in "));
        }
        if !takes(function, [results, arguments]) || !self.cursor.operands.is_empty() {
            return Err(self
                .cursor
                .invalid(format!("doesn't match the declaration of `{name:.80}`")));
        }
        let after = self.out.new_label();
        self.skip_unless_guarded(after);
        self.inline(function, [results, arguments], after)?;
        self.out.place(after);
        Ok(())
    }

    fn skip_unless_guarded(&mut self, label: u32) {
        if let Some((predicate, flip)) = self.guard {
            self.guard = Some((predicate, !flip));
            self.emit(Op::Branch(label), &[], &[]);
            self.guard = None;
        }
    }

    /// What the call's last operand allows: a list of targets, a prototype, or a table.
    fn callees(&mut self, lists: Lists<'a>) -> Decoded<Vec<&'a Function<'a>>> {
        let (context, name) = (self.context, self.cursor.name()?);
        let (names, prototype) = match self.symbol(name)? {
            Symbol::BranchTargets(names) => (names.to_vec(), None),
            Symbol::Prototype(it) => (context.globals.callees().collect(), Some(it)),
            Symbol::Global(_) | Symbol::Const(_) => {
                let table = context.file.variables.iter().rfind(|it| it.name == name);
                let table =
                    table.ok_or_else(|| self.cursor.unsupported_because("a local table in "))?;
                let named = |it: &Operand<'a>| match *it {
                    Operand::Name(function, 0) => Some(function),
                    _ => None,
                };
                (table.initial.iter().filter_map(named).collect(), None)
            }
            _ => return Err(self.cursor.invalid("needs a `.callprototype` or a list of targets")),
        };
        self.spend(names.len())?;
        let fits = |it: &&Function| {
            takes(it, lists)
                && prototype.is_none_or(|wanted| *wanted == Signature::new(&it.results, &it.params))
        };
        Ok(names.iter().filter_map(|it| context.functions.get(it).copied()).filter(fits).collect())
    }

    fn call_indirectly(&mut self, pointer: [Reg; 2], lists: Lists<'a>) -> Decoded {
        let (callees, after) = (self.callees(lists)?, self.out.new_label());
        if !self.cursor.operands.is_empty() {
            return Err(self.cursor.invalid("has more operands than it takes"));
        }
        self.skip_unless_guarded(after);
        for function in callees {
            let Some(Global::Function(address)) = self.context.globals.named(function.name)? else {
                continue;
            };
            let is_chosen = self.compute(map1(move |it: u64| it == address), Ty::Pred, &pointer);
            self.guard = Some((is_chosen[0], 0));
            let next = self.out.new_label();
            self.skip_unless_guarded(next);
            if self.scopes.is_running(function.name) {
                self.emit(Op::BadCall { is_recursive: true }, &[], &pointer);
            } else {
                self.inline(function, lists, after)?;
                self.emit(Op::Branch(after), &[], &[]);
            }
            self.out.place(next);
        }
        self.emit(Op::BadCall { is_recursive: false }, &[], &pointer);
        self.out.place(after);
        Ok(())
    }

    /// The function's parameters are the caller's own `.param` variables. Its `ret` goes to `after`.
    fn inline(
        &mut self,
        function: &'a Function<'a>,
        [results, arguments]: Lists<'a>,
        after: u32,
    ) -> Decoded {
        let mut symbols = FxHashMap::default();
        for (formal, actual) in function.results.iter().zip(results) {
            symbols.insert(formal.name, self.pass(formal, actual, true)?);
        }
        for (formal, actual) in function.params.iter().zip(arguments) {
            symbols.insert(formal.name, self.pass(formal, actual, false)?);
        }
        let call = (self.cursor.opcode, self.cursor.position, self.origin, None);
        self.scopes.enter_call(function.name, after, symbols);
        self.body(function.body.as_deref().unwrap_or_default())?;
        self.scopes.leave_call();
        (self.cursor.opcode, self.cursor.position, self.origin, self.guard) = call;
        Ok(())
    }

    fn pass(
        &mut self,
        formal: &Variable,
        actual: &'a Operand<'a>,
        is_result: bool,
    ) -> Decoded<Symbol<'a>> {
        let (ty, count) = (formal.ty, formal.elements.into());
        if formal.storage != Storage::Register {
            return self.passed_variable(actual).map(Symbol::Local);
        }
        self.cursor.operands = std::slice::from_ref(actual);
        let rows: Rows = if is_result {
            self.result_vector(count, ty)?
        } else {
            let copy = || if ty == Ty::Pred { map_masks(|a, _| a) } else { copy_rows() };
            let values = self.source_vector(count, ty, false)?;
            values.chunks(ty.rows()).flat_map(|value| self.compute(copy(), ty, value)).collect()
        };
        Ok(if count == 1 { Symbol::Register(ty, rows) } else { Symbol::Vector(ty, rows) })
    }

    pub(super) fn passed_variable(&mut self, actual: &'a Operand<'a>) -> Decoded<u32> {
        if let Operand::Name(name, 0) = *actual
            && let Symbol::Local(address) = self.symbol(name)?
        {
            return Ok(address);
        }
        Err(self.cursor.unsupported_because("arguments that aren't `.param` variables in "))
    }
}
