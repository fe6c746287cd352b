//! What a compiler's comments tell of bounds, and of memory that it uses again.

use crate::lanes;
use crate::lanes::Row;
use crate::machine::context::Context;
use crate::machine::parts::findings::Findings;
use crate::machine::parts::shared::SharedMemory;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::program::Pc;
use smalti_diag::{Diagnostic, codes};

unit! {
    Promises {
        warps: Warps<'s>,
        shared: [SharedMemory],
        findings: Findings<'s>,
    }
}

impl Promises<'_, '_> {
    pub fn check_promise(&mut self, at: At, limit: u64, text: &str, is_fault: bool) -> Ran {
        let values = self.warps.source(at, 0);
        let broken = at.lanes & lanes::mask_where(|lane| u64::from(values[lane]) >= limit);
        if broken == 0
            || !is_fault
                && (self.cx.setup.undefined.is_none() || self.cx.setup.puts_off_undefined())
        {
            return Ok(());
        }
        let code = if is_fault { codes::BROKEN_PROMISE } else { codes::UNINITIALIZED_READ };
        let at = At { lanes: broken, ..at };
        self.findings
            .pass(code, [at.pc; 2], || broken_promise(self.cx, at, values, limit, text, is_fault))
    }

    /// The first warp to pass the comment starts the allocation for them all.
    pub fn start_afresh(&mut self, warp: usize, pc: Pc, offset: u32, bytes: u32) {
        let setup = self.cx.setup;
        if setup.undefined.is_none() {
            return;
        }
        let stale = &mut self.shared[warp / setup.warps_per_block].stale;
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

fn broken_promise(
    cx: Context,
    at: At,
    values: &Row,
    limit: u64,
    text: &str,
    is_fault: bool,
) -> Diagnostic {
    let value = values[lanes::first(at.lanes)];
    let at = At { lanes: at.lanes & lanes::mask_where(|lane| values[lane] == value), ..at };
    let text = text.replace("{}", &(value as i32).to_string());
    if !is_fault {
        let message = format!("the kernel makes an undefined value: {text}");
        return cx.fault(codes::UNINITIALIZED_READ, at, message, "mask it beforehand");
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
    cx.fault(codes::BROKEN_PROMISE, at, message, help)
}
