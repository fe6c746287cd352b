//! Strong operations: atomics, and volatile, relaxed, acquiring and releasing loads and stores.

use super::memory::LoadStore;
use super::ordering::MemoryOrder;
use super::shared::SharedPort;
use crate::address::RANK_SHIFT;
use crate::lanes::Row;
use crate::machine::parts::delivery::Delivery;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::{Action, Global};
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::strong::{Outcome, Strong};
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::payload::{Payload, pack, unpack};
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::machine::undefined::Following;
use crate::math::combine::Combine;
use crate::order::{Locations, Published};
use crate::program::{Op, Transfer};
use crate::shadow::{Effect, Event};
use crate::words::Place;
use smalti_diag::codes;
use std::collections::VecDeque;

unit! {
    Atomics {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        locations: Locations,
        global: Global<'s>,
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
        bytes: Vec<u8>,
        following: Following<'s>,
    }
}

impl<'s> Atomics<'_, 's> {
    /// A load has no `combine`, and a store is an exchange with no results.
    pub fn strong(
        &mut self,
        at: At<'s>,
        transfer: Transfer,
        combine: Option<Combine>,
        arrays: &Arrays,
    ) -> Ran<Flow> {
        let effect = match self.cx.setup.program.code[at.pc as usize].op {
            Op::Load(_) => Effect::Read,
            Op::Store(_) => Effect::Write,
            _ => Effect::Update,
        };
        let (width, waits) = (transfer.width(), !at.results.is_empty());
        let groups = self.warps.locate_all(at, transfer)?;
        pack(&self.warps[at.warp].registers, &at.sources[2..], transfer.ty, self.bytes);
        let published = if effect == Effect::Read {
            Published::default()
        } else {
            MemoryOrder!(self).publish(at, transfer.ordering)
        };
        let is_any_tracked = self.cx.setup.arrays.iter().any(|array| array.is_tracked);
        let mut is_logged = false;
        for located in &groups {
            self.findings.profile(|recorder| recorder.access(self.warps, at, located, width));
            let event = Event {
                scope: transfer.ordering.scope,
                ..self.warps.located_event(at, effect, located, width)
            };
            self.following.follow(|it| match combine {
                Some(combine) => {
                    it.atomic(at, located, transfer, combine, &self.warps[at.warp].registers)
                }
                None => it.load(at, located, transfer),
            });
            let mut strong = Strong {
                combine,
                ty: transfer.ty,
                published: published.clone(),
                synchronises: self.cx.checks,
                waits,
            };
            match (located.place, effect) {
                (Place::Array(array), _) => {
                    self.cx.check_foreseen(at, array, effect)?;
                    // A kernel that only accumulates would keep a release for every element.
                    strong.synchronises &= is_any_tracked
                        || event.spread.as_ref().is_some_and(|it| {
                            it.runs[0].length == u64::from(width) && it.runs.len() == 1
                        });
                    self.global.add(
                        array,
                        Action::Strong(strong),
                        event,
                        &[],
                        self.warps.snapshot(at.warp),
                        self.bytes,
                    );
                    is_logged = true;
                }
                (Place::Shared(rank), _) => self.strong_in_shared(at, rank, &strong, &event)?,
                (_, Effect::Read) => {
                    _ = LoadStore!(self).load_groups(
                        at,
                        transfer,
                        std::slice::from_ref(located),
                        arrays,
                    )?
                }
                (_, Effect::Write) => LoadStore!(self).store_located(at, located, width)?,
                (_, Effect::Update) => {
                    let message = "an atomic is given an address outside global and shared memory";
                    return Err(self.cx.fault(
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
            (true, true) => self.warps.park(at, Wait::Reply),
            (true, false) => self.finish_poll(at, groups[0].base),
        })
    }

    fn strong_in_shared(&mut self, at: At, rank: usize, strong: &Strong, event: &Event) -> Ran {
        SharedPort!(self).touch_shared(rank, event, &[], None)?;
        let Some(spread) = &event.spread else { return Ok(()) };
        let payload = Payload { spread, base: event.base, data: self.bytes };
        let outcome = strong.apply(
            event,
            payload,
            &mut self.shared[rank].bytes,
            (rank as u64) << RANK_SHIFT,
            self.locations,
        );
        self.tally.changes += u64::from(outcome.changed);
        self.receive(At { lanes: event.lanes, ..at }, &outcome);
        Ok(())
    }

    fn receive(&mut self, at: At, outcome: &Outcome) {
        let (Op::Load(transfer) | Op::Atomic(transfer, _)) =
            self.cx.setup.program.code[at.pc as usize].op
        else {
            return;
        };
        self.following.follow(|it| it.finish_swaps(at, &outcome.old));
        let offsets = Row::from_fn(|lane| lane as u32 * transfer.width());
        unpack(
            &mut self.warps[at.warp].registers,
            at.results,
            at.lanes,
            transfer.ty,
            &outcome.old,
            &offsets,
        );
        MemoryOrder!(self).observe(at, &outcome.acquired, transfer.ordering);
    }

    /// Any strong read may be a poll, so the path moves on but lets others go first.
    fn finish_poll(&mut self, at: At, address: u64) -> Flow {
        let is_spinning = self.tally.polls_in_vain(self.warps, at, address);
        let path = &mut self.warps[at.warp].paths[at.path];
        (path.pc, path.wait) = (at.pc + 1, if is_spinning { Wait::Spinning } else { Wait::Ready });
        Flow::Yield
    }

    /// Hands over the result of a logged operation, which left global memory at `version`.
    pub fn reply(&mut self, event: &Event, outcome: &Outcome, version: u64) {
        let (at, is_waiting) = self.warps.awaiting(event);
        self.tally.global_version = version;
        self.receive(at, outcome);
        if is_waiting {
            self.finish_poll(at, event.base);
        }
    }
}
