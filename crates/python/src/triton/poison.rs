//! What `torch.empty` leaves in memory, so that a launch can tell which elements nothing has written.
//!
//! PyTorch writes tensors in too many ways to watch. A pattern needs no watching: whatever writes an
//! element removes it.

use std::ops::Range;

/// A NaN in every float type of 16 bits or more, which arithmetic doesn't make. As an index it is far out of range.
const PATTERN: [u8; 2] = 0x7FF9_u16.to_le_bytes();

/// How many bytes are looked at in one go, to pass over those that are all alike.
const CHUNK: usize = 64;

pub fn fill(bytes: &mut [u8]) {
    let (pairs, rest) = bytes.as_chunks_mut();
    pairs.fill(PATTERN);
    rest.fill(PATTERN[0]);
}

/// The aligned groups of `unit` bytes, `within` a buffer that starts at an aligned address, that hold the pattern.
pub fn find(buffer: &[u8], within: Range<usize>, unit: usize) -> Vec<Range<u64>> {
    let mut parts: Vec<Range<u64>> = Vec::new();
    let mut add = |start: usize, length: usize| match parts.last_mut() {
        Some(last) if last.end == start as u64 => last.end += length as u64,
        _ => parts.push(start as u64..(start + length) as u64),
    };
    let first = within.start.next_multiple_of(unit).min(within.end);
    for (start, chunk) in (first..).step_by(CHUNK).zip(buffer[first..within.end].chunks(CHUNK)) {
        if unit > 1 {
            let pairs = chunk.as_chunks::<2>().0.iter();
            match pairs.fold(0u16, |count, pair| count.wrapping_add((*pair == PATTERN).into())) {
                0 => continue,
                count if usize::from(count) == CHUNK / 2 => {
                    add(start, CHUNK);
                    continue;
                }
                _ => {}
            }
        }
        for (start, group) in (start..).step_by(unit).zip(chunk.chunks_exact(unit)) {
            if (start..).zip(group).all(|(at, &byte)| byte == PATTERN[at % 2]) {
                add(start, unit);
            }
        }
    }
    parts
}
