//! Tries each of a library kernel's configurations.

use super::figures::{self, Figures};
use super::rig::Bench;
use crate::args::KernelChoice;
use crate::report::{Report, count};
use crate::request::Request;
use serde_json::{Value, json};
use smalti::{CompileOptions, Compiled, Error, Kind, Result};
use smalti_diag::codes;

type Axes = &'static [(&'static str, &'static [&'static str])];
type Configuration = Vec<(String, String)>;

/// Every combination of the settings that `given` leaves open.
fn configurations(axes: Axes, given: &Configuration) -> Vec<Configuration> {
    let open = axes.iter().filter(|(name, _)| given.iter().all(|pair| pair.0 != *name));
    open.fold(vec![given.clone()], |all, (name, values)| {
        let with = |old: &Configuration, value: &str| {
            [&old[..], &[(name.to_string(), value.into())]].concat()
        };
        all.iter().flat_map(|old| values.iter().map(move |value| with(old, value))).collect()
    })
}

fn flags(configuration: &Configuration) -> String {
    let each: Vec<_> =
        configuration.iter().map(|(name, value)| format!("--set {name}={value}")).collect();
    if each.is_empty() { "the defaults".to_owned() } else { each.join(" ") }
}

fn object(configuration: &Configuration) -> Value {
    Value::Object(
        configuration.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect(),
    )
}

/// Whether a configuration just doesn't fit the hardware. Anything else is a fault to report.
fn does_not_fit(error: &Error) -> bool {
    error.code().kind() == Kind::Refused
        || [codes::BAD_SETTING, codes::GPU_LACKS_FEATURE].contains(&error.code())
}

struct Trial {
    configuration: Configuration,
    compiled: Compiled,
    figures: Option<Figures>,
}

/// The position of the least median, if there are times at all.
fn best(figures: impl Iterator<Item = Option<Figures>>) -> Option<usize> {
    let medians = figures.enumerate().filter_map(|(index, it)| Some((index, it?.median)));
    medians.min_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0)
}

/// Checks and times each configuration, and gives the fastest. `given` is what `choice` compiles to.
pub fn fastest(
    bench: &mut Bench,
    choice: &KernelChoice,
    axes: Axes,
    given: Compiled,
    no_fallback: bool,
    report: &mut Report,
) -> Result<Compiled> {
    let mut options = CompileOptions::new(given.target());
    options.allow_fallback = !no_fallback;
    let (mut trials, mut skipped) = (Vec::<Trial>::new(), Vec::new());
    for configuration in
        [vec![choice.settings.clone()], configurations(axes, &choice.settings)].concat()
    {
        let choice = KernelChoice { settings: configuration.clone(), ..choice.clone() };
        let mut attempt = || {
            let compiled = Request::new(&choice, bench.device)?.kernel.compile_with(&options)?;
            let is_same = |old: &Compiled| {
                (old.ptx(), old.launch_json()) == (compiled.ptx(), compiled.launch_json())
            };
            if trials.iter().any(|old| is_same(&old.compiled)) {
                return Ok(None);
            }
            bench.checker.run(bench.device, &compiled)?;
            let [times] = bench.stopwatch.time([bench.sets.launcher(bench.gpu, &compiled)?])?;
            Ok(Some((bench.scale.figures(&times), compiled)))
        };
        match attempt() {
            Ok(None) => {}
            Ok(Some((figures, compiled))) => {
                report.line(figures::line(&format!("{:<72}", flags(&configuration)), figures));
                trials.push(Trial { configuration, compiled, figures });
            }
            Err(error) if does_not_fit(&error) => {
                let why = error.diagnostics()[0].message();
                skipped.push(json!({"settings": object(&configuration), "why": why}));
            }
            Err(error) => {
                return Err(
                    error.map(|it| it.with_note(format!("this is with {}", flags(&configuration))))
                );
            }
        }
    }
    report.line(format!(
        "  tried {}, and {} didn't fit",
        count(trials.len() as u64, "configuration"),
        skipped.len()
    ));
    let row = |it: &Trial| json!({"settings": object(&it.configuration), "time": figures::object(it.figures)});
    let rows: Vec<_> = trials.iter().map(row).collect();
    let best = best(trials.iter().map(|it| it.figures)).map(|index| trials.swap_remove(index));
    let settings = best.as_ref().map(|it| object(&it.configuration));
    report.field("sweep", json!({"tried": rows, "skipped": skipped, "best": settings}));
    let Some(best) = best else { return Ok(given) };
    report.line(format!("  best: {}", flags(&best.configuration)));
    Ok(best.compiled)
}

#[test]
fn given_settings_stay_and_the_least_median_wins() {
    let axes: Axes = &[("a", &["1", "2"]), ("b", &["3", "4"]), ("c", &["5", "6"])];
    let all: Vec<_> =
        configurations(axes, &vec![("b".into(), "9".into())]).iter().map(flags).collect();
    assert_eq!((all.len(), all[1].as_str()), (4, "--set b=9 --set a=1 --set c=6"));

    let times =
        [[1, 8, 9], [5, 6, 50], [7, 7, 7]].map(|it| it.map(std::time::Duration::from_micros));
    let winner = |is_real| {
        best(
            times
                .iter()
                .map(|it| figures::Scale { operations: None, bytes: 1, is_real }.figures(it)),
        )
    };
    assert_eq!([winner(true), winner(false)], [Some(1), None]);
}
