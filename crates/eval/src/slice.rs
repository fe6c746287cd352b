//! A slice with its indices evaluated, and the fault if it is out of bounds.

use crate::site::Outcome;
use crate::thread::Thread;
use crate::view::{Cut, View};
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::describe;
use smalti_ir::{Index, Kernel, Value};

pub(crate) fn slice(
    kernel: &Kernel,
    thread: &Thread,
    source: Value,
    view: &View,
    indices: &[Index],
) -> Outcome<View> {
    let cut = |index: &Index| Cut {
        start: thread.i32(index.start()),
        size: matches!(index, Index::Range { .. }).then_some(index.size()),
        is_constant: kernel.literal(index.start()).is_some(),
    };
    let cuts: Vec<_> = indices.iter().map(cut).collect();
    view.slice(&cuts).map_err(|axis| {
        let part = match cuts[axis] {
            Cut { start, size: None, .. } => format!("index {start}"),
            Cut { start, size: Some(size), .. } => {
                format!("the range {start}..{}", start + i64::from(size))
            }
        };
        let (name, size) = (describe(kernel, source), kernel.ty(source).shape()[axis]);
        let message = format!("{part} leaves axis {axis} of {name}, which has size {size}");
        Diagnostic::error(codes::EVAL_OUT_OF_BOUNDS, message)
            .with_note("only the edges of a whole parameter are masked")
            .with_help("keep the slice inside its source, or take it from the parameter itself")
    })
}
