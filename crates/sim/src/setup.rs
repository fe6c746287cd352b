//! Fits a launch to its kernel, and refuses what the driver or the hardware would.

use crate::address::{self, PARAM_START};
use crate::machine::SkippedBytes;
use crate::math::tensor_core::{Instruction, TensorCore};
use crate::profile::Evidence;
use crate::program::{Op, Product, Program, Region, Roots, Special, root};
use crate::report::{Allowed, Frames, plural};
use crate::target::REGISTERS_PER_MULTIPROCESSOR;
use crate::{Module, Numerics, Options, Undefined, limits, tensor_map};
use rustc_hash::FxHashSet;
use smalti_diag::{Code, Diagnostic, Result, Source, codes};
use smalti_launch::{Image, Launch, Param, Reference, TensorMap};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// What the driver gives a cooperative launch: a word that no kernel reads, and the grid's barrier.
const GRID_WORKSPACE: [u8; 8] = [0; 8];

/// An array in global memory: a module's variable, the grid's workspace or a launch's buffer.
pub struct Array {
    pub name: String,
    pub size: u64,
    pub element_bits: u64,
    pub shape: Vec<usize>,
    pub is_read: bool,
    pub is_written: bool,
    /// Whether accesses to it can race, and so are recorded.
    pub is_tracked: bool,
    /// Whether reading it before a write gives an undefined value.
    pub starts_empty: bool,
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
    pub skipped: SkippedBytes,
    pub arrays: Vec<Array>,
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

fn coordinates(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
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
            skipped: SkippedBytes::default(),
            arrays: Vec::new(),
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

    fn check_shapes(&self) -> Result<()> {
        let (Launch { block, grid, .. }, bounds, cluster) =
            (self.launch, &self.program.bounds, self.cluster);
        let mismatch =
            |message, help: &str| self.refuse(codes::LAUNCH_SHAPE_MISMATCH, message, help);
        if let Some(required) = bounds.reqntid.filter(|required| required != block) {
            return mismatch(
                format!("the block is {block:?}, and the kernel needs {required:?}"),
                "launch with the shape in `.reqntid`",
            );
        }
        if let Some(most) = bounds.maxntid.map(volume).filter(|&most| most < volume(*block)) {
            return mismatch(
                format!(
                    "the block has {} threads, and the kernel takes at most {most}",
                    self.threads
                ),
                "stay within `.maxntid`",
            );
        }
        if let Some(required) = bounds.reqnctapercluster.filter(|&required| required != cluster) {
            return mismatch(
                format!("the cluster is {cluster:?}, and the kernel needs {required:?}"),
                "launch with the shape in `.reqnctapercluster`",
            );
        }
        let most = if self.module.target.number < 90 {
            1
        } else {
            bounds.maxclusterrank.unwrap_or(16).min(16)
        };
        if !(1..=u64::from(most)).contains(&volume(cluster)) {
            let message = format!(
                "the cluster is {cluster:?}, and this kernel on {} takes at most {most} blocks",
                self.module.target()
            );
            return mismatch(message, "use a smaller cluster; clusters need sm_90 or later");
        }
        if grid.iter().zip(cluster).any(|(blocks, size)| !blocks.is_multiple_of(size)) {
            return mismatch(
                format!("the grid {grid:?} isn't a whole number of {cluster:?} clusters"),
                "round the grid up",
            );
        }
        if bounds.explicitcluster && self.launch.cluster.or(bounds.reqnctapercluster).is_none() {
            return mismatch(
                "the kernel is `.explicitcluster`, and the launch has no cluster".into(),
                "give the launch a cluster shape",
            );
        }
        if volume(*grid) > limits::BLOCKS {
            let message = format!("the grid has more than {} blocks", limits::BLOCKS);
            return self.refuse(codes::SIMULATOR_LIMIT, message, "simulate a smaller problem");
        }
        Ok(())
    }

    fn count_resident(&mut self) -> Result<()> {
        let (target, bounds) = (&self.module.target, &self.program.bounds);
        let (capacity, threads) = (target.capacity(), self.warps_per_block as u32 * 32);
        let shared = self.program.static_shared_bytes + self.launch.dynamic_shared_bytes;
        if shared > capacity.shared_bytes {
            let message = format!(
                "a block needs {shared} bytes of shared memory, and {} has {}",
                target.name, capacity.shared_bytes
            );
            return self.refuse(
                codes::BLOCK_DOES_NOT_FIT,
                message,
                "use smaller tiles or fewer stages",
            );
        }
        let fitting = |threads: u64| {
            (u64::from(REGISTERS_PER_MULTIPROCESSOR) / threads.max(1)).min(256) as u32 & !7
        };
        let bounded = bounds.maxntid.or(bounds.reqntid).zip(bounds.minnctapersm);
        let bounded =
            bounded.map(|(shape, blocks)| fitting(volume(shape).saturating_mul(blocks.into())));
        self.registers =
            bounds.maxnreg.map(|count| count.min(256).next_multiple_of(8)).or(bounded).unwrap_or(0);
        // ptxas starts a kernel with no more than its largest `setmaxnreg.inc` asks for.
        let increases = self.program.code.iter().filter_map(|instr| match instr.op {
            Op::SetMaxRegisters { increase: true, count } => Some(count),
            _ => None,
        });
        self.registers = self.registers.min(increases.max().unwrap_or(u32::MAX));
        if self.registers * threads > REGISTERS_PER_MULTIPROCESSOR {
            let message = format!(
                "{threads} threads of {} registers need {}, and a multiprocessor has {REGISTERS_PER_MULTIPROCESSOR}",
                self.registers,
                self.registers * threads
            );
            return self.refuse(
                codes::BLOCK_DOES_NOT_FIT,
                message,
                format!("lower `.maxnreg` to {}", fitting(threads.into())),
            );
        }
        let blocks = (capacity.blocks)
            .min(capacity.threads / threads)
            .min((capacity.shared_bytes + 1024) / (shared + 1024))
            .min(REGISTERS_PER_MULTIPROCESSOR / (self.registers * threads).max(1));
        let resident = u64::from(blocks) * u64::from(self.options.multiprocessors);
        self.resident_clusters = (resident / volume(self.cluster)).max(1) as usize;
        Ok(())
    }

    pub fn is_cooperative(&self) -> bool {
        // A grid's barrier traps without the workspace. Other uses of a grid only look for it.
        let may_trap = || self.program.code.iter().any(|instr| matches!(instr.op, Op::Trap));
        self.launch.cooperative.unwrap_or_else(|| self.program.reads_grid_workspace && may_trap())
    }

    fn check_cooperative(&self) -> Result<()> {
        if !self.is_cooperative() || self.clusters as usize <= self.resident_clusters {
            return Ok(());
        }
        let message = format!(
            "a cooperative launch has {}, and only {} can be resident at one time on {}",
            plural(volume(self.launch.grid), "block"),
            self.resident_clusters * self.blocks_per_cluster,
            plural(self.options.multiprocessors, "multiprocessor"),
        );
        let help = match self.launch.cooperative {
            Some(_) => "launch fewer blocks, and have each loop over the work",
            None => {
                "launch fewer blocks; if the kernel never reaches its grid barrier, set `cooperative` to false"
            }
        };
        self.refuse(codes::LAUNCH_SHAPE_MISMATCH, message, help)
    }

    /// Cooperative groups trap if a grid barrier has no workspace.
    pub fn trap_help(&self) -> &'static str {
        if self.program.reads_grid_workspace && !self.is_cooperative() {
            "`grid.sync()` traps unless the launch is cooperative, and this one isn't; set `cooperative` to true"
        } else {
            "see why the kernel gave up at this line"
        }
    }

