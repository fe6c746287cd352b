//! Finds the memory that addresses point at, and checks their bounds and alignment.

use super::context::Context;
use super::step::{At, Ran};
use crate::address;
use crate::address::{
    CONST_WINDOW, LOCAL_START, LOCAL_WINDOW, PARAM_WINDOW, RANK_SHIFT, SHARED_WINDOW,
};
use crate::lanes::{self, Mask, Row, ones_if, ones_in};
use crate::program::Space;
use crate::words::{Place, plural, readable};
use smalti_diag::{Diagnostic, codes};

/// Some lanes' addresses in one memory.
pub struct Located {
    pub place: Place,
    pub lanes: Mask,
    /// The lowest offset in the memory.
    pub base: u64,
    /// From `base`. Zero for the other lanes, so that reading for all 32 is safe.
    pub offsets: Row,
    /// The highest of `offsets`.
    pub last: u32,
}

impl Located {
    /// Where a lane's bytes start in the memory.
    pub fn start(&self, lane: usize) -> usize {
        self.base as usize + self.offsets[lane] as usize
    }
}

/// Puts a state space's address in the generic space.
pub fn generic(space: Space, address: u64) -> u64 {
    let window = match space {
        Space::Generic | Space::Global => return address,
        Space::Shared | Space::SharedCluster => SHARED_WINDOW,
        Space::Local => LOCAL_WINDOW,
        Space::Param => PARAM_WINDOW,
        Space::Const => CONST_WINDOW,
    };
    window | address & 0xFFFF_FFFF
}

/// Adds `offset` to the addresses, and takes the lanes that are in the same 4 GiB as the first, or
/// in the same block's shared memory. It also gives the OR of their low halves.
#[inline(always)]
pub fn group(space: Space, [low, high]: [&Row; 2], offset: i32, lanes: Mask) -> (Located, u32) {
    let first = lanes::first(lanes);
    let sums = Row::from_fn(|lane| low[lane].wrapping_add(offset as u32));
    let top = |lane: usize| {
        high[lane].wrapping_add((offset >> 31) as u32).wrapping_sub(ones_if(sums[lane] < low[lane]))
    };
    let start = generic(space, u64::from(top(first)) << 32);
    let top_key = ones_if(matches!(space, Space::Generic | Space::Global));
    let low_key = ones_if(start == SHARED_WINDOW) << RANK_SHIFT;
    let (first_top, first_low) = (top(first), sums[first]);
    let lanes = lanes
        & lanes::mask_where(|lane| {
            (top(lane) ^ first_top) & top_key | (sums[lane] ^ first_low) & low_key == 0
        });
    let (mut least, mut most, mut any) = (u32::MAX, 0, 0);
    for lane in 0..32 {
        let address = lanes::blend(ones_in(lanes, lane), sums[lane], first_low);
        (least, most, any) = (least.min(address), most.max(address), any | address);
    }
    let offsets = Row::from_fn(|lane| sums[lane].wrapping_sub(least) & ones_in(lanes, lane));
    let base = start | u64::from(least);
    (Located { place: Place::Local, lanes, base, offsets, last: most.wrapping_sub(least) }, any)
}

impl<'s> Context<'s> {
    pub fn not_shared(&self, at: At) -> Diagnostic {
        let message = format!(
            "`{}` is given an address outside the shared memory that it can use",
            self.setup.mnemonic(at.pc)
        );
        self.fault(
            codes::ACCESS_OUT_OF_BOUNDS,
            at,
            message,
            "pass the address of one of the block's shared variables",
        )
    }

    pub fn global_address(
        &self,
        at: At,
        address: u64,
        length: u64,
        align: u32,
    ) -> Ran<(usize, u64)> {
        match self.resolve(at, Space::Global, address, length, align)? {
            (Place::Array(array), offset) => Ok((array, offset)),
            _ => Err(self.wild(at, Space::Global, address)),
        }
    }

    /// The memory and offset of `length` bytes at one address.
    pub fn resolve(
        &self,
        at: At,
        space: Space,
        address: u64,
        length: u64,
        align: u32,
    ) -> Ran<(Place, u64)> {
        let (place, offset) =
            self.place_of(at, space, address).ok_or_else(|| self.wild(at, space, address))?;
        if !self.holds(at, place, offset, length) {
            return Err(self.out_of_bounds(at, place, offset, length));
        }
        if !address.is_multiple_of(align.into()) {
            let (name, byte) = (self.setup.mnemonic(at.pc), self.setup.byte(place, offset));
            let over = plural(address % u64::from(align), "byte");
            let message = format!(
                "`{name}` needs an address that is a multiple of {align}, and {byte} is {over} past one"
            );
            return Err(self.fault(
                codes::MISALIGNED_ACCESS,
                at,
                message,
                "align the data, or use a narrower access",
            ));
        }
        Ok((place, offset))
    }

