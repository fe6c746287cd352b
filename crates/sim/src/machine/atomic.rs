//! Strong operations: atomics, and volatile, relaxed, acquiring and releasing loads and stores.

use super::log::{Action, Payload};
use super::memory::{pack, unpack};
use super::warp::Wait;
use super::{Arrays, At, Cluster, Flow, Ran};
use crate::address::RANK_SHIFT;
use crate::lanes::{self, Row};
use crate::math::combine::Combine;
use crate::order::{Acquired, Locations, Published};
use crate::program::{Op, Transfer};
use crate::ptx::Ty;
use crate::report::Place;
use crate::shadow::{Effect, Event};
use smalti_diag::codes;

pub struct Strong {
    /// None for a load.
    combine: Option<Combine>,
    ty: Ty,
    published: Published,
    /// Whether what it reads and writes can order anything.
    synchronises: bool,
    /// Whether its thread needs the old values.
    pub waits: bool,
}

pub struct Outcome {
    /// Laid out as a payload's data.
    old: Vec<u8>,
    acquired: Acquired,
    pub changed: bool,
}

impl Strong {
    /// Runs the lanes in turn. `start` tells this memory's addresses from others in `locations`.
    pub fn apply(
        &self,
        event: &Event,
        payload: Payload,
        memory: &mut [u8],
        start: u64,
        locations: &mut Locations,
    ) -> Outcome {
        let (width, stride) = (payload.spread.width as usize, payload.data.len() / 32);
        let mut outcome =
            Outcome { old: vec![0; 32 * width], acquired: Acquired::default(), changed: false };
        for lane in lanes::each(event.lanes) {
            let (bytes, old) =
                (&mut memory[payload.range(lane)], &mut outcome.old[lane * width..][..width]);
            old.copy_from_slice(bytes);
            if let Some(combine) = self.combine {
                let is_global = start >> 40 != 0;
                combine.apply(self.ty, bytes, &payload.data[lane * stride..][..stride], is_global);
                outcome.changed |= bytes != old;
            }
        }
        if self.synchronises {
            let addresses =
                || lanes::each(event.lanes).map(|lane| start + payload.range(lane).start as u64);
            if self.waits {
                outcome.acquired =
                    locations.read(addresses(), (event.cluster, event.block), event.scope);
            }
            if event.writes() {
                locations.write(addresses(), &self.published, event.effect == Effect::Update);
            }
        }
        outcome
    }
}

impl<'s> Cluster<'s> {
    /// A load has no `combine`, and a store is an exchange with no results.
    pub(super) fn strong(
        &mut self,
        at: At<'s>,
        transfer: Transfer,
        combine: Option<Combine>,
        arrays: &Arrays,
    ) -> Ran<Flow> {
        let effect = match self.setup.program.code[at.pc as usize].op {
            Op::Load(_) => Effect::Read,
            Op::Store(_) => Effect::Write,
            _ => Effect::Update,
        };
        let (width, waits) = (transfer.width(), !at.results.is_empty());
        let groups = self.locate_all(at, transfer)?;
        pack(&self.warps[at.warp].registers, &at.sources[2..], transfer.ty, &mut self.bytes);
        let published = if effect == Effect::Read {
            Published::default()
        } else {
            self.publish(at, transfer.ordering)
        };
        let is_any_tracked = self.setup.arrays.iter().any(|array| array.is_tracked);
        let mut is_logged = false;
        for located in &groups {
            self.profile_access(at, located, width);
            let event = Event {
                scope: transfer.ordering.scope,
                ..self.located_event(at, effect, located, width)
            };
            let mut strong = Strong {
                combine,
                ty: transfer.ty,
                published: published.clone(),
                synchronises: self.checks,
                waits,
            };
            match (located.place, effect) {
                (Place::Array(array), _) => {
                    self.check_foreseen(at, array, effect)?;
                    // A kernel that only accumulates would keep a release for every element.
                    strong.synchronises &= is_any_tracked
                        || event.spread.as_ref().is_some_and(|it| {
                            it.runs[0].length == u64::from(width) && it.runs.len() == 1
                        });
                    self.log(array, Action::Strong(strong), event, &[], self.standpoint(at.warp));
                    is_logged = true;
                }
                (Place::Shared(rank), _) => self.strong_in_shared(at, rank, &strong, &event)?,
                (_, Effect::Read) => {
                    _ = self.load_groups(at, transfer, std::slice::from_ref(located), arrays)?
                }
                (_, Effect::Write) => self.store_located(at, located, width)?,
                (_, Effect::Update) => {
                    let message = "an atomic is given an address outside global and shared memory";
                    return Err(self.fault(
                        codes::ACCESS_OUT_OF_BOUNDS,
                        at,
                        message,
                        "use an ordinary load and store there",
                    ));
                }
            }
        }
        if !published.is_empty() {
            self.warps[at.warp].tick();
        }
        Ok(match (waits, is_logged) {
            (false, _) => Flow::Next,
            (true, true) => self.park(at, Wait::Reply),
            (true, false) => self.finish_poll(at, groups[0].base),
        })
    }

