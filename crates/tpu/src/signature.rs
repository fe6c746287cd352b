//! The arguments of a legal kernel's function, and the memory that they take.

use crate::Target;
use crate::origin::{array_of, ingredients, parameter_of};
use crate::target::{padded_bytes, sparse_tile};
use rustc_hash::FxHashSet;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{View, root_of};
use smalti_ir::{Access, Array, CoreKind, IndexedDma, Inst, Kernel, Op, Space, Value};
use smalti_tensor::DType;

/// An operand or a result of the call.
#[derive(Clone, PartialEq, Debug)]
pub struct Buffer {
    /// The position of the parameter whose bytes it is.
    pub param: usize,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Where XLA must keep it, since a DMA or a signal may outlast the call.
    pub pinned: Option<Pinned>,
}

/// A memory that XLA is told to keep an array in.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Pinned {
    /// The device's main memory.
    Hbm,
    /// Where semaphores are.
    Semaphores,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Memory {
    /// HBM, or wherever XLA has put an array.
    Any,
    /// The same, for a SparseCore.
    Hbm,
    Vector,
    /// What a SparseCore's subcores share.
    Core,
    Scalar,
    Semaphore,
    RegularSemaphore,
}

pub(crate) struct Argument {
    /// The window, allocation or parameter that it is.
    pub root: Value,
    pub memory: Memory,
    pub array: Array,
    /// For a window, the view of a parameter.
    pub source: Option<Value>,
    /// What the call passes or gets, unless it is scratch.
    pub buffer: Option<Buffer>,
}

/// In the order that Mosaic takes them, after the position in the grid.
#[derive(Default)]
pub(crate) struct Signature {
    /// The sizes that the grid is given at run time. The call takes them, and the function doesn't.
    sizes: Vec<Buffer>,
    /// Inputs that are in scalar memory before the first step.
    pub prefetched: Vec<Argument>,
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub scratch: Vec<Argument>,
}

