//! The `gpu` dialect, and `cf.assert`.

use super::state::{State, unknown};
use super::value::{MemRef, Value, mistyped};
use crate::asm::computed;
use crate::mlir::{Float, Op, Result, Type, unsupported};
use crate::scalar::pointer::Base;
use crate::scalar::{Int, Pointer, Scalar, float, int};
use smalti_gpu::lane::{Builder, Callee, Class, Memory, Opcode, Operand, Rounding, Special, Ty};

pub(super) fn translate(state: &mut State, op: &Op) -> Result<()> {
    match &*op.name {
        "gpu.dynamic_shared_memory" => {
            let pointer = Pointer::new(Base::Shared, 3).into();
            state.define(op, Value::MemRef(MemRef { pointer, offset: Int::constant(0) }))
        }
        "gpu.barrier"
            if op.operands.is_empty() && op.case("scope").unwrap_or("workgroup") == "workgroup" =>
        {
            state.code.emit(Opcode::BarSync, &[], &[0.into()]);
            Ok(())
        }
        "gpu.lane_id" => {
            let lane = computed(&mut state.code, "mov.u32 $0, %laneid;", &[]);
            state.define(op, Int::within(lane, 0, 31))
        }
        "gpu.printf" => print(state, op),
        "cf.assert" => assert(state, op),
        _ => {
            let value = position(state, op)?;
            state.define(op, value)
        }
    }
}

/// A register that counts up to `size`.
fn special(code: &mut Builder, special: Special, size: u32) -> Int {
    match size {
        1 => Int::constant(0),
        _ => Int::within(code.in_reg(Class::B32, Operand::Special(special)), 0, size as i32 - 1),
    }
}

fn position(state: &mut State, op: &Op) -> Result<Int> {
    let axis = op
        .case("dimension")
        .ok()
        .and_then(|name| ["x", "y", "z"].iter().position(|&it| it == name));
    let (Some(axis), Some(launch)) = (axis, &state.host.launch) else { return Err(unknown(op)) };
    let (grid, block, cluster) =
        (launch.grid[axis], launch.block[axis], launch.cluster.unwrap_or([1; 3])[axis]);
    let (code, axis) = (&mut state.code, axis as u32);
    Ok(match &*op.name {
        "gpu.thread_id" => special(code, Special::Tid(axis), block),
        "gpu.block_id" => special(code, Special::Ctaid(axis), grid),
        "gpu.cluster_block_id" => special(code, Special::ClusterCtaid(axis), cluster),
        "gpu.cluster_id" => {
            let block = special(code, Special::Ctaid(axis), grid);
            int::divide(code, 64, false, block, Int::constant(cluster.into()))[0]
        }
        "gpu.block_dim" => Int::constant(block.into()),
        "gpu.grid_dim" => Int::constant(grid.into()),
        "gpu.cluster_dim_blocks" => Int::constant(cluster.into()),
        "gpu.cluster_dim" => Int::constant((grid / cluster).into()),
        _ => return Err(unknown(op)),
    })
}

/// The arguments lie as C passes them: floats as `double`, and narrow integers as `int`.
fn print(state: &mut State, op: &Op) -> Result<()> {
    if op.operands.len() > 32 {
        return Err(unsupported("a `gpu.printf` of over 32 values, which is CUDA's limit"));
    }
    let (buffer, mut end) = (state.code.argument_buffer(8 * op.operands.len() as u32), 0u32);
    for index in 0..op.operands.len() {
        let (value, ty) = (state.scalar(op, index)?, state.operand_type(op, index)?);
        let code = &mut state.code;
        let (value, ty): (Scalar, _) = match *ty {
            Type::Float(Float::F64) | Type::Int(64) => (value, Ty::B64),
            Type::Float(format) => (
                float::resize(code, Rounding::Exact, Ty::F64, float::type_of(format)?, &[value])
                    .remove(0),
                Ty::B64,
            ),
            Type::Int(bits @ 1..=32) => (value.int(code).unsigned(code, bits).into(), Ty::B32),
            _ => return Err(mistyped()),
        };
        let (bytes, value) = (if ty == Ty::B64 { 8 } else { 4 }, value.reg(code, ty.class()));
        let offset = end.next_multiple_of(bytes);
        code.emit(
            Opcode::St { memory: Memory::Local, ty, offset: offset as i32 },
            &[],
            &[buffer, value.into()],
        );
        end = offset + bytes;
    }
    let text = state.code.text(&escaped(op.string("format")?));
    let generic = state.code.pure(Opcode::Cvta(Memory::Local), Class::B64, &[buffer]);
    state.code.emit(Opcode::Call(Callee::Print), &[], &[text, generic.into()]);
    Ok(())
}

/// Doubles each `%` that starts no conversion. Mosaic passes a user's own through as it is.
fn escaped(format: &str) -> String {
    let escape = |text: &str| {
        let mut pieces = text.split('%');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |all, piece| {
            let rest = piece.trim_start_matches(|c| "-+#.0123456789hl".contains(c));
            all + if rest.starts_with(|c| "diouxXeEfFgGaAcsp".contains(c)) { "%" } else { "%%" }
                + piece
        })
    };
    format.split("%%").map(escape).collect::<Vec<_>>().join("%%")
}

fn assert(state: &mut State, op: &Op) -> Result<()> {
    let fails = state.scalar(op, 0)?.not(&mut state.code).reg(&mut state.code, Class::Pred);
    let (message, span) = (op.string("msg")?, &state.span);
    state.code.when(fails, |code| {
        let [message, file, function] =
            [message, span.file(), "kernel"].map(|text| code.text(text));
        code.emit(
            Opcode::Call(Callee::AssertFail),
            &[],
            &[message, file, span.line().into(), function, 1.into()],
        );
    });
    Ok(())
}
