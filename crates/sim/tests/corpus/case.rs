//! One folder of the corpus, and what the simulator must make of it.

use smalti_diag::{Diagnostic, Error, Result, Severity, Source};
use smalti_launch::LaunchFile;
use smalti_sim::{Module, Options};
use smalti_tensor::Tensor;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Case {
    /// The folder within `corpus/`.
    pub name: String,
    /// The kind of fault to report, or none if the kernel is correct.
    pub fault: Option<String>,
    dir: PathBuf,
}

impl Case {
    pub fn all() -> Vec<Case> {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../corpus");
        let mut cases = Vec::new();
        for group in ["cases", "samples"] {
            for entry in fs::read_dir(corpus.join(group)).unwrap() {
                let dir = entry.unwrap().path();
                let name = format!("{group}/{}", dir.file_name().unwrap().display());
                let fault = fs::read_to_string(dir.join("fault.txt")).ok();
                cases.push(Case { name, fault: fault.map(|kind| kind.trim().into()), dir });
            }
        }
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        cases
    }

    /// Runs the case, and says what is wrong with the outcome.
    pub fn judge(&self, seed: u64) -> Result<(), String> {
        let file = LaunchFile::load(self.dir.join("launch.json")).map_err(rendered)?;
        match (self.run(&file, seed), &self.fault) {
            (Ok(_), None) if file.expect.is_empty() => Err("the case expects no result".into()),
            (Ok((_, printed)), None) if printed != self.text("printed.txt") => {
                Err(format!("it printed other text:\n{printed}"))
            }
            (Ok((results, _)), None) => file.check(&results).map_err(rendered),
            (Ok(_), Some(kind)) => Err(format!("no `{kind}` was reported")),
            (Err(error), None) => Err(rendered(error)),
            (Err(error), Some(kind)) => self
                .judge_report(&error, kind)
                .map_err(|problem| format!("{problem}\n{}", rendered(error))),
        }
    }

    /// Empty if the case has no such file.
    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_default()
    }

    /// The buffers, and what was printed.
    fn run(&self, file: &LaunchFile, seed: u64) -> Result<(Vec<Tensor>, String)> {
        let ptx = fs::read_to_string(self.dir.join("kernel.ptx")).unwrap();
        let module = Module::parse(&Source::new("kernel.ptx", ptx))?;
        let mut options = Options::default();
        options.seed = seed;
        let mut buffers = file.buffers.clone();
        let mut memory: Vec<&mut [u8]> = buffers.iter_mut().map(Tensor::bytes_mut).collect();
        let report = smalti_sim::run(&module, &file.launch, &mut memory, &options)?;
        Ok((buffers, report.printed))
    }

    /// Every error must be of the right kind, and between them they must name the blamed lines.
    fn judge_report(&self, error: &Error, kind: &str) -> Result<(), String> {
        let errors: Vec<&Diagnostic> =
            error.diagnostics().iter().filter(|each| each.severity() == Severity::Error).collect();
        if errors.is_empty() || errors.iter().any(|each| each.code().kind().name() != kind) {
            return Err(format!("expected `{kind}` alone"));
        }
        let blamed = self.text("blamed.txt");
        match blamed.lines().find(|line| !errors.iter().any(|each| names_line(each, line))) {
            Some(line) => Err(format!("the report doesn't name {line}")),
            None => Ok(()),
        }
    }
}

/// Whether `diagnostic` points at `place`, which is `file:line`, or mentions it in its text.
fn names_line(diagnostic: &Diagnostic, place: &str) -> bool {
    let labels = diagnostic.labels().iter().map(|label| &label.span);
    let mut spans = diagnostic.span().into_iter().chain(labels);
    let mentions = |text: &str| {
        let mut endings = text.split(place).skip(1);
        endings.any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
    };
    spans.any(|span| format!("{}:{}", span.file(), span.line()) == place)
        || mentions(diagnostic.message())
        || diagnostic.notes().iter().any(|note| mentions(note))
}

fn rendered(error: Error) -> String {
    error.diagnostics().iter().map(|each| each.render(false) + "\n").collect()
}
