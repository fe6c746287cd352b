//! Decides whether an access may follow a history.

mod past;

pub use past::Past;

use super::history::{EMPTY, EventId, Histories, History, holds};
use super::{Access, Effect, Event, Memory, Proxy, Remarks};
use crate::lanes::{self, Mask};
use crate::order::{Clock, Epoch, Layer, Search, Stream, View};
use crate::program::Scope;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Problem {
    Unordered,
    /// Only a release and an acquire that don't cover this memory lie between them.
    NotCovered,
    /// They cover it on hardware, but their scopes don't include both threads.
    OutOfScope,
    /// Products of different shapes, from one thread into one accumulator.
    OtherDepth,
    /// A copy overwrites a `wgmma`'s operand that another warp of the warpgroup has released.
    ReleasedByOtherWarp,
    NoProxyFence,
    NoFenceBeforeSync,
    NoFenceAfterSync,
    NoMapAcquire,
    /// Or the two fences are there, and one has too narrow a scope.
    NoMapRelease,
    /// A tensor map is overwritten after a copy was issued with it, and before that is known to be over.
    MapInUse,
}

/// Two accesses to one byte, and a lane of each.
pub struct Conflict {
    pub problem: Problem,
    pub address: u64,
    pub earlier: (Event, usize),
    pub later: (Event, usize),
}

/// A byte, and the lanes of the earlier and the later access that lack an order there.
type Gap = (u64, usize, usize);

/// What the later access must know of an earlier one.
#[derive(Clone, Copy)]
struct Need<'a> {
    earlier: &'a Event,
    epoch: Epoch,
    layer: Layer,
    view: &'a View,
}

pub struct Checker<'a> {
    histories: &'a mut Histories,
    id: EventId,
    /// The history of this event alone.
    alone: History,
    judge: Judge<'a>,
    pub remarks: Remarks,
}

struct Judge<'a> {
    memory: Memory,
    search: &'a mut Search,
    event: &'a Event,
    access: Access<'a>,
    cell: Range<u64>,
    /// False once a verdict has depended on which cell it is.
    is_general: bool,
    /// Whether the event is a store of what an unordered store has already put there.
    is_twin: bool,
    /// Whether that goes for the whole cell.
    is_all_twin: bool,
}

