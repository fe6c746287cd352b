//! The library's kernels by name, with their settings and their references.

mod matmul;

use super::expected::Expected;
use crate::{DType, Device, Kernel, Tensor};
use smalti_diag::{Diagnostic, Result, closest, codes};

/// Every library kernel.
pub const CATALOG: &[Entry] = &[matmul::ENTRY];

/// The type and shape of an input.
pub type Input = (DType, Vec<usize>);

/// A type and shape for each input, and settings.
pub type Trial = (&'static [&'static str], &'static [(&'static str, &'static str)]);

/// A library kernel that takes its shapes from its inputs.
pub struct Entry {
    /// Its name.
    pub name: &'static str,
    /// The names of its inputs.
    pub inputs: &'static [&'static str],
    /// The names of its settings.
    pub settings: &'static [&'static str],
    /// Chooses the inputs that aren't given, to suit those that are.
    pub complete: fn(&[Option<Input>]) -> Vec<Input>,
    /// The kernel for these inputs.
    pub build: fn(&[Input], &Settings, &Device) -> Result<Kernel>,
    /// What each output should hold, computed on the host without smalti's compiler.
    pub reference: fn(&[&Tensor]) -> Vec<Expected>,
    /// Inputs and settings that between them take every path of the kernel, for `smalti selftest`.
    pub trials: &'static [Trial],
}

/// Settings by name, as text.
pub struct Settings(Vec<(String, String)>);

impl Settings {
    /// Checks that `entry` has each of these settings. Of two with one name, the later counts.
    pub fn new(entry: &Entry, pairs: Vec<(String, String)>) -> Result<Settings> {
        let Some((name, _)) =
            pairs.iter().find(|(name, _)| !entry.settings.contains(&name.as_str()))
        else {
            return Ok(Settings(pairs));
        };
        let help = match closest(name, entry.settings.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("its settings are {}", entry.settings.join(", ")),
        };
        let message = format!("`{}` has no setting `{name}`", entry.name);
        Err(Diagnostic::error(codes::BAD_SETTING, message).with_help(help).into())
    }

    fn count(&self, name: &str) -> Result<Option<usize>> {
        let Some((_, text)) = self.0.iter().rfind(|(known, _)| known == name) else {
            return Ok(None);
        };
        text.trim().parse().map(Some).map_err(|_| {
            Diagnostic::error(codes::BAD_SETTING, format!("the setting `{name}` is `{text}`"))
                .with_help("give it a whole number")
                .into()
        })
    }
}
