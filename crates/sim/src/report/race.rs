//! Explains a conflict, and names the synchronisation that would end it.

use super::{RELEASE_FROM_EACH_WARP, Warnings};
use crate::evidence::Culprit;
use crate::lanes::ALL;
use crate::order::Stream;
use crate::program::Scope;
use crate::setup::Setup;
use crate::shadow::{Conflict, Effect, Event, Problem};
use crate::words::{Place, Who};
use smalti_diag::{Cause, Code, Diagnostic, codes};

fn noun(event: &Event) -> &'static str {
    match (event.effect, event.epoch.actor.stream == Stream::Thread) {
        (Effect::Read, true) => "a read",
        (Effect::Write, true) => "a write",
        (Effect::Update, true) => "an atomic",
        (Effect::Read, false) => "an asynchronous read",
        (Effect::Write, false) => "an asynchronous write",
        (Effect::Update, false) => "an asynchronous update",
    }
}

fn cause(Conflict { earlier: (earlier, _), later: (later, _), .. }: &Conflict) -> Option<Cause> {
    if earlier.cluster != later.cluster {
        return Some(Cause::RaceBetweenClusters);
    }
    let is_asynchronous = |event: &Event| event.epoch.actor.stream != Stream::Thread;
    (is_asynchronous(earlier) || is_asynchronous(later))
        .then_some(Cause::RaceWithAsynchronousAccess)
}

/// How a thread learns that an asynchronous access is over.
fn completion(event: &Event) -> Option<&'static str> {
    Some(match event.epoch.actor.stream {
        Stream::Copy => "`cp.async.wait_group` on the copy's group",
        Stream::Wgmma => "`wgmma.wait_group` in every warp that runs the product",
        Stream::BulkReads => "`cp.async.bulk.wait_group.read` in the lane that issued the store",
        Stream::BulkWrites => {
            "`cp.async.bulk.wait_group`, without `.read`, in the lane that issued the store"
        }
        Stream::TensorMma => "`tcgen05.commit` and a wait on its mbarrier",
        Stream::TensorLoad => "`tcgen05.wait::ld`",
        Stream::TensorStore => "`tcgen05.wait::st`",
        Stream::Barrier => "a wait on the phase of the mbarrier that the copy completes",
        _ => return None,
    })
}

/// The fix for accesses that may not be meant to have an order, as the end of a help.
fn other_way(earlier: &Event, later: &Event, place: Place) -> &'static str {
    let events = [earlier, later];
    let is_shared_by_lanes =
        |event: &&Event| event.spread.as_ref().is_some_and(|it| !it.is_exclusive);
    if events.iter().any(|event| event.epoch.actor.stream != Stream::Thread) {
        ""
    } else if events.iter().any(|event| event.effect == Effect::Update) {
        "; or, if either order will do, make the plain access volatile or atomic"
    } else if events.iter().any(|event| event.scope != Scope::Weak) {
        ""
    } else if matches!(place, Place::Array(_))
        || events.iter().filter(|it| it.writes()).any(is_shared_by_lanes)
    {
        "; if several lanes are meant to update it, use an atomic"
    } else {
        ""
    }
}

impl Problem {
    /// The one that [`race`] gives it.
    pub fn code(self) -> Code {
        match self {
            Problem::Unordered
            | Problem::NotCovered
            | Problem::OutOfScope
            | Problem::ReleasedByOtherWarp
            | Problem::MapInUse => codes::DATA_RACE,
            Problem::OtherDepth => codes::EVAL_UNFINISHED,
            Problem::NoProxyFence
            | Problem::NoFenceBeforeSync
            | Problem::NoFenceAfterSync
            | Problem::NoMapAcquire
            | Problem::NoMapRelease => codes::MISSING_PROXY_FENCE,
        }
    }
}

fn barrier_between(a: &Event, b: &Event) -> &'static str {
    if a.cluster != b.cluster {
        "a release and an acquire of GPU scope, since blocks run in any order: in CUDA, a `__threadfence()` before the atomic that signals, and a `__threadfence()` after the atomic that sees the signal"
    } else if a.block != b.block {
        "`barrier.cluster` or an mbarrier"
    } else if a.warp != b.warp {
        "`bar.sync`, or an mbarrier that every lane involved arrives on or is synchronised with"
    } else {
        "`bar.sync`, or `bar.warp.sync` if only this warp shares the data, since its lanes don't run in step"
    }
}

