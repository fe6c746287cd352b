use smalti_diag::{Diagnostic, Error, codes};
use std::fmt;
use std::str::FromStr;

/// A generation of TPU to compile for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum Target {
    /// TPU v5e.
    V5e,
    /// TPU v5p.
    V5p,
    /// TPU v6e, or Trillium.
    V6e,
    /// TPU7x, or Ironwood.
    V7x,
}

impl Target {
    /// Every target, oldest first.
    pub const ALL: &[Target] = &[Target::V5e, Target::V5p, Target::V6e, Target::V7x];

    /// The spelling on the command line, such as `tpu_v5e`.
    pub fn name(self) -> &'static str {
        self.own().features().name
    }

    /// The vector memory of one core, in bytes.
    pub fn vmem_bytes(self) -> usize {
        self.own().features().vmem_bytes as usize
    }

    pub(crate) fn own(self) -> smalti_tpu::Target {
        match self {
            Target::V5e => smalti_tpu::Target::V5e,
            Target::V5p => smalti_tpu::Target::V5p,
            Target::V6e => smalti_tpu::Target::V6e,
            Target::V7x => smalti_tpu::Target::V7x,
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
        match name.parse()? {
            AnyTarget::Tpu(target) => Ok(target),
            AnyTarget::Gpu(_) => Err(wrong_kind(name, "a GPU", "a TPU", "use one such as tpu_v6e")),
        }
    }
}

/// What `--target` can name.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum AnyTarget {
    /// A GPU.
    Gpu(crate::Target),
    /// A TPU.
    Tpu(Target),
}

impl FromStr for AnyTarget {
    type Err = Error;

    fn from_str(name: &str) -> Result<AnyTarget, Error> {
        let gpus = crate::Target::ALL.iter().map(|&target| (target.name(), AnyTarget::Gpu(target)));
        let all: Vec<_> = gpus
            .chain(Target::ALL.iter().map(|&target| (target.name(), AnyTarget::Tpu(target))))
            .collect();
        all.iter().find(|(known, _)| *known == name).map(|&(_, target)| target).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|&(name, _)| name).collect();
            // Apart from a missing suffix or prefix, a near spelling is other hardware.
            let is_meant = |known: &&&str| {
                [known.strip_suffix('a'), known.strip_prefix("tpu_")].contains(&Some(name))
            };
            let help = match names.iter().find(is_meant) {
                Some(known) => format!("use {known}"),
                None => match crate::Target::of_product(name) {
                    Some(target) => format!("use {target}, which is that GPU's architecture"),
                    None => format!("use one of {}", names.join(", ")),
                },
            };
            Diagnostic::error(codes::UNKNOWN_TARGET, format!("smalti can't compile for `{name}`"))
                .with_help(help)
                .into()
        })
    }
}

pub(crate) fn wrong_kind(name: &str, found: &str, wanted: &str, help: &str) -> Error {
    Diagnostic::error(
        codes::UNKNOWN_TARGET,
        format!("the target `{name}` is {found}, but this needs {wanted}"),
    )
    .with_help(help)
    .into()
}
