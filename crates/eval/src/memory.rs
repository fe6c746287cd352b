//! The bytes of parameters, shared memory and accumulators, and which of them have been written.

use crate::view::View;
use crate::{Options, describe};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::{Access, Definition, Kernel, Op, Param, Space, Value};
use smalti_tensor::number::read_raw;
use std::collections::BTreeMap;

pub(crate) struct Memory<'a, 'b> {
    kernel: &'a Kernel,
    buffers: &'a mut [&'b mut [u8]],
    /// The current block's allocations, by root and owner.
    allocations: BTreeMap<(Value, Option<u32>), Vec<u8>>,
    /// For what starts empty, the [`View::life`] in which each element was last written, or 0.
    written: BTreeMap<Value, Vec<u32>>,
}

impl<'a, 'b> Memory<'a, 'b> {
    pub fn new(
        kernel: &'a Kernel,
        buffers: &'a mut [&'b mut [u8]],
        options: &Options,
    ) -> Result<Self, Diagnostic> {
        check_shared_bytes(kernel, options.max_shared_bytes)?;
        let outputs = kernel.params().iter().filter(|param| param.access == Access::Out);
        let written = outputs.map(|p| (p.value, vec![0; p.array.elements() as usize])).collect();
        Ok(Memory { kernel, buffers, allocations: BTreeMap::new(), written })
    }

    /// Makes the root of `view`, unless the block has it already.
    pub fn allocate(&mut self, view: &View) {
        let array = self.kernel.array(view.root);
        let zeros = || vec![0; array.bytes() as usize];
        self.allocations.entry((view.root, view.owner)).or_insert_with(zeros);
        if self.kernel.ty(view.root).space() == Some(Space::Shared) {
            self.written.entry(view.root).or_insert_with(|| vec![0; array.elements() as usize]);
        }
    }

    pub fn free(&mut self, root: Value, owner: Option<u32>) {
        self.allocations.remove(&(root, owner));
        self.written.remove(&root);
    }

    pub fn free_all(&mut self) {
        while let Some(&(root, owner)) = self.allocations.keys().next() {
            self.free(root, owner);
        }
    }

    /// The diagnostic has no main place: the caller knows it.
    pub fn read(&mut self, view: &View) -> Result<Vec<u64>, Diagnostic> {
        let (positions, width) = (view.positions(), self.kernel.array(view.root).dtype.bytes());
        let (bytes, written) = self.storage(view);
        if let Some(written) = written
            && let Some(&unwritten) =
                positions.iter().flatten().find(|&&at| written[at] < view.life)
        {
            return Err(self.uninitialized(view, unwritten));
        }
        let element = |at: usize| read_raw(&bytes[at * width..][..width]);
        Ok(positions.into_iter().map(|at| at.map_or(0, element)).collect())
    }

    /// One element stands for all.
    pub fn write(&mut self, view: &View, elements: &[u64]) {
        let width = self.kernel.array(view.root).dtype.bytes();
        let (bytes, mut written) = self.storage(view);
        for (at, element) in view.positions().into_iter().zip(elements.iter().cycle()) {
            let Some(at) = at else { continue };
            bytes[at * width..][..width].copy_from_slice(&element.to_le_bytes()[..width]);
            if let Some(written) = &mut written {
                written[at] = view.life;
            }
        }
    }

    /// A warning for each output that still has elements which nothing wrote.
    pub fn unwritten_outputs(&self) -> Vec<Diagnostic> {
        let warning = |param: &Param| {
            let written = self.written.get(&param.value)?;
            let first = written.iter().position(|&life| life == 0)?;
            let (count, total) = (written.iter().filter(|&&life| life == 0).count(), written.len());
            let message =
                format!("{count} of the {total} elements of `{}` are never written", param.name);
            let first = View::whole(param.value, &param.array.shape, true).coordinates(first);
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

    fn storage(&mut self, view: &View) -> (&mut [u8], Option<&mut Vec<u32>>) {
        let bytes: &mut [u8] = match self.kernel.definition(view.root) {
            Definition::Param(index) => self.buffers[index],
            _ => self.allocations.get_mut(&(view.root, view.owner)).expect("views follow roots"),
        };
        (bytes, self.written.get_mut(&view.root))
    }

    fn uninitialized(&self, view: &View, position: usize) -> Diagnostic {
        let (element, root) = (view.coordinates(position), describe(self.kernel, view.root));
        let message = format!("element {element:?} of {root} is read, but nothing has written it");
        let help = match self.kernel.definition(view.root) {
            Definition::Param(_) => "write it first, or declare the parameter `inout`",
            _ => {
                "write it first, and if another thread does so, `wait` for that thread to `arrive`"
            }
        };
        let made = self.kernel.defining_span(view.root).cloned();
        made.into_iter()
            .fold(Diagnostic::error(codes::EVAL_UNINITIALIZED, message), |error, span| {
                error.with_label(span, "it holds nothing here")
            })
            .with_help(help)
    }
}

fn check_shared_bytes(kernel: &Kernel, limit: u64) -> Result<(), Diagnostic> {
    let mut total = 0u64;
    for inst in kernel.walk() {
        let Op::Smem { array } = kernel.op(inst) else { continue };
        total = total.saturating_add(array.bytes());
        if total > limit {
            let message = format!("a block declares more than {limit} bytes of shared memory");
            return Err(Diagnostic::error(codes::EVAL_LIMIT, message)
                .at(kernel.span_of(inst).clone())
                .with_help("keep only a few tiles in shared memory at a time"));
        }
    }
    Ok(())
}
