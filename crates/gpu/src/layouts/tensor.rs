//! How an array lies in the 128 lanes of tensor memory (PTX manual, "Data Path Layout Organization").

use smalti_ir::analysis::View;
use smalti_ir::{Kernel, NamedLayout, Op, Value};
use smalti_layout::{coords, power_of_two_factor};

/// The most registers that one load or store moves.
pub(crate) const WIDEST_ACCESS: u32 = 32;

/// The MMAs decide this, so loads and stores follow them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TensorLayout {
    /// 128 rows, one in each lane.
    Full,
    /// 64 rows, in the first 16 lanes of each 32.
    Half,
    /// 64 rows that paired MMAs of this width write. Of each such stretch of columns, the first half
    /// is in the lower 64 lanes, and the second is beside it in the upper ones.
    Folded { width: u32 },
}

impl TensorLayout {
    /// Of the array that `view` is in.
    pub fn of(kernel: &Kernel, view: Value) -> TensorLayout {
        if kernel.array(view).shape[0] == 128 {
            return TensorLayout::Full;
        }
        let root = View::of(kernel, view).root;
        let folded = kernel.walk().find_map(|inst| match *kernel.op(inst) {
            Op::Mma { accumulator, paired: true, .. }
                if View::of(kernel, accumulator).root == root =>
            {
                Some(TensorLayout::Folded { width: kernel.array(accumulator).shape[1] })
            }
            _ => None,
        });
        folded.unwrap_or(TensorLayout::Half)
    }

    /// How many columns of the array's words share one of tensor memory.
    pub fn folds(self) -> u32 {
        if matches!(self, TensorLayout::Folded { .. }) { 2 } else { 1 }
    }

    /// The neighbours that a lane has of a view with 64 rows, before another lane has as many.
    pub fn run(self, kernel: &Kernel, view: Value) -> u32 {
        let array = kernel.array(view);
        let most = match self {
            TensorLayout::Folded { width } => power_of_two_factor(width) / 2,
            _ => WIDEST_ACCESS * 32 / array.dtype.bits(),
        };
        most.min(power_of_two_factor(array.shape[1]) / 2)
    }

    /// The layout in which `view` is loaded and stored.
    pub fn in_registers(kernel: &Kernel, view: Value) -> NamedLayout {
        let layout = TensorLayout::of(kernel, view);
        let mut lanes: Vec<_> =
            (0..kernel.array(view).shape[0].ilog2()).map(|bit| coords![1 << bit, 0]).collect();
        let next_run = coords![0, layout.run(kernel, view)];
        match layout {
            TensorLayout::Full => {}
            TensorLayout::Half => lanes.insert(4, next_run),
            TensorLayout::Folded { .. } => lanes.push(next_run),
        }
        NamedLayout::Lanes(lanes)
    }
}
