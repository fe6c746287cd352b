//! What a compiler's comments tell of bounds, and of memory that it uses again.

use crate::lanes;
use crate::lanes::Row;
use crate::machine::context::Context;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::tensor_memory::{COLUMN_BYTES, TensorMemory};
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::machine::undefined::{Alias, Following};
use crate::ptx::Reuse;
use crate::rule::has_no_quotient;
use crate::words::Place;
use smalti_diag::{Diagnostic, codes};

unit! {
    Promises {
        warps: Warps<'s>,
        shared: [SharedMemory],
        tensor: [TensorMemory],
        findings: Findings<'s>,
        following: Following<'s>,
    }
}

impl Promises<'_, '_> {
    pub fn check_promise(&mut self, at: At, limit: u64, text: &str, is_fault: bool) -> Ran {
        let values = self.warps.source(at, 0);
        let broken = at.lanes & lanes::mask_where(|lane| u64::from(values[lane]) >= limit);
        if broken == 0 {
            return Ok(());
        }
        if !is_fault {
            self.cx.setup.note_undefined();
            return Ok(());
        }
        let at = At { lanes: broken, ..at };
        self.findings.pass(codes::BROKEN_PROMISE, [at.pc; 2], || {
            broken_promise(self.cx, at, values, limit, text)
        })
    }

    /// Before a division: notes whether some lane's quotient doesn't exist.
    pub fn note_quotients(&self, at: At, bits: u8, is_signed: bool) {
        let operands = |lane: usize| {
            let value = |index: usize| match bits {
                64 => self.warps.wide(at, 2 * index, lane),
                _ => self.warps.source(at, index)[lane].into(),
            };
            [0, 1].map(|index| value(index) & u64::MAX >> (64 - bits))
        };
        let has_none = |lane| has_no_quotient(operands(lane), bits, is_signed);
        if self.cx.setup.follows_registers() && lanes::each(at.lanes).any(has_none) {
            self.cx.setup.note_undefined();
        }
    }

    /// A first run only notes that a stale byte is read. The run that follows such values is exact.
    pub fn reuse_memory(&mut self, at: At, reuse: Reuse) {
        let setup = self.cx.setup;
        if setup.undefined.is_none() {
            return;
        }
        let first = at.warp - at.warp % setup.warps_per_block % 4;
        match reuse {
            Reuse::Fresh { offset, bytes } => {
                let bytes = setup.dynamic_bytes(offset, bytes);
                self.shared[at.block].stale.renew(at.pc, at.warp, first, bytes.clone());
                self.following.follow(|it| it.reuse.allocate(at, Place::Shared, bytes));
            }
            Reuse::FreshColumns { offset, count } => {
                let tensor = &mut self.tensor[at.block];
                let Some((own, _)) = tensor.allocations.first() else { return };
                let byte = |column: u32| {
                    (own.start.saturating_add(column).min(own.end) * COLUMN_BYTES) as usize
                };
                let bytes = byte(offset)..byte(offset.saturating_add(count));
                tensor.stale.renew(at.pc, at.warp, first, bytes.clone());
                self.following.follow(|it| it.reuse.allocate(at, Place::Tensor, bytes));
            }
            Reuse::Forget { offset, bytes } => {
                let bytes = setup.dynamic_bytes(offset, bytes);
                self.shared[at.block].stale.renew(at.pc, at.warp, first, bytes.clone());
                self.following.follow(|it| it.reuse.forget(at, bytes, first..first + 4));
            }
            Reuse::Alias { offset, bytes, kind } => {
                setup.note_undefined();
                let alias = Alias { bytes: setup.dynamic_bytes(offset, bytes), kind };
                self.following.follow(|it| it.reuse.go_through(at.warp, Some(alias)));
            }
            Reuse::AliasesEnd => self.following.follow(|it| it.reuse.go_through(at.warp, None)),
        }
    }
}

fn broken_promise(cx: Context, at: At, values: &Row, limit: u64, text: &str) -> Diagnostic {
    let value = values[lanes::first(at.lanes)];
    let at = At { lanes: at.lanes & lanes::mask_where(|lane| values[lane] == value), ..at };
    let text = text.replace("{}", &(value as i32).to_string());
    let range = match limit.checked_sub(1) {
        Some(last) => format!("from 0 to {last}"),
        None => "in a range that is empty".into(),
    };
    let message = match text.is_empty() {
        true => format!("an index is {}, but was promised to be {range}", value as i32),
        false => format!("a check failed: {text}"),
    };
    let help = "correct the index, or the data that it comes from";
    cx.fault(codes::BROKEN_PROMISE, at, message, help)
}
