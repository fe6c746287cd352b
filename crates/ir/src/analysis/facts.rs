//! Finds a `Fact` for every integer scalar of a kernel, using the conditions of its branches.

use super::fact::{Fact, gcd};
use crate::{
    BinaryOp, CompareOp, Inst, Kernel, Op, Region, SecondaryMap, Shape, Type, UnaryOp, Value,
};
use smalti_tensor::DType;

/// How deep a condition is searched for comparisons. It bounds the work on any input.
const ASSUMPTION_DEPTH: u32 = 4;

/// A [`Fact`] for each value, which holds wherever the value can be used.
#[derive(Clone, Default)]
pub struct Facts {
    known: SecondaryMap<Value, Option<Fact>>,
    thread: Option<u32>,
    /// The block and the step, if the facts are of one.
    place: Option<([u32; 3], Shape)>,
}

/// The facts that an assumption narrowed, as they were before.
#[must_use]
pub(crate) struct Assumption(Vec<(Value, Option<Fact>)>);

impl Facts {
    pub fn of(kernel: &Kernel) -> Facts {
        Facts::default().complete(kernel)
    }

    /// The facts as one thread sees them.
    pub fn of_thread(kernel: &Kernel, thread: u32) -> Facts {
        Facts { thread: Some(thread), ..Facts::default() }.complete(kernel)
    }

    /// The facts in one step of one block.
    pub fn of_step(kernel: &Kernel, block: [u32; 3], step: Shape) -> Facts {
        Facts { place: Some((block, step)), ..Facts::default() }.complete(kernel)
    }

    pub fn get(&self, kernel: &Kernel, value: Value) -> Fact {
        let Some(dtype) = tracked_type(kernel, value) else { return Fact::any(DType::I64) };
        let constant = kernel.int_constant(value).map(|value| Fact::exactly(value as i64));
        constant.or(self.known[value]).unwrap_or_else(|| Fact::any(dtype))
    }

    fn complete(mut self, kernel: &Kernel) -> Facts {
        self.known.resize(kernel.value_count());
        self.region(kernel, kernel.body());
        self
    }

    fn region(&mut self, kernel: &Kernel, region: Region) {
        for &inst in kernel.insts(region) {
            match *kernel.op(inst) {
                Op::If { condition, then, otherwise } => {
                    for (branch, holds) in [(then, true), (otherwise, false)] {
                        let assumption = self.assume(kernel, condition, holds);
                        self.region(kernel, branch);
                        self.retract(assumption);
                    }
                }
                ref op => {
                    self.define_params(kernel, inst);
                    op.regions().into_iter().for_each(|body| self.region(kernel, body));
                }
            }
            self.define_results(kernel, inst);
        }
    }

    /// The parameters of an operation's region.
    pub(crate) fn define_params(&mut self, kernel: &Kernel, inst: Inst) {
        match kernel.op(inst) {
            Op::For { start, end, step, init, body } => {
                let (start, end) = (self.get(kernel, *start), self.get(kernel, *end));
                let params = kernel.region_params(*body);
                let index =
                    Fact { divisor: gcd(start.divisor, (*step).into()), ..Fact::any(DType::I32) };
                self.known[params[0]] = Some(index.clamp(start.min, (end.max - 1).max(start.min)));
                self.define_carried(kernel, &params[1..], init, kernel.yields(*body));
            }
            Op::While { init, body, .. } => {
                self.define_carried(
                    kernel,
                    kernel.region_params(*body),
                    init,
                    &kernel.yields(*body)[1..],
                );
            }
            Op::WarpMap { body, .. } => {
                self.known[kernel.region_params(*body)[0]] = Some(Fact::between(0, 3))
            }
            _ => {}
        }
    }

    fn define_carried(
        &mut self,
        kernel: &Kernel,
        params: &[Value],
        init: &[Value],
        yielded: &[Value],
    ) {
        // A counter that moves by a constant keeps its alignment.
        for ((&param, &first), &next) in params.iter().zip(init).zip(yielded) {
            let Some(dtype) = tracked_type(kernel, param) else { continue };
            if let Some(&Op::Binary { op: BinaryOp::Add | BinaryOp::Sub, x, y }) =
                kernel.defining_op(next)
                && x == param
                && kernel.literal(y).is_some()
            {
                let both = self.get(kernel, first).join(self.get(kernel, y));
                let divisor = both.alignment(1 << 31).into();
                self.known[param] = Some(Fact { divisor, ..Fact::any(dtype) });
            }
        }
    }

    pub(crate) fn define_results(&mut self, kernel: &Kernel, inst: Inst) {
        for (position, &result) in kernel.results(inst).iter().enumerate() {
            if let Some(dtype) = tracked_type(kernel, result) {
                self.known[result] = self.derive(kernel, kernel.op(inst), position, dtype);
            }
        }
    }