fn missing_order(earlier: &Event, later: &Event, place: Place) -> String {
    let barrier = barrier_between(earlier, later);
    if earlier.scope != Scope::Weak && later.scope != Scope::Weak {
        let scope = if earlier.distance(later) == Scope::Cluster { "cluster" } else { "gpu" };
        return format!("give both atomics `.{scope}` scope");
    }
    // A copy that completes on an mbarrier is checked when it lands, so it may have come first.
    let landing = completion(later).filter(|_| later.epoch.actor.stream == Stream::Barrier);
    match (completion(earlier), landing) {
        (Some(wait), _) => {
            let then = match earlier.warp == later.warp && earlier.cluster == later.cluster {
                true => "a barrier",
                false => barrier,
            };
            format!(
                "the earlier access is over only after {wait}; a lane that doesn't wait itself then needs {then}"
            )
        }
        (None, Some(wait)) => {
            format!(
                "to use the copy's data, first do {wait}; to overwrite data that is in use, issue the copy only after {barrier}"
            )
        }
        (None, None) => {
            format!("order the two with {barrier}{}", other_way(earlier, later, place))
        }
    }
}

/// The later access of a conflict, and the earlier.
fn culprits(setup: &Setup, conflict: &Conflict) -> [Culprit; 2] {
    [&conflict.later, &conflict.earlier].map(|(event, lane)| {
        let lanes = if event.spread.is_none() && event.lanes == ALL { ALL } else { 1 << lane };
        let who = Who { cluster: event.cluster, warp: event.warp.into(), lanes, pc: event.pc };
        let verb = match event.effect {
            Effect::Read => "read",
            Effect::Write => "written",
            Effect::Update => "updated",
        };
        let text = format!("{verb} by `{}` in {}", setup.mnemonic(event.pc), setup.lanes_name(who));
        Culprit { who, epoch: Some(event.epoch), text }
    })
}

fn with_both_accesses(setup: &Setup, diagnostic: Diagnostic, conflict: &Conflict) -> Diagnostic {
    let sides = setup.shown_together([conflict.later.0.pc, conflict.earlier.0.pc]);
    let call = setup.common_call(sides).into_iter();
    let diagnostic = call.fold(diagnostic, |it, span| it.with_label(span, "both are in this call"));
    let culprits = culprits(setup, conflict).into_iter().zip(sides);
    culprits.fold(diagnostic, |diagnostic, (it, side)| setup.label_at(diagnostic, side, it.text))
}

