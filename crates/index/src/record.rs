//! Records, in version 2 of the ErrLookup format.

use crate::page::code_block;
use crate::{Entry, Index, built};
use serde_json::{Map, Value, json};

/// The JSON Schema of what [`Index::document`] gives.
pub const SCHEMA: &str = include_str!("../schema.json");

/// The format needs both, even of a build that knows neither.
const NO_COMMIT: &str = "0000000000000000000000000000000000000000";
const NO_REPOSITORY: &str = "local/smalti";

impl Index {
    /// An entry's `record`, and the `datasetVersion`.
    pub fn document(&self, entry: &Entry) -> Map<String, Value> {
        let fields = [("record", self.record(entry)), ("datasetVersion", built::TIME.into())];
        fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    fn record(&self, entry: &Entry) -> Value {
        let (page, site) = (&entry.page, entry.sites.first());
        let mut situations = page.situations.to_owned();
        for note in &page.mosaic {
            let wordings: Vec<_> = note.wordings.iter().map(|it| format!("\"{it}\"")).collect();
            situations += &format!("\n\nMosaic says {}. {}", wordings.join(" or "), note.answer);
        }
        json!({
            "id": entry.id,
            "slug": entry.slug,
            "repo": self.repository.as_ref().map_or(NO_REPOSITORY, |it| it.name()),
            "errorCode": page.code,
            "errorMessage": page.message.to_string(),
            "messagePattern": entry.pattern(),
            "errorType": "exception",
            "errorClass": entry.python_class(),
            "httpStatus": null,
            "severity": page.severity,
            "filePath": site.map_or(format!("crates/diag/pages/{}.md", page.code), |it| it.file.into()),
            "lineNumber": site.map(|site| site.line),
            "sourceCode": site.map(|site| site.excerpt),
            "sourceCodeStart": site.map(|site| site.first_line),
            "sourceCodeEnd": site.map(|site| site.first_line + site.excerpt.lines().count() - 1),
            "githubUrl": site.and_then(|site| self.link(site)),
            "documentation": format!("{}. {}", page.title, page.meaning),
            "triggerScenarios": page.when,
            "commonSituations": situations,
            "solutions": page.fixes,
            "exampleFix": page.example,
            "handlingStrategy": page.handling,
            "validationCode": page.check.and_then(code_block),
            "typeGuard": entry.type_guard(),
            "tryCatchPattern": entry.catch().as_deref().and_then(code_block),
            "preventionTips": page.prevention,
            "tags": page.tags,
            "backgroundTag": page.family,
            "analyzedSha": self.commit.unwrap_or(NO_COMMIT),
            "analyzedAt": built::TIME,
            "schemaVersion": 2,
        })
    }
}