    /// The names and first contents of the arrays that come before the launch's buffers.
    pub fn own_arrays(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let variables = self.module.globals.variables.iter();
        let workspace = ("grid workspace", &GRID_WORKSPACE[..]);
        let variables = variables.map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
        variables.chain(self.program.reads_grid_workspace.then_some(workspace))
    }

    pub fn first_buffer(&self) -> usize {
        self.module.globals.variables.len() + usize::from(self.program.reads_grid_workspace)
    }

    /// The bytes of a pointer or a tensor map.
    pub fn resolve(&self, reference: Reference) -> Vec<u8> {
        let array = self.first_buffer() + reference.buffer();
        match reference {
            Reference::Pointer { offset, .. } => {
                (address::array_start(array) + offset).to_le_bytes().into()
            }
            Reference::TensorMap(map) => tensor_map::encode(map, array).into(),
        }
    }

    fn fill_params(&mut self) -> Result<()> {
        let (wanted, given) = (&self.program.params, &self.launch.params);
        for (index, (region, param)) in wanted.iter().zip(given).enumerate() {
            let what = match param {
                Param::Buffer { .. } => "a buffer's address",
                Param::I32(_) => "an i32",
                Param::I64(_) => "an i64",
                Param::F32(_) => "an f32",
                Param::Null => "a null pointer",
                Param::TensorMap(_) => "a tensor map",
                Param::Bytes(_) => "a value",
                Param::Struct(_) => "a structure",
            };
            let Image { mut bytes, references } = param.image();
            for (at, reference) in references {
                let resolved = self.resolve(reference);
                bytes[at..][..resolved.len()].copy_from_slice(&resolved);
            }
            let (name, size) = (&region.name, region.size);
            if bytes.len() != size as usize {
                let message = format!(
                    "parameter {index}, `{name}`, takes {size} bytes, and the launch gives {what} of {}",
                    bytes.len()
                );
                return self.refuse(
                    codes::PARAMETER_MISMATCH,
                    message,
                    "give one value of the right size for each `.param`, in order",
                );
            }
            if param.align() == TensorMap::ALIGN && region.align < 64 {
                let message = format!(
                    "parameter {index}, `{name}`, takes a tensor map and isn't aligned to 64 bytes"
                );
                return self.refuse(codes::PARAMETER_MISMATCH, message, "declare it `.align 64`");
            }
            self.params.resize(region.start as usize, 0);
            self.params.extend(bytes);
        }
        if wanted.len() == given.len() {
            return Ok(());
        }
        let counts = format!(
            "the kernel has {} parameters, and the launch gives {}",
            wanted.len(),
            given.len()
        );
        let message = match wanted.get(given.len()) {
            Some(missing) => {
                format!("{counts}: nothing for parameter {}, `{}`", given.len(), missing.name)
            }
            None => format!("{counts}: parameter {} is the first too many", wanted.len()),
        };
        self.refuse(
            codes::PARAMETER_MISMATCH,
            message,
            "give one value for each `.param`; Triton's kernels end with two null pointers",
        )
    }

