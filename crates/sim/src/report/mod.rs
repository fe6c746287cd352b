//! Puts faults into words: where, who, and which bytes.

mod frames;
mod passed;
mod race;

pub use frames::Frames;
pub use passed::{Allowed, Fault, Passed, allowed_faults};

use crate::lanes::{self, Mask};
use crate::profile::Culprit;
use crate::program::{Allocation, Pc, Region};
use crate::setup::Setup;
use smalti_diag::{Code, Diagnostic, Span};

pub const RELEASE_FROM_EACH_WARP: &str =
    "have each warp arrive after its own wait, or put a `bar.sync` before the one arrival";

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

/// Warnings, one for each cause.
#[derive(Default)]
pub struct Warnings(Vec<((Code, Pc), Diagnostic)>);

impl Warnings {
    pub fn add(&mut self, code: Code, pc: Pc, describe: impl FnOnce() -> Diagnostic) {
        if self.0.iter().all(|known| known.0 != (code, pc)) {
            self.0.push(((code, pc), describe()));
        }
    }

    pub fn merge(&mut self, other: Warnings) {
        for ((code, pc), warning) in other.0 {
            self.add(code, pc, || warning);
        }
    }

    /// Warnings that have the same fix become one, which lists the places of the others.
    pub fn into_diagnostics(self) -> Vec<Diagnostic> {
        let mut groups: Vec<(Diagnostic, Vec<String>)> = Vec::new();
        for (_, warning) in self.0 {
            let place = warning.span().map(Span::to_string).unwrap_or_default();
            match groups
                .iter_mut()
                .find(|it| (it.0.code(), it.0.help()) == (warning.code(), warning.help()))
            {
                Some((_, places)) if places.contains(&place) => {}
                Some((_, places)) => places.push(place),
                None => groups.push((warning, vec![place])),
            }
        }
        let merged = |(first, places): (Diagnostic, Vec<String>)| match &places[1..] {
            [] => first,
            others if others.len() <= 6 => {
                first.with_note(format!("likewise at {}", others.join(", ")))
            }
            others => first.with_note(format!(
                "likewise at {} and {} more",
                others[..5].join(", "),
                others.len() - 5
            )),
        };
        groups.into_iter().map(merged).collect()
    }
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

impl Setup<'_> {
    pub fn opcode(&self, pc: Pc) -> &str {
        &self.program.sites[pc as usize].opcode
    }

    /// The instruction's name and its first modifiers, without types and shapes.
    pub fn mnemonic(&self, pc: Pc) -> String {
        let mut parts = self.opcode(pc).split('.');
        let name = parts.next().unwrap_or_default();
        let telling = match name {
            "cp" => 4,
            "ld" | "st" | "atom" | "red" | "barrier" | "bar" | "fence" => 2,
            "mbarrier" | "tcgen05" | "wgmma" | "setmaxnreg" | "tensormap" | "shfl" | "vote" => 1,
            "wmma" => 1,
            _ => 0,
        };
        let is_telling = |part: &&str| {
            let is_detail = part.contains(|c: char| c.is_ascii_digit()) || *part == "aligned";
            let is_space = part.starts_with("shared") || *part == "global";
            let is_mechanism = part.contains("::complete") || *part == "bulk_group";
            !(is_detail || is_mechanism || (name == "cp" && is_space))
        };
        std::iter::once(name)
            .chain(parts.filter(is_telling).take(telling))
            .collect::<Vec<_>>()
            .join(".")
    }

    pub fn block_name(&self, cluster: u32, rank: usize) -> String {
        match self.block_id(cluster, rank) {
            [x, _, _] if self.launch.grid[1..] == [1, 1] => format!("block {x}"),
            [x, y, z] => format!("block ({x}, {y}, {z})"),
        }
    }

    /// `thread 37 (warp 1) of block 2`, or `warp 1 of block 2`.
    pub fn threads(&self, who: Who) -> String {
        let (rank, warp) = (who.warp / self.warps_per_block, who.warp % self.warps_per_block);
        let numbers = ranges(lanes::each(who.lanes).map(|lane| warp * 32 + lane));
        let block = self.block_name(who.cluster, rank);
        match who.lanes.count_ones() {
            32 => format!("warp {warp} of {block}"),
            1 => format!("thread {numbers} (warp {warp}) of {block}"),
            _ => format!("threads {numbers} (warp {warp}) of {block}"),
        }
    }

