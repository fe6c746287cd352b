//! Prints a legal kernel as Mosaic's stable form: generic MLIR, whose operations a later Mosaic upgrades.

mod arithmetic;
mod control;
mod memory;
mod semaphores;
mod subcores;
mod tiles;
mod writer;

use crate::origin::{ingredients, parameter_of};
use crate::signature::{Argument, Signature};
use smalti_ir::analysis::Facts;
use smalti_ir::{BinaryOp, CoreKind, Kernel, LaunchAxis, Op, Value};
use std::fmt::Write;
use writer::{Named, Writer, list, memref};

/// Of the stable form.
const VERSION: u32 = 15;
/// MLIR's mark for a size that an operand gives.
const DYNAMIC: i64 = i64::MIN;

pub(crate) fn print(kernel: &Kernel, signature: &Signature) -> String {
    let (operands, results) = signature.buffers();
    let describe =
        |buffers: &[crate::Buffer]| {
            list(buffers.iter().map(|it| {
                format!("{}: {}{:?}", kernel.params()[it.param].name, it.dtype, it.shape)
            }))
        };
    let mut text = format!("// operands: {} -> {}\n", describe(&operands), describe(&results));
    _ = writeln!(
        text,
        "module @{} attributes {{stable_mosaic.version = {VERSION} : i64}} {{",
        kernel.name
    );

    let facts = Facts::of(kernel);
    let (mut windows, mut maps) = (Vec::new(), String::new());
    for argument in signature.inputs.iter().chain(&signature.outputs) {
        let Some(source) = argument.source else {
            windows.push(no_window(kernel, argument));
            continue;
        };
        let name = format!(
            "position_{}_of_{}",
            windows.len(),
            kernel.params()[parameter_of(kernel, source)]
                .name
                .replace(|c: char| !c.is_ascii(), "_")
        );
        let mut writer = Writer::new(kernel, &facts);
        let params = writer.enter(signature.prefetched.iter());
        let position = writer.position(source);
        maps += &writer.function(&name, &params, &position, "");
        let is_single = !argument.moves() && argument.memory == crate::signature::Memory::Vector;
        let mode = if is_single { ", pipeline_mode = #tpu.pipeline_mode<synchronous>" } else { "" };
        windows.push(format!(
            "{{transform_indices = @{name}, window_bounds = array<i64: {}>{mode}}}",
            list(&argument.array.shape)
        ));
    }

    let mut writer = Writer::new(kernel, &facts);
    let params = writer.enter(signature.arguments());
    let others =
        kernel.walk().map(|inst| kernel.op(inst)).filter(|op| !matches!(op, Op::Dot { .. }));
    writer.used_alone.extend(others.flat_map(Op::operands));
    writer.operations(kernel.body());
    let axes = grid_axes(kernel);
    let semantics = axes.iter().map(|(op, _)| match op {
        Some(Op::BlockIndex { axis: 0 }) if kernel.is_sparse() => {
            "#tpu.dimension_semantics<core_parallel>"
        }
        _ if kernel.is_sparse() => "#tpu.dimension_semantics<subcore_parallel>",
        Some(Op::BlockIndex { .. }) => "#tpu.dimension_semantics<parallel>",
        _ => "#tpu.dimension_semantics<arbitrary>",
    });
    let core_type = match kernel.core_kind {
        CoreKind::Tensor => "tc",
        CoreKind::ScalarSubcore => "sc_scalar_subcore",
        CoreKind::VectorSubcore => "sc_vector_subcore",
    };
    let attributes = [
        format!("tpu.core_type = #tpu.core_type<{core_type}>"),
        format!("iteration_bounds = array<i64: {}>", list(axes.iter().map(|(_, size)| size))),
        format!("dimension_semantics = [{}]", list(semantics)),
        format!("scalar_prefetch = {} : i64", signature.prefetched.len()),
        format!("scratch_operands = {} : i64", signature.scratch.len()),
        format!("window_params = [{}]", list(windows)),
    ];
    text += &writer.function(
        "main",
        &params,
        &[],
        &attributes.map(|it| format!(",\n      {it}")).concat(),
    );
    text + &maps + "}\n"
}

/// The parameters of an argument that stays where it is.
fn no_window(kernel: &Kernel, argument: &Argument) -> String {
    if !kernel.is_sparse() {
        return "{}".to_owned();
    }
    let axes = list((0..grid_axes(kernel).len()).map(|axis| format!("d{axis}")));
    let zeros = list(argument.array.shape.iter().map(|_| 0));
    format!("{{transform_indices = affine_map<({axes}) -> ({zeros})>}}")
}

/// Each axis of Mosaic's grid, with the operation that gives its position. Windows need at least one.
fn grid_axes(kernel: &Kernel) -> Vec<(Option<Op>, i64)> {
    let bound = |axis, size: u32| if kernel.is_run_time(axis) { DYNAMIC } else { size.into() };
    let blocks = (0..)
        .zip(kernel.grid)
        .map(|(axis, size)| (Some(Op::BlockIndex { axis }), bound(LaunchAxis::Grid(axis), size)));
    match kernel.core_kind {
        CoreKind::Tensor => {}
        CoreKind::ScalarSubcore => return blocks.take(1).collect(),
        CoreKind::VectorSubcore => return blocks.take(2).collect(),
    }
    let steps = (0..)
        .zip(&kernel.steps)
        .map(|(axis, &size)| (Some(Op::StepIndex { axis }), bound(LaunchAxis::Steps(axis), size)));
    let axes: Vec<_> = blocks.chain(steps).filter(|&(_, size)| size != 1).collect();
    if axes.is_empty() { vec![(None, 1)] } else { axes }
}

impl<'a> Writer<'a> {
    /// Names a function's parameters: the position in the grid, and then these.
    fn enter(&mut self, arguments: impl Iterator<Item = &'a Argument>) -> Vec<Named> {
        let mut params = Vec::new();
        for (op, _) in grid_axes(self.kernel) {
            params.push(self.fresh("i32".to_owned()));
            self.grid.extend(op.zip(params.last().cloned()));
        }
        for argument in arguments {
            params.push(self.fresh(memref(&argument.array, argument.memory)));
            self.arguments.extend(params.last().cloned().map(|named| (argument, named)));
        }
        params
    }

    /// Which block of its array a window is, along each axis.
    fn position(&mut self, source: Value) -> Vec<Named> {
        let kernel = self.kernel;
        let blocks: Vec<_> = (self.indices(source).1.into_iter())
            .map(|(start, size)| match (start, start.and_then(|start| kernel.defining_op(start))) {
                (_, Some(&Op::Binary { op: BinaryOp::Mul, x, y }))
                    if kernel.int_constant(y) == Some(size.into()) =>
                {
                    (Some(x), 1)
                }
                (start, _) => (start, size),
            })
            .collect();
        for inst in ingredients(kernel, blocks.iter().filter_map(|&(start, _)| start).collect()) {
            self.operation(inst);
        }
        let block = |(start, size): (Option<Value>, u32)| match start
            .map(|start| (start, kernel.int_constant(start)))
        {
            None => self.integer(0, "i32"),
            Some((_, Some(start))) => self.integer(start as i64 / i64::from(size), "i32"),
            Some((start, None)) if size == 1 => self.get(start),
            Some((start, None)) => {
                let operands = [self.get(start), self.integer(size.into(), "i32")];
                self.emit("arith.divsi", &operands, "", "i32")
            }
        };
        blocks.into_iter().map(block).collect()
    }
}
