//! Waits that protect the registers of MMAs in flight, which the language doesn't make a kernel
//! think about: an accumulator's when it is used or its region ends, and a tile operand's when the
//! same MMA comes round again.

use super::flow::{self, Analysis, State};
use rustc_hash::FxHashMap;
use smalti_ir::analysis::Reach;
use smalti_ir::{Definition, EntitySet, Inst, Kernel, Op, Region, Space, limits};

/// Each wait leaves this many of the latest MMAs running.
#[derive(Default)]
pub(crate) struct MmaWaits {
    pub before: FxHashMap<Inst, u32>,
    pub at_end: FxHashMap<Region, u32>,
    /// The MMAs that may still be running when a loop goes round.
    pub outlast_a_round: EntitySet<Inst>,
}

impl MmaWaits {
    pub(super) fn of(kernel: &Kernel, reach: &Reach) -> MmaWaits {
        let mut finder = Finder { kernel, waits: MmaWaits::default() };
        flow::run(kernel, reach, &mut finder);
        finder.waits
    }
}

/// The MMAs that may be running, each with the fewest that have started since.
#[derive(Clone, Default, PartialEq)]
struct Running(FxHashMap<Inst, u32>);

impl State for Running {
    fn merge(&mut self, other: &Running) {
        for (&inst, &age) in &other.0 {
            self.0.entry(inst).and_modify(|known| *known = age.min(*known)).or_insert(age);
        }
    }
}

impl Running {
    fn wait(&mut self, pending: u32) {
        self.0.retain(|_, age| *age < pending);
    }

    /// Adds a wait for the MMA of this age, or tightens the one that is there.
    fn wait_for<K: std::hash::Hash + Eq>(
        &mut self,
        age: Option<u32>,
        waits: &mut FxHashMap<K, u32>,
        place: K,
    ) {
        let Some(age) = age else { return };
        self.wait(*waits.entry(place).and_modify(|known| *known = age.min(*known)).or_insert(age));
    }
}

struct Finder<'a> {
    kernel: &'a Kernel,
    waits: MmaWaits,
}

impl Analysis for Finder<'_> {
    type State = Running;

    fn step(&mut self, inst: Inst, running: &mut Running) {
        let space = |value| self.kernel.ty(value).space();
        match *self.kernel.op(inst) {
            Op::Mma { accumulator, a, .. } if space(accumulator) == Some(Space::Accumulator) => {
                let earlier_round = running.0.get(&inst).copied().filter(|_| space(a).is_none());
                running.wait_for(earlier_round, &mut self.waits.before, inst);
                running.0.values_mut().for_each(|age| *age = (*age + 1).min(limits::PENDING));
                running.0.insert(inst, 0);
            }
            Op::WaitMma { pending } => running.wait(pending),
            Op::LoadOverlapped { accumulator } => {
                let updates = running.0.iter().filter(|&(&mma, _)| {
                    matches!(*self.kernel.op(mma), Op::Mma { accumulator: sum, .. } if sum == accumulator)
                });
                let latest = updates.map(|(_, &age)| age).min();
                running.wait_for(latest, &mut self.waits.before, inst);
            }
            ref op if super::waits_for_mma(self.kernel, op) => {
                let any = (!running.0.is_empty()).then_some(0);
                running.wait_for(any, &mut self.waits.before, inst);
            }
            _ => {}
        }
    }

    fn next_round(&mut self, running: &mut Running) {
        self.waits.outlast_a_round.extend(running.0.keys().copied());
    }

    fn end_region(&mut self, region: Region, running: &mut Running) {
        let kernel = self.kernel;
        let ends_here = |&(&mma, _): &(&Inst, &u32)| matches!(kernel.definition(kernel.op(mma).operands()[0]), Definition::Result(made) if kernel.insts(region).contains(&made));
        // The language promises a wait for all of them, which kernels may rely on.
        let age = running.0.iter().find(ends_here).map(|_| 0);
        running.wait_for(age, &mut self.waits.at_end, region);
    }
}
