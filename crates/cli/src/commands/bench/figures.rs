//! From times to what is printed. A time that isn't a real GPU's goes no further than this.

use crate::report::Report;
use serde_json::{Value, json};
use std::time::Duration;

/// What a kernel is timed beside.
#[derive(Clone, Copy, PartialEq)]
pub enum Baseline {
    Cublas,
    Copy,
}

impl Baseline {
    fn name(self) -> &'static str {
        match self {
            Baseline::Cublas => "cuBLAS",
            Baseline::Copy => "a copy",
        }
    }
}

/// The work of one run.
#[derive(Clone, Copy)]
pub struct Scale {
    pub operations: Option<f64>,
    pub bytes: usize,
    /// False for the stand-in driver.
    pub is_real: bool,
}

#[derive(Clone, Copy)]
pub struct Figures {
    /// In seconds.
    pub median: f64,
    quartiles: [f64; 2],
    scale: Scale,
}

impl Scale {
    pub fn figures(self, times: &[Duration]) -> Option<Figures> {
        let mut seconds: Vec<_> = times.iter().map(Duration::as_secs_f64).collect();
        seconds.sort_by(f64::total_cmp);
        let last = seconds.len().checked_sub(1).filter(|_| self.is_real)?;
        let quarter =
            |count: usize| (seconds[last * count / 4] + seconds[(last * count).div_ceil(4)]) / 2.0;
        Some(Figures { median: quarter(2), quartiles: [quarter(1), quarter(3)], scale: self })
    }

    pub fn report(
        self,
        ours: &[Duration],
        (baseline, theirs): (Baseline, &[Duration]),
        report: &mut Report,
    ) {
        let name = baseline.name();
        let their_scale =
            Scale { operations: self.operations.filter(|_| baseline == Baseline::Cublas), ..self };
        let (ours, theirs) = (self.figures(ours), their_scale.figures(theirs));
        let speed = ours.zip(theirs).map(|(ours, theirs)| theirs.median / ours.median);
        report.line(line("smalti", ours));
        report.line(line(name, theirs));
        report.line(match speed {
            Some(speed) => format!("  smalti runs at {speed:.2} times the speed of {name}"),
            None => "  nothing was measured: the stand-in driver is not a GPU".to_owned(),
        });
        report.field("measured", speed.is_some());
        report.field("time", object(ours));
        report.field(
            "baseline",
            json!({"name": if baseline == Baseline::Cublas { "cublas" } else { "copy" }, "time": object(theirs)}),
        );
        report.field("relative_speed", speed);
    }
}

impl Figures {
    fn teraflops(self) -> Option<f64> {
        self.scale.operations.map(|operations| operations / self.median / 1e12)
    }

    fn gigabytes_per_second(self) -> f64 {
        self.scale.bytes as f64 / self.median / 1e9
    }
}

pub fn line(name: &str, figures: Option<Figures>) -> String {
    let Some(figures) = figures else { return format!("  {name:<26}  no time") };
    let rate = match figures.teraflops() {
        Some(teraflops) => format!("{teraflops:.0} TFLOP/s"),
        None => format!("{:.0} GB/s", figures.gigabytes_per_second()),
    };
    let ([low, high], median) = (figures.quartiles.map(|it| it * 1e6), figures.median * 1e6);
    format!(
        "  {name:<26} {median:>9.1} µs  {rate:>12}  half the runs from {low:.1} to {high:.1} µs"
    )
}

pub fn object(figures: Option<Figures>) -> Value {
    figures.map_or(Value::Null, |it| {
        json!({
            "median_ms": it.median * 1e3,
            "quartiles_ms": it.quartiles.map(|it| it * 1e3),
            "teraflops": it.teraflops(),
            "gigabytes_per_second": it.gigabytes_per_second(),
        })
    })
}

#[test]
fn figures_are_medians_and_come_only_from_a_gpu() {
    let scale =
        Scale { operations: Some(2.0 * 4096f64.powi(3)), bytes: 100_000_000, is_real: true };
    let times = [900, 190, 210, 200, 180].map(Duration::from_micros);
    let words = |scale: Scale, times| {
        line("k", scale.figures(times)).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(words(scale, &times), "k 200.0 µs 687 TFLOP/s half the runs from 190.0 to 210.0 µs");
    assert!(
        words(Scale { operations: None, ..scale }, &times[1..]).starts_with("k 195.0 µs 513 GB/s")
    );
    assert_eq!(words(Scale { is_real: false, ..scale }, &times), "k no time");
}