    fn list_arrays(&mut self) -> Result<()> {
        let (params, first_buffer) = (&self.launch.params, self.first_buffer());
        let mut roots: Vec<Roots> =
            (0..first_buffer).map(|index| root(params.len() + index)).collect();
        roots.resize(first_buffer + self.launch.buffers.len(), 0);
        let targets = |value: &Param| {
            let references = value.image().references.into_iter();
            references.map(|(_, it)| first_buffer + it.buffer()).collect::<Vec<_>>()
        };
        for (index, param) in params.iter().enumerate() {
            targets(param).into_iter().for_each(|array| roots[array] |= root(index));
        }
        // The analysis doesn't know what buffers hold at the start. So any access may reach an array
        // that one points to, and a tensor map may be copied to any array and read there.
        let fields = self.launch.buffer_fields.values().flatten();
        let indirect: FxHashSet<usize> = fields.flat_map(|field| targets(&field.value)).collect();
        let variables =
            self.own_arrays().map(|(name, bytes)| (name, bytes.len() as u64, 8, vec![bytes.len()]));
        let buffers =
            self.launch.buffers.iter().map(|it| {
                (it.name.as_str(), it.size(), u64::from(it.dtype.bits()), it.shape.clone())
            });
        let (uses, mut arrays) = (self.program.uses, Vec::new());
        for ((name, size, element_bits, shape), roots) in variables.chain(buffers).zip(roots) {
            if size > limits::BUFFER_BYTES {
                let message = format!("`{name}` has more than {} GiB", limits::BUFFER_BYTES >> 30);
                return self.refuse(codes::SIMULATOR_LIMIT, message, "simulate a smaller problem");
            }
            let reaches = |used: Roots| used & roots != 0 || indirect.contains(&arrays.len());
            let is_read = reaches(uses.read) || !indirect.is_empty();
            let is_written = reaches(uses.written);
            let buffer = arrays.len().checked_sub(first_buffer);
            let starts_empty = (self.undefined.zip(buffer))
                .is_some_and(|(undefined, buffer)| undefined.empty_buffers.contains(&buffer));
            let is_tracked =
                starts_empty || self.options.checks && is_written && reaches(uses.weakly);
            arrays.push(Array {
                name: name.into(),
                size,
                element_bits,
                shape,
                is_read,
                is_written,
                is_tracked,
                starts_empty,
            });
        }
        self.arrays = arrays;
        Ok(())
    }