impl<'a> Checker<'a> {
    pub fn new(
        memory: Memory,
        histories: &'a mut Histories,
        search: &'a mut Search,
        event: &'a Event,
        access: Access<'a>,
    ) -> Checker<'a> {
        let id = histories.events.len() as EventId;
        histories.events.push(event.clone());
        let judge = Judge {
            memory,
            search,
            event,
            access,
            cell: 0..0,
            is_general: true,
            is_twin: false,
            is_all_twin: false,
        };
        Checker { histories, id, alone: EMPTY, judge, remarks: Remarks::default() }
    }

    /// A cell's next history, and whether every cell with the `old` one gets the same.
    pub fn advance(
        &mut self,
        old: History,
        cell: Range<u64>,
    ) -> Result<(History, bool), Box<Conflict>> {
        let node = self.histories.nodes[old as usize];
        let is_renamed = node.renamed_by == self.id;
        if is_renamed && node.is_general {
            return Ok((node.renamed_to, true));
        }
        let event = self.judge.event;
        if event.effect != Effect::Write && !event.is_presumed && node.is_unwritten() {
            self.remarks.unwritten.get_or_insert(cell.start);
        }
        (self.judge.cell, self.judge.is_general) = (cell, true);
        (self.judge.is_twin, self.judge.is_all_twin) = (false, false);
        let checked = self.check(old);
        if (checked.is_err() || event.is_allowed)
            && let Some(next) = self.go_past(checked, old)?
        {
            return Ok((next, self.judge.is_general));
        }

        let is_general = self.judge.is_general;
        let next = if event.is_plain_write() && !self.judge.is_twin {
            if self.alone == EMPTY {
                self.alone = self.histories.push(EMPTY, self.id);
            }
            if !is_general {
                return Ok((self.alone, false));
            }
            self.alone
        } else if is_renamed {
            node.renamed_to
        } else {
            self.histories.push(old, self.id)
        };
        let node = &mut self.histories.nodes[old as usize];
        (node.renamed_by, node.renamed_to, node.is_general) = (self.id, next, is_general);
        Ok((next, is_general))
    }

    fn check(&mut self, history: History) -> Result<(), Box<Conflict>> {
        let Checker { histories, judge, remarks, .. } = self;
        let (node, event) = (&histories.nodes[history as usize], judge.event);
        let is_narrow = matches!(judge.memory, Memory::Global | Memory::ClusterShared(_))
            && (event.is_narrow() || node.holds & holds::NARROW != 0);
        let rivals = match (event.writes(), event.scope == Scope::Weak || is_narrow) {
            (true, true) => !0,
            (true, false) => holds::WEAK_READ,
            (false, true) => holds::STRONG_WRITE,
            (false, false) => 0,
        };
        let rivals = rivals | holds::OVERWRITTEN;
        if node.holds & (rivals | holds::TWINS) == 0 {
            let write = histories.events.get(node.write as usize);
            return write.map_or(Ok(()), |write| judge.against(write, remarks));
        }
        let earlier = || histories.events_of(history).map(|id| &histories.events[id as usize]);
        let mut writes = earlier().filter(|it| it.is_plain_write());
        if event.writes() {
            writes.try_for_each(|write| judge.against(write, remarks))?;
        } else if let Some(newest) = writes.next()
            && let Err(conflict) = judge.against(newest, remarks)
            // They all stored the same value, so one of them is enough.
            && (judge.access.goes_on || writes.all(|twin| judge.against(twin, remarks).is_err()))
        {
            return Err(conflict);
        }
        if node.holds & rivals == 0 {
            return Ok(());
        }
        earlier()
            .filter(|it| !it.is_plain_write())
            .try_for_each(|other| judge.against(other, remarks))
    }
}

