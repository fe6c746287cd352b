//! How reports name an instruction, a block, some lanes and a byte.

use super::Setup;
use crate::evidence::Culprit;
use crate::lanes;
use crate::program::{Allocation, Pc, Region};
use crate::words::coordinates;
use crate::words::{Place, Who, ranges, readable};
use smalti_diag::{Code, Diagnostic};

/// How many names a byte gets, if allocations take turns in it.
const OWNERS_SHOWN: usize = 4;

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

    /// `lane 5 of warp 1 of block 2`, or `warp 1 of block 2`.
    pub fn lanes_name(&self, who: Who) -> String {
        let (rank, warp) = (who.warp / self.warps_per_block, who.warp % self.warps_per_block);
        let numbers = ranges(lanes::each(who.lanes));
        let block = self.block_name(who.cluster, rank);
        match who.lanes.count_ones() {
            32 => format!("warp {warp} of {block}"),
            1 => format!("lane {numbers} of warp {warp} of {block}"),
            _ => format!("lanes {numbers} of warp {warp} of {block}"),
        }
    }

    /// A diagnostic at an instruction, which says who ran it.
    pub fn blame(&self, diagnostic: Diagnostic, who: Who, help: impl Into<String>) -> Diagnostic {
        self.label(diagnostic, who.pc, format!("run by {}", self.lanes_name(who))).with_help(help)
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
            (Place::Array(index), _) if let Some(name) = self.placed_element(index, offset) => name,
            (Place::Array(index), _) => {
                let array = &self.arrays[index];
                let indices =
                    coordinates(&array.shape, offset.wrapping_mul(8) / array.element_bits);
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