    /// For an undefined value: whether it is only noted, for the caller to look into.
    pub fn puts_off_undefined(&self) -> bool {
        let noting = self.undefined.filter(|it| !it.is_fault);
        noting.inspect(|it| it.was_seen.store(true, Relaxed)).is_some()
    }

    pub fn warps_per_cluster(&self) -> usize {
        self.warps_per_block * self.blocks_per_cluster
    }

    fn clusters_along(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.launch.grid[axis] / self.cluster[axis])
    }

    /// A block's `%ctaid`.
    pub fn block_id(&self, cluster: u32, rank: usize) -> [u32; 3] {
        let (outer, inner) =
            (coordinates(cluster, self.clusters_along()), coordinates(rank as u32, self.cluster));
        [0, 1, 2].map(|axis| outer[axis] * self.cluster[axis] + inner[axis])
    }

    pub fn shared_end(&self) -> u32 {
        self.shared.last().map_or(0, Region::end)
    }

    /// A special register's value for a lane of the cluster's `warp`.
    #[inline(always)]
    pub fn special(&self, special: Special, cluster: u32, warp: usize, lane: u32) -> u32 {
        let (rank, warp) = (warp / self.warps_per_block, (warp % self.warps_per_block) as u32);
        let (launch, multiprocessors) = (self.launch, self.options.multiprocessors.max(1));
        let shared = |offset: u32| (rank as u32) << address::RANK_SHIFT | offset;
        match special {
            Special::Thread(0) if launch.block[1..] == [1, 1] => warp * 32 + lane,
            Special::Thread(axis) => coordinates(warp * 32 + lane, launch.block)[axis],
            Special::BlockSize(axis) => launch.block[axis],
            Special::Block(axis) => self.block_id(cluster, rank)[axis],
            Special::GridSize(axis) => launch.grid[axis],
            Special::Cluster(axis) => coordinates(cluster, self.clusters_along())[axis],
            Special::Clusters(axis) => self.clusters_along()[axis],
            Special::BlockInCluster(axis) => coordinates(rank as u32, self.cluster)[axis],
            Special::ClusterSize(axis) => self.cluster[axis],
            Special::Rank => rank as u32,
            Special::Ranks => self.blocks_per_cluster as u32,
            Special::Lane => lane,
            Special::Warp => warp,
            Special::LanesBelow => !(!0 << lane),
            Special::LanesUpTo => !(!1 << lane),
            Special::LanesAbove => !1 << lane,
            Special::LanesFrom => !0 << lane,
            Special::OwnLane => 1 << lane,
            Special::Multiprocessor => {
                (cluster * self.blocks_per_cluster as u32 + rank as u32) % multiprocessors
            }
            Special::Multiprocessors => multiprocessors,
            Special::DynamicSharedBytes => launch.dynamic_shared_bytes,
            Special::TotalSharedBytes => {
                self.program.static_shared_bytes + launch.dynamic_shared_bytes
            }
            Special::IsExplicitCluster => {
                u32::from(launch.cluster.or(self.program.bounds.reqnctapercluster).is_some())
                    .wrapping_neg()
            }
            Special::Shared(offset) => shared(offset),
            Special::DynamicShared => shared(self.program.dynamic_shared.start),
            Special::GridWorkspace if self.is_cooperative() => {
                (address::array_start(self.module.globals.variables.len()) >> 32) as u32
            }
            Special::GridWorkspace => 0,
        }
    }
}