    fn derive(&self, kernel: &Kernel, op: &Op, position: usize, dtype: DType) -> Option<Fact> {
        let of = |value| tracked_type(kernel, value).map(|_| self.get(kernel, value));
        let below = |count: u32| Fact::between(0, i64::from(count) - 1);
        let truth = |holds: Option<bool>| holds.map(|holds| Fact::exactly(holds.into()));
        let either = |condition, x, y| match of(condition)?.constant() {
            Some(0) => of(y),
            Some(_) => of(x),
            None => Some(of(x)?.join(of(y)?)),
        };
        match *op {
            Op::BlockIndex { axis } => Some(match &self.place {
                Some((block, _)) => Fact::exactly(block[axis as usize].into()),
                None => below(kernel.grid[axis as usize]),
            }),
            Op::StepIndex { axis } => Some(match &self.place {
                Some((_, step)) => Fact::exactly(step[axis as usize].into()),
                None => below(kernel.steps[axis as usize]),
            }),
            Op::DeviceIndex => Some(below(kernel.devices)),
            Op::LaneIndex => Some(below(smalti_layout::LANES)),
            Op::Cancelled { .. } => position.checked_sub(1).map(|axis| below(kernel.grid[axis])),
            Op::ThreadIndex => {
                Some(self.thread.map_or(below(kernel.threads), |t| Fact::exactly(t.into())))
            }
            Op::Unary { op: UnaryOp::Neg, x } => {
                Some(Fact::binary(BinaryOp::Sub, Fact::exactly(0), of(x)?, dtype))
            }
            Op::Unary { op: UnaryOp::Not, x } if dtype == DType::Bool => {
                truth(Fact::compare(CompareOp::Eq, of(x)?, Fact::exactly(0)))
            }
            Op::Binary { op, x, y } => Some(Fact::binary(op, of(x)?, of(y)?, dtype)),
            Op::Compare { op, x, y } => truth(Fact::compare(op, of(x)?, of(y)?)),
            Op::Cast { x, dtype: DType::Bool } => {
                truth(Fact::compare(CompareOp::Ne, of(x)?, Fact::exactly(0)))
            }
            Op::Cast { x, .. } => Some(of(x)?.wrap(dtype)),
            Op::Select { condition, x, y } => either(condition, x, y),
            Op::If { condition, then, otherwise } => {
                either(condition, kernel.yields(then)[position], kernel.yields(otherwise)[position])
            }
            Op::Scope { body } => of(kernel.yields(body)[position]),
            _ => None,
        }
    }

    /// Narrows the values that `condition` compares, until the assumption is retracted.
    pub(crate) fn assume(&mut self, kernel: &Kernel, condition: Value, holds: bool) -> Assumption {
        let mut assumption = Assumption(Vec::new());
        self.narrow(kernel, condition, holds, ASSUMPTION_DEPTH, &mut assumption);
        assumption
    }

    pub(crate) fn retract(&mut self, assumption: Assumption) {
        for (value, before) in assumption.0.into_iter().rev() {
            self.known[value] = before;
        }
    }

    fn narrow(
        &mut self,
        kernel: &Kernel,
        test: Value,
        holds: bool,
        depth: u32,
        log: &mut Assumption,
    ) {
        let (Some(op), Some(depth)) = (kernel.defining_op(test), depth.checked_sub(1)) else {
            return;
        };
        match (op, holds) {
            (&Op::Unary { op: UnaryOp::Not, x }, _) => self.narrow(kernel, x, !holds, depth, log),
            (&Op::Binary { op: BinaryOp::And, x, y }, true)
            | (&Op::Binary { op: BinaryOp::Or, x, y }, false) => {
                self.narrow(kernel, x, holds, depth, log);
                self.narrow(kernel, y, holds, depth, log);
            }
            (&Op::Compare { op, x, y }, _) if tracked_type(kernel, x).is_some() => {
                // Each case is one or two statements of the form `low + gap <= high`.
                let orderings: &[_] = match (op, holds) {
                    (CompareOp::Lt, true) | (CompareOp::Ge, false) => &[(x, 1, y)],
                    (CompareOp::Le, true) | (CompareOp::Gt, false) => &[(x, 0, y)],
                    (CompareOp::Gt, true) | (CompareOp::Le, false) => &[(y, 1, x)],
                    (CompareOp::Ge, true) | (CompareOp::Lt, false) => &[(y, 0, x)],
                    (CompareOp::Eq, true) | (CompareOp::Ne, false) => &[(x, 0, y), (y, 0, x)],
                    _ if self.get(kernel, y).max <= self.get(kernel, x).min => &[(y, 1, x)],
                    _ if self.get(kernel, x).max <= self.get(kernel, y).min => &[(x, 1, y)],
                    _ => &[],
                };
                for &(low, gap, high) in orderings {
                    let (lower, upper) = (self.get(kernel, low), self.get(kernel, high));
                    log.0.extend([(low, self.known[low]), (high, self.known[high])]);
                    self.known[low] = Some(lower.clamp(lower.min, upper.max - gap));
                    self.known[high] = Some(upper.clamp(lower.min + gap, upper.max));
                }
            }
            _ => {}
        }
    }
}

fn tracked_type(kernel: &Kernel, value: Value) -> Option<DType> {
    match kernel.ty(value) {
        Type::Tile(array) if array.shape.is_empty() && Fact::tracks(array.dtype) => {
            Some(array.dtype)
        }
        _ => None,
    }
}
