//! Copies through tensor maps, and changes to the maps themselves.

use super::deliver::Source;
use super::log::Action;
use super::region::{Piece, Region};
use super::warp::Wait;
use super::{Arrays, At, Cluster, Flow, Ran};
use crate::Mode;
use crate::lanes;
use crate::math::combine::Combine;
use crate::order::{Epoch, Stream};
use crate::program::{Bulk, Ordering, Route, Scope, Space, Transfer};
use crate::ptx::Ty;
use crate::report::Place;
use crate::shadow::{Effect, Run};
use crate::tensor_map::{BYTES, BadMap, Map};
use smallvec::SmallVec;
use smalti_diag::codes;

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

impl<'s> Cluster<'s> {
    /// None if the map is in global memory, and the cluster's own writes haven't reached it yet.
    fn read_map(&self, at: At, arrays: &Arrays) -> Ran<Option<Map>> {
        let address = self.wide(at, 2, lanes::first(at.lanes));
        let (place, offset) = self.resolve(at, Space::Generic, address, BYTES as u64, 64)?;
        let memory: &[u8] = match place {
            Place::Array(array)
                if self.log.is_stale(array, offset, &[Run::new(0u32, BYTES as u64)]) =>
            {
                return Ok(None);
            }
            Place::Array(array) => arrays[array],
            Place::Param => &self.setup.params,
            Place::Const => &self.setup.module.globals.constant_bytes,
            _ => {
                let message = "a tensor map must be in parameter, constant or global memory";
                return Err(self.fault(
                    codes::INVALID_OPERAND_VALUE,
                    at,
                    message,
                    "pass it as a `__grid_constant__` parameter",
                ));
            }
        };
        Map::decode(&memory[offset as usize..][..BYTES]).map(Some).map_err(|bad| match bad {
            BadMap::Invalid(why) => {
                let message =
                    format!("{} isn't a valid tensor map: {why}", self.setup.byte(place, offset));
                self.fault(
                    codes::INVALID_OPERAND_VALUE,
                    at,
                    message,
                    "give this parameter a tensor map in the launch",
                )
            }
            BadMap::Unsupported(what) => self.fault(
                codes::UNSUPPORTED_PTX,
                at,
                format!("the simulator doesn't model tensor maps with {what}"),
                "use a plain tiled map",
            ),
        })
    }

    fn check_box(&self, at: At, bulk: Bulk, map: &Map, coordinates: &[i64]) -> Ran {
        let invalid = |message: String, help| {
            Err(self.fault(codes::INVALID_OPERAND_VALUE, at, message, help))
        };
        let rank = if bulk.four_rows { 2 } else { coordinates.len() };
        if rank != map.rank || (bulk.four_rows && map.box_sizes[1] != 1) {
            return invalid(
                format!(
                    "a copy of rank {rank} is given a tensor map of rank {} with box {:?}",
                    map.rank,
                    &map.box_sizes[..map.rank]
                ),
                "make the instruction and the map agree",
            );
        }
        if bulk.route == Route::SharedToGlobal
            && !bulk.four_rows
            && coordinates.iter().any(|&it| it < 0)
        {
            return invalid(
                format!(
                    "a tensor store starts at {coordinates:?}, and can't have a negative coordinate"
                ),
                "only loads may start before the tensor",
            );
        }
        // The manual's table for tensors is shorter than the one for atomics.
        let is_listed = |combine: Combine| {
            combine.takes(map.ty) && !matches!((combine, map.ty), (Combine::Add, Ty::S64 | Ty::F64))
        };
        if !bulk.reduce.is_none_or(is_listed) {
            return invalid(
                format!(
                    "`{}` can't reduce elements of type {}",
                    self.setup.opcode(at.pc),
                    map.ty.name()
                ),
                "change the map's element type",
            );
        }
        let first_byte = coordinates[0] * i64::from(map.ty.bytes());
        if first_byte % 16 != 0 {
            let message = format!(
                "a tensor copy's box starts {first_byte} bytes into its row, which isn't a multiple of 16"
            );
            return Err(self.fault(
                codes::MISALIGNED_ACCESS,
                at,
                message,
                "start at an innermost coordinate that is a multiple of 16 bytes",
            ));
        }
        if map.row_bytes() < map.span {
            let message = format!(
                "the simulator doesn't model rows of {} bytes under a swizzle of {}",
                map.row_bytes(),
                map.span
            );
            return Err(self.fault(
                codes::UNSUPPORTED_PTX,
                at,
                message,
                "make the box's rows as wide as the swizzle",
            ));
        }
        Ok(())
    }

    fn coordinates(&self, at: At) -> SmallVec<[i64; 5]> {
        let lane = lanes::first(at.lanes);
        let sources = COORDINATES..at.sources.len();
        sources.map(|index| (self.source(at, index)[lane] as i32).into()).collect()
    }

    pub(super) fn prefetch_tensor(&mut self, at: At, arrays: &Arrays) -> Ran<Flow> {
        let load = Bulk {
            route: Route::GlobalToShared,
            space: Space::Shared,
            multicast: false,
            pair: false,
            four_rows: false,
            reduce: None,
            ty: Ty::B8,
        };
        for at in lanes::each(at.lanes).map(|lane| at.lane(lane)) {
            let Some(map) = self.read_map(at, arrays)? else {
                return Ok(self.park(at, Wait::Commit));
            };
            self.check_box(at, load, &map, &self.coordinates(at))?;
        }
        Ok(Flow::Next)
    }

