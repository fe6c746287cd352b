//! The generic address space.
//!
//! Its top 24 bits pick a region: a buffer, a module's variable or a state space's window. Each
//! starts in the middle of its region, so a stray address still names what it strayed from.

/// Where a block's shared memory starts. Hardware keeps the bytes below for itself too.
pub const SHARED_START: u32 = 1024;
/// A shared address holds its block's rank in the cluster above this bit.
pub const RANK_SHIFT: u32 = 24;
/// Where the parameters and a thread's local memory start, so that no valid address is zero.
pub const PARAM_START: u32 = 0x400;
pub const LOCAL_START: u32 = 0x100;

/// Functions lie outside every region, and low enough for the 32-bit tables that the manual allows.
pub fn function(index: usize) -> u64 {
    0x1_0000 + 16 * index as u64
}

pub const SHARED_WINDOW: u64 = 0x7F_0001 << 40;
pub const LOCAL_WINDOW: u64 = 0x7F_0002 << 40;
pub const PARAM_WINDOW: u64 = 0x7F_0003 << 40;
pub const CONST_WINDOW: u64 = 0x7F_0004 << 40;

/// The module's `.global` variables come first, and then the launch's buffers.
pub fn array_start(index: usize) -> u64 {
    (index as u64 + 1) << 40 | 1 << 39
}

/// The array whose region holds `address`, if there is one, and the distance from its start.
pub fn array_at(address: u64, arrays: usize) -> Option<(usize, i64)> {
    let index = ((address >> 40) as usize).checked_sub(1).filter(|&index| index < arrays)?;
    Some((index, address.wrapping_sub(array_start(index)) as i64))
}

/// Splits a shared address into its block's rank and the offset in that block.
pub fn split_shared(address: u32) -> (usize, u32) {
    ((address >> RANK_SHIFT) as usize, address & ((1 << RANK_SHIFT) - 1))
}

/// Permutes the chunks of `atom` bytes in each `span` by the address bits from the 128-byte line up.
#[inline(always)]
pub fn swizzle(address: u32, span: u32, atom: u32) -> u32 {
    address ^ ((address >> 7) * atom) & (span - 1)
}
