//! What is followed before each instruction: the operands that must be defined, arithmetic and comments.

use super::state::{Follower, MarkRow};
use crate::lanes::{self, Mask, Registers};
use crate::machine::step::{At, Ran};
use crate::marks::{Cause, Mark};
use crate::program::{Instr, Op, Product, TensorOp};
use crate::ptx::Marking;
use crate::report;
use std::ops::Range;

const ADDRESS: &str = "an address";
const BRANCH: &str = "a branch";
const COUNT: &str = "a count that a wait depends on";

/// The sources that must be defined, and what they decide. The others are data.
fn deciding(op: &Op, at: At) -> (Range<usize>, &'static str) {
    let all = at.sources.len();
    let descriptors = |product: &Product| {
        let a = at.results.len();
        if product.a_in_registers { a + 4..a + 7 } else { a..a + 5 }
    };
    match op {
        Op::Compute(_) | Op::Move | Op::TransposeMatrix | Op::Mma(_) | Op::BitMma { .. } => {
            (0..0, "")
        }
        Op::Promise { .. } | Op::Reuse(_) | Op::Mark(_) => (0..0, ""),
        Op::Load(_)
        | Op::Store(_)
        | Op::Atomic(..)
        | Op::LoadMatrix { .. }
        | Op::StoreMatrix { .. } => (0..2, ADDRESS),
        // A lane that reads no bytes may have any source, so that is checked with the copy.
        Op::CopyAsync { .. } => (0..2, ADDRESS),
        Op::StoreAsync(..) => (0..4, ADDRESS),
        Op::Tensor(TensorOp::Store(_)) => (0..1, ADDRESS),
        Op::Wgmma(product) => (descriptors(product), ADDRESS),
        Op::Warp(_) => (all - 1..all, BRANCH),
        Op::BranchTable(_) | Op::BadCall { .. } => (0..all, BRANCH),
        Op::Barrier { .. } | Op::Mbarrier(..) => (0..all, COUNT),
        Op::AssertionFailed
        | Op::Print
        | Op::AcquireMap(_)
        | Op::CopyBulk(_)
        | Op::CopyTensor(_)
        | Op::PrefetchTensor(_)
        | Op::ZeroShared(_)
        | Op::ReplaceInMap { .. }
        | Op::PublishMap(_)
        | Op::TryCancel { .. }
        | Op::CheckWmma(_)
        | Op::Tensor(_) => (0..all, ADDRESS),
        Op::Nop
        | Op::Branch(_)
        | Op::Exit
        | Op::Trap
        | Op::Clock
        | Op::Fence(_)
        | Op::ProxyFence { .. }
        | Op::BarrierInitFence
        | Op::ReleaseMaps(_)
        | Op::ActiveMask
        | Op::ClusterArrive { .. }
        | Op::ClusterWait { .. }
        | Op::SetMaxRegisters { .. }
        | Op::Commit(_)
        | Op::Wait { .. }
        | Op::WgmmaFence => (0..0, ""),
    }
}

fn undefined_lanes(row: &MarkRow) -> Mask {
    lanes::mask_where(|lane| Mark::any(&row[lane]).is_undefined())
}

