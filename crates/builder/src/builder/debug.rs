//! Printing, assertions and promises.

use super::{Builder, Carry, Operand, Ref, saturate};
use smalti_ir::Op;
use smalti_tensor::Element;

/// Debugging.
impl<'k> Builder {
    /// Prints a line, with one of `values` in place of each `{}`: a tile, a tuple of them, or `()`.
    /// Tiles have one shape, and give a line for each position, in any order. The position stands in
    /// place of `{@}`, or else starts the line. `{f}` is a `{}` that prints a float as C's `%f` does.
    #[track_caller]
    pub fn print(&'k self, format: &str, values: impl Carry<'k>) {
        self.push(Op::Print { format: format.to_owned(), values: self.flatten(values) });
    }

    /// Stops the kernel with `message`, unless every element of `condition` holds.
    #[track_caller]
    pub fn assert(&'k self, condition: impl Operand<'k, bool>, message: &str) {
        self.push(Op::Assert {
            condition: self.operand(condition),
            message: message.to_owned(),
            shown: None,
        });
    }

    /// As [`assert`](Self::assert), and the report gives the element of `x` where `condition` fails.
    /// They have one shape.
    #[track_caller]
    pub fn assert_showing(
        &'k self,
        condition: impl Operand<'k, bool>,
        message: &str,
        x: impl Operand<'k, i32>,
    ) {
        let (condition, shown) = (self.operand(condition), Some(self.operand(x)));
        self.push(Op::Assert { condition, message: message.to_owned(), shown });
    }

    /// Promises that every element of `x` is from 0 to less than `limit`. The evaluator and the
    /// simulator report `message`, with the element in place of `{}`. It costs nothing on hardware.
    #[track_caller]
    pub fn promise_below(&'k self, x: impl Operand<'k, i32>, limit: usize, message: &str) {
        let (x, limit, message) = (self.operand(x), saturate(limit), message.to_owned());
        self.push(Op::Promise { x, limit, message, is_fault: true });
    }
}

impl<T: Element> Ref<'_, T> {
    /// Leaves a whole [`smem`](Builder::smem) holding nothing, so that using what it held is a fault.
    /// It costs nothing on hardware.
    #[track_caller]
    pub fn forget(self) {
        self.0.k.push(Op::Forget { target: self.0.value });
    }

    /// Says that the caller throws away this whole `inout` or `zeroed` parameter, so undefined values
    /// may be left in it. It costs nothing on hardware.
    #[track_caller]
    pub fn discard(self) {
        self.0.k.push(Op::Discard { target: self.0.value });
    }
}
