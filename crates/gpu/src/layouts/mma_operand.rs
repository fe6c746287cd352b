//! What wgmma asks of a matrix in shared memory (PTX manual, "Shared Memory Matrix Layout").

use super::CHUNK_BYTES;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{Kernel, Value};
use smalti_layout::power_of_two_factor;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    /// `[M, K]`
    Left,
    /// `[K, N]`
    Right,
}

pub(crate) struct MmaOperand {
    pub view: View,
    /// The allocation's axis along K.
    pub depth_axis: usize,
    /// The allocation's axis along M or N.
    pub outer_axis: usize,
}

impl MmaOperand {
    /// The depth of one instruction.
    pub const DEPTH: u32 = 16;
    /// Rows and columns of a core matrix, the unit in which wgmma reads.
    const CORE: u32 = 8;

    pub fn of(kernel: &Kernel, operand: Value, side: Side) -> MmaOperand {
        let view = View::of(kernel, operand);
        let depth = usize::from(side == Side::Left);
        MmaOperand { depth_axis: view.axes[depth], outer_axis: view.axes[1 - depth], view }
    }

    /// Whether neighbours along K are neighbours in memory.
    pub fn is_k_major(&self) -> bool {
        self.depth_axis > self.outer_axis
    }

    /// The widest swizzle, in bytes, under which a descriptor can address the operand.
    pub fn widest_swizzle(&self, kernel: &Kernel, facts: &Facts) -> Result<u32, Diagnostic> {
        self.check(kernel, facts)?;
        let root = kernel.array(self.view.root);
        let (last, bytes) = (root.shape.len() - 1, root.dtype.bytes() as u32);
        let start = self.view.start(kernel, facts, last).alignment(128 / bytes);
        let columns = match self.is_k_major() {
            // One instruction reads 16 columns, which must not straddle two panels.
            true if start >= MmaOperand::DEPTH => 128 / bytes,
            true => CHUNK_BYTES / bytes,
            false => start.min(power_of_two_factor(self.view.extent[last])),
        };
        Ok(columns * bytes)
    }

    fn check(&self, kernel: &Kernel, facts: &Facts) -> Result<(), Diagnostic> {
        let depth = self.view.extent[self.depth_axis];
        if !depth.is_multiple_of(MmaOperand::DEPTH) {
            let message = format!("the tensor cores can't multiply over a depth of {depth}");
            let rounded = depth.next_multiple_of(MmaOperand::DEPTH);
            return Err(Diagnostic::error(codes::UNSUPPORTED_MMA_SHAPE, message).with_help(format!(
                "use a multiple of 16, such as {rounded}; a copy fills what is past a parameter's \
                 edge with zeros"
            )));
        }
        let root = kernel.array(self.view.root);
        let refuse = |cause: String, help: &str| {
            let error = Diagnostic::error(codes::UNSUPPORTED_MMA_OPERAND, cause).with_help(help);
            let span = kernel.defining_span(self.view.root).expect("an allocation").clone();
            Err(error.with_label(span, format!("this is shared {root}")))
        };
        for axis in [self.outer_axis, self.depth_axis] {
            if axis + 2 < root.shape.len() {
                let cause = "an operand of `mma` is not on the last two axes of its allocation";
                return refuse(
                    cause.to_owned(),
                    "put the axes that you index, such as stages, first",
                );
            }
            if !root.shape[axis].is_multiple_of(MmaOperand::CORE) {
                let cause = format!("an operand of `mma` lies in an allocation of {root}");
                return refuse(cause, "round the allocation's last two sizes up to multiples of 8");
            }
            if !self.view.start(kernel, facts, axis).is_multiple_of(MmaOperand::CORE) {
                let cause =
                    format!("an operand of `mma` may not start at a multiple of 8 on axis {axis}");
                return refuse(
                    cause,
                    "start it at a multiple of 8, written as an index times a constant",
                );
            }
        }
        Ok(())
    }
}
