use crate::{Index, Kernel, Op, Shape, Value};
use smallvec::SmallVec;

/// The parameter, allocation or barrier row that `view` is part of.
pub fn root_of(kernel: &Kernel, mut view: Value) -> Value {
    while let Some(Op::Slice { source, .. } | Op::Transpose { source, .. }) =
        kernel.defining_op(view)
    {
        view = *source;
    }
    view
}

/// A view, as a box within its root.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct View {
    pub root: Value,
    /// For each axis of the root, where the box starts. `None` is 0.
    pub origin: SmallVec<[Option<Value>; 4]>,
    /// For each axis of the root, the size of the box.
    pub extent: Shape,
    /// For each axis of the view, the root's axis.
    pub axes: SmallVec<[usize; 4]>,
}

impl View {
    /// Describes a view in a [simplified](crate::passes::simplify) kernel, where it is at most a
    /// transpose of a slice of its root.
    pub fn of(kernel: &Kernel, view: Value) -> View {
        match kernel.defining_op(view) {
            Some(Op::Transpose { source, permutation }) => {
                let inner = View::of(kernel, *source);
                let axes = permutation.iter().map(|&axis| inner.axes[axis as usize]).collect();
                View { axes, ..inner }
            }
            Some(Op::Slice { source, indices }) => {
                assert_eq!(root_of(kernel, *source), *source, "views are folded by `simplify`");
                let is_kept = |axis: &usize| matches!(indices[*axis], Index::Range { .. });
                View {
                    root: *source,
                    origin: indices.iter().map(|index| Some(index.start())).collect(),
                    extent: indices.iter().map(|index| index.size()).collect(),
                    axes: (0..indices.len()).filter(is_kept).collect(),
                }
            }
            _ => {
                let shape = kernel.ty(view).shape();
                View {
                    root: view,
                    origin: shape.iter().map(|_| None).collect(),
                    extent: shape.into(),
                    axes: (0..shape.len()).collect(),
                }
            }
        }
    }

    /// What is known of where the box starts along one of the root's axes.
    pub fn start(&self, kernel: &Kernel, facts: &super::Facts, axis: usize) -> super::Fact {
        self.origin[axis].map_or(super::Fact::exactly(0), |start| facts.get(kernel, start))
    }
}