impl Signature {
    pub fn of(kernel: &Kernel, originals: &[usize]) -> Result<Signature, Diagnostic> {
        let own = kernel.params().len() - originals.len();
        let in_hbm = if kernel.is_sparse() { Memory::Hbm } else { Memory::Any };
        let passes_semaphores =
            kernel.walk().any(|inst| matches!(kernel.op(inst), Op::PassedSemaphores { .. }));
        let passed = |view: Value, root: Value, memory: Memory| {
            let (param, shape) = (parameter_of(kernel, view), View::of(kernel, view).shape);
            let param = param.checked_sub(own).map_or(param, |extra| originals[extra]);
            let dtype = kernel.array(view).dtype;
            let buffer = Buffer {
                param,
                dtype: carrier(dtype),
                shape: shape.iter().map(|&size| size as usize).collect(),
                pinned: match memory {
                    Memory::Semaphore | Memory::RegularSemaphore => Some(Pinned::Semaphores),
                    _ => (passes_semaphores && memory == in_hbm).then_some(Pinned::Hbm),
                },
            };
            let source = (root != root_of(kernel, view)).then_some(view);
            let array = source.map_or(Array { dtype, shape }, |view| kernel.array(view).clone());
            Argument { root, memory, array, source, buffer: Some(buffer) }
        };
        let accessed = kernel.walk().filter_map(|inst| kernel.op(inst).accessed());
        let scalars: FxHashSet<_> = accessed
            .filter(|&(view, _)| kernel.ty(view).shape().is_empty())
            .map(|(view, _)| root_of(kernel, view))
            .collect();
        let used: FxHashSet<_> =
            kernel.walk().flat_map(|inst| kernel.op(inst).operands()).collect();
        let is_scalar =
            |root| scalars.contains(&root) || kernel.core_kind == CoreKind::ScalarSubcore;
        let memory_of = |root| if is_scalar(root) { Memory::Scalar } else { Memory::Vector };
        let access_of = |view| kernel.params()[parameter_of(kernel, view)].access;

        let size = |&size: &Value| passed(size, size, Memory::Scalar).buffer;
        let sizes = kernel.run_time_sizes.values().filter_map(size).collect();
        let mut signature = Signature { sizes, ..Signature::default() };
        let Signature { prefetched, inputs, outputs, scratch, .. } = &mut signature;
        let add = |list: &mut Vec<Argument>, new: Argument| {
            if !list.iter().any(|old| (old.root, &old.array) == (new.root, &new.array)) {
                list.push(new);
            }
        };
        for inst in kernel.walk() {
            let is_global = |view: &Value| kernel.ty(*view).space() == Some(Space::Global);
            match *kernel.op(inst) {
                Op::Load { source } if is_global(&source) => {
                    add(prefetched, passed(source, root_of(kernel, source), Memory::Scalar))
                }
                Op::Window { source } => {
                    check_position(kernel, source).map_err(|error| {
                        error.with_label(kernel.span_of(inst).clone(), "for this window")
                    })?;
                    let (root, is_input) = (kernel.result(inst), access_of(source) == Access::In);
                    let argument = passed(source, root, memory_of(root));
                    match is_input {
                        true if used.contains(&root) => inputs.push(argument),
                        true => {}
                        false => outputs.push(argument),
                    }
                }
                Op::PassedSemaphores { source, counts_bytes } => {
                    let memory =
                        if counts_bytes { Memory::Semaphore } else { Memory::RegularSemaphore };
                    let is_input = access_of(source) == Access::In;
                    let list = if is_input { &mut *inputs } else { &mut *outputs };
                    list.push(Argument {
                        root: kernel.result(inst),
                        ..passed(source, source, memory)
                    });
                }
                Op::Dma { source, target, .. }
                | Op::WaitDma { source, target, .. }
                | Op::IndexedDma(IndexedDma { source, target, .. })
                | Op::WaitIndexedDma(IndexedDma { source, target, .. }) => {
                    for view in [source, target].into_iter().filter(is_global) {
                        let list = if access_of(view) == Access::In {
                            &mut *inputs
                        } else {
                            &mut *outputs
                        };
                        let argument =
                            passed(array_of(kernel, view), root_of(kernel, view), in_hbm);
                        if passes_semaphores {
                            check_in_place(kernel, &argument, inst)?;
                        }
                        add(list, argument);
                    }
                }
                ref op @ (Op::Smem { .. }
                | Op::CoreSmem { .. }
                | Op::DmaSemaphores { .. }
                | Op::Semaphores { .. }) => {
                    let root = kernel.result(inst);
                    let memory = match op {
                        Op::Smem { .. } => memory_of(root),
                        Op::CoreSmem { .. } => Memory::Core,
                        Op::DmaSemaphores { .. } => Memory::Semaphore,
                        _ => Memory::RegularSemaphore,
                    };
                    scratch.push(Argument {
                        root,
                        memory,
                        array: kernel.array(root).clone(),
                        source: None,
                        buffer: None,
                    });
                }
                _ => {}
            }
        }

        let param_of = |argument: &Argument| argument.buffer.as_ref().map(|buffer| buffer.param);
        for (index, param) in
            kernel.params().iter().enumerate().filter(|(_, param)| param.access != Access::In)
        {
            let output = outputs.iter().find(|output| param_of(output) == Some(index));
            let untouched = || {
                let mut argument = passed(param.value, param.value, in_hbm);
                if argument.array.shape.is_empty() {
                    argument.array.shape.push(1);
                    argument.buffer.iter_mut().for_each(|buffer| buffer.shape.push(1));
                }
                argument
            };
            // One that is updated in place needs an operand to share its memory with.
            if param.access != Access::Out && !originals.contains(&index) {
                let twin = |output: &Argument| Argument {
                    array: output.array.clone(),
                    buffer: output.buffer.clone(),
                    ..*output
                };
                inputs.push(output.map_or_else(untouched, twin));
            }
            if output.is_none() {
                outputs.push(untouched());
            }
        }
        [prefetched, inputs, outputs].into_iter().for_each(|list| list.sort_by_key(param_of));
        Ok(signature)
    }

    pub fn arguments(&self) -> impl Iterator<Item = &Argument> {
        [&self.prefetched, &self.inputs, &self.outputs, &self.scratch].into_iter().flatten()
    }

    /// The call's operands and results.
    pub fn buffers(&self) -> (Vec<Buffer>, Vec<Buffer>) {
        let buffer = |argument: &Argument| argument.buffer.clone();
        let arrays = self.prefetched.iter().chain(&self.inputs).filter_map(buffer);
        (
            self.sizes.iter().cloned().chain(arrays).collect(),
            self.outputs.iter().filter_map(buffer).collect(),
        )
    }

    /// Gives the bytes of vector memory.
    pub fn check_memory(&self, kernel: &Kernel, target: Target) -> Result<u64, Diagnostic> {
        let features = target.features();
        self.check(kernel, target, Memory::Scalar, features.smem_bytes)?;
        let Some(sparse) = features.sparse_core.filter(|_| kernel.is_sparse()) else {
            return self.check(kernel, target, Memory::Vector, features.vmem_bytes);
        };
        self.check(kernel, target, Memory::Core, sparse.vmem_bytes * u64::from(sparse.subcores))?;
        self.check(kernel, target, Memory::Vector, sparse.vmem_bytes)
    }

