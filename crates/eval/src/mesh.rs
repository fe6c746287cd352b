//! Kernels whose cores reach one another, on one device or several: their signals and DMAs, and the verdict.
//!
//! A DMA lands as it starts, which is one of its schedules. If no two uses of memory race, all give the
//! same result, and `races` decides that for all of them at once.

use crate::barrier::BarrierId;
use crate::dma::Dma;
use crate::grid::{self, BlockId};
use crate::hazard::Use;
use crate::history::{History, Touch};
use crate::memory::Memory;
use crate::options::Options;
use crate::races;
use crate::semaphores::Semaphores;
use crate::site::{Outcome, Site};
use crate::thread::Thread;
use crate::view::Home;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Access, Definition, Destination, Inst, Kernel, Op, Space};

/// Refuses what the history can't follow: a GPU's ways to order memory.
pub(crate) fn check_supported(kernel: &Kernel, options: &Options) -> Outcome {
    if !kernel.is_mesh() {
        return Ok(());
    }
    let is_for_gpus = |&inst: &Inst| match *kernel.op(inst) {
        Op::Signal { semaphore, .. } | Op::WaitSignal { semaphore, .. } => {
            kernel.ty(semaphore).space() == Some(Space::Global)
        }
        Op::Barriers { .. } | Op::Alias { .. } | Op::Atomic { .. } => true,
        Op::CopyOut { .. } | Op::Mma { .. } | Op::CopyToTmem { .. } | Op::WarpMap { .. } => true,
        _ => false,
    };
    let blocks = u64::from(kernel.grid[0]) * u64::from(kernel.grid[1]);
    let (cores, first) = (blocks.saturating_mul(kernel.devices.into()), &kernel.span);
    let (span, what) = match kernel.walk().find(is_for_gpus) {
        Some(inst) => (kernel.span_of(inst), format!("`{}`", kernel.op(inst).name())),
        None if kernel.threads > 1 => (first, "several threads".to_owned()),
        None if kernel.cluster_size() > 1 => (first, "clusters".to_owned()),
        None if cores > options.max_live_blocks => (first, format!("{cores} cores")),
        None => return Ok(()),
    };
    let message =
        format!("the evaluator can't run {what} in a kernel whose blocks are a TPU's cores");
    Err(Diagnostic::error(codes::EVAL_LIMIT, message).at(span.clone()).with_help(format!(
        "use only what a TPU has, on at most {} cores",
        options.max_live_blocks
    )))
}

/// Runs a `signal` of a regular semaphore, in any kernel. The diagnostic has no main place.
pub(crate) fn signal(
    kernel: &Kernel,
    thread: &Thread,
    site: Site,
    semaphores: &mut Semaphores,
    history: Option<&mut History>,
) -> Outcome {
    let Op::Signal { semaphore, amount, to } = *kernel.op(site.inst) else {
        unreachable!("it is a `signal`")
    };
    let (block, amount) = (destination(kernel, thread, to)?, thread.i32(amount));
    if amount < 0 && block != site.actor.block {
        let message = format!("{} is signalled by {amount}", block.as_core(kernel));
        return Err(Diagnostic::error(codes::EVAL_BARRIER_MISUSE, message).with_help(
            "signal another core by 0 or more, and have it take what it must by a wait",
        ));
    }
    let id = BarrierId { block, ..BarrierId::of(thread, semaphore) };
    semaphores.add(site, id, amount);
    if let Some(history) = history.filter(|_| amount > 0) {
        if !semaphores.exists_before_entry(id) {
            history.visit(site, block);
        }
        history.signal(site, [id].into_iter(), amount);
    }
    Ok(())
}

/// Runs a `dma`. The diagnostic has no main place.
pub(crate) fn dma(
    kernel: &Kernel,
    thread: &Thread,
    site: Site,
    semaphores: &mut Semaphores,
    memory: &mut Memory,
) -> Outcome {
    let Op::Dma { remote, .. } = *kernel.op(site.inst) else { unreachable!("it is a `dma`") };
    let Some(dma) = Dma::new(kernel, thread, site.inst)? else { return Ok(()) };
    let block = destination(kernel, thread, remote.map(|remote| remote.to))?;
    let (root, home) = (dma.target.root, dma.target.home);
    let target = dma.target.copy().at_home(match kernel.ty(root).space() {
        Some(Space::Global) => Home { block: block.first(), ..home },
        Some(Space::Core) => Home { block: block.subcore(0), ..home },
        _ => Home { block, life: memory.lives(block, root).max(1), ..home },
    });
    let received = BarrierId { block, ..dma.semaphore };
    let sent = remote.map(|remote| BarrierId::of(thread, remote.sent));
    let counts_bytes = kernel.ty(received.root).space() == Some(Space::Semaphore);
    let amount = if counts_bytes { dma.owed as i64 } else { 1 };
    sent.into_iter().chain([received]).for_each(|id| semaphores.add(site, id, amount));
    let elements = memory.read(&dma.source, site);
    if let Some(history) = memory.history() {
        let is_there = matches!(kernel.definition(root), Definition::Param(index)
            if kernel.params()[index].access == Access::InOut);
        if !(is_there && semaphores.exists_before_entry(received)) {
            history.visit(site, block);
        }
        let ends = [(&*dma.source, Use::Read), (&target, Use::Write)];
        let touches =
            ends.map(|(view, kind)| Touch { view: view.copy(), kind, elements: &elements });
        history.dma(site, touches, (received, sent), amount);
    }
    memory.write(&target, &elements)
}

/// `ran` is how the run ended. A race may be the cause of any other fault, so it comes first.
pub(crate) fn judge(
    kernel: &Kernel,
    memory: &mut Memory,
    semaphores: &Semaphores,
    ran: Outcome,
) -> Outcome {
    let is_final =
        |fault: &Diagnostic| [codes::EVAL_DEADLOCK, codes::INTERRUPTED].contains(&fault.code());
    if let Some(history) = memory.history().filter(|_| !ran.as_ref().is_err_and(is_final)) {
        races::check(kernel, history)?;
    }
    ran?;
    semaphores.check_all_balanced()?;
    semaphores.pass_on(memory)
}

fn destination(kernel: &Kernel, thread: &Thread, to: Option<Destination>) -> Outcome<BlockId> {
    let parts = to.map_or([None; 2], |to| [to.device, to.core]);
    grid::destination(kernel, thread.actor().block, parts.map(|part| Some(thread.i32(part?))))
}
