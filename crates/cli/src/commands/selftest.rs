use crate::args::{self, KernelChoice, aimed_at, find_gpu, parse_target};
use crate::report::Report;
use crate::request::{Request, check_outputs};
use serde_json::json;
use smalti::internal::{CATALOG, Expected};
use smalti::{Compiled, Device, Diagnostic, Error, Kernel, Result, SimulatorOptions, Tensor};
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

/// What happened to a case on one device.
struct Trial {
    outputs: Option<Vec<Tensor>>,
    verdict: Result<()>,
}

pub fn selftest(args: &args::Selftest, report: &mut Report) -> Result<()> {
    let named = parse_target(&args.target)?;
    let gpu = match find_gpu(named)? {
        Err(absence) if args.require_gpu => return Err(absence),
        found => found.map(|gpu| aimed_at(gpu, named)),
    };
    let target = gpu.as_ref().map_or(named.unwrap_or_default(), Device::target);
    let mut options = SimulatorOptions::new(target);
    (options.pedantic, options.numerics) = (true, args.numerics);
    let simulator = Device::simulator_with(options);
    report.line(match &gpu {
        Ok(gpu) => format!("GPU: {gpu} ({target})\n"),
        Err(absence) => {
            format!("Only the simulator is tested, for {target}: {}.\n", why_no_gpu(absence))
        }
    });
    report.field("gpu", gpu.as_ref().ok().map(Device::to_string));
    report.field("target", target.name());

    let is_wanted = |name: &str| args.only.as_ref().is_none_or(|only| only == name);
    let cases = cases(gpu.as_ref().unwrap_or(&simulator), is_wanted, report)?;
    if let (Some(only), []) = (&args.only, &cases[..]) {
        return Err(Diagnostic::error(
            codes::BAD_ARGUMENTS,
            format!("no kernel to test is named `{only}`"),
        )
        .with_help("give a whole name from the table of `smalti selftest`, in quotes")
        .into());
    }
    let width = cases.iter().map(|case| case.name.len()).max().unwrap_or(0);
    let row =
        |[name, sim, gpu, both]: [&str; 4]| format!("{name:<width$}  {sim:<12}  {gpu:<12}  {both}");
    report.line(row(["kernel", "simulator", "GPU", "GPU against simulator"]));
    let (mut rows, mut failures, mut failed) = (Vec::new(), Vec::new(), 0);
    for case in &cases {
        let compiled = case.kernel.compile(target)?;
        let simulated = case.run(&compiled, &simulator);
        let measured = gpu.as_ref().ok().map(|gpu| case.run(&compiled, gpu));
        let difference = measured.as_ref().and_then(|measured| difference(&simulated, measured));
        let both = match difference {
            None => "-".to_owned(),
            Some((0, _)) => "identical".to_owned(),
            Some((count, largest)) => format!("{count} differ, by at most {largest:.1e}"),
        };
        let on_gpu = measured.as_ref().map_or("not run".to_owned(), Trial::cell);
        report.line(row([&case.name, &simulated.cell(), &on_gpu, &both]));
        rows.push(json!({
            "kernel": case.name,
            "simulator_ok": simulated.verdict.is_ok(),
            "gpu_ok": measured.as_ref().map(|trial| trial.verdict.is_ok()),
            "differing_elements": difference.map(|(count, _)| count),
            "max_difference": difference.map(|(_, largest)| largest),
        }));
        let errors: Vec<_> = measured
            .into_iter()
            .chain([simulated])
            .filter_map(|trial| trial.verdict.err())
            .collect();
        failed += usize::from(!errors.is_empty());
        failures.extend(errors.iter().flat_map(Error::diagnostics).cloned());
    }
    report.line(format!("\n{} passed, {failed} failed", cases.len() - failed));
    report.field("results", rows);
    Error::if_any(failures)
}

impl Trial {
    fn cell(&self) -> String {
        self.verdict
            .as_ref()
            .map_or_else(|error| format!("FAILED {}", error.code()), |()| "ok".to_owned())
    }
}

pub(super) fn why_no_gpu(absence: &Error) -> &str {
    match absence.code() {
        codes::NO_DRIVER => "no CUDA driver was found",
        _ => absence.diagnostics()[0].message(),
    }
}

/// How many elements differ, and by how much. Tensor cores may sum in another order than the
/// simulator, so a difference alone is no failure.
fn difference(first: &Trial, second: &Trial) -> Option<(usize, f64)> {
    let pairs = first.outputs.as_ref()?.iter().zip(second.outputs.as_ref()?);
    let comparisons = pairs.map(|(a, b)| compare(a, b, Tolerance::EXACT));
    Some(
        comparisons.fold((0, 0.0), |(count, largest), c| {
            (count + c.mismatches, c.max_abs_error.max(largest))
        }),
    )
}

fn cases(
    device: &Device,
    is_wanted: impl Fn(&str) -> bool,
    report: &mut Report,
) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for example in EXAMPLES.iter().filter(|example| is_wanted(example.name)) {
        let (inputs, output) = (example.data)()?;
        let expected = vec![Expected::Near(output, Tolerance::EXACT)];
        cases.push(Case {
            name: example.name.to_owned(),
            kernel: (example.kernel)()?,
            inputs,
            expected,
        });
    }
    for (name, text) in TEXT_EXAMPLES.iter().filter(|(name, _)| is_wanted(name)) {
        let request =
            Request::of_kernel(Kernel::parse(name, text)?, &[], device.target(), Duration::ZERO)?;
        cases.push(Case::new((*name).to_owned(), request, report)?);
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
        if is_wanted(&name) {
            cases.push(Case::new(name, Request::new(&choice, device)?, report)?);
        }
    }
    Ok(cases)
}

impl Case {
    fn new(name: String, mut request: Request, report: &mut Report) -> Result<Case> {
        let inputs = request.take_inputs()?;
        let expected = request.reference(&inputs.iter().collect::<Vec<_>>(), report)?;
        Ok(Case { name, kernel: request.kernel, inputs, expected })
    }

    fn run(&self, compiled: &Compiled, device: &Device) -> Trial {
        let run = device.run(compiled, &self.inputs.iter().collect::<Vec<_>>());
        let verdict = run.as_ref().map_err(Error::clone).and_then(|run| {
            check_outputs(&self.kernel, &self.expected, &run.outputs)?;
            Error::if_any(run.warnings.clone())
        });
        let place = |found: Diagnostic| found.with_note(format!("in `{}` on {device}", self.name));
        let verdict = verdict.map_err(|error| error.map(place));
        Trial { outputs: run.ok().map(|run| run.outputs), verdict }
    }
}
