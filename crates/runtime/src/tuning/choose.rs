//! Compiles each setting, ranks them, and checks the best.

use super::memory::Memory;
use super::sets::Sets;
use super::stopwatch::Stopwatch;
use crate::timing::Timer;
use crate::{Compiled, Device, Param};
use smalti_diag::{Diagnostic, Error, Kind, Result, codes};
use smalti_sim::timing::Seconds;
use smalti_tensor::Tensor;
use std::borrow::Cow;
use std::fmt;
use std::path::Path;

/// The runs of which a time is the median.
const RUNS: usize = 20;

/// What is tuned. Settings, a setting's kernels and a kernel's inputs go by their positions.
pub trait Subject<'a> {
    /// The kernels that one call runs.
    fn compile(&mut self, setting: usize) -> Result<Vec<Compiled>>;
    /// The values of an input that holds no floats, by its setting, kernel and position.
    fn input(&mut self, which: [usize; 3]) -> Result<Option<Cow<'a, Tensor>>>;
    /// Fails if the results are wrong. False if there is no reference.
    fn check(&mut self, setting: usize, kernels: &[Compiled]) -> Result<bool>;
    /// Replaces the last line of progress. An empty one ends them.
    fn show(&mut self, progress: &str) -> Result<()>;
}

type Time = Box<dyn Fn(&Compiled, &[&Tensor]) -> Result<Option<f64>>>;

/// What times kernels.
pub struct Clock {
    /// The GPU's.
    pub name: String,
    /// A kernel's seconds on these inputs. None if the driver only stands in for a GPU.
    pub time: Time,
}

/// The clock of a GPU. The simulator has none.
pub fn clock_of(device: &Device) -> Option<Clock> {
    let gpu = device.hardware()?.clone();
    let time = move |compiled: &Compiled, inputs: &[&Tensor]| {
        let stream = gpu.stream()?;
        let sets = Sets::new(&gpu, &stream, compiled.kernel(), inputs)?;
        let [mut times] =
            Stopwatch::new(&gpu, &stream, RUNS)?.time([sets.launcher(&gpu, compiled)?])?;
        times.sort();
        Ok((!gpu.is_emulated()).then(|| times[RUNS / 2].as_secs_f64()))
    };
    Some(Clock { name: device.to_string(), time: Box::new(time) })
}

/// Where a ranking's times come from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub enum Basis {
    /// They were measured now.
    Timed,
    /// They were measured earlier, on the same kind of GPU, and kept on disk.
    Remembered,
    /// They are estimates.
    Predicted,
}

impl Basis {
    /// `timed`, `remembered` or `predicted`.
    pub fn name(self) -> &'static str {
        match self {
            Basis::Timed => "timed",
            Basis::Remembered => "remembered",
            Basis::Predicted => "predicted",
        }
    }
}

/// A setting that compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// Its position among the settings.
    pub index: usize,
    /// How it is shown.
    pub name: String,
    /// Measured or predicted, as [`Ranking::basis`] says.
    pub seconds: f64,
}

/// What tuning found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ranking {
    /// The fastest is first.
    pub trials: Vec<Trial>,
    /// The name of each setting that was refused, and why.
    pub refused: Vec<(String, Error)>,
    /// Where the times come from.
    pub basis: Basis,
    /// Whether the fastest was compared with a reference.
    pub is_checked: bool,
    /// The same as `basis`, in words.
    source: String,
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.is_checked { "matches the reference" } else { "was not checked" };
        write!(f, "{}; the best {verdict}", self.source)?;
        self.trials
            .iter()
            .try_for_each(|it| write!(f, "\n  {:>8}  {}", Seconds(it.seconds), it.name))?;
        let why = |error: &Error| error.diagnostics()[0].message().to_owned();
        self.refused
            .iter()
            .try_for_each(|(name, error)| write!(f, "\n   refused  {name}: {}", why(error)))
    }
}

struct Candidate {
    trial: Trial,
    kernels: Vec<Compiled>,
}

fn blame(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.map(|it| it.with_note(format!("this is with the setting {name}")))
}

/// Ranks the settings of these `names`, and gives the kernels of the best too.
pub fn choose(
    subject: &mut dyn Subject,
    names: &[String],
    clock: Option<&Clock>,
    cache: Option<&Path>,
) -> Result<(Ranking, Vec<Compiled>)> {
    let outcome = rank(subject, names, clock, cache);
    subject.show("").and(outcome)
}

