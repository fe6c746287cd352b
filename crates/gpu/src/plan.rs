//! Everything that is decided about a kernel between its last rewrite and instruction selection.

use crate::allocate::Allocation;
use crate::barriers::Barriers;
use crate::copies::Copies;
use crate::hardware::{BLOCKS_WITH_ALL_BARRIERS, RESIDENT_LANES};
use crate::layouts::{RegisterLayouts, SharedLayouts};
use crate::legalize::{Attempt, Draft, Legal, legalize};
use crate::route::Routes;
use crate::tensor_memory::TensorMemory;
use crate::workspace::Workspace;
use crate::{Fallback, Options, Target, limits};
use smalti_diag::Result;
use smalti_ir::analysis::{Facts, Reach};
use smalti_ir::passes::{Stages, has_plain_loop};
use smalti_ir::{Kernel, Region, Verified};
use smalti_launch::{Buffer, Launch, Param};
use smalti_layout::LANES;

pub(crate) struct Plan {
    pub target: Target,
    pub kernel: Kernel,
    pub facts: Facts,
    pub reach: Reach,
    pub registers: RegisterLayouts,
    pub shared: SharedLayouts,
    pub barriers: Barriers,
    pub tensor_memory: TensorMemory,
    pub copies: Copies,
    pub routes: Routes,
    pub allocation: Allocation,
    /// The body of the loop in which a block stands in for those of a run-time grid.
    pub repeated: Option<Region>,
    pub workspace: Workspace,
    pub fallbacks: Vec<Fallback>,
}

impl Plan {
    /// Legalizes and plans. If the kernel has too little room, its plain loops get fewer stages, and
    /// then none. After that, smaller tiles are cut into pieces too.
    pub fn that_fits(verified: &Verified, options: Options, stages: &mut Stages) -> Result<Plan> {
        let attempt = |choices, stages: &mut Stages| {
            Plan::of(legalize(verified, options, choices, stages)?, options.target)
        };
        let if_it_fits = |sizes, most_stages, stages: &mut Stages| {
            let mut own = stages.afresh();
            let plan = attempt(Attempt { sizes, most_stages }, &mut own).ok()?;
            *stages = own;
            Some(plan)
        };
        let [sizes, smaller @ ..] = limits::WHOLE_TILES.map(limits::piece_sizes);
        if has_plain_loop(verified)
            && !sizes.are_exceeded(verified)
            && let Some(plan) =
                limits::STAGES.into_iter().find_map(|most| if_it_fits(sizes, Some(most), stages))
        {
            return Ok(plan);
        }
        attempt(Attempt { sizes, most_stages: None }, stages).or_else(|error| {
            let may_help = limits::is_about_room(&error) && options.allow_fallback;
            let mut smaller =
                smaller.into_iter().filter(|it| may_help && it.are_exceeded(verified));
            smaller.find_map(|sizes| if_it_fits(sizes, None, stages)).ok_or(error)
        })
    }

    fn of(legal: Legal, target: Target) -> Result<Plan> {
        let Legal { kernel, draft, repeated, workspace, fallbacks } = legal;
        let Draft { facts, reach, registers, shared, copies } = draft;
        let tensor_memory = TensorMemory::plan(&kernel, &facts, &reach, &shared)?;
        limits::check_parameters(&kernel, copies.maps.len(), target)?;
        let mut barriers = Barriers::plan(&kernel, &reach, target)?;
        barriers.find_shortcuts(&kernel, &reach, &copies, target);
        let routes = Routes::plan(&kernel, &reach, &registers, &copies);
        let mut allocation = Allocation::of(&kernel, &reach, &shared, &barriers, target)?;
        allocation.add_scratch(&kernel, &reach, &routes, target)?;
        Ok(Plan {
            target,
            kernel,
            facts,
            reach,
            registers,
            shared,
            barriers,
            tensor_memory,
            copies,
            routes,
            allocation,
            repeated,
            workspace,
            fallbacks,
        })
    }

    /// Whether more blocks might share a multiprocessor than would if each reserved all of its hardware
    /// barriers, as a block does that has a barrier's number in a register.
    pub fn is_limited_by_barriers(&self) -> bool {
        let more = BLOCKS_WITH_ALL_BARRIERS + 1;
        more * self.kernel.threads * LANES <= RESIDENT_LANES
            && more * self.allocation.total_bytes() <= self.target.features().shared_bytes
    }

    pub fn launch(&self) -> Launch {
        let kernel = &self.kernel;
        let buffer = |param: &smalti_ir::Param| Buffer {
            name: param.name.clone(),
            dtype: param.array.dtype,
            shape: param.array.shape.iter().map(|&size| size as usize).collect(),
        };
        let own = &kernel.params()[..self.workspace.own_params];
        let pointers = (0..own.len()).map(|buffer| Param::Buffer { buffer, offset: 0 });
        // The suffix keeps it apart from PTX's reserved words and from our own symbols.
        let entry = format!("{}_kernel", kernel.name);
        Launch {
            cluster: Some(kernel.cluster).filter(|_| kernel.cluster_size() > 1),
            dynamic_shared_bytes: self.allocation.total_bytes(),
            buffers: own.iter().map(buffer).chain(self.workspace.buffer(kernel)).collect(),
            cleared_bytes: self.workspace.cleared_bytes().into_iter().collect(),
            params: pointers
                .chain(self.workspace.pointers())
                .chain(self.copies.maps.iter().map(|map| self.workspace.placed(map)))
                .collect(),
            ..Launch::new(entry, kernel.grid, [kernel.threads * LANES, 1, 1])
        }
    }
}
