//! `smalti selftest`: runs the examples and the library on the simulator and on any GPU, and compares them.

use crate::args::{self, KernelChoice, aimed_at, find_gpu, parse_gpu_target};
use crate::report::Report;
use crate::request::{Request, check_outputs};
use serde_json::json;
use smalti::internal::{CATALOG, Expected};
use smalti::{Compiled, Device, Diagnostic, Error, Kernel, Result, Tensor};
use smalti_diag::codes;
use smalti_examples::{EXAMPLES, TEXT_EXAMPLES};
use smalti_runtime::{capability_of, launch_of, parse_ptx, simulator_of};
use smalti_sim::{Inexact, Options};
use smalti_tensor::{Comparison, Tolerance, compare_bits};
use std::collections::BTreeMap;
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

type Opcodes = BTreeMap<String, Inexact>;

/// The GPU's outputs against the simulator's. With nothing inexact, any difference is a failure.
struct Agreement<'a> {
    outputs: Vec<Comparison>,
    inexact: &'a Opcodes,
}

pub fn selftest(args: &args::Selftest, report: &mut Report) -> Result<()> {
    let named = parse_gpu_target(&args.target)?;
    let gpu = match find_gpu(named)? {
        Err(absence) if args.require_gpu => return Err(absence),
        found => found.map(|gpu| aimed_at(gpu, named)),
    };
    let target = gpu.as_ref().map_or(named.unwrap_or_default(), Device::target);
    let mut options = Options::default();
    (options.pedantic, options.numerics) = (true, args.numerics);
    options.capability = gpu.as_ref().ok().and_then(capability_of);
    let simulator = simulator_of(target, options);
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
    let mut reasons = BTreeMap::new();
    for case in &cases {
        let compiled = case.kernel.compile(target)?;
        let inexact =
            parse_ptx(compiled.ptx())?.inexact_opcodes(launch_of(&compiled)?, args.numerics)?;
        let simulated = case.run(&compiled, &simulator);
        let measured = gpu.as_ref().ok().map(|gpu| case.run(&compiled, gpu));
        let agreement = measured.as_ref().and_then(|it| Agreement::of(it, &simulated, &inexact));
        let both = agreement.as_ref().map_or("-".to_owned(), Agreement::cell);
        let on_gpu = measured.as_ref().map_or("not run".to_owned(), Trial::cell);
        report.line(row([&case.name, &simulated.cell(), &on_gpu, &both]));
        rows.push(json!({
            "kernel": case.name,
            "simulator_ok": simulated.verdict.is_ok(),
            "gpu_ok": measured.as_ref().map(|trial| trial.verdict.is_ok()),
            "differing_elements": agreement.as_ref().map(Agreement::differing),
            "max_difference": agreement.as_ref().map(Agreement::largest),
            "inexact": Vec::from_iter(inexact.keys()),
        }));
        let verdicts = measured.into_iter().chain([simulated]).map(|trial| trial.verdict);
        let errors: Vec<_> = verdicts
            .chain(agreement.as_ref().map(|it| it.verdict(case)))
            .filter_map(Result::err)
            .collect();
        failed += usize::from(!errors.is_empty());
        failures.extend(errors.iter().flat_map(Error::diagnostics).cloned());
        reasons.extend(agreement.iter().flat_map(|it| it.inexact.clone()));
    }
    if !reasons.is_empty() {
        report.line("\nKernels with these are held only to their reference's tolerance:");
    }
    for (opcode, why) in reasons {
        report.line(format!("  {opcode}: {}", why.reason()));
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

impl<'a> Agreement<'a> {
    fn of(gpu: &Trial, simulator: &Trial, inexact: &'a Opcodes) -> Option<Agreement<'a>> {
        let pairs = gpu.outputs.as_ref()?.iter().zip(simulator.outputs.as_ref()?);
        Some(Agreement { outputs: pairs.map(|(a, b)| compare_bits(a, b)).collect(), inexact })
    }

    fn differing(&self) -> usize {
        self.outputs.iter().map(|it| it.mismatches).sum()
    }

    fn largest(&self) -> f64 {
        self.outputs.iter().map(|it| it.max_abs_error).fold(0.0, f64::max)
    }

    fn cell(&self) -> String {
        let found = match self.differing() {
            0 => "identical".to_owned(),
            count => format!("{count} differ, by at most {:.1e}", self.largest()),
        };
        let opcodes = Vec::from_iter(self.inexact.keys().map(String::as_str));
        match (self.differing(), &opcodes[..]) {
            (0, []) => found,
            (_, []) => format!("FAILED: {found}"),
            _ => format!("{found}; needn't be exact: {}", opcodes.join(", ")),
        }
    }

    fn verdict(&self, case: &Case) -> Result<()> {
        let outputs = case.kernel.outputs().zip(&self.outputs);
        let wrong = outputs.filter(|(_, it)| self.inexact.is_empty() && !it.matches());
        let faults = wrong.map(|(param, comparison)| {
            let name = &param.name;
            let message = format!("the GPU's `{name}` isn't the simulator's, bit for bit: {comparison}");
            Diagnostic::error(codes::WRONG_RESULT, message)
                .with_note(format!("in `{}`, whose instructions should all be exact", case.name))
                .with_help("the simulator's model of this GPU may be wrong: please report it, with the GPU's name")
        });
        Error::if_any(faults.collect())
    }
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
