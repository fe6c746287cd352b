//! How a factor's elements lie in a chunk of 16 bytes.
//!
//! 6- and 4-bit floats lie in three ways. For the 4-bit elements a, b, c and so on, low bits first:
//!
//! | Packing | Bytes | Where |
//! |---|---|---|
//! | `Dense` | `aaaabbbb ccccdddd …`, 32 elements | `.kind::mxf4` and `.kind::mxf4nvf4` |
//! | `Bytes` | `..aaaa.. ..bbbb.. …`, 16 elements | The `f8f6f4` kinds, in registers and tensor memory |
//! | `Padded` | 16 dense elements, then 8 bytes that nothing reads | The `f8f6f4` kinds, in shared memory |

use super::format::{Format, from_bf16, from_f16};
use crate::ptx::Ty;
use std::array::from_fn;
use std::sync::LazyLock;

/// The unit that matrices are laid out in.
pub type Chunk = [u8; 16];

/// Eight rows of A or columns of B at one `k`: the even ones, then the odd ones.
pub type Octet = [f32; 8];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Dense,
    Bytes,
    Padded,
}

#[derive(Clone, Copy)]
pub struct Element {
    pub ty: Ty,
    pub packing: Packing,
}

/// The values of the 8-, 6- and 4-bit floats.
static SMALL_FLOATS: LazyLock<[[f32; 256]; 5]> = LazyLock::new(|| {
    [Ty::E4M3, Ty::E5M2, Ty::E2M3, Ty::E3M2, Ty::E2M1]
        .map(|ty| from_fn(|bits| Format::of(ty).map_or(0.0, |it| it.decode(bits as u64) as f32)))
});

/// Element `index` of those that lie end to end with so many bits each.
#[inline(always)]
pub fn bit_field(chunk: &Chunk, bits: u32, index: usize) -> u8 {
    (u128::from_le_bytes(*chunk) >> (index as u32 * bits)) as u8 & (u8::MAX >> (8 - bits))
}

/// Turns a `Padded` chunk into one of `Bytes`.
pub fn decompress(chunk: &Chunk, bits: u32) -> Chunk {
    from_fn(|index| bit_field(chunk, bits, index) << if bits == 4 { 2 } else { 0 })
}

impl Element {
    pub fn dense(ty: Ty) -> Element {
        Element { ty, packing: Packing::Dense }
    }

    /// Without any padding.
    fn bits(self) -> u32 {
        if matches!(self.ty, Ty::E2M3 | Ty::E3M2) { 6 } else { self.ty.bits() }
    }

    pub fn per_chunk(self) -> usize {
        if self.packing == Packing::Dense { 128 / self.ty.bits() as usize } else { 16 }
    }

    /// How many bytes at the start of a chunk hold its elements.
    pub fn filled_bytes(self) -> u32 {
        if self.packing == Packing::Padded { 2 * self.bits() } else { 16 }
    }

    #[inline(always)]
    pub fn read(self, chunk: &Chunk, index: usize) -> f32 {
        let half = || u32::from(u16::from_le_bytes(chunk.as_chunks().0[index]));
        let narrow = |table: usize, shift: u32| {
            let bits = match self.packing {
                Packing::Bytes => chunk[index] >> shift,
                Packing::Dense | Packing::Padded => bit_field(chunk, self.bits(), index),
            };
            SMALL_FLOATS[table][usize::from(bits)]
        };
        match self.ty {
            Ty::F16 => from_f16(half()),
            Ty::BF16 => from_bf16(half()),
            Ty::TF32 => f32::from_bits(u32::from_le_bytes(chunk.as_chunks().0[index]) & !0x1FFF),
            Ty::E4M3 => SMALL_FLOATS[0][usize::from(chunk[index])],
            Ty::E5M2 => SMALL_FLOATS[1][usize::from(chunk[index])],
            Ty::E2M3 => narrow(2, 0),
            Ty::E3M2 => narrow(3, 0),
            Ty::E2M1 => narrow(4, 2),
            Ty::S4 | Ty::U4 => {
                self.ty.extend(u64::from(chunk[index / 2] >> (index % 2 * 4))) as i8 as f32
            }
            Ty::S8 => f32::from(chunk[index] as i8),
            _ => f32::from(chunk[index]),
        }
    }
}
