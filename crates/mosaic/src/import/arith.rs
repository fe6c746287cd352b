//! The `arith` and `math` dialects, and LLVM's operations of the same meaning. All work on each element.

use super::state::{State, unknown};
use super::value::{Elements, MemRef, Value, mistyped};
use crate::mlir::{Attribute, Float, Op, Result, Type, unsupported};
use crate::scalar::bits::regroup;
use crate::scalar::maths::{self, Expansion};
use crate::scalar::{Int, Pointer, Scalar, float, int};
use smalti_gpu::Feature;
use smalti_gpu::lane::{Alu, Builder, Class, Comparison, Rounding, Ty};

pub(super) fn translate<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    named(state, op, &op.name)
}

/// As the operation that `name` names.
pub(super) fn named<'m>(state: &mut State<'m>, op: &'m Op, name: &'m str) -> Result<()> {
    let value = match name {
        "arith.constant" => constant(op, state.result_type(op)?)?,
        "arith.select" => select(state, op)?,
        "arith.bitcast" => bitcast(state, op)?,
        _ => Value::of(&match state.operand_type(op, 0).map_err(|_| unknown(op))?.element() {
            &Type::Float(float) => of_floats(state, op, name, float)?,
            &Type::Int(bits @ 1..=64) => of_integers(state, op, name, bits)?,
            other => return Err(other.refusal()),
        }),
    };
    state.define(op, value)
}

fn constant(op: &Op, ty: &Type) -> Result<Value> {
    let (count, bits) = ty.scalars()?;
    let scalar = |&it: &i64| Scalar::constant(crate::mlir::sign_extended(it, bits));
    let numbers = match op.attribute("value") {
        Some(Attribute::Number(number)) => std::slice::from_ref(number),
        Some(Attribute::Numbers(numbers)) => numbers,
        _ => &[],
    };
    match numbers {
        _ if ty.bits()? > 64 => Err(ty.refusal()),
        [splat] => Ok(Value::of(&Elements::from_elem(scalar(splat), count))),
        _ if numbers.len() == count => Ok(Value::Vector(numbers.iter().map(scalar).collect())),
        _ => Err(unsupported("this form of constant")),
    }
}

pub(super) fn bitcast(state: &mut State, op: &Op) -> Result<Value> {
    let ((count, from), (wanted, to)) =
        (state.operand_type(op, 0)?.scalars()?, state.result_type(op)?.scalars()?);
    if count * from as usize != wanted * to as usize {
        return Err(mistyped());
    } else if from == to {
        return Ok(state.operand(op, 0)?.0.clone());
    } else if !(from.is_power_of_two() && to.is_power_of_two()) {
        return Err(state.result_type(op)?.refusal());
    }
    let elements = state.elements(op, 0)?;
    Ok(Value::of(&regroup(&mut state.code, &elements, from, to)))
}

fn select(state: &mut State, op: &Op) -> Result<Value> {
    let conditions = state.elements(op, 0)?;
    if let (Type::MemRef(_), [condition]) = (state.result_type(op)?, &conditions[..]) {
        let [x, y] = [state.memref(op, 1)?, state.memref(op, 2)?];
        let (code, space) = (&mut state.code, x.pointer.space);
        let pointer =
            condition.select(code, 64, &Scalar::Pointer(x.pointer), &Scalar::Pointer(y.pointer));
        let offset = condition.select(code, 64, &x.offset.into(), &y.offset.into()).int(code);
        return Ok(Value::MemRef(MemRef { pointer: Pointer::of(code, &pointer, space), offset }));
    }
    let (xs, ys, bits) =
        (state.elements(op, 1)?, state.elements(op, 2)?, state.result_type(op)?.scalars()?.1);
    let triples = conditions.iter().cycle().zip(&xs).zip(&ys);
    Ok(Value::of(
        &triples.map(|((it, x), y)| it.select(&mut state.code, bits, x, y)).collect::<Elements>(),
    ))
}

/// Applies `apply` to each element of the first operand, and of the last.
fn each(
    state: &mut State,
    op: &Op,
    mut apply: impl FnMut(&mut Builder, &Scalar, &Scalar) -> Scalar,
) -> Result<Elements> {
    let (xs, ys) = (state.elements(op, 0)?, state.elements(op, op.operands.len() - 1)?);
    Ok(xs.iter().zip(&ys).map(|(x, y)| apply(&mut state.code, x, y)).collect())
}

fn result_float(state: &State, op: &Op) -> Result<Ty> {
    let &Type::Float(float) = state.result_type(op)?.element() else { return Err(mistyped()) };
    float::type_of(float)
}

