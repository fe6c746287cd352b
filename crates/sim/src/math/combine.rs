//! What atomics and reducing copies do to the value in memory.

use super::format::Format;
use super::rounded::extreme;
use crate::ptx::Ty;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Combine {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Inc,
    Dec,
    Exchange,
    CompareAndSwap,
}

pub fn read_le(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Combine {
    pub const NAMES: [(&str, Combine); 10] = [
        ("add", Combine::Add),
        ("min", Combine::Min),
        ("max", Combine::Max),
        ("and", Combine::And),
        ("or", Combine::Or),
        ("xor", Combine::Xor),
        ("inc", Combine::Inc),
        ("dec", Combine::Dec),
        ("exch", Combine::Exchange),
        ("cas", Combine::CompareAndSwap),
    ];

    pub fn takes(self, ty: Ty) -> bool {
        use Ty::*;
        let is_number = matches!(ty, U32 | S32 | U64 | S64 | F16 | BF16 | F16x2 | BF16x2);
        match self {
            Combine::Add => is_number || matches!(ty, F32 | F64),
            Combine::Min | Combine::Max => is_number,
            Combine::And | Combine::Or | Combine::Xor => {
                ty.is_integer() && matches!(ty.bits(), 32 | 64)
            }
            Combine::Inc | Combine::Dec => ty == U32,
            Combine::Exchange => matches!(ty, B32 | B64 | B128),
            Combine::CompareAndSwap => matches!(ty, B16 | B32 | B64 | B128),
        }
    }

    /// Combines `operand` into `memory`. A compare-and-swap's operand is the value to compare with
    /// and then the one to store. Adding f32 flushes subnormals in global memory only.
    pub fn apply(self, ty: Ty, memory: &mut [u8], operand: &[u8], is_global: bool) {
        let (first, second) = operand.split_at(memory.len());
        match self {
            Combine::Exchange => memory.copy_from_slice(first),
            Combine::CompareAndSwap if memory == first => memory.copy_from_slice(second),
            Combine::CompareAndSwap => {}
            _ => {
                let ty = ty.element();
                let size = ty.bytes() as usize;
                for (old, new) in memory.chunks_exact_mut(size).zip(first.chunks_exact(size)) {
                    let result = self.element(ty, read_le(old), read_le(new), is_global);
                    old.copy_from_slice(&result.to_le_bytes()[..size]);
                }
            }
        }
    }

    pub fn element(self, ty: Ty, old: u64, new: u64, is_global: bool) -> u64 {
        if let Some(format) = Format::of(ty) {
            let flush =
                |value| if is_global && ty == Ty::F32 { format.flush(value) } else { value };
            let (old, new) = (flush(format.decode(old)), flush(format.decode(new)));
            return format.nearest(match self {
                Combine::Add => flush(old + new),
                _ => extreme(old, new, self == Combine::Max, false),
            });
        }
        match self {
            Combine::Add => old.wrapping_add(new),
            Combine::Min => ty.integer(old).min(ty.integer(new)) as u64,
            Combine::Max => ty.integer(old).max(ty.integer(new)) as u64,
            Combine::And => old & new,
            Combine::Or => old | new,
            Combine::Xor => old ^ new,
            Combine::Inc if old >= new => 0,
            Combine::Inc => old + 1,
            Combine::Dec if old == 0 || old > new => new,
            Combine::Dec => old - 1,
            Combine::Exchange | Combine::CompareAndSwap => new,
        }
    }
}
