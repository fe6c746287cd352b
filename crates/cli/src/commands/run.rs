use super::compile::{compile_step, describe};
use crate::args::{self, DeviceChoice, find_gpu};
use crate::progress::ProgressLine;
use crate::report::Report;
use crate::request::{Request, assign, check_outputs};
use smalti::{Device, Result, Tensor};
use std::time::Instant;

pub fn run(args: &args::Run, report: &mut Report) -> Result<()> {
    let mut options = args.simulator.options();
    let progress = ProgressLine::attach(&mut options, report);
    let verdict = super::sim::verdict(&options);
    let simulator = Device::simulator_with(options);
    let (device, remark) = match args.device {
        DeviceChoice::Gpu => (Device::gpu(0)?, String::new()),
        DeviceChoice::Sim | DeviceChoice::Eval => (simulator, verdict),
        DeviceChoice::Auto => match find_gpu()? {
            Ok(gpu) => (gpu, String::new()),
            Err(absence) => {
                (simulator, format!("{verdict}; {}", super::selftest::why_no_gpu(&absence)))
            }
        },
    };

    let mut request = Request::new(&args.choice, &device)?;
    let kernel = request.kernel.clone();
    let names: Vec<_> = kernel.outputs().map(|param| param.name.as_str()).collect();
    let destinations = assign(kernel.name(), "output", &names, &args.outputs)?;
    let suffix = match &request.random_inputs()[..] {
        [] => String::new(),
        random => format!(", with random {}", random.join(", ")),
    };
    describe(&request, &suffix, report);

    let compiled = match args.device {
        DeviceChoice::Eval => None,
        _ => Some(compile_step(&request, args.no_fallback, report)?),
    };
    let inputs = request.take_inputs()?;
    let inputs: Vec<_> = inputs.iter().collect();
    let outputs = match &compiled {
        Some(compiled) => {
            report.field("device", if device.is_gpu() { "gpu" } else { "sim" });
            report.field("device_name", device.to_string());
            let run = device.run(compiled, &inputs);
            drop(progress);
            let run = run?;
            report.step("run", &format!("ran on {device}"), run.time, &remark);
            report.warn(run.warnings);
            run.outputs
        }
        None => {
            report.field("device", "eval");
            let start = Instant::now();
            let outputs = kernel.evaluate(&inputs)?;
            report.step("run", "ran on the evaluator", start.elapsed(), "");
            outputs
        }
    };

    // The evaluator would only agree with itself.
    if !args.no_reference && (compiled.is_some() || request.has_own_reference()) {
        compare(&request, &inputs, &outputs, report)?;
    }
    for (output, path) in outputs.iter().zip(destinations) {
        let Some(path) = path else { continue };
        output.save(path)?;
        report.line(format!("  wrote {path}"));
    }
    Ok(())
}

fn compare(
    request: &Request,
    inputs: &[&Tensor],
    outputs: &[Tensor],
    report: &mut Report,
) -> Result<()> {
    let start = Instant::now();
    let error = check_outputs(&request.kernel, &request.reference(inputs)?, outputs)?;
    let what =
        if request.has_own_reference() { "matches the reference" } else { "matches the evaluator" };
    let detail =
        if error == 0.0 { "exactly".to_owned() } else { format!("largest error {error:.1e}") };
    report.step("reference", what, start.elapsed(), &detail);
    report.field("max_abs_error", error);
    Ok(())
}
