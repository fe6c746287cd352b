//! What every report names: a memory, some lanes, and numbers of things.

use crate::lanes::Mask;
use crate::program::Pc;

/// A memory that addresses count bytes in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Array(usize),
    /// Of the block with this rank.
    Shared(usize),
    Tensor(usize),
    Local,
    Param,
    Const,
}

/// Some lanes of a warp at an instruction.
#[derive(Clone, Copy)]
pub struct Who {
    pub cluster: u32,
    pub warp: usize,
    pub lanes: Mask,
    pub pc: Pc,
}

/// `3`, `0 to 3`, or `0 to 3, 8 and 9`, from numbers in rising order.
pub fn ranges(numbers: impl Iterator<Item = usize>) -> String {
    let mut spans: Vec<(usize, usize)> = Vec::new();
    for number in numbers {
        match spans.last_mut() {
            Some(span) if span.1 + 1 == number => span.1 = number,
            _ => spans.push((number, number)),
        }
    }
    let words = spans.iter().map(|&(first, last)| {
        if first == last { first.to_string() } else { format!("{first} to {last}") }
    });
    words.collect::<Vec<_>>().join(", ")
}

pub fn plural(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(0) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// nvcc calls a kernel's variable `tile` something like `_ZZ6kernelPfE4tile`.
pub fn readable(name: &str) -> &str {
    let tails =
        name.match_indices('E').filter(|_| name.starts_with("_ZZ")).map(|(at, _)| &name[at + 1..]);
    let mut names = tails.filter_map(|tail| {
        let rest = tail.trim_start_matches(|c: char| c.is_ascii_digit());
        (tail[..tail.len() - rest.len()].parse() == Ok(rest.len())).then_some(rest)
    });
    names.next().unwrap_or(name)
}

/// Of the element at a row-major position.
pub fn coordinates(shape: &[usize], mut position: u64) -> Vec<u64> {
    let mut indices = vec![0; shape.len()];
    for (index, &size) in indices.iter_mut().zip(shape).rev() {
        (*index, position) = (position % size.max(1) as u64, position / size.max(1) as u64);
    }
    indices
}
