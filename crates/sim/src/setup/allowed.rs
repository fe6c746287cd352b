//! Where the options allow faults.

use super::Setup;
use crate::program::Pc;
use crate::{Allowance, Module, Options};

/// The instructions that each of the options' allowances names.
#[derive(Default)]
pub struct Allowed(pub Vec<Vec<bool>>);

impl Allowed {
    pub fn new(setup: &Setup) -> Allowed {
        let Setup { options: Options { allow, .. }, module: Module { source, .. }, .. } = setup;
        let instructions = |allowance: &Allowance| {
            let files = setup.sources.iter().filter(|it| allowance.names_file(it.1.name()));
            let files: Vec<u32> = files.map(|it| it.0).collect();
            let mut origins: Vec<bool> = Vec::new();
            for origin in &setup.program.origins {
                let is_own =
                    origin.loc.line == allowance.line() && files.contains(&origin.loc.file);
                origins.push(is_own || origin.caller.is_some_and(|it| origins[it as usize]));
            }
            let in_ptx = allowance.names_file(source.name());
            let sites = setup.program.sites.iter().map(|site| {
                site.origin.is_some_and(|it| origins[it as usize])
                    || (in_ptx && site.position.line == allowance.line())
            });
            sites.collect()
        };
        Allowed(allow.iter().map(instructions).collect())
    }

    #[inline]
    pub fn names(&self, pc: Pc) -> bool {
        self.0.iter().any(|named| named[pc as usize])
    }
}
