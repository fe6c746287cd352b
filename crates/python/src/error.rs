//! Diagnostics as Python exceptions, whose classes are in `smalti._errors`.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use smalti_diag::{Diagnostic, Error, Source, codes};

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
    let code = codes::all().find(|code| code.slug() == slug);
    let code = code.ok_or_else(|| PyKeyError::new_err(slug.to_owned()))?;
    let mut diagnostic = Diagnostic::error(code, message).with_help(help);
    if let Some((file, line)) = place {
        diagnostic = diagnostic.at(Source::on_disk(file).span(line, 0, 0));
    }
    exception(py, &diagnostic.into())
}
