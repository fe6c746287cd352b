//! Registers, spills, and how many blocks one multiprocessor holds.

use crate::text::{bytes, count, number, percent};
use crate::{Assembly, Run};
use maud::{Markup, html};

/// The system keeps this much shared memory for each block, which is given out in units.
const RESERVED_BYTES: u32 = 1024;
const SHARED_UNIT: u32 = 128;
/// A warp's registers come from one quarter of the multiprocessor, in units of 8 for each lane.
const QUARTERS: u32 = 4;
const REGISTER_UNIT: u32 = 8;

struct Limit {
    resource: &'static str,
    each: String,
    all: String,
    blocks: u32,
}

pub struct Occupancy {
    limits: Vec<Limit>,
    pub blocks: u32,
    pub warps: u32,
    pub most_warps: u32,
    /// Without ptxas, registers may allow fewer blocks.
    pub is_exact: bool,
}

impl Occupancy {
    pub fn of(run: &Run) -> Occupancy {
        let (capacity, threads) = (run.profile.capacity, run.launch.block[0]);
        let shared =
            (run.compiled.shared_bytes() as u32).next_multiple_of(SHARED_UNIT) + RESERVED_BYTES;
        let limit = |resource, each: u32, all: u32, show: fn(u32) -> String| Limit {
            resource,
            each: show(each),
            all: show(all),
            blocks: all / each,
        };
        let mut limits = vec![
            limit("shared memory", shared, capacity.shared_bytes + RESERVED_BYTES, bytes),
            limit("threads", threads, capacity.threads, number),
            limit("slots for blocks", 1, capacity.blocks, number),
        ];
        if let Some(resources) = run.assembly.resources() {
            let each = resources.registers.max(1).next_multiple_of(REGISTER_UNIT);
            let warps = capacity.registers / QUARTERS / (32 * each) * QUARTERS;
            let plain = limit("registers", each * threads, capacity.registers, number);
            limits.insert(0, Limit { blocks: warps / (threads / 32), ..plain });
        }
        let blocks = limits.iter().map(|it| it.blocks).min().unwrap_or(0);
        let (warps, most_warps) = (blocks * threads / 32, capacity.threads / 32);
        Occupancy {
            limits,
            blocks,
            warps,
            most_warps,
            is_exact: run.assembly.resources().is_some(),
        }
    }

    pub fn share(&self) -> String {
        let share = percent(self.warps.into(), self.most_warps.max(1).into());
        if self.is_exact { share } else { format!("≤ {share}") }
    }

    pub fn limited_by(&self) -> String {
        let tightest = self.limits.iter().filter(|it| it.blocks == self.blocks);
        tightest.map(|it| it.resource).collect::<Vec<_>>().join(" and ")
    }
}

pub fn section(run: &Run) -> Markup {
    let occupancy = Occupancy::of(run);
    html! {
        p #registers {
            @match run.assembly {
                Assembly::Absent => {
                    "Registers and spills are unknown, because ptxas wasn't found. Put it on the path, or name it in "
                    code { "SMALTI_PTXAS" } "."
                }
                Assembly::Failed(_) => "Registers and spills are unknown, because ptxas failed:",
                Assembly::Done(it) => {
                    "ptxas gives each thread " b { (count(it.registers, "register")) } " at entry, and "
                    (count(it.stack, "byte")) " of stack. "
                    @if it.spill_stores + it.spill_loads == 0 { "Nothing spills." } @else {
                        b.bad { "Spills store " (count(it.spill_stores, "byte")) " and load " (number(it.spill_loads)) "." }
                    }
                }
            }
        }
        @match run.assembly {
            Assembly::Failed(log) => pre.log { (log) },
            Assembly::Done(it) if !it.remarks.is_empty() => pre.log { (it.remarks.join("\n")) },
            _ => {}
        }
        p {
            "A multiprocessor holds " @if !occupancy.is_exact { "at most " }
            b { (count(occupancy.blocks, "block")) } ", and so " (occupancy.warps) " of its "
            (occupancy.most_warps) " warps. A pipelined kernel hides latency with copies in flight, and needs few."
        }
        div.card.scroll { table.data #limits {
            thead { tr { th.left { "Resource" } th { "A block takes" } th { "A multiprocessor has" } th { "Room for blocks" } } }
            tbody { @for limit in &occupancy.limits {
                tr.tight[limit.blocks == occupancy.blocks] {
                    td.left { (limit.resource) } td { (limit.each) } td { (limit.all) } td { (limit.blocks) }
                }
            } }
        } }
    }
}