/// A code, a message and a help text. `cluster` is the one whose memory `place` is.
fn explain(setup: &Setup, conflict: &Conflict, place: Place) -> (Code, String, String) {
    let (earlier, later) = (&conflict.earlier.0, &conflict.later.0);
    let byte = setup.byte_in(later.cluster, place, conflict.address);
    let (first, second) = (noun(earlier), noun(later));
    let unfenced = |fence: &str| format!("no {fence} lies between {first} and {second} of {byte}");
    match conflict.problem {
            Problem::Unordered => (
                codes::DATA_RACE,
                format!("race on {byte}: nothing orders {first} and {second}"),
                missing_order(earlier, later, place),
            ),
            Problem::NotCovered => {
                let (memory, acquire) = match place {
                    Place::Array(_) => ("global memory", " and the acquire"),
                    _ => ("another block's shared memory", ""),
                };
                let scope = if earlier.distance(later) == Scope::Cta { "cta" } else { "cluster" };
                (
                    codes::DATA_RACE,
                    format!("race on {byte}: the synchronisation between {first} and {second} doesn't cover {memory}"),
                    format!("give the release{acquire} `.{scope}` scope or wider, with no `.sync_restrict`; an mbarrier operation that names no scope has `.cta`"),
                )
            }
            Problem::OutOfScope => (
                codes::DATA_RACE,
                format!("only synchronisation of `.cta` scope between two blocks orders {first} and {second} of {byte}"),
                "give the release and the acquire `.cluster` scope; an mbarrier operation that names none has `.cta`".into(),
            ),
            Problem::NoMapAcquire => (
                codes::MISSING_PROXY_FENCE,
                format!("a copy reads {byte} as a tensor map, and its block hasn't acquired the map since the write"),
                "run `fence.proxy.tensormap::generic.acquire.gpu [map], 128` in the copy's block, after the write's release and before the copy".into(),
            ),
            Problem::NoMapRelease => (
                codes::MISSING_PROXY_FENCE,
                format!("a copy reads {byte} as a tensor map, and no release to that proxy reaches its block's acquire"),
                "run `fence.proxy.tensormap::generic.release` between the write and the acquire, and give both fences a scope that includes both blocks".into(),
            ),
            Problem::MapInUse => (
                codes::DATA_RACE,
                format!("{byte} is overwritten while a copy may still be reading it as a tensor map"),
                "wait for the copy first, or write the new map elsewhere".into(),
            ),
            Problem::OtherDepth => (
                codes::EVAL_UNFINISHED,
                format!(
                    "an MMA uses {byte} while one whose operands have another width may still be writing it"
                ),
                "commit the first MMA, and wait on its barrier before the second".into(),
            ),
            Problem::ReleasedByOtherWarp => (
                codes::DATA_RACE,
                format!(
                    "only another warp's `wgmma.wait_group` orders {first} and {second} of {byte}"
                ),
                RELEASE_FROM_EACH_WARP.into(),
            ),
            Problem::NoProxyFence => {
                let space = if matches!(place, Place::Array(_)) { "global" } else { "shared::cta" };
                let help = format!(
                    "run `fence.proxy.async.{space}` after the first access, and before the barrier that leads to the second"
                );
                (codes::MISSING_PROXY_FENCE, unfenced("proxy fence"), help)
            }
            Problem::NoFenceBeforeSync => (
                codes::MISSING_PROXY_FENCE,
                unfenced("`tcgen05.fence::before_thread_sync`"),
                "run it between the first access and the barrier".into(),
            ),
            Problem::NoFenceAfterSync => (
                codes::MISSING_PROXY_FENCE,
                unfenced("`tcgen05.fence::after_thread_sync`"),
                "run it between the barrier and the second access".into(),
            ),
        }
}

pub fn race(setup: &Setup, conflict: &Conflict, place: Place) -> Diagnostic {
    let (code, message, help) = explain(setup, conflict, place);
    debug_assert_eq!(code, conflict.problem.code());
    let fault = with_both_accesses(setup, Diagnostic::error(code, message), conflict);
    if let Some(evidence) = &setup.evidence {
        evidence.blame(&fault, culprits(setup, conflict).into());
    }
    fault.with_help(help).with_cause(cause(conflict))
}

pub fn unwritten_read(setup: &Setup, event: &Event, place: Place, address: u64) -> Diagnostic {
    let (name, byte) = (setup.mnemonic(event.pc), setup.byte_in(event.cluster, place, address));
    let (warp, lanes) = (event.warp.into(), event.lanes_at(address));
    let who = Who { cluster: event.cluster, warp, lanes, pc: event.pc };
    let message = format!("`{name}` reads {byte}, which nothing has written");
    setup.fault(codes::UNINITIALIZED_READ, who, message, "write it first, or mask the read")
}

pub fn warn_of(setup: &Setup, conflict: &Conflict, place: Place, warnings: &mut Warnings) {
    warnings.add(codes::PEDANTIC_MISSING_FENCE, conflict.later.0.pc, || {
        let (_, message, help) = explain(setup, conflict, place);
        let warning = Diagnostic::warning(codes::PEDANTIC_MISSING_FENCE, message);
        let warning = with_both_accesses(setup, warning, conflict).with_help(help);
        match conflict.earlier.0.is_presumed || conflict.later.0.is_presumed {
            true => {
                warning.with_note("the manual lets each warp of a `wgmma` read all 64 rows of A")
            }
            false => warning,
        }
    });
}

/// Two lanes of one store put different values at `address`.
pub fn lanes_collide(
    setup: &Setup,
    event: &Event,
    place: Place,
    address: u64,
    lanes: [usize; 2],
) -> Diagnostic {
    let byte = setup.byte_in(event.cluster, place, address);
    let who = Who {
        cluster: event.cluster,
        warp: event.warp.into(),
        lanes: 1 << lanes[0] | 1 << lanes[1],
        pc: event.pc,
    };
    let message =
        format!("race on {byte}: two lanes of one instruction write different values to it");
    setup
        .fault(codes::DATA_RACE, who, message, "give each lane its own address, or use an atomic")
        .with_cause(Cause::LanesCollide)
}
