//! Copies through tensor maps, and changes to the maps themselves.

use super::copy::Copies;
use super::map_proxy::MapProxy;
use super::ordering::MemoryOrder;
use super::shared::SharedPort;
use crate::machine::parts::delivery::{Delivery, Source};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::log::{Action, Global};
use crate::machine::parts::map_fences::MapFences;
use crate::machine::parts::mbarriers::Mbarriers;
use crate::machine::parts::queues::Queues;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tally::Tally;
use crate::machine::parts::warp::Wait;
use crate::machine::parts::warps::Warps;
use crate::machine::shapes::region::Region;
use crate::machine::shapes::tensor_box::{BadBox, TensorBox};
use crate::machine::step::{Arrays, At, Flow, Ran};
use crate::machine::undefined::Following;
use crate::marks::Mark;
use crate::order::{Epoch, Stream};
use crate::program::{Bulk, Route, Scope, Space};
use crate::ptx::Ty;
use crate::shadow::{Effect, Run};
use crate::tensor_map::{BYTES, BadMap, Map};
use crate::words::Place;
use crate::{Mode, lanes};
use smallvec::SmallVec;
use smalti_diag::codes;
use std::collections::VecDeque;

/// The first coordinate's position among the sources.
const COORDINATES: usize = 7;

/// A copy that has passed its checks.
struct Planned {
    rank: usize,
    start: u32,
    size: u32,
    ty: Ty,
    region: Region,
}

unit! {
    TensorCopies {
        warps: Warps<'s>,
        mbarriers: Mbarriers<'s>,
        shared: [SharedMemory],
        map_fences: [MapFences],
        global: Global<'s>,
        queues: Queues,
        flights: VecDeque<Delivery>,
        tally: Tally,
        findings: Findings<'s>,
        bytes: Vec<u8>,
        following: Following<'s>,
    }
}

