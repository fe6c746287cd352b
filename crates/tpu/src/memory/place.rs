//! A view, as a box in its root and a way to rearrange that box.

use super::{Checked, is_global, unsupported};
use crate::build::Build;
use smalti_ir::analysis::{Origin, View};
use smalti_ir::passes::Emitter;
use smalti_ir::{BinaryOp, Kernel, Shape, Value};

/// The positions that a view has along one axis of its root.
#[derive(Clone, PartialEq, Debug)]
pub(crate) struct Side {
    pub start: Origin,
    pub size: u32,
    pub step: u32,
}

impl Side {
    pub fn whole(size: u32) -> Side {
        Side { start: Origin::default(), size, step: 1 }
    }

    /// How many positions lie from its first to its last.
    pub fn extent(&self) -> u32 {
        (self.size - 1).saturating_mul(self.step).saturating_add(1)
    }
}

#[derive(Clone, PartialEq, Debug)]
pub(crate) struct Place {
    pub root: Value,
    /// The root's shape, which for a parameter may be one that it was reshaped to.
    pub shape: Shape,
    pub sides: Vec<Side>,
    /// The view's axes that are longer than 1, in the order in which they lie in memory.
    pieces: Shape,
    /// For each of those, in the view's order, its position in `pieces`.
    order: Shape,
    view_shape: Shape,
}

impl Place {
    pub fn of(kernel: &Kernel, view: Value) -> Checked<Place> {
        let View { root, mut shape, origin, mut axes, .. } = View::of(kernel, view);
        axes.retain(|axis| axis.size > 1);
        let mut in_memory = axes.clone();
        in_memory.sort_by_key(|axis| (axis.along, std::cmp::Reverse(axis.scale)));

        let mut sides: Vec<_> =
            origin.into_iter().map(|start| Side { start, size: 1, step: 1 }).collect();
        for axis in in_memory.iter().rev() {
            let side = &mut sides[axis.along];
            if side.size == 1 {
                side.step = axis.scale;
            } else if side.step.checked_mul(side.size) != Some(axis.scale) {
                let message =
                    "a TPU can't reach a view whose elements are unevenly spaced along an axis";
                return Err(unsupported(
                    message,
                    "`load` a plain slice, then reshape and slice the tile",
                ));
            }
            side.size *= axis.size;
        }
        let own = kernel.ty(root).shape();
        if !is_global(kernel, root) && shape[..] != *own {
            if !sides.iter().cloned().eq(shape.iter().map(|&size| Side::whole(size))) {
                let message =
                    "a TPU can't reach part of an allocation whose axes a reshape has joined";
                return Err(unsupported(message, "allocate it in the shape that you slice"));
            }
            (shape, sides) = (own.into(), own.iter().map(|&size| Side::whole(size)).collect());
        }
        let position =
            |axis| in_memory.iter().position(|other| other == axis).expect("it was sorted") as u32;
        Ok(Place {
            root,
            shape,
            sides,
            pieces: in_memory.iter().map(|axis| axis.size).collect(),
            order: axes.iter().map(position).collect(),
            view_shape: kernel.ty(view).shape().into(),
        })
    }

    /// The view's elements, from a tile that has them in the order of memory.
    pub fn arrange(&self, e: &mut Emitter, mut tile: Value) -> Value {
        if !self.order.is_sorted() {
            tile = e.reshape(tile, &self.pieces);
            tile = e.transpose(tile, &self.order);
        }
        e.reshape(tile, &self.view_shape)
    }

    /// The reverse of [`Place::arrange`], into a tile of `shape`. A scalar fills it.
    pub fn disarrange(&self, e: &mut Emitter, mut tile: Value, shape: &[u32]) -> Value {
        if !self.order.is_sorted() && !e.kernel.ty(tile).is_scalar() {
            let sizes: Shape =
                self.order.iter().map(|&piece| self.pieces[piece as usize]).collect();
            let mut inverse: Shape = (0..self.order.len() as u32).collect();
            inverse.sort_by_key(|&axis| self.order[axis as usize]);
            tile = e.reshape(tile, &sizes);
            tile = e.transpose(tile, &inverse);
        }
        e.reshape(tile, shape)
    }
}

/// For a view that only slices, the axis of the root that each of its own is.
pub(crate) fn plain_axes(kernel: &Kernel, view: Value) -> Option<Vec<usize>> {
    let View { root, shape, axes, .. } = View::of(kernel, view);
    let is_plain = axes.iter().all(|axis| axis.scale == 1)
        && axes.is_sorted_by(|a, b| a.along < b.along)
        && (is_global(kernel, root) || shape[..] == *kernel.ty(root).shape());
    is_plain.then(|| axes.iter().map(|axis| axis.along).collect())
}

/// Computes it.
pub(crate) fn start_of(e: &mut Emitter, origin: &Origin) -> Value {
    let constant = e.kernel.constant(origin.constant);
    origin.terms.iter().fold(constant, |sum, &(value, scale)| {
        let term = e.with(BinaryOp::Mul, value, scale.into());
        if e.kernel.int_constant(sum) == Some(0) {
            term
        } else {
            e.binary(BinaryOp::Add, term, sum)
        }
    })
}
