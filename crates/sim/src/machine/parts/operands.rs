//! Reads an instruction's operands from its warp's registers, as values and as addresses.

use super::warps::Warps;
use crate::lanes::{self, Mask, POISON, Row};
use crate::machine::locate::{Located, group};
use crate::machine::step::{At, Ran};
use crate::program::{Space, Transfer};
use crate::simd;
use crate::words::Place;
use smallvec::SmallVec;
use smalti_diag::codes;

/// The lanes that meet at an instruction. Those of the running path come first. The others have
/// waited at instructions of the same kind elsewhere.
pub type Party<'s> = SmallVec<[At<'s>; 1]>;

impl<'s> Warps<'s> {
    pub fn source(&self, at: At, index: usize) -> &Row {
        self.warps[at.warp].registers.get(at.sources[index])
    }

    pub fn wide(&self, at: At, index: usize, lane: usize) -> u64 {
        self.warps[at.warp].registers.wide(&at.sources[index..], lane)
    }

    pub fn set(&mut self, at: At, index: usize, value: &Row) {
        self.warps[at.warp].registers.set(at.results[index], at.lanes, value);
    }

    /// A source that every lane must agree on.
    pub fn uniform(&self, at: At, index: usize) -> Ran<u32> {
        let row = self.source(at, index);
        if at.sources[index].is_constant() {
            return Ok(row[0]);
        }
        if let Some(value) = simd::widest(
            #[inline(always)]
            || row.common(at.lanes),
        ) {
            return Ok(value);
        }
        let message = format!(
            "the lanes of a warp give `{}` different operands",
            self.cx.setup.mnemonic(at.pc)
        );
        Err(self.cx.fault(
            codes::DIVERGENT_COLLECTIVE,
            at,
            message,
            "compute the operand from values that the whole warp shares",
        ))
    }

    pub fn uniform_wide(&self, at: At, index: usize) -> Ran<u64> {
        Ok(u64::from(self.uniform(at, index)?) | u64::from(self.uniform(at, index + 1)?) << 32)
    }

    /// Each lane's own source `index`, and poison for the lanes outside the party.
    pub fn pooled(&self, party: &Party, index: usize) -> Row {
        let mut row = Row::splat(POISON);
        for &at in party {
            lanes::each(at.lanes).for_each(|lane| row[lane] = self.source(at, index)[lane]);
        }
        row
    }

    pub fn pooled_predicate(&self, party: &Party, index: usize) -> Mask {
        party.iter().fold(0, |all, &at| all | (self.source(at, index)[0] & at.lanes))
    }

    /// The first of the groups that `at.lanes` fall into. Each accesses `width` aligned bytes at
    /// source `index` plus `offset`.
    pub fn locate(
        &self,
        at: At,
        space: Space,
        index: usize,
        offset: i32,
        width: u32,
    ) -> Ran<Located> {
        let (low, high) = (self.source(at, index), self.source(at, index + 1));
        let (mut located, any) = simd::widest(
            #[inline(always)]
            || group(space, [low, high], offset, at.lanes),
        );
        let start = located.base;
        let whole = self.cx.place_of(at, space, start).filter(|&(place, offset)| {
            self.cx.holds(at, place, offset, u64::from(located.last) + u64::from(width))
        });
        let (place, base) = match whole.filter(|_| any & (width - 1) == 0) {
            Some(found) => found,
            // Lanes may be in different variables. Otherwise this finds the one at fault.
            None => {
                let (mut first, mut together) = (None, 0);
                for lane in lanes::each(located.lanes) {
                    let address = start + u64::from(located.offsets[lane]);
                    let (place, _) =
                        self.cx.resolve(at.lane(lane), space, address, width.into(), width)?;
                    together |= u32::from(*first.get_or_insert(place) == place) << lane;
                }
                // Placed arrays may share their 4 GiB.
                if together != located.lanes {
                    return self.locate(At { lanes: together, ..at }, space, index, offset, width);
                }
                self.cx.resolve(at, space, start, width.into(), width)?
            }
        };
        (located.place, located.base) = (place, base);
        Ok(located)
    }

    /// Like `locate`, for an instruction whose lanes must all address one block's shared memory.
    pub fn locate_own_shared(&self, at: At, space: Space, width: u32) -> Ran<Located> {
        let located = self.locate(at, space, 0, 0, width)?;
        let stray = if located.place == Place::Shared(at.block) {
            at.lanes & !located.lanes
        } else {
            at.lanes
        };
        if stray == 0 {
            return Ok(located);
        }
        let at = at.lane(lanes::first(stray));
        self.locate(at, space, 0, 0, width)?;
        Err(self.cx.not_shared(at))
    }

    /// The rank and offset of `length` bytes of shared memory, at source `index` of the first lane.
    pub fn shared_address(
        &self,
        at: At,
        space: Space,
        index: usize,
        length: u64,
        align: u32,
    ) -> Ran<(usize, u32)> {
        match self.cx.resolve(
            at,
            space,
            self.wide(at, index, lanes::first(at.lanes)),
            length,
            align,
        )? {
            (Place::Shared(rank), offset) => Ok((rank, offset as u32)),
            _ => Err(self.cx.not_shared(at)),
        }
    }

    pub fn locate_all(&self, at: At, transfer: Transfer) -> Ran<SmallVec<[Located; 1]>> {
        let (mut groups, mut lanes) = (SmallVec::new(), at.lanes);
        while lanes != 0 {
            let located = self.locate(
                At { lanes, ..at },
                transfer.space,
                0,
                transfer.offset,
                transfer.width(),
            )?;
            lanes &= !located.lanes;
            groups.push(located);
        }
        Ok(groups)
    }

    /// The first lane's source `index`, which must be a multiple of `unit`.
    pub fn size_operand(&self, at: At, index: usize, unit: u32) -> Ran<u32> {
        let size = self.source(at, index)[lanes::first(at.lanes)];
        if size.is_multiple_of(unit) {
            return Ok(size);
        }
        let message = format!(
            "`{}` needs a size that is a multiple of {unit}, and is given {size}",
            self.cx.setup.mnemonic(at.pc)
        );
        Err(self.cx.fault(
            codes::MISALIGNED_ACCESS,
            at,
            message,
            "pad the data, or move the rest with ordinary loads and stores",
        ))
    }

    pub fn block_mask(&self, at: At, index: usize) -> Ran<u32> {
        let mask = self.source(at, index)[lanes::first(at.lanes)] & 0xFFFF;
        if mask >> self.cx.setup.blocks_per_cluster == 0 {
            return Ok(mask);
        }
        let message = format!(
            "the multicast mask {mask:#x} names a block beyond the cluster's {}",
            self.cx.setup.blocks_per_cluster
        );
        Err(self.cx.fault(
            codes::INVALID_OPERAND_VALUE,
            at,
            message,
            "launch with a larger cluster, or correct the mask",
        ))
    }
}
