//! Launch files: a launch, its data and its expected results, as JSON.

mod arrays;
mod json;
mod params;
mod read;
mod tensor_map;
mod write;

use crate::{BufferId, Launch};
use smalti_diag::{Diagnostic, Error, Result, Source, Span, codes};
use smalti_tensor::{Tensor, Tolerance, compare};
use std::path::{Path, PathBuf};

/// The newest format. It only adds keys to format 1, so one reader serves both.
const VERSION: u64 = 2;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A launch file, with the arrays that it names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchFile {
    /// The launch, which is valid.
    pub launch: Launch,
    /// The starting contents of each of the launch's buffers.
    pub buffers: Vec<Tensor>,
    /// For each buffer, the file that it was read from.
    pub sources: Vec<Option<PathBuf>>,
    /// What the buffers should hold afterwards.
    pub expect: Vec<Expectation>,
}

/// What one buffer should hold after the kernel has run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Expectation {
    pub buffer: BufferId,
    /// It has the buffer's shape, and any type.
    pub want: Tensor,
    /// The file that `want` was read from.
    pub source: PathBuf,
    pub tolerance: Tolerance,
    /// Its place in the launch file.
    pub span: Span,
}

impl Launch {
    /// Reads a launch file whose buffers are someone else's: it names no files, and makes no arrays.
    pub fn parse(source: &Source) -> Result<Launch> {
        let text = source.text().unwrap_or_default();
        read::launch_alone(json::Document::new(source, &text).root()?)
    }
}

impl LaunchFile {
    /// Reads a launch file and its arrays.
    pub fn load(path: impl AsRef<Path>) -> Result<LaunchFile> {
        let path = path.as_ref();
        let text = smalti_tensor::file::read_text(path, MAX_FILE_BYTES)?;
        let source = Source::new(path.display().to_string(), text);
        LaunchFile::parse(&source, path.parent().unwrap_or(Path::new("")))
    }

    /// Reads a launch file's text, whose file names are relative to `dir`.
    pub fn parse(source: &Source, dir: &Path) -> Result<LaunchFile> {
        let text = source.text().unwrap_or_default();
        read::launch_file(json::Document::new(source, &text).root()?, dir)
    }

    /// Checks `results`, one for each buffer, against every expectation.
    pub fn check(&self, results: &[Tensor]) -> Result<()> {
        let unmet = self.expect.iter().filter_map(|expectation| self.unmet(expectation, results));
        Error::if_any(unmet.collect())
    }

    fn unmet(&self, expectation: &Expectation, results: &[Tensor]) -> Option<Diagnostic> {
        let Expectation { buffer, want, tolerance, span, .. } = expectation;
        let name = self.launch.buffers.get(*buffer).map_or("?", |buffer| &buffer.name);
        let comparison = results.get(*buffer).map(|got| compare(got, want, *tolerance));
        let cause = match &comparison {
            Some(comparison) if comparison.matches() => return None,
            Some(comparison) => comparison.to_string(),
            None => "there is no result for it".into(),
        };
        let message = format!("`{name}` isn't as expected: {cause}");
        let mut error = Diagnostic::error(codes::WRONG_RESULT, message).at(span.clone());
        if let Some(worst) = comparison.and_then(|comparison| comparison.worst) {
            error = error.with_note(format!("the largest error is {:e}: {worst}", worst.error));
        }
        let Tolerance { atol, rtol } = tolerance;
        let note = format!("the tolerance is {atol:?} + {rtol:?} × abs(expected)");
        Some(error.with_note(note).with_help("check the kernel, and its parameters and grid"))
    }
}
