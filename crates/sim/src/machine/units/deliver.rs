//! Lands the writes to shared memory that complete on an mbarrier.
//!
//! They are checked when they land, since only then is their phase known, but against what their
//! issuer knew at the issue.

use super::phases::Phases;
use super::shared::SharedPort;
use crate::machine::parts::delivery::{Delivery, Source};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::Global;
use crate::machine::parts::mbarriers::{Change, Mbarriers};
use crate::machine::parts::queues::Queues;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{Arrays, Ran};
use crate::math::combine::Combine;
use crate::math::product::Multiplier;
use crate::program::Scope;
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Run};
use std::collections::VecDeque;

fn put(memory: &mut [u8], data: &[u8], reduce: Option<(Combine, Ty)>) {
    match reduce {
        Some((combine, ty)) => combine.apply(ty, memory, data, false),
        None => memory.copy_from_slice(data),
    }
}

unit! {
    Deliveries {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        global: Global<'s>,
        queues: Queues,
        flights: VecDeque<Delivery>,
        multiplier: Multiplier,
        tally: Tally,
        findings: Findings<'s>,
    }
}

impl<'s> Deliveries<'_, 's> {
    /// Lands the copies that a block has issued or is the target of.
    pub fn land_deliveries_of(&mut self, block: usize, arrays: &Arrays) -> Ran {
        let is_involved = |it: &Delivery| {
            it.issuer.who.warp / self.cx.setup.warps_per_block == block
                || it.targets.iter().any(|target| target.0 == block)
        };
        let (involved, others): (VecDeque<_>, _) =
            std::mem::take(self.flights).into_iter().partition(is_involved);
        *self.flights = others;
        involved.iter().try_for_each(|delivery| self.deliver(delivery, arrays))
    }

    pub fn deliver(&mut self, delivery: &Delivery, arrays: &Arrays) -> Ran {
        let Delivery { issuer, source, start, size, reduce, proxy, .. } = delivery;
        let own_block = issuer.who.warp / self.cx.setup.warps_per_block;
        let bytes = *start as usize..(start + size) as usize;
        for &(rank, slot) in &delivery.targets {
            let epoch = self.mbarriers[slot].epoch(slot);
            let read = self.cx.async_event(issuer, epoch, Effect::Read);
            let (effect, scope) = if reduce.is_some() {
                (Effect::Update, Scope::Gpu)
            } else {
                (Effect::Write, Scope::Weak)
            };
            let write = Event { effect, scope, proxy: *proxy, ..read.clone() };
            if delivery.exposed & 1 << rank == 0 {
                SharedPort!(self).touch_shared(
                    rank,
                    &write,
                    &delivery.written(),
                    Some(&issuer.from),
                )?;
            }
            match source {
                Source::Global(region) => {
                    let shared = &mut self.shared[rank].bytes;
                    region.load(arrays[region.array], shared, *start, *size);
                    // One target's wait stands for all, and the issuer's own is the likeliest.
                    let own = delivery.targets.iter().find(|target| target.0 == own_block);
                    if self.cx.setup.arrays[region.array].is_tracked
                        && own.unwrap_or(&delivery.targets[0]).0 == rank
                    {
                        self.global.read(
                            region.array,
                            read,
                            &region.global_runs(),
                            issuer.from.clone(),
                        );
                    }
                }
                Source::Shared(from) => {
                    SharedPort!(self).touch_shared(
                        own_block,
                        &read,
                        &[Run::new(*from, *size)],
                        Some(&issuer.from),
                    )?;
                    let data =
                        self.shared[own_block].bytes[*from as usize..][..*size as usize].to_vec();
                    put(&mut self.shared[rank].bytes[bytes.clone()], &data, *reduce);
                }
                Source::Bytes(data) => {
                    put(&mut self.shared[rank].bytes[bytes.clone()], data, *reduce)
                }
            }
            Phases!(self).signal_later(
                issuer,
                slot,
                Change { completed: source.counted_bytes(*size).into(), ..Change::default() },
                None,
            )?;
        }
        Ok(())
    }
}
