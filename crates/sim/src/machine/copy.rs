//! Issues the asynchronous copies that need no tensor map.

use super::deliver::{Delivery, Source};
use super::flight::Queued;
use super::log::{Action, Payload};
use super::memory::pack;
use super::region::{Piece, Region, Tile};
use super::warp::Wait;
use super::{Arrays, At, Cluster, Flow, Ran};
use crate::lanes::{self, Mask};
use crate::math::combine::Combine;
use crate::order::{Epoch, Stream};
use crate::program::{Bulk, Group, Route, Space, Transfer};
use crate::ptx::Ty;
use crate::report::Place;
use crate::shadow::{Effect, Event, Proxy, Run};
use smallvec::SmallVec;
use smalti_diag::codes;

type Targets = SmallVec<[(usize, usize); 2]>;

/// A request to take over a cluster that hasn't started, with its response still to fill in.
pub struct Cancellation {
    event: Event,
    delivery: Delivery,
}

impl<'s> Cluster<'s> {
    pub(super) fn copy_async(&mut self, at: At, size: u32, arrays: &Arrays) -> Ran<Flow> {
        let to = self.locate_own_shared(at, Space::Shared, size)?;
        let wanted = *self.source(at, 4);
        let with = |test: &dyn Fn(u32) -> bool| -> Mask {
            at.lanes & lanes::mask_where(|lane| test(wanted[lane]))
        };
        let mut whole = if at.sources[4].is_constant() && wanted[0] == size {
            at.lanes
        } else {
            with(&|bytes| bytes == size)
        };
        let partial = if whole == at.lanes { 0 } else { with(&|bytes| bytes != 0) & !whole };

        let (mut data, width) = (vec![0; 32 * size as usize], size as usize);
        let epoch = Epoch::new(Stream::Copy, at.warp, self.warps[at.warp].time);
        if whole != 0 {
            whole = self.good_lanes(At { lanes: whole, ..at }, Space::Global, 2, 0, size)?;
        }
        while whole != 0 {
            let from = self.locate(At { lanes: whole, ..at }, Space::Global, 2, 0, size)?;
            whole &= !from.lanes;
            let Place::Array(array) = from.place else { continue };
            self.check_foreseen(at, array, Effect::Read)?;
            if self.is_stale(&from, size) {
                return Ok(self.park(at, Wait::Commit));
            }
            let memory = &arrays[array][from.base as usize..];
            for lane in lanes::each(from.lanes) {
                let (to, from) = (
                    &mut data[lane * width..][..width],
                    &memory[from.offsets[lane] as usize..][..width],
                );
                match (to.as_mut_array::<16>(), from.as_array()) {
                    (Some(to), Some(from)) => *to = *from,
                    _ => to.copy_from_slice(from),
                }
            }
            if self.setup.arrays[array].is_tracked {
                let event = Event { epoch, ..self.located_event(at, Effect::Read, &from, size) };
                self.log(array, Action::Read, event, &[], self.standpoint(at.warp));
            }
        }
        for lane in lanes::each(partial) {
            let (at, length) = (at.lane(lane), wanted[lane]);
            if length > size {
                let message = format!("`cp.async` of {size} bytes is told to read {length}");
                return Err(self.fault(
                    codes::INVALID_OPERAND_VALUE,
                    at,
                    message,
                    "clamp the source size to the copy's size",
                ));
            }
            let (array, start) =
                self.global_address(at, self.wide(at, 2, lane), length.into(), size)?;
            self.check_foreseen(at, array, Effect::Read)?;
            let runs = [Run::new(start, length)];
            if self.log.is_stale(array, 0, &runs) {
                return Ok(self.park(at, Wait::Commit));
            }
            data[lane * width..][..length as usize]
                .copy_from_slice(&arrays[array][start as usize..][..length as usize]);
            if self.setup.arrays[array].is_tracked {
                self.log(
                    array,
                    Action::Read,
                    Event { epoch, ..self.event(at, Effect::Read) },
                    &runs,
                    self.standpoint(at.warp),
                );
            }
        }
        self.profile_copy(at, &to, size);
        let event = Event { epoch, ..self.located_event(at, Effect::Write, &to, size) };
        self.touch_shared(at.block, &event, &[], None)?;
        let now = self.warps[at.warp].tick();
        self.enqueue(at.warp, Some(Group::Copy), now, Queued::Copy(event, data));
        Ok(Flow::Next)
    }

    pub(super) fn land_copy(&mut self, block: usize, event: &Event, data: &[u8]) {
        let Some(spread) = &event.spread else { return };
        let (payload, shared) =
            (Payload { spread, base: event.base, data }, &mut self.blocks[block].shared);
        self.tally.changes += u64::from(payload.store(shared));
        if self.checks
            && let Some(collision) = payload.collision(shared)
        {
            self.pass_collision(event, block, collision).unwrap_or_else(|it| self.note_fault(it));
        }
    }

