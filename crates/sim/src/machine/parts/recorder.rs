//! What the machine tells the profile.

use super::warps::Warps;
use crate::lanes;
use crate::machine::context::Context;
use crate::machine::locate::Located;
use crate::machine::shapes::region::Region;
use crate::machine::step::At;
use crate::profile::{Activity, Counts, Phase, Sectors};
use crate::program::{Group, Op, Pc, Program};
use crate::recording::{Entry, SharedAccess, Trace, Until, wavefronts};
use crate::shadow::{Run, Shape, merge_runs};
use crate::words::Place;

pub struct Recorder<'s> {
    cx: Context<'s>,
    /// One for each instruction.
    counts: Vec<Counts>,
    trace: Trace,
}

/// What ends an entry, and how the timeline numbers that if it is an mbarrier's phase.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub until: Until,
    pub phase: Option<Phase>,
}

impl From<Until> for Awaited {
    fn from(until: Until) -> Awaited {
        Awaited { until, phase: None }
    }
}

/// Runs, and the address that they count from.
pub type Bytes<'a> = (u64, &'a [Run]);

impl<'s> Recorder<'s> {
    pub fn new(cx: Context<'s>) -> Recorder<'s> {
        let counts = vec![Counts::default(); cx.setup.program.code.len()];
        Recorder { cx, counts, trace: Trace::new(cx.index, cx.setup.warps_per_cluster()) }
    }

    /// A warp comes to an instruction. A statement counts once, even if it was decoded into
    /// several, or if the warp had to wait and comes to it again.
    pub fn step(&mut self, program: &Program, warp: usize, pc: Pc) {
        let (track, place) =
            (&mut self.trace.tracks[warp], |pc: Pc| program.sites[pc as usize].position);
        if track.pc.replace(pc).map(place) != Some(place(pc)) {
            track.tick(pc, program.line_of(pc));
            self.counts[pc as usize].runs += 1;
        }
    }

    pub fn note_fault(&mut self) {
        self.trace.note_fault();
    }

    /// The counts since the last call.
    pub fn take_counts(&mut self) -> Vec<Counts> {
        let zeros = vec![Counts::default(); self.counts.len()];
        std::mem::replace(&mut self.counts, zeros)
    }

    /// The trace so far, with each wait that hasn't ended: its warp, place, end and description.
    pub fn trace(
        &self,
        warps: &Warps,
        stuck: impl Iterator<Item = (usize, Pc, Awaited, String)>,
    ) -> Trace {
        let mut trace = self.trace.clone();
        trace.tracks.iter_mut().for_each(|track| track.end_stretch());
        for (warp, pc, end, text) in stuck {
            let entry = self.entry(warps, warp, Activity::BarrierWait, end);
            trace.stuck.push((warp, Entry { pc, ..entry }, text));
        }
        trace
    }

    /// A signal joins a queue, and hands the operations before it over to its barrier.
    pub fn signal(&mut self, warp: usize, group: Option<Group>, Awaited { until, phase }: Awaited) {
        self.trace.arrive(warp, until);
        let open = self.trace.tracks[warp].open.iter_mut();
        for entry in open.filter(|it| it.until == Until::Group(group)) {
            (entry.until, entry.phase) = (until, phase);
        }
    }

    /// An entry for the instruction that `warp` is running.
    fn entry(
        &self,
        warps: &Warps,
        warp: usize,
        activity: Activity,
        end: impl Into<Awaited>,
    ) -> Entry {
        let Awaited { until, phase } = end.into();
        let track = &self.trace.tracks[warp];
        let pc = track.pc.unwrap_or(0);
        Entry {
            activity,
            pc,
            line: self.cx.setup.program.line_of(pc),
            start: track.clock.saturating_sub(1),
            issued: track.clock,
            end: None,
            count: 1,
            bytes: 0,
            phase,
            time: warps[warp].time,
            until,
        }
    }

    fn count_global(&mut self, pc: Pc, array: usize, writes: bool, (base, runs): Bytes) {
        self.counts[pc as usize].global += Sectors::of(base, runs);
        self.cx.setup.evidence.iter().for_each(|it| it.moved(array, writes, base, runs));
    }

    /// A load, store or atomic, or the rows of a matrix.
    pub fn access(&mut self, warps: &mut Warps, at: At, located: &Located, width: u32) {
        let op = &self.cx.setup.program.code[at.pc as usize].op;
        let spread = warps.spread(located, width, Shape::Lanes);
        let activity = match located.place {
            Place::Array(array) => {
                let writes = !matches!(op, Op::Load(_));
                self.count_global(at.pc, array, writes, (located.base, &spread.runs));
                Activity::Global
            }
            Place::Shared(_) => {
                let access = match op {
                    Op::Load(_) => SharedAccess::Load,
                    Op::Atomic(..) => SharedAccess::Atomic,
                    _ => SharedAccess::Plain,
                };
                let Located { base, ref offsets, lanes, .. } = *located;
                self.counts[at.pc as usize].shared +=
                    wavefronts(access, base, offsets, lanes, width);
                Activity::Shared
            }
            _ => return,
        };
        let entry = self.entry(warps, at.warp, activity, Until::Issued);
        let bytes = spread.runs.iter().map(|run| run.length).sum();
        self.trace.tracks[at.warp].add(Entry { bytes, ..entry });
    }

    /// A `cp.async` whose addresses have passed their checks.
    pub fn copy(&mut self, warps: &Warps, at: At, to: &Located, size: u32) {
        self.counts[at.pc as usize].shared +=
            wavefronts(SharedAccess::Plain, to.base, &to.offsets, to.lanes, size);
        let source = |lane: usize| {
            let (address, length) = (warps.wide(at, 2, lane), warps.source(at, 4)[lane]);
            let (array, start) = self.cx.setup.array_at(at.pc, address)?;
            (length > 0).then(|| (array, Run::new(start as u64, length)))
        };
        let mut sources: Vec<_> = lanes::each(at.lanes).filter_map(source).collect();
        sources.sort_unstable();
        for group in sources.chunk_by(|a, b| a.0 == b.0) {
            let runs = merge_runs(group.iter().map(|it| it.1));
            self.count_global(at.pc, group[0].0, false, (0, &runs));
        }
        let until = Until::Group(Some(Group::Copy));
        let entry = self.entry(warps, at.warp, Activity::CopyIn, until);
        let bytes = (at.lanes.count_ones() * size).into();
        self.trace.tracks[at.warp].add(Entry { bytes, ..entry });
    }

    /// A bulk copy out of shared memory.
    pub fn store(&mut self, warps: &Warps, at: At, region: &Region) {
        let runs = region.global_runs();
        self.count_global(at.pc, region.array, true, (0, &runs));
        let until = Until::Group(Some(Group::Bulk));
        let entry = self.entry(warps, at.warp, Activity::CopyOut, until);
        let bytes = runs.iter().map(|run| run.length).sum();
        self.trace.tracks[at.warp].add(Entry { bytes, ..entry });
    }

    /// A copy that completes on the mbarrier of each of its `targets`.
    pub fn delivery(
        &mut self,
        warps: &Warps,
        at: At,
        region: Option<&Region>,
        size: u32,
        targets: &[(usize, Awaited)],
    ) {
        if let Some(region) = region {
            self.count_global(at.pc, region.array, false, (0, &region.global_runs()));
        }
        for &(_, phase) in targets {
            self.trace.arrive(at.warp, phase.until);
        }
        if let Some(&(_, phase)) = targets.iter().find(|it| it.0 == at.block).or(targets.first()) {
            let entry = self.entry(warps, at.warp, Activity::CopyIn, phase);
            self.trace.tracks[at.warp].add(Entry { bytes: size.into(), ..entry });
        }
    }

    /// A matrix product, which is over at once unless it joins a queue.
    pub fn product(&mut self, warps: &Warps, warp: usize, until: Until) {
        let entry = self.entry(warps, warp, Activity::Product, until);
        self.trace.tracks[warp].add(entry);
    }

    pub fn commit(&mut self, warp: usize) {
        self.trace.tracks[warp].seal();
    }

    /// A warp has waited for its own operations up to `time`.
    pub fn group_wait(&mut self, warps: &Warps, warp: usize, group: Group, time: u32) {
        let until = Until::Group(Some(group));
        let wait = self.entry(warps, warp, Activity::GroupWait, until);
        self.trace.pass(warp, wait);
        self.trace.tracks[warp].close(|it| it.until == until && it.time <= time);
    }

    pub fn arrival(&mut self, warp: usize, barrier: Until) {
        self.trace.arrive(warp, barrier);
    }

    /// A warp's wait at a barrier has ended.
    pub fn pass(&mut self, warps: &Warps, warp: usize, barrier: Awaited) {
        let wait = self.entry(warps, warp, Activity::BarrierWait, barrier);
        self.trace.pass(warp, wait);
    }
}
