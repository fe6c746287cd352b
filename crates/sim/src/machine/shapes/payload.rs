//! A warp's values as bytes, on their way between registers and memory.

use crate::lanes::{self, Mask, Reg, Registers, Row};
use crate::ptx::Ty;
use crate::shadow::Spread;
use crate::simd;
use std::ops::Range;

/// The data of a store: `spread.width` bytes for each of 32 lanes.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub spread: &'a Spread,
    pub base: u64,
    pub data: &'a [u8],
}

impl Payload<'_> {
    pub fn range(&self, lane: usize) -> Range<usize> {
        let start = self.base as usize + self.spread.offsets[lane] as usize;
        start..start + self.spread.width as usize
    }

    fn bytes(&self, lane: usize) -> &[u8] {
        &self.data[lane * self.spread.width as usize..][..self.spread.width as usize]
    }

    /// True if memory changed.
    pub fn store(&self, memory: &mut [u8]) -> bool {
        if self.spread.is_contiguous {
            let memory = &mut memory[self.base as usize..][..self.data.len()];
            let changed = memory != self.data;
            memory.copy_from_slice(self.data);
            return changed;
        }
        match self.spread.width {
            1 => self.store_each::<1>(memory),
            2 => self.store_each::<2>(memory),
            4 => self.store_each::<4>(memory),
            8 => self.store_each::<8>(memory),
            16 => self.store_each::<16>(memory),
            _ => self.store_each::<32>(memory),
        }
    }

    fn store_each<const WIDTH: usize>(&self, memory: &mut [u8]) -> bool {
        let (memory, data) =
            (memory[self.base as usize..].as_chunks_mut::<WIDTH>().0, self.data.as_chunks().0);
        lanes::each(self.spread.lanes).fold(false, |changed, lane| {
            let old = std::mem::replace(
                &mut memory[self.spread.offsets[lane] as usize / WIDTH],
                data[lane],
            );
            changed | (old != data[lane])
        })
    }

    /// After the store: an address where one lane's value lost to another's, and the two lanes.
    pub fn collision(&self, memory: &[u8]) -> Option<(u64, [usize; 2])> {
        if self.spread.is_exclusive {
            return None;
        }
        let loser = lanes::each(self.spread.lanes)
            .find(|&lane| memory[self.range(lane)] != *self.bytes(lane))?;
        let winner =
            lanes::each(self.spread.addressing(self.spread.offsets[loser].into())).last()?;
        Some((self.range(loser).start as u64, [loser, winner]))
    }

    /// Before the store: whether it would leave `bytes` as they are.
    pub fn is_unchanged(&self, memory: &[u8], bytes: Range<u64>) -> bool {
        let offset = bytes.start - self.base;
        let bytes = bytes.start as usize..bytes.end as usize;
        lanes::each(self.spread.addressing(offset)).all(|lane| {
            self.bytes(lane)[bytes.start - self.range(lane).start..]
                .starts_with(&memory[bytes.clone()])
        })
    }
}

/// Reads each lane's values of type `ty` from its offset in `memory`.
pub fn unpack(
    registers: &mut Registers,
    results: &[Reg],
    lanes: Mask,
    ty: Ty,
    memory: &[u8],
    offsets: &Row,
) {
    simd::widest(
        #[inline(always)]
        || {
            let unused = 32 - ty.bits().min(32);
            let kept = if ty.is_signed() { !0 } else { u32::MAX >> unused };
            let extend = |value: u32| ((value << unused) as i32 >> unused) as u32 & kept;
            for (index, &reg) in results.iter().enumerate() {
                let row = match ty.bytes() {
                    1 => Row::from_fn(|lane| extend(memory[offsets[lane] as usize + index].into())),
                    2 => {
                        let halves = &memory.as_chunks().0[index..];
                        Row::from_fn(|lane| {
                            extend(u16::from_le_bytes(halves[offsets[lane] as usize / 2]).into())
                        })
                    }
                    _ => {
                        let words = &memory.as_chunks().0[index..];
                        Row::from_fn(|lane| u32::from_le_bytes(words[offsets[lane] as usize / 4]))
                    }
                };
                registers.set(reg, lanes, &row);
            }
        },
    );
}

/// Lays values of type `ty` out as a [`Payload`]'s data.
pub fn pack(registers: &Registers, sources: &[Reg], ty: Ty, data: &mut Vec<u8>) {
    fn interleave<const SIZE: usize>(registers: &Registers, sources: &[Reg], data: &mut [u8]) {
        let data = data.as_chunks_mut::<SIZE>().0;
        for (index, &reg) in sources.iter().enumerate() {
            for (values, word) in data.chunks_exact_mut(sources.len()).zip(registers.get(reg).0) {
                values[index].copy_from_slice(&word.to_le_bytes()[..SIZE]);
            }
        }
    }
    data.resize(32 * sources.len() * ty.bytes().min(4) as usize, 0);
    match ty.bytes() {
        1 => interleave::<1>(registers, sources, data),
        2 => interleave::<2>(registers, sources, data),
        _ => interleave::<4>(registers, sources, data),
    }
}
