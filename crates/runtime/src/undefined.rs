//! Undefined values in a simulation: unwritten memory, padding, and quotients that don't exist.
//!
//! Whether one matters is a question about elements, which PTX has packed and shuffled, and following
//! them is dear. So the simulator only notes that it has met one. The evaluator then runs the kernel
//! as it was written, and says whether the value decides anything or reaches an output.
//! Where the evaluator can't run the kernel, the simulator follows the values after all.

use crate::kernel::{Access, Kernel, ir_of};
use smalti_diag::{Diagnostic, Error, Kind, Result, Severity, codes};
use smalti_ir::analysis::{Reach, root_of, tmem_layout};
use smalti_ir::{Definition, Op};
use smalti_launch::Launch;
use smalti_sim::{Options, Report, Undefined, Unwritten};
use smalti_tensor::{Tensor, poisoned};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Calls `simulate`, which runs the kernel's PTX, and adds the verdict on undefined values.
pub(crate) fn with_verdict(
    kernel: &Kernel,
    launch: &Launch,
    buffers: &mut [&mut [u8]],
    mut options: Options,
    simulate: impl FnOnce(&mut [&mut [u8]], &Options) -> Result<Report>,
) -> Result<Report> {
    if !options.checks {
        return simulate(buffers, &options);
    }
    let (ir, params) = (ir_of(kernel).ok(), kernel.params());
    let evaluated = ir.filter(|ir| !ir.has_inline_ptx());
    let outputs = (0..params.len()).filter(|&at| params[at].access == Access::Out);
    let declares_workspace = ir.is_some_and(|ir| ir.params().len() > params.len());
    let workspace = (params.len()..launch.buffers.len()).filter(|_| declares_workspace);
    let undefined = Arc::new(Undefined {
        empty_buffers: outputs.chain(workspace).collect(),
        discarded_buffers: (ir.into_iter().flat_map(|ir| discarded(ir)))
            .chain(params.len()..launch.buffers.len())
            .collect(),
        is_followed: evaluated.is_none(),
        was_seen: ir.is_some_and(|ir| may_go_unseen(ir)).into(),
        ..Undefined::default()
    });
    options.undefined = Some(undefined.clone());
    let with_warnings = |mut report: Report| {
        let warning =
            |it: &Unwritten| Some(it.warning(launch).at(params.get(it.buffer)?.span.clone()));
        report.warnings.extend(report.unwritten.iter().filter_map(warning));
        report
    };
    if evaluated.is_none() {
        return simulate(buffers, &options).map(with_warnings);
    }
    let before = updated_inputs(kernel, buffers)?;
    let outcome = simulate(buffers, &options);

    let was_seen = undefined.was_seen.load(Relaxed);
    match outcome {
        Ok(report) if !was_seen => Ok(with_warnings(report)),
        Ok(mut report) => {
            let has_allowed = |it: &Diagnostic| it.code() == codes::FAULTS_ALLOWED;
            let allowed = report.warnings.iter().position(has_allowed);
            match (evaluate(kernel, buffers, before, &options, report.instructions), allowed) {
                (Ok(warnings), _) => report.warnings.extend(warnings),
                // The evaluator can't go past what the simulator was allowed to.
                (Err(stop), Some(at)) if is_passable_fault(&stop) => {
                    report.warnings[at] = without_verdict(report.warnings[at].clone(), &stop);
                }
                (Err(fault), _) => {
                    let about_allowances = report.warnings.iter().filter(|it| has_allowed(it));
                    return joined(fault.diagnostics().iter().chain(about_allowances));
                }
            }
            Ok(report)
        }
        Err(fault) if !was_seen => Err(fault),
        Err(fault) if options.keep_going && fault.code().kind() != Kind::Usage => {
            let (mut faults, warnings) = faults_and_warnings(&fault);
            match evaluate(kernel, buffers, before, &options, 0) {
                Err(verdict) if is_about_undefined(&verdict) => {
                    faults.extend_from_slice(verdict.diagnostics())
                }
                Err(stop) if stop.code() == codes::INTERRUPTED => return Err(stop),
                Err(stop) => {
                    let last = faults.pop().map(|it| without_verdict(it, &stop));
                    faults.extend(last);
                }
                Ok(_) => {}
            }
            joined(faults.iter().chain(&warnings))
        }
        // An undefined address or branch may have led to it. A race is more likely their cause.
        Err(fault) if fault.code().kind() != Kind::Race => {
            let cause = evaluate(kernel, buffers, before, &options, 0).err();
            let Some(cause) = cause.filter(is_about_undefined) else { return Err(fault) };
            joined(cause.diagnostics().iter().chain(&faults_and_warnings(&fault).1))
        }
        Err(fault) => Err(fault),
    }
}

