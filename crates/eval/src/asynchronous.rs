//! Copies and MMAs, from their start to the wait at which they take effect.

use crate::barrier::Waited;
use crate::block::{BarrierId, Block, Outcome};
use crate::thread::{Thread, Tile};
use crate::view::View;
use crate::{describe, scalar};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Inst, Value};
use smalti_tensor::DType;
use smalti_tensor::number::decode;
use std::rc::Rc;

/// Each use of memory is compared with all unfinished work, so only this much of it is put off.
const MOST_PUT_OFF: u32 = 256;

pub(crate) struct Unfinished {
    inst: Inst,
    thread: u32,
    pub work: Work,
}

pub(crate) enum Work {
    CopyIn {
        source: Rc<View>,
        target: Rc<View>,
        barrier: BarrierId,
    },
    /// `read` holds the elements once it has finished with its source.
    CopyOut {
        source: Rc<View>,
        target: Rc<View>,
        read: Option<Vec<u64>>,
    },
    Mma {
        accumulator: Rc<View>,
        a: Factor,
        b: Rc<View>,
    },
}

/// The left operand of an MMA.
pub(crate) enum Factor {
    Shared(Rc<View>),
    Tile(Tile),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Read,
    Write,
}

impl Work {
    /// The memory that it is still at work on. Accumulators look after themselves.
    fn uses(&self) -> Vec<(&View, Use)> {
        match self {
            Work::CopyIn { source, target, .. } | Work::CopyOut { source, target, read: None } => {
                vec![(source, Use::Read), (target, Use::Write)]
            }
            Work::CopyOut { target, .. } => vec![(target, Use::Write)],
            Work::Mma { a: Factor::Shared(a), b, .. } => vec![(a, Use::Read), (b, Use::Read)],
            Work::Mma { b, .. } => vec![(b, Use::Read)],
        }
    }

    fn help(&self, its_use: Use) -> &'static str {
        match (self, its_use) {
            (Work::CopyIn { .. }, _) => "`wait` on the copy's barrier first",
            (Work::CopyOut { .. }, Use::Read) => "finish the copy with `wait_copy_out_reads` first",
            (Work::CopyOut { .. }, Use::Write) => "finish the copy with `wait_copy_out` first",
            (Work::Mma { .. }, _) => "finish the MMA with `wait_mma` first",
        }
    }
}