impl Follower<'_> {
    /// Before an instruction, which the path's lanes `all` have come to and those of `at` run. It is
    /// called again if the instruction has to wait. Gives the lanes in which a promise is to be checked.
    pub fn step(&mut self, instr: &Instr, at: At, all: Mask, registers: &Registers) -> Ran<Mask> {
        self.end_detours(At { lanes: all, ..at });
        let is_picking =
            matches!(instr.op, Op::Load(_)) && self.cx.setup.program.picking.contains(&at.pc);
        let guard = instr.guard.filter(|it| !self.is_defined(at.warp, it.0));
        let guard = guard.map(|(guard, _)| self.get(At { lanes: all, ..at }, guard));
        let unsure = guard.as_ref().map_or(0, |guard| all & undefined_lanes(guard));
        let guard = |lane: usize| guard.as_ref().map_or(Mark::DEFINED, |it| it[lane][0]);
        let only_sets = is_picking || matches!(instr.op, Op::Compute(_) | Op::Move | Op::Nop);
        if unsure != 0 && !only_sets && !instr.is_promise() {
            let lane = lanes::first(unsure);
            let is_branch = matches!(instr.op, Op::Branch(_));
            if !(is_branch && self.start_detour(At { lanes: unsure, ..at }, guard(lane))) {
                return self.decides(at.lane(lane), guard(lane), BRANCH);
            }
        }
        self.picked = [Mark::DEFINED; 32];
        if is_picking {
            let [low, high] = [0, 1].map(|index| self.source(at, index));
            self.picked = std::array::from_fn(|lane| {
                guard(lane).or(Mark::any(low[lane].iter().chain(&high[lane]))).computed()
            });
        } else {
            let (sources, what) = deciding(&instr.op, at);
            self.require_defined(at, sources, what)?;
        }
        match instr.op {
            _ if at.lanes == 0 => {}
            Op::Compute(ref kernel) => self.compute(at, kernel, registers),
            Op::Move => {
                let rows: Vec<_> =
                    (0..at.sources.len()).map(|index| self.source(at, index)).collect();
                rows.iter()
                    .enumerate()
                    .for_each(|(index, row)| self.set(at, index, |lane| row[lane]));
            }
            // An undefined value breaks no promise.
            Op::Promise { .. } => {
                return Ok(at.lanes & !unsure & !undefined_lanes(&self.source(at, 0)));
            }
            Op::Mark(marking) => self.mark(at, marking),
            Op::CopyAsync { .. } => {
                let sizes = registers.get(at.sources[4]);
                let reading = at.lanes & lanes::mask_where(|lane| sizes[lane] != 0);
                self.require_defined(at, 4..5, ADDRESS)?;
                self.require_defined(At { lanes: reading, ..at }, 2..4, ADDRESS)?;
            }
            // Their units give the results their marks.
            Op::Load(_) if is_picking => {}
            Op::Warp(_)
            | Op::Atomic(..)
            | Op::TransposeMatrix
            | Op::Mma(_)
            | Op::BitMma { .. }
            | Op::Wgmma(_) => {}
            _ => self.define_results(at),
        }
        // As with `selp`, the guard has chosen between the old value and the new.
        for index in (0..at.results.len()).filter(|_| unsure != 0) {
            let at = At { lanes: unsure, ..at };
            let (row, picked) = (self.get(at, at.results[index]), self.picked);
            self.set(at, index, |lane| [picked[lane].or(guard(lane)).or(Mark::any(&row[lane])); 4]);
        }
        Ok(at.lanes)
    }

    fn require_defined(&self, at: At, sources: Range<usize>, what: &str) -> Ran {
        for index in sources.filter(|&index| !self.is_defined(at.warp, at.sources[index])) {
            let row = self.source(at, index);
            if let Some(lane) = lanes::each(at.lanes & undefined_lanes(&row)).next() {
                return self.decides(at.lane(lane), Mark::any(&row[lane]), what);
            }
        }
        Ok(())
    }

    #[cold]
    fn decides<T>(&self, at: At, mark: Mark, what: &str) -> Ran<T> {
        let setup = self.cx.setup;
        Err(setup.with_marks(|marks| report::decides(setup, marks, mark, self.cx.who(at), what)))
    }

    /// A comment names the rows of a register, and for a cast those of its sources after them.
    fn mark(&mut self, at: At, marking: Marking) {
        let rows: Vec<_> = (0..at.sources.len()).map(|index| self.source(at, index)).collect();
        let (count, made) = match marking {
            Marking::Cast { rows } => (rows.into(), Mark::DEFINED),
            Marking::Undefined { .. } => (rows.len(), self.originate(at, Cause::Declared)),
            Marking::NoQuotient => (rows.len(), self.originate(at, Cause::Quotient).computed()),
            Marking::Computed | Marking::Defined => (rows.len(), Mark::DEFINED),
        };
        for (index, row) in rows[..count].iter().enumerate() {
            self.set(at, index, |lane| match marking {
                Marking::Computed => row[lane].map(Mark::computed),
                Marking::Cast { .. } => {
                    [Mark::any(rows[count..].iter().flat_map(|it| &it[lane])); 4]
                }
                Marking::Undefined { bits } => std::array::from_fn(|byte| {
                    made.with_bits(bits.to_le_bytes()[byte]).or(row[lane][byte])
                }),
                Marking::NoQuotient | Marking::Defined => [made; 4],
            });
        }
    }
}
