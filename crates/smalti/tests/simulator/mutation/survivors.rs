//! Why the mutants that the simulator doesn't report are still correct kernels.

use super::Path::{Fallback, Tma};
use super::changes::Change::{self, GlobalOnly, Relaxed, Removed};
use super::{Mutant, Path};
use std::fmt;

/// It covers one survivor for each of its instructions, paths and changes.
pub(super) struct Explanation {
    kernel: &'static str,
    paths: &'static [Path],
    /// How the source starts at the `.loc`, how the opcode starts, and which such instruction it is.
    instructions: &'static [(&'static str, &'static str, usize)],
    changes: &'static [Change],
    /// Of the PTX manual.
    section: &'static str,
    why: &'static str,
}

impl Explanation {
    pub fn covers(&self, Mutant { kernel, path, site, change }: &Mutant) -> bool {
        let is_site = |&(source, opcode, ordinal)| {
            site.source.starts_with(source)
                && site.opcode.starts_with(opcode)
                && site.ordinal == ordinal
        };
        *kernel == self.kernel
            && self.paths.contains(path)
            && self.changes.contains(change)
            && self.instructions.iter().any(is_site)
    }

    pub fn survivors(&self) -> usize {
        self.instructions.len() * self.paths.len() * self.changes.len()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (PTX manual, {})", self.why, self.section)
    }
}

const ARRIVE: &str = "mbarrier.arrive.shared";
const EXPECT: &str = "mbarrier.arrive.expect_tx";
const WAIT: &str = "mbarrier.try_wait";

const NOTHING_TO_RELEASE: &str = "The thread has no write of its own that another arrival doesn't \
    release, and the copy's completion orders the copy's data.";
const NOTHING_TO_ACQUIRE: &str =
    "An acquire orders only later accesses, and the loader makes none after its drain.";
const ONLY_CONVERGES: &str = "It orders no memory, and only brings the loader's warp together after \
    its leader has run alone. The simulator does that anyway where the lanes' paths join.";

pub(super) const EXPLANATIONS: &[Explanation] = &[
    Explanation {
        kernel: "matmul",
        paths: &[Tma, Fallback],
        instructions: &[("copy_async(a", EXPECT, 1), ("copy_async_with(b", EXPECT, 1)],
        changes: &[Relaxed],
        section: "8.8 and 8.9.1.1",
        why: NOTHING_TO_RELEASE,
    },
    Explanation {
        kernel: "matmul",
        paths: &[Fallback],
        instructions: &[("copy_async(a", ARRIVE, 1)],
        changes: &[Relaxed],
        section: "8.8 and 9.7.13.15.6",
        why: "The phase also needs the same lane's later arrival for `b`, which releases `a` too.",
    },
    Explanation {
        kernel: "matmul",
        paths: &[Tma, Fallback],
        instructions: &[("wait());", WAIT, 1)],
        changes: &[Relaxed],
        section: "8.8",
        why: NOTHING_TO_ACQUIRE,
    },
    Explanation {
        kernel: "matmul",
        paths: &[Fallback],
        instructions: &[("arrive());", "bar.warp.sync", 1), ("arrive();", "bar.warp.sync", 1)],
        changes: &[Removed],
        section: "9.7.15.7.2 and 9.7.15.7.3",
        why: "The barrier passes on the last tile's stores to `c`, which the loader never reads. \
            Only MMAs read the stage, and each lane has waited for the whole warp's wgmma-group.",
    },
    Explanation {
        kernel: "attention",
        paths: &[Tma],
        instructions: &[
            ("copy_async(rows", EXPECT, 1),
            ("copy_async(rows", EXPECT, 2),
            ("copy_async(self", EXPECT, 1),
        ],
        changes: &[Relaxed],
        section: "8.8 and 8.9.1.1",
        why: NOTHING_TO_RELEASE,
    },
    Explanation {
        kernel: "attention",
        paths: &[Tma, Fallback],
        instructions: &[("wait());", WAIT, 1), ("arrive());", ARRIVE, 1)],
        changes: &[Relaxed],
        section: "8.8",
        why: "`turn` only staggers the workers. Neither reads what the other writes.",
    },
    Explanation {
        kernel: "attention",
        paths: &[Fallback],
        instructions: &[("copy_async(self", ARRIVE, 1), ("wait();", WAIT, 1)],
        changes: &[Relaxed],
        section: "9.7.13.1",
        why: "The warpgroup stored the queries itself, and its `bar.sync` has already ordered them.",
    },
    Explanation {
        kernel: "attention",
        paths: &[Fallback],
        instructions: &[("wait(step + 1)", WAIT, 1), ("wait(step + 1)", WAIT, 2)],
        changes: &[Relaxed],
        section: "8.8",
        why: "The worker acquires the step before's values before it reads these keys, and the \
            loader released those after it had stored the keys.",
    },
    Explanation {
        kernel: "attention",
        paths: &[Fallback],
        instructions: &[("commit_smem()", "fence.proxy.async", 1)],
        changes: &[Removed, GlobalOnly],
        section: "8.6 and 9.7.9.25.2",
        why: "The result leaves by ordinary loads, which are in the same proxy as its stores.",
    },
    Explanation {
        kernel: "attention",
        paths: &[Tma],
        instructions: &[("for_each(", "bar.warp.sync", 1)],
        changes: &[Removed],
        section: "9.7.13.2",
        why: ONLY_CONVERGES,
    },
    Explanation {
        kernel: "matmul",
        paths: &[Tma, Fallback],
        instructions: &[("for_each(used", "bar.warp.sync", 1)],
        changes: &[Removed],
        section: "9.7.13.2",
        why: ONLY_CONVERGES,
    },
    Explanation {
        kernel: "matmul",
        paths: &[Tma],
        instructions: &[("grid(", "fence.mbarrier_init", 1)],
        changes: &[Removed],
        section: "9.7.13.3",
        why: "The cluster's arrival that follows is a release itself.",
    },
    Explanation {
        kernel: "matmul",
        paths: &[Tma],
        instructions: &[("grid(", "barrier.cluster.wait", 2)],
        changes: &[Removed],
        section: "9.7.13.3",
        why: "It keeps a block from exiting while the other may reach into it. But each has already \
            waited for every arrival and copy that the other sends it.",
    },
];
