//! What a `warp_map` and a custom primitive may hold.

use crate::limits;
use crate::typing::lane_type;
use crate::{Form, Inst, Kernel, Level, Op, Region, Space, Type, Value};
use smalti_diag::{Diagnostic, codes};

/// Whether `op` can run at `level`. The diagnostic has no place.
pub(super) fn check_level(
    kernel: &Kernel,
    inst: Inst,
    level: Level,
    is_outermost: bool,
) -> Result<(), Diagnostic> {
    let op = kernel.op(inst);
    let in_space = |value, space| kernel.ty(value).space() == Some(space);
    let needs_thread = match op {
        Op::Mma { accumulator, .. } => !in_space(*accumulator, Space::Tensor),
        Op::Custom { arguments, results, .. } => (arguments.iter().map(|argument| &argument.form))
            .chain(results.iter().map(|(_, form)| form))
            .any(|form| matches!(form, Form::Registers(_))),
        Op::Smem { .. }
        | Op::Tmem { .. }
        | Op::Barriers { .. }
        | Op::DmaSemaphores { .. }
        | Op::Semaphores { .. }
        | Op::BarrierSemaphore
        | Op::ReadSemaphore { .. }
        | Op::CoreSmem { .. }
        | Op::LoadIndexed { .. }
        | Op::StoreIndexed { .. }
        | Op::FetchAdd { .. }
        | Op::IndexedDma(_)
        | Op::WaitIndexedDma(_)
        | Op::SubcoreBarrier
        | Op::Dma { .. }
        | Op::WaitDma { .. }
        | Op::Accumulator { .. }
        | Op::WaitMma { .. }
        | Op::Forget { .. }
        | Op::Dot { .. }
        | Op::Relayout { .. }
        | Op::SetRegisters { .. }
        | Op::WarpMap { .. } => true,
        Op::Signal { semaphore, .. } | Op::WaitSignal { semaphore, .. } => {
            in_space(*semaphore, Space::RegularSemaphore)
        }
        _ => op.accessed().is_some_and(|(memory, _)| in_space(memory, Space::Tensor)),
    };
    let suits_lane = op.is_pure() && !matches!(op, Op::Alias { .. } | Op::TmemAlias { .. })
        || op.accessed().is_some()
        || matches!(
            op,
            Op::For { .. }
                | Op::While { .. }
                | Op::If { .. }
                | Op::Scope { .. }
                | Op::Yield { .. }
                | Op::Print { .. }
                | Op::Assert { .. }
                | Op::Promise { .. }
                | Op::Ptx { .. }
                | Op::Return { .. }
        );
    let (place, help) = match (op, level) {
        (Op::Window { .. }, _) if !is_outermost => {
            ("in a region", "put it at the top of the kernel")
        }
        (Op::Return { .. }, Level::Thread | Level::Warp) => {
            ("outside a custom primitive", "end other regions with `yield`")
        }
        (Op::LaneIndex | Op::Ptx { .. }, Level::Thread | Level::Warp) => {
            ("outside a custom primitive", "put it in the body of a `custom`")
        }
        (_, Level::Warp) if needs_thread => {
            ("in a `warp_map`", "it needs the whole thread, so put it before or after")
        }
        (_, Level::Lane) if needs_thread || !suits_lane => {
            ("in a custom primitive", "one lane can't do it, so put it before or after")
        }
        (_, Level::Thread) => return Ok(()),
        _ => return check_register_use(kernel, inst, level),
    };
    Err(Diagnostic::error(codes::MISPLACED_OPERATION, format!("`{}` is {place}", op.name()))
        .with_help(help))
}

