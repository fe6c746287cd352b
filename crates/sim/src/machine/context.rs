//! Which cluster is running, and what follows from that alone. Every part and unit has a copy.

use super::step::{At, Ran};
use crate::lanes::{self, Mask};
use crate::order::{Clock, Epoch, View};
use crate::program::{Op, Pc, Product, Scope};
use crate::setup::Setup;
use crate::shadow::{Effect, Event, Proxy};
use crate::words::{Place, Who, ranges};
use smalti_diag::{Code, Diagnostic, codes};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Context<'s> {
    pub setup: &'s Setup<'s>,
    /// Among the grid's clusters.
    pub index: u32,
    pub checks: bool,
}

// A clock's phase slots: for each block, whether it has started and its 16 named barriers, then
// each warp's last wait, and then the mbarriers.
const SLOTS_PER_BLOCK: usize = 17;

pub fn started_slot(block: usize) -> usize {
    block * SLOTS_PER_BLOCK
}

pub fn named_slot(block: usize, id: usize) -> usize {
    started_slot(block) + 1 + id
}

/// What a thread knew, and its warp's time, when it ran an instruction.
#[derive(Clone)]
pub struct Snapshot {
    pub view: Arc<View>,
    pub now: u32,
}

#[derive(Clone)]
pub struct Issuer {
    pub who: Who,
    pub from: Snapshot,
}

impl<'s> Context<'s> {
    pub fn who(&self, at: At) -> Who {
        Who { cluster: self.index, warp: at.warp, lanes: at.lanes, pc: at.pc }
    }

    #[cold]
    pub fn fault(
        &self,
        code: Code,
        at: At,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Diagnostic {
        self.setup.fault(code, self.who(at), message, help)
    }

    pub fn author(&self, event: &Event) -> Who {
        Who { cluster: self.index, warp: event.warp.into(), lanes: event.lanes, pc: event.pc }
    }

    pub fn warps_of(&self, block: usize) -> std::ops::Range<usize> {
        block * self.setup.warps_per_block..(block + 1) * self.setup.warps_per_block
    }

    pub fn new_clock(&self) -> Clock {
        Clock::new(self.setup.warps_per_cluster())
    }

    pub fn phase_slot(&self, slot: usize) -> usize {
        self.wait_slot(self.setup.warps_per_cluster()) + slot
    }

    /// Where clocks keep the time of a warp's last `mark`.
    pub fn wait_slot(&self, warp: usize) -> usize {
        started_slot(self.setup.blocks_per_cluster) + warp
    }

    pub fn mbarrier_name(&self, block: usize, offset: u32) -> String {
        let mut arrays = self.setup.allocations_at(offset.into());
        if let Some((array, within)) = arrays.find(|it| it.0.is_mbarriers && !it.0.name.is_empty())
        {
            let index = if array.bytes > 8 { format!("[{}]", within / 8) } else { String::new() };
            let owner = match self.setup.blocks_per_cluster {
                1 => String::new(),
                _ => format!(" in {}", self.setup.block_name(self.index, block)),
            };
            return format!("the mbarrier `{}{index}`{owner}", array.name);
        }
        format!(
            "the mbarrier at {}",
            self.setup.byte_in(self.index, Place::Shared(block), offset.into())
        )
    }

    /// An array's accesses are recorded only as far as the pointer analysis foresaw them.
    pub fn check_foreseen(&self, at: At, array: usize, effect: Effect) -> Ran {
        let array = &self.setup.arrays[array];
        if if effect == Effect::Read { array.is_read } else { array.is_written } {
            return Ok(());
        }
        let message = format!(
            "`{}` reaches `{}` through an address that doesn't come from its pointer",
            self.setup.mnemonic(at.pc),
            array.name
        );
        Err(self.fault(
            codes::ACCESS_OUT_OF_BOUNDS,
            at,
            message,
            "derive the address from the buffer's own parameter",
        ))
    }

    pub fn async_event(&self, issuer: &Issuer, epoch: Epoch, effect: Effect) -> Event {
        let Who { cluster, warp, lanes, pc } = issuer.who;
        Event {
            cluster,
            block: (warp / self.setup.warps_per_block) as u8,
            warp: warp as u16,
            lanes,
            pc,
            epoch,
            effect,
            scope: Scope::Weak,
            proxy: Proxy::Async,
            is_presumed: false,
            is_allowed: self.setup.allowed.names(pc),
            is_overwritten: false,
            depth: 0,
            base: 0,
            spread: None,
        }
    }

    #[cold]
    pub fn diverged(&self, at: At, missing: Mask, why: &str) -> Diagnostic {
        let (name, lanes) = (self.setup.mnemonic(at.pc), ranges(lanes::each(missing)));
        let message = format!("only part of a warp runs `{name}`: lanes {lanes} {why}");
        self.fault(
            codes::DIVERGENT_COLLECTIVE,
            at,
            message,
            "move it out of the condition, or make the condition the same for the whole warp",
        )
    }

    pub fn product_at(&self, pc: Pc) -> Option<&'s Product> {
        let Op::Wgmma(product) = &self.setup.program.code[pc as usize].op else { return None };
        Some(product)
    }

    pub fn first_row(&self, warp: usize) -> usize {
        warp % self.setup.warps_per_block % 4 * 16
    }

    pub fn misused(&self, at: At, message: String, help: &str) -> Diagnostic {
        self.fault(codes::TENSOR_MEMORY_MISUSE, at, message, help)
    }

    /// The block and, for an instruction of two blocks, its peer, with the even one first.
    pub fn block_pair(&self, at: At, pair: bool) -> Ran<Range<usize>> {
        match pair {
            false => Ok(at.block..at.block + 1),
            true if at.block | 1 < self.setup.blocks_per_cluster => {
                Ok(at.block & !1..(at.block | 1) + 1)
            }
            true => Err(self.misused(
                at,
                "a `.cta_group::2` instruction runs in a block that has no peer".into(),
                "launch with clusters of an even size",
            )),
        }
    }
}