    fn strong_in_shared(&mut self, at: At, rank: usize, strong: &Strong, event: &Event) -> Ran {
        self.touch_shared(rank, event, &[], None)?;
        let Some(spread) = &event.spread else { return Ok(()) };
        let payload = Payload { spread, base: event.base, data: &self.bytes };
        let outcome = strong.apply(
            event,
            payload,
            &mut self.blocks[rank].shared,
            (rank as u64) << RANK_SHIFT,
            &mut self.locations,
        );
        self.tally.changes += u64::from(outcome.changed);
        self.receive(At { lanes: event.lanes, ..at }, &outcome);
        Ok(())
    }

    fn receive(&mut self, at: At, outcome: &Outcome) {
        let (Op::Load(transfer) | Op::Atomic(transfer, _)) =
            self.setup.program.code[at.pc as usize].op
        else {
            return;
        };
        let offsets = Row::from_fn(|lane| lane as u32 * transfer.width());
        unpack(
            &mut self.warps[at.warp].registers,
            at.results,
            at.lanes,
            transfer.ty,
            &outcome.old,
            &offsets,
        );
        self.observe(at, &outcome.acquired, transfer.ordering);
    }

    /// Any strong read may be a poll, so the path moves on but lets others go first.
    fn finish_poll(&mut self, at: At, address: u64) -> Flow {
        let is_spinning = self.polls_in_vain(at, address);
        let path = &mut self.warps[at.warp].paths[at.path];
        (path.pc, path.wait) = (at.pc + 1, if is_spinning { Wait::Spinning } else { Wait::Ready });
        Flow::Yield
    }

    /// The instruction that some of a path's lanes logged, if the path still waits at it.
    pub(super) fn awaiting(&self, event: &Event) -> (At<'s>, bool) {
        let (program, warp) = (self.setup.program, usize::from(event.warp));
        let instr = &program.code[event.pc as usize];
        let (results, sources) = program.operands_of(instr).split_at(instr.results.into());
        let path = self.warps[warp]
            .paths
            .iter()
            .position(|path| path.wait == Wait::Reply && path.lanes & event.lanes != 0);
        let block = warp / self.setup.warps_per_block;
        (
            At {
                warp,
                block,
                path: path.unwrap_or(0),
                pc: event.pc,
                lanes: event.lanes,
                results,
                sources,
            },
            path.is_some(),
        )
    }

    /// Hands over the result of a logged operation, which left global memory at `version`.
    pub fn reply(&mut self, event: &Event, outcome: &Outcome, version: u64) {
        let (at, is_waiting) = self.awaiting(event);
        self.tally.global_version = version;
        self.receive(at, outcome);
        if is_waiting {
            self.finish_poll(at, event.base);
        }
    }
}
