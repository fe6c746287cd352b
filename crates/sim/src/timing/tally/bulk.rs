//! The copies that one lane starts, with or without a tensor map, and `try_cancel`.

use super::{At, Tally, in_block};
use crate::address::{array_start, split_shared};
use crate::lanes::{self, Mask};
use crate::machine::{Piece, Region, TensorBox, Tile};
use crate::program::{Bulk, Route, Space};
use crate::tensor_map::{BYTES, Map};
use crate::timing::counts::Sectors;
use crate::timing::event::{After, Event, Sync};
use crate::timing::gpu::SECTOR_BYTES;
use crate::timing::model::Memory;
use crate::timing::values::Values;
use crate::timing::walk::Stop;
use smallvec::SmallVec;

/// What a copy does in shared memory.
#[derive(Clone, Copy)]
struct Landing {
    address: u32,
    size: u32,
    barrier: u32,
    /// For a multicast.
    ranks: Mask,
}

/// The lanes that each start a copy. Those that issue one and the same store start one.
fn issuers(at: At, values: &Values, bulk: Bulk) -> impl Iterator<Item = usize> {
    let (first, merges) =
        (lanes::first(at.lanes), bulk.route == Route::SharedToGlobal && bulk.reduce.is_none());
    let differs = move |lane: usize| {
        at.sources.iter().any(|&reg| values.word(reg, lane) != values.word(reg, first))
    };
    lanes::each(at.lanes).filter(move |&lane| lane == first || !merges || differs(lane))
}

