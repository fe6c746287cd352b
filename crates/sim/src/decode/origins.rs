//! Links each `.loc` to the one of the call that it was inlined into.
//!
//! `inlined_at` names only a place, which may have been reached through many chains of calls. nvcc
//! spells a chain out the first time, and later repeats only its last link. So the call is the latest
//! at that place, unless that is known to be of another function.

use crate::program::Origin;
use crate::ptx::{FunctionName, Loc};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Origins<'a> {
    latest: FxHashMap<Loc, u32>,
    /// The latest call of each function from each place.
    calls: FxHashMap<(Loc, FunctionName<'a>), u32>,
    /// The function that an origin last called.
    callees: FxHashMap<u32, FunctionName<'a>>,
}

impl<'a> Origins<'a> {
    /// The origin of the instructions after a `.loc`, as an index of `all`.
    pub fn add(
        &mut self,
        all: &mut Vec<Origin>,
        loc: Loc,
        inlined_at: Option<Loc>,
        function: FunctionName<'a>,
    ) -> Option<u32> {
        let caller = inlined_at.map(|call| self.find_call(all, call, function));
        // Line 0 marks code that belongs to no line.
        if loc.line == 0 { caller } else { Some(self.push(all, loc, caller)) }
    }

    fn find_call(&mut self, all: &mut Vec<Origin>, call: Loc, function: FunctionName<'a>) -> u32 {
        let latest = self.latest.get(&call).copied().unwrap_or_else(|| self.push(all, call, None));
        let is_of_another = self.callees.get(&latest).is_some_and(|&it| it != function);
        let known = self.calls.get(&(call, function)).copied();
        let found = known.filter(|_| is_of_another).unwrap_or(latest);
        self.calls.insert((call, function), found);
        self.callees.insert(found, function);
        found
    }

    fn push(&mut self, all: &mut Vec<Origin>, loc: Loc, caller: Option<u32>) -> u32 {
        let index = all.len() as u32;
        all.push(Origin { loc, caller });
        self.latest.insert(loc, index);
        index
    }
}
