//! That each view has strides, and what may be done with it.

use super::uniform::varying_part;
use crate::analysis::{DeclaredLayouts, View};
use crate::limits;
use crate::{Definition, Inst, Kernel, Op, Space, Type, Value};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, Error, Result, codes};

/// Every reference and barrier that is not a whole root.
pub(crate) struct Views<'a> {
    kernel: &'a Kernel,
    known: FxHashMap<Value, View>,
}

impl<'a> Views<'a> {
    pub fn check(kernel: &'a Kernel) -> Result<(Views<'a>, DeclaredLayouts)> {
        let mut views = Views { kernel, known: FxHashMap::default() };
        let check = |inst| Some(views.add(inst).err()?.at(kernel.span_of(inst).clone()));
        Error::if_any(kernel.walk().filter_map(check).take(limits::ERRORS).collect())?;
        let declared = DeclaredLayouts::of(kernel, |value| views.of(value))?;
        Ok((views, declared))
    }

    pub fn of_verified(kernel: &'a Kernel) -> Views<'a> {
        let mut views = Views { kernel, known: FxHashMap::default() };
        kernel.walk().for_each(|inst| views.add(inst).expect("the verifier has checked it"));
        views
    }

    pub fn of(&self, value: Value) -> View {
        self.known.get(&value).cloned().unwrap_or_else(|| View::whole(self.kernel, value))
    }

    fn add(&mut self, inst: Inst) -> Result<(), Diagnostic> {
        let (kernel, op) = (self.kernel, self.kernel.op(inst));
        if let Op::Peer { source, .. } = *op
            && matches!(kernel.defining_op(self.of(source).root), Some(Op::Window { .. }))
        {
            return Err(Diagnostic::error(
                codes::UNSUPPORTED_VIEW,
                "another block's window may not have been filled yet",
            )
            .with_help("copy into `smem`, and order the blocks with a barrier"));
        }
        if let Some(source) = op.viewed() {
            self.known
                .insert(kernel.result(inst), self.of(source).then(kernel, op)?.within_limit()?);
            return Ok(());
        }
        if let Op::Custom { arguments, body, .. } = op {
            for (argument, &param) in arguments.iter().zip(kernel.region_params(*body)) {
                if !matches!(kernel.ty(param), Type::Tile(_)) {
                    self.known.insert(param, self.of(argument.value));
                }
            }
        }
        let is_plain_copy = matches!(
            op,
            Op::CopyIn { rows: None, sharing: None, .. }
                | Op::CopyOut { rows: None, .. }
                | Op::Prefetch { .. }
        ) || matches!(op, Op::CopyIn { rows: None, sharing: Some(sharing), .. } if sharing.partition.is_none());
        let is_swizzled_parameter = |value: Value| {
            kernel.ty(value).space() == Some(Space::Global)
                && self.known.get(&value).is_some_and(|view| view.swizzle.is_some())
        };
        if !is_plain_copy && op.operands().into_iter().any(is_swizzled_parameter) {
            let message = format!("this `{}` can't take a swizzled view of a parameter", op.name());
            return Err(Diagnostic::error(codes::UNSUPPORTED_VIEW, message)
                .with_help("swizzle the view of shared memory instead"));
        }
        match *op {
            Op::Window { source } => self.check_window(source),
            Op::Mma { accumulator, a, .. }
                if kernel.ty(a).space() == Some(Space::Tensor)
                    && self.of(a).root == self.of(accumulator).root =>
            {
                Err(Diagnostic::error(
                    codes::UNSUPPORTED_VIEW,
                    "the left operand of `mma` is in the same array as its accumulator",
                )
                .with_help("give each a `tmem` of its own"))
            }
            _ => Ok(()),
        }
    }

    fn check_window(&self, source: Value) -> Result<(), Diagnostic> {
        let kernel = self.kernel;
        // A window is outside every region, so all that it is made of are results.
        let varying = varying_part(kernel, vec![source]).map(|part| kernel.definition(part));
        let Some(Definition::Result(inst)) = varying else { return Ok(()) };
        let message = format!("where a window lies depends on `{}`", kernel.op(inst).name());
        Err(Diagnostic::error(codes::UNSUPPORTED_VIEW, message)
            .with_label(kernel.span_of(inst).clone(), "all the block's threads must agree on it")
            .with_help(
                "compute it from `block_index`, `step_index`, constants and loads of inputs, or use `copy_async` or `dma`",
            ))
    }
}
