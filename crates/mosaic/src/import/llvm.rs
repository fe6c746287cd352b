//! The `llvm` dialect: aggregates, pointers, and other names for what `arith` and `vector` have.

use super::state::{State, unknown};
use super::value::{Value, mistyped};
use super::{arith, memory, vector};
use crate::mlir::{Op, Result, Type, unsupported};
use crate::scalar::pointer::Base;
use crate::scalar::{Int, Pointer, Scalar, int};

pub(super) fn translate<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    let value = match &*op.name {
        "llvm.mlir.undef" | "llvm.mlir.poison" | "ub.poison" => Value::Undefined,
        "llvm.mlir.zero" => {
            Value::of(&vec![Scalar::constant(0); state.result_type(op)?.scalars()?.0])
        }
        // Only a hint.
        "llvm.intr.assume" => return Ok(()),
        "llvm.call" => {
            return Err(unsupported(format_args!("a call of `{}`", op.string("callee")?)));
        }
        "llvm.extractvalue" => {
            let whole = state.operand(op, 0)?.0;
            op.numbers("position")?.iter().try_fold(whole, |it, &index| it.field(index))?.clone()
        }
        "llvm.insertvalue" => {
            let ((whole, ty), (part, _)) = (state.operand(op, 0)?, state.operand(op, 1)?);
            inserted(whole, ty, &op.numbers("position")?, part)?
        }
        "llvm.extractelement" => {
            let position = state.index(op, 1)?;
            vector::extract(state, op, position)?
        }
        "llvm.insertelement" => {
            let position = state.index(op, 2)?;
            vector::insert(state, op, [0, 1], position)?
        }
        "llvm.shufflevector" => vector::shuffle(state, op)?,
        "llvm.alloca" => {
            let bytes =
                op.type_attribute("elem_type")?.bytes()?.saturating_mul(state.constant(op, 0)?);
            memory::allocate(state, bytes)?.into()
        }
        "llvm.getelementptr" => element_pointer(state, op)?.into(),
        "llvm.addrspacecast" => space_cast(state, op)?.into(),
        "llvm.inttoptr" => {
            let bits = state.operand_type(op, 0)?.scalars()?.1;
            match state.scalar(op, 0)? {
                address if bits == 64 => address.into(),
                address => address.int(&mut state.code).unsigned(&mut state.code, bits).into(),
            }
        }
        "llvm.ptrtoint" => Scalar::Pointer(state.pointer(op, 0)?).into(),
        "llvm.load" => {
            let pointer = state.pointer(op, 0)?;
            memory::load(state, op, &pointer)?
        }
        "llvm.store" => {
            let pointer = state.pointer(op, 1)?;
            return memory::store(state, op, &pointer);
        }
        name => return arith::named(state, op, in_arith(name).ok_or_else(|| unknown(op))?),
    };
    state.define(op, value)
}

fn in_arith(name: &str) -> Option<&'static str> {
    Some(match name.strip_prefix("llvm.")? {
        "mlir.constant" => "arith.constant",
        "bitcast" => "arith.bitcast",
        "select" => "arith.select",
        "icmp" => "arith.cmpi",
        "add" => "arith.addi",
        "sub" => "arith.subi",
        "mul" => "arith.muli",
        "sdiv" => "arith.divsi",
        "udiv" => "arith.divui",
        "srem" => "arith.remsi",
        "urem" => "arith.remui",
        "and" => "arith.andi",
        "or" => "arith.ori",
        "xor" => "arith.xori",
        "shl" => "arith.shli",
        "ashr" => "arith.shrsi",
        "lshr" => "arith.shrui",
        "sext" => "arith.extsi",
        "zext" => "arith.extui",
        "trunc" => "arith.trunci",
        _ => return None,
    })
}

fn inserted(whole: &Value, ty: &Type, position: &[i64], part: &Value) -> Result<Value> {
    let Some((&index, inner)) = position.split_first() else { return Ok(part.clone()) };
    let (count, field) = match ty {
        Type::Struct(fields) => (fields.len(), fields.get(index as usize).ok_or_else(mistyped)?),
        Type::Array(count @ ..=Type::MAX_ELEMENTS, element) => (*count, &**element),
        _ => return Err(ty.refusal()),
    };
    let value = |at| {
        if at == index {
            inserted(whole.field(at)?, field, inner, part)
        } else {
            whole.field(at).cloned()
        }
    };
    Ok(Value::Aggregate((0..count as i64).map(value).collect::<Result<_>>()?))
}

fn element_pointer(state: &mut State, op: &Op) -> Result<Pointer> {
    let (pointer, mut ty) = (state.pointer(op, 0)?, op.type_attribute("elem_type")?);
    let (mut bytes, mut operands) = (Int::constant(0), 1..);
    for (depth, &index) in op.numbers("rawConstantIndices")?.iter().enumerate() {
        ty = match ty {
            _ if depth == 0 => ty,
            Type::Array(_, element) => element,
            _ => return Err(ty.refusal()),
        };
        let index = match index == i64::from(i32::MIN) {
            true => state.index(op, operands.next().unwrap_or_default())?,
            false => Int::constant(index),
        };
        let step = int::scale(&mut state.code, 64, index, ty.bytes()?);
        bytes = int::add(&mut state.code, 64, bytes, step);
    }
    Ok(pointer.advanced(&mut state.code, bytes))
}

fn space_cast(state: &mut State, op: &Op) -> Result<Pointer> {
    use smalti_gpu::lane::Memory::*;
    let (pointer, &Type::Pointer(space)) = (state.pointer(op, 0)?, state.result_type(op)?) else {
        return Err(mistyped());
    };
    let base = match (pointer.memory(), space) {
        (_, 0) | (Global, 1) | (Shared, 3 | 7) | (Local, 5) | (Cluster, 7) => pointer.base,
        // A global address is its own generic one.
        (Generic, 1) if pointer.base == Base::Unknown(Generic) => Base::Unknown(Global),
        _ => {
            return Err(unsupported(format_args!(
                "a cast of this pointer to address space {space}"
            )));
        }
    };
    Ok(Pointer { base, space, ..(*pointer).clone() })
}
