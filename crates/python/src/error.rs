//! Diagnostics as Python exceptions and warnings, whose classes are in `smalti._errors`.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use smalti_diag::{Code, Diagnostic, Error, Source, codes};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const GIL_PATIENCE: Duration = Duration::from_secs(3);

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            Python::attach(|py| exception(py, &error.into()).map_or_else(|e| e, PyErr::from_value))
        })
    }
}

fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let code = error.code();
    let fields = (code.to_string(), code.kind().name(), error.to_string());
    py.import("smalti._errors")?.call_method1("of_kind", fields)
}

/// The exception for a condition that Python code finds. `slug` names its code.
#[pyfunction]
#[pyo3(signature = (slug, message, help, place = None))]
pub fn error<'py>(
    py: Python<'py>,
    slug: &str,
    message: &str,
    help: &str,
    place: Option<(String, u32)>,
) -> PyResult<Bound<'py, PyAny>> {
    exception(py, &placed(Diagnostic::error(code_of(slug)?, message).with_help(help), place).into())
}

/// For an allowance that was in force for many kernels, none of which has its line.
#[pyfunction]
pub fn warn_of_stray_allowance(py: Python<'_>, allowance: &str) -> PyResult<()> {
    let message = format!("the allowance `{allowance}` matched no line of any kernel");
    let help = "give the file and the line that the fault's report shows";
    warn(py, &Diagnostic::warning(codes::UNUSED_ALLOWANCE, message).with_help(help))
}

/// The kind of a code such as `E0701`.
#[pyfunction]
pub fn kind_of(code: &str) -> Option<&'static str> {
    codes::all().find(|it| it.to_string() == code).map(|it| it.kind().name())
}

/// Passes a warning to Python's filters, which may raise it.
pub fn warn(py: Python<'_>, warning: &Diagnostic) -> PyResult<()> {
    let (file, line) = warning.span().map_or(("<kernel>", 0), |span| (span.file(), span.line()));
    let fields = (warning.code().to_string(), warning.to_string(), file, line);
    py.import("smalti._errors")?.call_method1("warn", fields).map(drop)
}

/// As [`warn`], from a thread that can't raise. False if a filter has made it an error.
///
/// A few of JAX's calls hold the GIL while they wait for a result, so XLA's thread must not wait for
/// it without end. A warning that has to wait longer is shown once the GIL is free.
pub fn warn_from_xla(warning: &Diagnostic) -> bool {
    let (warning, (verdict, awaited)) = (warning.clone(), mpsc::sync_channel(0));
    thread::spawn(move || {
        Python::try_attach(|py| {
            let outcome = warn(py, &warning);
            if let (Err(_), Err(raised)) = (verdict.send(outcome.is_ok()), outcome) {
                raised.write_unraisable(py, None);
            }
        })
    });
    awaited.recv_timeout(GIL_PATIENCE).unwrap_or(true)
}

fn code_of(slug: &str) -> PyResult<Code> {
    codes::all()
        .find(|code| code.slug() == slug)
        .ok_or_else(|| PyKeyError::new_err(slug.to_owned()))
}

fn placed(diagnostic: Diagnostic, place: Option<(String, u32)>) -> Diagnostic {
    match place {
        Some((file, line)) => diagnostic.at(Source::on_disk(file).span(line, 0, 0)),
        None => diagnostic,
    }
}
