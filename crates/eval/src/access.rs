//! Loads, stores and atomics: a thread's own accesses to memory, checked against the copies and
//! MMAs in flight.

use crate::element::{Element, Undefined, all_bits};
use crate::gather::{check_one_value_each, picks};
use crate::hazard::Use;
use crate::in_flight::InFlight;
use crate::memory::Memory;
use crate::site::{Outcome, Site};
use crate::thread::Thread;
use crate::tile::element;
use crate::undefined::{BRANCH, Cause};
use crate::view::View;
use smalti_ir::{AtomicOp, BinaryOp, Kernel, OutOfRange, Value};
use smalti_tensor::DType;

/// Memory as one run of an operation may use it.
pub(crate) struct Accessor<'m, 'a, 'b> {
    kernel: &'m Kernel,
    site: Site,
    memory: &'m mut Memory<'a, 'b>,
    in_flight: &'m InFlight<'a>,
}

impl<'m, 'a, 'b> Accessor<'m, 'a, 'b> {
    pub fn new(
        kernel: &'m Kernel,
        site: Site,
        memory: &'m mut Memory<'a, 'b>,
        in_flight: &'m InFlight<'a>,
    ) -> Self {
        Accessor { kernel, site, memory, in_flight }
    }

    pub fn load(&mut self, source: &View) -> Outcome<Vec<Element>> {
        self.in_flight.check_load(self.memory, self.site.actor, source)?;
        self.memory.note(self.site, source, Use::Read);
        let mut elements = self.memory.read(source, self.site);
        if self.kernel.array(source.root).dtype == DType::Bool {
            elements.iter_mut().for_each(|byte| *byte = byte.cast(DType::U8, DType::Bool));
        }
        Ok(elements)
    }

    pub fn store(&mut self, target: &View, elements: &[Element]) -> Outcome {
        self.check(target, Use::Write)?;
        self.memory.write(target, elements)
    }

    pub fn load_masked(&mut self, source: &View, mask: &[Element]) -> Outcome<Vec<Element>> {
        let (found, root) = (self.load(&masked(source, mask))?, source.root);
        let dtype = self.kernel.array(root).dtype;
        let origin = self.memory.origins_mut().add(self.site, Cause::Masked { root });
        let skipped = Element { bits: 0, undefined: Some(Undefined::new(all_bits(dtype), origin)) };
        let choose = |(&holds, x)| Element::select(holds, dtype, x, skipped);
        Ok(mask.iter().zip(found).map(choose).collect())
    }

    pub fn store_masked(
        &mut self,
        target: &View,
        elements: &[Element],
        mask: &[Element],
    ) -> Outcome {
        let (target, dtype) = (masked(target, mask), self.kernel.array(target.root).dtype);
        self.check(&target, Use::Write)?;
        let new = |at, old| Element::select(mask[at], dtype, element(elements, at), old);
        self.memory.update(self.site, &target, new).map(drop)
    }

    pub fn scatter(
        &mut self,
        thread: &Thread,
        target: Value,
        indices: Value,
        value: Value,
        axis: u32,
    ) -> Outcome {
        // A scatter drops the indices for which a gather would fill.
        let picks = picks(self.kernel, thread, target, indices, axis, OutOfRange::Fill(value))?;
        let (target, elements) = (thread.view(target).pick(&picks), thread.tile(value));
        check_one_value_each(self.kernel, &target, &elements)?;
        self.store(&target, &elements)
    }

    /// Gives the old elements.
    pub fn atomic(
        &mut self,
        thread: &Thread,
        op: AtomicOp,
        [target, value]: [Value; 2],
    ) -> Outcome<Vec<Element>> {
        let (view, operand) = (thread.view(target), thread.tile(value));
        self.check(&view, Use::Update)?;
        match op {
            AtomicOp::Combine(op) => self.memory.combine(self.site, op, &view, &operand),
            AtomicOp::Swap => self.memory.update(self.site, &view, |at, _| element(&operand, at)),
            AtomicOp::CompareSwap(expected) => {
                let (dtype, expected) = (self.kernel.array(target).dtype, thread.tile(expected));
                self.memory.update(self.site, &view, |at, old| {
                    let both = [old, element(&expected, at)];
                    let same = u64::from(both[0].bits == both[1].bits);
                    let swaps = Element::computed(same, DType::Bool, self.site.inst, &both);
                    Element::select(swaps, dtype, element(&operand, at), old)
                })
            }
        }
    }

    /// Whether the semaphore holds enough.
    pub fn wait_signal(&mut self, semaphore: &View, amount: i64, keep: bool) -> Outcome<bool> {
        let unfinished =
            self.in_flight.check_hazards(self.memory.aliases(), semaphore, Use::Update);
        unfinished.map_err(|error| self.site.locate(self.kernel, error))?;
        let held = self.memory.read(semaphore, self.site);
        self.memory.origins().check_defined(self.kernel, &held, self.site.inst, BRANCH)?;
        let passes = i64::from(held[0].bits as i32) >= amount;
        if passes && !keep {
            self.memory.combine(
                self.site,
                BinaryOp::Sub,
                semaphore,
                &[u64::from(amount as u32).into()],
            )?;
        }
        Ok(passes)
    }

    fn check(&mut self, view: &View, wanted: Use) -> Outcome {
        self.memory.note(self.site, view, wanted);
        self.in_flight.check_use(self.memory, self.site.actor, view, wanted)
    }
}

/// The elements for which the mask holds, or may hold.
fn masked(view: &View, mask: &[Element]) -> View {
    let pick = |(at, holds): (usize, &Element)| {
        (holds.bits == 1 || holds.undefined.is_some()).then_some(at)
    };
    view.pick(&mask.iter().enumerate().map(pick).collect::<Vec<_>>())
}
