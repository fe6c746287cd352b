//! Tests that are `.smalti` files.
//!
//! A line that must be reported ends in `// error: E0301`, with a code for each report. What the
//! test prints is kept beside it as `NAME.out`, and `SMALTI_BLESS=1` rewrites those files.

use smalti_diag::{Error, Result, Source};
use std::fs;
use std::path::{Path, PathBuf};

/// The files in a folder of `tests`.
pub fn sources(folder: &str) -> Vec<(PathBuf, Source)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder);
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "smalti"));
    paths.sort();
    assert!(!paths.is_empty());
    let read = |path: PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        let source = Source::new(name, fs::read_to_string(&path).unwrap());
        (path, source)
    };
    paths.into_iter().map(read).collect()
}

/// Runs `action` on each file in `folder`, and checks its errors and its output.
pub fn check(folder: &str, action: impl Fn(&Source) -> Result<String>) {
    let mut failures = Vec::new();
    for (path, source) in sources(folder) {
        let outcome = action(&source);
        let (wanted, found) = (marked(&source), outcome.as_ref().err().map_or(vec![], reported));
        let output = outcome.unwrap_or_else(|error| format!("{error}\n"));
        let snapshot = path.with_extension("out");
        if wanted != found {
            failures.push(format!("{path:?} marks {wanted:?}, but gets {found:?}:\n{output}"));
        } else if std::env::var_os("SMALTI_BLESS").is_some() {
            fs::write(snapshot, output).unwrap();
        } else if fs::read_to_string(&snapshot).unwrap_or_default().replace('\r', "") != output {
            failures.push(format!("{snapshot:?} differs (SMALTI_BLESS=1 accepts it):\n{output}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The lines and codes that the file's comments ask for.
pub fn marked(source: &Source) -> Vec<(u32, String)> {
    let mut marks = Vec::new();
    for (number, line) in (1..).zip(source.text().unwrap().lines()) {
        let codes = line.split_once("// error:").map_or("", |(_, codes)| codes);
        marks.extend(codes.split_whitespace().map(|code| (number, code.to_owned())));
    }
    marks.sort();
    marks
}

fn reported(error: &Error) -> Vec<(u32, String)> {
    let reports = error.diagnostics().iter();
    let mut found: Vec<_> =
        reports.map(|report| (report.span().unwrap().line(), report.code().to_string())).collect();
    found.sort();
    found
}