/// The parameters that the caller throws away.
fn discarded(ir: &smalti_ir::Kernel) -> Vec<usize> {
    let parameter = |inst| {
        let Op::Discard { target } = *ir.op(inst) else { return None };
        let Definition::Param(index) = ir.definition(root_of(ir, target)) else { return None };
        Some(index)
    };
    ir.walk().filter_map(parameter).collect()
}

fn faults_and_warnings(error: &Error) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
    error.diagnostics().iter().cloned().partition(|it| it.severity() == Severity::Error)
}

fn joined<'a>(diagnostics: impl Iterator<Item = &'a Diagnostic>) -> Result<Report> {
    Error::if_any(diagnostics.cloned().collect()).map(|()| Report::default())
}

fn without_verdict(diagnostic: Diagnostic, stop: &Error) -> Diagnostic {
    diagnostic.with_note(format!(
        "undefined values weren't judged to the end: the evaluator does that, and it stopped at {}",
        stop.code()
    ))
}

/// Whether the evaluator stopped at a kind of fault that the simulator finds too, and can go past.
pub fn is_passable_fault(stop: &Error) -> bool {
    matches!(stop.code().kind(), Kind::Race | Kind::OutOfBounds | Kind::BarrierMisuse)
}

/// Whether memory can be undefined while a first simulation sees an earlier write in it: another
/// array's, or one of a thread that is a round behind.
fn may_go_unseen(ir: &smalti_ir::Kernel) -> bool {
    let reach = Reach::of(ir);
    let mut columns = 0;
    let is_repeated = !ir.run_time_sizes.is_empty();
    ir.walk().any(|inst| match *ir.op(inst) {
        Op::Tmem { ref array, layout } => {
            // With more than a block has, some are reused.
            columns += layout.columns(array).next_multiple_of(4);
            reach.is_in_loop(inst) || columns > 512
        }
        Op::TmemAlias { source, ref array, layout, .. } => {
            !layout.is_plain(array) || !tmem_layout(ir, source).is_plain(ir.array(source))
        }
        Op::Smem { .. } | Op::Forget { .. } => {
            (reach.is_in_loop(inst) || is_repeated) && reach.threads(inst).len() > 1
        }
        Op::Alias { ref layout, source, .. } => {
            layout.is_none()
                || matches!(ir.defining_op(source), Some(Op::Smem { layout: None, .. }))
        }
        _ => false,
    })
}

fn is_about_undefined(fault: &Error) -> bool {
    [codes::EVAL_UNINITIALIZED, codes::EVAL_DIVISION].contains(&fault.code())
}

/// A copy of each `inout` parameter, which the simulation overwrites.
fn updated_inputs(kernel: &Kernel, buffers: &[&mut [u8]]) -> Result<Vec<Tensor>> {
    let updated = kernel.params().iter().zip(buffers).filter(|it| it.0.access == Access::InOut);
    let copy = updated.map(|(param, bytes)| {
        let mut copy = Tensor::zeros(param.dtype, &param.shape)?;
        copy.bytes_mut().copy_from_slice(bytes);
        Ok(copy)
    });
    copy.collect()
}

/// Gives the evaluator's warnings, and leaves the simulator's results as they are.
fn evaluate(
    kernel: &Kernel,
    buffers: &mut [&mut [u8]],
    updated_inputs: Vec<Tensor>,
    simulator: &Options,
    instructions: u64,
) -> Result<Vec<Diagnostic>> {
    let mut updated_inputs = updated_inputs.into_iter();
    let outputs = kernel.params().iter().map(|param| match param.access {
        Access::In => Ok(None),
        Access::InOut => Ok(updated_inputs.next()),
        Access::Out => poisoned(param.dtype, &param.shape).map(Some),
        Access::Zeroed => Tensor::zeros(param.dtype, &param.shape).map(Some),
    });
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    let mut all: Vec<_> = (outputs.iter_mut().zip(buffers))
        .map(|(output, input)| output.as_mut().map_or(&mut **input, Tensor::bytes_mut))
        .collect();
    let mut options = smalti_eval::Options::default();
    // It takes the lanes of a custom primitive one at a time.
    options.max_steps = options.max_steps.max(instructions.saturating_mul(32));
    // The simulator has judged that.
    options.allows_unfinished = true;
    options.is_cancelled = simulator.is_cancelled.clone();
    Ok(smalti_eval::run(ir_of(kernel)?, &mut all, &options)?.warnings)
}
