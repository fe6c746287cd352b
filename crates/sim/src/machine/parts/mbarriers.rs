//! The state of the cluster's mbarriers. Each keeps its slot from its first `init` on.

use super::arrivals::Arrivals;
use super::recorder::Awaited;
use crate::machine::context::Context;
use crate::machine::step::Ran;
use crate::order::{Clock, Epoch, Stream};
use crate::profile::Phase;
use crate::program::Pc;
use crate::recording::Until;
use crate::shadow::Event;
use crate::words::Who;
use smalti_diag::{Code, Diagnostic, codes};
use std::ops::{Deref, DerefMut, Range};

/// The largest count of arrivals or of bytes.
pub const MOST: i64 = (1 << 20) - 1;

pub struct Mbarrier {
    pub block: usize,
    pub offset: u32,
    pub init: Event,
    /// Whether `fence.mbarrier_init` has followed `init`.
    pub is_fenced: bool,
    /// The instruction that invalidated or overwrote it.
    pub destroyed_by: Option<Pc>,
    /// Its time at `init`. Time rises with each phase, and goes on rising if it is initialised again.
    pub start: u32,
    pub time: u32,
    pub expected: i64,
    pub pending: i64,
    /// Bytes announced in this phase, and the count that has to come back to zero.
    pub announced: i64,
    pub bytes: i64,
    pub announced_at: Option<Pc>,
    /// The last arrival of a finished phase that nothing has waited for.
    pub unwaited: Option<Who>,
    /// The warps that have seen the last phase end by its parity, each with its time then.
    pub watchers: Vec<(Who, u32)>,
    /// The warps that have raised this phase's count for their `cp.async`s, likewise.
    pub raisers: Vec<(Who, u32)>,
    /// For each warp of its block.
    pub waits: Vec<Waits>,
    /// Of this phase and of the one before.
    pub arrivals: Arrivals,
    pub last_arrivals: Arrivals,
    pub stage_releases: Vec<StageRelease>,
    /// What a wait of any scope acquires, once the phase has ended and as of the last.
    pub gathering: Clock,
    pub released: Clock,
    /// Likewise for other blocks' arrivals, of which only a wait of cluster scope acquires all.
    pub gathering_remote: Option<Clock>,
    pub released_remote: Option<Clock>,
}

impl Mbarrier {
    pub fn phase(&self) -> u32 {
        self.time - self.start
    }

    /// What a thread knows once it has waited for the present phase.
    pub fn epoch(&self, slot: usize) -> Epoch {
        Epoch::new(Stream::Barrier, slot, self.time + 1)
    }
}

/// The ends of phases that a warp has seen by their parity.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub count: u32,
    /// The phase that the barrier was in at the latest.
    pub latest: u32,
}

/// What an operation does to a barrier's counts.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub arrivals: i64,
    pub announced: i64,
    pub completed: i64,
    /// Its time, if it is a thread's arrival, with no bytes, on a barrier of its own block.
    pub plain: Option<Epoch>,
    /// Whether it is a thread's arrival of any kind, without which the phase can't end.
    pub is_awaited: bool,
}

/// An arrival by a warp that had waited for the first `count` of its warpgroup's `wgmma`s.
pub struct StageRelease {
    pub warps: Range<usize>,
    pub count: usize,
}

pub struct Mbarriers<'s> {
    cx: Context<'s>,
    slots: Vec<Mbarrier>,
    /// For each block, the offset of each mbarrier and its slot, in rising order.
    pub by_offset: Vec<Vec<(u32, usize)>>,
    /// Those whose phases lack only a warp's `wgmma`, each with its last signal.
    pub held: Vec<(Who, usize)>,
}

impl<'s> Deref for Mbarriers<'s> {
    type Target = [Mbarrier];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.slots
    }
}

impl DerefMut for Mbarriers<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.slots
    }
}

impl<'s> Mbarriers<'s> {
    pub fn new(cx: Context<'s>) -> Mbarriers<'s> {
        let by_offset = vec![Vec::new(); cx.setup.blocks_per_cluster];
        Mbarriers { cx, slots: Vec::new(), by_offset, held: Vec::new() }
    }

    pub fn push(&mut self, barrier: Mbarrier) {
        self.slots.push(barrier);
    }

    pub fn present_phase(&self, slot: usize) -> Awaited {
        self.phase_at(slot, self.slots[slot].time)
    }

    pub fn phase_at(&self, slot: usize, time: u32) -> Awaited {
        let (barrier, origin) = (&self.slots[slot], self.cx.setup.program.dynamic_shared.start);
        let offset = i64::from(barrier.offset) - i64::from(origin);
        let phase = time.checked_sub(barrier.start).map(|number| Phase { offset, number });
        Awaited { until: Until::Phase { slot, time }, phase }
    }

    #[cold]
    pub fn misuse(
        &self,
        code: Code,
        who: Who,
        slot: usize,
        problem: &str,
        help: &str,
    ) -> Diagnostic {
        let barrier = &self.slots[slot];
        let message = format!(
            "`{}` on {} {problem}",
            self.cx.setup.mnemonic(who.pc),
            self.cx.mbarrier_name(barrier.block, barrier.offset)
        );
        self.cx.setup.fault(code, who, message, help)
    }

    pub fn is_held(&self, slot: usize) -> bool {
        self.held.iter().any(|&(_, held)| held == slot)
    }

    pub fn slot_at(&self, block: usize, offset: u32) -> Result<usize, usize> {
        let slots = &self.by_offset[block];
        slots.binary_search_by_key(&offset, |entry| entry.0).map(|index| slots[index].1)
    }

    pub fn check_alive(&self, who: Who, slot: usize) -> Ran {
        let Some(pc) = self.slots[slot].destroyed_by else { return Ok(()) };
        let help = "keep the barrier's eight bytes for it until its last use";
        let fault = self.misuse(
            codes::BARRIER_NOT_INITIALIZED,
            who,
            slot,
            "comes after it was destroyed",
            help,
        );
        Err(self.cx.setup.label(fault, pc, "destroyed here"))
    }
}
