//! The instructions and the capacity of each PTX `.target`. The simulator shares no table with the
//! compiler, so a new GPU is added here too.

/// A GPU architecture, such as `sm_90a`.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub number: u32,
    /// Whether it has an `a` or `f` suffix, which unlocks features that later GPUs may lack.
    specific: bool,
}

/// What an instruction asks of the target.
#[derive(Clone, Copy)]
pub enum Feature {
    Since(u32),
    /// An `a` or `f` target from this number on.
    SpecificSince(u32),
    /// An `a` target, and not an `f` one, from this number on.
    ArchitectureSince(u32),
    Wgmma,
    Tcgen05,
    Tcgen05Integers,
}

impl Feature {
    pub fn targets(self) -> String {
        match self {
            Feature::Since(number) => format!("sm_{number} or later"),
            Feature::SpecificSince(number) | Feature::ArchitectureSince(number) => {
                format!("sm_{number}a or a later `a` target")
            }
            Feature::Wgmma => "sm_90a".into(),
            Feature::Tcgen05 | Feature::Tcgen05Integers => "sm_100a".into(),
        }
    }
}

/// What one multiprocessor holds.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Capacity {
    /// Of 32 to a warp.
    pub threads: u32,
    /// However small they are.
    pub blocks: u32,
    /// Of 32 bits.
    pub registers: u32,
    /// For one block. The multiprocessor has 1 KiB more, which each block reserves.
    pub shared_bytes: u32,
}

pub const REGISTERS_PER_MULTIPROCESSOR: u32 = 65536;

impl Target {
    pub fn parse(name: &str) -> Option<Target> {
        let rest = name.strip_prefix("sm_")?;
        let digits = rest.strip_suffix(['a', 'f']);
        let number = digits.unwrap_or(rest).parse().ok()?;
        let target = Target { name: name.into(), number, specific: digits.is_some() };
        (70..130).contains(&number).then_some(target)
    }

    pub fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::Since(number) => self.number >= number,
            Feature::SpecificSince(number) => self.specific && self.number >= number,
            Feature::ArchitectureSince(number) => self.name.ends_with('a') && self.number >= number,
            Feature::Wgmma => self.specific && self.number == 90,
            Feature::Tcgen05 => self.specific && (100..120).contains(&self.number),
            Feature::Tcgen05Integers => matches!(&*self.name, "sm_100a" | "sm_101a" | "sm_110a"),
        }
    }

    pub fn capacity(&self) -> Capacity {
        let (threads, blocks, shared_kib) = match self.number {
            ..75 => (2048, 32, 96),
            75..80 => (1024, 16, 64),
            80 => (2048, 32, 163),
            87 => (1536, 16, 163),
            81..89 => (1536, 16, 99),
            89 | 120.. => (1536, 24, 99),
            90..120 => (2048, 32, 227),
        };
        let registers = REGISTERS_PER_MULTIPROCESSOR;
        Capacity { threads, blocks, registers, shared_bytes: shared_kib << 10 }
    }
}
