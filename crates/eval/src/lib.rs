//! The reference evaluator: it runs verified IR on logical arrays, as plainly as it can.
//!
//! It is the oracle for every pass and back end, so it shares no arithmetic with them. Clusters run
//! one after another, in order, and the next starts early only when all that have started wait for
//! it. Each thread or warp runs until it has to wait, lowest first. A copy or an MMA takes effect at
//! the wait that covers it, and until then its memory can't be used.
//!
//! It tries one schedule, and doesn't model `commit_smem`. Finding races is the simulator's job,
//! but for those between a TPU's devices and cores, which `mesh` finds for every schedule.
//!
//! Each part keeps its state private, and the modules' imports form no circle. From the top:
//!
//! | Layer | Modules |
//! |---|---|
//! | Who runs next | `schedule`, `deadlock` |
//! | Which parts an operation uses | `interpreter` |
//! | Cores that reach one another | `subcores`, `mesh`, `races`, `order`, `semaphores` |
//! | Loads, stores and windows | `access`, `window`, `owners` |
//! | Asynchronous operations | `in_flight`, `work`, `copies`, `dma`, `mma`, `collective`, `cancel`, `barrier`, `hazard` |
//! | Operations within one thread | `control`, `elementwise`, `rearrange`, `gather`, `slice`, `assertion`, `print` |
//! | Threads | `cluster`, `thread`, `lanes` |
//! | Memory | `memory`, `history`, `undefined`, `aliases`, `view`, `footprint` |
//! | Places in the launch | `progress`, `site`, `grid` |
//! | Values | `product`, `sums`, `show`, `tile`, `element`, `scalar` |

mod access;
mod agreement;
mod aliases;
mod assertion;
mod barrier;
mod cancel;
mod cluster;
mod collective;
mod control;
mod copies;
mod deadlock;
mod dma;
mod element;
mod elementwise;
mod footprint;
mod gather;
mod grid;
mod hazard;
mod history;
mod in_flight;
mod interpreter;
mod lanes;
mod memory;
mod mesh;
mod mma;
mod options;
mod order;
mod owners;
mod print;
mod product;
mod progress;
mod races;
mod rearrange;
mod report;
mod scalar;
mod schedule;
mod semaphores;
mod show;
mod site;
mod slice;
mod sparsity;
mod subcores;
mod sums;
mod thread;
mod tile;
mod tmem_copy;
mod undefined;
mod view;
mod window;
mod work;

pub use agreement::{Agreement, tolerance};
use history::History;
use interpreter::Interpreter;
use memory::Memory;
pub use options::{IsCancelled, Options};
pub use report::{Observation, Report};
use schedule::Scheduler;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_ir::{Kernel, LaunchAxis, Op, Verified};
use std::cell::RefCell;

/// Runs the kernel, and stops at its first fault.
///
/// There is a buffer for each parameter, little-endian and row-major. Elements that the kernel
/// doesn't write keep their bytes. The buffer of a `zeroed` parameter must hold its zeros.
///
/// If the kernel has several devices, these are the first one's buffers, and the others get copies.
pub fn run(kernel: &Verified, buffers: &mut [&mut [u8]], options: &Options) -> Result<Report> {
    trace(kernel, buffers, options, &mut |_| {})
}

/// As [`run`], and shows `observer` every tile and scalar on the way.
pub fn trace(
    kernel: &Verified,
    buffers: &mut [&mut [u8]],
    options: &Options,
    observer: &mut dyn FnMut(Observation),
) -> Result<Report> {
    mesh::check_supported(kernel, options)?;
    let copy = |buffer: &&mut [u8]| smalti_tensor::memory::copy(buffer, "another device's array");
    let copies = (1..kernel.devices).map(|_| buffers.iter().map(copy).collect());
    let mut copies: Vec<Vec<_>> = copies.collect::<Result<_, Diagnostic>>()?;
    let mut devices = vec![Vec::from_iter(buffers.iter_mut().map(|buffer| &mut **buffer))];
    devices.extend(copies.iter_mut().map(|own| own.iter_mut().map(Vec::as_mut_slice).collect()));
    trace_on_devices(kernel, &mut devices, options, observer)
}

/// As [`run`], with buffers for each of the kernel's devices.
pub fn run_on_devices(
    kernel: &Verified,
    devices: &mut [Vec<&mut [u8]>],
    options: &Options,
) -> Result<Report> {
    assert_eq!(devices.len(), kernel.devices as usize);
    mesh::check_supported(kernel, options)?;
    trace_on_devices(kernel, devices, options, &mut |_| {})
}

