//! Checks a kernel on a GPU, and then times it beside cuBLAS or a copy.

mod baseline;
mod check;
mod figures;
mod python;
mod rig;
mod sweep;

use super::steps::{compile_step, describe};
use crate::args::{self, KernelChoice, aimed_at, find_gpu, parse_gpu_target};
use crate::report::{Report, count};
use crate::request::Request;
use check::Checker;
use figures::Scale;
use rig::Bench;
use smalti::internal::{CATALOG, Entry, Settings, Work};
use smalti::{Diagnostic, Error, Kernel, Result, Tensor};
use smalti_cuda::{Gpu, Product};
use smalti_diag::codes;
use smalti_runtime::tuning::sets::{self, Sets};
use smalti_runtime::tuning::stopwatch::Stopwatch;
use std::path::PathBuf;

pub fn bench(args: &args::Bench, python_path: &[PathBuf], report: &mut Report) -> Result<()> {
    report.field("measured", false);
    let entry = CATALOG.iter().find(|entry| entry.name == args.choice.kernel);
    let axes = entry.map_or(&[][..], |entry| entry.timing.sweep);
    if args.sweep && axes.is_empty() {
        let message = format!("`{}` has no configurations to sweep", args.choice.kernel);
        return Err(Diagnostic::error(codes::BAD_SETTING, message)
            .with_help("drop `--sweep`")
            .into());
    }
    let target = parse_gpu_target(&args.choice.target)?;
    let device = aimed_at(find_gpu(target)?.map_err(nothing_was_timed)?, target);
    let (gpu, choice) = (Gpu::open(0)?, with_large_inputs(&args.choice, entry));

    let mut request = Request::new(&choice, &device)?;
    describe(&request, &format!(", on {device}"), report);
    report.field("device_name", device.to_string());
    let mut compiled = compile_step(&request, args.no_fallback, report)?;
    let inputs = request.take_inputs()?;
    let inputs: Vec<&Tensor> = inputs.iter().collect();
    let mut checker = Checker::new(&request, &inputs, args.no_reference, report)?;
    checker.report_on(&device, &compiled, report)?;

    let (kernel, stream) = (&request.kernel, gpu.stream()?);
    let is_product = entry.is_some_and(|entry| matches!(entry.timing.work, Work::Matmul));
    let product = is_product.then(|| baseline::product_of(kernel, &choice.settings));
    let operations = operations(kernel, entry, &choice)?;
    let scale = Scale { operations, bytes: sets::bytes_moved(kernel), is_real: !gpu.is_emulated() };
    let sets = Sets::new(&gpu, &stream, kernel, &inputs)?;
    let stopwatch = Stopwatch::new(&gpu, &stream, args.runs as usize)?;
    let mut bench = Bench { device: &device, gpu: &gpu, checker, sets: &sets, stopwatch, scale };
    if args.sweep {
        compiled = sweep::fastest(&mut bench, &choice, axes, compiled, args.no_fallback, report)?;
    }

    // The winner of a sweep is timed again, as its first time may have won by luck.
    let (baseline, contender) =
        baseline::choose(&mut bench, &stream, kernel, product, python_path, report)?;
    let [ours, theirs] = bench.stopwatch.time([sets.launcher(&gpu, &compiled)?, contender])?;
    report.line(format!(
        "  {} of each, on {} of arrays in turn",
        count(args.runs, "run"),
        count(sets.count() as u64, "set")
    ));
    report.field("runs", args.runs);
    report.field("sets", sets.count());
    scale.report(&ours, (baseline, &theirs), report);
    Ok(())
}

fn nothing_was_timed(absence: Error) -> Error {
    let note = "`smalti bench` needs a GPU, so nothing was timed. Without one, \
                `smalti run --report FILE.html` counts bank conflicts and sectors";
    absence.map(|cause| cause.with_note(note))
}

/// A library kernel's usual inputs are too small to fill a GPU.
fn with_large_inputs(choice: &KernelChoice, entry: Option<&Entry>) -> KernelChoice {
    let mut choice = choice.clone();
    if let Some(entry) = entry.filter(|_| choice.inputs.is_empty()) {
        let pairs = entry.inputs.iter().zip(entry.timing.inputs);
        choice.inputs = pairs.map(|(name, spec)| (name.to_string(), spec.to_string())).collect();
    }
    choice
}

/// The floating-point operations of one run, if those are what limits the kernel.
fn operations(
    kernel: &Kernel,
    entry: Option<&Entry>,
    choice: &KernelChoice,
) -> Result<Option<f64>> {
    let Some(entry) = entry else { return Ok(None) };
    let inputs: Vec<_> = kernel.inputs().map(|it| (it.dtype, it.shape.clone())).collect();
    Ok(match entry.timing.work {
        Work::Bytes => None,
        Work::Matmul => {
            let Product { batch, size, .. } = baseline::product_of(kernel, &choice.settings);
            Some(2.0 * batch as f64 * size.iter().map(|&it| it as f64).product::<f64>())
        }
        Work::Operations(count) => {
            Some(count(&inputs, &Settings::new(entry, choice.settings.clone())?)?)
        }
    })
}
