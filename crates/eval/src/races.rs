//! Finds in a mesh's history what its order leaves open, and reports it with each core's line.

use crate::grid::BlockId;
use crate::hazard::Use;
use crate::history::{History, Moment, Used};
use crate::order::{End, Order};
use crate::site::{Outcome, whereabouts};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Kernel, Op, Space};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) fn check(kernel: &Kernel, history: &History) -> Outcome {
    let order = Order::of(history)?;
    if !kernel.has_entry_barrier() {
        check_entered(kernel, history, &order)?;
    }
    check_uses(kernel, history, &order)
}

fn check_entered(kernel: &Kernel, history: &History, order: &Order) -> Outcome {
    let is_early = |&&(Moment { site, events }, peer): &&(Moment, BlockId)| {
        let core = history.core(site.actor.block);
        history.cores_beside(peer).all(|other| order.needs(core, events, other) == 0)
    };
    let Some(&(Moment { site, .. }, peer)) = history.visits.iter().find(is_early) else {
        return Ok(());
    };
    let verb = if matches!(kernel.op(site.inst), Op::Dma { .. }) { "writes to" } else { "signals" };
    let (sender, peer) = (site.actor.block.as_core(kernel), peer.device_index());
    let message = format!("{sender} {verb} device {peer}, which may not have entered the kernel");
    let error = Diagnostic::error(codes::EVAL_PEER_NOT_ENTERED, message)
        .with_note("until then its memory and its semaphores are another kernel's, but for the barrier semaphore")
        .with_help(format!(
            "have device {peer} signal the barrier semaphore of {sender}, which must first wait \
             for all that it is sent there"
        ));
    let start = format!("device {peer} may still be before this");
    Err(site.locate(kernel, error).with_label(kernel.span.clone(), start))
}

/// Times count half events: a core that has had `n` is at `2n + 1`, and has shown others only `2n`.
fn check_uses(kernel: &Kernel, history: &History, order: &Order) -> Outcome {
    // An array has rows of bins, of 1, 2, 4 and more elements. A use is in the shortest that could hold
    // it, where it starts. There it is filed by whether it writes, and by the core and the time of its end.
    let mut earlier = BTreeMap::<_, BTreeMap<u32, BTreeMap<_, BTreeSet<(usize, usize)>>>>::new();
    for (index, used) in history.uses.iter().enumerate() {
        let (own, events) = (history.core(used.start.site.actor.block), used.start.events);
        let now = |core| 2 * order.needs(own, events, core) + usize::from(core == own);
        let (reach, writes) = (used.view.reach(), used.kind != Use::Read);
        if reach.is_empty() {
            continue;
        }
        let rows = earlier.entry((used.view.home.block, used.view.root)).or_default();
        let near = rows.iter().flat_map(|(&bits, bins)| {
            let (first, last) = ((reach.start >> bits).saturating_sub(1), (reach.end - 1) >> bits);
            bins.range((first, false, 0)..(last + 1, false, 0))
        });
        let mut unordered = (near.filter(|((_, other_writes, _), _)| writes || *other_writes))
            .flat_map(|(&(.., core), times)| times.range((now(core) + 1, 0)..))
            .map(|&(_, at)| &history.uses[at]);
        let conflicts = |other: &&Used| {
            let is_same_dma = used.legs[1].is_some() && used.legs[1] == other.legs[1];
            let is_over = ends(order, other).any(|end| 2 * end.events <= now(end.core));
            used.kind.conflicts_with(other.kind)
                && !is_same_dma
                && !is_over
                && used.view.shares_an_element(&other.view)
                && !write_the_same(used, other)
        };
        if let Some(other) = unordered.find(conflicts) {
            return Err(race(kernel, other, used));
        }
        let (core, time) = match ends(order, used).next() {
            Some(End { core, events }) => (core, 2 * events),
            None if used.legs[1].is_some() => (own, usize::MAX),
            None => (own, 2 * events + 1),
        };
        let bits = reach.len().next_power_of_two().ilog2();
        let bin = rows.entry(bits).or_default().entry((reach.start >> bits, writes, core));
        bin.or_default().insert((time, index));
    }
    Ok(())
}

fn write_the_same(first: &Used, second: &Used) -> bool {
    let (Some(own), Some(others)) = (&first.values, &second.values) else { return false };
    if first.view.matches(&second.view) {
        return own == others;
    }
    let own: BTreeMap<_, _> = first.view.positions().into_iter().zip(own).collect();
    let agrees = |(at, value)| own.get(&at).is_none_or(|&own| own == value);
    second.view.positions().into_iter().zip(others).all(agrees)
}

fn ends(order: &Order, used: &Used) -> impl Iterator<Item = End> {
    used.legs.into_iter().filter_map(|leg| order.end(leg?))
}

fn race(kernel: &Kernel, first: &Used, second: &Used) -> Diagnostic {
    let (root, home) = (first.view.root, first.view.home.block);
    let owner = match (kernel.ty(root).space(), home.device) {
        (Some(Space::Global), None) => String::new(),
        (Some(Space::Global), Some(device)) => format!(" of device {device}"),
        (Some(Space::Core), _) => format!(" of {}", home.whole_core(kernel)),
        _ => format!(" of {}", home.as_core(kernel)),
    };
    let who = |used: &Used| used.start.site.actor.block.as_core(kernel);
    let is_dma = |used: &Used| used.legs[1].is_some();
    let by = |used: &Used| {
        let verb = if used.kind == Use::Read { "read" } else { "written" };
        format!("{verb} by {}{}", if is_dma(used) { "a DMA of " } else { "" }, who(used))
    };
    let (name, [before, after]) = (describe(kernel, root), [first, second].map(by));
    let message = format!("{name}{owner} is {before} and {after}, in no fixed order");
    let mut error = Diagnostic::error(codes::EVAL_MESH_RACE, message);
    for used in [second, first] {
        let (site, verb) =
            (used.start.site, if used.kind == Use::Read { "reads" } else { "writes" });
        let label = match kernel.op(site.inst) {
            Op::Dma { .. } | Op::IndexedDma(_) => {
                format!("{} starts a DMA that {verb} it", who(used))
            }
            Op::Smem { .. } => format!("{} makes it anew", who(used)),
            Op::Window { .. } => {
                format!("{} {verb} it, to fill or write back its window", who(used))
            }
            _ => format!("{} {verb} it", who(used)),
        };
        error = error.with_label(kernel.span_of(site.inst).clone(), label);
        if kernel.step_count() > 1 {
            error = error.with_note(format!(
                "it is {} {}",
                by(used),
                whereabouts(kernel, site.actor, site.step)
            ));
        }
    }
    if is_dma(first) || is_dma(second) {
        error = error.with_note(
            "a semaphore only counts, so a wait covers a DMA or a signal only if no other could take its place",
        );
    }
    error.with_help(
        "wait for the first use, and if the second is another core's, signal that core and have it wait; \
         give DMAs that may run at once a semaphore each",
    )
}
