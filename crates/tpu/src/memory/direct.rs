//! Windows for the loads and stores that a kernel makes straight on its parameters.
//!
//! A window follows an access along each axis where that moves from block to block, and holds all
//! of the others. An output that the blocks don't simply share out stays whole in memory, and
//! then they must run in order.

use super::place::{Place, Side, start_of};
use super::window::{Reach, fitting_size, open};
use super::{Checked, MOST_SCALAR_BYTES, Pass, access_of, is_global, unsupported};
use crate::build::Build;
use crate::origin::{ingredients, parameter_of};
use rustc_hash::FxHashSet;
use smalti_diag::Diagnostic;
use smalti_ir::analysis::{Fact, Facts, Origin, root_of};
use smalti_ir::passes::Emitter;
use smalti_ir::{Access, BinaryOp, Inst, Kernel, Op, Value, limits};
use smalti_tensor::DType;

/// Up to this size, constant slices of a parameter share one window of all of it.
const SMALL_BYTES: u64 = 1 << 20;
/// How many operations deep a position may be for a window to follow it.
const DEEPEST: u32 = 12;

pub(super) struct Direct {
    windows: Vec<Planned>,
    pub needs_order: bool,
}

struct Planned {
    accesses: Vec<(Inst, Place)>,
    /// For each axis, the side that it follows, if any.
    follows: Vec<Option<Side>>,
    /// Whether it is of an output that the kernel may leave partly unwritten.
    is_resident: bool,
}

impl Direct {
    pub fn plan(kernel: &Kernel, facts: &Facts) -> Checked<Direct> {
        let positional = loads_in_positions(kernel);
        let mut groups = vec![Vec::new(); kernel.params().len()];
        for inst in kernel.walk() {
            let Some((view, _)) =
                kernel.op(inst).accessed().filter(|&(view, _)| is_global(kernel, view))
            else {
                continue;
            };
            let is_scalar = access_of(kernel, view) == Access::In
                && kernel.ty(view).shape().is_empty()
                && kernel.array(view).dtype.bits() == 32;
            let at = |error: Diagnostic| error.at(kernel.span_of(inst).clone());
            if positional.contains(&inst) && !is_scalar {
                let message =
                    "where a window lies depends on a load that is not of one 32-bit scalar";
                return Err(at(unsupported(
                    message,
                    "keep positions in an input of i32, and load them one by one",
                )));
            }
            let is_small = kernel.array(root_of(kernel, view)).bytes() <= MOST_SCALAR_BYTES;
            if !(is_scalar && (is_small || positional.contains(&inst))) {
                groups[parameter_of(kernel, view)]
                    .push((inst, Place::of(kernel, view).map_err(at)?));
            }
        }
        let mut windows = Vec::new();
        for (param, accesses) in
            kernel.params().iter().zip(groups).filter(|(_, group)| !group.is_empty())
        {
            match param.access {
                Access::In => plan_input(kernel, accesses, &mut windows),
                _ => windows.push(plan_output(kernel, facts, accesses)),
            }
        }
        let needs_order = kernel.grid != [1; 3] && windows.iter().any(|window| window.is_resident);
        Ok(Direct { windows, needs_order })
    }

    pub fn open_windows(&self, pass: &mut Pass, e: &mut Emitter) {
        for Planned { accesses, follows, is_resident } in &self.windows {
            let (first, Place { root, shape, .. }) = &accesses[0];
            e.span = e.kernel.span_of(*first).clone();
            let reach = |(axis, follows): (usize, &Option<Side>)| match follows {
                Some(Side { start, size, .. }) => {
                    let fact = grid_fact(e.kernel, start).expect("it was planned");
                    let terms = start
                        .terms
                        .iter()
                        .map(|&(value, scale)| (recompute(e, value), scale))
                        .collect();
                    Reach { start: start_of(e, &Origin { terms, ..*start }), fact, size: *size }
                }
                None => {
                    let sizes = accesses
                        .iter()
                        .map(|(_, place)| padded_size(e.kernel, &pass.facts, place, axis));
                    let size = sizes.max().expect("it has an access");
                    Reach { start: e.index(0), fact: Fact::exactly(0), size }
                }
            };
            let reaches: Vec<_> = follows.iter().enumerate().map(reach).collect();
            let mut buffer = open(e, *root, shape, &reaches, false);
            (buffer.is_masked, buffer.needs_filling) = (true, *is_resident);

            for (inst, place) in accesses {
                let mut place = place.clone();
                for (side, _) in
                    place.sides.iter_mut().zip(follows).filter(|(_, follows)| follows.is_some())
                {
                    side.start = Origin::default();
                }
                pass.of_access.insert(*inst, (pass.buffers.len(), place));
            }
            pass.buffers.push(buffer);
            if *is_resident && self.needs_order {
                let name = e.kernel.name_of(*root).unwrap_or_default();
                let cause = format!("each block doesn't always store one whole window of `{name}`");
                let instead = "all of the array in vector memory, and blocks that run in order";
                let fix = "store through a `window` whose last sizes are multiples of 8 and 128";
                pass.fallbacks.push(e.fallback(*first, instead, cause, fix));
            }
        }
    }
}