    /// The offset wraps if the address is below its array.
    pub fn place_of(&self, at: At, space: Space, address: u64) -> Option<(Place, u64)> {
        let address = generic(space, address);
        if let Some((array, offset)) = self.setup.array_at(at.pc, address) {
            return Some((Place::Array(array), offset as u64));
        }
        let low = address & 0xFFFF_FFFF;
        let (rank, offset) = address::split_shared(low as u32);
        match address - low {
            _ if space == Space::Global => None,
            SHARED_WINDOW
                if rank == at.block
                    || (space != Space::Shared && rank < self.setup.blocks_per_cluster) =>
            {
                Some((Place::Shared(rank), offset.into()))
            }
            LOCAL_WINDOW => Some((Place::Local, low)),
            PARAM_WINDOW => Some((Place::Param, low)),
            CONST_WINDOW => Some((Place::Const, low)),
            _ => None,
        }
    }

    /// Whether one buffer, view or variable has all the bytes.
    pub fn holds(&self, at: At, place: Place, offset: u64, length: u64) -> bool {
        let within = |start: u32, size: u64| {
            offset >= start.into() && offset.saturating_add(length) <= u64::from(start) + size
        };
        match place {
            Place::Array(array) if self.setup.is_placed(array) => {
                self.setup.views_of(at.pc).any(|it| it.array == array && it.holds(offset, length))
            }
            Place::Array(array) => within(0, self.setup.arrays[array].size),
            Place::Local => within(LOCAL_START, self.setup.program.local_bytes.into()),
            _ => self
                .setup
                .regions(place)
                .iter()
                .any(|region| within(region.start, region.size.into())),
        }
    }

    #[cold]
    pub fn wild(&self, at: At, space: Space, address: u64) -> Diagnostic {
        let (memory, address) = match space {
            Space::Generic | Space::Global => ("any buffer", address),
            Space::Shared => ("the block's shared memory", address & 0xFFFF_FFFF),
            _ => ("its state space", address & 0xFFFF_FFFF),
        };
        let help = match address {
            ..0x1_0000 => "this is a null pointer, or an offset with no base",
            _ if address as u32 >> 16 == lanes::POISON >> 16 => {
                "the address comes from a register that nothing wrote"
            }
            _ => "check how the address is computed, and its state space",
        };
        let message = format!(
            "`{}` is given address {address:#x}, which isn't in {memory}",
            self.setup.mnemonic(at.pc)
        );
        self.fault(codes::ACCESS_OUT_OF_BOUNDS, at, message, help)
    }

    #[cold]
    pub fn out_of_bounds(&self, at: At, place: Place, offset: u64, length: u64) -> Diagnostic {
        let help = "mask the access, correct its index, or make the memory larger";
        if let Place::Array(array) = place
            && let address = self.setup.array_start(array).wrapping_add(offset)
            && let Some(view) = self.setup.view_near(at.pc, address).filter(|it| it.array == array)
        {
            let (name, element) = (self.setup.mnemonic(at.pc), view.stray(offset, length));
            let message = format!("`{name}` reaches {element}");
            return self.fault(codes::ACCESS_OUT_OF_BOUNDS, at, message, help);
        }
        let (name, start, size) = match (place, self.setup.region_near(place, offset)) {
            (Place::Array(array), _) => {
                (format!("`{}`", self.setup.arrays[array].name), 0, self.setup.arrays[array].size)
            }
            (Place::Local, _) => {
                ("local memory".into(), LOCAL_START, self.setup.program.local_bytes.into())
            }
            (Place::Shared(_), Some(it)) => {
                (format!("shared `{}`", readable(&it.name)), it.start, it.size.into())
            }
            (_, Some(it)) => (format!("`{}`", readable(&it.name)), it.start, it.size.into()),
            (_, None) => ("its state space".into(), 0, 0),
        };
        let first = (offset as i64).wrapping_sub(start.into());
        let bytes = if length == 1 {
            format!("byte {first}")
        } else {
            format!("bytes {first} to {}", first.wrapping_add(length as i64 - 1))
        };
        let message = format!(
            "`{}` reaches {bytes} of {name}, which has {}",
            self.setup.mnemonic(at.pc),
            plural(size, "byte")
        );
        self.fault(codes::ACCESS_OUT_OF_BOUNDS, at, message, help)
    }
}