    fn check(
        &self,
        kernel: &Kernel,
        target: Target,
        memory: Memory,
        limit: u64,
    ) -> Result<u64, Diagnostic> {
        let mut users: Vec<_> = self
            .arguments()
            .filter(|argument| argument.memory == memory)
            .map(|it| (it.bytes(kernel), it))
            .collect();
        let total = users.iter().fold(0, |total: u64, (bytes, _)| total.saturating_add(*bytes));
        if total <= limit {
            return Ok(total);
        }
        let (name, help) = match memory {
            Memory::Scalar => ("scalar", "pass fewer scalars, or load them as tiles"),
            Memory::Core => ("a SparseCore's shared", "keep less of it there at a time"),
            _ if kernel.is_sparse() => ("a subcore's vector", "take less at a time, in a loop"),
            _ => (
                "vector",
                "take less at a time, through a `window` or by `dma`: a plain load or store holds \
                 all of each axis along which it doesn't move from block to block",
            ),
        };
        let message = format!(
            "the kernel needs {} KiB of {name} memory, but {target} has {}",
            total.div_ceil(1024),
            limit / 1024
        );
        users.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let label = |error: Diagnostic, &(bytes, argument): &(u64, &Argument)| {
            let copies = if argument.moves() { "two buffers of " } else { "" };
            let span = kernel.defining_span(argument.root).unwrap_or(&kernel.span).clone();
            error.with_label(
                span,
                format!("{} KiB, for {copies}{}", bytes.div_ceil(1024), argument.array),
            )
        };
        Err(users
            .iter()
            .take(3)
            .fold(Diagnostic::error(codes::TPU_OUT_OF_MEMORY, message), label)
            .with_note(match kernel.is_sparse() {
                true => "the last axis is padded to whole tiles of 8 words",
                false => "the last two axes are padded to whole tiles of up to 8 × 128 words",
            })
            .with_help(help))
    }
}

impl Argument {
    /// Whether it is a window of less than all of its array, so that the next is fetched beside it.
    pub fn moves(&self) -> bool {
        let is_whole = |buffer: &Buffer| {
            self.array.shape.iter().map(|&size| size as usize).eq(buffer.shape.iter().copied())
        };
        self.source.is_some() && !self.buffer.as_ref().is_some_and(is_whole)
    }

    fn bytes(&self, kernel: &Kernel) -> u64 {
        if kernel.is_sparse() {
            let mut padded = self.array.clone();
            if let Some(last) = padded.shape.last_mut() {
                *last = last.next_multiple_of(sparse_tile(padded.dtype));
            }
            return padded.bytes();
        }
        padded_bytes(&self.array).saturating_mul(1 + u64::from(self.moves()))
    }
}

/// The type that Mosaic holds these elements in. It has no `f16`, and no memory of bools.
pub(crate) fn carrier(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::F8E4M3 | DType::F8E5M2 => DType::I8,
        DType::F16 => DType::I16,
        _ => dtype,
    }
}

/// XLA may copy an array to give it another shape or type, and a DMA that is under way wouldn't follow.
fn check_in_place(kernel: &Kernel, argument: &Argument, dma: Inst) -> Result<(), Diagnostic> {
    let own = kernel.array(argument.root);
    if argument.array == *own && carrier(own.dtype) == own.dtype {
        return Ok(());
    }
    let message = format!("a DMA that may outlast its kernel takes {own}, which XLA would copy");
    Err(Diagnostic::error(codes::TPU_UNSUPPORTED_ACCESS, message)
        .at(kernel.span_of(dma).clone())
        .with_help(
            "take whole tiles of a matrix of integers, f32 or bf16, or wait in the same kernel",
        ))
}

/// The scalar core computes where a window lies, ahead of the kernel.
fn check_position(kernel: &Kernel, source: Value) -> Result<(), Diagnostic> {
    let needs_vectors = |&inst: &Inst| {
        let ty = kernel.ty(kernel.result(inst));
        ty.space().is_none()
            && (!ty.is_scalar() || crate::build::is_narrow(kernel.array(kernel.result(inst)).dtype))
    };
    let Some(inst) = ingredients(kernel, vec![source]).into_iter().find(needs_vectors) else {
        return Ok(());
    };
    Err(Diagnostic::error(
        codes::TPU_UNSUPPORTED_ACCESS,
        "where a window lies depends on more than plain arithmetic on 32-bit scalars",
    )
    .at(kernel.span_of(inst).clone())
    .with_help("compute the positions beforehand, and load them from an input of i32"))
}