    /// Where a copy to block `rank` lands and signals. Its barrier is source `index`, and its block
    /// mask follows that.
    pub(super) fn targets(
        &mut self,
        at: At,
        bulk: Bulk,
        rank: usize,
        index: usize,
    ) -> Ran<Targets> {
        let (barrier_rank, offset) = self.shared_address(at, bulk.space, index, 8, 8)?;
        let ranks = if bulk.multicast { self.block_mask(at, index + 2)? } else { 1 << rank };
        if !bulk.multicast && barrier_rank != rank && !(bulk.pair && barrier_rank == rank ^ 1) {
            let message = "a copy's mbarrier isn't in the block that the data goes to";
            return Err(self.fault(
                codes::INVALID_OPERAND_VALUE,
                at,
                message,
                "map both addresses to the same block",
            ));
        }
        let signalled = |rank: usize| if bulk.pair { rank & !1 | barrier_rank & 1 } else { rank };
        lanes::each(ranks)
            .map(|rank| {
                Ok((
                    rank,
                    self.mbarrier_for_async(
                        at,
                        signalled(rank).min(self.blocks.len() - 1),
                        offset,
                    )?,
                ))
            })
            .collect()
    }

    pub(super) fn block_mask(&self, at: At, index: usize) -> Ran<u32> {
        let mask = self.source(at, index)[lanes::first(at.lanes)] & 0xFFFF;
        if mask >> self.blocks.len() == 0 {
            return Ok(mask);
        }
        let message = format!(
            "the multicast mask {mask:#x} names a block beyond the cluster's {}",
            self.blocks.len()
        );
        Err(self.fault(
            codes::INVALID_OPERAND_VALUE,
            at,
            message,
            "launch with a larger cluster, or correct the mask",
        ))
    }

    /// Whether the copy has to wait for the cluster's own writes to reach its source.
    pub(super) fn is_source_stale(&self, region: &Region) -> bool {
        self.log.may_be_stale()
            && self.setup.arrays[region.array].is_written
            && self.log.is_stale(region.array, 0, &region.global_runs())
    }

    pub(super) fn issue_store(
        &mut self,
        at: At,
        region: Region,
        reduce: Option<(Combine, Ty)>,
    ) -> Ran {
        self.check_foreseen(at, region.array, Effect::Write)?;
        self.profile_store(at, &region);
        let issuer = self.issuer(at);
        let event = self.async_event(
            &issuer,
            Epoch::new(Stream::BulkReads, at.warp, issuer.from.now),
            Effect::Read,
        );
        if self.checks {
            self.touch_shared(at.block, &event, &region.shared_runs(), Some(&issuer.from))?;
            let stores = &mut self.warps[at.warp].stores;
            stores.retain(|old| old.lanes != event.lanes);
            stores.push(event);
        }
        self.enqueue(
            at.warp,
            Some(Group::Bulk),
            issuer.from.now,
            Queued::Store { region, reduce, issuer },
        );
        Ok(())
    }

    pub(super) fn issue_delivery(
        &mut self,
        at: At,
        source: Source,
        (start, size): (u32, u32),
        reduce: Option<(Combine, Ty)>,
        targets: Targets,
    ) -> Ran {
        let region = if let Source::Global(region) = &source { Some(region) } else { None };
        region.iter().try_for_each(|region| self.check_foreseen(at, region.array, Effect::Read))?;
        self.profile_delivery(at, region, source.counted_bytes(size), &targets);
        let proxy = if matches!(source, Source::Bytes(_)) { Proxy::Neither } else { Proxy::Async };
        let issuer = self.issuer(at);
        self.flights.push_back(Delivery {
            issuer,
            source,
            start,
            size,
            reduce,
            proxy,
            targets,
            exposed: 0,
        });
        Ok(())
    }

    fn plain_region(&self, at: At, index: usize, shared: u32, size: u32) -> Ran<Region> {
        let (array, global) =
            self.global_address(at, self.wide(at, index, lanes::first(at.lanes)), size.into(), 16)?;
        let pieces = vec![Piece { shared, length: size, global }];
        Ok(Region { array, pieces, span: 16, tile: Tile::PLAIN })
    }

    /// The lanes behind each copy of a bulk instruction. Those that issue one and the same store, as
    /// a warp does in CUTLASS's epilogue, write the same bytes, and so count as one copy that each
    /// must wait for. A reduction or a load has its effect once for each lane.
    pub(super) fn bulk_issuers(&self, at: At, bulk: Bulk) -> SmallVec<[Mask; 1]> {
        let merges = bulk.route == Route::SharedToGlobal && bulk.reduce.is_none();
        let (mut issuers, mut left) = (SmallVec::new(), at.lanes);
        while left != 0 {
            let first = lanes::first(left);
            let is_same = |&lane: &usize| {
                let mut sources = (0..at.sources.len()).map(|index| self.source(at, index));
                lane == first || (merges && sources.all(|row| row[lane] == row[first]))
            };
            let same = lanes::each(left).filter(is_same).fold(0, |all, lane| all | 1 << lane);
            issuers.push(same);
            left &= !same;
        }
        issuers
    }

