//! Goes past the lanes whose addresses are at fault, if the options say so.

use crate::lanes::{self, Mask};
use crate::machine::locate::group;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::program::Space;
use crate::simd;
use smalti_diag::codes;

unit! {
    Bounds {
        warps: Warps<'s>,
        findings: Findings<'s>,
    }
}

impl Bounds<'_, '_> {
    /// The lanes that `locate` would accept, if the run goes past the others' faults.
    #[inline]
    pub fn good_lanes(
        &mut self,
        at: At,
        space: Space,
        index: usize,
        offset: i32,
        width: u32,
    ) -> Ran<Mask> {
        match self.cx.setup.goes_on {
            true => self.sort_out_lanes(at, space, index, offset, width),
            false => Ok(at.lanes),
        }
    }

    #[inline(never)]
    fn sort_out_lanes(
        &mut self,
        at: At,
        space: Space,
        index: usize,
        offset: i32,
        width: u32,
    ) -> Ran<Mask> {
        let (mut left, mut good) = (at.lanes, at.lanes);
        while left != 0 {
            let (low, high) = (self.warps.source(at, index), self.warps.source(at, index + 1));
            let (located, any) = simd::widest(
                #[inline(always)]
                || group(space, [low, high], offset, left),
            );
            left &= !located.lanes;
            let is_inside = |address, length: u64| {
                let found = self.cx.place_of(at, space, address);
                found.is_some_and(|(place, offset)| self.cx.holds(at, place, offset, length))
            };
            let length = u64::from(located.last) + u64::from(width);
            if any & (width - 1) == 0 && is_inside(located.base, length) {
                continue;
            }
            for lane in lanes::each(located.lanes) {
                let address = located.base + u64::from(located.offsets[lane]);
                let code = match is_inside(address, width.into()) {
                    false => codes::ACCESS_OUT_OF_BOUNDS,
                    true if !address.is_multiple_of(width.into()) => codes::MISALIGNED_ACCESS,
                    true => continue,
                };
                good &= !(1 << lane);
                self.findings.pass(code, [at.pc; 2], || {
                    let resolved =
                        self.cx.resolve(at.lane(lane), space, address, width.into(), width);
                    resolved.err().unwrap_or_else(|| self.cx.wild(at.lane(lane), space, address))
                })?;
            }
        }
        Ok(good)
    }
}
