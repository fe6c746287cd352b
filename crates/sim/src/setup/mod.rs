//! Fits a launch to its kernel, and refuses what the driver or the hardware would.

mod allowed;
mod arguments;
mod fit;
mod frames;
mod names;
mod specials;
mod suspects;
mod views;

pub use arguments::Array;
pub use frames::Shown;

use crate::address::PARAM_START;
use crate::evidence::Evidence;
use crate::lanes::POISON_BYTE;
use crate::marks::GlobalMarks;
use crate::math::tensor_core::{Instruction, TensorCore};
use crate::program::{Product, Program, Region};
use allowed::Allowed;
use frames::Frames;
use std::sync::{Mutex, PoisonError};
use suspects::Suspects;
use views::Placed;

use crate::{Module, Numerics, Options, Undefined};
use smalti_diag::{Code, Diagnostic, Result, Source};
use smalti_launch::Launch;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How one run treats the shared memory that a `cp.async` would have written, had its guard been true.
pub struct SkippedBytes {
    /// Whether they may be read.
    pub are_excused: bool,
    /// What each byte of shared memory holds at the start.
    pub fill: u8,
    pub were_read: AtomicBool,
}

impl Default for SkippedBytes {
    fn default() -> SkippedBytes {
        SkippedBytes { are_excused: false, fill: POISON_BYTE, were_read: AtomicBool::new(false) }
    }
}

/// Everything about a run that doesn't change during it.
pub struct Setup<'a> {
    pub module: &'a Module,
    pub program: &'a Program,
    pub launch: &'a Launch,
    pub options: &'a Options,
    pub pedantic: bool,
    /// Whether there are faults that it may go past.
    pub goes_on: bool,
    pub allowed: Allowed,
    /// Found when a report first needs them.
    pub frames: OnceLock<Frames>,
    /// The options' own, if checks are on.
    pub undefined: Option<&'a Undefined>,
    /// There in the run that follows undefined values.
    pub marks: Option<Mutex<GlobalMarks>>,
    pub skipped: SkippedBytes,
    pub suspects: Suspects,
    pub arrays: Vec<Array>,
    /// Those of the options' placement.
    pub views: Vec<Placed<'a>>,
    /// The parameter space, from address zero.
    pub params: Vec<u8>,
    /// The shared variables and the dynamic array, in rising order.
    pub shared: Vec<Region>,
    pub sources: Vec<(u32, Source)>,
    pub cluster: [u32; 3],
    pub threads: usize,
    pub warps_per_block: usize,
    pub blocks_per_cluster: usize,
    pub clusters: u32,
    pub resident_clusters: usize,
    /// What each thread starts with, or zero if the kernel doesn't say.
    pub registers: u32,
    /// There if the run is profiled.
    pub evidence: Option<Evidence>,
}

fn volume(sizes: [u32; 3]) -> u64 {
    sizes.iter().fold(1, |volume: u64, &size| volume.saturating_mul(size.into()))
}

/// Whether a `.file` directive's string is `name`, with stand-ins for what PTX can't hold.
fn is_spelt(name: &str, string: &str) -> bool {
    let is_awkward = |c: char| !matches!(c, ' '..='~') || matches!(c, '"' | '\\');
    let mut pairs = name.chars().zip(string.chars());
    name.chars().count() == string.len()
        && pairs.all(|(own, spelt)| own == spelt || is_awkward(own))
}

fn shared_regions(program: &Program, dynamic_bytes: u32) -> Vec<Region> {
    let dynamic = Region { size: dynamic_bytes, ..program.dynamic_shared.clone() };
    match &program.shared[..] {
        // Mosaic GPU's dynamic array is an empty static one, which LLVM prints as one byte. It works
        // because dynamic memory follows the static variables.
        [only] if only.size == 1 && dynamic.name.is_empty() => {
            vec![Region { size: dynamic_bytes.max(1), ..only.clone() }]
        }
        fixed => fixed.iter().cloned().chain([dynamic]).collect(),
    }
}

