//! The reason why some mutants aren't reported.

use super::changes::Change;
use super::{Mutant, Path};
use smalti::Target;
use std::fmt;

/// It covers one survivor for each of its targets, kernels, instructions, paths and changes.
pub(super) struct Explanation {
    pub targets: &'static [Target],
    pub kernels: &'static [&'static str],
    pub paths: &'static [Path],
    /// Some of the source line, how the opcode starts, and which such instruction it is.
    pub instructions: &'static [(&'static str, &'static str, usize)],
    pub changes: &'static [Change],
    /// Of the PTX manual.
    pub section: &'static str,
    pub why: &'static str,
}

impl Explanation {
    pub fn covers(&self, Mutant { kernel, path, site, change }: &Mutant) -> bool {
        let is_site = |&(source, opcode, ordinal)| {
            site.source.contains(source)
                && site.opcode.starts_with(opcode)
                && site.ordinal == ordinal
        };
        self.kernels.contains(kernel)
            && self.paths.contains(path)
            && self.changes.contains(change)
            && self.instructions.iter().any(is_site)
    }

    pub fn survivors(&self) -> usize {
        self.kernels.len() * self.instructions.len() * self.paths.len() * self.changes.len()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (PTX manual, {})", self.why, self.section)
    }
}
