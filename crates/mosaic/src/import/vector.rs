//! The `vector` dialect on one axis, where every operation only picks elements.

use super::arith::bitcast;
use super::state::{State, unknown};
use super::value::{Elements, Value, mistyped};
use crate::mlir::{DYNAMIC, Op, Result, Type};
use crate::scalar::{Int, Scalar, int};
use smalti_gpu::lane::Comparison;

pub(super) fn translate(state: &mut State, op: &Op) -> Result<()> {
    let value = match &*op.name {
        "vector.bitcast" => bitcast(state, op)?,
        "vector.shape_cast" => state.operand(op, 0)?.0.clone(),
        "vector.broadcast" | "vector.splat" => {
            let (source, ty) = (state.elements(op, 0)?, state.result_type(op)?);
            width(ty)?;
            Value::of(&source.iter().cycle().take(ty.scalars()?.0).cloned().collect::<Elements>())
        }
        "vector.from_elements" => {
            let parts = (0..op.operands.len()).map(|index| state.elements(op, index));
            Value::of(
                &parts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect::<Elements>(),
            )
        }
        "vector.extract" => {
            let position = position(state, op, 1)?;
            extract(state, op, position)?
        }
        "vector.insert" => {
            let position = position(state, op, 2)?;
            insert(state, op, [1, 0], position)?
        }
        "vector.extract_strided_slice" => extract(state, op, Int::constant(only(op, "offsets")?))?,
        "vector.insert_strided_slice" => {
            insert(state, op, [1, 0], Int::constant(only(op, "offsets")?))?
        }
        "vector.shuffle" => shuffle(state, op)?,
        "vector.interleave" if width(state.result_type(op)?)? == 1 => {
            let pairs = state.elements(op, 0)?.into_iter().zip(state.elements(op, 1)?);
            Value::of(&pairs.flat_map(<[Scalar; 2]>::from).collect::<Elements>())
        }
        _ => return Err(unknown(op)),
    };
    state.define(op, value)
}

/// How many scalars each element is.
fn width(ty: &Type) -> Result<usize> {
    match ty {
        Type::Vector(shape, element) if shape.len() <= 1 => Ok(element.scalars()?.0),
        _ => Err(ty.refusal()),
    }
}

fn only(op: &Op, name: &str) -> Result<i64> {
    Ok(op.numbers(name)?.first().copied().unwrap_or(0))
}

/// A position that is dynamic is the operand with this index.
fn position(state: &mut State, op: &Op, operand: usize) -> Result<Int> {
    match only(op, "static_position")? {
        DYNAMIC => state.index(op, operand),
        position => Ok(Int::constant(position)),
    }
}

fn is_at(state: &mut State, position: Int, index: usize) -> Scalar {
    int::compare(&mut state.code, 64, Comparison::Eq, true, position, Int::constant(index as i64))
}

/// From the first operand, as much as the result holds.
pub(super) fn extract(state: &mut State, op: &Op, position: Int) -> Result<Value> {
    let (source, width) = (state.elements(op, 0)?, width(state.operand_type(op, 0)?)?);
    let (count, bits) = state.result_type(op)?.scalars()?;
    if let Some(position) = position.as_constant() {
        let rest = source.get((position as usize).saturating_mul(width)..).ok_or_else(mistyped)?;
        return Ok(Value::of(rest.get(..count).ok_or_else(mistyped)?));
    }
    let mut chosen = Elements::from(&source[..width]);
    for (index, element) in source.chunks(width).enumerate().skip(1) {
        let is_it = is_at(state, position, index);
        chosen
            .iter_mut()
            .zip(element)
            .for_each(|(old, new)| *old = is_it.select(&mut state.code, bits, new, old));
    }
    Ok(Value::of(&chosen))
}

pub(super) fn insert(
    state: &mut State,
    op: &Op,
    [whole, part]: [usize; 2],
    position: Int,
) -> Result<Value> {
    let (ty, mut elements, part) =
        (state.operand_type(op, whole)?, state.elements(op, whole)?, state.elements(op, part)?);
    let (width, bits) = (width(ty)?, ty.scalars()?.1);
    if let Some(position) = position.as_constant() {
        let rest =
            elements.get_mut((position as usize).saturating_mul(width)..).ok_or_else(mistyped)?;
        rest.get_mut(..part.len()).ok_or_else(mistyped)?.clone_from_slice(&part);
        return Ok(Value::of(&elements));
    }
    for (index, element) in elements.chunks_mut(width).enumerate() {
        let is_it = is_at(state, position, index);
        element
            .iter_mut()
            .zip(&part)
            .for_each(|(old, new)| *old = is_it.select(&mut state.code, bits, new, old));
    }
    Ok(Value::of(&elements))
}

pub(super) fn shuffle(state: &mut State, op: &Op) -> Result<Value> {
    let (mut both, ty) = (state.elements(op, 0)?, state.result_type(op)?);
    both.extend(state.elements(op, 1)?);
    let (width, mask) = (width(ty)?, op.numbers("mask")?);
    let scalar = |at: usize| match *mask.get(at / width)? {
        -1 => Some(Scalar::Undefined),
        pick => both.get((pick as usize).checked_mul(width)?.checked_add(at % width)?).cloned(),
    };
    Ok(Value::of(
        &(0..ty.scalars()?.0).map(scalar).collect::<Option<Elements>>().ok_or_else(mistyped)?,
    ))
}