impl Judge<'_> {
    fn against(&mut self, earlier: &Event, remarks: &mut Remarks) -> Result<(), Box<Conflict>> {
        match self.verdict(earlier, remarks) {
            Err(conflict) if earlier.is_presumed || self.event.is_presumed => {
                remarks.pedantic.get_or_insert(conflict);
                Ok(())
            }
            verdict => verdict,
        }
    }

    fn verdict(&mut self, earlier: &Event, remarks: &mut Remarks) -> Result<(), Box<Conflict>> {
        let (event, view) = (self.event, self.access.view);
        let both_atomic = earlier.scope.min(event.scope) >= earlier.distance(event);
        let stream = earlier.epoch.actor.stream;
        let one_issuer = stream == Stream::TensorMma && earlier.epoch.actor == event.epoch.actor;
        let depths = [earlier.depth, event.depth];
        let pipelined = one_issuer && (depths[0] == depths[1] || depths.contains(&0));
        let is_excused = self.is_all_twin && (!earlier.writes() || earlier.is_ordinary_store());
        if both_atomic || pipelined || is_excused || !(earlier.writes() || event.writes()) {
            return Ok(());
        }
        let need = Need { earlier, epoch: earlier.epoch, layer: self.layer_for(earlier), view };
        if (stream, event.epoch.actor.stream) == (Stream::Wgmma, Stream::Barrier)
            && event.proxy == Proxy::Async
            && self.known(need, event.lanes) != earlier.lanes
            && let epoch = earlier.epoch.in_stream(Stream::ReleasedWgmma)
            && self.known(Need { epoch, ..need }, event.lanes) == earlier.lanes
        {
            if self.access.pedantic && remarks.pedantic.is_none() {
                let gap = (self.cell.start, 0, lanes::first(event.lanes));
                remarks.pedantic = Some(self.conflict(Problem::ReleasedByOtherWarp, earlier, gap));
            }
            return Ok(());
        }
        let wants_remark = self.access.pedantic && remarks.pedantic.is_none();
        if let Some(gap) = self.gap(need) {
            let problem = if one_issuer { Problem::OtherDepth } else { self.cause_of_gap(need) };
            let conflict = self.conflict(problem, earlier, gap);
            if problem != Problem::MapInUse {
                return Err(conflict);
            }
            if wants_remark {
                remarks.pedantic = Some(conflict);
            }
            return Ok(());
        }
        if self.memory == Memory::Tensor && wants_remark {
            remarks.pedantic = self.missing_tensor_fence(need);
        }
        if wants_remark
            && remarks.pedantic.is_none()
            && view.clocks(event.lanes).any(Clock::is_layered)
            && let Some(gap) = self.gap(Need { layer: Layer::Scoped, ..need })
        {
            remarks.pedantic = Some(self.conflict(Problem::OutOfScope, earlier, gap));
        }
        if let (Proxy::Generic, Proxy::TensorMap { .. }) = (earlier.proxy, event.proxy) {
            return self.check_map_fences(need);
        }
        if (earlier.proxy, event.proxy) != (Proxy::Generic, Proxy::Async) {
            return Ok(());
        }
        let is_error =
            stream == Stream::Thread && earlier.writes() && event.effect != Effect::Write;
        let fenced = match (stream, self.memory) {
            (Stream::Thread, Memory::Global) => Stream::FencedGlobal,
            (Stream::Thread, _) => Stream::FencedShared,
            (Stream::Copy, Memory::Shared | Memory::ClusterShared(_)) => Stream::FencedCopy,
            _ => return Ok(()),
        };
        if (is_error || wants_remark)
            && let Some(gap) = self.gap(Need { epoch: earlier.epoch.in_stream(fenced), ..need })
        {
            let conflict = self.conflict(Problem::NoProxyFence, earlier, gap);
            if is_error {
                return Err(conflict);
            }
            remarks.pedantic = Some(conflict);
        }
        Ok(())
    }

    /// Where an earlier access must be known for a later one to follow it on hardware.
    fn layer_for(&self, earlier: &Event) -> Layer {
        // Nothing learns of an asynchronous access before it is over.
        let is_async = earlier.epoch.actor.stream != Stream::Thread;
        match self.memory {
            Memory::Global if earlier.writes() || !is_async => Layer::Global,
            Memory::ClusterShared(rank) if rank != earlier.block && !is_async => Layer::Remote,
            _ => Layer::Executed,
        }
    }

    #[cold]
    fn cause_of_gap(&mut self, need: Need) -> Problem {
        if let Proxy::TensorMap { issued } = need.earlier.proxy
            && let epoch = Epoch::new(Stream::Thread, need.earlier.warp.into(), issued)
            && self.gap(Need { epoch, ..need }).is_none()
        {
            Problem::MapInUse
        } else if self.gap(Need { layer: Layer::Executed, ..need }).is_none() {
            Problem::NotCovered
        } else {
            Problem::Unordered
        }
    }

    /// A write to a tensor map must be released to its proxy, and then acquired by the copy's block.
    fn check_map_fences(&mut self, need: Need) -> Result<(), Box<Conflict>> {
        let (earlier, event) = (need.earlier, self.event);
        let distance = earlier.distance(event);
        let layer = match distance {
            Scope::Weak | Scope::Cta => Layer::Executed,
            Scope::Cluster => Layer::Remote,
            Scope::Gpu | Scope::Sys => Layer::Global,
        };
        let writers = self.cell.clone().fold(0, |lanes, byte| lanes | earlier.lanes_at(byte));
        self.is_general = false;
        let mut problem = Problem::NoMapAcquire;
        for fence in self.access.map_fences {
            let need = Need { view: &fence.view, layer, ..need };
            let epoch = earlier.epoch.in_stream(Stream::FencedMap);
            if fence.scope >= distance
                && writers & !self.known(Need { epoch, ..need }, fence.lanes) == 0
            {
                return Ok(());
            }
            let own = if distance == Scope::Cta {
                fence.view.knowing_own(need.epoch, fence.now)
            } else {
                0
            };
            if writers & !(self.known(need, fence.lanes) | own & fence.lanes) == 0 {
                problem = Problem::NoMapRelease;
            }
        }
        let gap = (self.cell.start, lanes::first(writers), lanes::first(event.lanes));
        Err(self.conflict(problem, earlier, gap))
    }

    fn missing_tensor_fence(&mut self, need: Need) -> Option<Box<Conflict>> {
        let Need { earlier, epoch, .. } = need;
        let is_mma = epoch.actor.stream == Stream::TensorMma;
        if epoch.actor.stream == Stream::Thread || (!is_mma && earlier.warp == self.event.warp) {
            return None;
        }
        if !is_mma
            && let Some(gap) =
                self.gap(Need { epoch: epoch.in_stream(Stream::FencedTensor), ..need })
        {
            return Some(self.conflict(Problem::NoFenceBeforeSync, earlier, gap));
        }
        let gap = self.gap(Need { view: self.access.at_tensor_fence?, ..need })?;
        Some(self.conflict(Problem::NoFenceAfterSync, earlier, gap))
    }

    #[cold]
    fn conflict(
        &self,
        problem: Problem,
        earlier: &Event,
        (address, first, second): Gap,
    ) -> Box<Conflict> {
        Box::new(Conflict {
            problem,
            address,
            earlier: (earlier.clone(), first),
            later: (self.event.clone(), second),
        })
    }

    /// The lanes of the earlier access that every one of `lanes` knows.
    fn known(&mut self, Need { earlier, epoch, layer, view }: Need, lanes: Mask) -> Mask {
        let mut common = earlier.lanes;
        for clock in view.clocks(lanes) {
            let mut known = if earlier.cluster == self.event.cluster {
                clock.known_in(layer, epoch)
            } else {
                0
            };
            if common & !known != 0 {
                known |= self.search.known(clock, layer, earlier.cluster, epoch, common);
            }
            common &= known;
        }
        common
    }

    /// Looks at whole warps first, and at single lanes and bytes only if it must.
    fn gap(&mut self, need: Need) -> Option<Gap> {
        let (Need { earlier, epoch, view, .. }, event) = (need, self.event);
        if self.known(need, event.lanes) == earlier.lanes {
            return None;
        }
        let own = if earlier.cluster == event.cluster {
            view.knowing_own(epoch, self.access.now)
        } else {
            0
        };
        if earlier.lanes & !own == 0 && earlier.has_same_lanes(event) {
            return None;
        }
        self.is_general = false;
        let step = earlier.granule().min(event.granule()).min(self.cell.end - self.cell.start);
        for address in self.cell.clone().step_by(step as usize) {
            let before = earlier.lanes_at(address);
            let gap = lanes::each(event.lanes_at(address)).find_map(|lane| {
                let known = self.known(need, 1 << lane) | (own & 1 << lane);
                // A reader needs only one of the lanes that stored the same value together.
                let is_enough = earlier.is_plain_write() && !event.writes() && before & known != 0;
                (before & !known != 0 && !is_enough)
                    .then(|| (address, lanes::first(before & !known), lane))
            });
            if gap.is_some() && !self.is_harmless(earlier, address..address + step) {
                return gap;
            }
        }
        None
    }

    /// Stores of one value don't race with each other, nor with the reads of that value.
    fn is_harmless(&mut self, earlier: &Event, bytes: Range<u64>) -> bool {
        let may_be_twin = if earlier.writes() { earlier.is_ordinary_store() } else { self.is_twin };
        let is_harmless =
            may_be_twin && self.access.unchanged.is_some_and(|unchanged| unchanged(bytes.clone()));
        self.is_twin |= is_harmless;
        self.is_all_twin |= is_harmless && bytes == self.cell;
        is_harmless
    }
}