fn of_integers(state: &mut State, op: &Op, name: &str, bits: u32) -> Result<Elements> {
    let ints = |state: &mut State, apply: &dyn Fn(&mut Builder, Int, Int) -> Scalar| {
        each(state, op, |code, x, y| {
            let first = x.int(code);
            let second = if op.operands.len() > 1 { y.int(code) } else { first };
            apply(code, first, second)
        })
    };
    let is_signed = !name.ends_with("ui");
    let alu = match name.trim_start_matches("arith.") {
        "addi" => Alu::Add,
        "subi" => Alu::Sub,
        "muli" => Alu::Mul,
        "divsi" | "divui" => Alu::Div,
        "remsi" | "remui" => Alu::Rem,
        "minsi" | "minui" => Alu::Min,
        "maxsi" | "maxui" => Alu::Max,
        "andi" => Alu::And,
        "ori" => Alu::Or,
        "xori" => Alu::Xor,
        "shli" => Alu::Shl,
        "shrsi" | "shrui" => Alu::Shr,
        "trunci" if state.result_type(op)?.bits()? < 64 => return state.elements(op, 0),
        "extsi" | "extui" | "index_cast" | "index_castui" => {
            return match state.result_type(op)?.bits()? {
                65.. => Err(state.result_type(op)?.refusal()),
                to if to <= bits => state.elements(op, 0),
                _ => ints(state, &|code, x, _| x.extended(code, bits, is_signed).into()),
            };
        }
        "sitofp" | "uitofp" => {
            let (to, target, is_signed) =
                (result_float(state, op)?, state.target, name == "arith.sitofp");
            return ints(state, &|code, x, _| {
                let x = x.extended(code, bits, is_signed);
                float::from_int(code, target, to, is_signed, x)
            });
        }
        "cmpi" => {
            use Comparison::*;
            let predicate = op.number("predicate")? as usize;
            let &test =
                [Eq, Ne, Lt, Le, Gt, Ge, Lt, Le, Gt, Ge].get(predicate).ok_or_else(mistyped)?;
            return ints(state, &|code, x, y| int::compare(code, bits, test, predicate < 6, x, y));
        }
        "floordivsi" | "ceildivsi" | "ceildivui" => {
            let step = if name == "arith.floordivsi" { -1 } else { 1 };
            return ints(state, &|code, x, y| {
                rounded_quotient(code, bits, is_signed, step, x, y).into()
            });
        }
        "math.absi" => {
            return ints(state, &|code, x, _| {
                let sign = int::shr(code, bits, true, x, Int::constant((bits - 1).into()));
                let flipped = int::bitwise(code, bits, Alu::Xor, x, sign);
                int::sub(code, bits, flipped, sign).into()
            });
        }
        "math.ctlz" => {
            return ints(state, &|code, x, _| int::count_bits(code, bits, Alu::Clz, x).into());
        }
        "math.ctpop" => {
            return ints(state, &|code, x, _| int::count_bits(code, bits, Alu::Popc, x).into());
        }
        _ => return Err(unknown(op)),
    };
    each(state, op, |code, x, y| match (alu, x, y) {
        (Alu::And | Alu::Or | Alu::Xor, ..) if bits == 1 => x.logic(code, alu, y),
        // Mosaic adds a memref's offset to its pointer as integers.
        (Alu::Add, Scalar::Pointer(pointer), bytes)
        | (Alu::Add, bytes, Scalar::Pointer(pointer))
            if bits == 64 =>
        {
            let bytes = bytes.int(code);
            pointer.advanced(code, bytes).into()
        }
        (Alu::And, Scalar::Pointer(pointer), mask)
            if let Some(low) = mask.as_constant().and_then(|it| pointer.within_block(code, it)) =>
        {
            low.into()
        }
        _ => {
            let (x, y) = (x.int(code), y.int(code));
            int::binary(code, bits, alu, is_signed, x, y).into()
        }
    })
}

/// The quotient towards zero, moved by `step` if the exact one is on that side of it.
fn rounded_quotient(
    code: &mut Builder,
    bits: u32,
    is_signed: bool,
    step: i64,
    x: Int,
    y: Int,
) -> Int {
    let ([quotient, rest], zero) = (int::divide(code, bits, is_signed, x, y), Int::constant(0));
    let is_inexact = int::compare(code, bits, Comparison::Ne, is_signed, rest, zero);
    let [first, second] =
        [rest, y].map(|it| int::compare(code, bits, Comparison::Lt, is_signed, it, zero));
    let is_below = first.logic(code, Alu::Xor, &second);
    let is_that_side = if step < 0 { is_below } else { is_below.not(code) };
    let moves = is_inexact.logic(code, Alu::And, &is_that_side);
    moves.select(code, bits.max(2), &quotient.plus(step).into(), &quotient.into()).int(code)
}

