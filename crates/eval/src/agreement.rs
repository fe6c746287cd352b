//! How closely a back end has to follow the evaluator.

use smalti_ir::{BinaryOp, Kernel, Op, UnaryOp, Verified};
use smalti_tensor::number::{decode, read_raw};
use smalti_tensor::{DType, Tolerance};

/// What a back end's outputs owe to the evaluator's, for a kernel with no race.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Agreement {
    /// Every bit must match, except that any NaN stands for any other.
    Exact,
    /// The kernel has an MMA, a sum or product of floats, or an approximate operation.
    ///
    /// No bound holds for every such kernel, because cancellation or a comparison can magnify a
    /// small difference without limit. So `relative` is a rule of thumb and not a guarantee.
    Approximate {
        /// Two steps of the coarsest float that the kernel computes, and at least 2^-10.
        relative: f64,
    },
}

/// Twice the error of the least accurate operation, which is `tanh`.
const LEAST_RELATIVE: f64 = 1.0 / 1024.0;

/// Whether a back end's results for this kernel must be exact.
pub fn tolerance(kernel: &Verified) -> Agreement {
    if !kernel.walk().any(|inst| is_inexact(kernel, kernel.op(inst))) {
        return Agreement::Exact;
    }
    let relative = computed_types(kernel).map(|dtype| match dtype {
        DType::F16 => 2.0 / 1024.0,
        DType::BF16 => 2.0 / 128.0,
        _ => 0.0,
    });
    Agreement::Approximate { relative: relative.fold(LEAST_RELATIVE, f64::max) }
}

impl Agreement {
    /// The tolerance for an output, given the bytes that the evaluator left in it.
    ///
    /// A sum's error follows the size of its terms, however small the sum is, so the absolute part
    /// follows the median magnitude. Poison that is NaN doesn't count, and integers must be equal.
    pub fn for_output(self, dtype: DType, evaluated: &[u8]) -> Tolerance {
        let (Agreement::Approximate { relative }, true) = (self, dtype.is_float()) else {
            return Tolerance::EXACT;
        };
        let values = evaluated.chunks_exact(dtype.bytes()).map(|at| decode(dtype, read_raw(at)));
        let mut sizes: Vec<_> = values.map(f64::abs).filter(|size| size.is_normal()).collect();
        let median = match sizes.len() {
            0 => 0.0,
            count => *sizes.select_nth_unstable_by(count / 2, f64::total_cmp).1,
        };
        // Among subnormals, one step is more than any relative bound.
        let least_step = decode(dtype, 1);
        Tolerance { atol: (relative * median).max(least_step), rtol: relative }
    }
}

fn is_inexact(kernel: &Kernel, op: &Op) -> bool {
    use UnaryOp::{Exp, Exp2, Log, Log2, Rsqrt, Tanh};
    match *op {
        Op::Reduce { op: BinaryOp::Add | BinaryOp::Mul, x, .. } => kernel.array(x).dtype.is_float(),
        Op::Mma { .. } | Op::Unary { op: Rsqrt | Exp | Exp2 | Log | Log2 | Tanh, .. } => true,
        _ => false,
    }
}

fn computed_types(kernel: &Kernel) -> impl Iterator<Item = DType> {
    let computed = kernel
        .walk()
        .filter(|&inst| kernel.op(inst).is_elementwise() || kernel.op(inst).rearranges());
    computed.map(|inst| kernel.array(kernel.result(inst)).dtype)
}
