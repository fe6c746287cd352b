//! Diagnostics as Python exceptions and warnings, whose classes are in `smalti._errors`.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use smalti_diag::{Code, Diagnostic, Error, Source, codes};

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

/// Passes a warning to Python's filters, which may raise it.
pub fn warn(py: Python<'_>, warning: &Diagnostic) -> PyResult<()> {
    let (file, line) = warning.span().map_or(("<kernel>", 0), |span| (span.file(), span.line()));
    let fields = (warning.code().to_string(), warning.to_string(), file, line);
    py.import("smalti._errors")?.call_method1("warn", fields).map(drop)
}

/// As [`warn`], from a thread that can't raise. False if a filter has made it an error.
pub fn warn_from_xla(warning: &Diagnostic) -> bool {
    Python::try_attach(|py| warn(py, warning).is_ok()).unwrap_or(true)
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
