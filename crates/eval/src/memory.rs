//! The bytes of parameters and allocations, and which of them have been written.

use crate::aliases::Aliases;
use crate::describe;
use crate::grid::BlockId;
use crate::view::{View, coordinates};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Access, Definition, Kernel, Param, Value, Verified};
use smalti_tensor::number::{read_element, write_element};
use std::collections::BTreeMap;

pub(crate) struct Memory<'a, 'b> {
    kernel: &'a Kernel,
    buffers: &'a mut [&'b mut [u8]],
    /// For each `out` parameter, its [`Storage::written`].
    outputs: BTreeMap<Value, Vec<u32>>,
    /// Each is made when it is first used.
    allocations: BTreeMap<(BlockId, Holder), Storage>,
    /// For an allocation that has aliases, the arrays that it has been written through, latest last.
    writers: BTreeMap<(BlockId, Value), Vec<Value>>,
    pub aliases: Aliases,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    /// One array, in row-major order.
    Array(Value),
    /// One thread's accumulator.
    Accumulator(Value, u32),
    /// The bytes of an allocation with aliases, as all its arrays that declare layouts see them.
    Declared(Value),
}

struct Storage {
    bytes: Vec<u8>,
    /// The life in which each element was last written, or 0. For [`Holder::Declared`], whose arrays
    /// have elements of different sizes, it is for each half of a byte.
    written: Vec<u32>,
}

/// Where an array's elements are kept.
struct Place<'m> {
    bytes: &'m mut [u8],
    /// `None` if it holds something from the start.
    written: Option<&'m mut [u32]>,
    /// Which element of `bytes` each of the array's is, unless they are in order.
    slots: Option<&'m [usize]>,
    /// How many entries of `written` an element has.
    marks: usize,
}

impl Place<'_> {
    fn slot(&self, position: usize) -> usize {
        self.slots.map_or(position, |slots| slots[position])
    }
}

impl<'a, 'b> Memory<'a, 'b> {
    pub fn new(kernel: &'a Verified, buffers: &'a mut [&'b mut [u8]]) -> Self {
        let outputs = kernel.params().iter().filter(|param| param.access == Access::Out);
        Memory {
            kernel,
            buffers,
            outputs: outputs.map(|p| (p.value, vec![0; p.array.elements() as usize])).collect(),
            allocations: BTreeMap::new(),
            writers: BTreeMap::new(),
            aliases: Aliases::of(kernel),
        }
    }

    pub fn free_accumulator(&mut self, view: &View) {
        self.allocations.remove(&(view.home.block, self.holder(view)));
    }

    pub fn free_block(&mut self, block: BlockId) {
        self.allocations.retain(|key, _| key.0 != block);
        self.writers.retain(|key, _| key.0 != block);
    }

    /// The diagnostic has no main place: the caller knows it.
    pub fn read(&mut self, view: &View) -> Result<Vec<u64>, Diagnostic> {
        let (positions, dtype) = (view.positions(), self.kernel.array(view.root).dtype);
        let place = self.place(view);
        if let Some(written) = &place.written {
            let marks = |at: usize| &written[place.slot(at) * place.marks..][..place.marks];
            let is_unwritten = |&&at: &&usize| marks(at).iter().any(|&life| life < view.home.life);
            if let Some(&unwritten) = positions.iter().flatten().find(is_unwritten) {
                return Err(self.uninitialized(view, unwritten));
            }
        }
        let element = |at: usize| read_element(dtype, place.bytes, place.slot(at));
        Ok(positions.into_iter().map(|at| at.map_or(0, element)).collect())
    }

    /// One element stands for all.
    pub fn write(&mut self, view: &View, elements: &[u64]) {
        self.empty_rivals(view);
        let dtype = self.kernel.array(view.root).dtype;
        let mut place = self.place(view);
        for (at, &element) in view.positions().into_iter().zip(elements.iter().cycle()) {
            let Some(slot) = at.map(|at| place.slot(at)) else { continue };
            write_element(dtype, place.bytes, slot, element);
            if let Some(written) = &mut place.written {
                written[slot * place.marks..][..place.marks].fill(view.home.life);
            }
        }
    }

    /// A warning for each output that still has elements which nothing wrote.
    pub fn unwritten_outputs(&self) -> Vec<Diagnostic> {
        let warning = |param: &Param| {
            let written = self.outputs.get(&param.value)?;
            let first = written.iter().position(|&life| life == 0)?;
            let (count, total) = (written.iter().filter(|&&life| life == 0).count(), written.len());
            let message =
                format!("{count} of the {total} elements of `{}` are never written", param.name);
            let first = coordinates(&param.array.shape, first);
            let warning =
                Diagnostic::warning(codes::EVAL_UNWRITTEN_OUTPUT, message).at(param.span.clone());
            Some(
                warning.with_note(format!("the first is {first:?}")).with_help(
                    "check that the grid and the loops cover it, rounding their counts up",
                ),
            )
        };
        self.kernel.params().iter().filter_map(warning).collect()
    }

    fn holder(&self, view: &View) -> Holder {
        match (view.home.owner, self.aliases.placement(view.root)) {
            (Some(thread), _) => Holder::Accumulator(view.root, thread),
            (_, Some(placed)) if placed.slots.is_some() => Holder::Declared(placed.allocation),
            _ => Holder::Array(view.root),
        }
    }

    fn place(&mut self, view: &View) -> Place<'_> {
        let kernel = self.kernel;
        if let Definition::Param(index) = kernel.definition(view.root) {
            let written = self.outputs.get_mut(&view.root).map(Vec::as_mut_slice);
            return Place { bytes: self.buffers[index], written, slots: None, marks: 1 };
        }
        let holder = self.holder(view);
        let storage = self.allocations.entry((view.home.block, holder)).or_insert_with(|| {
            let (array, marks) = match holder {
                Holder::Array(root) => (kernel.array(root), kernel.array(root).elements()),
                Holder::Accumulator(root, _) => (kernel.array(root), 0),
                Holder::Declared(root) => (kernel.array(root), 2 * kernel.array(root).bytes()),
            };
            Storage { bytes: vec![0; array.bytes() as usize], written: vec![0; marks as usize] }
        });
        let slots = self.aliases.placement(view.root).and_then(|placed| placed.slots.as_deref());
        Place {
            bytes: &mut storage.bytes,
            written: view.home.owner.is_none().then_some(&mut storage.written[..]),
            slots,
            marks: slots.map_or(1, |_| kernel.array(view.root).dtype.bits() as usize / 4),
        }
    }

