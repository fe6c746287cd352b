//! Gives each array in shared memory its declared layout, and one shape that all its views agree on.

use crate::Target;
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{DeclaredLayouts, View, root_of};
use smalti_ir::passes::rewrite;
use smalti_ir::{Kernel, Op, Shape, Space, Step, Value, limits};

pub(super) fn record_layouts(kernel: &mut Kernel, declared: &DeclaredLayouts) {
    for inst in kernel.walk().collect::<Vec<_>>() {
        let steps = kernel.results(inst).first().and_then(|&root| declared.steps(root));
        if let (Some(steps), Op::Smem { layout, .. } | Op::Alias { layout, .. }) =
            (steps, kernel.op_mut(inst))
        {
            *layout = Some(steps.to_vec());
        }
    }
}

/// Where a view joins axes of an array, makes the array with them joined. Its other views split them
/// again, which strides can always do.
pub(super) fn join_axes(kernel: &mut Kernel, target: Target) -> Result<(), Diagnostic> {
    let mut shapes: FxHashMap<Value, Shape> = FxHashMap::default();
    for inst in kernel.walk().filter(|&inst| matches!(kernel.op(inst), Op::ReshapeView { .. })) {
        let View { root, shape, .. } = View::of(kernel, kernel.result(inst));
        if kernel.ty(root).space() == Some(Space::Shared) && shape[..] != *kernel.ty(root).shape() {
            check_size(kernel, root, target)?;
            let common = shapes.entry(root).or_insert_with(|| shape.clone());
            *common = common_shape(common, &shape);
        }
    }
    if shapes.is_empty() {
        return Ok(());
    }
    rewrite(kernel, |e, inst| {
        if let Op::Alias { source, .. } = *e.kernel.op(inst) {
            let allocation = root_of(e.kernel, source);
            e.kernel.op_mut(inst).map_operands(|_| allocation);
        }
        let joined = shapes.get(e.kernel.results(inst).first()?)?;
        let mut op = e.kernel.op(inst).clone();
        let (Op::Smem { array, layout } | Op::Alias { array, layout, .. }) = &mut op else {
            return None;
        };
        let shape = std::mem::replace(&mut array.shape, joined.clone());
        layout.iter_mut().for_each(|steps| steps.insert(0, Step::Reshape(shape.clone())));
        let source = e.value(op);
        Some(vec![e.value(Op::ReshapeView { source, shape })])
    });
    for inst in kernel.walk().filter(|&inst| kernel.op(inst).viewed().is_some()) {
        View::try_of(kernel, kernel.result(inst)).map_err(|error| {
            error
                .at(kernel.span_of(inst).clone())
                .with_note("another view joins the array's rows into one axis")
        })?;
    }
    Ok(())
}

/// That all its axes could be joined into one. The allocator checks every smaller size.
fn check_size(kernel: &Kernel, root: Value, target: Target) -> Result<(), Diagnostic> {
    let (array, limit) = (kernel.array(root), target.features().shared_bytes);
    if array.elements() <= limits::DIMENSION.into() {
        return Ok(());
    }
    let message =
        format!("{array} needs {} bytes of shared memory, but {target} has {limit}", array.bytes());
    Err(Diagnostic::error(codes::TOO_MUCH_SHARED_MEMORY, message)
        .at(kernel.defining_span(root).expect("an allocation").clone())
        .with_help("keep the array in a parameter, and copy a tile of it at a time"))
}

/// The shape with only those boundaries between axes that both have.
fn common_shape(first: &[u32], second: &[u32]) -> Shape {
    let strides = |shape: &[u32]| -> Vec<u64> {
        (0..=shape.len())
            .map(|axis| shape[axis..].iter().fold(1u64, |n, &size| n.saturating_mul(size.into())))
            .collect()
    };
    let (mut shared, others) = (strides(first), strides(second));
    shared.retain(|stride| others.contains(stride));
    shared.dedup();
    shared.windows(2).map(|pair| (pair[0] / pair[1]) as u32).collect()
}
