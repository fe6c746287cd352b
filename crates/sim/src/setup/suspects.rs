//! Loads that race with a store of their own block, and may be harmless.
//!
//! Where a block of data has fewer elements than threads, Triton has several threads load each element and
//! compute with it, and only one of them store. If the kernel works in place, the others race with that
//! store, and then drop what they have read. `decode/discards.rs` sees the simple cases beforehand. For
//! the rest, `grid/follow.rs` runs the kernel again:
//!
//! 1. A survey leaves the loads of the suspected lines out of the race checks, and finds each byte's last writer.
//! 2. The run that follows undefined values checks the lanes that are that writer, and those whose bytes have
//!    none. What the other lanes load is undefined. If it comes to matter, the line is convicted.
//!
//! Triton also has a lane overwrite what another lane of its warp has loaded, with only a reduction's shuffles
//! between. The manual promises no order there, but a warp issues its accesses in order once it has converged.
//! So a race within a warp first gets a run in which each shuffle is also a `bar.warp.sync`. And a line has
//! a second hearing under that rule, in which all the lanes of the writer's warp are checked.

use super::Setup;
use crate::lanes::{self, Mask};
use crate::program::{Op, Pc};
use crate::shadow::{Conflict, Event, Problem, Shadow};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

type Line = (u32, u32);

#[derive(Default)]
pub struct Suspects {
    pub shuffles_order: bool,
    /// They stay the same throughout a run.
    lines: BTreeSet<Line>,
    /// Those that have had their first hearing.
    retried: BTreeSet<Line>,
    /// Their races are reported.
    convicted: BTreeSet<Line>,
    /// For each array, as the survey left it.
    writers: Vec<Shadow>,
    news: Mutex<News>,
}

/// What the present run has found.
#[derive(Default)]
struct News {
    is_within_warp: bool,
    suspected: BTreeSet<Line>,
    convicted: Option<Line>,
    writers: Vec<Shadow>,
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keep_writers(&self, shadows: Vec<Shadow>) {
        self.news().writers = shadows;
    }

    /// Between runs. Says whether the suspects have changed.
    pub fn update(&mut self) -> bool {
        let News { is_within_warp, suspected, convicted, writers } =
            std::mem::take(&mut *self.news());
        if is_within_warp && !self.shuffles_order {
            self.shuffles_order = true;
            return true;
        }
        if convicted.is_some_and(|line| self.retried.insert(line)) {
            self.shuffles_order = true;
            return true;
        }
        let before = self.lines.clone();
        self.convicted.extend(convicted);
        self.lines = &(&before | &suspected) - &self.convicted;
        self.writers = writers;
        self.lines != before
    }
}

impl Setup<'_> {
    /// For a conflict in global memory.
    #[cold]
    pub fn suspect(&self, Conflict { problem, earlier: (a, _), later: (b, _), .. }: &Conflict) {
        let (load, store) = if a.writes() { (b, a) } else { (a, b) };
        let instr = |event: &Event| &self.program.code[event.pc as usize];
        let is_in_block = *problem == Problem::Unordered
            && (load.cluster, load.block) == (store.cluster, store.block)
            && matches!(instr(load).op, Op::Load(_))
            && store.is_ordinary_store();
        if is_in_block && self.undefined.is_some_and(|it| it.excuses_loads) {
            let mut news = self.suspects.news();
            news.is_within_warp |= load.warp == store.warp && !a.writes();
            news.suspected.extend(instr(store).guard.map(|_| self.program.line_of(load.pc)));
        }
    }

    /// What a suspected load has given its lanes matters.
    pub fn convict(&self, pc: Pc) {
        self.suspects.news().convicted.get_or_insert(self.program.line_of(pc));
    }

    #[inline]
    pub fn is_suspected(&self, pc: Pc) -> bool {
        !self.suspects.is_empty() && self.suspects.lines.contains(&self.program.line_of(pc))
    }

    /// The lanes of a suspected load that aren't checked for races. `bytes` gives each one's.
    pub fn unchecked_lanes(
        &self,
        load: &Event,
        array: usize,
        bytes: impl Fn(usize) -> Range<u64>,
    ) -> Mask {
        let Some(shadow) = self.suspects.writers.get(array).filter(|_| self.marks.is_some()) else {
            return load.lanes;
        };
        let is_retried = self.suspects.retried.contains(&self.program.line_of(load.pc));
        let is_anothers = |lane: usize, byte: u64| {
            shadow.last_write(byte).is_some_and(|store| {
                let is_own_warp = (store.cluster, store.warp) == (load.cluster, load.warp);
                !(is_own_warp && (is_retried || lanes::has(store.lanes_at(byte), lane)))
            })
        };
        let lanes = lanes::each(load.lanes);
        let others = lanes.filter(|&lane| bytes(lane).any(|byte| is_anothers(lane, byte)));
        others.fold(0, |all, lane| all | 1 << lane)
    }
}
