use super::{Decoded, Decoder};
use crate::math::format::{Format, Rounding};
use crate::program::{Ordering, Scope, Space};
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

impl Decoder<'_> {
    /// The next type, which must be one of `allowed`.
    pub(super) fn ty(&mut self, allowed: &[Ty]) -> Decoded<Ty> {
        self.modifiers.ty().filter(|ty| allowed.contains(ty)).ok_or_else(|| self.unsupported())
    }

    pub(super) fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Decoded<T> {
        self.modifiers.pick(choices).ok_or_else(|| self.unsupported())
    }

    pub(super) fn expect(&mut self, names: &[&str]) -> Decoded {
        match names.iter().find(|name| !self.modifiers.take(name)) {
            Some(missing) => {
                Err(self.unsupported_because(&format!("the lack of `.{missing}` in ")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn space(&mut self) -> Decoded<Space> {
        let space = self.modifiers.take_with(|part| match part {
            "global" => Some(Space::Global),
            "shared" | "shared::cta" => Some(Space::Shared),
            "shared::cluster" => Some(Space::SharedCluster),
            "local" => Some(Space::Local),
            "param" | "param::entry" | "param::func" => Some(Space::Param),
            "const" => Some(Space::Const),
            _ => None,
        });
        if space == Some(Space::SharedCluster) {
            self.since(90)?;
        }
        Ok(space.unwrap_or(Space::Generic))
    }

    pub(super) fn shared_space(&mut self) -> Decoded<Space> {
        match self.space()? {
            space @ (Space::Generic | Space::Shared | Space::SharedCluster) => Ok(space),
            _ => Err(self.invalid("works only on shared memory")),
        }
    }

    pub(super) fn scope(&mut self) -> Decoded<Option<Scope>> {
        Ok(match self.modifiers.take_any(&["cta", "cluster", "gpu", "gl", "sys"]) {
            None => None,
            Some("cta") => Some(Scope::Cta),
            Some("cluster") => self.since(90).map(|()| Some(Scope::Cluster))?,
            Some("sys") => Some(Scope::Sys),
            Some(_) => Some(Scope::Gpu),
        })
    }

    /// `default` is the semantics of an instruction that names none.
    pub(super) fn ordering(&mut self, default: &str) -> Decoded<Ordering> {
        self.ordering_within(default, Scope::Gpu)
    }

    /// Likewise, with the `scope` of one that names none.
    pub(super) fn ordering_within(&mut self, default: &str, scope: Scope) -> Decoded<Ordering> {
        let names = ["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
        let semantics = self.modifiers.take_any(&names).unwrap_or(default);
        if semantics == "weak" {
            return Ok(Ordering::WEAK);
        }
        Ok(Ordering {
            scope: self.scope()?.unwrap_or(if semantics == "volatile" {
                Scope::Sys
            } else {
                scope
            }),
            is_restricted: false,
            acquire: matches!(semantics, "acquire" | "acq_rel" | "sc"),
            release: matches!(semantics, "release" | "acq_rel" | "sc"),
        })
    }
}
