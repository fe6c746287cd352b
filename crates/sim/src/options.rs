//! What a caller chooses of a run: its schedules, checks, numerics and limits.

use crate::profile::Profiler;
use crate::words::coordinates;
use crate::{Allowance, Placement};
use smalti_diag::Span;
use smalti_diag::{Diagnostic, Error, Source, codes};
use smalti_launch::{Buffer, Launch};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// How to [`run`](crate::run) a kernel.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Picks the schedule. With 0, each warp runs until it blocks and copies land as late as they
    /// can. Any other seed shuffles warps, blocks and completions.
    pub seed: u64,
    /// How many schedules to try, from `seed` up. The buffers keep the last one's results.
    pub schedules: u32,
    /// Whether to check ordering: races, fences, unwritten memory and barrier phases. What can't be
    /// run at all, such as a deadlock or an access out of bounds, is reported either way.
    pub checks: bool,
    /// Whether to warn of what the manual forbids but working compilers do.
    pub pedantic: bool,
    /// Whether to go on after a fault where that is possible, and report each distinct one.
    pub keep_going: bool,
    /// Faults that neither stop the run nor fail it. A warning lists them.
    pub allow: Vec<Allowance>,
    /// How matrix products are added up.
    pub numerics: Numerics,
    /// The compute capability whose tensor cores [`Numerics::Hardware`] follows, for PTX that runs on
    /// a later GPU than its `.target`.
    pub capability: Option<(u32, u32)>,
    /// The most instructions that the warps of one block may run in all.
    pub step_limit: u64,
    /// With the kernel's occupancy, this decides how many blocks can run at one time.
    pub multiprocessors: u32,
    /// Called now and then during a run, from any thread.
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// Asked often, from any thread. Once it says yes, as it must from then on, the run fails.
    pub is_cancelled: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// Whether to fill [`Report::executed`].
    pub coverage: bool,
    /// Where to leave a profile, if one is wanted.
    pub profiler: Option<Profiler>,
    /// Texts for the names in `.file` directives. The others are looked for on disk.
    pub sources: Vec<Source>,
    /// Without it, only reads of unwritten shared and tensor memory are looked for, and are faults.
    pub undefined: Option<Arc<Undefined>>,
    /// Where the buffers lie, and the parts of them that the kernel may use.
    pub placement: Option<Arc<Placement>>,
}

/// How the simulator adds up the floating-point products of `mma.sync`, `wgmma` and `tcgen05.mma`.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
#[non_exhaustive]
pub enum Numerics {
    /// By f32 fused multiply-adds in order of `k`, on every target. It is the faster.
    #[default]
    Fma,
    /// With the alignment and truncation of the tensor cores of the PTX's target.
    Hardware,
}

impl Numerics {
    /// What the command and Python call it.
    pub fn name(self) -> &'static str {
        match self {
            Numerics::Fma => "fma",
            Numerics::Hardware => "hardware",
        }
    }
}

impl FromStr for Numerics {
    type Err = Error;

    fn from_str(name: &str) -> Result<Numerics, Error> {
        [Numerics::Fma, Numerics::Hardware].into_iter().find(|it| it.name() == name).ok_or_else(
            || {
                Diagnostic::error(codes::BAD_ARGUMENTS, format!("there are no numerics `{name}`"))
                    .with_help("use `fma` or `hardware`")
                    .into()
            },
        )
    }
}

/// How to look for undefined values, for a caller that knows what the kernel means. They come from
/// unwritten memory, and from wherever the PTX's `undefined unless` and `fresh` comments say.
#[derive(Debug, Default)]
pub struct Undefined {
    /// The launch's buffers that hold nothing at the start.
    pub empty_buffers: Vec<usize>,
    /// For some other buffers, the bytes that hold nothing at the start, in rising order.
    pub empty_parts: BTreeMap<usize, Vec<Range<u64>>>,
    /// The buffers that the caller throws away, so that they may hold anything at exit.
    pub discarded_buffers: Vec<usize>,
    /// Whether the simulator judges such values, by the rules of docs/language.md, in a second run.
    /// Registers, local memory and quotients then count too. If not, judging is left to the caller.
    pub is_followed: bool,
    /// Whether only unwritten shared, tensor and global memory calls for that second run. Other compilers
    /// leave a register unassigned in the lanes whose results they drop. Their maths functions branch on
    /// whatever those lanes hold, so a branch around mere arithmetic then counts as a `selp`.
    pub trusts_registers: bool,
    /// Whether a global load may race with a store of its own block, if its value is dropped or a shuffle comes
    /// between the two in one warp. Triton does both. Finding that out takes more runs, and `is_followed`.
    pub excuses_loads: bool,
    /// Set if the run went on with one, whether or not it then failed.
    pub was_seen: AtomicBool,
}

