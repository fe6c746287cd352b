use std::fmt;

/// A generation of GPU to compile for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum Target {
    /// Hopper: H100, H200 and GH200.
    Sm90a,
}

/// What a target has. Passes read this table, and never compare targets.
#[derive(Debug)]
pub struct Features {
    pub name: &'static str,
    /// The devices that can run its code.
    pub compute_capability: (u32, u32),
    /// The first PTX version with this target. No instruction that we select needs a later one.
    pub ptx_version: (u32, u32),
    /// The most shared memory that a block can opt in to.
    pub shared_bytes: u32,
    /// Multiprocessors of the usual card, for when none is at hand to ask.
    pub multiprocessors: u32,
    pub max_grid: [u32; 3],
    pub parameter_bytes: u32,
}

impl Target {
    pub const ALL: &[Target] = &[Target::Sm90a];

    pub fn features(self) -> &'static Features {
        match self {
            Target::Sm90a => &Features {
                name: "sm_90a",
                compute_capability: (9, 0),
                ptx_version: (8, 0),
                shared_bytes: 227 << 10,
                multiprocessors: 132,
                max_grid: [i32::MAX as u32, 65535, 65535],
                parameter_bytes: 4096,
            },
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.features().name)
    }
}