impl Tally<'_> {
    /// Copies bytes into a block's image, where they are known only if they were `from` a given input.
    pub(super) fn land(&mut self, rank: usize, start: usize, length: usize, from: Memory) {
        let Some(image) = self.shared.get_mut(rank) else { return };
        match self.model.fixed(from).and_then(|it| it.get(..length)) {
            Some(bytes) => image.write(start, bytes),
            None => image.forget(start, length),
        }
        if let Memory::Array(array, _) = from
            && self.model.is_withheld(array)
        {
            self.wanted.insert(array);
        }
    }

    pub(super) fn copy_bulk(&mut self, at: At, values: &Values, bulk: Bulk) {
        for lane in issuers(at, values, bulk) {
            let word = |index: usize| values.word(at.sources[index], lane);
            let (shared, global) =
                if bulk.route == Route::SharedToGlobal { (2, 0) } else { (0, 2) };
            let landing =
                Landing { address: word(shared), size: word(4), barrier: word(5), ranks: word(7) };
            let region = match self
                .model
                .memory(Space::Global, values.registers.wide(&at.sources[global..], lane))
            {
                Memory::Array(array, global) if bulk.route != Route::SharedToShared => {
                    let piece = Piece {
                        shared: split_shared(landing.address).1,
                        length: landing.size,
                        global,
                    };
                    Some(Region { array, pieces: vec![piece], span: 16, tile: Tile::PLAIN })
                }
                _ => None,
            };
            self.copy(at, bulk, landing, region.as_ref());
        }
    }

    pub(super) fn copy_tensor(&mut self, at: At, values: &Values, bulk: Bulk) -> Result<(), Stop> {
        let model = self.model;
        for lane in issuers(at, values, bulk) {
            let word = |index: usize| values.word(at.sources[index], lane);
            let address = values.registers.wide(&at.sources[2..], lane);
            let decoded = || {
                Map::decode(model.fixed(model.memory(Space::Generic, address))?.get(..BYTES)?).ok()
            };
            let operands: SmallVec<[i64; 8]> =
                (7..at.sources.len()).map(|it| (word(it) as i32).into()).collect();
            let planned =
                self.maps.entry(address).or_insert_with(decoded).as_ref().and_then(|map| {
                    let tensor_box =
                        TensorBox::new(map, bulk, &operands, &model.setup.module.target).ok()?;
                    let Memory::Array(array, base) = model.memory(Space::Global, map.address)
                    else {
                        return None;
                    };
                    let size =
                        u32::try_from(tensor_box.rows() * u64::from(tensor_box.pitch())).ok()?;
                    let pieces = tensor_box.pieces(split_shared(word(0)).1, base);
                    Some((size, Region { array, pieces, span: map.span, tile: tensor_box.tile() }))
                });
            match planned {
                Some((size, region)) => {
                    let landing =
                        Landing { address: word(0), size, barrier: word(4), ranks: word(6) };
                    self.copy(at, bulk, landing, Some(&region));
                }
                None => self.leave_out(at.step.pc)?,
            }
        }
        Ok(())
    }

    /// Notes the sectors of a region, and gives their bytes.
    fn touch(&mut self, region: &Region, writes: bool) -> u64 {
        let (start, size) = (array_start(region.array), self.model.setup.arrays[region.array].size);
        let (mut sectors, mut last) = (0, 0..0);
        for piece in region.pieces.iter().filter(|it| it.global < size) {
            let run = Sectors::covering(
                start + piece.global,
                u64::from(piece.length).min(size - piece.global),
            );
            if (last.start..=last.end).contains(&run.start) {
                sectors += run.end.saturating_sub(last.end);
                last.end = last.end.max(run.end);
            } else {
                sectors += run.end - run.start;
                self.touch_sectors(region.array, std::mem::replace(&mut last, run), writes);
            }
        }
        self.touch_sectors(region.array, last, writes);
        sectors * SECTOR_BYTES
    }

    /// Without a `region`, it is from one block's shared memory to another's.
    ///
    /// No passes over the banks are counted: NVIDIA doesn't say that they delay a product's reads.
    fn copy(&mut self, at: At, bulk: Bulk, landing: Landing, region: Option<&Region>) {
        let is_store = bulk.route == Route::SharedToGlobal;
        let moved = region.map_or(0, |it| self.touch(it, is_store));
        if is_store {
            self.counts.written += moved as f64;
            return self.record(at.warp, Event::CopyOut { bytes: moved as u32 });
        }
        let ((own, start), blocks) =
            (split_shared(landing.address), self.model.setup.blocks_per_cluster);
        let ranks =
            if bulk.multicast { landing.ranks } else { 1 << (own & 31) } & ((1 << blocks) - 1);
        let targets = f64::from(ranks.count_ones());
        self.receive(moved as f64, moved as f64 * targets);
        let bytes = region.map_or(landing.size, |it| it.counted_bytes(landing.size)) as i32;
        for rank in lanes::each(ranks) {
            if self.plan.reads_shared {
                self.land_region(rank, start as usize, landing.size as usize, region);
            }
            let signalled =
                if bulk.pair { rank & !1 | split_shared(landing.barrier).0 & 1 } else { rank };
            let (barrier, bytes) = (in_block(landing.barrier, signalled), bytes.wrapping_neg());
            self.record(
                at.warp,
                Event::CopyIn { rank: rank as u8, blocks: targets as u8, bytes: moved as u32 },
            );
            self.sync(
                at.warp,
                Sync::Signal { barrier, arrivals: 0, bytes, after: After::LastBulkCopy },
            );
        }
    }

    fn land_region(&mut self, rank: usize, start: usize, size: usize, region: Option<&Region>) {
        let from = region.map_or(Memory::Other, |it| Memory::Array(it.array, 0));
        match region.filter(|_| self.model.fixed(from).is_some()) {
            Some(region) => {
                self.shared[rank]
                    .write(start, &vec![0; size.min(self.model.setup.shared_end() as usize)]);
                for (start, bytes) in region.stretches_in_both() {
                    self.land(
                        rank,
                        start,
                        bytes.len(),
                        Memory::Array(region.array, bytes.start as u64),
                    );
                }
            }
            None => self.land(rank, start, size, from),
        }
    }

    /// Every request fails, so each cluster does its own work, in the order in which it would be stolen.
    pub(super) fn try_cancel(&mut self, at: At, values: &Values, multicast: bool) {
        let [response, barrier] =
            [0, 2].map(|index| values.word(at.sources[index], lanes::first(at.lanes)));
        let (own, start) = split_shared(response);
        for rank in if multicast { 0..self.model.setup.blocks_per_cluster } else { own..own + 1 } {
            self.shared.get_mut(rank).into_iter().for_each(|it| it.write(start as usize, &[0; 16]));
            let barrier = in_block(barrier, rank);
            self.sync(
                at.warp,
                Sync::Signal { barrier, arrivals: 0, bytes: -16, after: After::Nothing },
            );
        }
    }
}
