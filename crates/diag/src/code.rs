//! Error codes and their kinds. `codes/` lists them.

use std::fmt;

/// The stable identity of a condition, such as `E0301`. A number is never reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code {
    pub(crate) number: u16,
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
}

impl Code {
    /// The number after the `E`.
    pub fn number(self) -> u16 {
        self.number
    }

    /// A kebab-case name, such as `shape-mismatch`.
    pub fn slug(self) -> String {
        self.name.to_ascii_lowercase().replace('_', "-")
    }

    /// The family that the condition belongs to.
    pub fn kind(self) -> Kind {
        self.kind
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "E{:04}", self.number)
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} {}", self.slug())
    }
}

/// A family of conditions. It decides the exit status, and is the `kind` in JSON output.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum Kind {
    /// The request makes no sense: an unknown name, flag or setting.
    Usage,
    /// A file can't be read or written, or isn't what it claims to be.
    File,
    /// The kernel is invalid, or can't be compiled or simulated.
    Refused,
    /// The GPU or its driver is missing, or reported a failure.
    Device,
    /// The kernel ran, and its result differs from the expected one.
    WrongResult,
    /// Two accesses, one of them a write, that nothing orders.
    Race,
    /// Nothing can make progress.
    Deadlock,
    /// An access outside its buffer.
    OutOfBounds,
    /// A collective operation that only some of its lanes reach.
    Divergence,
    /// A read of something that nothing wrote.
    Uninitialized,
    /// An address that the instruction can't take.
    Misaligned,
    /// A barrier used against its rules.
    BarrierMisuse,
    /// Any other fault while the kernel runs.
    Fault,
}

impl Kind {
    /// The spelling in JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Usage => "usage",
            Kind::File => "file",
            Kind::Refused => "refused",
            Kind::Device => "device",
            Kind::WrongResult => "wrong-result",
            Kind::Race => "race",
            Kind::Deadlock => "deadlock",
            Kind::OutOfBounds => "out-of-bounds",
            Kind::Divergence => "divergence",
            Kind::Uninitialized => "uninitialized",
            Kind::Misaligned => "misaligned",
            Kind::BarrierMisuse => "barrier-misuse",
            Kind::Fault => "fault",
        }
    }
}
