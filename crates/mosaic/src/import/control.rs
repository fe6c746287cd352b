//! The `scf` dialect. What a region yields is copied into registers, which `join_copies` then merges.

use super::state::{State, unknown};
use super::value::{Value, classes, mistyped};
use crate::mlir::{Op, Region, Result, ValueId, unsupported};
use crate::scalar::{Int, Scalar, copied, int};
use smalti_gpu::lane::{
    Alu, Block, Builder, Class, Comparison, LoopKind, Opcode, Operand, Reg, Ty,
};
use std::ops::Range;

pub(super) fn translate<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    match &*op.name {
        "scf.if" => {
            let arms = [(state.scalar(op, 0)?, op.region(0)?)];
            branch(state, op, &arms, op.region(1)?)
        }
        "scf.index_switch" => {
            let (index, cases) = (state.index(op, 0)?, op.numbers("cases")?);
            let mut is = |case| {
                int::compare(&mut state.code, 64, Comparison::Eq, true, index, Int::constant(case))
            };
            let arms: Vec<_> =
                cases.iter().map(|&case| is(case)).zip(op.regions.iter().skip(1)).collect();
            branch(state, op, &arms, op.region(0)?)
        }
        "scf.for" => counted_loop(state, op),
        "scf.while" => while_loop(state, op),
        _ => Err(unknown(op)),
    }
}

/// Registers that hold values across a branch or round a loop.
struct Carried {
    /// Values of the types that they hold.
    like: Range<ValueId>,
    registers: Vec<Reg>,
}

impl Carried {
    fn new(state: &mut State, like: Range<ValueId>) -> Result<Carried> {
        let mut list = Vec::new();
        state.types[like.clone()].iter().try_for_each(|ty| classes(ty, &mut list))?;
        Ok(Carried { like, registers: list.into_iter().map(|it| state.code.new_reg(it)).collect() })
    }

    /// All at once, since one value may be in another's register.
    fn assign(&self, state: &mut State, values: &[ValueId]) -> Result<()> {
        if values.len() != self.like.len() {
            return Err(mistyped());
        }
        let mut flat = Vec::new();
        for (&value, ty) in values.iter().zip(&state.types[self.like.clone()]) {
            state.values[value].flatten(&mut state.code, ty, &mut flat)?;
        }
        let own: rustc_hash::FxHashSet<Operand> =
            self.registers.iter().map(|&it| it.into()).collect();
        for (reg, value) in self.registers.iter().zip(&mut flat).filter(|it| own.contains(it.1)) {
            *value = copied(&mut state.code, reg.class, *value).into();
        }
        self.registers.iter().zip(flat).for_each(|(&reg, value)| state.code.assign(reg, value));
        Ok(())
    }

    fn define(&self, state: &mut State, values: Range<ValueId>) -> Result<()> {
        let mut registers = &self.registers[..];
        for (value, ty) in values.zip(&state.types[self.like.clone()]) {
            state.values[value] = Value::rebuild(&mut state.code, ty, &mut registers)?;
        }
        Ok(())
    }
}

/// What `fill` makes, as a block.
fn nested<'m, T>(
    state: &mut State<'m>,
    fill: impl FnOnce(&mut State<'m>) -> Result<T>,
) -> Result<(Block, T)> {
    let open = state.code.open_block();
    state.branches += 1;
    let result = fill(state)?;
    state.branches -= 1;
    Ok((state.code.close_block(open), result))
}

/// Runs the first arm whose condition holds. At most one does.
fn branch<'m>(
    state: &mut State<'m>,
    op: &'m Op,
    arms: &[(Scalar, &'m Region)],
    otherwise: &'m Region,
) -> Result<()> {
    let is = |arm: &&(Scalar, &Region), bit| arm.0.as_constant().map(|it| it & 1) == Some(bit);
    let open: Vec<_> = arms.iter().filter(|it| !is(it, 0)).collect();
    let yields = |state: &mut State<'m>, region: &'m Region| match region.ops.is_empty() {
        true => Ok(&[][..]),
        false => state.region(region).map(|it| &it.operands[..]),
    };
    if let Some(taken) =
        open.iter().find(|it| is(it, 1)).map(|it| it.1).or(open.is_empty().then_some(otherwise))
    {
        let values = yields(state, taken)?;
        state.forward(values, op.results.clone());
        return Ok(());
    } else if open.len() > 1024 {
        return Err(unsupported("a switch of over 1,024 cases"));
    }
    let results = Carried::new(state, op.results.clone())?;
    let arm = |state: &mut State<'m>, region| {
        let (block, ()) = nested(state, |state| {
            let values = yields(state, region)?;
            results.assign(state, values)
        })?;
        Ok(block)
    };
    let mut condition = |holds: &Scalar| {
        let holds = holds.reg(&mut state.code, Class::Pred);
        state.code.divergent(holds)
    };
    let conditions: Vec<_> = open.iter().map(|it| condition(&it.0)).collect();
    let blocks = open.iter().map(|it| arm(state, it.1)).collect::<Result<Vec<_>>>()?;
    let mut rest = arm(state, otherwise)?;
    for (index, (condition, then)) in conditions.into_iter().zip(blocks).enumerate().rev() {
        let outer = (index > 0).then(|| state.code.open_block());
        state.code.push_if(condition, then, rest);
        rest = outer.map(|it| state.code.close_block(it)).unwrap_or_default();
    }
    results.define(state, op.results.clone())
}

