//! What a compiler's comments tell of bounds, and of memory that it uses again.

use super::{At, Cluster, Ran};
use crate::lanes;
use crate::program::Pc;
use crate::shadow::{Effect, Event, Run};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};

/// The bytes of a block's shared memory that were last written for an allocation that has ended.
#[derive(Default)]
pub struct Stale {
    /// For each byte, up to the last that has been stale.
    bytes: Vec<bool>,
    /// How often each warp has passed each `fresh` comment, and under `None` the most that any has.
    passes: FxHashMap<(Pc, Option<usize>), u32>,
}

impl Stale {
    /// Records an access, and gives the first stale byte that it reads.
    #[inline]
    pub fn touch(&mut self, event: &Event, runs: &[Run]) -> Option<u64> {
        if self.bytes.is_empty() || event.is_presumed {
            return None;
        }
        for run in runs {
            let [start, end] =
                [run.start, run.end()].map(|at| ((event.base + at) as usize).min(self.bytes.len()));
            let bytes = &mut self.bytes[start..end];
            if event.effect == Effect::Write {
                bytes.fill(false);
            } else if let Some(at) = bytes.iter().position(|&is_stale| is_stale) {
                return Some((start + at) as u64);
            }
        }
        None
    }
}

impl Cluster<'_> {
    pub(super) fn check_promise(&mut self, at: At, limit: u64, text: &str, is_fault: bool) -> Ran {
        let values = self.source(at, 0);
        let broken = at.lanes & lanes::mask_where(|lane| u64::from(values[lane]) >= limit);
        if broken == 0
            || !is_fault && (self.setup.undefined.is_none() || self.setup.puts_off_undefined())
        {
            return Ok(());
        }
        let code = if is_fault { codes::BROKEN_PROMISE } else { codes::UNINITIALIZED_READ };
        let at = At { lanes: broken, ..at };
        self.pass(code, [at.pc; 2], |it| it.broken_promise(at, limit, text, is_fault))
    }

    fn broken_promise(&self, at: At, limit: u64, text: &str, is_fault: bool) -> Diagnostic {
        let values = self.source(at, 0);
        let value = values[lanes::first(at.lanes)];
        let at = At { lanes: at.lanes & lanes::mask_where(|lane| values[lane] == value), ..at };
        let text = text.replace("{}", &(value as i32).to_string());
        if !is_fault {
            let message = format!("the kernel makes an undefined value: {text}");
            return self.fault(codes::UNINITIALIZED_READ, at, message, "mask it beforehand");
        }
        let range = match limit.checked_sub(1) {
            Some(last) => format!("from 0 to {last}"),
            None => "in a range that is empty".into(),
        };
        let message = match text.is_empty() {
            true => format!("an index is {}, but was promised to be {range}", value as i32),
            false => format!("a check failed: {text}"),
        };
        let help = "correct the index, or the data that it comes from";
        self.fault(codes::BROKEN_PROMISE, at, message, help)
    }

    /// The first warp to pass the comment starts the allocation for them all.
    pub(super) fn start_afresh(&mut self, warp: usize, pc: Pc, offset: u32, bytes: u32) {
        let setup = self.setup;
        if setup.undefined.is_none() {
            return;
        }
        let stale = &mut self.blocks[warp / setup.warps_per_block].stale;
        let own = *stale.passes.entry((pc, Some(warp))).and_modify(|it| *it += 1).or_insert(1);
        let most = stale.passes.entry((pc, None)).or_default();
        if own > std::mem::replace(most, own.max(*most)) {
            let start = setup.program.dynamic_shared.start.saturating_add(offset);
            let [start, end] =
                [start, start.saturating_add(bytes)].map(|at| at.min(setup.shared_end()) as usize);
            stale.bytes.resize(end.max(stale.bytes.len()), false);
            stale.bytes[start..end].fill(true);
        }
    }
}
