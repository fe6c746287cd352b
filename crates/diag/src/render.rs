//! A diagnostic as text for a terminal, with snippets of its source.

use crate::{Diagnostic, Error, Label, Severity};
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use std::fmt;

impl Diagnostic {
    /// The report for a terminal, with source snippets. `Display` gives it without colour.
    pub fn render(&self, color: bool) -> String {
        render(self, color)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reports: Vec<_> = self.diagnostics().iter().map(Diagnostic::to_string).collect();
        f.write_str(&reports.join("\n\n"))
    }
}

fn render(diagnostic: &Diagnostic, color: bool) -> String {
    let level = match diagnostic.severity() {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let title = level.primary_title(diagnostic.message()).id(diagnostic.code().to_string());
    let mut group = Group::with_title(title);

    let mut unshown = Vec::new();
    for (file_index, labels) in by_file(diagnostic.labels()).into_iter().enumerate() {
        let source = labels[0].span.source();
        let text = source.text().unwrap_or_default();
        let mut annotations = Vec::new();
        for (index, label) in labels.into_iter().enumerate() {
            let is_main = file_index == 0 && index == 0;
            let span = &label.span;
            match span.byte_range(&text) {
                Some(range) => {
                    let kind =
                        if is_main { AnnotationKind::Primary } else { AnnotationKind::Context };
                    let text = Some(label.text.as_str()).filter(|text| !text.is_empty());
                    annotations.push(kind.span(range).label(text));
                }
                None => {
                    if is_main {
                        group = group.element(Origin::path(span.file()).line(span.line() as usize));
                    }
                    if !label.text.is_empty() {
                        unshown.push(format!("{span}: {}", label.text));
                    }
                }
            }
        }
        if !annotations.is_empty() {
            group =
                group.element(Snippet::source(text).path(source.name()).annotations(annotations));
        }
    }

    let notes = unshown.iter().chain(diagnostic.notes());
    group = group.elements(notes.map(|note| Level::NOTE.message(note)));
    group = group.elements(diagnostic.help().map(|help| Level::HELP.message(help)));
    let page = format!("`smalti explain {}`", diagnostic.code());
    group = group.element(Level::HELP.with_name("more").message(page));
    let renderer = if color { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group])
}

fn by_file(labels: &[Label]) -> Vec<Vec<&Label>> {
    let mut files: Vec<Vec<&Label>> = Vec::new();
    for label in labels {
        match files.iter_mut().find(|file| file[0].span.file() == label.span.file()) {
            Some(file) => file.push(label),
            None => files.push(vec![label]),
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use crate::{Diagnostic, Source, Span, codes};

    #[test]
    fn shows_the_line_and_the_fix() {
        let source = Source::new("k.smalti", "first\r\n  %é = add %a, %b\r\n");
        let report = Diagnostic::error(codes::SHAPE_MISMATCH, "shapes differ")
            .with_label(source.span(2, 8, 0), "here")
            .with_help("make them equal");
        let expected = "\
error[E0301]: shapes differ
 --> k.smalti:2:8
  |
2 |   %é = add %a, %b
  |        ^^^ here
  |
  = help: make them equal
  = more: `smalti explain E0301`";
        assert_eq!(report.to_string(), expected);
    }

    #[test]
    fn names_the_place_when_the_file_is_gone() {
        let span = Source::on_disk("no/such/file.rs").span(7, 1, 0);
        let report = Diagnostic::error(codes::SHAPE_MISMATCH, "m").with_label(span, "written here");
        assert!(report.to_string().contains("no/such/file.rs:7: written here"), "{report}");
    }

    #[test]
    fn finds_rust_sources_on_disk() {
        let report = Diagnostic::error(codes::SHAPE_MISMATCH, "m").at(Span::caller());
        assert!(report.to_string().contains(".at(Span::caller())"), "{report}");
    }
}
