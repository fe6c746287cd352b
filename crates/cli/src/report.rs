//! What a command says: lines for a person as it goes, or one JSON object at the end.

use anstream::{AutoStream, ColorChoice};
use serde_json::{Map, Value, json};
use smalti::{Device, Diagnostic, Error, Kind, Result};
use smalti_tensor::file::write_stdout;
use std::cell::OnceCell;
use std::io::Write;
use std::time::Duration;

#[derive(Default)]
pub struct Report {
    json: bool,
    /// Whether an array is being written to standard output.
    stdout_is_taken: bool,
    fields: Map<String, Value>,
    diagnostics: Vec<Diagnostic>,
    has_given_up: bool,
    /// The first write to standard output that failed. The work goes on, and then ends with it.
    lost_output: OnceCell<Error>,
}

impl Report {
    pub fn new(json: bool) -> Report {
        Report { json, ..Report::default() }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn line(&self, text: impl std::fmt::Display) {
        match (self.json, self.stdout_is_taken) {
            (true, _) => {}
            (false, true) => _ = writeln!(std::io::stderr(), "{text}"),
            (false, false) => self.write_line(text),
        }
    }

    fn write_line(&self, text: impl std::fmt::Display) {
        if let Err(error) = write_stdout(&format!("{text}\n")) {
            _ = self.lost_output.set(error);
        }
    }

    /// Sends the lines to standard error from now on.
    pub fn leave_stdout(&mut self) {
        self.stdout_is_taken = true;
    }

    /// A finished step. `key` names its time in JSON.
    pub fn step(&mut self, key: &str, what: &str, time: Duration, detail: &str) {
        let milliseconds = time.as_secs_f64() * 1e3;
        let time = match milliseconds {
            ..10.0 => format!("{milliseconds:.2} ms"),
            ..10_000.0 => format!("{milliseconds:.0} ms"),
            _ => format!("{:.1} s", time.as_secs_f64()),
        };
        self.line(format!("  {what:<26} {time:>8}  {detail}").trim_end());
        self.fields.entry("milliseconds").or_insert(json!({}))[key] = json!(milliseconds);
    }

    /// What the kernel printed.
    pub fn printed(&mut self, text: &str) {
        text.lines().for_each(|line| self.line(line));
        self.field("printed", text);
    }

    pub fn field(&mut self, key: &str, value: impl Into<Value>) {
        self.fields.insert(key.to_owned(), value.into());
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = Diagnostic>) {
        // The simulator and the reference may both find one.
        for warning in warnings {
            let is_same = |known: &Diagnostic| {
                known.code() == warning.code() && known.to_string() == warning.to_string()
            };
            if !self.diagnostics.iter().any(is_same) {
                self.diagnostics.push(warning);
            }
        }
    }

    /// Ends with status 1 and no diagnostic, as a search does that finds nothing.
    pub fn give_up(&mut self, why: &str) {
        self.has_given_up = true;
        self.leave_stdout();
        self.line(why);
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// How many faults the run so far was allowed.
    pub fn allowed_faults(&self) -> usize {
        smalti_sim::allowed_faults(&self.diagnostics)
    }

    /// Has JSON say how many faults a simulation was allowed.
    pub fn simulated(&mut self, outcome: Result<&[Diagnostic], &Error>) {
        let diagnostics = outcome.unwrap_or_else(Error::diagnostics);
        self.field("allowed", smalti_sim::allowed_faults(diagnostics));
    }

    pub fn finish(mut self, outcome: Result<()>) -> u8 {
        if let Err(error) = &outcome {
            self.diagnostics.extend_from_slice(error.diagnostics());
        }
        if self.json {
            let diagnostics: Vec<_> = self.diagnostics.iter().map(to_json).collect();
            let mut object = Map::new();
            object.insert("ok".to_owned(), (outcome.is_ok() && !self.has_given_up).into());
            object.insert("diagnostics".to_owned(), diagnostics.into());
            object.append(&mut self.fields);
            self.write_line(Value::Object(object));
        }
        let lost_output = self.lost_output.into_inner();
        self.diagnostics.extend(lost_output.iter().flat_map(Error::diagnostics).cloned());
        if !self.json || lost_output.is_some() {
            let color = AutoStream::choice(&std::io::stderr()) != ColorChoice::Never;
            for diagnostic in &self.diagnostics {
                _ = writeln!(std::io::stderr(), "{}\n", diagnostic.render(color));
            }
        }
        lost_output.or(outcome.err()).map_or(self.has_given_up.into(), |error| exit_status(&error))
    }
}

/// 1 blames the kernel, and 2 the request.
pub fn exit_status(error: &Error) -> u8 {
    let is_request =
        matches!(error.code().kind(), Kind::Usage | Kind::File) || Device::is_unavailable(error);
    if is_request { 2 } else { 1 }
}

fn to_json(diagnostic: &Diagnostic) -> Value {
    let labels = diagnostic.labels().iter().filter(|label| !label.text.is_empty());
    let labels = labels.map(
        |label| json!({"file": label.span.file(), "line": label.span.line(), "text": label.text}),
    );
    json!({
        "code": diagnostic.code().to_string(),
        "kind": diagnostic.code().kind().name(),
        "severity": diagnostic.severity().name(),
        "message": diagnostic.message(),
        "file": diagnostic.span().map(|span| span.file()),
        "line": diagnostic.span().map(|span| span.line()),
        "labels": labels.collect::<Vec<_>>(),
        "notes": diagnostic.notes(),
        "help": diagnostic.help(),
    })
}

/// `1 block`, `2 blocks`.
pub fn count(number: impl Into<u128>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