/// The part of one of [`Undefined::empty_buffers`] that the kernel never wrote. If such values are
/// followed, it may be of any buffer, and includes the mere copies of undefined values.
#[derive(Clone, Debug)]
pub struct Unwritten {
    /// Its place among the launch's buffers.
    pub buffer: usize,
    /// The first such byte.
    pub first: u64,
    /// How many there are.
    pub bytes: u64,
    /// Where one of those values was read, if any was.
    pub read_at: Option<Span>,
    /// Names the first element that holds a copy of it.
    pub first_copy: Option<String>,
}

impl Unwritten {
    /// The warning for it. A caller that knows where the buffer is declared can add that place.
    pub fn warning(&self, launch: &Launch) -> Diagnostic {
        let Buffer { name, dtype, shape } = &launch.buffers[self.buffer];
        let elements = |bytes: u64| bytes * 8 / u64::from(dtype.bits());
        let total = shape.iter().product::<usize>() as u64;
        let count = elements(self.bytes).max(1).min(total);
        let state = match self.read_at {
            Some(_) => "hold values that nothing wrote",
            None => "are never written",
        };
        let message = format!("{count} of the {total} elements of `{name}` {state}");
        let warning = Diagnostic::warning(codes::EVAL_UNWRITTEN_OUTPUT, message)
            .with_note(format!("the first is {:?}", coordinates(shape, elements(self.first))))
            .with_help("check that a store reaches each, in every block and step, or else mask them in the caller");
        self.read_at
            .iter()
            .fold(warning, |it, span| it.with_label(span.clone(), "this reads such a value"))
    }
}

impl Default for Options {
    fn default() -> Options {
        Options {
            seed: 0,
            schedules: 1,
            checks: true,
            pedantic: false,
            keep_going: false,
            allow: Vec::new(),
            numerics: Numerics::default(),
            capability: None,
            step_limit: 250_000_000,
            multiprocessors: 132,
            progress: None,
            is_cancelled: None,
            coverage: false,
            profiler: None,
            sources: Vec::new(),
            undefined: None,
            placement: None,
        }
    }
}

impl Profiler {
    /// Profiles the runs that use `options`.
    pub fn attach(options: &mut Options) -> Profiler {
        options.profiler.insert(Profiler::default()).clone()
    }
}

/// How far a run has got. The counts cover all its schedules.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The blocks that have finished.
    pub blocks_done: u64,
    /// The blocks in all.
    pub blocks: u64,
    /// The instructions that warps have run so far.
    pub instructions: u64,
}

/// What a run without faults, or with only allowed ones, leaves behind.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What [`Options::pedantic`] found, once for each cause, and what came of [`Options::allow`].
    pub warnings: Vec<Diagnostic>,
    /// The blocks in the grid.
    pub blocks: u64,
    /// The blocks that can be resident at one time.
    pub resident_blocks: u64,
    /// The instructions that warps ran, in the last schedule.
    pub instructions: u64,
    /// What `vprintf` wrote in the last schedule: block by block, each in the order in which it ran.
    /// Past [`limits::PRINTED_BYTES`](crate::limits::PRINTED_BYTES), a last line says that it is cut.
    pub printed: String,
    /// One for each buffer that the last schedule left partly unwritten.
    pub unwritten: Vec<Unwritten>,
    /// The schedules that ran.
    pub schedules: u32,
    /// What ran, if [`Options::coverage`] asked for it.
    pub executed: BTreeSet<Executed>,
}

/// An instruction that at least one lane ran, and one way in which it did.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Executed {
    /// Its line in the PTX text, from 1.
    pub line: u32,
    /// Every instruction has [`Mode::Plain`], and some have others too.
    pub mode: Mode,
}

/// What an instruction's text doesn't show of how it ran.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
#[non_exhaustive]
pub enum Mode {
    /// It ran.
    Plain,
    /// A tensor copy's map.
    Box {
        /// The swizzle's span, or 0 for none.
        swizzle_bytes: u32,
    },
    /// The instruction descriptor of a `tcgen05.mma`.
    Product {
        /// Its types, shape and other fields.
        bits: u32,
    },
    /// A matrix descriptor.
    Descriptor {
        /// `'a'` or `'b'`.
        operand: char,
        /// The swizzle's span, or 0 for none.
        swizzle_bytes: u32,
        /// Whether K is the contiguous dimension.
        k_major: bool,
        /// Whether some address depends on the leading offset.
        uses_leading: bool,
        /// Whether some address depends on the stride offset.
        uses_stride: bool,
        /// Whether it starts part of the way through the swizzle's pattern.
        inside_atom: bool,
    },
}
