//! What names stand for, in nested scopes and in the functions being inlined.

use super::output::{Output, Rows};
use crate::ptx::{Signature, Ty, Variable};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub enum Symbol<'a> {
    Register(Ty, Rows),
    /// A `.v2` or `.v4` register: its elements' type, and their rows in turn.
    Vector(Ty, Rows),
    Label(u32),
    BranchTargets(&'a [&'a str]),
    Prototype(&'a Signature),
    /// A function, by its address.
    Function(u64),
    /// A kernel's parameter, by its position.
    Param(usize),
    /// These three hold an address. A function's parameters live in local memory.
    Shared(u32),
    Local(u32),
    Const(u32),
    DynamicShared,
    /// A module's variable, by its position.
    Global(usize),
}

#[derive(Default)]
struct Scope<'a> {
    symbols: FxHashMap<&'a str, Symbol<'a>>,
    /// The `name<count>` declarations, whose members get rows when they are first used.
    families: FxHashMap<&'a str, &'a Variable<'a>>,
}

impl<'a> Scope<'a> {
    fn family_of(&self, name: &str) -> Option<&'a Variable<'a>> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (stem.max(name.len().saturating_sub(10))..name.len()).find_map(|split| {
            let (prefix, digits) = name.split_at(split);
            let &family = self.families.get(prefix)?;
            let is_plain = digits == "0" || !digits.starts_with('0');
            (is_plain && digits.parse::<u32>().ok()? < family.family?).then_some(family)
        })
    }
}

/// A call that is being inlined.
struct Call<'a> {
    function: &'a str,
    first_scope: usize,
    /// The label that its `ret` goes to.
    after: u32,
}

pub struct Scopes<'a> {
    /// The module's names come first.
    scopes: Vec<Scope<'a>>,
    calls: Vec<Call<'a>>,
}

pub fn new_register<'a>(variable: &Variable, out: &mut Output) -> Symbol<'a> {
    let ty = variable.ty;
    let rows = (0..variable.elements).flat_map(|_| out.temporary(ty)).collect();
    if variable.elements == 1 { Symbol::Register(ty, rows) } else { Symbol::Vector(ty, rows) }
}

impl<'a> Scopes<'a> {
    pub fn new() -> Scopes<'a> {
        Scopes { scopes: vec![Scope::default()], calls: Vec::new() }
    }

    pub fn depth(&self) -> usize {
        self.scopes.len()
    }

    pub fn enter(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    /// Hides all but the module's names and the function's own `symbols`.
    pub fn enter_call(
        &mut self,
        function: &'a str,
        after: u32,
        symbols: FxHashMap<&'a str, Symbol<'a>>,
    ) {
        self.calls.push(Call { function, first_scope: self.scopes.len(), after });
        self.scopes.push(Scope { symbols, families: FxHashMap::default() });
    }

    pub fn leave_call(&mut self) {
        self.scopes.pop();
        self.calls.pop();
    }

    /// None outside a call.
    pub fn return_label(&self) -> Option<u32> {
        self.calls.last().map(|call| call.after)
    }

    pub fn is_running(&self, function: &str) -> bool {
        self.calls.iter().any(|call| call.function == function)
    }

    /// False if the innermost scope has the name already.
    pub fn bind(&mut self, name: &'a str, symbol: Symbol<'a>) -> bool {
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost].symbols.insert(name, symbol).is_none()
    }

    pub fn bind_family(&mut self, variable: &'a Variable<'a>) {
        let innermost = self.scopes.len() - 1;
        self.scopes[innermost].families.insert(variable.name, variable);
    }

    pub fn bind_in_module(&mut self, name: &'a str, symbol: Symbol<'a>) {
        self.scopes[0].symbols.insert(name, symbol);
    }

    pub fn find(&mut self, name: &'a str, out: &mut Output) -> Option<Symbol<'a>> {
        let outermost = self.calls.last().map_or(1, |call| call.first_scope);
        for index in (outermost..self.scopes.len()).rev().chain([0]) {
            if let Some(symbol) = self.scopes[index].symbols.get(name) {
                return Some(symbol.clone());
            }
            if let Some(family) = self.scopes[index].family_of(name) {
                let symbol = new_register(family, out);
                self.scopes[index].symbols.insert(name, symbol.clone());
                return Some(symbol);
            }
        }
        None
    }
}
