//! The GPU back end: verified IR in, PTX and a [`Launch`] out.
//!
//! `compile_and` lists the stages in order. Each has a module of its own.

mod allocate;
mod barriers;
mod byte_counts;
mod copies;
pub mod describe;
mod fallback;
mod layouts;
mod legalize;
mod limits;
mod ptx;
mod route;
mod select;
mod sync;
mod target;
mod tensor_memory;

pub use ptx::unescaped;
pub use smalti_ir::Fallback;
pub use target::{Feature, Features, Target};

use allocate::Allocation;
use barriers::Barriers;
use copies::Copies;
use layouts::{RegisterLayouts, SharedLayouts};
use route::Routes;
use smalti_diag::Result;
use smalti_ir::analysis::{Facts, Reach};
use smalti_ir::passes::{add_checks, allow_undefined_operands, remove_unreached, simplify};
use smalti_ir::{Kernel, Verified};
use smalti_launch::{Buffer, Launch, Param};
use smalti_layout::LANES;
use tensor_memory::TensorMemory;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target: Target,
    /// Whether an operation that the hardware can't do directly may be done another way.
    pub allow_fallback: bool,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub ptx: String,
    /// Its buffers are the kernel's parameters, in order.
    pub launch: Launch,
    pub fallbacks: Vec<Fallback>,
}

/// A legal kernel, and everything decided about it before instructions are selected.
struct Plan {
    target: Target,
    kernel: Kernel,
    facts: Facts,
    reach: Reach,
    registers: RegisterLayouts,
    shared: SharedLayouts,
    barriers: Barriers,
    tensor_memory: TensorMemory,
    copies: Copies,
    routes: Routes,
    allocation: Allocation,
}

pub fn compile(verified: &Verified, options: Options) -> Result<Output> {
    compile_and(verified, options, &mut |_| {})
}

/// Compiles, and shows the plan to `inspect`.
fn compile_and(
    verified: &Verified,
    options: Options,
    inspect: &mut dyn FnMut(&Plan),
) -> Result<Output> {
    let target = options.target;
    let mut kernel = Kernel::clone(verified);
    limits::check_tiles(&kernel)?;
    allow_undefined_operands(&mut kernel);
    add_checks(&mut kernel);
    remove_unreached(&mut kernel);
    simplify(&mut kernel);
    let mut fallbacks = fallback::survey(&kernel, target)?;
    byte_counts::check(&kernel)?;
    legalize::legalize(&mut kernel, verified.declared_layouts(), target)?;
    let (mut facts, mut reach) = (Facts::of(&kernel), Reach::of(&kernel));
    limits::check_kernel(&kernel, verified.registers(), &reach, target)?;

    let mut registers = RegisterLayouts::infer(&kernel, &facts, &reach);
    let mut shared = SharedLayouts::infer(&kernel, &facts, &registers)?;
    let (mut barriers, tensor_memory) =
        (Barriers::plan(&kernel, &reach, target)?, TensorMemory::plan(&kernel, &facts, &shared)?);
    let allocate =
        |shared: &SharedLayouts| Allocation::of(&kernel, &reach, shared, &barriers, target);
    let mut allocation = allocate(&shared).or_else(|_| {
        shared.remove_padding();
        allocate(&shared)
    })?;

    let mut copies = Copies::plan(&kernel, &facts, &reach, &shared, target);
    fallbacks.append(&mut copies.fallbacks);
    if !options.allow_fallback {
        Fallback::forbid(&fallbacks, target.features().name)?;
    }
    if copies.needs_expansion {
        copies.expand(&mut kernel, &reach);
        simplify(&mut kernel);
        (facts, reach) = (Facts::of(&kernel), Reach::of(&kernel));
        registers = RegisterLayouts::infer(&kernel, &facts, &reach);
    }
    limits::check_parameters(&kernel, copies.maps.len(), target)?;

    barriers.find_shortcuts(&kernel, &reach, &copies);
    let routes = Routes::plan(&kernel, &reach, &registers);
    allocation.add_scratch(&kernel, &reach, &routes, target)?;

    let plan = Plan {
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
    };
    inspect(&plan);
    let body = select::select(&plan, &sync::Synchronization::of(&plan), verified.registers());
    let launch = launch(&plan);
    launch.validate()?;
    let function = ptx::Function {
        name: launch.entry.clone(),
        target,
        buffers: launch.buffers.iter().map(|buffer| buffer.name.clone()).collect(),
        tensor_maps: plan.copies.maps.len(),
        lanes: launch.block[0],
        cluster: launch.cluster,
        max_registers: (verified.registers().is_dynamic() && target.has(Feature::SetRegisters))
            .then_some(verified.registers().at_entry),
        runs_alone: 2 * launch.dynamic_shared_bytes > target.features().shared_bytes,
        allocations: plan.allocation.contents(&plan.kernel, &plan.barriers),
        body,
    };
    Ok(Output { ptx: ptx::print(&function), launch, fallbacks })
}

fn launch(plan: &Plan) -> Launch {
    let kernel = &plan.kernel;
    let buffer = |param: &smalti_ir::Param| Buffer {
        name: param.name.clone(),
        dtype: param.array.dtype,
        shape: param.array.shape.iter().map(|&size| size as usize).collect(),
    };
    let pointers = (0..kernel.params().len()).map(|buffer| Param::Buffer { buffer, offset: 0 });
    // The suffix keeps it apart from PTX's reserved words and from our own symbols.
    let entry = format!("{}_kernel", kernel.name);
    Launch {
        cluster: Some(kernel.cluster).filter(|_| kernel.cluster_size() > 1),
        dynamic_shared_bytes: plan.allocation.total_bytes(),
        buffers: kernel.params().iter().map(buffer).collect(),
        params: pointers.chain(plan.copies.maps.iter().cloned().map(Param::TensorMap)).collect(),
        ..Launch::new(entry, kernel.grid, [kernel.threads * LANES, 1, 1])
    }
}