    /// A diagnostic at an instruction, which says who ran it.
    pub fn blame(&self, diagnostic: Diagnostic, who: Who, help: impl Into<String>) -> Diagnostic {
        self.label(diagnostic, who.pc, format!("run by {}", self.threads(who))).with_help(help)
    }

    pub fn fault(
        &self,
        code: Code,
        who: Who,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Diagnostic {
        let fault = self.blame(Diagnostic::error(code, message), who, help);
        if let Some(evidence) = &self.evidence {
            evidence
                .blame(&fault, vec![Culprit { who, epoch: None, text: fault.message().into() }]);
        }
        fault
    }

    /// The variables of a state space.
    pub fn regions(&self, place: Place) -> &[Region] {
        match place {
            Place::Shared(_) => &self.shared,
            Place::Param => &self.program.params,
            Place::Const => &self.module.globals.constants,
            _ => &[],
        }
    }

    /// The variable that starts closest below `offset`, else the first.
    pub fn region_near(&self, place: Place, offset: u64) -> Option<&Region> {
        let regions = self.regions(place);
        let distance = |it: &&Region| {
            u64::from(it.start)
                .saturating_sub(offset)
                .max((offset + 1).saturating_sub(it.end().into()))
        };
        regions.iter().filter(|it| !it.name.is_empty()).min_by_key(distance)
    }

    /// The allocations that a byte of shared memory may be part of, and how far into each it is.
    pub fn allocations_at(&self, offset: u64) -> impl Iterator<Item = (&Allocation, u64)> {
        let origin = u64::from(self.program.dynamic_shared.start);
        self.program.allocations.iter().filter_map(move |it| {
            let within = offset.checked_sub(origin + u64::from(it.offset))?;
            (within < it.bytes.into()).then_some((it, within))
        })
    }

    /// Names a byte, as in ``element [2, 5] of `c` ``.
    pub fn byte(&self, place: Place, offset: u64) -> String {
        let is_shared = matches!(place, Place::Shared(_));
        let owners = self.allocations_at(offset).filter(|it| is_shared && !it.0.name.is_empty());
        let mut names: Vec<_> =
            owners.map(|(it, within)| format!("byte {within} of shared `{}`", it.name)).collect();
        names.dedup();
        if !names.is_empty() {
            names.truncate(OWNERS_SHOWN);
            return names.join(" or ");
        }
        match (place, self.region_near(place, offset)) {
            (Place::Array(index), _) => {
                let array = &self.arrays[index];
                let mut rest = offset.wrapping_mul(8) / array.element_bits;
                let mut indices = vec![0; array.shape.len()];
                for (index, &size) in indices.iter_mut().zip(&array.shape).rev() {
                    (*index, rest) = (rest % size.max(1) as u64, rest / size.max(1) as u64);
                }
                format!("element {indices:?} of `{}`", array.name)
            }
            (Place::Tensor(_), _) => {
                format!("lane {}, column {} of tensor memory", offset / 4 % 128, offset / 512)
            }
            (Place::Local, _) => format!(
                "byte {} of local memory",
                offset as i64 - i64::from(crate::address::LOCAL_START)
            ),
            (_, Some(region)) => {
                let space = if matches!(place, Place::Shared(_)) { "shared " } else { "" };
                format!(
                    "byte {} of {space}`{}`",
                    offset as i64 - i64::from(region.start),
                    readable(&region.name)
                )
            }
            (_, None) => format!("address {offset:#x}"),
        }
    }

    /// Like `byte`, and says whose memory it is if there can be doubt.
    pub fn byte_in(&self, cluster: u32, place: Place, offset: u64) -> String {
        match place {
            Place::Shared(rank) | Place::Tensor(rank) if self.blocks_per_cluster > 1 => {
                format!("{} in {}", self.byte(place, offset), self.block_name(cluster, rank))
            }
            _ => self.byte(place, offset),
        }
    }
}

/// How many names a byte gets, if allocations take turns in it.
const OWNERS_SHOWN: usize = 4;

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