impl Block<'_, '_, '_> {
    pub(crate) fn start(&mut self, thread: &Thread, inst: Inst, work: Work) -> Outcome {
        work.uses().into_iter().try_for_each(|(view, wanted)| self.check_use(view, wanted))?;
        self.unfinished.push(Unfinished { inst, thread: thread.index, work });
        Ok(())
    }

    /// Refuses a use of memory whose outcome depends on how far a copy or an MMA has got.
    pub(crate) fn check_use(&self, view: &View, wanted: Use) -> Outcome {
        for Unfinished { inst, thread, work } in &self.unfinished {
            let conflicts = |&(other, its_use): &(&View, Use)| {
                (wanted, its_use) != (Use::Read, Use::Read) && view.overlaps(other)
            };
            let Some((_, its_use)) = work.uses().into_iter().find(conflicts) else { continue };
            let used = if wanted == Use::Read { "read" } else { "written" };
            let using = if its_use == Use::Read { "reading" } else { "writing" };
            let (root, name) = (describe(self.kernel, view.root), self.kernel.op(*inst).name());
            let message = format!("{root} is {used} while `{name}` may still be {using} it");
            return Err(Diagnostic::error(codes::EVAL_UNFINISHED, message)
                .with_label(
                    self.kernel.span_of(*inst).clone(),
                    format!("thread {thread} starts it"),
                )
                .with_help(work.help(its_use)));
        }
        Ok(())
    }

    /// Whether the thread's phase has completed.
    pub(crate) fn wait(&mut self, thread: &Thread, inst: Inst, barrier: Value) -> Outcome<bool> {
        let (id, barrier) = self.barrier(thread, barrier);
        let waited = barrier.wait(thread.index);
        match waited.map_err(|error| self.locate(error, Some(inst), thread.index))? {
            Waited::Blocked => return Ok(false),
            Waited::Passed => {}
            Waited::PassedOnCopies => self.finish(
                0,
                |started| matches!(started.work, Work::CopyIn { barrier, .. } if barrier == id),
            )?,
        }
        Ok(true)
    }

    pub(crate) fn wait_mma(&mut self, thread: u32, pending: u32) -> Outcome {
        self.finish(pending, |s| s.thread == thread && matches!(s.work, Work::Mma { .. }))
    }

    pub(crate) fn wait_copy_out(&mut self, thread: u32, pending: u32, reads_only: bool) -> Outcome {
        let is_own = |s: &Unfinished| s.thread == thread && matches!(s.work, Work::CopyOut { .. });
        if !reads_only {
            return self.finish(pending, is_own);
        }
        let mut all = std::mem::take(&mut self.unfinished);
        for started in all.iter_mut().rev().filter(|s| is_own(s)).skip(pending as usize) {
            if let Work::CopyOut { source, read: read @ None, .. } = &mut started.work {
                let elements = self.memory.read(source);
                *read = Some(elements.map_err(|e| self.locate(e, Some(started.inst), thread))?);
            }
        }
        self.unfinished = all;
        Ok(())
    }

    /// Finishes the oldest MMAs and copies out if there are very many, as hardware is free to.
    pub(crate) fn finish_surplus(&mut self) -> Outcome {
        self.finish(MOST_PUT_OFF, |started| !matches!(started.work, Work::CopyIn { .. }))
    }

    /// What the end of the block does.
    pub(crate) fn finish_all(&mut self) -> Outcome {
        self.finish(0, |started| !matches!(started.work, Work::CopyIn { .. }))?;
        let Some(copy) = self.unfinished.first() else { return Ok(()) };
        let message = "the block ends while a copy may still be writing its shared memory";
        let error = Diagnostic::error(codes::EVAL_UNFINISHED, message)
            .with_help(copy.work.help(Use::Write));
        Err(self.locate(error, Some(copy.inst), copy.thread))
    }

    /// Finishes the chosen work in order, except for the latest `pending` of it.
    fn finish(&mut self, pending: u32, is_chosen: impl Fn(&Unfinished) -> bool) -> Outcome {
        let count = self.unfinished.iter().filter(|started| is_chosen(started)).count();
        let chosen = self.unfinished.extract_if(.., |started| is_chosen(started));
        let due: Vec<_> = chosen.take(count.saturating_sub(pending as usize)).collect();
        due.into_iter().try_for_each(|Unfinished { inst, thread, work }| {
            self.land(work).map_err(|error| self.locate(error, Some(inst), thread))
        })
    }

    fn land(&mut self, work: Work) -> Outcome {
        let (target, elements) = match work {
            Work::CopyOut { target, read: Some(elements), .. } => (target, elements),
            Work::CopyIn { source, target, .. } | Work::CopyOut { source, target, .. } => {
                (target, self.memory.read(&source)?)
            }
            Work::Mma { accumulator, a, b } => {
                let mut sum = self.read_floats(&accumulator)?;
                let dtype = self.kernel.array(b.root).dtype;
                let a = match a {
                    Factor::Shared(view) => self.read_floats(&view)?,
                    Factor::Tile(tile) => tile.iter().map(|&raw| decode(dtype, raw)).collect(),
                };
                add_product(&mut sum, &a, &self.read_floats(&b)?, b.size(1));
                (accumulator, sum.into_iter().map(|x| scalar::round(DType::F32, x)).collect())
            }
        };
        self.memory.write(&target, &elements);
        Ok(())
    }

    fn read_floats(&mut self, view: &View) -> Outcome<Vec<f64>> {
        let dtype = self.kernel.array(view.root).dtype;
        Ok(self.memory.read(view)?.into_iter().map(|raw| decode(dtype, raw)).collect())
    }
}

/// `sum += a × b`, all row-major. `sum` and `b` have `columns` columns.
fn add_product(sum: &mut [f64], a: &[f64], b: &[f64], columns: usize) {
    for (sum_row, a_row) in sum.chunks_exact_mut(columns).zip(a.chunks_exact(b.len() / columns)) {
        for (a, b_row) in a_row.iter().zip(b.chunks_exact(columns)) {
            sum_row.iter_mut().zip(b_row).for_each(|(sum, b)| *sum += a * b);
        }
    }
}