impl<'s> TensorCopies<'_, 's> {
    /// None if the map is in global memory, and the cluster's own writes haven't reached it yet.
    fn read_map(&self, at: At, arrays: &Arrays) -> Ran<Option<Map>> {
        let address = self.warps.wide(at, 2, lanes::first(at.lanes));
        let (place, offset) = self.cx.resolve(at, Space::Generic, address, BYTES as u64, 64)?;
        let memory: &[u8] = match place {
            Place::Array(array)
                if self.global.log.is_stale(array, offset, &[Run::new(0u32, BYTES as u64)]) =>
            {
                return Ok(None);
            }
            Place::Array(array) => arrays[array],
            Place::Param => &self.cx.setup.params,
            Place::Const => &self.cx.setup.module.globals.constant_bytes,
            _ => {
                let message = "a tensor map must be in parameter, constant or global memory";
                return Err(self.cx.fault(
                    codes::INVALID_OPERAND_VALUE,
                    at,
                    message,
                    "pass it as a `__grid_constant__` parameter",
                ));
            }
        };
        Map::decode(&memory[offset as usize..][..BYTES]).map(Some).map_err(|bad| match bad {
            BadMap::Invalid(why) => {
                let message = format!(
                    "{} isn't a valid tensor map: {why}",
                    self.cx.setup.byte(place, offset)
                );
                self.cx.fault(
                    codes::INVALID_OPERAND_VALUE,
                    at,
                    message,
                    "give this parameter a tensor map in the launch",
                )
            }
            BadMap::Unsupported(what) => self.cx.fault(
                codes::UNSUPPORTED_PTX,
                at,
                format!("the simulator doesn't model tensor maps with {what}"),
                "docs/modelled.md lists the maps that it models",
            ),
        })
    }

    /// The coordinates, and then any offsets.
    fn box_operands(&self, at: At) -> SmallVec<[i64; 8]> {
        let lane = lanes::first(at.lanes);
        let sources = COORDINATES..at.sources.len();
        sources.map(|index| (self.warps.source(at, index)[lane] as i32).into()).collect()
    }

    fn tensor_box<'a>(
        &self,
        at: At,
        bulk: Bulk,
        map: &'a Map,
        operands: &'a [i64],
    ) -> Ran<TensorBox<'a>> {
        TensorBox::new(map, bulk, operands, &self.cx.setup.module.target).map_err(|bad| match bad {
            BadBox::Invalid(why, help) => {
                let message = format!("a tensor copy doesn't suit its map: {why}");
                self.cx.fault(codes::INVALID_OPERAND_VALUE, at, message, help)
            }
            BadBox::Misaligned { start, unit, multiple } => self.cx.fault(
                codes::MISALIGNED_ACCESS,
                at,
                format!("a tensor copy's box starts {start} {unit} into its row, which isn't a multiple of {multiple}"),
                format!("start at an innermost coordinate that is a multiple of {multiple} {unit}"),
            ),
        })
    }

    pub fn prefetch_tensor(&mut self, at: At, bulk: Bulk, arrays: &Arrays) -> Ran<Flow> {
        for at in lanes::each(at.lanes).map(|lane| at.lane(lane)) {
            let Some(map) = self.read_map(at, arrays)? else {
                return Ok(self.warps.park(at, Wait::Commit));
            };
            self.tensor_box(at, bulk, &map, &self.box_operands(at))?;
        }
        Ok(Flow::Next)
    }

    fn plan(&self, at: At, bulk: Bulk, map: &Map) -> Ran<Planned> {
        let operands = self.box_operands(at);
        let tensor_box = self.tensor_box(at, bulk, map, &operands)?;
        let size = tensor_box.rows() * u64::from(tensor_box.pitch());
        let (rank, start) = self.warps.shared_address(at, bulk.space, 0, size, 128)?;
        let (array, base) = self.cx.global_address(at, map.address, 0, 16)?;
        let (place, pieces) = (Place::Array(array), tensor_box.pieces(start, base));
        if let Some(it) =
            pieces.iter().find(|it| !self.cx.holds(at, place, it.global, it.length.into()))
        {
            return Err(self.cx.out_of_bounds(at, place, it.global, it.length.into()));
        }
        let region = Region { array, pieces, span: map.span, tile: tensor_box.tile() };
        Ok(Planned { rank, start, size: size as u32, ty: map.ty, region })
    }

    pub fn copy_tensor(&mut self, at: At, bulk: Bulk, arrays: &Arrays) -> Ran<Flow> {
        let mut copies = SmallVec::<[_; 1]>::new();
        for at in Copies!(self).bulk_issuers(at, bulk).into_iter().map(|lanes| At { lanes, ..at }) {
            let plan = |map: Option<Map>| map.map(|map| self.plan(at, bulk, &map)).transpose();
            let planned = self.read_map(at, arrays).and_then(plan);
            match planned.inspect_err(|_| MapProxy!(self).log_bad_map_read(at))? {
                Some(it)
                    if bulk.route == Route::SharedToGlobal
                        || !self.global.is_source_stale(&it.region) =>
                {
                    copies.push((at, it))
                }
                _ => return Ok(self.warps.park(at, Wait::Commit)),
            }
        }
        for (at, Planned { rank, start, size, ty, region }) in copies {
            self.findings.cover(at.pc, || Mode::Box { swizzle_bytes: region.span & !16 });
            if bulk.route == Route::SharedToGlobal {
                let now = self.warps[at.warp].time;
                MapProxy!(self).log_map_read(at, Epoch::new(Stream::BulkReads, at.warp, now));
                Copies!(self).issue_store(at, region, bulk.reduce.map(|combine| (combine, ty)))?;
            } else {
                let targets = Copies!(self).targets(at, bulk, rank, 4)?;
                if let Some(&(_, slot)) =
                    targets.iter().find(|it| it.0 == at.block).or(targets.first())
                {
                    MapProxy!(self).log_map_read(at, self.mbarriers[slot].epoch(slot));
                }
                Copies!(self).issue_delivery(
                    at,
                    Source::Global(region),
                    (start, size),
                    None,
                    targets,
                )?;
            }
        }
        Ok(Flow::Next)
    }

    pub fn publish_map(&mut self, at: At, scope: Scope) -> Ran {
        let (_, from) = self.warps.shared_address(at, Space::Shared, 2, BYTES as u64, 64)?;
        let (array, to) =
            self.cx.global_address(at, self.warps.wide(at, 0, 0), BYTES as u64, 64)?;
        self.cx.check_foreseen(at, array, Effect::Write)?;
        // The warp acts as one here, so any lane may have prepared the map.
        MemoryOrder!(self).sync_lanes(at, at.lanes, &lanes::Row::splat(at.lanes));
        let event = self.warps.event(at, Effect::Read);
        SharedPort!(self).touch_shared(at.block, &event, &[Run::new(from, BYTES as u64)], None)?;
        self.bytes.clear();
        self.bytes.extend_from_slice(&self.shared[at.block].bytes[from as usize..][..BYTES]);
        self.following.follow(|it| {
            it.fill(at, Place::Array(array), to as usize..to as usize + BYTES, Mark::DEFINED)
        });
        let runs = [Run::new(to, BYTES as u64)];
        let action = Action::Bulk { pieces: runs.into(), reduce: None };
        self.global.add(
            array,
            action,
            self.warps.event(at, Effect::Write),
            &runs,
            self.warps.snapshot(at.warp),
            self.bytes,
        );
        MapProxy!(self).release_maps(at, scope);
        MemoryOrder!(self).sync_lanes(at, at.lanes, &lanes::Row::splat(at.lanes));
        Ok(())
    }
}
