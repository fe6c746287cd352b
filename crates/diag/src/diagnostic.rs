//! A diagnostic, and an error that holds several.

use crate::{Cause, Code, Span};
use std::fmt;

/// A result whose failure is one or more diagnostics.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whether a diagnostic stops the work.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub enum Severity {
    /// The work stopped.
    Error,
    /// The work went on.
    Warning,
}

impl Severity {
    /// The spelling in JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Severity::Error => "error",
            Severity::Warning => "warning",
        }
    }
}

/// A place, and what happens there.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// The place.
    pub span: Span,
    /// What happens there. It may be empty.
    pub text: String,
}

/// One problem: its cause, its place and its fix.
#[derive(Clone, Debug)]
pub struct Diagnostic(Box<Fields>);

#[derive(Clone, Debug)]
struct Fields {
    code: Code,
    severity: Severity,
    message: String,
    labels: Vec<Label>,
    notes: Vec<String>,
    help: Option<String>,
    cause: Option<Cause>,
}

impl Diagnostic {
    /// An error. The message names the cause, starts in lower case and has no full stop.
    #[doc(hidden)]
    pub fn error(code: Code, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(code, Severity::Error, message.into())
    }

    /// A warning.
    #[doc(hidden)]
    pub fn warning(code: Code, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(code, Severity::Warning, message.into())
    }

    fn new(code: Code, severity: Severity, message: String) -> Diagnostic {
        let (labels, notes) = (Vec::new(), Vec::new());
        Diagnostic(Box::new(Fields {
            code,
            severity,
            message,
            labels,
            notes,
            help: None,
            cause: None,
        }))
    }

    /// Sets the main place, which comes before every label.
    #[must_use]
    #[doc(hidden)]
    pub fn at(mut self, span: Span) -> Diagnostic {
        self.0.labels.insert(0, Label { span, text: String::new() });
        self
    }

    /// Adds a place and what happens there. The first place is the main one.
    #[must_use]
    #[doc(hidden)]
    pub fn with_label(mut self, span: Span, text: impl Into<String>) -> Diagnostic {
        self.0.labels.push(Label { span, text: text.into() });
        self
    }

    /// Adds a fact that explains the cause.
    #[must_use]
    #[doc(hidden)]
    pub fn with_note(mut self, note: impl Into<String>) -> Diagnostic {
        self.0.notes.push(note.into());
        self
    }

    /// Says what to do instead.
    #[must_use]
    #[doc(hidden)]
    pub fn with_help(mut self, help: impl Into<String>) -> Diagnostic {
        self.0.help = Some(help.into());
        self
    }

    /// Says which of its code's faults it is, if that is known.
    #[must_use]
    #[doc(hidden)]
    pub fn with_cause(mut self, cause: impl Into<Option<Cause>>) -> Diagnostic {
        self.0.cause = cause.into();
        self
    }

    #[doc(hidden)]
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause
    }

    /// Replaces each of its places.
    #[must_use]
    #[doc(hidden)]
    pub fn map_spans(mut self, replace: impl Fn(&Span) -> Span) -> Diagnostic {
        self.0.labels.iter_mut().for_each(|label| label.span = replace(&label.span));
        self
    }

    /// Replaces its message, and the text of each label and note.
    #[must_use]
    #[doc(hidden)]
    pub fn map_text(mut self, replace: impl Fn(&str) -> String) -> Diagnostic {
        let Fields { message, labels, notes, .. } = &mut *self.0;
        let labels = labels.iter_mut().map(|label| &mut label.text);
        labels.chain(notes).chain([message]).for_each(|text| *text = replace(text));
        self
    }

    /// The same, as an error.
    #[must_use]
    #[doc(hidden)]
    pub fn into_error(mut self) -> Diagnostic {
        self.0.severity = Severity::Error;
        self
    }

    /// The condition's stable identity.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// Whether it stopped the work.
    pub fn severity(&self) -> Severity {
        self.0.severity
    }

    /// The cause, in one line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The main place.
    pub fn span(&self) -> Option<&Span> {
        self.0.labels.first().map(|label| &label.span)
    }

    /// Every place, the main one first.
    pub fn labels(&self) -> &[Label] {
        &self.0.labels
    }

    /// Facts that explain the cause.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// What to do instead.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

/// Why something failed: one diagnostic or more.
#[derive(Clone)]
pub struct Error(Vec<Diagnostic>);

impl Error {
    /// Fails with `diagnostics` if there are any.
    #[doc(hidden)]
    pub fn if_any(diagnostics: Vec<Diagnostic>) -> Result<()> {
        if diagnostics.is_empty() { Ok(()) } else { Err(Error(diagnostics)) }
    }

    /// Rewrites each diagnostic.
    #[doc(hidden)]
    #[must_use]
    pub fn map(self, rewrite: impl FnMut(Diagnostic) -> Diagnostic) -> Error {
        Error(self.0.into_iter().map(rewrite).collect())
    }

    /// The diagnostics, of which there is at least one.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0
    }

    /// The first diagnostic's code.
    pub fn code(&self) -> Code {
        self.0[0].code()
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Error {
        Error(vec![diagnostic])
    }
}

/// `unwrap` and a `main` that returns an error print `Debug`, so it is the full report too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Error {}
