//! Issues the asynchronous copies that need no tensor map.

use super::bounds::Bounds;
use super::issue::Issue;
use super::mbarrier_life::MbarrierLife;
use super::shared::SharedPort;
use crate::lanes::{self, Mask};
use crate::machine::parts::delivery::{Cancellation, Delivery, Source};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::Global;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::queues::{Queued, Queues};
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::payload::pack;
use crate::machine::shapes::region::{Piece, Region, Tile};
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::machine::undefined::Following;
use crate::marks::Mark;
use crate::math::combine::Combine;
use crate::order::{Epoch, Stream};
use crate::program::{Bulk, Group, Route, Space, Transfer};
use crate::ptx::Ty;
use crate::shadow::{Effect, Event, Proxy, Run};
use crate::words::Place;
use smallvec::SmallVec;
use smalti_diag::codes;
use std::collections::VecDeque;

type Targets = SmallVec<[(usize, usize); 2]>;

unit! {
    Copies {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        global: Global<'s>,
        queues: Queues,
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
        following: Following<'s>,
    }
}

impl<'s> Copies<'_, 's> {
    pub fn copy_async(&mut self, at: At, size: u32, arrays: &Arrays) -> Ran<Flow> {
        let to = self.warps.locate_own_shared(at, Space::Shared, size)?;
        let wanted = *self.warps.source(at, 4);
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
            whole =
                Bounds!(self).good_lanes(At { lanes: whole, ..at }, Space::Global, 2, 0, size)?;
        }
        while whole != 0 {
            let from = self.warps.locate(At { lanes: whole, ..at }, Space::Global, 2, 0, size)?;
            whole &= !from.lanes;
            let Place::Array(array) = from.place else { continue };
            self.cx.check_foreseen(at, array, Effect::Read)?;
            if self.global.is_stale(self.warps, &from, size) {
                return Ok(self.warps.park(at, Wait::Commit));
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
            if self.cx.setup.arrays[array].is_tracked {
                let event =
                    Event { epoch, ..self.warps.located_event(at, Effect::Read, &from, size) };
                self.global.read(array, event, &[], self.warps.snapshot(at.warp));
            }
        }
        for lane in lanes::each(partial) {
            let (at, length) = (at.lane(lane), wanted[lane]);
            if length > size {
                let message = format!("`cp.async` of {size} bytes is told to read {length}");
                return Err(self.cx.fault(
                    codes::INVALID_OPERAND_VALUE,
                    at,
                    message,
                    "clamp the source size to the copy's size",
                ));
            }
            let (array, start) =
                self.cx.global_address(at, self.warps.wide(at, 2, lane), length.into(), size)?;
            self.cx.check_foreseen(at, array, Effect::Read)?;
            let runs = [Run::new(start, length)];
            if self.global.log.is_stale(array, 0, &runs) {
                return Ok(self.warps.park(at, Wait::Commit));
            }
            data[lane * width..][..length as usize]
                .copy_from_slice(&arrays[array][start as usize..][..length as usize]);
            if self.cx.setup.arrays[array].is_tracked {
                self.global.read(
                    array,
                    Event { epoch, ..self.warps.event(at, Effect::Read) },
                    &runs,
                    self.warps.snapshot(at.warp),
                );
            }
        }
        self.findings.profile(|recorder| recorder.copy(self.warps, at, &to, size));
        let event = Event { epoch, ..self.warps.located_event(at, Effect::Write, &to, size) };
        SharedPort!(self).touch_shared(at.block, &event, &[], None)?;
        self.following.follow(|it| it.copy_async(at, &to, size, &self.warps[at.warp].registers));
        let now = self.warps[at.warp].tick();
        Issue!(self).enqueue(at.warp, Some(Group::Copy), now, Queued::Copy(event, data));
        Ok(Flow::Next)
    }

    /// Where a copy to block `rank` lands and signals. Its barrier is source `index`, and its block
    /// mask follows that.
    pub fn targets(&mut self, at: At, bulk: Bulk, rank: usize, index: usize) -> Ran<Targets> {
        // A pair's mbarrier may be the peer's, even if the data must stay in this block.
        let space = if bulk.pair { Space::SharedCluster } else { bulk.space };
        let (barrier_rank, offset) = self.warps.shared_address(at, space, index, 8, 8)?;
        let ranks = if bulk.multicast { self.warps.block_mask(at, index + 2)? } else { 1 << rank };
        if !bulk.multicast && barrier_rank != rank && !(bulk.pair && barrier_rank == rank ^ 1) {
            let message = "a copy's mbarrier isn't in the block that the data goes to";
            return Err(self.cx.fault(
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
                    MbarrierLife!(self).mbarrier_for_async(
                        at,
                        signalled(rank).min(self.cx.setup.blocks_per_cluster - 1),
                        offset,
                    )?,
                ))
            })
            .collect()
    }

    pub fn issue_store(&mut self, at: At, region: Region, reduce: Option<(Combine, Ty)>) -> Ran {
        self.cx.check_foreseen(at, region.array, Effect::Write)?;
        self.following.follow(|it| it.copy_out(at, &region, reduce));

        self.findings.profile(|recorder| recorder.store(self.warps, at, &region));
        let issuer = self.warps.issuer(at);
        let event = self.cx.async_event(
            &issuer,
            Epoch::new(Stream::BulkReads, at.warp, issuer.from.now),
            Effect::Read,
        );
        if self.cx.checks {
            SharedPort!(self).touch_shared(
                at.block,
                &event,
                &region.shared_runs(),
                Some(&issuer.from),
            )?;
            let stores = &mut self.warps[at.warp].stores;
            stores.retain(|old| old.lanes != event.lanes);
            stores.push(event);
        }
        Issue!(self).enqueue(
            at.warp,
            Some(Group::Bulk),
            issuer.from.now,
            Queued::Store { region, reduce, issuer },
        );
        Ok(())
    }

    pub fn issue_delivery(
        &mut self,
        at: At,
        source: Source,
        (start, size): (u32, u32),
        reduce: Option<(Combine, Ty)>,
        targets: Targets,
    ) -> Ran {
        let region = if let Source::Global(region) = &source { Some(region) } else { None };
        region
            .iter()
            .try_for_each(|region| self.cx.check_foreseen(at, region.array, Effect::Read))?;
        self.findings.profile(|recorder| {
            let phase = |&(rank, slot): &(usize, usize)| (rank, self.mbarriers.present_phase(slot));
            let targets: Vec<_> = targets.iter().map(phase).collect();
            recorder.delivery(self.warps, at, region, source.counted_bytes(size), &targets)
        });
        self.following.follow(|it| {
            targets
                .iter()
                .for_each(|&(rank, _)| it.copy_in(at, &source, rank, (start, size), reduce))
        });
        let proxy = if matches!(source, Source::Bytes(_)) { Proxy::Neither } else { Proxy::Async };
        let issuer = self.warps.issuer(at);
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
        let (array, global) = self.cx.global_address(
            at,
            self.warps.wide(at, index, lanes::first(at.lanes)),
            size.into(),
            16,
        )?;
        let pieces = vec![Piece { shared, length: size, global }];
        Ok(Region { array, pieces, span: 16, tile: Tile::PLAIN })
    }

    /// The lanes behind each copy of a bulk instruction. Those that issue one and the same store, as
    /// a warp does in CUTLASS's epilogue, write the same bytes, and so count as one copy that each
    /// must wait for. A reduction or a load has its effect once for each lane.
    pub fn bulk_issuers(&self, at: At, bulk: Bulk) -> SmallVec<[Mask; 1]> {
        let merges = bulk.route == Route::SharedToGlobal && bulk.reduce.is_none();
        let (mut issuers, mut left) = (SmallVec::new(), at.lanes);
        while left != 0 {
            let first = lanes::first(left);
            let is_same = |&lane: &usize| {
                let mut sources = (0..at.sources.len()).map(|index| self.warps.source(at, index));
                lane == first || (merges && sources.all(|row| row[lane] == row[first]))
            };
            let same = lanes::each(left).filter(is_same).fold(0, |all, lane| all | 1 << lane);
            issuers.push(same);
            left &= !same;
        }
        issuers
    }

    pub fn copy_bulk(&mut self, at: At, bulk: Bulk) -> Ran<Flow> {
        let mut issuers = self.bulk_issuers(at, bulk);
        // Mosaic GPU cuts a copy that is past an edge to no bytes, and leaves its address there.
        issuers.retain(|lanes| self.warps.source(at, 4)[lanes::first(*lanes)] != 0);
        let each = || issuers.iter().map(|&lanes| At { lanes, ..at });
        for at in
            each().filter(|_| bulk.route == Route::GlobalToShared && self.global.log.may_be_stale())
        {
            if self.global.is_source_stale(&self.plain_region(
                at,
                2,
                0,
                self.warps.size_operand(at, 4, 16)?,
            )?) {
                return Ok(self.warps.park(at, Wait::Commit));
            }
        }
        let reduce = bulk.reduce.map(|combine| (combine, bulk.ty));
        for at in each() {
            let size = self.warps.size_operand(at, 4, 16)?;
            if bulk.route == Route::SharedToGlobal {
                let (_, start) =
                    self.warps.shared_address(at, Space::Shared, 2, size.into(), 16)?;
                self.issue_store(at, self.plain_region(at, 0, start, size)?, reduce)?;
                continue;
            }
            let (rank, start) = self.warps.shared_address(at, bulk.space, 0, size.into(), 16)?;
            let source = match bulk.route {
                Route::GlobalToShared => Source::Global(self.plain_region(at, 2, start, size)?),
                _ => Source::Shared(
                    self.warps.shared_address(at, Space::Shared, 2, size.into(), 16)?.1,
                ),
            };
            let targets = self.targets(at, bulk, rank, 5)?;
            self.issue_delivery(at, source, (start, size), reduce, targets)?;
        }
        Ok(Flow::Next)
    }

    fn single_target(&mut self, at: At, space: Space, rank: usize) -> Ran<Targets> {
        self.targets(at, Bulk::plain(Route::SharedToShared, space), rank, 2)
    }

    pub fn store_async(&mut self, at: At, transfer: Transfer, combine: Option<Combine>) -> Ran {
        let (mut data, width) = (Vec::new(), transfer.width());
        pack(&self.warps[at.warp].registers, &at.sources[4..], transfer.ty, &mut data);
        for lane in lanes::each(at.lanes) {
            let at = at.lane(lane);
            let address = self.warps.wide(at, 0, lane).wrapping_add(transfer.offset as u64);
            let (Place::Shared(rank), start) =
                self.cx.resolve(at, transfer.space, address, width.into(), width)?
            else {
                return Err(self.cx.not_shared(at));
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

    pub fn try_cancel(&mut self, at: At, space: Space, multicast: bool) -> Ran<Flow> {
        for at in lanes::each(at.lanes).map(|lane| at.lane(lane)) {
            let (rank, start) = self.warps.shared_address(at, space, 0, 16, 16)?;
            let (_, offset) = self.warps.shared_address(at, space, 2, 8, 8)?;
            let ranks =
                if multicast { 0..self.cx.setup.blocks_per_cluster } else { rank..rank + 1 };
            for rank in ranks.clone() {
                self.following.follow(|it| {
                    it.fill(
                        at,
                        Place::Shared(rank),
                        start as usize..start as usize + 16,
                        Mark::DEFINED,
                    )
                });
            }
            let targets = ranks
                .map(|rank| Ok((rank, MbarrierLife!(self).mbarrier_for_async(at, rank, offset)?)))
                .collect::<Ran<_>>()?;
            let (issuer, source) = (self.warps.issuer(at), Source::Bytes(vec![0; 16]));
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
            self.global
                .log
                .cancellations
                .push(Cancellation { event: self.warps.event(at, Effect::Read), delivery });
        }
        Ok(self.warps.park(at, Wait::Reply))
    }

    pub fn reply_to_cancellation(
        &mut self,
        Cancellation { event, mut delivery }: Cancellation,
        cancelled: Option<u32>,
    ) {
        if let Some([x, y, z]) = cancelled.map(|cluster| self.cx.setup.block_id(cluster, 0)) {
            delivery.source = Source::Bytes([x, y, z, 1].map(u32::to_le_bytes).concat());
        }
        self.flights.push_back(delivery);
        if let (at, true) = self.warps.awaiting(&event) {
            let path = &mut self.warps[at.warp].paths[at.path];
            (path.pc, path.wait) = (at.pc + 1, Wait::Ready);
        }
    }
}