/// That an operation's tiles fit in a GPU's registers at `level`. The diagnostic has no place.
pub fn check_register_use(kernel: &Kernel, inst: Inst, level: Level) -> Result<(), Diagnostic> {
    let most = limits::TILE_ELEMENTS >> (Level::Thread.lane_bits() - level.lane_bits());
    let filled = match *kernel.op(inst) {
        Op::Store { target, .. } | Op::Atomic { target, .. } => kernel.ty(target).array(),
        Op::Accumulator { ref array } => Some(array),
        _ => None,
    };
    let tiles = kernel
        .results(inst)
        .iter()
        .map(|&result| kernel.ty(result))
        .filter(|ty| ty.space().is_none());
    let Some(array) =
        tiles.filter_map(Type::array).chain(filled).find(|array| array.elements() > most.into())
    else {
        return Ok(());
    };
    let holder = match level {
        Level::Thread => "thread",
        Level::Warp => "warp",
        Level::Lane => "lane",
    };
    Err(Diagnostic::error(
        codes::OUT_OF_RANGE,
        format!("a tile of {array} is too large for one {holder}'s registers"),
    )
    .with_help(format!("work on slices of at most {most} elements, in a loop")))
}

/// The error for a use of `value` in the body of `owner`, which it was made outside of.
pub(super) fn check_capture(
    kernel: &Kernel,
    owner: Inst,
    value: Value,
    subject: &str,
) -> Result<(), Diagnostic> {
    let ty = kernel.ty(value);
    let (message, help) = match (kernel.op(owner), ty) {
        (_, Type::Invalid) => return Ok(()),
        (Op::Custom { .. }, _) => (
            format!("the body of a custom primitive uses {subject} from outside"),
            "pass it as an argument, and use the body's own name for it",
        ),
        (_, Type::Tile(_) | Type::Ref(Space::Accumulator, _)) if !ty.is_scalar() => (
            format!("a `warp_map` uses {subject}, which is spread over all four warps"),
            "`store` it in shared memory first, and `load` what each warp needs",
        ),
        _ => return Ok(()),
    };
    let error = Diagnostic::error(codes::CAPTURED_VALUE, message).with_help(help);
    let made = kernel.defining_span(value).cloned();
    Err(made.into_iter().fold(error, |error, span| error.with_label(span, "it is made here")))
}

/// That the body of a custom primitive ends as it should. The diagnostic has its place.
pub(super) fn check_return(kernel: &Kernel, custom: Inst, body: Region) -> Result<(), Diagnostic> {
    let Op::Custom { results, .. } = kernel.op(custom) else { return Ok(()) };
    let span = |inst| kernel.span_of(inst).clone();
    let mut returns =
        kernel.walk_region(body).filter(|&inst| matches!(kernel.op(inst), Op::Return { .. }));
    let only = match (returns.next(), returns.next()) {
        (Some(only), None) => only,
        (Some(first), Some(second)) => {
            return Err(Diagnostic::error(
                codes::SECOND_RETURN,
                "the body of a custom primitive has a second `return`",
            )
            .at(span(second))
            .with_label(span(first), "this is the first")
            .with_help("keep one, last in the body, and choose its values with `select` or `if`"));
        }
        (None, _) => {
            return Err(Diagnostic::error(
                codes::MISSING_RETURN,
                "the body of a custom primitive has no `return`",
            )
            .at(span(custom))
            .with_help("end it with `return`, and a value for each result"));
        }
    };
    if kernel.insts(body).last() != Some(&only) {
        let message = "`return` is not the last operation of its custom primitive's body";
        return Err(Diagnostic::error(codes::RETURN_NOT_LAST, message)
            .at(span(only))
            .with_help("move it to the end of the body, outside any loop or branch"));
    }
    let found: Vec<_> = kernel.yields(body).iter().map(|&value| kernel.ty(value).clone()).collect();
    let wanted = results.iter().map(|(array, form)| lane_type(&Type::Tile(array.clone()), form));
    let Some(wanted) = wanted.collect::<Option<Vec<_>>>() else { return Ok(()) };
    if found == wanted || found.contains(&Type::Invalid) {
        return Ok(());
    }
    let [found, wanted] = [found, wanted].map(|types| crate::typing::list(&types));
    Err(Diagnostic::error(
        codes::RETURN_MISMATCH,
        format!("`return` gives {found}, but each lane owes {wanted}"),
    )
    .at(span(only))
    .with_label(span(custom), "the results are declared here")
    .with_help("return a scalar for a scalar result, and for a tile the lane's own elements along one axis"))
}