fn plan_input(kernel: &Kernel, accesses: Vec<(Inst, Place)>, windows: &mut Vec<Planned>) {
    for (inst, place) in accesses {
        let is_small = kernel.array(place.root).bytes() <= SMALL_BYTES;
        let follow = |axis: usize| {
            let side = &place.sides[axis];
            (!(is_small && side.start.terms.is_empty()) && can_follow(kernel, &place, axis))
                .then(|| side.clone())
        };
        let follows: Vec<_> = (0..place.shape.len()).map(follow).collect();
        let is_same = |window: &&mut Planned| {
            let other = &window.accesses[0].1;
            (other.root, &other.shape, &window.follows) == (place.root, &place.shape, &follows)
        };
        match windows.iter_mut().find(is_same) {
            Some(window) => window.accesses.push((inst, place)),
            None => {
                windows.push(Planned { accesses: vec![(inst, place)], follows, is_resident: false })
            }
        }
    }
}

fn plan_output(kernel: &Kernel, facts: &Facts, accesses: Vec<(Inst, Place)>) -> Planned {
    let place = &accesses[0].1;
    let covers = |axis: usize| {
        let Side { start, size, step } = &place.sides[axis];
        start.fact(kernel, facts).constant() == Some(0) && *step == 1 && *size >= place.shape[axis]
    };
    let always_stores = |&(inst, _): &(Inst, Place)| {
        matches!(kernel.op(inst), Op::Store { .. }) && kernel.insts(kernel.body()).contains(&inst)
    };
    // A window that moves from step to step might come back.
    let stays = |side: &Side| {
        !side.start.terms.iter().any(|&(value, _)| super::fresh::depends_on_steps(kernel, value))
    };
    // Blocks that differ only along an axis which the position ignores would have one window.
    let terms = place.sides.iter().flat_map(|side| &side.start.terms);
    let parts = ingredients(kernel, terms.map(|&(value, _)| value).collect());
    let heeds = |axis: u32| parts.iter().any(|&inst| *kernel.op(inst) == Op::BlockIndex { axis });
    let is_shared_out = (0..).zip(kernel.grid).all(|(axis, size)| size == 1 || heeds(axis))
        && accesses.iter().all(|(_, other)| other.sides == place.sides)
        && accesses.iter().any(always_stores)
        && (0..place.shape.len()).all(|axis| {
            covers(axis) || can_follow(kernel, place, axis) && stays(&place.sides[axis])
        });
    let follow = |axis: usize| (is_shared_out && !covers(axis)).then(|| place.sides[axis].clone());
    Planned {
        follows: (0..place.shape.len()).map(follow).collect(),
        accesses,
        is_resident: !is_shared_out,
    }
}

fn can_follow(kernel: &Kernel, place: &Place, axis: usize) -> bool {
    let Side { start, size, step } = &place.sides[axis];
    let is_block = |start: Fact| {
        start.is_multiple_of(*size) && start.min >= 0 && start.max < place.shape[axis].into()
    };
    *step == 1
        && fitting_size(&place.shape, axis, *size) == *size
        && grid_fact(kernel, start).is_some_and(is_block)
}

/// All of an axis, and room for a last tile that runs past its edge.
fn padded_size(kernel: &Kernel, facts: &Facts, place: &Place, axis: usize) -> u32 {
    let (side, size) = (&place.sides[axis], place.shape[axis]);
    let start = side.start.fact(kernel, facts);
    match u32::try_from(start.max + i64::from(side.extent())) {
        Ok(end) if end > size && start.max < size.into() && end < limits::DIMENSION / 2 => {
            fitting_size(&place.shape, axis, end)
        }
        _ => size,
    }
}

/// What is known of a position that the grid alone decides, whichever branch it is used in.
fn grid_fact(kernel: &Kernel, origin: &Origin) -> Option<Fact> {
    fn of(kernel: &Kernel, value: Value, depth: u32) -> Option<Fact> {
        if let Some(constant) = kernel.int_constant(value) {
            return Some(Fact::exactly(constant as i64));
        }
        let (depth, below) =
            (depth.checked_sub(1)?, |size: u32| Some(Fact::between(0, i64::from(size) - 1)));
        match *kernel.defining_op(value)? {
            Op::BlockIndex { axis } => below(kernel.grid[axis as usize]),
            Op::StepIndex { axis } => below(kernel.steps[axis as usize]),
            Op::Binary { op, x, y } => {
                let (x, y) = (of(kernel, x, depth)?, of(kernel, y, depth)?);
                let may_fault = matches!(op, BinaryOp::Div | BinaryOp::Rem) && y.min <= 0;
                (!may_fault).then(|| Fact::binary(op, x, y, DType::I32))
            }
            _ => None,
        }
    }
    origin.terms.iter().try_fold(Fact::exactly(origin.constant.into()), |sum, &(value, scale)| {
        let term = Fact::binary(
            BinaryOp::Mul,
            of(kernel, value, DEEPEST)?,
            Fact::exactly(scale.into()),
            DType::I32,
        );
        Some(Fact::binary(BinaryOp::Add, sum, term, DType::I32))
    })
}

/// A value that [`grid_fact`] knows, computed here.
fn recompute(e: &mut Emitter, value: Value) -> Value {
    let Some(mut op) = e.kernel.defining_op(value).cloned() else { return value };
    op.map_operands(|operand| recompute(e, operand));
    e.value(op)
}

fn loads_in_positions(kernel: &Kernel) -> FxHashSet<Inst> {
    let windows = kernel.walk().filter_map(|inst| match *kernel.op(inst) {
        Op::Window { source } => Some(source),
        _ => None,
    });
    let parts = ingredients(kernel, windows.collect());
    parts.into_iter().filter(|&inst| matches!(kernel.op(inst), Op::Load { .. })).collect()
}
