use crate::args::{self, KernelChoice, find_gpu};
use crate::report::Report;
use crate::request::{Request, check_outputs};
use serde_json::json;
use smalti::internal::{CATALOG, Expected};
use smalti::{Device, Error, Kernel, Result, Tensor};
use smalti_diag::codes;
use smalti_examples::{EXAMPLES, TEXT_EXAMPLES};
use smalti_tensor::{Tolerance, compare};
use std::time::Duration;

struct Case {
    name: String,
    kernel: Kernel,
    inputs: Vec<Tensor>,
    expected: Vec<Expected>,
}

pub fn selftest(args: &args::Selftest, report: &mut Report) -> Result<()> {
    let gpu = if args.require_gpu { Ok(Device::gpu(0)?) } else { find_gpu()? };
    let mut options = smalti::SimulatorOptions::default();
    options.pedantic = true;
    let simulator = Device::simulator_with(options);
    let main_device = gpu.as_ref().unwrap_or(&simulator);
    report.line(match &gpu {
        Ok(gpu) => format!("GPU: {gpu} ({})\n", gpu.target()),
        Err(absence) => format!("Only the simulator is tested: {}.\n", why_no_gpu(absence)),
    });
    report.field("gpu", gpu.as_ref().ok().map(Device::to_string));

    let cases = cases(main_device)?;
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    let row =
        |[name, sim, gpu, both]: [&str; 4]| format!("{name:<width$}  {sim:<12}  {gpu:<12}  {both}");
    report.line(row(["kernel", "simulator", "GPU", "GPU against simulator"]));
    let (mut rows, mut failures, mut failed) = (Vec::new(), Vec::new(), 0);
    for case in &cases {
        let compiled = case.kernel.compile(main_device.target())?;
        let failures_before = failures.len();
        let mut trial = |device: &Device| {
            let run = device.run(&compiled, &case.inputs.iter().collect::<Vec<_>>());
            let verdict = run.as_ref().map_err(Error::clone).and_then(|run| {
                check_outputs(&case.kernel, &case.expected, &run.outputs)?;
                Error::if_any(run.warnings.clone())
            });
            let cell = verdict
                .as_ref()
                .map_or_else(|error| format!("FAILED {}", error.code()), |()| "ok".to_owned());
            for diagnostic in verdict.err().iter().flat_map(Error::diagnostics) {
                failures
                    .push(diagnostic.clone().with_note(format!("in `{}` on {device}", case.name)));
            }
            (cell, run.ok().map(|run| run.outputs))
        };
        let (on_simulator, simulated) = trial(&simulator);
        let (on_gpu, measured) = gpu.as_ref().map_or(("not run".to_owned(), None), &mut trial);
        let both = simulated.zip(measured).map_or("-".to_owned(), |(a, b)| difference(&a, &b));
        report.line(row([&case.name, &on_simulator, &on_gpu, &both]));
        rows.push(json!({"kernel": case.name, "simulator": on_simulator, "gpu": on_gpu, "difference": both}));
        failed += usize::from(failures.len() > failures_before);
    }
    report.line(format!("\n{} passed, {failed} failed", cases.len() - failed));
    report.field("results", rows);
    Error::if_any(failures)
}

pub(super) fn why_no_gpu(absence: &Error) -> &str {
    match absence.code() {
        codes::NO_DRIVER => "no CUDA driver was found",
        _ => absence.diagnostics()[0].message(),
    }
}

/// Tensor cores may sum in another order than the simulator, so a difference alone is no failure.
fn difference(first: &[Tensor], second: &[Tensor]) -> String {
    let comparisons: Vec<_> =
        first.iter().zip(second).map(|(a, b)| compare(a, b, Tolerance::EXACT)).collect();
    let largest = comparisons.iter().map(|comparison| comparison.max_abs_error).fold(0.0, f64::max);
    match comparisons.iter().map(|comparison| comparison.mismatches).sum::<usize>() {
        0 => "identical".to_owned(),
        count => format!("{count} differ, by at most {largest:.1e}"),
    }
}

fn cases(device: &Device) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for example in EXAMPLES {
        let (inputs, output) = (example.data)()?;
        let expected = vec![Expected::Near(output, Tolerance::EXACT)];
        cases.push(Case {
            name: example.name.to_owned(),
            kernel: (example.kernel)()?,
            inputs,
            expected,
        });
    }
    for (name, text) in TEXT_EXAMPLES {
        let request =
            Request::of_kernel(Kernel::parse(name, text)?, &[], device.target(), Duration::ZERO)?;
        cases.push(Case::new((*name).to_owned(), request)?);
    }
    for (entry, (specs, settings)) in
        CATALOG.iter().flat_map(|entry| entry.trials.iter().map(move |trial| (entry, trial)))
    {
        let owned = |(name, value): (&&str, &&str)| ((*name).to_owned(), (*value).to_owned());
        let choice = KernelChoice {
            kernel: entry.name.to_owned(),
            target: None,
            inputs: entry.inputs.iter().zip(*specs).map(owned).collect(),
            settings: settings.iter().map(|(key, value)| owned((key, value))).collect(),
        };
        let settings: String =
            settings.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        let name = format!("{} {}{settings}", entry.name, specs.join(" "));
        cases.push(Case::new(name, Request::new(&choice, device)?)?);
    }
    Ok(cases)
}

impl Case {
    fn new(name: String, mut request: Request) -> Result<Case> {
        let inputs = request.take_inputs()?;
        let expected = request.reference(&inputs.iter().collect::<Vec<_>>())?;
        Ok(Case { name, kernel: request.kernel, inputs, expected })
    }
}
