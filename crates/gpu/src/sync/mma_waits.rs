//! Waits that protect the registers of MMAs in flight, which the language doesn't make a kernel
//! think about: an accumulator's when it is used, its region ends or an MMA of another shape adds to it, and a tile operand's when the
//! same MMA comes round again.

use super::flow::{self, Analysis, State};
use rustc_hash::{FxHashMap, FxHashSet};
use smalti_ir::analysis::Reach;
use smalti_ir::{Definition, EntitySet, Inst, Kernel, Op, Region, Space, Value, limits};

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

#[derive(Clone, Default, PartialEq)]
struct Running {
    /// The MMAs that may be running, each with the fewest that have started since.
    ages: FxHashMap<Inst, u32>,
    /// The accumulators whose MMAs only a wait of ours has finished. By the language they may still
    /// be running, so a kernel may rely on the wait at their region's end.
    finished_early: FxHashSet<Value>,
}

impl State for Running {
    fn merge(&mut self, other: &Running) {
        for (&inst, &age) in &other.ages {
            self.ages.entry(inst).and_modify(|known| *known = age.min(*known)).or_insert(age);
        }
        self.finished_early.extend(&other.finished_early);
    }
}

impl Running {
    /// A wait that the language promises.
    fn wait(&mut self, pending: u32) {
        self.ages.retain(|_, age| *age < pending);
        if pending == 0 {
            self.finished_early.clear();
        }
    }
}

struct Finder<'a> {
    kernel: &'a Kernel,
    waits: MmaWaits,
}

impl Finder<'_> {
    fn sum_of(&self, mma: Inst) -> Value {
        self.kernel.op(mma).operands()[0]
    }

    /// They set the depth of its instructions.
    fn factor_bits(&self, mma: Inst) -> u32 {
        self.kernel.array(self.kernel.op(mma).operands()[1]).dtype.bits()
    }

    /// Adds a wait for the MMA of this age, or tightens the one that is there.
    fn wait_before(&mut self, inst: Inst, age: Option<u32>, running: &mut Running) {
        let Some(age) = age else { return };
        let known = self.waits.before.entry(inst).or_insert(age);
        *known = age.min(*known);
        let pending = *known;
        let finished = running.ages.extract_if(|_, age| *age >= pending);
        running.finished_early.extend(finished.map(|(mma, _)| self.sum_of(mma)));
    }
}

impl Analysis for Finder<'_> {
    type State = Running;

    fn step(&mut self, inst: Inst, running: &mut Running) {
        let space = |value| self.kernel.ty(value).space();
        match *self.kernel.op(inst) {
            Op::Mma {
                accumulator,
                a,
                b: _,
                tf32: _,
                accumulate: _,
                paired: _,
                scales: _,
                metadata: _,
            } if space(accumulator) == Some(Space::Accumulator) => {
                let earlier_round = running.ages.get(&inst).copied().filter(|_| space(a).is_none());
                // Only MMAs of one shape take turns on an accumulator (PTX manual, `wgmma.fence`).
                let unlike = running.ages.iter().filter(|&(&mma, _)| {
                    self.sum_of(mma) == accumulator
                        && self.factor_bits(mma) != self.factor_bits(inst)
                });
                let youngest = unlike.map(|(_, &age)| age).chain(earlier_round).min();
                self.wait_before(inst, youngest, running);
                running.ages.values_mut().for_each(|age| *age = (*age + 1).min(limits::PENDING));
                running.ages.insert(inst, 0);
            }
            Op::WaitMma { pending } => running.wait(pending),
            Op::LoadOverlapped { accumulator } => {
                let updates =
                    running.ages.iter().filter(|&(&mma, _)| self.sum_of(mma) == accumulator);
                self.wait_before(inst, updates.map(|(_, &age)| age).min(), running);
                running.finished_early.remove(&accumulator);
            }
            ref op if super::waits_for_mma(self.kernel, op) => {
                self.wait_before(inst, (!running.ages.is_empty()).then_some(0), running);
                running.wait(0);
            }
            _ => {}
        }
    }

    fn next_round(&mut self, running: &mut Running) {
        self.waits.outlast_a_round.extend(running.ages.keys().copied());
    }

    fn end_region(&mut self, region: Region, running: &mut Running) {
        let kernel = self.kernel;
        let ends_here = |sum: Value| matches!(kernel.definition(sum), Definition::Result(made) if kernel.insts(region).contains(&made));
        let sums = running.ages.keys().map(|&mma| self.sum_of(mma));
        // The language promises a wait for all of them, which kernels may rely on.
        if sums.chain(running.finished_early.iter().copied()).any(ends_here) {
            self.waits.at_end.extend((!running.ages.is_empty()).then_some((region, 0)));
            // On a path where the kernel has no such promise, the wait comes early too.
            let finished = std::mem::take(&mut running.ages).into_keys();
            running.finished_early.extend(finished.map(|mma| self.sum_of(mma)));
            running.finished_early.retain(|&sum| !ends_here(sum));
        }
    }
}
