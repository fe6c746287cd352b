use smalti_diag::{Diagnostic, Error, closest, codes};
use std::fmt;
use std::str::FromStr;

/// A generation of NVIDIA GPU to compile for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
#[non_exhaustive]
pub enum Target {
    /// Hopper: H100, H200 and GH200.
    #[default]
    Sm90a,
}

impl Target {
    /// Every target.
    pub const ALL: &[Target] = &[Target::Sm90a];

    /// The spelling on the command line, such as `sm_90a`.
    pub fn name(self) -> &'static str {
        self.gpu().features().name
    }

    /// The most shared memory that a block can have, in bytes.
    pub fn shared_bytes(self) -> usize {
        self.gpu().features().shared_bytes as usize
    }

    pub(crate) fn gpu(self) -> smalti_gpu::Target {
        match self {
            Target::Sm90a => smalti_gpu::Target::Sm90a,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target, Error> {
        Target::ALL.iter().copied().find(|target| target.name() == name).ok_or_else(|| {
            let names: Vec<_> = Target::ALL.iter().map(|target| target.name()).collect();
            let help = format!(
                "use {}",
                closest(name, names.clone()).map_or(names.join(" or "), str::to_owned)
            );
            Diagnostic::error(codes::UNKNOWN_TARGET, format!("smalti can't compile for `{name}`"))
                .with_help(help)
                .into()
        })
    }
}
