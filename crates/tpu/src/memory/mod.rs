//! Memory, as a TPU has it.
//!
//! A core loads and stores only in its own memory, in boxes that start where its tiles do.
//! Afterwards a parameter is reached only by windows, DMAs and scalar loads. Every window and
//! allocation has at least two axes, and every access is to one slice of one.

mod access;
mod buffer;
mod direct;
mod dma;
mod dma_end;
mod fresh;
mod outputs;
mod place;
mod window;

pub(crate) use dma::one_semaphore;
pub(crate) use place::{Place, Side, plain_axes, start_of};

use crate::Target;
use crate::origin::parameter_of;
use crate::target::padded_bytes;
use buffer::{Buffer, stored};
use direct::Direct;
use rustc_hash::{FxHashMap, FxHashSet};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Facts, root_of};
use smalti_ir::passes::{Emitter, rewrite};
use smalti_ir::{Access, Array, Fallback, Inst, Kernel, Op, Space, Value};

pub(crate) type Checked<T = ()> = Result<T, Diagnostic>;

/// The most that one array takes of scalar memory, unless a window's position needs it there.
const MOST_SCALAR_BYTES: u64 = 128 << 10;

/// Gives the parameter that each new input is the first state of.
pub(crate) fn legalize(
    kernel: &mut Kernel,
    target: Target,
    fallbacks: &mut Vec<Fallback>,
) -> Checked<Vec<usize>> {
    let facts = Facts::of(kernel);
    window::check(kernel, &facts)?;
    let by_rows = dma::check(kernel, &facts)?;
    outputs::check(kernel)?;
    let direct = Direct::plan(kernel, &facts)?;
    let scalars = scalar_roots(kernel);
    let mut pass = Pass {
        target,
        facts,
        by_rows,
        copied: dma::roots(kernel),
        scalars,
        fallbacks,
        buffers: Vec::new(),
        of_root: FxHashMap::default(),
        of_access: FxHashMap::default(),
    };

    let (region, span) = (kernel.body(), kernel.span.clone());
    let body = std::mem::take(kernel.insts_mut(region));
    direct.open_windows(&mut pass, &mut Emitter { kernel, region, span });
    let prologue = std::mem::replace(kernel.insts_mut(region), body);
    let mut outcome = Ok(());
    rewrite(kernel, |e, inst| {
        if outcome.is_err() {
            return None;
        }
        pass.operation(e, inst).map_err(|error| outcome = Err(error.at(e.span.clone()))).ok()?
    });
    outcome?;
    kernel.insts_mut(region).splice(..0, prologue);
    if direct.needs_order {
        outputs::put_blocks_in_order(kernel)?;
    }
    fresh::initialize(kernel, &pass.buffers)
}

struct Pass<'a> {
    target: Target,
    facts: Facts,
    /// The roots that DMAs take single rows of.
    by_rows: FxHashSet<Value>,
    /// The roots that any DMA takes.
    copied: FxHashSet<Value>,
    /// The allocations and windows that go in scalar memory.
    scalars: FxHashSet<Value>,
    fallbacks: &'a mut Vec<Fallback>,
    buffers: Vec<Buffer>,
    of_root: FxHashMap<Value, usize>,
    /// For a load or a store of a parameter, its window, and its place in that.
    of_access: FxHashMap<Inst, (usize, Place)>,
}

impl Pass<'_> {
    /// The diagnostic has no place.
    fn operation(&mut self, e: &mut Emitter, inst: Inst) -> Checked<Option<Vec<Value>>> {
        Ok(Some(match e.kernel.op(inst).clone() {
            Op::Smem { array, .. } => {
                let root = e.kernel.result(inst);
                let by_rows = self.by_rows.contains(&root);
                let shape = stored(&array.shape, 1, by_rows).into();
                let memory = e.value(Op::Smem { array: Array { shape, ..array }, layout: None });
                let buffer = Buffer::new(memory, array.shape.len(), by_rows);
                self.add(e, root, buffer)
            }
            Op::Window { source } => {
                let root = e.kernel.result(inst);
                let buffer = window::reopen(e, &self.facts, source, self.by_rows.contains(&root));
                self.add(e, root, buffer)
            }
            Op::Load { source } => vec![self.load(e, inst, source)?],
            Op::Store { target, value } => {
                self.store(e, inst, target, value, None).map(|()| Vec::new())?
            }
            Op::StoreMasked { target, value, mask } => {
                self.store(e, inst, target, value, Some(mask)).map(|()| Vec::new())?
            }
            Op::Dma { .. } | Op::WaitDma { .. } => self.dma(e, inst).map(|()| Vec::new())?,
            mut op @ (Op::Signal { semaphore, .. }
            | Op::WaitSignal { semaphore, .. }
            | Op::ReadSemaphore { semaphore }) => {
                let one = dma::one_semaphore(e, semaphore)?;
                op.map_operands(|operand| if operand == semaphore { one } else { operand });
                *e.kernel.op_mut(inst) = op;
                return Ok(None);
            }
            _ => return Ok(None),
        }))
    }

    /// The old root stays as a name for its views, which nothing will use.
    fn add(&mut self, e: &mut Emitter, root: Value, buffer: Buffer) -> Vec<Value> {
        if let Some(name) = e.kernel.name_of(root).map(str::to_owned) {
            e.kernel.set_name(buffer.memory, &name);
        }
        self.of_root.insert(root, self.buffers.len());
        self.buffers.push(Buffer { is_scalar: self.scalars.contains(&root), ..buffer });
        vec![root]
    }
}

/// The small arrays of words that are only loaded and stored one scalar at a time.
fn scalar_roots(kernel: &Kernel) -> FxHashSet<Value> {
    let mut roots = FxHashMap::default();
    for (view, _) in kernel.walk().filter_map(|inst| kernel.op(inst).accessed()) {
        *roots.entry(root_of(kernel, view)).or_insert(true) &= kernel.ty(view).shape().is_empty();
    }
    let suits = |root: Value| {
        let starts_full = matches!(kernel.defining_op(root), Some(&Op::Window { source })
            if matches!(access_of(kernel, source), Access::InOut | Access::Zeroed));
        let array = kernel.array(root);
        array.dtype.bits() == 32 && padded_bytes(array) <= MOST_SCALAR_BYTES && !starts_full
    };
    roots
        .into_iter()
        .filter(|&(root, is_scalar)| is_scalar && suits(root))
        .map(|(root, _)| root)
        .collect()
}

fn access_of(kernel: &Kernel, view: Value) -> Access {
    kernel.params()[parameter_of(kernel, view)].access
}

fn is_global(kernel: &Kernel, view: Value) -> bool {
    kernel.ty(view).space() == Some(Space::Global)
}

pub(crate) fn unsupported(message: impl Into<String>, help: &str) -> Diagnostic {
    Diagnostic::error(codes::TPU_UNSUPPORTED_ACCESS, message).with_help(help)
}