fn trace_on_devices(
    kernel: &Verified,
    devices: &mut [Vec<&mut [u8]>],
    options: &Options,
    observer: &mut dyn FnMut(Observation),
) -> Result<Report> {
    devices.iter().try_for_each(|buffers| check_buffers(kernel, buffers))?;
    refuse_inline_ptx(kernel)?;
    let sizes = common_sizes(kernel, devices)?;
    let mut workspaces =
        devices.iter().map(|_| workspace_of(kernel)).collect::<Result<Vec<_>>>()?;
    let buffers = devices.iter_mut().zip(&mut workspaces).flat_map(|(own, workspace)| {
        own.iter_mut()
            .map(|buffer| &mut **buffer)
            .chain(workspace.iter_mut().map(Vec::as_mut_slice))
    });
    let buffers = &mut Vec::from_iter(buffers)[..];
    let is_empty = sizes.iter().any(|&(_, size)| size == 0);
    let sized = (!is_empty && !sizes.is_empty()).then(|| kernel.with_sizes(sizes));
    let kernel = sized.as_ref().unwrap_or(kernel);
    let most_blocks = most_live_blocks(kernel, options)?;
    // Starting a block is a step, even if it has nothing to do.
    let steps = kernel.grid.iter().fold(1u64, |blocks, &size| blocks.saturating_mul(size.into()));
    if steps > options.max_steps && !is_empty {
        let message =
            format!("the grid has {steps} blocks, and the limit is {} steps", options.max_steps);
        return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
            .at(kernel.span.clone())
            .with_help("evaluate a smaller grid")
            .into());
    }
    // Every thread holds the observer, and they run one at a time.
    let observer = RefCell::new(observer);
    let observe = |seen| observer.borrow_mut()(seen);
    let memory =
        Memory::new(kernel, buffers, options.checks_undefined, History::of(kernel, options))?;
    let mut interpreter = Interpreter::new(kernel, memory, options);
    let ran = match is_empty {
        true => Ok(()),
        false if interpreter.is_mesh() => {
            let ran = Scheduler::new(kernel, options, &observe, &mut interpreter, steps).run_mesh();
            interpreter.judge_mesh(ran)
        }
        false => {
            Scheduler::new(kernel, options, &observe, &mut interpreter, steps).run(most_blocks)
        }
    };
    let (memory, printer) = interpreter.into_results();
    let mut report = Report::default();
    let ran = ran.and_then(|()| match options.checks_undefined {
        true => memory.judge_outputs(&mut report),
        false => Ok(()),
    });
    match ran {
        Ok(()) => Ok(Report { printed: printer.into_text(), ..report }),
        Err(fault) => Err(printer.with_last_lines(fault).into()),
    }
}

/// The run-time sizes of the grid and the steps.
fn common_sizes(kernel: &Kernel, devices: &[Vec<&mut [u8]>]) -> Result<Vec<(LaunchAxis, u32)>> {
    let sizes = grid::run_time_sizes(kernel, &devices[0])?;
    for (device, buffers) in devices.iter().enumerate().skip(1) {
        if grid::run_time_sizes(kernel, buffers)? != sizes {
            let message = format!("devices 0 and {device} have grids of different sizes");
            return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
                .at(kernel.span.clone())
                .with_help("give all the largest, and skip the spare steps with a branch")
                .into());
        }
    }
    Ok(sizes)
}

fn refuse_inline_ptx(kernel: &Kernel) -> Result<(), Diagnostic> {
    let Some(inst) = kernel.walk().find(|&inst| matches!(kernel.op(inst), Op::Ptx { .. })) else {
        return Ok(());
    };
    Err(Diagnostic::error(codes::EVAL_INLINE_PTX, "the evaluator can't run inline PTX")
        .at(kernel.span_of(inst).clone())
        .with_help("run the kernel on the simulator"))
}

/// How many blocks the limits let be alive at once.
fn most_live_blocks(kernel: &Kernel, options: &Options) -> Result<u64, Diagnostic> {
    let (limit, mut total) = (options.max_shared_bytes / u64::from(kernel.cluster_size()), 0u64);
    for inst in kernel.walk() {
        // An alias counts too, since it is kept apart from its allocation unless it has a layout.
        if let Op::Smem { .. }
        | Op::Alias { .. }
        | Op::Tmem { .. }
        | Op::TmemAlias { .. }
        | Op::Window { .. } = kernel.op(inst)
        {
            total = total.saturating_add(kernel.array(kernel.result(inst)).bytes());
        }
        if total > limit {
            let message = format!("a block declares more than {limit} bytes of shared memory");
            return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
                .at(kernel.span_of(inst).clone())
                .with_help("keep only a few tiles in shared memory at a time"));
        }
    }
    Ok(options.max_live_blocks.min(options.max_shared_bytes / total.max(1)))
}

fn workspace_of(kernel: &Kernel) -> Result<Vec<Vec<u8>>> {
    let allocate = |param: &smalti_ir::Param| {
        let what = format_args!("the workspace `{}`", param.name);
        Ok(smalti_tensor::memory::zeroed(param.array.bytes() as usize, what)?)
    };
    kernel.params()[kernel.visible_params().len()..].iter().map(allocate).collect()
}

fn check_buffers(kernel: &Kernel, buffers: &[&mut [u8]]) -> Result<(), Diagnostic> {
    let error = |message: String| {
        Diagnostic::error(codes::INPUT_MISMATCH, message)
            .with_help("pass one buffer for each parameter, in order, of exactly its size")
    };
    let (wanted, given) = (kernel.visible_params().len(), buffers.len());
    if wanted != given {
        let message = format!("`{}` takes {wanted} buffers, but is given {given}", kernel.name);
        return Err(error(message).at(kernel.span.clone()));
    }
    for (param, buffer) in kernel.params().iter().zip(buffers) {
        let (wanted, given) = (param.array.bytes(), buffer.len() as u64);
        if wanted != given {
            let message = format!("`{}` has {wanted} bytes, but its buffer {given}", param.name);
            return Err(error(message).at(param.span.clone()));
        }
    }
    Ok(())
}
