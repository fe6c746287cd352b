//! The reports for a deadlock, and for more blocks waiting than there is room for.

use crate::cluster::Cluster;
use crate::memory::Memory;
use crate::site::Site;
use crate::thread::Thread;
use crate::tile::coordinates;
use crate::view::View;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Inst, Kernel, Op};

/// How many of a mesh's cores a report lists.
const MOST_NAMED: usize = 16;

/// Says what a thread or a warp waits for at an operation, if that is a wait.
pub(crate) type DescribeWait<'d> = &'d mut dyn FnMut(&Thread, Inst) -> Option<String>;

/// `others` counts the blocks outside this cluster that are stuck too.
pub(crate) fn deadlock(
    kernel: &Kernel,
    cluster: &Cluster,
    others: u64,
    describe_wait: DescribeWait,
) -> Diagnostic {
    let first = cluster.running().next().expect("somebody is stuck").actor().block;
    let message = format!("block {first:?} waits for ever");
    let mut error = with_waits(
        kernel,
        Diagnostic::error(codes::EVAL_DEADLOCK, message),
        cluster,
        describe_wait,
    );
    for thread in cluster.threads() {
        let name = thread.actor().seen_from(first);
        if thread.has_exited() {
            error = error.with_note(format!("{name} has exited"));
        } else if (1..4).contains(&thread.warps().len()) {
            error = error
                .with_note(format!("the other warps of {name} wait at the end of the `warp_map`"));
        }
    }
    if others > 0 {
        error = error.with_note(format!("other blocks that wait too: {others}"));
    }
    let mut waits = cluster.running().filter_map(Thread::next_inst);
    error.with_help(match waits.any(|inst| matches!(kernel.op(inst), Op::WaitSignal { .. })) {
            true => "`signal` as much as is waited for; a `wait_signal` takes its amount unless it has `keep`",
            false => "give each phase that is waited for as many arrivals as `arrivals` says, and all its bytes",
        })
}

/// For a kernel whose cores reach one another.
pub(crate) fn in_mesh(
    kernel: &Kernel,
    cores: &[Cluster],
    describe_wait: DescribeWait,
) -> Diagnostic {
    let name = |thread: &Thread| thread.actor().block.as_core(kernel);
    let (left, stuck): (Vec<_>, Vec<_>) =
        cores.iter().flat_map(Cluster::threads).partition(|thread| thread.has_exited());
    let others = match stuck.len() {
        1 => String::new(),
        count => format!(", as one of {count} that do"),
    };
    let message = format!("{} waits for ever{others}", name(stuck[0]));
    let mut error = Diagnostic::error(codes::EVAL_DEADLOCK, message);
    for thread in stuck.iter().take(MOST_NAMED) {
        let Some(inst) = thread.next_inst() else { continue };
        let Some(state) = describe_wait(thread, inst) else { continue };
        let label = format!("{} waits for {state}", name(thread));
        error = error.with_label(kernel.span_of(inst).clone(), label);
    }
    if !left.is_empty() {
        let names: Vec<_> = left.iter().take(MOST_NAMED).map(|thread| name(thread)).collect();
        error = error.with_note(format!("the kernel has ended on {}", names.join(", ")));
    }
    error.with_help(
        "give each wait a signal or a DMA of the same amount, on that device's semaphore",
    )
}

pub(crate) fn too_many_waiting(
    kernel: &Kernel,
    first: &Cluster,
    blocks: u64,
    describe_wait: DescribeWait,
) -> Diagnostic {
    let message = format!("{blocks} blocks wait at once, and the evaluator has no room for more");
    with_waits(kernel, Diagnostic::error(codes::EVAL_LIMIT, message), first, describe_wait)
            .with_help("a GPU runs only so many blocks at once too, so wait for earlier blocks, or use a smaller grid")
}

/// Labels the place where each thread or warp of the cluster waits.
fn with_waits(
    kernel: &Kernel,
    mut error: Diagnostic,
    cluster: &Cluster,
    describe_wait: DescribeWait,
) -> Diagnostic {
    let first = cluster.running().next().expect("somebody is stuck").actor().block;
    for thread in cluster.running() {
        let Some(inst) = thread.next_inst() else { continue };
        let Some(state) = describe_wait(thread, inst) else { continue };

        let label = format!("{} waits for {state}", thread.actor().seen_from(first));
        error = error.with_label(kernel.span_of(inst).clone(), label);
    }
    error
}

pub(crate) fn describe_semaphore(
    kernel: &Kernel,
    memory: &mut Memory,
    site: Site,
    view: &View,
) -> String {
    let root = describe(kernel, view.root);
    let Some(position) = view.positions()[0] else {
        return format!("past an edge of {root}");
    };
    let element = coordinates(kernel.ty(view.root).shape(), position);
    let name = if element.is_empty() { root } else { format!("element {element:?} of {root}") };
    format!("{name}, which holds {}", memory.read(view, site)[0].bits as i32)
}