fn rank(
    subject: &mut dyn Subject,
    names: &[String],
    clock: Option<&Clock>,
    cache: Option<&Path>,
) -> Result<(Ranking, Vec<Compiled>)> {
    let (mut candidates, refused) = compile_all(subject, names)?;
    let kernels = candidates.iter().map(|it| (it.trial.index, &it.kernels[..]));
    let memory = clock.zip(cache).map(|(clock, it)| Memory::new(it, &clock.name, subject, kernels));
    let memory = memory.transpose()?;
    let (basis, source, times) = match (clock, memory.as_ref().and_then(Memory::recall)) {
        (Some(clock), Some(times)) => {
            (Basis::Remembered, format!("timed earlier on the {}", clock.name), times)
        }
        _ => match clock
            .map(|it| time_all(subject, &candidates, it))
            .transpose()?
            .flatten()
            .zip(clock)
        {
            Some((times, clock)) => (Basis::Timed, format!("timed on the {}", clock.name), times),
            None => estimate_all(subject, &candidates)
                .map(|(source, times)| (Basis::Predicted, source, times))?,
        },
    };
    if let Some(memory) = memory.filter(|_| basis == Basis::Timed) {
        memory.keep(&times);
    }
    candidates.iter_mut().zip(times).for_each(|(it, seconds)| it.trial.seconds = seconds);
    candidates.sort_by(|a, b| a.trial.seconds.total_cmp(&b.trial.seconds));

    let (kernels, best) = (std::mem::take(&mut candidates[0].kernels), &candidates[0].trial);
    subject.show(&format!("checking {}", best.name))?;
    let is_checked = subject.check(best.index, &kernels).map_err(blame(&best.name))?;
    let trials = candidates.into_iter().map(|it| it.trial).collect();
    Ok((Ranking { trials, refused, basis, is_checked, source }, kernels))
}

type Refused = Vec<(String, Error)>;

/// At least one is left.
fn compile_all(subject: &mut dyn Subject, names: &[String]) -> Result<(Vec<Candidate>, Refused)> {
    let (mut candidates, mut refused) = (Vec::new(), Vec::new());
    for (index, name) in names.iter().enumerate() {
        subject.show(&format!("compiling {} of {}: {name}", index + 1, names.len()))?;
        match subject.compile(index) {
            Ok(kernels) => candidates.push(Candidate {
                trial: Trial { index, name: name.clone(), seconds: 0.0 },
                kernels,
            }),
            Err(error)
                if error.code().kind() == Kind::Refused || error.code() == codes::BAD_SETTING =>
            {
                refused.push((name.clone(), error))
            }
            Err(error) => return Err(blame(name)(error)),
        }
    }
    match (candidates.is_empty(), refused.first()) {
        (false, _) => Ok((candidates, refused)),
        (true, Some((name, error))) => {
            Err(blame(name)(error.clone()).map(|it| it.with_note("every setting was refused")))
        }
        (true, None) => {
            let error = Diagnostic::error(codes::BAD_ARGUMENTS, "there are no settings to try");
            Err(error.with_help("give at least one").into())
        }
    }
}

/// None if the clock gives no times.
fn time_all(
    subject: &mut dyn Subject,
    candidates: &[Candidate],
    clock: &Clock,
) -> Result<Option<Vec<f64>>> {
    let mut times = Vec::new();
    for Candidate { trial, kernels } in candidates {
        subject.show(&format!(
            "timing {} of {}: {}",
            times.len() + 1,
            candidates.len(),
            trial.name
        ))?;
        let time = |(at, kernel): (usize, &Compiled)| {
            let inputs = kernel.kernel().inputs().enumerate();
            let inputs =
                inputs.map(|(input, param)| data(subject, param, [trial.index, at, input]));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            (clock.time)(kernel, &inputs.iter().map(|it| &**it).collect::<Vec<_>>())
        };
        match kernels
            .iter()
            .enumerate()
            .map(time)
            .sum::<Result<Option<f64>>>()
            .map_err(blame(&trial.name))?
        {
            Some(seconds) => times.push(seconds),
            None => return Ok(None),
        }
    }
    Ok(Some(times))
}

/// Floats are random, as for `smalti bench`, since zeros let a GPU run at a higher clock.
fn data<'a>(
    subject: &mut dyn Subject<'a>,
    param: &Param,
    which: [usize; 3],
) -> Result<Cow<'a, Tensor>> {
    if param.dtype.is_float() {
        return Tensor::random(param.dtype, &param.shape, which[2] as u64 + 1).map(Cow::Owned);
    }
    let Some(given) = subject.input(which)? else {
        let message = format!("timing needs the values of `{}`, which weren't given", param.name);
        let error = Diagnostic::error(codes::INPUT_MISMATCH, message).at(param.span().clone());
        return Err(error.with_help("pass an array for it; floats can stay without values").into());
    };
    param.check(given.dtype(), given.shape()).map(|()| given)
}

/// The times, and how far to trust them.
fn estimate_all(subject: &mut dyn Subject, candidates: &[Candidate]) -> Result<(String, Vec<f64>)> {
    let (mut source, mut times) = (String::new(), Vec::new());
    for Candidate { trial, kernels } in candidates {
        subject.show(&format!(
            "estimating {} of {}: {}",
            times.len() + 1,
            candidates.len(),
            trial.name
        ))?;
        let estimate = |(at, kernel): (usize, &Compiled)| {
            let it = Timer::new(kernel)
                .estimate(&mut |input| subject.input([trial.index, at, input]))?;
            source =
                format!("predicted for the {} ({}), and not timed", it.floor.gpu, it.error_text());
            Ok(it.seconds)
        };
        times.push(
            kernels
                .iter()
                .enumerate()
                .map(estimate)
                .sum::<Result<f64>>()
                .map_err(blame(&trial.name))?,
        );
    }
    Ok((source, times))
}
