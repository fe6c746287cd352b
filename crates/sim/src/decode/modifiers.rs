//! An opcode's modifiers, such as `.rn` and `.f32`, which its decoder claims one by one.

use crate::math::format::{Format, Rounding};
use crate::ptx::Ty;
use smallvec::SmallVec;

/// The dotted parts of an opcode that nothing has claimed yet. Compilers write them in any order.
#[derive(Default)]
pub struct Modifiers<'a>(SmallVec<[&'a str; 12]>);

impl<'a> Modifiers<'a> {
    pub fn split(opcode: &'a str) -> (&'a str, Modifiers<'a>) {
        let mut parts = opcode.split('.');
        (parts.next().unwrap_or_default(), Modifiers(parts.collect()))
    }

    pub fn leftover(&self) -> Option<&'a str> {
        self.0.first().copied()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(&name)
    }

    pub fn has_float_type(&self) -> bool {
        self.0.iter().any(|part| Ty::parse(part).and_then(Format::of).is_some())
    }

    /// Claims the first part that `parse` understands.
    pub fn take_with<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) =
            self.0.iter().enumerate().find_map(|(index, part)| Some((index, parse(part)?)))?;
        self.0.remove(index);
        Some(value)
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.take_any(&[name]).is_some()
    }

    pub fn take_any(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|part| names.contains(&part).then_some(part))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|part| choices.iter().find(|choice| choice.0 == part).map(|choice| choice.1))
    }

    pub fn ty(&mut self) -> Option<Ty> {
        self.take_with(Ty::parse)
    }

    pub fn rounding(&mut self) -> Option<Rounding> {
        use Rounding::*;
        self.pick(&[("rn", NearestEven), ("rz", Zero), ("rm", Down), ("rp", Up)])
    }

    pub fn vector(&mut self) -> u8 {
        self.pick(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// Claims everything, for an instruction that has no effect in any form.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