fn of_floats<'m>(state: &mut State<'m>, op: &Op, name: &'m str, format: Float) -> Result<Elements> {
    let alu = |state: &mut State, alu: Alu| {
        let (ty, count) = (float::type_of(format)?, if alu == Alu::Sqrt { 1 } else { 2 });
        each(state, op, |code, x, y| float::alu(code, alu, ty, &[x, y][..count]))
    };
    let round = |state: &mut State, rounding| {
        let ty = float::type_of(format)?;
        each(state, op, |code, x, _| float::round(code, rounding, ty, x))
    };
    match name {
        "arith.negf" => each(state, op, |code, x, _| float::change_sign(code, Alu::Neg, format, x)),
        "math.absf" => each(state, op, |code, x, _| float::change_sign(code, Alu::Abs, format, x)),
        "math.copysign" => each(state, op, |code, x, y| float::copysign(code, format.bits(), x, y)),
        "arith.addf" => contractible(state, op, Alu::Add, format),
        "arith.subf" => contractible(state, op, Alu::Sub, format),
        "arith.mulf" => contractible(state, op, Alu::Mul, format),
        "arith.divf" => alu(state, Alu::Div),
        "arith.minimumf" => alu(state, Alu::Min),
        "arith.maximumf" => alu(state, Alu::Max),
        "arith.minnumf" => alu(state, Alu::MinNum),
        "arith.maxnumf" => alu(state, Alu::MaxNum),
        "math.sqrt" => alu(state, Alu::Sqrt),
        "math.floor" => round(state, Rounding::IntDown),
        "math.ceil" => round(state, Rounding::IntUp),
        "math.trunc" => round(state, Rounding::IntZero),
        "math.roundeven" => round(state, Rounding::IntNearest),
        "math.fma" => {
            let (ty, mut middles) = (float::type_of(format)?, state.elements(op, 1)?.into_iter());
            each(state, op, |code, x, z| {
                let operands = [x, &middles.next().unwrap_or(Scalar::Undefined), z];
                let operands = operands.map(|it| it.reg(code, ty.class()).into());
                let result = code.alu(Alu::Mad, ty, &operands);
                let result = code.in_reg(ty.class(), result);
                Scalar::of(code, result)
            })
        }
        "arith.cmpf" => compare_floats(state, op, float::type_of(format)?),
        "arith.fptosi" | "arith.fptoui" => {
            let (from, bits) = (float::type_of(format)?, state.result_type(op)?.scalars()?.1);
            each(state, op, |code, x, _| float::to_int(code, bits, name == "arith.fptosi", from, x))
        }
        "arith.extf" | "arith.truncf" => resize(state, op, float::type_of(format)?),
        _ => function(state, op, name, format),
    }
}

fn contractible(state: &mut State, op: &Op, alu: Alu, format: Float) -> Result<Elements> {
    let may_fuse =
        op.case("fastmath").is_ok_and(|flags| flags.contains("contract") || flags == "fast");
    if op.attribute("roundingmode").is_some() {
        return Err(unsupported(format_args!("`{}` with a rounding mode", op.name)));
    }
    let (xs, ys, ty) = (state.elements(op, 0)?, state.elements(op, 1)?, float::type_of(format)?);
    Ok(state
        .contraction
        .apply(&mut state.code, state.target, (alu, may_fuse), ty, [&xs, &ys])
        .into())
}

fn resize(state: &mut State, op: &Op, from: Ty) -> Result<Elements> {
    let to = result_float(state, op)?;
    let rounding = match op.number("roundingmode").unwrap_or(0) {
        0 => Rounding::Nearest,
        1 => Rounding::Down,
        2 => Rounding::Up,
        3 => Rounding::Zero,
        _ => return Err(unsupported("rounding away from zero")),
    };
    if to == Ty::BF16
        && (from.class() == Class::B64 || matches!(rounding, Rounding::Down | Rounding::Up))
    {
        state
            .fallbacks
            .require(Feature::Conveniences, "the kernel has a rare conversion to `bf16`")?;
    }
    let elements = state.elements(op, 0)?;
    Ok(float::resize(&mut state.code, rounding, to, from, &elements).into())
}

/// Predicates up to 7 are false for NaN, and each of the rest is the opposite of one of those.
fn compare_floats(state: &mut State, op: &Op, ty: Ty) -> Result<Elements> {
    use Comparison::*;
    let (ordered, is_opposite) = match op.number("predicate")? {
        predicate @ 0..=7 => (predicate, false),
        predicate @ 8..=13 => ([6, 5, 4, 3, 2, 1][predicate as usize - 8], true),
        14 => (7, true),
        _ => (0, true),
    };
    each(state, op, |code, x, y| {
        let holds = match ordered {
            0 => Scalar::constant(0),
            7 => float::are_ordered(code, ty, x, y),
            _ => float::compare(code, [Eq, Gt, Ge, Lt, Le, Ne][ordered as usize - 1], ty, x, y),
        };
        if is_opposite { holds.not(code) } else { holds }
    })
}

fn function<'m>(state: &mut State<'m>, op: &Op, name: &'m str, format: Float) -> Result<Elements> {
    let function = maths::function(name).ok_or_else(|| unknown(op))?;
    if !matches!(format, Float::F16 | Float::BF16 | Float::F32) {
        return Err(unsupported(format_args!("`{name}` on `{}`", Type::Float(format))));
    }
    let (ty, operands) = (
        float::type_of(format)?,
        [state.elements(op, 0)?, state.elements(op, op.operands.len() - 1)?],
    );
    let (code, expansion) =
        (&mut state.code, state.expansions.entry(name).or_insert_with(|| Expansion::of(function)));
    let [xs, ys] = operands.map(|it| float::resize(code, Rounding::Nearest, Ty::F32, ty, &it));
    let results: Vec<_> = xs.iter().zip(&ys).map(|(x, y)| expansion.apply(code, x, y)).collect();
    Ok(float::resize(code, Rounding::Nearest, ty, Ty::F32, &results).into())
}