impl<'a> Setup<'a> {
    pub fn new(module: &'a Module, launch: &'a Launch, options: &'a Options) -> Result<Setup<'a>> {
        launch.validate()?;
        let program = module.program(&launch.entry)?;
        let source = |name: &str| {
            let exact = options.sources.iter().find(|it| it.name() == name);
            exact.or_else(|| options.sources.iter().find(|it| is_spelt(it.name(), name))).cloned()
        };
        let files = module.files.iter();
        let cluster = launch.cluster.or(program.bounds.reqnctapercluster).unwrap_or([1; 3]);
        let threads = volume(launch.block) as usize;
        let mut setup = Setup {
            module,
            program,
            launch,
            options,
            pedantic: options.pedantic && options.checks,
            goes_on: options.keep_going || !options.allow.is_empty(),
            allowed: Allowed::default(),
            frames: OnceLock::new(),
            undefined: options.undefined.as_deref().filter(|_| options.checks),
            marks: None,
            skipped: SkippedBytes::default(),
            suspects: Suspects::default(),
            arrays: Vec::new(),
            views: Vec::new(),
            params: vec![0; PARAM_START as usize],
            shared: shared_regions(program, launch.dynamic_shared_bytes),
            sources: files
                .map(|(index, name)| {
                    (*index, source(name).unwrap_or_else(|| Source::on_disk(name)))
                })
                .collect(),
            cluster,
            threads,
            warps_per_block: threads.div_ceil(32),
            blocks_per_cluster: volume(cluster) as usize,
            clusters: 0,
            resident_clusters: 0,
            registers: 0,
            evidence: None,
        };
        setup.allowed = Allowed::new(&setup);
        setup.check_shapes()?;
        setup.clusters = (volume(launch.grid) / volume(cluster)) as u32;
        setup.count_resident()?;
        setup.check_cooperative()?;
        setup.place_views()?;
        setup.fill_params()?;
        setup.list_arrays()?;
        Ok(setup)
    }

    /// What adds up a product, unless fused multiply-adds do.
    pub fn tensor_core(&self, instruction: Instruction, product: &Product) -> Option<TensorCore> {
        let gpu = self.options.capability.map(|(major, minor)| 10 * major + minor);
        let target = gpu.unwrap_or(self.module.target.number);
        match self.options.numerics {
            Numerics::Fma => None,
            Numerics::Hardware => TensorCore::new(target, instruction, product),
        }
    }

    fn refuse(&self, code: Code, message: String, help: impl Into<String>) -> Result<()> {
        let at = self.program.position.span(&self.module.source);
        Err(Diagnostic::error(code, message).at(at).with_help(help).into())
    }

    /// For an undefined value: notes it, if it is to be judged later. If not, it is a fault.
    pub fn note_undefined(&self) -> bool {
        self.undefined.inspect(|it| it.was_seen.store(true, Relaxed)).is_some()
    }

    /// Whether the simulator itself is to judge undefined values.
    pub fn follows_undefined(&self) -> bool {
        self.undefined.is_some_and(|it| it.is_followed)
    }

    /// Whether an undefined register or quotient calls for that.
    pub fn follows_registers(&self) -> bool {
        self.undefined.is_some_and(|it| it.is_followed && !it.trusts_registers)
    }

    /// Only for the run that follows them.
    pub fn with_marks<T>(&self, work: impl FnOnce(&mut GlobalMarks) -> T) -> T {
        let marks = self.marks.as_ref().expect("the run follows undefined values");
        work(&mut marks.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn warps_per_cluster(&self) -> usize {
        self.warps_per_block * self.blocks_per_cluster
    }

    /// What exists of so many `bytes`, from an `offset` in dynamic shared memory.
    pub fn dynamic_bytes(&self, offset: u32, bytes: u32) -> std::ops::Range<usize> {
        let start = self.program.dynamic_shared.start.saturating_add(offset);
        let within = |at: u32| at.min(self.shared_end()) as usize;
        within(start)..within(start.saturating_add(bytes))
    }

    pub fn shared_end(&self) -> u32 {
        self.shared.last().map_or(0, Region::end)
    }
}
