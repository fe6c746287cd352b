//! Running tile IR on the evaluator: a kernel as it was written, or as it was legalised for a TPU.

use crate::arguments::with_buffers;
use crate::compiled::Compiled;
use crate::kernel::{Kernel, ir_of};
use crate::run::Run;
use crate::target::Target;
use smalti_diag::{Diagnostic, Result, codes};
use smalti_eval::{Options, Report, run_on_devices};
use smalti_sim::Numerics;
use smalti_tensor::{Tensor, file, memory};
use std::time::Instant;

impl Kernel {
    /// Runs on the reference evaluator, which defines what the kernel means and compiles nothing.
    /// What the kernel prints goes to standard output, and any warnings to standard error.
    pub fn evaluate(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let (outputs, report) = evaluate_with_report(self, inputs)?;
        file::write_stdout(&report.printed)?;
        report.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        Ok(outputs)
    }
}

/// As [`Kernel::evaluate`], but it gives the evaluator's warnings and what was printed.
pub fn evaluate_with_report(kernel: &Kernel, inputs: &[&Tensor]) -> Result<(Vec<Tensor>, Report)> {
    let ir = ir_of(kernel)?;
    with_buffers(kernel, inputs, |buffers| smalti_eval::run(ir, buffers, &Options::default()))
}

impl Compiled {
    /// Runs a TPU's [legalised](Compiled::legalized) kernel on the evaluator, with a TPU's rules for
    /// windows, DMAs and blocks. It doesn't model a TPU's rounding, or say anything about its speed.
    /// It refuses a GPU's kernel, which a [`Device`](crate::Device) runs.
    pub fn evaluate(&self, inputs: &[&Tensor]) -> Result<Run> {
        let (outputs, run) = with_buffers(self.kernel(), inputs, |buffers| {
            evaluate_for_tpu(self, buffers, &Default::default())
        })?;
        Ok(Run { outputs, ..run })
    }
}

/// Refuses the simulator's options that the evaluator, which runs a TPU's kernels, can't honour.
pub fn check_tpu_options(target: Target, options: &smalti_sim::Options) -> Result<()> {
    let error = if options.numerics == Numerics::Hardware {
        let message = format!("smalti has no model of how a {target} adds up products");
        Diagnostic::error(codes::BAD_ARGUMENTS, message)
            .with_help("leave `numerics` out, or choose a GPU as the target")
    } else if options.keep_going || !options.allow.is_empty() {
        let message =
            format!("a kernel for {target} runs on the evaluator, which can't go past a fault");
        Diagnostic::error(codes::BAD_ARGUMENTS, message)
            .with_help("leave `keep_going` and `allow` out, or choose a GPU as the target")
    } else {
        return Ok(());
    };
    Err(error.into())
}

/// With several devices, these are the first one's buffers, and the others get copies.
pub(crate) fn evaluate_for_tpu(
    compiled: &Compiled,
    buffers: &mut [&mut [u8]],
    simulator: &smalti_sim::Options,
) -> Result<Run> {
    let others = (1..compiled.kernel().devices()).map(|_| copies_of(buffers, 0..buffers.len()));
    let mut others = others.collect::<Result<Vec<_>>>()?;
    let mut devices = vec![Vec::from_iter(buffers.iter_mut().map(|buffer| &mut **buffer))];
    devices.extend(borrowed(&mut others));
    evaluate_on_devices(compiled, &mut devices, simulator)
}

/// Of the simulator's options, it takes `checks`, `seed` and `is_cancelled`.
pub(crate) fn evaluate_on_devices(
    compiled: &Compiled,
    devices: &mut [Vec<&mut [u8]>],
    simulator: &smalti_sim::Options,
) -> Result<Run> {
    let (start, mosaic) = (Instant::now(), compiled.mosaic()?);
    check_tpu_options(compiled.target(), simulator)?;
    let mut options = Options::default();
    (options.tpu_rules, options.is_cancelled) = (true, simulator.is_cancelled.clone());
    (options.checks_undefined, options.checks_order) = (simulator.checks, simulator.checks);
    options.seed = simulator.seed;
    options.max_shared_bytes = options.max_shared_bytes.max(compiled.target().vmem_bytes() as u64);

    // Legalising keeps values, but not every fault: it fills memory, joins slices, and turns
    // casts into arithmetic. It also widens loads, and discards what they weren't asked for.
    let warnings = {
        let copies = devices.iter().map(|buffers| copies_of(buffers, 0..buffers.len()));
        let mut copies = copies.collect::<Result<Vec<_>>>()?;
        run_on_devices(ir_of(compiled.kernel())?, &mut borrowed(&mut copies), &options)?.warnings
    };

    (options.checks_undefined, options.allows_loads_during_copies) = (false, true);
    let originals = devices.iter().map(|it| copies_of(it, mosaic.originals.iter().copied()));
    let mut originals = originals.collect::<Result<Vec<_>>>()?;
    let mut all = borrowed(&mut originals);
    for (all, own) in all.iter_mut().zip(devices) {
        all.splice(..0, own.iter_mut().map(|buffer| &mut **buffer));
    }
    let printed = run_on_devices(&mosaic.legal, &mut all, &options)?.printed;
    Ok(Run::in_place(start.elapsed(), warnings, printed))
}

fn borrowed(devices: &mut [Vec<Vec<u8>>]) -> Vec<Vec<&mut [u8]>> {
    devices.iter_mut().map(|own| own.iter_mut().map(Vec::as_mut_slice).collect()).collect()
}

fn copies_of(buffers: &[&mut [u8]], params: impl Iterator<Item = usize>) -> Result<Vec<Vec<u8>>> {
    params.map(|param| Ok(memory::copy(buffers[param], "a copy of an input")?)).collect()
}
