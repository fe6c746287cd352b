//! Asynchronous copies, tensor maps and cluster launch control.

use super::cursor::STORED;
use super::output::Rows;
use super::scopes::Symbol;
use super::{Decoded, Decoder};
use crate::lanes::{Reg, map1};
use crate::math::combine::Combine;
use crate::program::{Bulk, Group, MbarrierOp, Op, Route, Space};
use crate::ptx::Operand;
use crate::ptx::Ty::*;
use crate::target::Feature;
use crate::tensor_map::field;

const RANKS: [(&str, usize); 5] = [("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)];

impl<'a> Decoder<'a> {
    pub(super) fn copy(&mut self) -> Decoded {
        let reduces = self.cursor.modifiers.take("reduce");
        self.cursor.expect(&["async"])?;
        let is_bulk = self.cursor.modifiers.take("bulk");
        self.cursor.since(if is_bulk { 90 } else { 80 })?;
        if self.group(if is_bulk { Group::Bulk } else { Group::Copy })? {
            return Ok(());
        }
        match is_bulk {
            true if self.cursor.modifiers.take("prefetch") => self.prefetch(),
            true => self.bulk_copy(reduces),
            false if reduces => Err(self.cursor.unsupported()),
            false if self.cursor.modifiers.take("mbarrier") => self.arrive_after_copies(),
            false => self.small_copy(),
        }
    }

    /// Decodes `commit_group` and its waits. False for anything else.
    pub(super) fn group(&mut self, group: Group) -> Decoded<bool> {
        let pending =
            match self.cursor.modifiers.take_any(&["commit_group", "wait_group", "wait_all"]) {
                None => return Ok(false),
                Some("wait_group") => Some(self.cursor.immediate()?),
                Some(name) => {
                    self.emit(Op::Commit(group), &[], &[]);
                    (name == "wait_all").then_some(0)
                }
            };
        if let Some(pending) = pending {
            let pending = u32::try_from(pending)
                .map_err(|_| self.cursor.invalid("needs a count of groups"))?;
            let reads_only = group == Group::Bulk && self.cursor.modifiers.take("read");
            self.emit(Op::Wait { group, pending, reads_only }, &[], &[]);
        }
        Ok(true)
    }

    fn arrive_after_copies(&mut self) -> Decoded {
        self.cursor.expect(&["arrive", "b64"])?;
        let (increment, space) =
            (!self.cursor.modifiers.take("noinc"), self.cursor.shared_space()?);
        let ([low, high], one) = (self.address(space)?, self.out.constant(1));
        self.emit(
            Op::Mbarrier(space, MbarrierOp::ArriveAfterCopies { increment }),
            &[],
            &[low, high, one],
        );
        Ok(())
    }

    fn small_copy(&mut self) -> Decoded {
        let only_16 = self.cursor.modifiers.has("cg");
        let has_policy = self.cursor.cache_modifiers();
        if (self.cursor.space()?, self.cursor.space()?) != (Space::Shared, Space::Global) {
            return Err(self.cursor.unsupported());
        }
        let (to, from) = (self.address(Space::Shared)?, self.address(Space::Global)?);
        let size = match self.cursor.immediate()? {
            16 => 16,
            size @ (4 | 8) if !only_16 => size as u32,
            _ => return Err(self.cursor.invalid("copies 16 bytes, or with `.ca` 4 or 8")),
        };
        let operands = self.cursor.operands;
        let read = match *operands {
            _ if self.cursor.operands.len() <= usize::from(has_policy) => self.out.constant(size),
            [Operand::Name(name, _) | Operand::Not(name), ..]
                if matches!(self.lookup(name)?, Some(Symbol::Register(Pred, _))) =>
            {
                let ignore = self.source(Pred)?;
                self.compute(map1(move |ignore: bool| if ignore { 0 } else { size }), B32, &ignore)
                    [0]
            }
            _ => self.word()?,
        };
        self.emit(Op::CopyAsync { size }, &[], &[to[0], to[1], from[0], from[1], read]);
        self.cache_policy(has_policy)
    }

    fn bulk_copy(&mut self, reduces: bool) -> Decoded {
        let has_policy = self.cursor.cache_modifiers();
        let (to, from) = (self.cursor.space()?, self.cursor.space()?);
        let route = match (to, from) {
            (Space::Shared | Space::SharedCluster, Space::Global) if !reduces => {
                Route::GlobalToShared
            }
            (Space::Global, Space::Shared) => Route::SharedToGlobal,
            (Space::SharedCluster, Space::Shared) => Route::SharedToShared,
            _ => return Err(self.cursor.unsupported()),
        };
        let is_store = route == Route::SharedToGlobal;
        self.cursor.expect(&[if is_store {
            "bulk_group"
        } else {
            "mbarrier::complete_tx::bytes"
        }])?;
        let mut bulk = Bulk {
            multicast: to == Space::SharedCluster
                && self.cursor.modifiers.take("multicast::cluster"),
            reduce: if reduces { Some(self.cursor.choose(&Combine::NAMES[..8])?) } else { None },
            ..Bulk::plain(route, if is_store { from } else { to })
        };
        if route != Route::SharedToShared && self.cursor.modifiers.take("tensor") {
            self.tensor_copy(bulk)?;
            return self.cache_policy(has_policy);
        }
        if let Some(combine) = bulk.reduce {
            self.cursor.modifiers.take("noftz");
            bulk.ty = Some(self.cursor.ty(STORED)?)
                .filter(|&ty| combine.takes(ty))
                .ok_or_else(|| self.cursor.unsupported())?;
        }
        let mut sources: Rows = [self.address(to)?, self.address(from)?].concat().into();
        sources.push(self.word()?);
        sources.extend(self.copy_barrier(bulk)?);
        sources.push(self.block_mask(bulk)?);
        self.emit(Op::CopyBulk(bulk), &[], &sources);
        self.cache_policy(has_policy)
    }

    /// Zero where the copy has none.
    fn copy_barrier(&mut self, bulk: Bulk) -> Decoded<[Reg; 2]> {
        match bulk.route {
            Route::SharedToGlobal => Ok([self.out.constant(0); 2]),
            _ => self.address(bulk.space),
        }
    }

    /// Zero where the copy has none.
    fn block_mask(&mut self, bulk: Bulk) -> Decoded<Reg> {
        Ok(if bulk.multicast { self.source(B16)?[0] } else { self.out.constant(0) })
    }

    /// None for a tiled copy, and zeros for a store.
    fn im2col_offsets(&mut self, bulk: Bulk, rank: usize) -> Decoded<Rows> {
        let count = match rank {
            _ if !bulk.im2col => return Ok(Rows::new()),
            ..3 => return Err(self.cursor.invalid("needs a tensor of 3 to 5 dimensions")),
            _ => rank - 2,
        };
        if bulk.route == Route::SharedToGlobal {
            return Ok(Rows::from_elem(self.out.constant(0), count));
        }
        let offsets = self.source_vector(count, U16, false)?.into_iter();
        Ok(offsets.map(|it| self.compute(map1(|it: u32| it & 0xFFFF), B32, &[it])[0]).collect())
    }

    fn tensor_copy(&mut self, mut bulk: Bulk) -> Decoded {
        let is_store = bulk.route == Route::SharedToGlobal;
        let rank = self.cursor.choose(&RANKS)?;
        bulk.im2col = !self.cursor.modifiers.take("tile")
            && self.cursor.modifiers.take(if is_store { "im2col_no_offs" } else { "im2col" });
        bulk.four_rows = rank == 2
            && self.cursor.modifiers.take(if is_store {
                "tile::scatter4"
            } else {
                "tile::gather4"
            });
        if bulk.four_rows {
            self.cursor.require(if is_store { Feature::Tcgen05 } else { Feature::Since(100) })?;
        }
        if let Some(pair) =
            self.cursor.modifiers.pick(&[("cta_group::1", false), ("cta_group::2", true)])
        {
            self.cursor.require(Feature::Tcgen05)?;
            bulk.pair = pair;
        }
        if let Some(modifier) = self.cursor.modifiers.leftover() {
            return Err(self.cursor.unsupported_because(&format!("`.{modifier:.40}` in ")));
        }
        let count = if bulk.four_rows { 5 } else { rank };
        let (shared, (map, coordinates)) = if is_store {
            let tensor = self.tensor_address(count)?;
            (self.address(bulk.space)?, tensor)
        } else {
            (self.address(bulk.space)?, self.tensor_address(count)?)
        };
        let (barrier, offsets) = (self.copy_barrier(bulk)?, self.im2col_offsets(bulk, rank)?);
        let mask = [self.block_mask(bulk)?];
        let sources = [&shared[..], &map, &barrier, &mask, &coordinates, &offsets].concat();
        self.emit(Op::CopyTensor(bulk), &[], &sources);
        Ok(())
    }

    /// Nothing moves, but a tiled or im2col box is checked as for a load.
    fn prefetch(&mut self) -> Decoded {
        let other_modes = ["tile::gather4", "im2col::w", "im2col::w::128"];
        if !self.cursor.modifiers.take("tensor")
            || self.cursor.modifiers.take_any(&other_modes).is_some()
        {
            return self.timing_hint("prefetch");
        }
        let (rank, has_policy) = (self.cursor.choose(&RANKS)?, self.cursor.cache_modifiers());
        self.cursor.expect(&["L2", "global"])?;
        let im2col = !self.cursor.modifiers.take("tile") && self.cursor.modifiers.take("im2col");
        let bulk = Bulk { im2col, ..Bulk::plain(Route::GlobalToShared, Space::Shared) };
        let ((map, coordinates), zero) = (self.tensor_address(rank)?, self.out.constant(0));
        let offsets = self.im2col_offsets(bulk, rank)?;
        let sources = [&[zero; 2][..], &map, &[zero; 3], &coordinates, &offsets].concat();
        self.emit(Op::PrefetchTensor(bulk), &[], &sources);
        self.cache_policy(has_policy)
    }

    /// `[map, {x, y, ...}]`
    fn tensor_address(&mut self, count: usize) -> Decoded<([Reg; 2], Rows)> {
        if let Operand::Address(items) = self.cursor.next()?
            && let [map, Operand::Vector(items)] = &items[..]
            && items.len() == count
        {
            let (map, offset) = self.base(map, &mut Space::Generic)?;
            let coordinates = items.iter().map(|item| Ok(self.value(item, S32, false)?[0]));
            let coordinates = coordinates.collect::<Decoded<_>>()?;
            return Ok((self.add_offset(map, offset), coordinates));
        }
        Err(self
            .cursor
            .invalid(format!("needs a tensor map and {count} coordinates in square brackets")))
    }

    pub(super) fn tensormap(&mut self) -> Decoded {
        if self.cursor.modifiers.take("cp_fenceproxy") {
            self.cursor.since(90)?;
            self.cursor.expect(&[
                "global",
                "shared::cta",
                "tensormap::generic",
                "sync",
                "aligned",
            ])?;
            let scope = self.cursor.ordering("release")?.scope;
            let sources = [self.address(Space::Global)?, self.address(Space::Shared)?].concat();
            if self.cursor.immediate()? != 128 {
                return Err(self.cursor.invalid("copies 128 bytes"));
            }
            self.emit(Op::PublishMap(scope), &[], &sources);
            return Ok(());
        }
        self.cursor.require(Feature::SpecificSince(90))?;
        self.cursor.expect(&["replace", "tile", "b1024"])?;
        let field = self.cursor.choose(&field::NAMES)?;
        let (space, ty) =
            (self.cursor.space()?, self.cursor.ty(if field.size == 8 { &[B64] } else { &[B32] })?);
        let mut sources: Rows = self.address(space)?[..].into();
        let index = if field.count > 1 { self.cursor.immediate()? } else { 0 };
        if !(0..field.count.into()).contains(&index) {
            return Err(self.cursor.invalid("names a dimension that no tensor map has"));
        }
        sources.extend(self.source(ty)?);
        let offset = field.offset + index as u32 * field.size;
        self.emit(Op::ReplaceInMap { space, offset, size: field.size }, &[], &sources);
        Ok(())
    }

    /// A response holds the first block's x, y and z, and then whether the request succeeded.
    pub(super) fn launch_control(&mut self) -> Decoded {
        self.cursor.since(100)?;
        self.cursor.expect(&["b128"])?;
        if self.cursor.modifiers.take("try_cancel") {
            self.cursor.expect(&["async", "mbarrier::complete_tx::bytes"])?;
            let (space, multicast) = (
                self.cursor.shared_space()?,
                self.cursor.modifiers.take("multicast::cluster::all"),
            );
            let sources = [self.address(space)?, self.address(space)?].concat();
            self.emit(Op::TryCancel { space, multicast }, &[], &sources);
            return Ok(());
        }
        self.cursor.expect(&["query_cancel"])?;
        if self.cursor.modifiers.take("is_canceled") {
            self.cursor.ty(&[Pred])?;
            let (result, response) = (self.result(Pred)?, self.source(B128)?);
            self.emit(Op::Compute(map1(|flag: u32| flag == 1)), &result, &response[3..]);
            return Ok(());
        }
        let first = self.cursor.choose(&[
            ("get_first_ctaid", 0),
            ("get_first_ctaid::x", 0),
            ("get_first_ctaid::y", 1),
            ("get_first_ctaid::z", 2),
        ])?;
        let count = if first == 0 && self.cursor.modifiers.take("v4") { 4 } else { 1 };
        self.cursor.ty(&[B32])?;
        let (results, response) = (self.result_vector(count, B32)?, self.source(B128)?);
        self.emit(Op::Move, &results, &response[first..first + count]);
        Ok(())
    }
}