fn counted_loop<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    let (start, end, step) = (state.index(op, 0)?, state.index(op, 1)?, state.index(op, 2)?);
    let (body, inits) = (op.region(0)?, &op.operands[3..]);
    if body.arguments.len() != inits.len() + 1 {
        return Err(mistyped());
    } else if op.flag("unsignedCmp") || step.range().1 < 1 {
        return Err(unsupported("an `scf.for` that compares without sign, or doesn't count up"));
    }
    let (counter, arguments) = (body.arguments.start, body.arguments.start + 1..body.arguments.end);
    let runs = int::compare(&mut state.code, 64, Comparison::Lt, true, start, end);
    if runs.as_constant() == Some(0) {
        state.forward(inits, op.results.clone());
        return Ok(());
    } else if runs.as_constant().is_some() && start.range().0 + step.range().0 >= end.range().1 {
        state.values[counter] = start.into();
        state.forward(inits, arguments);
        let yields = state.region(body)?;
        state.forward(&yields.operands, op.results.clone());
        return Ok(());
    }

    let carried = Carried::new(state, op.results.clone())?;
    carried.assign(state, inits)?;
    let fits = [start, end, step].iter().all(|it| it.is_narrow())
        && end.range().1 - 1 + step.range().1 <= i32::MAX.into();
    let ty = if fits || state.types[counter].bits()? <= 32 { Ty::S32 } else { Ty::S64 };
    let [first, limit, stride] =
        [start, end, step].map(|it| Scalar::Int(it).operand(&mut state.code, ty.class()));
    let reg = copied(&mut state.code, ty.class(), first);
    let (round, again) = nested(state, |state| {
        state.values[counter] = int::counter(&mut state.code, reg, start, end, step).into();
        carried.define(state, arguments)?;
        let yields = state.region(body)?;
        carried.assign(state, &yields.operands)?;
        let again = state.code.new_reg(Class::Pred);
        state.code.emit(Opcode::Alu(Alu::Add, ty), &[reg], &[reg.into(), stride]);
        state.code.emit(Opcode::Setp(Comparison::Lt, ty), &[again], &[reg.into(), limit]);
        Ok(state.code.divergent(again))
    })?;
    let push = |code: &mut Builder| code.push_loop(LoopKind::Kernel, round, again);
    match runs {
        Scalar::Pred(runs) => state.code.when(runs, push),
        _ => push(&mut state.code),
    }
    carried.define(state, op.results.clone())
}

/// `loop { before; if again { after } } while again`. The results are what `before` last computed.
fn while_loop<'m>(state: &mut State<'m>, op: &'m Op) -> Result<()> {
    let (before, after) = (op.region(0)?, op.region(1)?);
    let carried = Carried::new(state, before.arguments.clone())?;
    carried.assign(state, &op.operands)?;
    let (round, (again, is_poll)) = nested(state, |state| {
        carried.define(state, before.arguments.clone())?;
        let condition = state.region(before)?;
        let holds = state.scalar(condition, 0)?.operand(&mut state.code, Class::Pred);
        let again = copied(&mut state.code, Class::Pred, holds);
        let again = state.code.divergent(again);
        state.forward(&condition.operands[1..], after.arguments.clone());
        state.forward(&condition.operands[1..], op.results.clone());
        let (rest, ()) = nested(state, |state| {
            let yields = state.region(after)?;
            carried.assign(state, &yields.operands)
        })?;
        let is_poll = rest.0.is_empty();
        if !is_poll {
            state.code.push_if(again, rest, Block::default());
        }
        Ok((again, is_poll))
    })?;
    state.code.push_loop(if is_poll { LoopKind::Retry } else { LoopKind::Kernel }, round, again);
    Ok(())
}