    pub(super) fn copy_bulk(&mut self, at: At, bulk: Bulk) -> Ran<Flow> {
        let issuers = self.bulk_issuers(at, bulk);
        let each = || issuers.iter().map(|&lanes| At { lanes, ..at });
        for at in each().filter(|_| bulk.route == Route::GlobalToShared && self.log.may_be_stale())
        {
            if self.is_source_stale(&self.plain_region(at, 2, 0, self.size_operand(at, 4, 16)?)?) {
                return Ok(self.park(at, Wait::Commit));
            }
        }
        let reduce = bulk.reduce.map(|combine| (combine, bulk.ty));
        for at in each() {
            let size = self.size_operand(at, 4, 16)?;
            if bulk.route == Route::SharedToGlobal {
                let (_, start) = self.shared_address(at, Space::Shared, 2, size.into(), 16)?;
                self.issue_store(at, self.plain_region(at, 0, start, size)?, reduce)?;
                continue;
            }
            let (rank, start) = self.shared_address(at, bulk.space, 0, size.into(), 16)?;
            let source = match bulk.route {
                Route::GlobalToShared => Source::Global(self.plain_region(at, 2, start, size)?),
                _ => Source::Shared(self.shared_address(at, Space::Shared, 2, size.into(), 16)?.1),
            };
            let targets = self.targets(at, bulk, rank, 5)?;
            self.issue_delivery(at, source, (start, size), reduce, targets)?;
        }
        Ok(Flow::Next)
    }

    fn single_target(&mut self, at: At, space: Space, rank: usize) -> Ran<Targets> {
        self.targets(at, Bulk::plain(Route::SharedToShared, space), rank, 2)
    }

    pub(super) fn store_async(
        &mut self,
        at: At,
        transfer: Transfer,
        combine: Option<Combine>,
    ) -> Ran {
        let (mut data, width) = (Vec::new(), transfer.width());
        pack(&self.warps[at.warp].registers, &at.sources[4..], transfer.ty, &mut data);
        for lane in lanes::each(at.lanes) {
            let at = at.lane(lane);
            let address = self.wide(at, 0, lane).wrapping_add(transfer.offset as u64);
            let (Place::Shared(rank), start) =
                self.resolve(at, transfer.space, address, width.into(), width)?
            else {
                return Err(self.not_shared(at));
            };
            let targets = self.single_target(at, transfer.space, rank)?;
            let source = Source::Bytes(data[lane * width as usize..][..width as usize].to_vec());
            self.issue_delivery(
                at,
                source,
                (start as u32, width),
                combine.map(|it| (it, transfer.ty)),
                targets,
            )?;
        }
        Ok(())
    }

    pub(super) fn try_cancel(&mut self, at: At, space: Space, multicast: bool) -> Ran<Flow> {
        for at in lanes::each(at.lanes).map(|lane| at.lane(lane)) {
            let (rank, start) = self.shared_address(at, space, 0, 16, 16)?;
            let (_, offset) = self.shared_address(at, space, 2, 8, 8)?;
            let ranks = if multicast { 0..self.blocks.len() } else { rank..rank + 1 };
            let targets = ranks
                .map(|rank| Ok((rank, self.mbarrier_for_async(at, rank, offset)?)))
                .collect::<Ran<_>>()?;
            let (issuer, source) = (self.issuer(at), Source::Bytes(vec![0; 16]));
            let delivery = Delivery {
                issuer,
                source,
                start,
                size: 16,
                reduce: None,
                proxy: Proxy::Async,
                targets,
                exposed: 0,
            };
            self.log
                .cancellations
                .push(Cancellation { event: self.event(at, Effect::Read), delivery });
        }
        Ok(self.park(at, Wait::Reply))
    }

    pub fn reply_to_cancellation(
        &mut self,
        Cancellation { event, mut delivery }: Cancellation,
        cancelled: Option<u32>,
    ) {
        if let Some([x, y, z]) = cancelled.map(|cluster| self.setup.block_id(cluster, 0)) {
            delivery.source = Source::Bytes([x, y, z, 1].map(u32::to_le_bytes).concat());
        }
        self.flights.push_back(delivery);
        if let (at, true) = self.awaiting(&event) {
            let path = &mut self.warps[at.warp].paths[at.path];
            (path.pc, path.wait) = (at.pc + 1, Wait::Ready);
        }
    }
}