    /// Leaves nothing in this array's bytes for the arrays that can't see what it holds.
    fn empty_rivals(&mut self, view: &View) {
        let Some(own) = self.aliases.placement(view.root) else { return };
        let block = view.home.block;
        let writers = self.writers.entry((block, own.allocation)).or_default();
        if writers.last() == Some(&view.root) {
            return;
        }
        writers.retain(|&writer| writer != view.root);
        writers.push(view.root);
        for rival in self.aliases.rivals(view.root) {
            self.allocations.remove(&(block, Holder::Array(rival)));
        }
        if own.slots.is_none()
            && let Some(storage) =
                self.allocations.get_mut(&(block, Holder::Declared(own.allocation)))
        {
            storage.written[2 * own.bytes.start..2 * own.bytes.end].fill(0);
        }
    }

    /// The latest array that has been written in this one's bytes, and that it can't see.
    fn latest_rival(&self, view: &View) -> Option<Value> {
        let allocation = self.aliases.placement(view.root)?.allocation;
        let mut writers = self.writers.get(&(view.home.block, allocation))?.iter().copied();
        writers.rfind(|&writer| self.aliases.rivals(view.root).any(|rival| rival == writer))
    }

    fn uninitialized(&self, view: &View, position: usize) -> Diagnostic {
        let kernel = self.kernel;
        let element = coordinates(kernel.ty(view.root).shape(), position);
        let read = format!("element {element:?} of {} is read", describe(kernel, view.root));
        let (message, (array, label), help) = match self.latest_rival(view) {
            Some(rival) => (
                format!(
                    "{read}, but its bytes were last written through {}",
                    describe(kernel, rival)
                ),
                (rival, "this array has some of the same bytes"),
                "write it first, or give both arrays a `layout`, so that each sees the other's bytes",
            ),
            None => (
                format!("{read}, but nothing has written it"),
                (view.root, "it holds nothing here"),
                match kernel.definition(view.root) {
                    Definition::Param(_) => "write it first, or declare the parameter `inout`",
                    _ => {
                        "write it first, and if another thread does so, `wait` for that thread to `arrive`"
                    }
                },
            ),
        };
        let error = Diagnostic::error(codes::EVAL_UNINITIALIZED, message).with_help(help);
        let made = kernel.defining_span(array).cloned();
        made.into_iter().fold(error, |error, span| error.with_label(span, label))
    }
}
