//! Checks a cluster's log against global memory's history, and applies it.

use crate::machine::{Action, Cluster, Entry, Log, Payload};
use crate::order::Locations;
use crate::report;
use crate::report::{Passed, Warnings};
use crate::setup::{Array, Setup};
use crate::shadow::{Access, Event, Run, Shadow};
use crate::words::Place;
use crate::{Unwritten, address};
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::memory::Headroom;
use std::sync::Arc;

pub struct Global<'s> {
    setup: &'s Setup<'s>,
    /// One for each array.
    shadows: Vec<Shadow>,
    locations: Locations,
    /// Rises whenever memory changes, so that spinning threads know when to look again.
    pub version: u64,
    /// The clusters that have started or been cancelled.
    started: u32,
    pub warnings: Warnings,
    /// Those of earlier schedules too.
    pub passed: Passed,
    headroom: Headroom,
}

impl<'s> Global<'s> {
    pub fn new(setup: &'s Setup<'s>) -> Result<Global<'s>, Diagnostic> {
        let shadow = |array: &Array| Shadow::global(if array.is_tracked { array.size } else { 0 });
        let shadows = setup.arrays.iter().map(shadow).collect::<Result<_, _>>()?;
        Ok(Global {
            setup,
            shadows,
            locations: Locations::default(),
            version: 0,
            started: 0,
            warnings: Warnings::default(),
            passed: Passed::default(),
            headroom: Headroom::default(),
        })
    }

    /// After a survey of suspected loads.
    pub fn leave_writers(&mut self) {
        if !self.setup.suspects.is_empty() {
            self.setup.suspects.keep_writers(std::mem::take(&mut self.shadows));
        }
    }

    pub fn unstarted(&self) -> u32 {
        self.setup.clusters - self.started
    }

    pub fn start_next(&mut self) -> Option<u32> {
        let index = (self.unstarted() > 0).then_some(self.started)?;
        self.started += 1;
        Some(index)
    }

    /// `cluster` gets the replies, if it is still running.
    pub fn apply(
        &mut self,
        log: &mut Log,
        arrays: &mut [&mut [u8]],
        mut cluster: Option<&mut Cluster>,
    ) -> Result<(), Diagnostic> {
        for entry in &log.entries {
            let (event, data) = (&entry.event, &log.data[entry.data.clone()]);
            let runs = event.spread.as_ref().map_or(&log.runs[entry.runs.clone()], |it| &it.runs);
            let memory = &mut *arrays[entry.array];
            let payload =
                event.spread.as_deref().map(|spread| Payload { spread, base: event.base, data });
            self.check(entry, runs, memory, payload)?;
            let changed = match (&entry.action, payload) {
                (Action::Read | Action::ReadMap(_), _) => false,
                (Action::Write, Some(payload)) => {
                    let changed = payload.store(memory);
                    if let Some((address, lanes)) =
                        payload.collision(memory).filter(|_| entry.view.is_some())
                    {
                        let (setup, place) = (self.setup, Place::Array(entry.array));
                        let describe =
                            || report::lanes_collide(setup, event, place, address, lanes);
                        self.passed.pass(setup, codes::DATA_RACE, [event.pc; 2], describe)?;
                    }
                    changed
                }
                (Action::Strong(strong), Some(payload)) => {
                    let start = address::array_start(entry.array);
                    let outcome = strong.apply(event, payload, memory, start, &mut self.locations);
                    let changed = outcome.changed;
                    if let Some(cluster) = cluster.as_deref_mut().filter(|_| strong.waits) {
                        cluster.reply(event, &outcome, self.version + u64::from(changed));
                    }
                    changed
                }
                (Action::Bulk { pieces, reduce }, _) => {
                    let mut rest = data;
                    for piece in pieces {
                        let to = &mut memory[piece.start as usize..piece.end() as usize];
                        let from = rest.split_off(..to.len()).unwrap_or_default();
                        match reduce {
                            Some((combine, ty)) => combine.apply(*ty, to, from, true),
                            None => to.copy_from_slice(from),
                        }
                    }
                    true
                }
                (Action::Write | Action::Strong(_), None) => false,
            };
            self.version += u64::from(changed);
        }
        for request in log.cancellations.drain(..) {
            if let Some(cluster) = cluster.as_deref_mut() {
                cluster.reply_to_cancellation(request, self.start_next());
            }
        }
        Ok(())
    }

    fn check(
        &mut self,
        entry: &Entry,
        runs: &[Run],
        memory: &[u8],
        payload: Option<Payload>,
    ) -> Result<(), Diagnostic> {
        let Some(view) = &entry.view else { return Ok(()) };
        let growth = || self.shadows.iter().map(Shadow::growth).sum();
        self.headroom.spend(
            Shadow::footprint(runs),
            growth,
            "the simulator's record of accesses",
        )?;
        let (setup, place) = (self.setup, Place::Array(entry.array));
        let unchanged = |bytes| payload.is_some_and(|it| it.is_unchanged(memory, bytes));
        let access = Access {
            view,
            now: entry.now,
            pedantic: setup.pedantic,
            goes_on: setup.goes_on,
            unchanged: matches!(entry.action, Action::Write).then_some(&unchanged),
            at_tensor_fence: None,
            map_fences: if let Action::ReadMap(fences) = &entry.action { fences } else { &[] },
        };
        // A scatter's runs are seldom shared with another access, and outweigh its data.
        let scatter =
            entry.event.spread.as_ref().filter(|it| runs.len() > 4 && Arc::strong_count(it) <= 2);
        let slim = scatter
            .map(|it| Event { spread: Some(Arc::new(it.without_runs())), ..entry.event.clone() });
        let recorded =
            self.shadows[entry.array].record(slim.as_ref().unwrap_or(&entry.event), runs, access);
        match &recorded {
            Err(conflict) => setup.suspect(conflict),
            Ok(it) => it.past.iter().flat_map(|it| &it.conflicts).for_each(|it| setup.suspect(it)),
        }
        let remarks = self.passed.pass_conflicts(setup, recorded, place)?;
        if let Some(conflict) = remarks.pedantic {
            report::warn_of(setup, &conflict, place, &mut self.warnings);
        }
        let (array, base) = (&setup.arrays[entry.array], entry.event.base);
        let was_empty = |run: &Run| array.starts_empty_in(base + run.start..base + run.end());
        if array.starts_empty && remarks.unwritten.is_some() && runs.iter().any(was_empty) {
            setup.note_undefined();
        }
        Ok(())
    }

    /// What is still unwritten of the buffers that started empty.
    pub fn unwritten(&self) -> Vec<Unwritten> {
        let variables = self.shadows.len() - self.setup.launch.buffers.len();
        let buffers = self.setup.arrays.iter().zip(&self.shadows).skip(variables).enumerate();
        let gaps = buffers.filter(|(_, (array, _))| array.starts_empty);
        gaps.filter_map(|(buffer, (array, shadow))| {
            shadow.unwritten(array.size).map(|(first, bytes)| Unwritten {
                buffer,
                first,
                bytes,
                read_at: None,
                first_copy: None,
            })
        })
        .collect()
    }
}