    fn plan(&self, at: At, bulk: Bulk, map: &Map) -> Ran<Planned> {
        let coordinates = self.coordinates(at);
        self.check_box(at, bulk, map, &coordinates)?;
        let (row_bytes, element) = (map.row_bytes(), i64::from(map.ty.bytes()));
        let rows: u64 = if bulk.four_rows {
            4
        } else {
            map.box_sizes[1..].iter().map(|&it| u64::from(it)).product()
        };
        let (rank, start) =
            self.shared_address(at, bulk.space, 0, rows * u64::from(row_bytes), 128)?;
        let (array, base) = self.global_address(at, map.address, 0, 16)?;

        // Every row has the same part inside the tensor.
        let first = coordinates[0].max(0);
        let length = ((coordinates[0] + i64::from(map.box_sizes[0])).min(map.sizes[0] as i64)
            - first)
            .max(0)
            * element;
        let mut pieces = Vec::with_capacity(rows as usize);
        let mut index = [0; 5];
        for row in (0..rows as u32).filter(|_| length > 0) {
            let mut global = Some(base + (first * element) as u64);
            for axis in 1..map.rank {
                let position = if bulk.four_rows {
                    coordinates[1 + row as usize]
                } else {
                    coordinates[axis] + i64::from(index[axis])
                };
                let is_inside = (0..map.sizes[axis] as i64).contains(&position);
                global = global.filter(|_| is_inside).map(|it| {
                    it.saturating_add((position as u64).saturating_mul(map.strides[axis]))
                });
            }
            if let Some(global) = global {
                if !self.holds(Place::Array(array), global, length as u64) {
                    return Err(self.out_of_bounds(at, Place::Array(array), global, length as u64));
                }
                let shared = start + row * row_bytes + ((first - coordinates[0]) * element) as u32;
                pieces.push(Piece { shared, length: length as u32, global });
            }
            for axis in 1..map.rank {
                index[axis] += 1;
                if index[axis] < map.box_sizes[axis] {
                    break;
                }
                index[axis] = 0;
            }
        }
        Ok(Planned {
            rank,
            start,
            size: rows as u32 * row_bytes,
            ty: map.ty,
            region: Region { array, pieces, span: map.span },
        })
    }

    pub(super) fn copy_tensor(&mut self, at: At, bulk: Bulk, arrays: &Arrays) -> Ran<Flow> {
        let mut copies = SmallVec::<[_; 1]>::new();
        for at in self.bulk_issuers(at, bulk).into_iter().map(|lanes| At { lanes, ..at }) {
            let plan = |map: Option<Map>| map.map(|map| self.plan(at, bulk, &map)).transpose();
            let planned = self.read_map(at, arrays).and_then(plan);
            match planned.inspect_err(|_| self.log_bad_map_read(at))? {
                Some(it)
                    if bulk.route == Route::SharedToGlobal || !self.is_source_stale(&it.region) =>
                {
                    copies.push((at, it))
                }
                _ => return Ok(self.park(at, Wait::Commit)),
            }
        }
        for (at, Planned { rank, start, size, ty, region }) in copies {
            self.cover(at.pc, || Mode::Box { swizzle_bytes: region.span & !16 });
            if bulk.route == Route::SharedToGlobal {
                let now = self.warps[at.warp].time;
                self.log_map_read(at, Epoch::new(Stream::BulkReads, at.warp, now));
                self.issue_store(at, region, bulk.reduce.map(|combine| (combine, ty)))?;
            } else {
                let targets = self.targets(at, bulk, rank, 4)?;
                if let Some(&(_, slot)) =
                    targets.iter().find(|it| it.0 == at.block).or(targets.first())
                {
                    self.log_map_read(at, self.mbarriers[slot].epoch(slot));
                }
                self.issue_delivery(at, Source::Global(region), (start, size), None, targets)?;
            }
        }
        Ok(Flow::Next)
    }

    pub(super) fn replace_in_map(
        &mut self,
        at: At<'s>,
        space: Space,
        offset: u32,
        size: u32,
    ) -> Ran<Flow> {
        for lane in lanes::each(at.lanes) {
            self.resolve(at.lane(lane), space, self.wide(at, 0, lane), BYTES as u64, 64)?;
        }
        let ty = if size == 8 { Ty::B64 } else { Ty::B32 };
        let ordering = Ordering::WEAK;
        self.store(at, Transfer { space, ty, count: 1, offset: offset as i32, ordering })
    }

    pub(super) fn publish_map(&mut self, at: At, scope: Scope) -> Ran {
        let (_, from) = self.shared_address(at, Space::Shared, 2, BYTES as u64, 64)?;
        let (array, to) = self.global_address(at, self.wide(at, 0, 0), BYTES as u64, 64)?;
        self.check_foreseen(at, array, Effect::Write)?;
        // The warp acts as one here, so any lane may have prepared the map.
        self.sync_lanes(at, at.lanes, &lanes::Row::splat(at.lanes));
        self.touch_shared(
            at.block,
            &self.event(at, Effect::Read),
            &[Run::new(from, BYTES as u64)],
            None,
        )?;
        self.bytes.clear();
        self.bytes.extend_from_slice(&self.blocks[at.block].shared[from as usize..][..BYTES]);
        let runs = [Run::new(to, BYTES as u64)];
        let action = Action::Bulk { pieces: runs.into(), reduce: None };
        self.log(array, action, self.event(at, Effect::Write), &runs, self.standpoint(at.warp));
        self.release_maps(at, scope);
        self.sync_lanes(at, at.lanes, &lanes::Row::splat(at.lanes));
        Ok(())
    }
}
