//! Writes to shared memory that complete on an mbarrier.
//!
//! They are checked when they land, since only then is their phase known, but against what their
//! issuer knew at the issue.

use super::flight::Issuer;
use super::log::Action;
use super::mbarrier::Change;
use super::region::Region;
use super::{Arrays, Cluster, Ran};
use crate::math::combine::Combine;
use crate::program::Scope;
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Proxy, Run};
use smallvec::{SmallVec, smallvec};
use std::collections::VecDeque;

pub enum Source {
    /// What the pieces don't cover is filled.
    Global(Region),
    /// In the issuer's block.
    Shared(u32),
    Bytes(Vec<u8>),
}

impl Source {
    /// What its barrier counts, if it takes `size` bytes of shared memory.
    pub fn counted_bytes(&self, size: u32) -> u32 {
        if let Source::Global(region) = self { region.counted_bytes(size) } else { size }
    }
}

/// A write to shared memory that completes on an mbarrier.
pub struct Delivery {
    pub issuer: Issuer,
    pub source: Source,
    pub start: u32,
    pub size: u32,
    pub reduce: Option<(Combine, Ty)>,
    pub proxy: Proxy,
    /// Each destination's rank, and the slot of the barrier that it signals.
    pub targets: SmallVec<[(usize, usize); 2]>,
    /// A bit for each rank in which its write is already recorded.
    pub exposed: u32,
}

impl Delivery {
    fn written(&self) -> SmallVec<[Run; 1]> {
        match &self.source {
            Source::Global(region) => region.filled_runs(self.start, self.size),
            _ => smallvec![Run::new(self.start, self.size)],
        }
    }
}

impl Cluster<'_> {
    /// An access to bytes that a copy has yet to fill races with it. This records that copy's write
    /// early, so that the race is reported at the first such access.
    pub(super) fn expose_deliveries(&mut self, rank: usize, base: u64, runs: &[Run]) -> Ran {
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Ok(()) };
        let found = self.flights.iter().enumerate().find_map(|(index, delivery)| {
            let meets = |bytes: &Run, first: &Run, last: &Run| {
                base + first.start < bytes.end() && bytes.start < base + last.end()
            };
            let is_hit = meets(&Run::new(delivery.start, delivery.size), first, last)
                && delivery.reduce.is_none()
                && delivery.exposed & 1 << rank == 0
                && delivery.written().iter().any(|it| runs.iter().any(|run| meets(it, run, run)));
            let &(_, slot) = delivery.targets.iter().find(|target| is_hit && target.0 == rank)?;
            let event =
                self.async_event(&delivery.issuer, self.mbarriers[slot].epoch(slot), Effect::Write);
            let event = Event { proxy: delivery.proxy, ..event };
            Some((index, event, delivery.written(), delivery.issuer.from.clone()))
        });
        found.map_or(Ok(()), |(index, event, bytes, from)| {
            self.flights[index].exposed |= 1 << rank;
            self.touch_shared(rank, &event, &bytes, Some(&from))
        })
    }

    /// Lands the copies that a block has issued or is the target of.
    pub(super) fn land_deliveries_of(&mut self, block: usize, arrays: &Arrays) -> Ran {
        let is_involved = |it: &Delivery| {
            it.issuer.who.warp / self.setup.warps_per_block == block
                || it.targets.iter().any(|target| target.0 == block)
        };
        let (involved, others): (VecDeque<_>, _) =
            std::mem::take(&mut self.flights).into_iter().partition(is_involved);
        self.flights = others;
        involved.iter().try_for_each(|delivery| self.deliver(delivery, arrays))
    }

    pub(super) fn deliver(&mut self, delivery: &Delivery, arrays: &Arrays) -> Ran {
        let Delivery { issuer, source, start, size, reduce, proxy, .. } = delivery;
        let own_block = issuer.who.warp / self.setup.warps_per_block;
        let bytes = *start as usize..(start + size) as usize;
        for &(rank, slot) in &delivery.targets {
            let epoch = self.mbarriers[slot].epoch(slot);
            let read = self.async_event(issuer, epoch, Effect::Read);
            let (effect, scope) = if reduce.is_some() {
                (Effect::Update, Scope::Gpu)
            } else {
                (Effect::Write, Scope::Weak)
            };
            let write = Event { effect, scope, proxy: *proxy, ..read.clone() };
            if delivery.exposed & 1 << rank == 0 {
                self.touch_shared(rank, &write, &delivery.written(), Some(&issuer.from))?;
            }
            match source {
                Source::Global(region) => {
                    let shared = &mut self.blocks[rank].shared;
                    region.load(arrays[region.array], shared, *start, *size);
                    // One target's wait stands for all, and the issuer's own is the likeliest.
                    let own = delivery.targets.iter().find(|target| target.0 == own_block);
                    if self.setup.arrays[region.array].is_tracked
                        && own.unwrap_or(&delivery.targets[0]).0 == rank
                    {
                        self.log(
                            region.array,
                            Action::Read,
                            read,
                            &region.global_runs(),
                            issuer.from.clone(),
                        );
                    }
                }
                Source::Shared(from) => {
                    self.touch_shared(
                        own_block,
                        &read,
                        &[Run::new(*from, *size)],
                        Some(&issuer.from),
                    )?;
                    let data =
                        self.blocks[own_block].shared[*from as usize..][..*size as usize].to_vec();
                    put(&mut self.blocks[rank].shared[bytes.clone()], &data, *reduce);
                }
                Source::Bytes(data) => {
                    put(&mut self.blocks[rank].shared[bytes.clone()], data, *reduce)
                }
            }
            self.signal_later(
                issuer,
                slot,
                Change { completed: source.counted_bytes(*size).into(), ..Change::default() },
                None,
            )?;
        }
        Ok(())
    }
}

fn put(memory: &mut [u8], data: &[u8], reduce: Option<(Combine, Ty)>) {
    match reduce {
        Some((combine, ty)) => combine.apply(ty, memory, data, false),
        None => memory.copy_from_slice(data),
    }
}
