//! The layouts in shared memory that a kernel declares.

use super::View;
use crate::{Form, Inst, Kernel, Op, Space, Step, Value};
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_layout::MemoryLayout;

/// For each array in shared memory whose layout shows, the steps that make it row-major. They come
/// from the array itself, from a custom primitive that takes it, or from a swizzled view of it.
#[derive(Clone, Default, Debug)]
pub struct DeclaredLayouts(FxHashMap<Value, (Vec<Step>, Inst)>);

impl DeclaredLayouts {
    /// `view` describes a reference.
    pub fn of(
        kernel: &Kernel,
        view: impl Fn(Value) -> View,
    ) -> Result<DeclaredLayouts, Diagnostic> {
        let mut layouts = DeclaredLayouts::default();
        for inst in kernel.walk() {
            let added = layouts.add(kernel, inst, &view);
            added.map_err(|error| error.at(kernel.span_of(inst).clone()))?;
        }
        Ok(layouts)
    }

    pub fn steps(&self, root: Value) -> Option<&[Step]> {
        self.0.get(&root).map(|(steps, _)| &steps[..])
    }

    fn add(
        &mut self,
        kernel: &Kernel,
        inst: Inst,
        view: &impl Fn(Value) -> View,
    ) -> Result<(), Diagnostic> {
        match kernel.op(inst) {
            Op::Smem { layout: Some(steps), .. } | Op::Alias { layout: Some(steps), .. } => {
                self.declare(kernel, inst, kernel.result(inst), steps.clone(), None)
            }
            &Op::Swizzle { source, bytes } if kernel.ty(source).space() != Some(Space::Global) => {
                self.declare(kernel, inst, view(source).root, Vec::new(), Some(bytes))
            }
            &Op::CopyIn { source: global, target: shared, .. }
            | &Op::CopyOut { source: shared, target: global, .. } => {
                let Some(bytes) = view(global).swizzle else { return Ok(()) };
                let root = view(shared).swizzled(kernel, bytes)?.root;
                self.declare(kernel, inst, root, Vec::new(), Some(bytes))
            }
            Op::Custom { arguments, .. } => arguments.iter().try_for_each(|argument| {
                let Form::Memory(steps) = &argument.form else { return Ok(()) };
                let (view, rank) = (view(argument.value), kernel.ty(argument.value).shape().len());
                if !view.ends_whole(rank)
                    || view.swizzle.is_some()
                    || view.shape[..] != *kernel.ty(view.root).shape()
                {
                    let message =
                        "a reference with a `layout` is not the whole of its array's last axes";
                    return Err(Diagnostic::error(codes::BAD_LAYOUT, message).with_help(
                        "pass the array, or one stage of it, and slice it in the body",
                    ));
                }
                let leading = &view.shape[..view.shape.len() - rank];
                let steps = steps.iter().map(|step| step.batched(leading)).collect();
                self.declare(kernel, inst, view.root, steps, None)
            }),
            _ => Ok(()),
        }
    }

    /// `viewed` is the span of a swizzle that is only a view of the array.
    fn declare(
        &mut self,
        kernel: &Kernel,
        inst: Inst,
        root: Value,
        steps: Vec<Step>,
        viewed: Option<u32>,
    ) -> Result<(), Diagnostic> {
        let array = kernel.array(root);
        let resolve = |steps: &[Step]| {
            MemoryLayout::declared(&array.shape, array.dtype.bits(), steps).map_err(|cause| {
                Diagnostic::error(
                    codes::BAD_LAYOUT,
                    format!("the layout of {array} is wrong: {cause}"),
                )
                .with_help(
                    "use a layout such as `(tile [8, 64], swizzle 128)`, for 16-bit elements",
                )
            })
        };
        let layout = resolve(&steps)?;
        if let (Some(span), Some(&Op::Alias { offset, .. })) =
            (viewed.or(layout.swizzle_bytes()), kernel.defining_op(root))
            && !offset.is_multiple_of(8 * span)
        {
            let message =
                format!("an alias with a swizzle of {span} bytes starts at byte {offset}");
            return Err(Diagnostic::error(codes::BAD_LAYOUT, message)
                .with_help(format!("start it at a multiple of {}", 8 * span)));
        }
        let (earlier, first) = self.0.entry(root).or_insert((steps, inst));
        if resolve(earlier)? == layout {
            return Ok(());
        }
        let need = if viewed.is_some() {
            "a swizzled view needs it row-major"
        } else {
            "it is given another"
        };
        Err(Diagnostic::error(
            codes::BAD_LAYOUT,
            format!("shared {array} has a layout already, and {need}"),
        )
        .with_label(kernel.span_of(*first).clone(), "this declares its layout")
        .with_help("use one layout for each array, or make an `alias` of it for each"))
    }
}
